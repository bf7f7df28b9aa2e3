"""Random upserts into a table, against DuckDB's MERGE."""

import json
import re
import sys
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bench.check import Digest, digest
from bench.job import TAILRACE, Job
from bench.lake_jobs import into_table, peer_columns
from bench.measure import Cost, whole_process
from bench.topics import PARTITIONS, load_json
from bench.workloads import CLICKS, Input, with_value
from testbed.kafka import Kafka, unique_name
from testbed.lake import Lake

KEY = "user_id"
KEYS = 4_000_000
UPSERTS = replace(with_value(CLICKS, KEY, f"draw(i, 5, {KEYS})"), name="upserts")
INDEXED = re.compile(r"indexed (\d+) rows in (\d+) ms, in (\d+) bytes")


class _Sides:
    def __init__(self, kafka: Kafka, source: Input, commit_rows: int) -> None:
        self._kafka, self._source, self._commit_rows = kafka, source, commit_rows
        self._topic = load_json(kafka, source)

    @cached_property
    def _truth(self) -> Digest:
        last = f"SELECT max(i) FROM truth GROUP BY {KEY}"
        with self._source.connect() as connection:
            return digest(connection, f"SELECT * EXCLUDE (i) FROM truth WHERE i IN ({last})")

    def _checked(self, command: list[object], directory: Path) -> Cost:
        return into_table(command, directory, self._source.records, self._topic, self._truth)

    def _pipeline(self, topic: str, directory: Path) -> list[object]:
        file = directory / "pipeline.toml"
        file.write_text(f"""
            name = "{unique_name("bench")}"
            commit_every = "1h"
            commit_rows = {self._commit_rows}
            [kafka]
            brokers = "{self._kafka.address}"
            {Lake(directory).toml}
            [source.s]
            topic = "{topic}"
            start = "earliest"
            [sink.t]
            from = "s"
            table = "{self._topic}"
            key = ["{KEY}"]""")
        return [TAILRACE, "run", file, "--until-end", "--summary", directory / "summary.json"]

    def tailrace(self, directory: Path) -> Cost:
        cost = self._checked(self._pipeline(self._topic, directory), directory)
        commits = json.loads((directory / "summary.json").read_text())["commits"]
        print(f"{commits} commits; {self._rebuild(directory)}", file=sys.stderr)
        return cost

    def _rebuild(self, directory: Path) -> str:
        """What a new process takes to index the table, for one upsert."""
        topic = self._kafka.create_topic()
        self._kafka.produce(topic, [{KEY: 0}])
        cpu_s = 1 / whole_process(self._pipeline(topic, directory), directory, 1).records_per_cpu_s
        self._kafka.delete_topic(topic)
        if not (found := INDEXED.search((directory / "stderr.log").read_text())):
            return "too few rows to measure the index"
        rows, ms, size = map(int, found.groups())
        return (
            f"the index of {rows:,} keys takes {size / rows:.1f} bytes a key, and {ms:,} ms to"
            f" rebuild in a run of {cpu_s:.2f} CPU-seconds"
        )

    def duckdb_merge(self, directory: Path) -> Cost:
        script: list[object] = [sys.executable, "-m", "bench.peers.duckdb_script"]
        script += ["--merge", KEY, self._commit_rows, self._kafka.address, self._topic, PARTITIONS]
        return self._checked(
            [*script, self._source.records, directory, *peer_columns(self._source)], directory
        )


def upsert_job(name: str, commit_rows: int, kafka: Kafka, source: Input) -> Job:
    sides = _Sides(kafka, source, commit_rows)
    return Job(
        name, source.records, {"Tailrace": sides.tailrace, "DuckDB MERGE": sides.duckdb_merge}
    )
