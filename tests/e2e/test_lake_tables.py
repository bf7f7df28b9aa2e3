"""Tables that Tailrace makes and changes, as DuckDB's extension reads them."""

import json
from pathlib import Path

import pytest
from lake_support import LEAVES, judge, name, on_both, snapshot

from testbed.kafka import Record

pytestmark = on_both


def types(duck, table="t"):
    return [row[1] for row in duck.execute(f"DESCRIBE {name(table)}").fetchall()]


def test_appends_share_a_table_with_duckdbs_inserts_and_checkpoint(feed, lake):
    events = feed()
    events.run({"id": 5, "word": "m"}, {"id": 6, "word": "n"})
    first = snapshot(lake)
    # This connection stays open, so it would notice statistics that changed under its cache.
    with lake.connect() as duck:
        assert judge(duck) == [(5, "m"), (6, "n")]
        duck.execute("INSERT INTO t VALUES (7, 'o')")
        duck.execute("INSERT INTO t SELECT range, 'p' FROM range(100, 120)")
        events.run({"id": -1, "word": "z"}, {"id": 1000})
        bulk = [(n, "p") for n in range(100, 120)]
        rows = [(-1, "z"), (5, "m"), (6, "n"), (7, "o"), *bulk, (1000, None)]
        assert judge(duck) == rows
        assert duck.execute("SELECT count(DISTINCT rowid) FROM t").fetchone() == (len(rows),)

        duck.execute("CHECKPOINT")
        assert judge(duck) == rows
        assert judge(duck, at=first) == [(5, "m"), (6, "n")]
        duck.execute("CALL ducklake_expire_snapshots('lake', older_than => now())")
        duck.execute("CALL ducklake_cleanup_old_files('lake', cleanup_all => true)")
        orphans = "CALL ducklake_delete_orphaned_files('lake', cleanup_all => true)"
        assert duck.execute(orphans).fetchall() == []
        events.run({"id": 2000, "word": "a"})
        assert judge(duck) == [*rows, (2000, "a")]


def test_new_columns_are_null_in_old_rows(feed, lake):
    events = feed()
    events.run({"id": 1, "score": None, "l": []})
    first = snapshot(lake)
    events.run({"id": 2, "score": 0.5, "l": [7]})
    with lake.connect() as duck:
        duck.execute("INSERT INTO t BY NAME SELECT 3 AS id, 1.5 AS score")
        rows = [(1, "[]", None), (2, "[7]", 0.5), (3, None, 1.5)]
        assert judge(duck) == rows
        duck.execute("CHECKPOINT")
        assert judge(duck) == rows
        assert judge(duck, at=first) == [(1, "[]")]


def test_new_nested_fields_are_null_in_old_rows(feed, lake):
    feed(columns=["id int", "lines struct(p int)[]", "s struct(a int)"]).run(
        {"id": 1, "lines": [{"p": 1}], "s": {"a": 1}}, {"id": 2}
    )
    feed(columns=["id int", "lines struct(tax int, p bigint)[]", "s struct(b text)"]).run(
        {"id": 3, "lines": [{"p": 2**40, "tax": 3}], "s": {"b": "x"}}
    )
    with lake.connect() as duck:
        duck.execute("INSERT INTO t VALUES (4, [{p: 4, tax: 5}], {a: 6, b: 'y'})")
        rows = [
            (1, [{"p": 1, "tax": None}], {"a": 1, "b": None}),
            (2, None, None),
            (3, [{"p": 2**40, "tax": 3}], {"a": None, "b": "x"}),
            (4, [{"p": 4, "tax": 5}], {"a": 6, "b": "y"}),
        ]
        assert judge(duck) == rows
        duck.execute("CHECKPOINT")
        assert judge(duck) == rows


def test_integers_stay_exact_and_widen_past_64_bits(feed, lake):
    events = feed()
    small = [(9007199254740993,), (1700000000123456789,)]
    events.run(*({"n": n} for (n,) in small))
    first = snapshot(lake)
    with lake.connect() as duck:
        assert judge(duck) == small
        events.run({"n": 2**64 - 1})
        assert types(duck) == ["DECIMAL(38,0)"]
        assert judge(duck) == [*small, (2**64 - 1,)]
        assert judge(duck, at=first) == small


def test_a_fraction_rewrites_the_table_with_all_that_duckdb_did_to_it(feed, lake):
    events = feed()
    events.run(*({"id": n, "v": n} for n in range(50)))
    with lake.connect() as duck:
        history = {}
        for change in [
            "DELETE FROM t WHERE id >= 30",  # A delete file.
            "DELETE FROM t WHERE id = 3",  # An inlined delete on the same file.
            "INSERT INTO t VALUES (100, 10), (101, NULL)",  # Inlined rows.
            "ALTER TABLE t ADD COLUMN extra STRUCT(a INT[], m MAP(TEXT, DATE))",
            "ALTER TABLE t ADD COLUMN tier TEXT DEFAULT 'it''s'",
            "UPDATE t SET extra = {a: [1, NULL], m: MAP {'k=,': '2020-02-02'}} WHERE id = 4",
            "UPDATE t SET tier = 'new' WHERE id BETWEEN 15 AND 29",  # A file that holds row ids.
            "ALTER TABLE t RENAME COLUMN tier TO rank",
        ]:
            duck.execute(change)
            history[snapshot(lake)] = duck.execute("FROM t ORDER BY ALL").fetchall()
        rows = history[snapshot(lake)]
        ids = duck.execute("SELECT id, rowid FROM t ORDER BY id").fetchall()

        events.run({"id": 200, "v": 2.75})
        assert types(duck)[1] == "DOUBLE"
        assert duck.execute("SELECT id, rowid FROM t WHERE id < 200 ORDER BY id").fetchall() == ids
        for _ in range(2):
            assert judge(duck) == [*rows, (200, 2.75, None, "it's")]
            assert duck.execute("FROM t WHERE v = 9.5").fetchall() == []
            assert (
                duck.execute("SELECT count(*) FROM t WHERE v > 9.5 AND v < 10.5").fetchone()[0] == 2
            )
            for version, then in history.items():
                assert (
                    duck.execute(f"FROM t AT (VERSION => {version}) ORDER BY ALL").fetchall()
                    == then
                )
            duck.execute("CHECKPOINT")
        duck.execute("INSERT INTO t (id, v) VALUES (201, 1.5)")
        assert duck.execute("SELECT v FROM t WHERE id = 201").fetchall() == [(1.5,)]


def test_a_fraction_is_a_reject_if_a_stored_value_would_change(feed, lake):
    events = feed()
    events.run({"v": 2**53 + 1})
    events.run(Record({"v": 0.5}, key="k", headers=[("h", "1")], timestamp=1000), {"v": 2})
    with lake.connect() as duck:
        assert judge(duck) == [(2,), (2**53 + 1,)]
        judge(duck, "tailrace_rejects", order=None)
        [(*reject, detail)] = duck.execute(
            'SELECT node, topic, partition, "offset", epoch_ms(timestamp), key, value, headers, '
            "reason, detail FROM tailrace_rejects"
        ).fetchall()
    headers = [{"key": "h", "value": b"1"}]
    assert reject == ["s", events.topic, 0, 1, 1000, b"k", b'{"v": 0.5}', headers, "mismatch"]
    assert "a stored value would change" in detail
    assert len(lake.files()) == 3


@pytest.mark.parametrize(
    "change",
    [
        "CALL lake.set_option('write_deletion_vectors', true); DELETE FROM t WHERE v < 20",
        "COPY (SELECT 7::BIGINT AS v) TO '{0}'; CALL ducklake_add_data_files('lake', 't', '{0}')",
    ],
    ids=["deletion vector", "imported file"],
)
def test_a_fraction_rewrites_files_of_other_kinds(feed, lake, tmp_path, change):
    lake.query("CREATE TABLE t AS FROM range(50) r(v); " + change.format(tmp_path / "in.parquet"))
    rows = lake.query("FROM t")
    feed().run({"v": 0.5}, {"v": 99})
    with lake.connect() as duck:
        assert judge(duck) == sorted([*rows, (0.5,), (99,)])


def test_appends_to_a_table_that_duckdb_made(feed, lake):
    lake.query("""
        CREATE TABLE "Orders" (gone INT, ID INTEGER NOT NULL, tier TEXT DEFAULT 'basic',
            token UUID DEFAULT uuid(), paid BOOLEAN NOT NULL DEFAULT true, price DECIMAL(6,2));
        INSERT INTO "Orders" (id, price) VALUES (1, 9.99);
        ALTER TABLE "Orders" DROP COLUMN gone;
        ALTER TABLE "Orders" RENAME TO t;
        CALL lake.set_option('parquet_compression', 'gzip');
        CALL lake.set_option('parquet_compression', 'zstd', table_name => 't');
        CALL lake.set_option('require_commit_message', true)""")
    feed().run(
        {"id": 2, "price": 1.5, "note": "x" * 2000},
        {"id": 3, "tier": None, "paid": False},
        {"tier": "gold"},
        {"id": 4, "paid": None},
        {"id": 5, "price": 0.001},
    )
    with lake.connect() as duck:
        rows = [(n, tier, paid, str(price)) for n, tier, _, paid, price, _ in judge(duck)]
        assert rows == [
            (1, "basic", True, "9.99"),
            (2, "basic", True, "1.50"),
            (3, None, False, "None"),
        ]
        assert duck.execute("SELECT count(DISTINCT token) FROM t").fetchone() == (3,)
        rejects = duck.execute('SELECT reason FROM tailrace_rejects ORDER BY "offset"').fetchall()
        assert rejects == [("missing_value",), ("missing_value",), ("mismatch",)]
        codec = "SELECT compression FROM parquet_metadata(?) WHERE path_in_schema = 'note'"
        assert duck.execute(codec, [f"{lake.data}main/Orders/*"]).fetchall() == [("ZSTD",)]


def test_names_stay_text(feed, lake):
    tables = ["select", 'a "b", c', "x.y", "../../up", "it's; DROP TABLE t", "ü /"]
    record = {"from": 1, 'q"': 2, "a.b": 3, "a/b": 4, "it's": 5, "?": 6, "é": 7}
    for table in tables:
        feed(table).run(record)
    with lake.connect() as duck:
        for table in tables:
            duck.execute(f"INSERT INTO {name(table)} FROM {name(table)}")
            assert duck.execute(f"FROM {name(table)}").fetchall() == [tuple(record.values())] * 2
            assert duck.sql(f"FROM {name(table)}").columns == list(record)
        judge(duck, tables[1])
        changes = duck.execute("SELECT changes['tables_created'] FROM lake.snapshots()").fetchall()
        assert sum(created is not None for (created,) in changes) == len(tables)
    main = Path(lake.data.removeprefix("s3://")) / "main"
    assert {file.parent.parent for file in lake.files()} == {main}


def test_columns_may_be_named_like_duckdbs_own(feed, lake):
    events = feed()
    events.run({"id": 1})
    lake.query("INSERT INTO t VALUES (2)")
    events.run({"id": 3, "row_id": 7, "Begin_Snapshot": 8, "rowid": 9}, {"id": 9, "": 1})
    with lake.connect() as duck:
        duck.execute("INSERT INTO t VALUES (4, 1, 2, 3)")
        rows = [(1, None, None, None), (2, None, None, None), (3, 7, 8, 9), (4, 1, 2, 3)]
        assert judge(duck) == rows
        duck.execute("CHECKPOINT")
        assert judge(duck) == rows
        [(value,)] = duck.execute("SELECT value FROM tailrace_rejects").fetchall()
        assert json.loads(value) == {"id": 9, "": 1}


def test_the_catalog_has_duckdbs_own_layout(feed, lake, tmp_path):
    columns = [f"c{n} {kind}" for n, kind in enumerate([*LEAVES, "INT[]", "STRUCT(a INT)"])]
    feed(columns=columns).run({"c1": 1})
    theirs = type(lake)(tmp_path / "theirs", lake.postgres)
    theirs.query(f"CREATE TABLE t ({', '.join(columns)})")
    layout = """SELECT t.name, c.name, c.type, c.pk
        FROM sqlite_master t, pragma_table_info(t.name) c
        WHERE t.name LIKE 'ducklake%' ORDER BY t.name, c.cid"""
    if lake.postgres:
        layout = """SELECT table_name, column_name, data_type, numeric_precision
            FROM information_schema.columns
            WHERE table_name LIKE 'ducklake%' ORDER BY table_name, ordinal_position"""
    assert lake.sql(layout) == theirs.sql(layout)
