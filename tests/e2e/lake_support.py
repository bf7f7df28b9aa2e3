"""What the tests of the lake share: a way to write to a table, and DuckDB as its judge."""

import json

import pyarrow as pa
import pytest

from testbed.kafka import unique_name
from testbed.lake import quote
from testbed.waiting import wait_until


def on(*kinds):
    """Runs a test once for each kind of `lake`: "sqlite", "duckdb", "postgres", "postgres+s3"."""
    return pytest.mark.parametrize("lake", kinds, indirect=True)


on_both = on("sqlite", "postgres+s3")

NESTED = {"list", "map", "struct"}

# SQL for a value of each type from a 64-bit number `n`.
LEAVES = {
    "BOOLEAN": "n % 2 = 0",
    "TINYINT": "n % 128",
    "SMALLINT": "n % 32768",
    "INTEGER": "n % 2147483648",
    "BIGINT": "n",
    "UTINYINT": "n & 255",
    "USMALLINT": "n & 65535",
    "UINTEGER": "n & 4294967295",
    "UBIGINT": "n::HUGEINT + 9223372036854775808",
    # DuckDB misses a float that prints with an exponent when it prunes files, its own included.
    "FLOAT": "n % 1000000000 / 7",
    "DOUBLE": "CASE n % 997 WHEN 1 THEN 'nan'::DOUBLE WHEN 2 THEN '-inf'::DOUBLE ELSE n / 3 END",
    "DECIMAL(9,2)": "n % 1000000000 * 0.01",
    "DECIMAL(18,0)": "n % 1000000000000000000",
    "DECIMAL(38,10)": "n::DECIMAL(38,10) + 0.0000000001",
    # DuckDB's own inserts spoil a table's bounds if it has to cut text within a character.
    "VARCHAR": "repeat('é', n % 9) || n || repeat('x', n % 400)",
    "BLOB": "unhex(hex(n))",
    "JSON": "to_json({k: n})",
    "UUID": "md5(n::VARCHAR)",
    "DATE": "DATE '1970-01-01' + (n % 700000)::INT",
    "TIME": "TIME '00:00' + to_microseconds(n % 86400000000)",
    "TIMESTAMP": "make_timestamp(n // 2)",
    "TIMESTAMPTZ": "make_timestamptz(n // 200)",
    "TIMESTAMP_S": "make_timestamp(n // 200)",
    "TIMESTAMP_MS": "make_timestamp(n // 200)",
    "TIMESTAMP_NS": "make_timestamp_ns(n // 2)",
}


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


def snapshot(lake):
    return lake.sql("SELECT max(snapshot_id) FROM ducklake_snapshot")[0][0]


def wait_for_rows(lake, count):
    """Waits until this many rows have been inserted into the lake's tables, without DuckDB."""
    total = "SELECT sum(record_count) FROM ducklake_table_stats"
    wait_until(lambda: lake.poll(total) == [(count,)], f"{count} rows")


def wait_for_offsets(lake, total):
    """Waits until the lake's positions add up to `total`."""
    positions = "SELECT sum(next_offset) FROM tailrace_positions"
    wait_until(lambda: lake.poll(positions) == [(total,)], f"{total} records to be committed")


def plain(kind):
    """DuckDB exports booleans as bytes when it is asked to keep JSON and UUIDs."""
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, plain(kind.item_type))
    if pa.types.is_list(kind):
        return pa.list_(plain(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: plain(field.type) for field in kind})
    return pa.bool_() if kind == pa.bool8() else kind


def arrow_stream(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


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
