import com.alibaba.fastjson2.JSON;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.Stores;

/** The window job, on records already keyed by user. Its arguments are those of {@link StreamsJob}. */
public final class StreamsWindow {
  public static final class Click {
    public Instant ts;
    public double amount;
  }

  public record Totals(long clicks, double total) {}

  public record Result(String window_start, long user_id, long clicks, double total) {}

  public static void main(String[] args) {
    Duration size = Duration.ofMinutes(1);
    Duration grace = Duration.ofSeconds(1);
    Serde<Click> clicks =
        Serdes.serdeFrom(
            (topic, click) -> JSON.toJSONBytes(click),
            (topic, bytes) -> JSON.parseObject(bytes, Click.class));
    Serde<Totals> totals =
        Serdes.serdeFrom(
            (topic, t) ->
                t == null ? null : ByteBuffer.allocate(16).putLong(t.clicks).putDouble(t.total).array(),
            (topic, bytes) ->
                bytes == null
                    ? null
                    : new Totals(ByteBuffer.wrap(bytes).getLong(), ByteBuffer.wrap(bytes).getDouble(8)));

    var builder = new StreamsBuilder();
    builder.stream(
            args[1],
            Consumed.with(Serdes.String(), clicks)
                .withTimestampExtractor((record, last) -> ((Click) record.value()).ts.toEpochMilli()))
        .groupByKey()
        .windowedBy(TimeWindows.ofSizeAndGrace(size, grace))
        .aggregate(
            () -> new Totals(0, 0),
            (user, click, t) -> new Totals(t.clicks + 1, t.total + click.amount),
            Materialized.<String, Totals>as(
                    Stores.inMemoryWindowStore("totals", size.plus(grace), size, false))
                .withKeySerde(Serdes.String())
                .withValueSerde(totals))
        .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
        .toStream()
        .map(
            (group, t) -> {
              String start = group.window().startTime().toString();
              var result = new Result(start, Long.parseLong(group.key()), t.clicks, t.total);
              return KeyValue.pair(group.key(), JSON.toJSONBytes(result));
            })
        .to(args[2], Produced.with(Serdes.String(), Serdes.ByteArray()));
    StreamsJob.run(args, builder);
  }
}
