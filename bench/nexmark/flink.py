"""Flink's side: a script for each query, and the JVM that runs them."""

import contextlib
import re
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from bench.filter_job import COMMIT_EVERY_MS, JVM_FLAGS
from bench.measure import Cost, peak_mib, running
from bench.nexmark.queries import CHANGING, Answer, Query
from bench.topics import BATCHING
from testbed.broker import JAVA, SHARE
from testbed.program import ROOT

_TYPES = {"VARCHAR": "STRING", "TIMESTAMP": "TIMESTAMP(3)", "HUGEINT": "BIGINT"}


def _table(name: str, types: Mapping[str, str], more: list[str], options: Mapping[str, str]) -> str:
    columns = [f"`{column}` {_TYPES.get(t.upper(), t)}" for column, t in types.items()]
    settings = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    return f"CREATE TABLE {name} ({', '.join(columns + more)}) WITH ({settings})"


def _statements(query: Query) -> list[str]:
    text = (ROOT / "bench" / "peers" / "flink" / "nexmark.sql").read_text()
    section = re.split(r"^-- q\d+$", text.partition(f"-- {query.name}\n")[2], flags=re.M)[0]
    return [statement.strip() for statement in section.split(";")[:-1]]


def script(query: Query, brokers: str, topics: Mapping[str, str], output: str, want: Answer) -> str:
    """The sources have the pipeline's columns and watermarks, and end where the topics do."""
    statements = ["SET table.exec.sink.upsert-materialize = NONE"]
    kafka = {"connector": "kafka", "properties.bootstrap.servers": brokers, "value.format": "json"}
    for name, source in query.sources.items():
        types = dict(column.split() for column in source["columns"])
        watermark = []
        if delay := source.get("max_delay"):
            watermark = [f"WATERMARK FOR date_time AS date_time - INTERVAL '{delay[:-1]}' SECOND"]
        reading = {
            "topic": topics[name],
            "properties.group.id": f"{output}-{name}",
            "properties.isolation.level": "read_committed",
            "scan.startup.mode": "earliest-offset",
            "scan.bounded.mode": "latest-offset",
        }
        statements.append(_table(name, types, watermark, kafka | reading))

    writing = {
        "topic": output,
        "sink.delivery-guarantee": "exactly-once",
        "sink.transactional-id-prefix": output,
        "properties.transaction.timeout.ms": "600000",
        **{f"properties.{name}": value for name, value in BATCHING.items()},
    }
    key = []
    if query.name in CHANGING:
        key = [f"PRIMARY KEY ({', '.join(CHANGING[query.name])}) NOT ENFORCED"]
        writing |= {
            "connector": "upsert-kafka",
            "key.format": "json",
            "sink.buffer-flush.max-rows": "50000",
            "sink.buffer-flush.interval": f"{COMMIT_EVERY_MS}ms",
        }
    *setup, select = _statements(query)
    statements += [_table("results", want.types, key, kafka | writing), *setup]
    return ";\n".join([*statements, f"INSERT INTO results {select}"])


class Flink:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def run(self, script_file: Path, records: int) -> Cost:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        Path(f"/proc/{self._process.pid}/clear_refs").write_text("5")  # Forgets the peak so far.
        started = time.monotonic()
        print(records, script_file, file=requests, flush=True)
        if not (rate := answers.readline()):
            raise RuntimeError("Flink has stopped")
        return Cost(float(rate), time.monotonic() - started, peak_mib(self._process.pid))


@contextlib.contextmanager
def started_flink(directory: Path) -> Iterator[Flink]:
    jars = SHARE / "flink"
    java = [JAVA, *JVM_FLAGS, f"-Djava.io.tmpdir={directory}", "-cp", f"{jars}:{jars}/*"]
    with running([*java, "FlinkScripts", COMMIT_EVERY_MS], directory) as process:
        yield Flink(process)
