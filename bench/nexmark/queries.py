"""The pipelines in examples/nexmark, and what DuckDB says that each should write."""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from bench.check import Digest, digest, expect
from bench.workloads import Input
from testbed.kafka import Kafka
from testbed.lake import connect_duckdb, quote
from testbed.program import ROOT

FOLDER = ROOT / "examples" / "nexmark"
NAMES = sorted((path.stem for path in FOLDER.glob("q*.toml")), key=lambda name: int(name[1:]))
# These write a key's row again whenever it changes, so only its last record counts.
CHANGING = {
    "q15": ["bid_day"],
    "q16": ["channel", "bid_day"],
    "q17": ["auction", "bid_day"],
    "q18": ["bidder", "auction"],
}
SIDE_INPUT = "SELECT range AS key, range::VARCHAR AS value FROM range(10000)"

# Every stream's time is called date_time, and only bidders have sessions.
_WINDOWS = """
    CREATE MACRO hop(rows, size, slide) AS TABLE
        SELECT * EXCLUDE (back),
               time_bucket(slide, date_time, TIMESTAMP '1970-01-01') - back * slide AS window_start,
               window_start + size AS window_end
        FROM query_table(rows), range((epoch(size) / epoch(slide))::INTEGER) steps(back);
    CREATE MACRO tumble(rows, size) AS TABLE FROM hop(rows, size, size);
    CREATE MACRO session(rows, gap) AS TABLE
        WITH marked AS (
            SELECT *, date_time >= lag(date_time) OVER in_time + gap AS starts
            FROM query_table(rows) WINDOW in_time AS (PARTITION BY bidder ORDER BY date_time)
        ), numbered AS (
            SELECT *, count(*) FILTER (starts) OVER (PARTITION BY bidder ORDER BY date_time) AS n
            FROM marked
        )
        SELECT *, min(date_time) OVER whole AS window_start,
               max(date_time) OVER whole + gap AS window_end
        FROM numbered WINDOW whole AS (PARTITION BY bidder, n)"""


class Truth:
    """A DuckDB that keeps each input that it has generated."""

    def __init__(self) -> None:
        self.connection = connect_duckdb()
        self.connection.execute(f"{_WINDOWS}; CREATE TABLE side_input AS {SIDE_INPUT}")
        self._tables: dict[Input, str] = {}

    def show(self, name: str, source: Input) -> None:
        """Makes `name` a view of the input."""
        if source not in self._tables:
            self._tables[source] = f"input_{len(self._tables)}"
            with source.connect() as generator:
                rows = generator.execute("SELECT * EXCLUDE (i) FROM truth").to_arrow_table()
            self.connection.register(self._tables[source], rows)
        self.connection.execute(f"CREATE OR REPLACE VIEW {name} AS FROM {self._tables[source]}")


@dataclass(frozen=True)
class Answer:
    types: dict[str, str]
    digest: Digest


def _digest(connection: duckdb.DuckDBPyConnection, rows: str, types: Mapping[str, str]) -> Digest:
    # The last bit of a mean depends on how it was divided.
    columns = (f'"{name}"::{t.replace("DOUBLE", "FLOAT")} AS "{name}"' for name, t in types.items())
    return digest(connection, f"SELECT {', '.join(columns)} FROM {rows}")


class Query:
    def __init__(self, name: str) -> None:
        self.name = name
        self._text = (FOLDER / f"{name}.toml").read_text()
        self._file = tomllib.loads(self._text)
        self.sources: dict[str, dict[str, Any]] = self._file["source"]

    def write(self, directory: Path, brokers: str, topics: Mapping[str, str], output: str) -> Path:
        """Copies the example, with other names for the brokers, the topics and the pipeline."""
        text = self._text.replace("localhost:9092", brokers).replace(f"nexmark-{self.name}", output)
        text = re.sub(r'topic = "(\w+)"', lambda m: f'topic = "{topics.get(m[1], m[1])}"', text)
        if "lookup" in self._file:
            duckdb.sql(SIDE_INPUT).to_csv(str(directory / "side_input.csv"))
        path = directory / f"{self.name}.toml"
        path.write_text(text)
        return path

    def answer(self, truth: Truth, inputs: Mapping[str, Input]) -> Answer:
        """Runs the example's own SQL on the whole input."""
        for name, source in inputs.items():
            truth.show(name, source)
        for name, view in self._file["view"].items():
            truth.connection.execute(f"CREATE OR REPLACE VIEW {name} AS {view['sql']}")
        result = self._file["sink"]["output"]["from"]
        types = {row[0]: row[1] for row in truth.connection.sql(f"DESCRIBE {result}").fetchall()}
        return Answer(types, _digest(truth.connection, result, types))

    def check(self, kafka: Kafka, topic: str, want: Answer, directory: Path) -> None:
        """Fails unless the topic's committed records are the answer, which must have rows."""
        messages = kafka.scan(topic, timeout=1800)
        values = (message.value() for message in messages)
        if self.name in CHANGING:
            values = (value for value in {m.key(): m.value() for m in messages}.values())
        lines = directory / "output.jsonl"
        with lines.open("wb") as file:
            file.writelines(b"%b\n" % (value or b"null") for value in values)
        with lines.open() as text:
            fields = list(json.loads(text.readline() or "{}"))
        if fields != list(want.types):
            raise RuntimeError(f"{self.name} wrote the fields {fields}, not {list(want.types)}")
        with connect_duckdb() as connection:
            rows = f"read_ndjson({quote(lines)}, columns = {want.types})"
            expect(_digest(connection, rows, want.types), want.digest)
