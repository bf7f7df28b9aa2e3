"""Half of the clicks, cut to five columns, from one topic to another, exactly once."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.check import Digest, digest, digest_topic, expect
from bench.job import TAILRACE, Job
from bench.measure import Cost, warmed_up, whole_process
from bench.topics import BATCHING, PARTITIONS, load_json
from bench.workloads import Input
from testbed.broker import JAVA, SHARE
from testbed.kafka import Kafka, unique_name
from testbed.program import BUILD
from testbed.waiting import wait_until

COMMIT_EVERY_MS = 5000
# filter_api.cc and the Java peers each say this in their own terms.
CONDITION = "type <> 'page_view' AND amount >= 375"
WRITTEN = "key, value.* REPLACE (value.event_id::VARCHAR AS event_id)"
# Tailrace's batches linger until they fill or a commit flushes them.
OURS = {name: value for name, value in BATCHING.items() if name != "linger.ms"}
JVM_FLAGS = ("-Xmx2g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")


@dataclass(frozen=True)
class Run:
    kafka: Kafka
    source_topic: str
    name: str  # Of the consumer group and the output topic.
    directory: Path

    def write_pipeline(self, sections: str, *, tuned: bool = True) -> Path:
        """Writes a job for Tailrace: with the peers' commits and batches, or its defaults."""
        client = ", ".join(f"{json.dumps(k)} = {json.dumps(v)}" for k, v in OURS.items())
        path = self.directory / "job.toml"
        path.write_text(f"""
            name = "{self.name}"
            {f'commit_every = "{COMMIT_EVERY_MS}ms"' if tuned else ""}

            [kafka]
            brokers = "{self.kafka.address}"
            {f"client = {{ {client} }}" if tuned else ""}
            {sections}""")
        return path

    def pipeline_file(self, *, tuned: bool) -> Path:
        sections = f"""
            [source.clicks]
            topic = "{self.source_topic}"
            columns = ["event_id varchar", "ts varchar", "user_id bigint", "type varchar",
                       "country varchar", "amount double"]

            [view.kept]
            sql = "SELECT event_id, ts, user_id, country, amount FROM clicks WHERE {CONDITION}"

            [sink.output]
            from = "kept"
            topic = "{self.name}"
            """
        return self.write_pipeline(sections, tuned=tuned)

    def jvm_command(self, peer: str, main_class: str) -> list[object]:
        jars = SHARE / peer
        java = [JAVA, *JVM_FLAGS, f"-Djava.io.tmpdir={self.directory}", "-cp", f"{jars}:{jars}/*"]
        return [*java, main_class, *self.program_args(BATCHING)]

    def program_args(self, batching: dict[str, str]) -> list[object]:
        properties = [f"{name}={value}" for name, value in batching.items()]
        return [self.kafka.address, self.source_topic, self.name, COMMIT_EVERY_MS, *properties]


@contextlib.contextmanager
def new_run(kafka: Kafka, source_topic: str, directory: Path) -> Iterator[Run]:
    """Makes an output topic, and afterwards deletes it with any that are named after it."""
    name = kafka.create_topic(unique_name("bench"), PARTITIONS)
    try:
        yield Run(kafka, source_topic, name, directory)
    finally:
        for topic in kafka.topics():
            if topic.startswith(name):
                kafka.delete_topic(topic)


def truth(source: Input) -> Digest:
    columns = "user_id::VARCHAR AS key, event_id, rfc3339(ts) AS ts, user_id, country, amount"
    with source.connect() as connection:
        return digest(connection, f"SELECT {columns} FROM truth WHERE {CONDITION}")


def filter_job(kafka: Kafka, source: Input) -> Job:
    topic, want = load_json(kafka, source), truth(source)

    def sql_view(run: Run) -> Cost:
        command = [TAILRACE, "run", run.pipeline_file(tuned=True), "--until-end"]
        return whole_process(command, run.directory, source.records)

    def cpp_api(run: Run) -> Cost:
        command = [BUILD / "tailrace_bench_filter", *run.program_args(OURS)]
        return whole_process(command, run.directory, source.records)

    def jvm(peer: str, main_class: str, run: Run) -> Cost:
        # Commits come too seldom to show 30% and 90%, and a filter's output keeps step with its
        # input, so count what has been written, committed or not.
        def progress() -> float:
            return sum(kafka.end_offsets(run.name).values()) / want.rows

        def committed() -> bool:
            offsets = kafka.group_offsets(run.name, topic)
            return sum(offsets.values()) == source.records and kafka.is_settled(run.name)

        command = run.jvm_command(peer, main_class)
        return warmed_up(command, run.directory, progress, committed, source.records)

    def checked(side: Callable[[Run], Cost], directory: Path) -> Cost:
        with new_run(kafka, topic, directory) as run:
            cost = side(run)
            wait_until(lambda: kafka.is_settled(run.name), "the last transaction's markers")
            expect(digest_topic(kafka, run.name, directory, WRITTEN), want)
        return cost

    sides: dict[str, Callable[[Run], Cost]] = {
        "Tailrace, SQL": sql_view,
        "Tailrace, C++": cpp_api,
        "Kafka Streams": partial(jvm, "kafka_streams", "StreamsFilter"),
        "Flink SQL": partial(jvm, "flink", "FlinkFilter"),
    }
    return Job("filter", source.records, {name: partial(checked, s) for name, s in sides.items()})
