"""A pipeline with state, its input, and DuckDB's answer for it."""

import json

import duckdb
from cli_support import Pipeline, dead_letter_of

from testbed.kafka import Record, unique_name

START_MS = 1_700_000_000_000
WINDOWS = (
    "SELECT epoch_ms(window_start) - 1700000000000 AS w, k, count(*) AS c, sum(n)::bigint AS total "
    "FROM tumble(s, INTERVAL 10 SECONDS) GROUP BY window_start, k"
)
TOTALS = "SELECT k, count(*) AS c, sum(n)::bigint AS total FROM s GROUP BY k"


def event(partition, seconds, k, n=1):
    return Record({"t": START_MS + int(seconds * 1000), "k": k, "n": n}, partition=partition)


class Stateful(Pipeline):
    """Reads `topic` as the source `s`. Each view goes to the `sinks`: "topic", "table" or both."""

    def __init__(
        self, kafka, folder, views, sinks=("topic",), lake=None, partitions=2, source="", top=""
    ):
        self.kafka, self.lake = kafka, lake
        self.topic = kafka.create_topic(partitions=partitions)
        self.outputs = {view: unique_name() for view in views}
        delay = "" if "max_delay" in source else 'max_delay = "0s"'
        # Idleness is the one way in which a slow machine could change results.
        idle = "" if "idle_after" in source else 'idle_after = "1h"'
        sections = f"""
            [source.s]
            topic = "{self.topic}"
            columns = ["t bigint", "k varchar", "n bigint"]
            time = "t"
            {delay}
            {idle}
            {source}
            """
        for view, sql in views.items():
            sections += f"[view.{view}]\nsql = {json.dumps(sql)}\n"
            for kind in sinks:
                name = self.outputs[view] if kind == "topic" else view
                sections += f'[sink.{view}_{kind}]\nfrom = "{view}"\n{kind} = "{name}"\n'
        super().__init__(folder, kafka.address, sections, lake, top)

    def edit(self, old, new):
        text = self.path.read_text()
        assert old in text
        self.path.write_text(text.replace(old, new))

    def add(self, sections):
        self.path.write_text(self.path.read_text() + sections)

    def produce(self, records):
        self.kafka.produce(self.topic, records)

    def records(self, topic):
        return self.kafka.read(topic) if self.kafka.partitions(topic) else []

    def sent(self, view):
        """Every result in the view's topic, as sorted tuples."""
        return sorted(tuple(record.json().values()) for record in self.records(self.outputs[view]))

    def latest(self, view):
        """What compaction would leave of the view's topic."""
        last = {record.key: record for record in self.records(self.outputs[view])}
        return sorted(
            (tuple(record.json().values()) for record in last.values() if record.value), key=str
        )

    def stored(self, view):
        return sorted(self.lake.query(f"FROM {view}"), key=str)

    def rejects(self):
        """The reason, partition, offset and value of each dead letter in the rejects topic."""
        letters = map(dead_letter_of, self.records(f"{self.name}-rejects"))
        found = [(reason, *place, json.loads(value)) for reason, _, *place, value in letters]
        return sorted(found, key=lambda reject: reject[1:3])


def answers(records, max_delay_ms=0):
    """DuckDB's windows, on the rows that are not late, and its totals, on all."""
    rows = [{**record.value, "p": record.partition, "o": at} for at, record in enumerate(records)]
    db = duckdb.connect()
    db.execute(
        "CREATE TABLE s AS SELECT unnest(from_json(?, ?), recursive := true)",
        [json.dumps(rows), '[{"t":"bigint","k":"varchar","n":"bigint","p":"int","o":"int"}]'],
    )
    windows = db.execute(
        f"""
        SELECT t // 10000 * 10000 - {START_MS}, k, count(*), sum(n)::bigint FROM (
            FROM s QUALIFY t // 10000 * 10000 + 10000
                > max(t) OVER (PARTITION BY p ORDER BY o) - {max_delay_ms})
        GROUP BY ALL
        """
    ).fetchall()
    return sorted(windows), sorted(db.execute(TOTALS).fetchall(), key=str)
