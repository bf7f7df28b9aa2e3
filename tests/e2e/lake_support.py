"""What the tests of the lake share: a way to write to a table, and DuckDB as its judge."""

import json

import pytest

from testbed.kafka import unique_name
from testbed.lake import quote


def on(*kinds):
    """Runs a test once for each kind of `lake`: "sqlite", "duckdb", "postgres", "postgres+s3"."""
    return pytest.mark.parametrize("lake", kinds, indirect=True)


on_both = on("sqlite", "postgres+s3")

NESTED = {"list", "map", "struct"}


def name(text):
    return '"' + text.replace('"', '""') + '"'


class Feed:
    """A new pipeline from a new topic to `table`. `source` are keys of its source.

    `top`, `in_lake` and `sink` are more lines for those parts of its file.
    """

    def __init__(
        self, kafka, lake, tailrace, folder, table="t", top="", in_lake="", sink="", **source
    ):
        self.kafka, self.tailrace = kafka, tailrace
        self.topic = kafka.create_topic()
        self.path = folder / f"{self.topic}.toml"
        keys = {"topic": self.topic, "start": "earliest", **source}
        self.path.write_text(
            f'name = "{unique_name("p")}"\n{top}\n[kafka]\nbrokers = "{kafka.address}"\n'
            f"{lake.toml}{in_lake}\n[source.s]\n"
            + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
            + f'[sink.out]\nfrom = "s"\ntable = {json.dumps(table)}\n{sink}\n'
        )

    def produce(self, *records):
        self.kafka.produce(self.topic, records)

    def run(self, *records, exit_code=0):
        """Produces `records`, and runs the pipeline to the end of its topic."""
        self.produce(*records)
        return self.tailrace.run("run", self.path, "--until-end", exit_code=exit_code)


def catalog(lake, sql):
    """Runs SQL on the catalog database itself."""
    return lake.sql(sql)


def snapshot(lake):
    return catalog(lake, "SELECT max(snapshot_id) FROM ducklake_snapshot")[0][0]


def leaves(path, kind):
    """Yields the SQL for a column or for each field of its structs, with its type."""
    if kind.id == "struct":
        for field, child in kind.children:
            yield from leaves(f"{path}.{name(field)}", child)
    elif kind.id not in NESTED:
        yield path, kind


def judge(duck, table="t", at=None, order="ALL"):
    """Returns a table's rows, having checked the answers that DuckDB takes from statistics.

    They must equal those from a copy in memory, which a plain scan makes.
    """
    stored = name(table) + ("" if at is None else f" AT (VERSION => {at})")
    duck.execute(f"CREATE OR REPLACE TEMP TABLE scanned AS FROM {stored}")
    copy = duck.table("scanned")
    queries = [("count(*)", "true")]
    for column, whole in zip(copy.columns, copy.types, strict=True):
        for leaf, kind in leaves(name(column), whole):
            queries.append((f"min({leaf})::VARCHAR, max({leaf})::VARCHAR", "true"))
            queries += [("count(*)", f"{leaf} IS NULL"), ("count(*)", f"{leaf} IS NOT NULL")]
            ends = copy.aggregate(f"min({leaf})::VARCHAR, max({leaf})::VARCHAR").fetchone()
            for sign, end in zip(("<=", ">="), ends, strict=True):
                if end is not None and "\0" not in end:
                    queries.append(("count(*)", f"{leaf} {sign} {quote(end)}::{kind}"))
    for select, where in queries:
        answers = [
            duck.execute(f"SELECT {select} FROM {source} WHERE {where}").fetchall()
            for source in (stored, "scanned")
        ]
        assert answers[0] == answers[1], f"SELECT {select} FROM {stored} WHERE {where}"
    return duck.execute(f"FROM scanned ORDER BY {order}").fetchall() if order else None
