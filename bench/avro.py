"""The workloads as Avro, written by fastavro."""

import io
import json
from collections.abc import Iterator

import fastavro
import pyarrow as pa

from bench.codec_jobs import WireFormat
from bench.workloads import Input
from testbed.broker import SHARE

FRAME = b"\0\0\0\0\1"
_ROWS = "SELECT * EXCLUDE (i) FROM truth"
_SCALARS = {pa.bool_(): "boolean", pa.int64(): "long", pa.float64(): "double", pa.utf8(): "string"}


def _type(arrow: pa.DataType, name: str, optional: frozenset[str] = frozenset()) -> object:
    if pa.types.is_struct(arrow):
        types = {field.name: _type(field.type, f"{name}_{field.name}") for field in arrow}
        fields = [
            {"name": n, "type": ["null", t] if n in optional else t} for n, t in types.items()
        ]
        return {"type": "record", "name": name, "fields": fields}
    if pa.types.is_map(arrow):
        return {"type": "map", "values": _type(arrow.item_type, name)}
    if pa.types.is_list(arrow):
        return {"type": "array", "items": _type(arrow.value_type, name)}
    if pa.types.is_timestamp(arrow):
        return {"type": "long", "logicalType": "timestamp-micros"}
    return _SCALARS[arrow]


def _schema(source: Input) -> str:
    optional = frozenset(column.name for column in source.workload.columns if column.optional)
    with source.connect() as connection:
        columns = connection.execute(f"{_ROWS} LIMIT 0").to_arrow_table().schema
    return json.dumps(_type(pa.struct(columns), source.workload.name, optional))


def _values(source: Input) -> Iterator[bytes]:
    schema = fastavro.parse_schema(json.loads(_schema(source)))
    with source.connect() as connection:
        for batch in connection.execute(_ROWS).to_arrow_reader(10_000):
            # fastavro takes a time as its number too, which is much quicker to make.
            types = [pa.int64() if pa.types.is_timestamp(t) else t for t in batch.schema.types]
            rows = batch.cast(pa.schema(zip(batch.schema.names, types, strict=True)))
            for row in rows.to_pylist(maps_as_pydicts="strict"):
                body = io.BytesIO()
                fastavro.schemaless_writer(body, schema, row)
                yield FRAME + body.getvalue()


AVRO = WireFormat(
    "avro", _schema, _values, "arrow-avro", (SHARE / "rust_loop" / "release" / "avro_decode",)
)
