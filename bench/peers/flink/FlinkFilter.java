/** The filter job. Its arguments are those of {@link FlinkJob}. */
public final class FlinkFilter {
  public static void main(String[] args) throws Exception {
    FlinkJob.run(
        args,
        """
        record_key BYTES, event_id STRING, ts STRING, user_id BIGINT, type STRING, country STRING,
        amount DOUBLE
        """,
        "record_key BYTES, event_id STRING, ts STRING, user_id BIGINT, country STRING, amount DOUBLE",
        """
        SELECT record_key, event_id, ts, user_id, country, amount
        FROM clicks WHERE type <> 'page_view' AND amount >= 375
        """);
  }
}
