/** The window job. Its arguments are those of {@link FlinkJob}. */
public final class FlinkWindow {
  public static void main(String[] args) throws Exception {
    FlinkJob.run(
        args,
        """
        ts TIMESTAMP_LTZ(3), user_id BIGINT, amount DOUBLE,
        WATERMARK FOR ts AS ts - INTERVAL '1' SECOND
        """,
        "record_key STRING, window_start TIMESTAMP(3), user_id BIGINT, clicks BIGINT, total DOUBLE",
        """
        SELECT CAST(user_id AS STRING), window_start, user_id, count(*), sum(amount)
        FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
        GROUP BY window_start, window_end, user_id
        """);
  }
}
