import com.alibaba.fastjson2.JSON;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/** The filter job. Its arguments are those of {@link StreamsJob}. */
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
    StreamsJob.run(args, builder);
  }
}
