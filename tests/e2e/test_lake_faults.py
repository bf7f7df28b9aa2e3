"""What stops or delays a run on the lake's side, and what that leaves behind."""

import random
from pathlib import Path

import pytest
from lake_support import judge, on_both, snapshot, wait_for_rows


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("encrypted", "true", "is encrypted"),
        ("version", "0.3", "AUTOMATIC_MIGRATION"),
        ("version", "1.1-dev1", 'version "1.1-dev1"'),
    ],
)
def test_a_lake_that_cannot_be_written_is_left_alone(feed, lake, key, value, message):
    with lake.connect(*(["ENCRYPTED"] if key == "encrypted" else [])) as duck:
        duck.execute("CREATE TABLE t (id BIGINT)")
    if key == "version":
        lake.sql(f"UPDATE ducklake_metadata SET value = '{value}' WHERE key = 'version'")
    before = lake.catalog_path.read_bytes()
    stderr = feed().run({"id": 1}, exit_code=1).stderr
    assert message in stderr and "Nothing was changed" in stderr
    assert (lake.catalog_path.read_bytes(), lake.files()) == (before, [])


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("CREATE TABLE t (id BIGINT, wait INTERVAL)", 'column "wait" has the type interval'),
        ("CREATE VIEW t AS SELECT 1 AS id", "has a view of that name"),
    ],
)
def test_a_table_that_cannot_be_written_is_refused_by_name(feed, lake, sql, message):
    lake.query(sql)
    before = snapshot(lake)
    stderr = feed().run({"id": 1}, exit_code=2).stderr
    assert 'table "t"' in stderr and message in stderr
    assert (snapshot(lake), lake.files()) == (before, [])


def test_a_table_that_is_no_longer_partitioned_is_written(feed, lake):
    lake.query("""CREATE TABLE t (id BIGINT); ALTER TABLE t SET PARTITIONED BY (id);
        INSERT INTO t FROM range(20); ALTER TABLE t RESET PARTITIONED BY""")
    feed().run({"id": 20.5})
    with lake.connect() as duck:
        assert judge(duck) == [*((n,) for n in range(20)), (20.5,)]


def test_a_locked_catalog_is_reported_and_waited_for(feed, lake, tailrace):
    events = feed(top='commit_every = "100ms"')
    events.run({"id": 1})
    with lake.locked():
        events.produce({"id": 2})
        process = tailrace.start("run", events.path)
        process.wait_for_output("is locked")
    wait_for_rows(lake, 2)

    # And again while it runs, with a new column to add.
    with lake.locked(), process.printing("is locked"):
        events.produce({"id": 3, "more": True})
    wait_for_rows(lake, 3)
    process.stop()
    assert lake.query("FROM t ORDER BY id") == [(1, None), (2, None), (3, True)]


@pytest.mark.parametrize(("text_bytes", "full"), [(200_000, ".parquet"), (1, "catalog.sqlite")])
def test_a_full_disk_stops_the_run_and_loses_nothing(feed, lake, program, text_bytes, full):
    events = feed()
    events.run({"id": 1, "text": "a"})
    before = lake.files()
    text = random.Random(1).randbytes(text_bytes).hex()
    events.produce({"id": 2, "text": text})
    # No file may grow past 32 KiB, so writes fail as they do on a full disk.
    limited = 'trap "" XFSZ; ulimit -f 32; exec "$@"'
    command = [events.tailrace.path, "run", events.path, "--until-end"]
    stderr = program(Path("/bin/bash")).run("-c", limited, "-", *command, exit_code=1).stderr
    assert full in stderr and "free some space" in stderr
    assert lake.files() == before
    assert lake.query("SELECT id FROM t") == [(1,)]
    events.run()
    assert lake.query("FROM t ORDER BY id") == [(1, "a"), (2, text)]


@on_both
def test_a_table_that_was_made_again_stops_the_pipeline_until_a_reset(feed, lake, tailrace):
    events = feed()
    events.run({"id": 1}, "{")
    lake.query("DROP TABLE tailrace_rejects")
    events.run({"id": 2}, "{")
    assert lake.query('SELECT "offset" FROM tailrace_rejects') == [(3,)]

    lake.query("DROP TABLE t; CREATE TABLE t (id BIGINT)")
    stderr = events.run({"id": 3}, exit_code=1).stderr
    assert "dropped and made again" in stderr and "--reset earliest" in stderr
    assert lake.query("FROM t") == []
    tailrace.run("offsets", events.path, "--reset", "earliest")
    events.run()
    assert lake.query("FROM t ORDER BY id") == [(1,), (2,), (3,)]


@on_both
def test_a_running_pipeline_follows_duckdbs_changes(feed, lake, tailrace):
    events = feed(top='commit_every = "100ms"')
    events.run({"id": 1})
    process = tailrace.start("run", events.path)
    events.produce({"id": 2})
    wait_for_rows(lake, 2)
    lake.query("ALTER TABLE t ADD COLUMN tier TEXT DEFAULT 'basic'")
    events.produce({"id": 3})
    wait_for_rows(lake, 3)
    lake.query("ALTER TABLE t ALTER tier SET DEFAULT 'gold'")
    events.produce({"id": 4})
    wait_for_rows(lake, 4)
    process.stop()
    with lake.connect() as duck:
        assert judge(duck) == [(1, "basic"), (2, "basic"), (3, "basic"), (4, "gold")]
