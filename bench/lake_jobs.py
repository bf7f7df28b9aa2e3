"""A topic into a table."""

import dataclasses
import sys
from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path

from bench.check import Digest, digest, expect
from bench.codec_jobs import WireFormat
from bench.job import TAILRACE, Job, Side
from bench.measure import Cost, whole_process
from bench.topics import load_arrow, load_json, load_wire
from bench.workloads import Input
from testbed.broker import SHARE
from testbed.kafka import Kafka, unique_name
from testbed.lake import Lake, connect_duckdb, quote
from testbed.registry import StubRegistry


def with_size(cost: Cost, files: Iterable[Path]) -> Cost:
    return dataclasses.replace(cost, file_mib=sum(file.stat().st_size for file in files) / 2**20)


def peer_columns(source: Input) -> list[str]:
    return [
        f"{column.name}:{column.type}" + (":dictionary" if column.repetitive else "")
        for column in source.workload.columns
    ]


def into_table(
    command: list[object], directory: Path, records: int, table: str, want: Digest
) -> Cost:
    """Measures a command that fills a table of the lake in `directory`, and checks the table."""
    cost = whole_process(command, directory, records)
    lake = Lake(directory)
    with lake.connect() as connection:
        expect(digest(connection, f"FROM {table}"), want)
    return with_size(cost, lake.files())


class _Sides:
    def __init__(self, kafka: Kafka, source: Input) -> None:
        self._kafka = kafka
        self._source = source

    @cached_property
    def _truth(self) -> Digest:
        with self._source.connect() as connection:
            return digest(connection, "SELECT * EXCLUDE (i) FROM truth")

    def _into_lake(self, command: list[object], topic: str, directory: Path) -> Cost:
        return into_table(command, directory, self._source.records, topic, self._truth)

    def _peer_args(self, topic: str, output: Path) -> list[object]:
        size = (self._source.workload.partitions, self._source.records)
        return [self._kafka.address, topic, *size, output, *peer_columns(self._source)]

    def tailrace(self, topic: str, encoding: str, directory: Path, *flags: object) -> Cost:
        command: list[object] = [TAILRACE, "ingest", topic, *self._kafka.args, "--until-end"]
        command += [*Lake(directory).args, "--format", encoding, "--name", unique_name("bench")]
        return self._into_lake([*command, *flags], topic, directory)

    def tailrace_framed(self, topic: str, wire: WireFormat, directory: Path) -> Cost:
        with StubRegistry() as registry:
            registry.register(f"{topic}-value", wire.schema(self._source), wire.name.upper())
            return self.tailrace(topic, wire.name, directory, "--registry", registry.url)

    def duckdb_script(self, topic: str, directory: Path) -> Cost:
        script = [sys.executable, "-m", "bench.peers.duckdb_script"]
        return self._into_lake([*script, *self._peer_args(topic, directory)], topic, directory)

    def rust_loop(self, topic: str, directory: Path, *flags: object) -> Cost:
        file = directory / "rows.parquet"
        command = [SHARE / "rust_loop" / "release" / "rust_loop", *flags]
        command += self._peer_args(topic, file)
        cost = whole_process(command, directory, self._source.records)
        with connect_duckdb() as connection:
            expect(digest(connection, f"FROM read_parquet({quote(file)})"), self._truth)
        return with_size(cost, [file])

    def rust_loop_avro(self, topic: str, wire: WireFormat, directory: Path) -> Cost:
        schema = directory / "schema.avsc"
        schema.write_text(wire.schema(self._source))
        return self.rust_loop(topic, directory, "--avro", 1, schema)


def json_job(kafka: Kafka, source: Input) -> Job:
    sides, topic = _Sides(kafka, source), load_json(kafka, source)
    return Job(
        source.workload.name,
        source.records,
        {
            "Tailrace": partial(sides.tailrace, topic, "json"),
            "DuckDB script": partial(sides.duckdb_script, topic),
            "Rust loop": partial(sides.rust_loop, topic),
        },
    )


def arrow_job(kafka: Kafka, source: Input) -> Job:
    sides = _Sides(kafka, source)
    return Job(
        "arrow",
        source.records,
        {
            "Tailrace, Arrow IPC": partial(sides.tailrace, load_arrow(kafka, source), "arrow"),
            "Tailrace, JSON": partial(sides.tailrace, load_json(kafka, source), "json"),
        },
    )


def wire_job(wire: WireFormat, kafka: Kafka, source: Input) -> Job:
    sides, topic = _Sides(kafka, source), load_wire(kafka, wire, source)
    named: dict[str, Side] = {
        f"Tailrace, {wire.name.title()}": partial(sides.tailrace_framed, topic, wire),
        "Tailrace, JSON": partial(sides.tailrace, load_json(kafka, source), "json"),
    }
    if wire.name == "avro":
        named["Rust loop"] = partial(sides.rust_loop_avro, topic, wire)
    return Job(wire.name, source.records, named)
