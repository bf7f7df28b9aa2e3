"""Runs Tailrace and its peers in turns, checks what each wrote, and prints what it cost."""

import argparse
import contextlib
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.across import cores_table, shapes_table, start_table
from bench.avro import AVRO
from bench.catalog import catalog_tables
from bench.codec_jobs import decode_job, encode_job
from bench.connect_job import connect_job
from bench.filter_job import filter_job
from bench.job import Job
from bench.join_memory import join_memory_table
from bench.lake_jobs import arrow_job, json_job, wire_job
from bench.latency import latencies_ms
from bench.measure import Cost
from bench.memory_limit import DEFAULT_RECORDS, memory_tables
from bench.nexmark.compare import nexmark_table
from bench.nexmark.events import DEFAULT_EVENTS
from bench.nexmark.queries import NAMES
from bench.protobuf import PROTOBUF
from bench.python_jobs import python_filter_job, python_table_job, read_json_job, read_wire_job
from bench.report import latency_table, throughput_table
from bench.shapes import SHAPES
from bench.state import backlog_table, commit_table
from bench.takeover import takeover_table
from bench.upsert_job import UPSERTS, upsert_job
from bench.watching import watching_table
from bench.window_jobs import HOP, SESSION, TUMBLE, groups_job, window_job
from bench.workloads import CLICKS, FLAT, NESTED, SPARSE, TINY, WIDE, Input, Workload
from testbed.broker import FULL_SPEED, Broker
from testbed.kafka import Kafka
from testbed.program import BUILD

WIRE_FORMATS = (AVRO, PROTOBUF)
# Another library writes these topics record by record, which is slow.
FEWER_CLICKS = replace(CLICKS, default_records=4_000_000)
# A read into Python keeps every row in memory.
FEW_CLICKS = replace(CLICKS, default_records=2_000_000)

THROUGHPUT_JOBS: dict[str, tuple[Callable[[Kafka, Input], Job], Workload]] = {
    "clicks": (json_job, CLICKS),
    "sparse": (json_job, SPARSE),
    "tiny": (json_job, TINY),
    "arrow": (arrow_job, CLICKS),
    **{wire.name: (partial(wire_job, wire), FEWER_CLICKS) for wire in WIRE_FORMATS},
    **{
        name: (partial(upsert_job, name, rows), UPSERTS)
        for name, rows in (("upsert-100k", 100_000), ("upsert-1m", 1_000_000))
    },
    "connect": (connect_job, CLICKS),
    "filter": (filter_job, CLICKS),
    **{each.name: (partial(window_job, each), CLICKS) for each in (TUMBLE, HOP, SESSION)},
    "python-json": (read_json_job, FEW_CLICKS),
    **{f"python-{wire.name}": (partial(read_wire_job, wire), FEW_CLICKS) for wire in WIRE_FORMATS},
    "python-filter": (python_filter_job, CLICKS),
    "python-table": (python_table_job, FEW_CLICKS),
    "groups": (groups_job, replace(TINY, default_records=10_000_000)),
    **{
        f"{wire.name}-{verb}-{workload.name}": (partial(job, wire), workload)
        for wire in WIRE_FORMATS
        for verb, job in (("decode", decode_job), ("encode", encode_job))
        for workload in (FLAT, NESTED, WIDE)
    },
}


def sized(workload: Workload, args: argparse.Namespace) -> Input:
    return Input(workload, args.records or workload.default_records, args.seed)


def latency_report(kafka: Kafka, args: argparse.Namespace, parent: Path) -> str:
    folders = (Path(tempfile.mkdtemp(dir=parent)) for _ in range(args.rounds))
    return latency_table([latencies_ms(kafka, args.seconds, args.seed, each) for each in folders])


# The jobs that make their own tables, given the broker, the arguments and an empty folder.
REPORTS: dict[str, Callable[[Kafka, argparse.Namespace, Path], str]] = {
    "nexmark": lambda kafka, args, folder: nexmark_table(
        kafka, args.queries, args.sides, args.records or DEFAULT_EVENTS, args.seed, folder
    ),
    "join-memory": lambda kafka, args, folder: join_memory_table(
        kafka, sized(CLICKS, args), folder
    ),
    "memory": lambda kafka, args, folder: memory_tables(
        kafka, args.records or DEFAULT_RECORDS, args.seed, folder
    ),
    "shapes": lambda kafka, args, folder: shapes_table(
        kafka, [sized(SHAPES[name], args) for name in args.shapes], args.sides, folder
    ),
    "start": lambda kafka, args, folder: start_table(
        kafka, Input(CLICKS, 1000, args.seed), args.rounds, folder
    ),
    "cores": lambda kafka, args, folder: cores_table(
        kafka, sized(CLICKS, args), args.seconds, folder
    ),
    "catalog": lambda _kafka, _args, folder: catalog_tables(folder),
    "commit": lambda kafka, _args, folder: commit_table(kafka, folder),
    "backlog": lambda kafka, _args, folder: backlog_table(kafka, folder),
    "latency": latency_report,
    "watching": lambda kafka, args, folder: watching_table(
        kafka, sized(CLICKS, args), args.rounds, args.seconds, folder
    ),
    "takeover": lambda kafka, args, folder: takeover_table(kafka, args.rounds, folder),
}


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse_args() -> argparse.Namespace:
    jobs = [*THROUGHPUT_JOBS, *REPORTS]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=jobs, default=jobs, help="default: all")
    add("--sides", nargs="+", default=[""], metavar="WORD", help="only sides with such a name")
    add("--queries", nargs="+", choices=NAMES, default=NAMES, help="of Nexmark; default: all")
    add("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), help="default: all")
    add("--records", type=positive, help="per job; default: as docs/benchmarks.md says")
    add("--rounds", type=positive, default=3, help="default: 3")
    add("--seconds", type=positive, default=20, help="of a latency or idle round; default: 20")
    add("--seed", type=positive, default=1, help="default: 1")
    add("--brokers", help="use this running broker, and leave the input topics there for next time")
    return parser.parse_args()


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    # The system's temporary folder may be in memory, which would flatter every side.
    BUILD.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        yield Path(folder)


def run_rounds(job: Job, words: list[str], rounds: int) -> dict[str, list[Cost]]:
    sides = [side for side in job.sides if any(word.lower() in side.lower() for word in words)]
    costs: dict[str, list[Cost]] = {side: [] for side in sides}
    for number in range(rounds):
        # No side always runs first.
        for side in sides[::-1] if number % 2 else sides:
            with scratch() as directory:
                cost = job.sides[side](directory)
            costs[side].append(cost)
            rate = f"{1e9 / cost.records_per_cpu_s:,.0f} ns a record"
            print(f"{job.name}, round {number + 1}, {side}: {rate}", file=sys.stderr)
    return costs


def main() -> None:
    args = parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        if not args.brokers:
            broker = Broker(stack.enter_context(scratch()), jvm_flags=FULL_SPEED)
            args.brokers = stack.enter_context(broker).address
        kafka = Kafka(args.brokers)

        results = []
        for name, (make_job, workload) in THROUGHPUT_JOBS.items():
            if name in args.jobs:
                source = sized(workload, args)
                job = make_job(kafka, source)
                results.append((job, run_rounds(job, args.sides, args.rounds)))
        if results:
            print(f"\n{throughput_table(results)}", flush=True)

        for name, report in REPORTS.items():
            if name in args.jobs:
                with scratch() as directory:
                    print(f"\n{report(kafka, args, directory)}", flush=True)


if __name__ == "__main__":
    main()
