"""A topic into memory with confluent-kafka, as a practised user would write it.

Usage: plain_python READER BROKERS TOPIC PARTITIONS RECORDS TYPES_OR_REGISTRY OUTPUT

It ends by logging the CPU time that reading took. For Avro and Protobuf that stops at Python's
objects: making Arrow of them, for the check, is not counted.
"""

import gc
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.json
from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from testbed.protobuf import compile_message

ROWS_PER_POLL = 10_000
ARROW_TYPES = {
    "VARCHAR": pa.utf8(),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
}

# Decodes one poll's values; and makes a table of what that returned.
type Reader = tuple[Callable[[Iterable[Any]], Any], Callable[[list[Any]], pa.Table]]


def json_reader(library: str, types: dict[str, str]) -> Reader:
    schema = pa.schema({name: ARROW_TYPES[sql_type] for name, sql_type in types.items()})
    if library == "pyarrow":
        options = {
            "read_options": pyarrow.json.ReadOptions(use_threads=False),
            "parse_options": pyarrow.json.ParseOptions(explicit_schema=schema),
        }
        return (
            lambda values: pyarrow.json.read_json(pa.BufferReader(b"\n".join(values)), **options),
            pa.concat_tables,
        )
    connection = duckdb.connect(config={"threads": 1})

    def decode(values: Iterable[bytes]) -> pa.Table:
        with tempfile.TemporaryFile(dir="/dev/shm") as file:
            file.write(b"\n".join(values))
            file.flush()
            return connection.sql(
                f"FROM read_json('/proc/self/fd/{file.fileno()}',"
                f" format = 'newline_delimited', columns = {types})"
            ).to_arrow_table()

    return decode, pa.concat_tables


def row_of(message: Any) -> dict[str, object]:
    row = {field.name: getattr(message, field.name) for field in message.DESCRIPTOR.fields}
    return {**row, "ts": pa.scalar(message.ts.ToMicroseconds(), ARROW_TYPES["TIMESTAMPTZ"]).as_py()}


def wire_reader(wire: str, topic: str, url: str, folder: Path) -> Reader:
    registry = SchemaRegistryClient({"url": url})
    context = SerializationContext(topic, MessageField.VALUE)
    deserialize: Any
    if wire == "avro":
        deserialize = AvroDeserializer(registry)
    else:
        (folder / "schema.proto").write_text(registry.get_schema(1).schema_str or "")
        # Without the registry it resolves no schema for each record, which is much quicker.
        deserialize = ProtobufDeserializer(compile_message(folder / "schema.proto"), {})
    return (
        lambda values: [deserialize(value, context) for value in values],
        lambda polls: pa.Table.from_pylist(
            [row if wire == "avro" else row_of(row) for poll in polls for row in poll]
        ),
    )


def main(
    reader: str, brokers: str, topic: str, partitions: str, records: str, given: str, output: str
) -> None:
    if reader in ("avro", "protobuf"):
        decode, finish = wire_reader(reader, topic, given, Path(output).parent)
    else:
        decode, finish = json_reader(reader, json.loads(given))
    gc.disable()
    started = time.process_time()
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "fetch.queue.backoff.ms": 5,
            "queued.min.messages": 2 * ROWS_PER_POLL,
        }
    )
    consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in range(int(partitions))])
    polls, wanted = [], int(records)
    while wanted:
        messages = consumer.consume(min(ROWS_PER_POLL, wanted), 60)
        if not messages:
            sys.exit("the topic ended early")
        polls.append(decode(map(Message.value, messages)))
        wanted -= len(messages)
    consumer.close()
    cpu_s = time.process_time() - started

    rows = finish(polls)
    with pa.ipc.new_stream(output, rows.schema) as stream:
        stream.write_table(rows)
    print(cpu_s, file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
