"""Keyed tables, as DuckDB's extension then reads them."""

import io
import json
from datetime import date

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lake_support import judge, on, snapshot
from upsert_support import KEYED, assert_rejects, put, repartitioned, rows, tombstone, with_view

from testbed.kafka import Record
from testbed.waiting import wait_until


@on("sqlite", "duckdb", "postgres")
def test_the_last_record_of_each_key_stands_and_history_is_kept(feed, lake):
    job = feed(sink=KEYED)
    a, b = ({"id": 1, "v": v} for v in "ab")
    job.run(put(a), put(b), *(put({"id": n, "v": "x"}) for n in (2, 3, 4)))
    first = snapshot(lake)
    job.run(put(b), put(a), tombstone("2"), tombstone("9"))
    second = snapshot(lake)
    # Created, deleted, deleted again and created.
    job.run(put({"id": 7, "v": "c"}), tombstone("7"), tombstone("7"), put({"id": 7, "v": "d"}))
    job.run(tombstone("3"))
    with lake.connect() as duck:
        assert judge(duck, at=first) == [(1, "b"), (2, "x"), (3, "x"), (4, "x")]
        assert judge(duck, at=second) == [(1, "a"), (3, "x"), (4, "x")]
        assert judge(duck) == [(1, "a"), (4, "x"), (7, "d")]
    assert_rejects(lake)


def test_ingest_takes_a_key_of_several_columns(kafka, lake, tailrace):
    topic = kafka.create_topic()
    keys = [{"shop": shop, "n": n} for shop in ("a", "b") for n in (1, 2)]
    kafka.produce(topic, [Record({**key, "v": v}, key=key) for v in (1, 2) for key in keys])
    kafka.produce(topic, [tombstone('{"N": 1, "shop": "b"}')])
    args = ["ingest", topic, *kafka.args, *lake.args, "--key", "shop,n"]
    assert 'key = ["shop", "n"]' in tailrace.run(*args, "--print-config").stdout
    tailrace.run(*args, "--until-end")
    assert rows(lake, table=topic) == [("a", 1, 2), ("a", 2, 2), ("b", 2, 2)]


def test_a_null_or_missing_key_is_a_reject(feed, lake):
    job = feed(sink=KEYED)
    job.run(Record({"v": 0}, key="0"))
    bad = [Record({"id": None, "v": 2}), Record({"v": 3}), tombstone(None), tombstone("one")]
    job.run(put({"id": 1, "v": 1}), *bad, put({"id": 2, "v": 2}), tombstone("2"))
    assert rows(lake, "id, v") == [(1, 1)]
    no_key = [(offset, "missing_value", 'key column "id"') for offset in (0, 2, 3)]
    assert_rejects(lake, *no_key, (4, "missing_value", "has no key"), (5, "mismatch", "bigint"))


def test_tombstones_are_rejects_once_a_key_has_differed_also_after_a_restart(feed, lake):
    job = feed(sink=KEYED)
    job.run(put({"id": 1}), put({"id": 2}), tombstone("1"), Record({"id": 3}, "2"), tombstone("2"))
    job.run(tombstone("3"))
    assert rows(lake) == [(2,), (3,)]
    assert_rejects(lake, (4, "unencodable", "have differed"), (5, "unencodable", "have differed"))


def test_another_sinks_key_does_not_stop_deletes(feed, lake):
    job = feed(sink=f'{KEYED}\n[sink.other]\nfrom = "s"\ntable = "by_v"\nkey = ["v"]')
    job.run(put({"id": 1, "v": 2}), put({"id": 2, "v": 1}))
    job.run(tombstone("1"))
    assert (rows(lake), rows(lake, table="by_v")) == ([(2, 1)], [(1, 2), (2, 1)])
    assert_rejects(lake, (2, "unencodable", "have differed"))


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        ({}, ["2024-01-01", "2024-01-02"]),
        ({"key_format": "json"}, ['"2024-01-01"', {"id": "2024-01-02"}]),
        (
            {"key_format": "json"},
            [
                {"schema": {"type": "string"}, "payload": "2024-01-01"},
                {
                    "schema": {
                        "type": "struct",
                        "fields": [
                            {"field": "id", "type": "int32", "name": "io.debezium.time.Date"}
                        ],
                    },
                    "payload": {"id": 19724},
                },
            ],
        ),
    ],
)
def test_a_tombstone_finds_its_row_in_each_key_format(feed, lake, source, keys):
    job = feed(sink=KEYED, columns=["id date"], **source)
    job.run(*(Record({"id": f"2024-01-0{n}"}, key) for n, key in enumerate(keys, 1)))
    assert len(rows(lake)) == 2
    job.run(*map(tombstone, keys))
    assert rows(lake) == []
    assert_rejects(lake)


@pytest.mark.parametrize("bare", [False, True])
def test_avro_keys(feed, lake, stub_registry, bare):
    record = {"type": "record", "name": "Key", "fields": [{"name": "id", "type": "long"}]}
    schema = "long" if bare else record
    frame = stub_registry.register("k", json.dumps(schema))

    def key(number):
        fastavro.schemaless_writer(body := io.BytesIO(), schema, number if bare else {"id": number})
        return frame + body.getvalue()

    job = feed(sink=KEYED, key_format="avro")
    assert "by way of a registry" in job.run(exit_code=2).stderr
    text = job.path.read_text()
    job.path.write_text(text.replace("[kafka]", f'[kafka]\nregistry = "{stub_registry.url}"'))
    job.run(Record({"id": 1}, key(1)), Record({"id": 2}, key(2)), tombstone(key(1)))
    assert rows(lake) == [(2,)]


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [("bigint", -5, 3), ("varchar", "B", "a"), ("decimal(30,2)", -1, 256), ("double", -2.5, -1)],
)
def test_order_by_decides_within_a_batch_across_commits_and_partitions(feed, lake, kind, low, high):
    sink = f'{KEYED}\norder_by = "n"'
    job = repartitioned(feed(sink=sink, columns=["id int", f"n {kind}", "v int"]), 2)

    def version(key, n, v, partition=0):
        return put({"id": key, "n": n, "v": v}, partition=partition)

    job.run(version(1, high, 1), version(1, low, 2), version(2, high, 1), version(3, low, 1))
    job.run(version(2, low, 2, 1), version(3, high, 2, 1), version(1, high, 3), version(1, None, 4))
    assert rows(lake, "id, v") == [(1, 3), (2, 1), (3, 2)]
    assert_rejects(lake, (5, "missing_value", 'order_by column "n"'))


def test_two_partitions_with_one_key_leave_one_row(feed, lake):
    job = repartitioned(feed(sink=KEYED), 2)
    job.run(*(put({"id": 1, "v": 0}, partition=partition) for partition in (0, 1)))
    assert rows(lake) == [(1, 0)]
    job.run(put({"id": 1, "v": 1}, partition=1))
    job.run(put({"id": 1, "v": 2}, partition=0))
    assert rows(lake) == [(1, 2)]


@pytest.mark.parametrize("view", [None, "SELECT id, a AS first, b, c FROM s"])
@pytest.mark.parametrize("on_absent", ["null", "keep"])
def test_on_absent(feed, lake, on_absent, view):
    job = feed(sink=f'{KEYED}\non_absent = "{on_absent}"')
    if view:
        with_view(job, view)
    job.run(*(put({"id": n, "a": "a", "b": [n], "c": 1}) for n in (1, 2, 3)))
    changes = [{"id": 1, "a": None}, {"id": 2, "c": 2}, {"id": 2, "a": "z"}, {"id": 4, "c": 4}]
    job.run(*map(put, changes), tombstone("3"), put({"id": 3, "c": 3}))
    kept = [(1, None, "[1]", 1), (2, "z", "[2]", 2)]
    nulled = [(1, None, None, None), (2, "z", None, None)]
    new = [(3, None, None, 3), (4, None, None, 4)]
    assert rows(lake) == (kept if on_absent == "keep" else nulled) + new


def test_a_row_moves_between_table_partitions(feed, lake):
    job = feed(sink=f'{KEYED}\npartition_by = ["region"]')
    job.run(*(put({"id": n, "region": "ab"[n % 2]}) for n in range(4)))
    job.run(put({"id": 0, "region": "b"}), put({"id": 1, "region": None}), tombstone("3"))
    with lake.connect() as duck:
        assert judge(duck) == [(0, "b"), (1, None), (2, "a")]


@on("sqlite", "postgres")
def test_a_table_is_taken_over_with_its_inlined_rows_deletes_and_duplicates(feed, lake):
    lake.query("""
        CREATE TABLE t (id INTEGER, v VARCHAR, day DATE DEFAULT '2020-02-02');
        INSERT INTO t SELECT range, 'file', '2001-01-01' FROM range(100);
        INSERT INTO t SELECT range % 2, 'twin', '2002-01-01' FROM range(20);
        INSERT INTO t VALUES (200, 'inlined', '2003-01-01');
        INSERT INTO t VALUES (201, 'inlined', NULL), (NULL, 'x', NULL);
        DELETE FROM t WHERE id BETWEEN 50 AND 99;
        DELETE FROM t WHERE id = 49;
        UPDATE t SET v = 'updated' WHERE id = 48""")
    before, old = snapshot(lake), lake.query("FROM t ORDER BY ALL NULLS LAST")
    job = feed(sink=f'{KEYED}\non_absent = "keep"')
    changed = (0, 47, 48, 49, 200)
    job.run(*(put({"id": n, "v": "new"}) for n in changed), tombstone("201"))
    days = [date(2002, 1, 1), *[date(2001, 1, 1)] * 2, date(2020, 2, 2), date(2003, 1, 1)]
    expected = [row for row in old if row[0] not in (*changed, 201)]
    expected += [(n, "new", day) for n, day in zip(changed, days, strict=True)]
    with lake.connect() as duck:
        for _ in range(2):
            assert sorted(judge(duck), key=str) == sorted(expected, key=str)
            assert judge(duck, at=before) == old
            duck.execute("CALL ducklake_flush_inlined_data('lake')")


def test_deletion_vectors_and_imported_files_are_taken_over(feed, lake, tmp_path):
    (imported := tmp_path / "v=from%20path" / "rows.parquet").parent.mkdir()
    pq.write_table(pa.table({"extra": [0, 0], "ID": [100, 101]}), imported)
    lake.query(f"""
        CALL lake.set_option('write_deletion_vectors', true);
        CREATE TABLE t (id BIGINT, v VARCHAR);
        INSERT INTO t SELECT range, 'old' FROM range(40);
        DELETE FROM t WHERE id > 2;
        CALL ducklake_add_data_files('lake', 't', '{imported}', ignore_extra_columns => true,
                                     hive_partitioning => true)""")
    assert lake.sql("SELECT format FROM ducklake_delete_file") == [("puffin",)]
    job = feed(sink=f'{KEYED}\non_absent = "keep"')
    job.run(put({"id": 1, "v": "new"}), put({"id": 30, "v": "new"}), put({"id": 100}))
    assert rows(lake) == [
        *[(0, "old"), (1, "new"), (2, "old"), (30, "new")],
        *[(100, "from path"), (101, "from path")],
    ]


def test_the_key_column_may_widen(feed, lake):
    job = feed(sink=KEYED)
    job.run(*(put({"id": n, "v": 0}) for n in (1, 2, 2**64, 1)), tombstone("2"))
    job.run(put({"id": 2**64, "v": 0.5}), put({"id": 1, "v": 2, "more": True}))
    assert rows(lake) == [(1, 2, True), (2**64, 0.5, None)]


@pytest.mark.parametrize(
    ("sink", "source", "message"),
    [
        ('key = ["idd"]', {"columns": ["id int"]}, 'Did you mean "id"?'),
        ('key = ["id", "ID"]', {"columns": ["id int"]}, "named twice"),
        ('key = ["v"]', {}, 'key column "v" is not among its columns'),
        (KEYED, {"columns": ["id int[]"]}, 'column "id" is bigint, which cannot hold'),
        (f'{KEYED}\norder_by = "at"', {}, 'order_by column "at" is not among'),
        (f'{KEYED}\norder_by = "j"', {"columns": ["id int", "j json"]}, "has no order"),
        (f'{KEYED}\norder_by = "__offset"', {}, "Add metadata = true"),
        ('order_by = "id"', {}, "this is for upserts"),
        ('on_absent = "keep"', {}, "this is for upserts"),
        (f'{KEYED}\non_absent = "kept"', {}, 'Did you mean "keep"?'),
        ('key = ["id", "v"]', {"key_format": "text"}, "has text keys"),
    ],
)
def test_a_key_that_does_not_fit_is_refused_before_reading(feed, lake, sink, source, message):
    lake.query("CREATE TABLE t AS SELECT 1::BIGINT AS id")
    before = snapshot(lake)
    assert message in feed(sink=sink, **source).run(put({"id": 2}), exit_code=2).stderr
    assert snapshot(lake) == before


def test_preview_shows_the_rows_that_stand(feed, tailrace):
    job = feed(sink=KEYED)
    job.produce(put({"id": 1, "v": "old"}), put({"id": 1, "v": "new"}))
    job.produce(put({"id": 2, "v": "gone"}), tombstone("2"))
    shown = tailrace.run("preview", job.path).stdout
    assert "new" in shown and "old" not in shown and "gone" not in shown


def test_commit_rows_bounds_a_commit(feed, lake):
    job = feed(top='commit_every = "1h"\ncommit_rows = 100', sink=KEYED)
    lake.connect().close()
    copy = job.tailrace.start("run", job.path)
    for batch in range(3):
        job.produce(*(put({"id": n, "v": batch}) for n in range(200)))
        done = f"SELECT 1 FROM ducklake_file_column_stats WHERE max_value = '{batch}'"
        wait_until(lambda done=done: lake.sql(done), f"batch {batch}")
    copy.stop()
    job.run()  # The commit that was seen need not have held the whole of the last batch.
    assert rows(lake, "count(*), min(v)") == [(200, 2)]
