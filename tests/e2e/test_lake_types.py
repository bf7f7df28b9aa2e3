"""Seeded values of every type and nesting go in as Arrow, and DuckDB must read the same."""

import random

import pyarrow as pa
import pytest
from lake_support import judge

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


def value(draw, kind, nullable=True):
    """Returns SQL over the row's number `i`, in one of the shapes that decide the encoding."""
    salt = draw.getrandbits(30)
    if kind in LEAVES:
        source = draw.choice(["i", "i % 5", "i // 200", "hash(i) % 300", "0"])
        number = f"(hash({source}, {salt})::HUGEINT - 9223372036854775808)::BIGINT"
        number = draw.choice([number, number, f"(i * {salt})"])
        sql = f"list_transform([{number}], lambda n: ({LEAVES[kind]})::{kind})[1]"
    elif kind == "list":
        items = ", ".join([value(draw, draw.choice([*LEAVES, *["list", "struct"] * 5]))] * 2)
        sql = f"[{items}, NULL][1 : (hash(i, {salt}) % 4)::INT]"
    elif kind == "struct":
        kinds = draw.choices([*LEAVES, *["list", "struct", "map"] * 3], k=2)
        sql = f"{{a: {value(draw, kinds[0])}, b: {value(draw, kinds[1])}}}"
    else:
        key = value(draw, draw.choice(["VARCHAR", "INTEGER", "UUID"]), nullable=False)
        sql = f"MAP {{{key}: {value(draw, draw.choice([*LEAVES, 'list', 'struct']))}}}"
    percent_null = draw.choice([0, 0, 5, 90]) if nullable else 0
    run = draw.choice([1, 100])
    return f"CASE WHEN hash(i // {run}, {salt}, 1) % 100 >= {percent_null} THEN {sql} END"


def plain(kind):
    """DuckDB exports booleans as bytes when it is asked to keep JSON and UUIDs."""
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, plain(kind.item_type))
    if pa.types.is_list(kind):
        return pa.list_(plain(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: plain(field.type) for field in kind})
    return pa.bool_() if kind == pa.bool8() else kind


def stream(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("seed", [1, 2])
def test_every_type_and_nesting_reads_back(feed, lake, seed):
    draw = random.Random(seed)
    kinds = [*LEAVES, *["list", "struct", "map"] * 2]
    columns = ", ".join(f"{value(draw, kind)} AS c{n}" for n, kind in enumerate(kinds))
    events = feed(format="arrow")
    with lake.connect() as duck:
        duck.execute("SET arrow_lossless_conversion = true")
        duck.execute(f"CREATE TEMP TABLE truth AS SELECT i, {columns} FROM range(6000) r(i)")
        # DuckDB inlines these rows, and cannot read back a struct of times that it has inlined.
        nested = ", ".join(f"c{n} = NULL" for n in range(len(LEAVES), len(kinds)))
        duck.execute(f"UPDATE truth SET {nested} WHERE i >= 50 AND i < 60")

        def send(first, end):
            rows = duck.execute(f"FROM truth WHERE i >= {first} AND i < {end}").to_arrow_table()
            rows = rows.cast(pa.schema({field.name: plain(field.type) for field in rows.schema}))
            events.run(*(stream(rows.slice(start, 200)) for start in range(0, len(rows), 200)))

        def differences():
            ours = "FROM t WHERE i >= 0"
            both = f"({ours} EXCEPT ALL FROM truth) UNION ALL (FROM truth EXCEPT ALL {ours})"
            return duck.execute(f"SELECT i FROM ({both}) LIMIT 9").fetchall()

        send(0, 3)
        duck.execute("INSERT INTO t FROM truth WHERE i >= 3 AND i < 50")
        duck.execute("INSERT INTO t FROM truth WHERE i >= 50 AND i < 60")
        send(60, 6000)
        assert duck.table("t").types == duck.table("truth").types
        assert differences() == []
        judge(duck, order=None)

        # The rewrite reads every value back: from our files, DuckDB's, and the catalog.
        feed(columns=["i double"]).run({"i": -0.5})
        assert duck.execute("SELECT i FROM t WHERE i < 0").fetchall() == [(-0.5,)]
        assert differences() == []
        duck.execute("CHECKPOINT")
        assert differences() == []


def test_a_map_with_a_repeated_key_does_not_spoil_its_table(feed, lake):
    maps = pa.array([[("a", 1), ("a", 2)], [("b", 3)]], pa.map_(pa.string(), pa.int64()))
    feed(format="arrow").run(stream(pa.table({"m": maps})))
    assert lake.query("SELECT m::VARCHAR FROM t") == [("{a=1, a=2}",), ("{b=3}",)]


def test_nan_infinities_and_odd_text_hide_no_rows(feed, lake):
    nan, inf = float("nan"), float("inf")
    events = feed(format="arrow")
    parts = [
        {"v": [1.0, 2.0], "s": ["b", ""], "far": [0, 1]},
        {"v": [nan, 3.0], "s": ["\0", "\U0010ffff" * 100], "far": [2**63 - 1, -(2**62)]},
        {"v": [-inf, -0.0], "s": ["a" * 300, None], "far": [5, None]},
    ]
    schema = pa.schema({"v": pa.float64(), "s": pa.string(), "far": pa.timestamp("us")})
    with lake.connect() as duck:
        for part in parts:
            events.run(stream(pa.table(part, schema)))
            judge(duck, order=None)
        for where, count in [
            ("v = 'nan'", 1),
            ("v > 100", 1),
            ("v = 0", 1),
            ("ascii(s) = 0 AND strlen(s) = 1", 1),
        ]:
            assert duck.execute(f"SELECT count(*) FROM t WHERE {where}").fetchone() == (count,)
