"""Decoding and encoding alone, with no broker and no table."""

import struct
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import pyarrow as pa

from bench.check import Digest, digest, expect
from bench.job import Job
from bench.measure import Cost, whole_process
from bench.workloads import Input
from testbed.kafka import Kafka
from testbed.lake import connect_duckdb, quote
from testbed.program import BUILD

DRIVER = BUILD / "tailrace_bench_decode"
PASSES = 20


@dataclass(frozen=True)
class WireFormat:
    name: str  # As `--format` takes it.
    schema: Callable[[Input], str]
    values: Callable[[Input], Iterator[bytes]]  # Written by another library, framed with the id 1.
    peer_name: str
    peer: tuple[object, ...]  # A command that takes the driver's last four arguments.


@cache
def _values(wire: WireFormat, source: Input) -> list[bytes]:
    print(f"Writing {source.workload.name} as {wire.name}", file=sys.stderr)
    return list(wire.values(source))


@cache
def _truth(source: Input) -> Digest:
    with source.connect() as connection:
        return digest(connection, "SELECT * EXCLUDE (i) FROM truth")


def _time(
    wire: WireFormat, source: Input, command: list[object], directory: Path
) -> tuple[Cost, pa.Table]:
    """The rate is that of the timed passes; wall time and memory are the whole program's."""
    schema, records, output = (directory / name for name in ("schema", "records", "output"))
    schema.write_text(wire.schema(source))
    with records.open("wb") as file:
        file.writelines(struct.pack("<I", len(value)) + value for value in _values(wire, source))
    cost = whole_process([*command, schema, records, PASSES, output], directory, source.records)
    cpu_s = float((directory / "stderr.log").read_text().split()[-1])
    rate = PASSES * source.records / cpu_s
    return replace(cost, records_per_cpu_s=rate), pa.ipc.open_stream(output.read_bytes()).read_all()


def _expect_rows(source: Input, rows: pa.Table) -> None:
    with connect_duckdb() as connection:
        connection.register("decoded", rows)
        expect(digest(connection, "FROM decoded"), _truth(source))


def _decode(wire: WireFormat, source: Input, command: list[object], directory: Path) -> Cost:
    cost, rows = _time(wire, source, command, directory)
    _expect_rows(source, rows)
    return cost


def _encode(wire: WireFormat, source: Input, directory: Path) -> Cost:
    cost, values = _time(wire, source, [DRIVER, "encode", wire.name], directory)
    if values["value"].to_pylist() != _values(wire, source):
        raise RuntimeError("wrong output: the values differ from the other library's")
    return cost


def _encode_json(wire: WireFormat, source: Input, directory: Path) -> Cost:
    cost, values = _time(wire, source, [DRIVER, "encode-json", wire.name], directory)
    lines = directory / "output.jsonl"
    lines.write_bytes(b"\n".join(values["value"].to_pylist()))
    types = {column.name: column.type for column in source.workload.columns}
    with connect_duckdb() as connection:
        rows = f"FROM read_json({quote(lines)}, columns = {types})"
        expect(digest(connection, rows), _truth(source))
    return cost


def decode_job(wire: WireFormat, _: Kafka, source: Input) -> Job:
    return Job(
        f"{wire.name}-decode-{source.workload.name}",
        source.records,
        {
            "Tailrace": partial(_decode, wire, source, [DRIVER, "decode", wire.name]),
            wire.peer_name: partial(_decode, wire, source, [*wire.peer]),
        },
    )


def encode_job(wire: WireFormat, _: Kafka, source: Input) -> Job:
    return Job(
        f"{wire.name}-encode-{source.workload.name}",
        source.records,
        {
            f"Tailrace, {wire.name.title()}": partial(_encode, wire, source),
            "Tailrace, JSON": partial(_encode_json, wire, source),
        },
    )
