"""How long the filter job, with default settings, takes to show a result to a committed reader."""

import json
import time
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, KafkaException, TopicPartition

from bench.check import digest_topic, expect
from bench.filter_job import WRITTEN, Run, new_run, truth
from bench.job import TAILRACE
from bench.measure import running, while_alive
from bench.topics import PARTITIONS, Pair, json_records
from bench.workloads import CLICKS, Input
from testbed.kafka import Kafka, Record, Writer
from testbed.waiting import wait_until

RECORDS_PER_S = 10_000
# Sent first and not timed: they show that the pipeline has joined its group and is committing.
PRIMING_RECORDS = 1000
DRAIN_TIMEOUT_S = 60


def _pace(run: Run, records: list[Pair], results: int) -> list[float]:
    """Sends `records` on a schedule until `results` have come, the priming ones included."""
    producer = Writer({**run.kafka.client_config, "linger.ms": 1}).producer
    arrivals: list[tuple[bytes, float]] = []
    with run.kafka.consumer() as reader:
        reader.assign([TopicPartition(run.name, p, OFFSET_BEGINNING) for p in range(PARTITIONS)])
        # The reader takes half a second to find its place, which is not the pipeline's doing.
        first = wait_until(lambda: reader.consume(10_000, 0.01), "the priming results")
        arrivals += [(message.value() or b"", 0.0) for message in first]
        sent, started = 0, time.monotonic()
        while len(arrivals) < results:
            elapsed_s = time.monotonic() - started
            if elapsed_s > len(records) / RECORDS_PER_S + DRAIN_TIMEOUT_S:
                raise TimeoutError(f"only {len(arrivals)} of {results} results came")
            for key, value in records[sent : int(elapsed_s * RECORDS_PER_S) + 1]:
                producer.produce(run.source_topic, value, key)
                sent += 1
            producer.poll(0)
            messages = reader.consume(10_000, 0.001)
            arrived_s = time.monotonic() - started
            for message in messages:
                if error := message.error():
                    raise KafkaException(error)
                arrivals.append((message.value() or b"", arrived_s))
    producer.flush(DRAIN_TIMEOUT_S)

    # Timing from when a record was due charges any stall in sending to the result.
    due_s = {json.loads(v)["event_id"]: n / RECORDS_PER_S for n, (_, v) in enumerate(records)}
    ids = ((json.loads(value)["event_id"], arrived_s) for value, arrived_s in arrivals)
    return [(arrived_s - due_s[id]) * 1000 for id, arrived_s in ids if id in due_s]


def latencies_ms(kafka: Kafka, seconds: int, seed: int, directory: Path) -> list[float]:
    source = Input(CLICKS, PRIMING_RECORDS + seconds * RECORDS_PER_S, seed)
    records, want = list(json_records(source)), truth(source)
    topic = kafka.create_topic(partitions=PARTITIONS)
    with (
        new_run(kafka, topic, directory) as run,
        running([TAILRACE, "run", run.pipeline_file(tuned=False)], directory) as process,
    ):
        kafka.produce(topic, (Record(value, key) for key, value in records[:PRIMING_RECORDS]))
        while_alive(process, lambda: kafka.read(run.name), "the first commit")
        latencies = _pace(run, records[PRIMING_RECORDS:], want.rows)
        process.terminate()
        process.wait(DRAIN_TIMEOUT_S)
        expect(digest_topic(kafka, run.name, directory, WRITTEN), want)
    kafka.delete_topic(topic)
    return latencies
