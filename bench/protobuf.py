"""The workloads as Protobuf, written by Google's library."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from bench.codec_jobs import WireFormat
from bench.workloads import Input
from testbed.protobuf import compile_message

FRAME = b"\0\0\0\0\1\0"
_ROWS = "SELECT * EXCLUDE (i) FROM truth"
_SCALARS = {pa.bool_(): "bool", pa.int64(): "int64", pa.float64(): "double", pa.utf8(): "string"}


def _type(arrow: pa.DataType, name: str, messages: list[str]) -> str:
    if pa.types.is_struct(arrow):
        messages.append(_message(arrow, name, messages))
        return name
    if pa.types.is_map(arrow):
        return f"map<string, {_type(arrow.item_type, name, messages)}>"
    if pa.types.is_list(arrow):
        return f"repeated {_type(arrow.value_type, name, messages)}"
    return "google.protobuf.Timestamp" if pa.types.is_timestamp(arrow) else _SCALARS[arrow]


def _message(
    struct: pa.DataType, name: str, messages: list[str], optional: frozenset[str] = frozenset()
) -> str:
    fields = (
        f"  {'optional ' * (field.name in optional)}"
        f"{_type(field.type, name + field.name.title(), messages)} {field.name} = {number};\n"
        for number, field in enumerate(struct, 1)
    )
    return f"message {name} {{\n{''.join(fields)}}}\n"


def _schema(source: Input) -> str:
    optional = frozenset(column.name for column in source.workload.columns if column.optional)
    with source.connect() as connection:
        columns = connection.execute(f"{_ROWS} LIMIT 0").to_arrow_table().schema
    others: list[str] = []
    root = _message(pa.struct(columns), source.workload.name.title(), others, optional)
    imports = 'import "google/protobuf/timestamp.proto";\n' if ".Timestamp" in root else ""
    return "".join(['syntax = "proto3";\n', imports, root, *others])


def _values(source: Input) -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        schema = Path(folder) / "schema.proto"
        schema.write_text(_schema(source))
        message = compile_message(schema)
    # Seconds and nanos are much quicker to make than a datetime.
    columns = ", ".join(
        f"{{seconds: epoch_us({c.name}) // 1000000, nanos: epoch_us({c.name}) % 1000000 * 1000}}"
        f" AS {c.name}"
        if c.type == "TIMESTAMPTZ"
        else c.name
        for c in source.workload.columns
    )
    with source.connect() as connection:
        for batch in connection.execute(f"SELECT {columns} FROM truth").to_arrow_reader(10_000):
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                yield FRAME + message(**row).SerializeToString(deterministic=True)


PROTOBUF = WireFormat(
    "protobuf", _schema, _values, "ptars", (sys.executable, "-m", "bench.peers.ptars_decode")
)
