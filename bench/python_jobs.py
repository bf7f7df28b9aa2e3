"""The Python package against what Python users run today."""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pyarrow as pa

from bench.check import Digest, digest, digest_topic, expect
from bench.codec_jobs import WireFormat
from bench.filter_job import COMMIT_EVERY_MS, CONDITION, OURS, WRITTEN, new_run, truth
from bench.job import Job, Side
from bench.lake_jobs import into_table
from bench.measure import Cost, whole_process
from bench.topics import BATCHING, PARTITIONS, load_json, load_wire
from bench.workloads import Input
from testbed.broker import SHARE
from testbed.kafka import Kafka
from testbed.lake import Lake, connect_duckdb
from testbed.program import BUILD, ROOT
from testbed.registry import StubRegistry

OUR_SIDE = (
    "/usr/bin/env",
    # As the wheel chooses. Here Arrow is shared with pyarrow, which would choose first.
    "ARROW_DEFAULT_MEMORY_POOL=system",
    f"PYTHONPATH={BUILD / 'python'}",
    sys.executable,
    "-m",
    "bench.python_sides",
)
PLAIN_PYTHON = (sys.executable, "-m", "bench.peers.plain_python")
QUIX = (SHARE / "quix" / "bin" / "python", ROOT / "bench" / "peers" / "quix" / "filter.py")


def _fewer(source: Input) -> Input:
    """For a peer that runs Python for each record, and whose start-up is not counted."""
    return replace(source, records=max(1, source.records // 10))


@cache
def _all_rows(source: Input) -> Digest:
    with source.connect() as connection:
        return digest(connection, "SELECT * EXCLUDE (i) FROM truth")


def _as_reported(cost: Cost, directory: Path, records: int) -> Cost:
    """Each program ends by logging the CPU time that its work took, imports apart."""
    cpu_s = float((directory / "stderr.log").read_text().split()[-1])
    return replace(cost, records_per_cpu_s=records / cpu_s)


def _read(command: list[object], source: Input, directory: Path) -> Cost:
    output = directory / "rows.arrows"
    cost = whole_process([*command, output], directory, source.records)
    with connect_duckdb() as connection, pa.memory_map(str(output)) as file:
        connection.register("decoded", pa.ipc.open_stream(file).read_all())
        expect(digest(connection, "FROM decoded"), _all_rows(source))
    return _as_reported(cost, directory, source.records)


def read_json_job(kafka: Kafka, source: Input) -> Job:
    topic = load_json(kafka, source)
    types = json.dumps({column.name: column.type for column in source.workload.columns})
    ours: list[object] = [*OUR_SIDE, "read", kafka.address, topic, "json", ""]
    sides: dict[str, Side] = {"Tailrace": partial(_read, ours, source)}
    for name, reader in (("pyarrow.json", "pyarrow"), ("DuckDB", "duckdb")):
        peer = [*PLAIN_PYTHON, reader, kafka.address, topic, PARTITIONS, source.records, types]
        sides[f"consume, {name}"] = partial(_read, peer, source)
    return Job("python-json", source.records, sides)


def read_wire_job(wire: WireFormat, kafka: Kafka, source: Input) -> Job:
    def side(ours: bool, directory: Path) -> Cost:
        rows = source if ours else _fewer(source)
        topic = load_wire(kafka, wire, rows)
        with StubRegistry() as registry:
            registry.register(f"{topic}-value", wire.schema(rows), wire.name.upper())
            command: list[object] = [*OUR_SIDE, "read", kafka.address, topic, wire.name]
            if not ours:
                command = [*PLAIN_PYTHON, wire.name, kafka.address, topic, PARTITIONS, rows.records]
            return _read([*command, registry.url], rows, directory)

    sides: dict[str, Side] = {
        "Tailrace": partial(side, True),
        "confluent-kafka": partial(side, False),
    }
    return Job(f"python-{wire.name}", source.records, sides)


def python_filter_job(kafka: Kafka, source: Input) -> Job:
    def side(command: Callable[[], list[object]], rows: Input, directory: Path) -> Cost:
        with new_run(kafka, load_json(kafka, rows), directory) as run:
            place = [kafka.address, run.source_topic, run.name, COMMIT_EVERY_MS]
            cost = whole_process([*command(), *place], directory, rows.records)
            kafka.settle(run.name)
            expect(digest_topic(kafka, run.name, directory, WRITTEN), truth(rows))
        return _as_reported(cost, directory, rows.records)

    def ours(step: str) -> list[object]:
        return [*OUR_SIDE, "filter", step, CONDITION, json.dumps(OURS)]

    few = _fewer(source)
    sides: dict[str, Side] = {
        "Tailrace": partial(side, partial(ours, "none"), source),
        "Tailrace, map_batches": partial(side, partial(ours, "identity"), source),
        "Quix Streams": partial(side, lambda: [*QUIX, few.records, json.dumps(BATCHING)], few),
    }
    return Job("python-filter", source.records, sides)


def python_table_job(kafka: Kafka, source: Input) -> Job:
    topic = load_json(kafka, source)

    def side(step: str, directory: Path) -> Cost:
        lake = Lake(directory)
        command: list[object] = [*OUR_SIDE, "table", step, kafka.address, topic]
        command += [kafka.unique_name("bench"), lake.catalog, lake.data]
        cost = into_table(command, directory, source.records, topic, _all_rows(source))
        return _as_reported(cost, directory, source.records)

    sides: dict[str, Side] = {
        "Tailrace": partial(side, "none"),
        "Tailrace, map_batches": partial(side, "identity"),
    }
    return Job("python-table", source.records, sides)
