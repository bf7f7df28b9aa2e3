"""How long a dead copy's partitions go without a commit, with default settings."""

import signal
import time
from pathlib import Path

from confluent_kafka import IsolationLevel

from bench.filter_job import new_run
from bench.job import TAILRACE
from bench.measure import running, while_alive
from bench.report import table
from bench.topics import PARTITIONS, json_records
from bench.workloads import CLICKS, Input
from testbed.kafka import Kafka, Writer
from testbed.lake import Lake

SIGNALS = (signal.SIGKILL, signal.SIGSTOP)


def _seconds(kafka: Kafka, sink: str, fate: signal.Signals, directory: Path) -> float:
    topic = kafka.create_topic(partitions=PARTITIONS)
    records = json_records(Input(CLICKS, 10_000_000, seed=1))
    producer = Writer(kafka.client_config).producer

    def feed() -> None:
        for _, (key, value) in zip(range(200), records, strict=False):
            producer.produce(topic, value, key)
        producer.flush()

    with new_run(kafka, topic, directory) as run:
        ingest = ["ingest", topic, *kafka.args, *Lake(directory).args, "--name", run.name]
        command = [
            TAILRACE,
            *(ingest if sink == "table" else ["run", run.pipeline_file(tuned=False)]),
        ]
        (directory / "victim").mkdir()
        with running(command, directory) as heir, running(command, directory / "victim") as victim:

            def both_work() -> bool:
                feed()
                group = kafka.admin.describe_consumer_groups([run.name])[run.name]
                members = [] if group.exception() else group.result().members
                return sum(bool(member.assignment.topic_partitions) for member in members) == 2

            def catch_up() -> None:
                """Waits until records sent from now on are committed, and readers see as much."""
                feed()
                inputs, outputs = kafka.end_offsets(topic), kafka.end_offsets(run.name)

                def caught_up() -> bool:
                    feed()
                    committed = kafka.group_offsets(run.name, topic)
                    stable = kafka.end_offsets(run.name, IsolationLevel.READ_COMMITTED)
                    return all(
                        committed.get(partition, 0) >= inputs[partition]
                        and stable[partition] >= outputs[partition]
                        for partition in inputs
                    )

                while_alive(heir, caught_up, "a commit of every partition")

            while_alive(heir, both_work, "the second copy to join")
            catch_up()
            # Well after a commit, since a copy frozen inside a SQLite commit is waited for.
            time.sleep(2)
            feed()
            time.sleep(0.03)
            victim.send_signal(fate)
            died = time.monotonic()
            catch_up()
            seconds = time.monotonic() - died
    kafka.delete_topic(topic)
    return seconds


def takeover_table(kafka: Kafka, rounds: int, directory: Path) -> str:
    rows = [["Takeover, to a", "Signal", "Least s", "Most s"]]
    for sink in ("table", "topic"):
        for fate in SIGNALS:
            times = []
            for number in range(rounds):
                folder = directory / f"{sink}-{fate.name}-{number}"
                folder.mkdir()
                times.append(_seconds(kafka, sink, fate, folder))
            rows.append([sink, fate.name, f"{min(times):.1f}", f"{max(times):.1f}"])
    return table(rows, text_columns=2)
