import java.util.Arrays;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** The filter job. Usage: FlinkFilter BROKERS INPUT OUTPUT COMMIT_MS PRODUCER_PROPERTY=VALUE... */
public final class FlinkFilter {
  public static void main(String[] args) throws Exception {
    var settings =
        Map.of(
            "parallelism.default", "2",
            "pipeline.object-reuse", "true",
            "execution.checkpointing.mode", "EXACTLY_ONCE",
            "execution.checkpointing.interval", args[3] + "ms",
            "restart-strategy.type", "none",
            // Flink listens on every interface unless all three are set.
            "rest.bind-address", "127.0.0.1",
            "jobmanager.bind-host", "127.0.0.1",
            "taskmanager.bind-host", "127.0.0.1",
            "rest.address", "127.0.0.1",
            "taskmanager.host", "127.0.0.1");
    var tables = TableEnvironment.create(Configuration.fromMap(settings));

    String kafka =
        """
        'connector' = 'kafka', 'properties.bootstrap.servers' = '%s',
        'key.format' = 'raw', 'key.fields' = 'record_key',
        'value.format' = 'json', 'value.fields-include' = 'EXCEPT_KEY'
        """
            .formatted(args[0]);
    String producer =
        Arrays.stream(args, 4, args.length)
            .map(property -> "'properties." + property.replace("=", "' = '") + "'")
            .collect(Collectors.joining(", "));

    tables.executeSql(
        """
        CREATE TABLE clicks (record_key BYTES, event_id STRING, ts STRING, user_id BIGINT,
                             type STRING, country STRING, amount DOUBLE)
        WITH (%s, 'topic' = '%s', 'properties.group.id' = '%s',
              'properties.isolation.level' = 'read_committed',
              'scan.startup.mode' = 'earliest-offset')
        """
            .formatted(kafka, args[1], args[2]));
    tables.executeSql(
        """
        CREATE TABLE kept (record_key BYTES, event_id STRING, ts STRING, user_id BIGINT,
                           country STRING, amount DOUBLE)
        WITH (%s, %s, 'topic' = '%3$s', 'sink.delivery-guarantee' = 'exactly-once',
              'sink.transactional-id-prefix' = '%3$s',
              'properties.transaction.timeout.ms' = '60000')
        """
            .formatted(kafka, producer, args[2]));
    tables
        .executeSql(
            """
            INSERT INTO kept SELECT record_key, event_id, ts, user_id, country, amount
            FROM clicks WHERE type <> 'page_view' AND amount >= 375
            """)
        .await();
  }
}
