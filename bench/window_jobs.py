"""A count and a sum per user and window, or per id, from one topic to another, exactly once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.check import Digest, digest, digest_topic, expect
from bench.filter_job import Run, new_run
from bench.job import TAILRACE, Job
from bench.measure import Cost, warmed_up, whole_process
from bench.topics import load_json
from bench.workloads import Input
from testbed.kafka import Kafka
from testbed.waiting import wait_until

# The last bits of a sum of doubles depend on the order of its terms.
CENTS = "round({} * 100)::BIGINT AS total"


@dataclass(frozen=True)
class Windowing:
    name: str
    call: str
    # DuckDB's query for the rows of `clicks`, each with the bounds of a window that holds it.
    rows: str


def _fixed(name: str, call: str, slide_s: int) -> Windowing:
    rows = f"""
        SELECT *, time_bucket(INTERVAL {slide_s} SECOND, ts) - to_seconds(back) AS window_start,
            window_start + INTERVAL 1 MINUTE AS window_end
        FROM clicks, range(0, 60, {slide_s}) r(back)"""
    return Windowing(name, call, rows)


TUMBLE = _fixed("window", "tumble(clicks, INTERVAL 1 MINUTE)", 60)
HOP = _fixed("hop", "hop(clicks, INTERVAL 1 MINUTE, INTERVAL 20 SECOND)", 20)
SESSION = Windowing(
    "session",
    "session(clicks, INTERVAL 30 SECOND)",
    """
    WITH marked AS (
        SELECT *,
            ts - lag(ts) OVER (PARTITION BY user_id ORDER BY ts) >= INTERVAL 30 SECOND AS opens
        FROM clicks),
    numbered AS (
        SELECT *, count(*) FILTER (opens) OVER (PARTITION BY user_id ORDER BY ts) AS visit
        FROM marked)
    SELECT *, min(ts) OVER same AS window_start,
        max(ts) OVER same + INTERVAL 30 SECOND AS window_end
    FROM numbered WINDOW same AS (PARTITION BY user_id, visit)""",
)


def window_sections(windowing: Windowing, run: Run, *, repartition: bool) -> str:
    return f'''
        [source.clicks]
        topic = "{run.source_topic}"
        columns = ["ts timestamptz", "user_id bigint", "amount double"]
        time = "ts"
        max_delay = "1s"
        {"" if repartition else 'partitioned_by = ["user_id"]'}

        [view.totals]
        sql = """
        SELECT window_start, user_id, count(*) AS clicks, sum(amount) AS total
        FROM {windowing.call} GROUP BY ALL"""

        [sink.output]
        from = "totals"
        topic = "{run.name}"
        key = ["user_id"]
        '''


def _truth(windowing: Windowing, source: Input, *, drained: bool) -> Digest:
    closed = "true" if drained else "window_end <= (SELECT max(ts) FROM clicks) - INTERVAL 1 SECOND"
    query = f"""
        SELECT user_id::VARCHAR AS key, window_start, user_id, count(*) AS clicks,
            {CENTS.format("sum(amount)")}
        FROM ({windowing.rows}) WHERE {closed} GROUP BY window_start, user_id"""
    with source.connect() as connection:
        connection.execute(
            "CREATE TABLE clicks AS SELECT ts::TIMESTAMP AS ts, user_id, amount FROM truth"
        )
        return digest(connection, query)


def _checked(
    kafka: Kafka, topic: str, columns: str, want: Digest, side: Callable[[Run], Cost], folder: Path
) -> Cost:
    with new_run(kafka, topic, folder) as run:
        cost = side(run)
        wait_until(lambda: kafka.is_settled(run.name), "the last transaction's markers")
        expect(digest_topic(kafka, run.name, folder, columns), want)
    return cost


def window_job(windowing: Windowing, kafka: Kafka, source: Input) -> Job:
    # The peers cannot close their last windows, so nor does Tailrace where it runs against them.
    has_peers = windowing == TUMBLE
    topic, want = load_json(kafka, source), _truth(windowing, source, drained=not has_peers)

    def ours(run: Run, *, repartition: bool) -> Cost:
        file = run.write_pipeline(window_sections(windowing, run, repartition=repartition))
        command = [TAILRACE, "run", file, "--until-end" if has_peers else "--drain"]
        return whole_process(command, run.directory, source.records)

    def jvm(peer: str, main_class: str, run: Run) -> Cost:
        # Windows come out in bursts, so the output does not show how far the input has been read.
        def progress() -> float:
            return sum(kafka.group_offsets(run.name, topic).values()) / source.records

        def committed() -> bool:
            written = sum(kafka.end_offsets(run.name).values())
            return progress() == 1 and written >= want.rows and kafka.is_settled(run.name)

        command = run.jvm_command(peer, main_class)
        return warmed_up(command, run.directory, progress, committed, source.records)

    sides: dict[str, Callable[[Run], Cost]] = {
        "Tailrace": partial(ours, repartition=False),
        "Tailrace, repartitioned": partial(ours, repartition=True),
    }
    if has_peers:
        sides["Kafka Streams"] = partial(jvm, "kafka_streams", "StreamsWindow")
        sides["Flink SQL"] = partial(jvm, "flink", "FlinkWindow")
    start, total = "value.window_start::TIMESTAMP AS window_start", CENTS.format("value.total")
    check = partial(_checked, kafka, topic, f"key, value.* REPLACE ({start}, {total})", want)
    return Job(windowing.name, source.records, {n: partial(check, s) for n, s in sides.items()})


def totals_sections(run: Run, *, repartition: bool) -> str:
    """A running count and sum for each id of the workload `tiny`."""
    return f"""
        [source.readings]
        topic = "{run.source_topic}"
        columns = ["id bigint", "value double"]
        {"" if repartition else 'partitioned_by = ["id"]'}

        [view.totals]
        sql = "SELECT id, count(*) AS readings, sum(value) AS total FROM readings GROUP BY id"

        [sink.output]
        from = "totals"
        topic = "{run.name}"
        """


def groups_job(kafka: Kafka, source: Input) -> Job:
    """Each record has an id of its own, so it starts a group that is emitted once."""
    topic = load_json(kafka, source)
    with source.connect() as connection:
        columns = "id::VARCHAR AS key, id, count(*) AS readings, sum(value) AS total"
        want = digest(connection, f"SELECT {columns} FROM truth GROUP BY id")

    def ours(run: Run, *, repartition: bool) -> Cost:
        file = run.write_pipeline(totals_sections(run, repartition=repartition))
        return whole_process([TAILRACE, "run", file, "--until-end"], run.directory, source.records)

    check = partial(_checked, kafka, topic, "key, value.*", want)
    sides = {"Tailrace": False, "Tailrace, repartitioned": True}
    return Job(
        "groups",
        source.records,
        {name: partial(check, partial(ours, repartition=moves)) for name, moves in sides.items()},
    )
