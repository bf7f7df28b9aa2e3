import com.alibaba.fastjson2.JSON;
import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/** The filter job. Usage: StreamsFilter BROKERS INPUT OUTPUT COMMIT_MS PRODUCER_PROPERTY=VALUE... */
public final class StreamsFilter {
  public static final class Click {
    public String event_id;
    public String ts;
    public long user_id;
    public String type;
    public String country;
    public double amount;
  }

  public record Kept(String event_id, String ts, long user_id, String country, double amount) {}

  public static void main(String[] args) {
    var builder = new StreamsBuilder();
    builder.stream(args[1], Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
        .mapValues(value -> JSON.parseObject(value, Click.class))
        .filter((key, click) -> !click.type.equals("page_view") && click.amount >= 375)
        .mapValues(c -> JSON.toJSONBytes(new Kept(c.event_id, c.ts, c.user_id, c.country, c.amount)))
        .to(args[2], Produced.with(Serdes.ByteArray(), Serdes.ByteArray()));

    var config = new Properties();
    config.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, args[0]);
    config.put(StreamsConfig.APPLICATION_ID_CONFIG, args[2]);
    config.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
    config.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, args[3]);
    config.put(StreamsConfig.NUM_STREAM_THREADS_CONFIG, 2);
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
