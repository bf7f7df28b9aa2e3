"""What state costs: a commit and a restore as it grows, and its size on a backlog."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from subprocess import Popen

from bench.check import digest, digest_topic, expect
from bench.filter_job import Run, new_run
from bench.job import TAILRACE
from bench.measure import cpu_s, running, while_alive, whole_process
from bench.report import table
from bench.topics import PARTITIONS, arrow_value
from testbed.kafka import Kafka, Writer
from testbed.lake import connect_duckdb

GROUPS = (100_000, 1_000_000, 10_000_000)
CHANGED_ROWS = 5000
COMMITS = 200
TICKS = 200


_duckdb = cache(connect_duckdb)


def _values(query: str) -> Iterator[bytes]:
    return map(arrow_value, _duckdb().execute(query).to_arrow_reader(CHANGED_ROWS))


def _pipeline(run: Run, source_keys: str, sql: str) -> list[object]:
    sections = f'''
        [source.rows]
        topic = "{run.source_topic}"
        format = "arrow"
        {source_keys}
        [view.totals]
        sql = """{sql}"""
        [sink.output]
        from = "totals"
        topic = "{run.name}"
        key = ["id"]
        '''
    return [TAILRACE, "run", run.write_pipeline(sections, tuned=False)]


def _await_commit(run: Run, process: Popen[str]) -> None:
    ends = run.kafka.end_offsets(run.source_topic)
    while_alive(
        process, lambda: run.kafka.group_offsets(run.name, run.source_topic) == ends, "a commit"
    )


def _commit_and_restore(kafka: Kafka, groups: int, directory: Path) -> tuple[float, float, float]:
    """Returns a commit's CPU time, and a restart's wall time and peak memory."""
    topic, writer = kafka.create_topic(partitions=1), Writer(kafka.client_config)
    writer.produce(topic, _values(f"SELECT range AS id FROM range({groups})"))
    changed = f"SELECT range * {GROUPS[0] // CHANGED_ROWS} AS id FROM range({CHANGED_ROWS})"
    [change] = _values(changed)
    sql = "SELECT id, count(*) AS n, sum(id) AS total FROM rows GROUP BY id HAVING n > 1"
    with new_run(kafka, topic, directory) as run:
        command = _pipeline(run, "", sql)
        with running(command, directory) as process:
            for commit in range(-5, COMMITS):
                _await_commit(run, process)
                if commit == 0:
                    before_s = cpu_s(process.pid)
                writer.produce(topic, [change])
            _await_commit(run, process)
            commit_s = (cpu_s(process.pid) - before_s) / COMMITS
            process.terminate()
            process.wait()
        writer.produce(topic, [change])
        restart = whole_process([*command, "--until-end"], directory, groups)
        with connect_duckdb() as connection:
            counts = f"SELECT id, n, id * n AS total FROM ({changed}), range(2, {COMMITS + 8}) r(n)"
            expect(digest_topic(kafka, run.name, directory, "value.*"), digest(connection, counts))
    kafka.delete_topic(topic)
    return commit_s, restart.wall_s, restart.peak_mib


def commit_table(kafka: Kafka, directory: Path) -> str:
    rows = [["Groups", "CPU ms a commit", "÷ the row above", "Restart s", "Peak MiB"]]
    last_s = None
    for groups in GROUPS:
        commit_s, restart_s, peak = _commit_and_restore(kafka, groups, directory)
        ratio = f"{commit_s / last_s:.2f}x" if last_s else ""
        rows.append(
            [f"{groups:,}", f"{commit_s * 1000:.1f}", ratio, f"{restart_s:.1f}", f"{peak:,.0f}"]
        )
        last_s = commit_s
    return table(rows, text_columns=0)


def _ticks(first: int, end: int) -> str:
    """Rows of six-second ticks. Each partition has twice as many as the one before."""
    return f"""
        SELECT part, tick * 6000 + n * 6000 // (1000 << part) AS ms,
            (tick * 10000 + n) * 10 + part AS id
        FROM range({first}, {end}) t(tick), range({PARTITIONS}) p(part), range(8000) r(n)
        WHERE n < 1000 << part"""


def backlog_table(kafka: Kafka, directory: Path) -> str:
    topic, writer = kafka.create_topic(partitions=PARTITIONS), Writer(kafka.client_config)
    sql = """
        SELECT window_start, id, count(*) AS n FROM tumble(rows, INTERVAL 1 MINUTE)
        GROUP BY ALL HAVING id % 1001 = 0"""
    with connect_duckdb() as connection:
        closed = f"SELECT id, 1::BIGINT AS n FROM ({_ticks(0, TICKS - 10)}) WHERE id % 1001 = 0"
        want = digest(connection, closed)
    summary = directory / "summary.json"

    def send(tick: int) -> None:
        for partition in range(PARTITIONS):
            query = f"FROM ({_ticks(tick, tick + 1)}) WHERE part = {partition} ORDER BY ms"
            writer.produce(topic, _values(query), partition)

    rows = [["Input", "Peak state MiB"]]
    send(0)
    for name in ("Live", "Backlog"):
        with new_run(kafka, topic, directory) as run:
            command = [*_pipeline(run, 'time = "ms"\nmax_delay = "1s"', sql), "--summary", summary]
            with running(command, directory) as process:
                for tick in range(1, TICKS if name == "Live" else 0):
                    _await_commit(run, process)
                    send(tick)
                while_alive(process, lambda: len(kafka.read(run.name)) >= want.rows, "the results")
                process.terminate()
                process.wait()
            expect(digest_topic(kafka, run.name, directory, "value.id, value.n"), want)
        rows.append([name, f"{json.loads(summary.read_text())['peak_state_bytes'] / 2**20:.1f}"])
    kafka.delete_topic(topic)
    return table(rows, text_columns=1)
