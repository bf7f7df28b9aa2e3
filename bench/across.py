"""Each interface on each shape of input, on a tiny input, and on one core or two."""

import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from bench.check import digest, expect
from bench.connect_job import connect_job
from bench.filter_job import filter_job
from bench.job import TAILRACE, Job
from bench.lake_jobs import json_job
from bench.measure import Cost, whole_process
from bench.python_jobs import python_table_job
from bench.report import table
from bench.topics import load_json
from bench.upsert_job import upsert_job
from bench.watching import idle_cores
from bench.window_jobs import TUMBLE, window_job
from bench.workloads import Input
from testbed.kafka import Kafka, unique_name
from testbed.lake import Lake

PEER = "DuckDB script"
WINDOW = "SQL window"
# Each is one side of a job.
WAYS: dict[str, tuple[Callable[[Kafka, Input], Job], str]] = {
    PEER: (json_job, PEER),
    "ingest": (json_job, "Tailrace"),
    "Connect": (connect_job, "Tailrace, a connector"),
    "Python": (python_table_job, "Tailrace"),
    "Upsert": (partial(upsert_job, "upsert", 1_000_000), "Tailrace"),
    "SQL filter": (filter_job, "Tailrace, SQL"),
    "C++ filter": (filter_job, "Tailrace, C++"),
    WINDOW: (partial(window_job, TUMBLE), "Tailrace"),
}


def _cost(way: str, kafka: Kafka, source: Input, parent: Path) -> Cost:
    make_job, side = WAYS[way]
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        return make_job(kafka, source).sides[side](Path(folder))


def shapes_table(kafka: Kafka, inputs: Sequence[Input], words: Sequence[str], folder: Path) -> str:
    """A way runs if its name has one of `words`."""
    ways = [way for way in WAYS if any(word.lower() in way.lower() for word in words)]
    rows = [["Shape, ns a record", *ways]]
    for source in inputs:
        row = [source.workload.name]
        for way in ways:
            if way == PEER and source.workload.is_bad != "false":
                row.append("")  # It stops at the first.
            else:
                row.append(f"{1e9 / _cost(way, kafka, source, folder).records_per_cpu_s:,.0f}")
        rows.append(row)
        print(*row, sep="\t", file=sys.stderr)
    return table(rows, text_columns=1)


def start_table(kafka: Kafka, source: Input, rounds: int, folder: Path) -> str:
    rows = [[f"{source.records:,} records", "Wall ms", "CPU ms", "Peak MiB"]]
    for way in WAYS:
        if way == WINDOW:
            continue  # So few records close no window, which leaves nothing to check.
        costs = [_cost(way, kafka, source, folder) for _ in range(rounds)]
        figures = (
            median(1000 * cost.wall_s for cost in costs),
            median(1000 * source.records / cost.records_per_cpu_s for cost in costs),
            max(cost.peak_mib for cost in costs),
        )
        rows.append([way, *(f"{figure:,.0f}" for figure in figures)])
    return table(rows, text_columns=1)


def cores_table(kafka: Kafka, source: Input, seconds: int, folder: Path) -> str:
    topic = load_json(kafka, source)
    with source.connect() as connection:
        truth = digest(connection, "SELECT * EXCLUDE (i) FROM truth")
    rows = [["Processes", "Threads each", "Wall s", "CPU-s", "Idle, % of a core"]]
    for processes, threads in ((1, 1), (1, 2), (2, 1)):
        directory = Path(tempfile.mkdtemp(dir=folder))
        lake = Lake(directory)
        command: list[object] = [TAILRACE, "ingest", topic, *kafka.args, *lake.args]
        command += ["--name", unique_name("bench"), "--threads", threads]
        run = partial(whole_process, [*command, "--until-end"], directory, 1)
        started = time.monotonic()
        with ThreadPoolExecutor() as pool:
            copies = [pool.submit(run) for _ in range(processes)]
        wall_s = time.monotonic() - started
        cpu_s = sum(1 / copy.result().records_per_cpu_s for copy in copies)
        with lake.connect() as connection:
            expect(digest(connection, f"FROM {topic}"), truth)
        idle = f"{100 * idle_cores(command, directory, seconds):.2f}" if processes == 1 else ""
        rows.append([str(processes), str(threads), f"{wall_s:.1f}", f"{cpu_s:.1f}", idle])
    return table(rows, text_columns=0)
