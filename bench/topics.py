"""Puts an input on the broker, unless an earlier run has."""

import sys
from collections.abc import Iterable, Iterator

import pyarrow as pa

from bench.codec_jobs import WireFormat
from bench.workloads import Input
from testbed.kafka import Kafka, Writer

PARTITIONS = 4
ARROW_ROWS_PER_RECORD = 1000
# How every producer in a throughput job batches. Java's has the same property names.
BATCHING = {"compression.type": "lz4", "batch.size": "262144", "linger.ms": "100"}

type Pair = tuple[bytes | None, bytes]


def json_records(source: Input) -> Iterator[Pair]:
    """Yields each record's key and value."""
    workload = source.workload
    with source.connect() as connection:
        connection.execute(
            f"SELECT encode({workload.key}::VARCHAR), encode({workload.json}) FROM sent"
        )
        while records := connection.fetchmany(10_000):
            yield from records


def arrow_value(batch: pa.RecordBatch) -> bytes:
    value = pa.BufferOutputStream()
    with pa.ipc.new_stream(value, batch.schema) as stream:
        stream.write_batch(batch)
    return bytes(value.getvalue())


def _arrow_records(source: Input) -> Iterator[Pair]:
    with source.connect() as connection:
        rows = connection.execute("SELECT * EXCLUDE (i) FROM truth")
        for batch in rows.to_arrow_reader(ARROW_ROWS_PER_RECORD):
            yield None, arrow_value(batch)


def _wire_records(wire: WireFormat, source: Input) -> Iterator[Pair]:
    with source.connect() as connection:
        connection.execute(f"SELECT encode({source.workload.key}::VARCHAR) FROM truth")
        keys = (key for batch in connection.to_arrow_reader() for key in batch[0].to_pylist())
        yield from zip(keys, wire.values(source), strict=True)


def _headers(number: int) -> list[tuple[str, str | bytes | None]]:
    trace = f"00-{number * 0x9E3779B97F4A7C15:032x}-{number:016x}-01"
    return [("traceparent", trace), ("content-type", "application/json"), ("tenant", "shop")]


def _load(kafka: Kafka, source: Input, encoding: str, count: int, records: Iterable[Pair]) -> str:
    workload = source.workload
    topic = f"bench_{workload.name}_{encoding}_{source.records}_seed{source.seed}"

    def complete() -> bool:
        return sum(kafka.end_offsets(topic).values()) == count

    if topic in kafka.topics():
        if complete():
            return topic
        kafka.delete_topic(topic)
    print(f"Loading {topic}", file=sys.stderr)
    kafka.create_topic(topic, workload.partitions)
    # Batches must fill however slowly this process makes records.
    patient = {"linger.ms": 10_000, "queue.buffering.max.messages": 0}
    patient["queue.buffering.max.kbytes"] = 4 << 20
    patient["sticky.partitioning.linger.ms"] = 0  # Spreads records without keys evenly.
    properties = {**kafka.client_config, **BATCHING, **patient, **dict(workload.producer)}
    producer = Writer(properties).producer
    for number, (key, value) in enumerate(records):
        producer.produce(
            topic, value, key, headers=_headers(number) if workload.has_headers else []
        )
        if number % 10_000 == 0:
            producer.poll(0)
    producer.flush(600)
    if not complete():
        raise RuntimeError(f"the broker did not take every record of {topic}")
    return topic


def load_json(kafka: Kafka, source: Input) -> str:
    """Returns the name of a topic with one JSON object per row."""
    return _load(kafka, source, "json", source.records, json_records(source))


def load_arrow(kafka: Kafka, source: Input) -> str:
    """Returns the name of a topic with the same rows in Arrow IPC streams."""
    count = -(-source.records // ARROW_ROWS_PER_RECORD)
    return _load(kafka, source, "arrow", count, _arrow_records(source))


def load_wire(kafka: Kafka, wire: WireFormat, source: Input) -> str:
    """Returns the name of a topic with the same keys and rows, framed with the id 1."""
    return _load(kafka, source, wire.name, source.records, _wire_records(wire, source))
