import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Collection;
import java.util.Collections;
import java.util.Date;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** Appends each record that reaches it to the file named by "file", as a line of JSON. */
public class ProbeSink extends SinkConnector {
  private Map<String, String> config;

  @Override public String version() { return "1"; }
  @Override public void start(Map<String, String> given) { config = given; }
  @Override public void stop() {}
  @Override public Class<? extends Task> taskClass() { return Writer.class; }
  @Override public ConfigDef config() { return new ConfigDef(); }

  @Override
  public List<Map<String, String>> taskConfigs(int count) {
    return Collections.nCopies(count, config);
  }

  public static class Writer extends SinkTask {
    private final ObjectMapper json = new ObjectMapper();
    private Path file;

    @Override public String version() { return "1"; }
    @Override public void start(Map<String, String> config) { file = Path.of(config.get("file")); }
    @Override public void stop() {}

    @Override
    public void put(Collection<SinkRecord> records) {
      try {
        StringBuilder lines = new StringBuilder();
        for (SinkRecord record : records) {
          Map<String, Object> line = new LinkedHashMap<>();
          Map<String, String> types = new LinkedHashMap<>();
          fields(record.value()).forEach((name, value) -> {
            if (value != null) types.put(name, value.getClass().getSimpleName());
          });
          line.put("topic", record.topic());
          line.put("value", plain(record.value()));
          line.put("types", types);
          lines.append(json.writeValueAsString(line)).append('\n');
        }
        Files.writeString(file, lines, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }

    private static Map<String, Object> fields(Object value) {
      Map<String, Object> fields = new LinkedHashMap<>();
      if (value instanceof Map<?, ?> map) map.forEach((key, item) -> fields.put("" + key, item));
      if (value instanceof Struct struct) {
        struct.schema().fields().forEach(f -> fields.put(f.name(), struct.getWithoutDefault(f.name())));
      }
      return fields;
    }

    private static Object plain(Object value) {
      if (value instanceof Date date) return date.toInstant().toString();
      if (value instanceof List<?> list) return list.stream().map(Writer::plain).toList();
      if (!(value instanceof Map || value instanceof Struct)) return value;
      Map<String, Object> fields = fields(value);
      fields.replaceAll((name, item) -> plain(item));
      return fields;
    }
  }
}
