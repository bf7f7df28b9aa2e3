"""Whether a join's memory stays level while 80 times its bound goes by."""

import time
from pathlib import Path

from bench.check import digest, digest_topic, expect
from bench.filter_job import WRITTEN, new_run
from bench.job import TAILRACE
from bench.measure import resident_mib, running
from bench.report import table
from bench.topics import load_json
from bench.workloads import Input
from testbed.kafka import Kafka
from testbed.waiting import wait_until

PARTS = 5
# Both sides are kept whole, and the last condition only makes the output small.
JOIN = """FROM {left} a LEFT JOIN {right} b
    ON {keys} AND b.ts > a.ts AND b.ts <= a.ts + INTERVAL 10 SECOND
    WHERE a.qty + coalesce(b.qty, 0) = 18 AND a.url <> b.url"""
SAME_USER = "a.user_id = b.user_id"
OURS = JOIN.format(left="clicks", right="clicks", keys=SAME_USER)
# DuckDB would try all pairs of a user's rows, for minutes. Matches are at most one slot apart.
SLOTS = "(SELECT *, epoch_us(ts) // 10000000 + step AS slot FROM truth, range({}) r(step))"
THEIRS = JOIN.format(
    left=SLOTS.format(2), right=SLOTS.format(1), keys=f"{SAME_USER} AND a.slot = b.slot"
)


def join_memory_table(kafka: Kafka, clicks: Input, directory: Path) -> str:
    topic = load_json(kafka, clicks)
    with new_run(kafka, topic, directory) as run:
        pipeline = directory / "join.toml"
        pipeline.write_text(f"""
            name = "{run.name}"
            commit_every = "1s"
            [kafka]
            brokers = "{kafka.address}"
            [source.clicks]
            topic = "{topic}"
            columns = ["event_id varchar", "ts timestamptz", "user_id bigint", "url varchar",
                       "qty bigint"]
            time = "ts"
            max_delay = "1s"
            [view.next]
            sql = '''SELECT b.event_id, a.user_id {OURS}'''
            [sink.output]
            from = "next"
            topic = "{run.name}"
            """)
        with clicks.connect() as connection:
            columns = "a.user_id::VARCHAR AS key, b.event_id, a.user_id"
            want = digest(connection, f"SELECT {columns} {THEIRS}")

        peaks = [0.0] * PARTS
        with running([TAILRACE, "run", pipeline, "--drain"], directory) as process:
            while process.poll() is None:
                # The output keeps step with the input.
                share = sum(kafka.end_offsets(run.name).values()) / want.rows
                part = min(int(share * PARTS), PARTS - 1)
                peaks[part] = max(peaks[part], resident_mib(process.pid))
                time.sleep(0.1)
            if process.returncode:
                raise RuntimeError(f"exit code {process.returncode}")
        wait_until(lambda: kafka.is_settled(run.name), "the last transaction's markers")
        expect(digest_topic(kafka, run.name, directory, WRITTEN), want)
    heading = [f"To {(part + 1) / PARTS:.0%}" for part in range(PARTS)]
    return table([["Join", *heading], ["Peak MiB", *(f"{peak:,.0f}" for peak in peaks)]], 1)
