import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** One topic to another, exactly once. Arguments: BROKERS INPUT OUTPUT COMMIT_MS PRODUCER_PROPERTY=VALUE... */
final class FlinkJob {
  /** What every Flink peer runs with. */
  static Configuration settings(String commitMs) {
    var settings =
        Configuration.fromMap(
            Map.of(
                "parallelism.default", "2",
                "pipeline.object-reuse", "true",
                "execution.checkpointing.mode", "EXACTLY_ONCE",
                "execution.checkpointing.interval", commitMs + "ms",
                "restart-strategy.type", "none",
                // Flink listens on every interface unless all three are set.
                "rest.bind-address", "127.0.0.1",
                "jobmanager.bind-host", "127.0.0.1",
                "taskmanager.bind-host", "127.0.0.1",
                "rest.address", "127.0.0.1",
                "taskmanager.host", "127.0.0.1"));
    var checkpoints = Path.of(System.getProperty("java.io.tmpdir"), "checkpoints");
    settings.setString("execution.checkpointing.dir", checkpoints.toUri().toString());
    settings.setString("taskmanager.memory.managed.size", "512m");
    settings.setString("table.local-time-zone", "UTC");
    return settings;
  }

  /** `select` reads the table `clicks`. The output's column `record_key` is its key. */
  static void run(String[] args, String inputColumns, String outputColumns, String select)
      throws Exception {
    var tables = TableEnvironment.create(settings(args[3]));

    String kafka =
        """
        'connector' = 'kafka', 'properties.bootstrap.servers' = '%s',
        'value.format' = 'json', 'value.json.timestamp-format.standard' = 'ISO-8601'
        """
            .formatted(args[0]);
    String keyed =
        ", 'key.format' = 'raw', 'key.fields' = 'record_key', 'value.fields-include' = 'EXCEPT_KEY'";
    String producer =
        Arrays.stream(args, 4, args.length)
            .map(property -> "'properties." + property.replace("=", "' = '") + "'")
            .collect(Collectors.joining(", "));

    tables.executeSql(
        """
        CREATE TABLE clicks (%s)
        WITH (%s, 'topic' = '%s', 'properties.group.id' = '%s',
              'properties.isolation.level' = 'read_committed',
              'scan.startup.mode' = 'earliest-offset')
        """
            .formatted(
                inputColumns,
                inputColumns.contains("record_key") ? kafka + keyed : kafka,
                args[1],
                args[2]));
    tables.executeSql(
        """
        CREATE TABLE results (%s)
        WITH (%s, %s, 'topic' = '%4$s', 'sink.delivery-guarantee' = 'exactly-once',
              'sink.transactional-id-prefix' = '%4$s',
              'properties.transaction.timeout.ms' = '60000')
        """
            .formatted(outputColumns, kafka + keyed, producer, args[2]));
    tables.executeSql("INSERT INTO results " + select).await();
  }
}
