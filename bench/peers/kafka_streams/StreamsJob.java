import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;

/** Runs a topology exactly once. Arguments: BROKERS INPUT OUTPUT COMMIT_MS PRODUCER_PROPERTY=VALUE... */
final class StreamsJob {
  static void run(String[] args, StreamsBuilder builder) {
    var config = new Properties();
    config.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, args[0]);
    config.put(StreamsConfig.APPLICATION_ID_CONFIG, args[2]);
    config.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
    config.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, args[3]);
    config.put(StreamsConfig.NUM_STREAM_THREADS_CONFIG, 2);
    config.put(StreamsConfig.STATE_DIR_CONFIG, System.getProperty("java.io.tmpdir") + "/state");
    config.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 256L << 20);
    config.put(StreamsConfig.producerPrefix("transaction.timeout.ms"), 60_000);
    for (String property : Arrays.copyOfRange(args, 4, args.length)) {
      String[] parts = property.split("=", 2);
      config.put(StreamsConfig.producerPrefix(parts[0]), parts[1]);
    }

    var streams = new KafkaStreams(builder.build(), config);
    streams.setStateListener(
        (state, previous) -> {
          if (state == KafkaStreams.State.ERROR) {
            System.exit(1);
          }
        });
    streams.start();
  }
}
