import com.sun.management.OperatingSystemMXBean;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Map;
import java.util.Scanner;
import javax.management.JMException;
import javax.management.ObjectName;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.ScalarFunction;

/**
 * Runs SQL scripts in one JVM, so that each finds it warm. A line of input is "RECORDS PATH". When
 * the script's job has ended, a line of output gives the records that it read per CPU-second, from
 * 30% to 90% of RECORDS. The one argument is the time between commits, in milliseconds.
 */
public final class FlinkScripts {
  /** How often a character occurs in a text. */
  public static final class CountChar extends ScalarFunction {
    public long eval(String text, String character) {
      long count = 0;
      char wanted = character.charAt(0);
      for (int index = 0; index < text.length(); index++) {
        count += text.charAt(index) == wanted ? 1 : 0;
      }
      return count;
    }
  }

  /** The cheapest look-up that Flink can do: a hash map, loaded once from a CSV file. */
  public static final class SideInput extends ScalarFunction {
    private final String path;
    private final Map<Long, String> values = new HashMap<>();

    SideInput(Path path) {
      this.path = path.toString();
    }

    @Override
    public void open(FunctionContext context) throws IOException {
      Files.readAllLines(Path.of(path)).stream()
          .skip(1)
          .map(line -> line.split(","))
          .forEach(fields -> values.put(Long.parseLong(fields[0]), fields[1]));
    }

    public String eval(Long key) {
      return values.get(key);
    }
  }

  private record Sample(double records, long cpuNs) {}

  public static void main(String[] args) throws Exception {
    for (var input = new Scanner(System.in); input.hasNextLong(); ) {
      long records = input.nextLong();
      TableResult job = start(Path.of(input.nextLine().strip()), FlinkJob.settings(args[0]));
      var consumed = new HashMap<ObjectName, Double>();
      Sample first = reach(0.3 * records, job, consumed);
      Sample last = reach(0.9 * records, job, consumed);
      job.await();
      System.out.println((last.records - first.records) * 1e9 / (last.cpuNs - first.cpuNs));
      System.gc();
    }
  }

  private static TableResult start(Path script, Configuration settings) throws IOException {
    var statements = new ArrayList<String>();
    for (String statement : Files.readString(script).split(";\n")) {
      if (statement.startsWith("SET ")) {
        String[] setting = statement.substring(4).split(" = ");
        settings.setString(setting[0], setting[1]);
      } else {
        statements.add(statement);
      }
    }
    var tables = TableEnvironment.create(settings);
    tables.createTemporaryFunction("count_char", new CountChar());
    tables.createTemporaryFunction(
        "side_input", new SideInput(script.resolveSibling("side_input.csv")));
    TableResult result = null;
    for (String statement : statements) {
      result = tables.executeSql(statement);
    }
    return result;
  }

  /** Waits until Kafka's consumers have read so many records, or the job has ended. */
  private static Sample reach(double goal, TableResult job, Map<ObjectName, Double> consumed)
      throws Exception {
    var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
    var server = ManagementFactory.getPlatformMBeanServer();
    var consumers = new ObjectName("kafka.consumer:type=consumer-fetch-manager-metrics,client-id=*");
    var ended = job.getJobClient().orElseThrow().getJobExecutionResult();
    while (true) {
      for (ObjectName consumer : server.queryNames(consumers, null)) {
        try {
          consumed.put(consumer, (Double) server.getAttribute(consumer, "records-consumed-total"));
        } catch (JMException closed) {
          // A consumer closes at the end of its partitions, and its last count stands.
        }
      }
      double records = consumed.values().stream().mapToDouble(Double::doubleValue).sum();
      if (records >= goal || ended.isDone()) {
        return new Sample(records, system.getProcessCpuTime());
      }
      Thread.sleep(50);
    }
  }
}
