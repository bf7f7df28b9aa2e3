"""Joins and rankings on real Kafka, against DuckDB."""

import os
import random
import time
from datetime import datetime, timedelta

import duckdb
import pyarrow as pa
from cli_support import Pipeline, counts, filled_topic
from test_chaos import QUICK_SESSIONS

from bench.nexmark.events import events_of
from bench.nexmark.queries import NAMES, Query, Truth
from bench.topics import json_records
from testbed.kafka import Record, unique_name

SEED = int(os.environ.get("TAILRACE_TEST_SEED", "1"))
VIEWS = {
    "joined": """SELECT a.id, b.id AS other, a.k, greatest(a.t, b.t) AS t FROM a LEFT JOIN b
        ON a.k = b.k AND b.t BETWEEN a.t - INTERVAL 1 SECOND AND a.t + INTERVAL 3 SECOND
        AND (a.id + b.id) % 3 > 0""",
    "ranked": """SELECT id, other, row_number() OVER (PARTITION BY window_start, k
        ORDER BY id DESC, other) AS place FROM tumble(joined, INTERVAL 5 SECOND)
        QUALIFY place <= 2""",
}


def source(name, topic, key_type):
    return f"""
        [source.{name}]
        topic = "{topic}"
        columns = ["id bigint", "k {key_type}", "t timestamp"]
        time = "t"
        max_delay = "2s"
        idle_after = "1h"
        """


def rows_of(rng, count):
    """Out of order, but never late."""
    start = datetime(2026, 1, 1)
    return [
        {
            "id": id,
            "k": rng.choice([None, 1, *rng.choices(range(60), k=20)]),
            "t": str(start + timedelta(milliseconds=50 * id - 50 * rng.randrange(30))),
        }
        for id in range(count)
    ]


def test_unlike_topics_join_and_rank_through_kills(tailrace, kafka, lake, tmp_path, wait_until):
    rng = random.Random(SEED)
    rows = {name: rows_of(rng, 3000) for name in "ab"}
    topics = {"a": kafka.create_topic(partitions=2), "b": kafka.create_topic(partitions=5)}
    output = kafka.create_topic()
    sections = source("a", topics["a"], "integer") + source("b", topics["b"], "double")
    sections += "".join(f"[view.{name}]\nsql = '''{sql}'''\n" for name, sql in VIEWS.items())
    sections += f'[sink.joined]\nfrom = "joined"\ntopic = "{output}"\n'
    sections += '[sink.ranked]\nfrom = "ranked"\ntable = "ranked"\n'
    pipeline = Pipeline(tmp_path, kafka.address, sections, lake, 'commit_every = "100ms"')
    pipeline.add_client(QUICK_SESSIONS)

    copies = [tailrace.start("run", pipeline) for _ in range(2)]
    for start in range(0, 3000, 750):
        written = kafka.end_offsets(output)[0]
        for name, topic in topics.items():
            keyed = (Record(row, key=row["id"]) for row in rows[name][start : start + 750])
            kafka.produce(topic, keyed)
        # Each kill then finds state to restore.
        wait_until(lambda n=written: kafka.end_offsets(output)[0] > n + 100, "pairs")
        time.sleep(rng.uniform(0, 0.4))
        victim = rng.randrange(2)
        assert copies[victim].returncode is None
        copies[victim].kill()
        copies[victim] = tailrace.start("run", pipeline)
    for copy in copies:
        copy.kill()
    tailrace.run("run", pipeline, "--drain")

    truth = duckdb.connect()
    for name in "ab":
        truth.from_arrow(pa.Table.from_pylist(rows[name])).select("id, k, t::TIMESTAMP t").create(
            name
        )
    truth.execute("""CREATE MACRO tumble(r, size) AS TABLE
        SELECT *, time_bucket(size, t) AS window_start FROM query_table(r)""")
    for name, sql in VIEWS.items():
        truth.execute(f"CREATE VIEW {name} AS {sql}")
    pairs = [(row["id"], row["other"]) for row in map(Record.json, kafka.read(output))]
    want = truth.sql("SELECT id, other FROM joined").fetchall()
    assert sorted(pairs, key=str) == sorted(want, key=str)
    assert 100 < sum(other is None for _, other in want) < len(want) / 2
    assert (
        lake.query("FROM ranked ORDER BY ALL") == truth.sql("FROM ranked ORDER BY ALL").fetchall()
    )


def test_a_hot_keys_pairs_take_bounded_memory(tailrace, kafka, tmp_path, wait_until):
    """All 16 million pairs together would take 900 MiB."""
    topic = filled_topic(
        kafka, [{"id": id, "k": 1, "t": "2026-01-01 00:00:00"} for id in range(4000)]
    )
    output = kafka.create_topic()
    sections = f"""{source("a", topic, "integer")}
        [view.pairs]
        sql = "SELECT a.id, b.id AS other FROM a JOIN a b ON a.k = b.k AND a.t = b.t"
        [view.few]
        sql = "FROM pairs WHERE id + other = 7998"
        [sink.few]
        from = "few"
        topic = "{output}"
        """
    process = tailrace.start("run", Pipeline(tmp_path, kafka.address, sections), "--json")
    wait_until(lambda: process.returncode is not None or kafka.read(output), "the last pair")
    assert process.returncode is None
    peak_kib = int(process.status("VmHWM"))
    assert counts(process.stop()) == (4000, 1, 0)
    assert peak_kib < 400 * 1024


def test_the_nexmark_examples_give_duckdbs_answers(tailrace, kafka, tmp_path):
    inputs = {kind: events_of(kind, 10_000, SEED) for kind in ("person", "auction", "bid")}
    topics = {
        kind: filled_topic(kafka, [value for _, value in json_records(events)], partitions=2)
        for kind, events in inputs.items()
    }
    truth = Truth()
    for first in range(0, len(NAMES), 4):
        runs = []
        for query in map(Query, NAMES[first : first + 4]):
            output = kafka.create_topic(unique_name(query.name))
            file = query.write(tmp_path, kafka.address, topics, output)
            runs.append((query, output, tailrace.start("run", file, "--drain")))
        for query, output, process in runs:
            process.wait()
            kafka.settle(output)
            query.check(kafka, output, query.answer(truth, inputs), tmp_path)
