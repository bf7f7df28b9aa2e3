"""Peak resident memory with and without a limit, and the cost of ten times the records."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from bench.check import Digest, digest, digest_topic, expect
from bench.filter_job import new_run
from bench.job import TAILRACE
from bench.lake_jobs import into_table
from bench.measure import Cost, whole_process
from bench.report import table
from bench.shapes import MANY_PARTITIONS
from bench.topics import json_records, load_json
from bench.workloads import Column, Input, Workload
from testbed.kafka import Kafka, Record, unique_name
from testbed.lake import Lake
from testbed.program import BUILD
from testbed.waiting import wait_until

DEFAULT_RECORDS = 4_000_000
# Just above the least that is allowed, which depends on how much code the kernel maps at once.
# DuckDB's code, or Python's, takes more.
SMALL_MIB, WITH_SQL_MIB, WITH_PYTHON_MIB = 144, 192, 192
TABLE_PARTITIONS = 2000
LARGE_RECORDS = 64
ALL_ROWS = "SELECT * EXCLUDE (i) FROM truth"
# 4 MiB each. The text repeats further apart than LZ4 and Snappy can see.
_TEXT = "array_to_string([printf('%016x', hash(i, n)) FOR n IN range(8192)], '')"
LARGE = Workload(
    "large",
    LARGE_RECORDS,
    (Column("id", "BIGINT", "i"), Column("body", "VARCHAR", f"repeat({_TEXT}, 32)")),
    "id",
    "to_json({id: id, body: body})",
)
IN_PYTHON = """
import sys, tailrace
name, topic, brokers, catalog, data, *limit = sys.argv[1:]
job = tailrace.Pipeline(name, brokers=brokers, catalog=catalog, data=data)
job.source(topic).to_table("t")
job.run(until_end=True, memory_limit=limit[-1] if limit else None)
"""


@dataclass(frozen=True)
class Setting:
    """Where one run happens, and the flags that set its limit, if any."""

    kafka: Kafka
    directory: Path
    flags: tuple[str, ...]

    def command(self, name: str, sections: str, top: str = "") -> list[object]:
        file = self.directory / "pipeline.toml"
        brokers = f'[kafka]\nbrokers = "{self.kafka.address}"'
        file.write_text(f'name = "{name}"\n{top}\n{brokers}\n{sections}')
        return [TAILRACE, "run", file, "--drain", *self.flags]

    def filling(
        self, topic: str, sql: str = "", lake: str = "", sink: str = "", top: str = ""
    ) -> list[object]:
        """The command that fills the table `t` from the source `s`, through `sql` if given."""
        sections = f"""
            {Lake(self.directory).toml}{lake}
            [source.s]
            topic = "{topic}"
            start = "earliest"
            {f'[view.v]\nsql = "{sql}"' if sql else ""}
            [sink.t]
            from = "{"v" if sql else "s"}"
            table = "t"
            {sink}"""
        return self.command(unique_name("bench"), sections, top)

    def checked(self, command: list[object], source: Input, query: str = ALL_ROWS) -> Cost:
        return into_table(command, self.directory, source.records, "t", _truth(source, query))


type Case = Callable[[Setting], Cost]


@cache
def _truth(source: Input, query: str) -> Digest:
    with source.connect() as connection:
        return digest(connection, query)


def appends(source: Input, topic: str, at: Setting) -> Cost:
    return at.checked(at.filling(topic), source)


def appends_in_python(source: Input, topic: str, at: Setting) -> Cost:
    lake = Lake(at.directory)
    python = ["/usr/bin/env", f"PYTHONPATH={BUILD / 'python'}", sys.executable, "-c", IN_PYTHON]
    places = [unique_name("bench"), topic, at.kafka.address, lake.catalog, lake.data]
    return at.checked([*python, *places, *at.flags], source)


def upserts(source: Input, topic: str, at: Setting) -> Cost:
    latest = f"{ALL_ROWS} WHERE i IN (SELECT max(i) FROM truth GROUP BY user_id)"
    return at.checked(at.filling(topic, sink='key = ["user_id"]'), source, latest)


def partitioned(source: Input, topic: str, at: Setting) -> Cost:
    shop = f"user_id % {TABLE_PARTITIONS} AS shop"
    command = at.filling(topic, f"SELECT *, {shop} FROM s", sink='partition_by = ["shop"]')
    return at.checked(command, source, f"SELECT * EXCLUDE (i), {shop} FROM truth")


def upkeep(source: Input, topic: str, at: Setting) -> Cost:
    """Merges the files that a run without upkeep has left, once a further commit has woken it."""
    lake = Lake(at.directory)
    commits = f"commit_rows = {source.records // 32}"
    whole_process(at.filling(topic, lake="compact = false", top=commits), at.directory, 1)
    live = "SELECT count(*) FROM ducklake_data_file WHERE end_snapshot IS NULL"
    [(before,)] = lake.sql(live)
    with _filled(at.kafka, replace(source, records=1)) as first:
        command = at.filling(first)
        cost = at.checked(command, source, f"{ALL_ROWS} UNION ALL {ALL_ROWS} WHERE i = 0")
    [(after,)] = lake.sql(live)
    if after > before // 2:
        raise RuntimeError(f"upkeep left {after} of {before} files")
    return cost


def windows(source: Input, topic: str, at: Setting) -> Cost:
    with new_run(at.kafka, topic, at.directory) as run:
        sections = f"""
            [source.s]
            topic = "{topic}"
            columns = ["ts timestamptz", "country varchar", "qty bigint"]
            time = "ts"
            max_delay = "1s"
            [view.v]
            sql = '''SELECT epoch_ms(window_start) AS ms, country, sum(qty)::BIGINT AS qty
                FROM tumble(s, INTERVAL 10 SECONDS) GROUP BY window_start, country'''
            [sink.t]
            from = "v"
            topic = "{run.name}"
            """
        cost = whole_process(at.command(run.name, sections), at.directory, source.records)
        wait_until(lambda: at.kafka.is_settled(run.name), "the last transaction's markers")
        got = digest_topic(at.kafka, run.name, at.directory, "value.*")
    sums = "epoch_ms(ts) // 10000 * 10000 AS ms, country, sum(qty)::BIGINT AS qty"
    expect(got, _truth(source, f"SELECT {sums} FROM truth GROUP BY ALL"))
    return cost


@contextlib.contextmanager
def _filled(kafka: Kafka, source: Input) -> Iterator[str]:
    """A topic that takes records of any size, for the length of the block."""
    topic = kafka.create_topic(partitions=4, config={"max.message.bytes": str(64 << 20)})
    try:
        kafka.produce(topic, (Record(value, key) for key, value in json_records(source)))
        yield topic
    finally:
        kafka.delete_topic(topic)


def _measure(kafka: Kafka, directory: Path, name: str, case: Case, limit_mib: int | None) -> Cost:
    folder = directory / "run"
    folder.mkdir()
    cost = case(Setting(kafka, folder, ("--memory-limit", f"{limit_mib}MiB") if limit_mib else ()))
    shutil.rmtree(folder)
    print(f"memory, {name}, limit {limit_mib}: {cost}", file=sys.stderr)
    return cost


def memory_tables(kafka: Kafka, records: int, seed: int, directory: Path) -> str:
    many, few = (Input(MANY_PARTITIONS, count, seed) for count in (records, records // 10))
    backlog, tenth = (load_json(kafka, each) for each in (many, few))
    large = Input(LARGE, LARGE_RECORDS, seed)
    measure = partial(_measure, kafka, directory)
    peaks = [["Case", "Limit MiB", "Peak MiB, free", "Peak MiB, limited", "CPU, limited ÷ free"]]
    growth = [["Under the limit", "A tenth, ns a record", "All, ns a record", "All ÷ a tenth"]]

    def compare(name: str, limit_mib: int, case: Case, smaller: Case | None = None) -> None:
        free, limited = (measure(name, case, limit) for limit in (None, limit_mib))
        verdict = f"{limited.peak_mib:,.0f}{' OVER' if limited.peak_mib > limit_mib else ''}"
        slowdown = free.records_per_cpu_s / limited.records_per_cpu_s
        peaks.append([name, str(limit_mib), f"{free.peak_mib:,.0f}", verdict, f"{slowdown:.2f}x"])
        if smaller:
            costs = (measure(f"{name}, a tenth", smaller, limit_mib), limited)
            before, after = (1e9 / cost.records_per_cpu_s for cost in costs)
            growth.append([name, f"{before:,.0f}", f"{after:,.0f}", f"{after / before:.2f}x"])

    for name, limit_mib, case in (
        ("Backlog, appended", SMALL_MIB, appends),
        ("Backlog, upserted", SMALL_MIB, upserts),
        ("Backlog, windows", WITH_SQL_MIB, windows),
        (f"{TABLE_PARTITIONS:,} table partitions", WITH_SQL_MIB, partitioned),
    ):
        compare(name, limit_mib, partial(case, many, backlog), partial(case, few, tenth))
    compare("Backlog, from Python", WITH_PYTHON_MIB, partial(appends_in_python, many, backlog))
    compare("Upkeep", SMALL_MIB, partial(upkeep, many, backlog))
    with _filled(kafka, large) as topic:
        compare("Large records", SMALL_MIB, partial(appends, large, topic))
        compare("Upkeep of large records", SMALL_MIB, partial(upkeep, large, topic))
    return f"{table(peaks, 1)}\n\n{table(growth, 1)}"
