"""Seeded values of every type and nesting go in as Arrow, and DuckDB must read the same."""

import random

import pyarrow as pa
import pytest
from lake_support import LEAVES, arrow_stream, judge, on_both, plain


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


@pytest.mark.parametrize(
    ("lake", "seed"), [("sqlite", 1), ("sqlite", 2), ("postgres+s3", 3)], indirect=["lake"]
)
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
            events.run(
                *(arrow_stream(rows.slice(start, 200)) for start in range(0, len(rows), 200))
            )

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
    feed(format="arrow").run(arrow_stream(pa.table({"m": maps})))
    assert lake.query("SELECT m::VARCHAR FROM t") == [("{a=1, a=2}",), ("{b=3}",)]


@on_both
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
            events.run(arrow_stream(pa.table(part, schema)))
            judge(duck, order=None)
        for where, count in [
            ("v = 'nan'", 1),
            ("v > 100", 1),
            ("v = 0", 1),
            ("ascii(s) = 0 AND strlen(s) = 1", 1),
        ]:
            assert duck.execute(f"SELECT count(*) FROM t WHERE {where}").fetchone() == (count,)
