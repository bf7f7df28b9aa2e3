"""Upkeep and the `lake` verbs, with DuckDB's extension as the judge of every snapshot."""

import contextlib
import json
import os
import random

import pytest
from lake_support import judge, on, on_both, snapshot, wait_for_rows

from testbed.lake import in_turn
from testbed.proxy import Fate, Proxy

SEED = int(os.environ.get("TAILRACE_TEST_SEED", "1"))
NOW = ["--keep-snapshots=0s", "--keep-old-files=0s"]


@pytest.fixture
def verb(tailrace, lake):
    return lambda *words: json.loads(tailrace.run("lake", *words, *lake.args, "--json").stdout)


def live_files(lake):
    return lake.sql("SELECT count(*) FROM ducklake_data_file WHERE end_snapshot IS NULL")[0][0]


def named_files(lake):
    paths = "SELECT path FROM ducklake_data_file UNION ALL SELECT path FROM ducklake_delete_file"
    return sorted(path.rpartition("/")[2] for (path,) in lake.sql(paths))


def stored_files(lake):
    return sorted(file.name for file in lake.files())


def with_ids(duck, at=None):
    version = "" if at is None else f"AT (VERSION => {at})"
    return duck.execute(f"SELECT rowid, * FROM t {version} ORDER BY ALL").fetchall()


@contextlib.contextmanager
def racing(lake, sql):
    """Runs `sql` just before Tailrace first takes the lock. The rows must then stay as they are."""
    expected = []

    def before_the_lock(request):
        if b"pg_advisory_xact_lock" in request and not expected:
            duck.execute(sql)
            expected.append(with_ids(duck))
        return Fate.PASS

    direct = lake.catalog
    with lake.connect() as duck, Proxy(lake.postgres.port) as proxy:
        proxy.judge = before_the_lock
        lake.catalog = "postgres:" + lake.postgres.conninfo(lake.database, proxy.port)
        yield
    lake.catalog = direct
    with lake.connect() as duck:
        assert [with_ids(duck)] == expected
        judge(duck)


@on_both
def test_compaction_changes_no_snapshot_whatever_duckdb_does(lake, verb):
    draw = random.Random(SEED)
    history, replaced = {}, 0
    with lake.connect() as duck:
        duck.execute("CREATE TABLE t (id INT, part INT, v TEXT)")
        duck.execute("ALTER TABLE t SET PARTITIONED BY (part)")
        for step in range(36):
            first = step * 100
            old = draw.randrange(step + 1) * 100
            insert = "INSERT INTO t (id, part, v) SELECT range, range % 2, 'v' || range FROM range"
            change = draw.choice(
                [
                    *[f"{insert}({first}, {first + 60})"] * 5,
                    f"{insert}({first}, {first + 3})",
                    f"DELETE FROM t WHERE id BETWEEN {old} AND {old + 40}",
                    f"DELETE FROM t WHERE id = {old + 50}",
                    f"UPDATE t SET v = 'step {step}' WHERE id BETWEEN {old + 20} AND {old + 45}",
                ]
            )
            if step == 25:
                verb("widen", "t", "id", "bigint")
            duck.execute("ALTER TABLE t ADD COLUMN more INT DEFAULT 7" if step == 13 else change)
            history[snapshot(lake)] = rows = with_ids(duck)
            if step % 6 == 5:
                replaced += verb("compact", "--keep-old-files=0s")["files_replaced"]
                assert with_ids(duck) == rows, f"seed {SEED}, step {step}"
        assert replaced > 20
        assert stored_files(lake) == named_files(lake)
        assert verb("compact")["files_replaced"] == 0
        for version, then in history.items():
            assert with_ids(duck, version) == then, f"seed {SEED}, snapshot {version}"
        rows = judge(duck)

        assert verb("expire", *NOW)["snapshots_expired"] > 30
        assert stored_files(lake) == named_files(lake)
        assert live_files(lake) == lake.sql("SELECT count(*) FROM ducklake_data_file")[0][0]
        assert judge(duck) == rows
        duck.execute("CHECKPOINT")
        assert judge(duck) == rows


@on_both
def test_a_running_pipeline_merges_its_files_and_keeps_history(feed, lake, tailrace, wait_until):
    events = feed(top='commit_every = "10ms"', columns=["id bigint"])
    process = tailrace.start("run", events.path)
    versions = []
    for n in range(12):
        events.produce({"id": n})
        wait_for_rows(lake, n + 1)
        versions.append(snapshot(lake))
    wait_until(lambda: live_files(lake) < 8, "a merge")
    process.stop()
    with lake.connect() as duck:
        for n, version in enumerate(versions):
            assert with_ids(duck, version) == [(id, id) for id in range(n + 1)]
        changes = f"SELECT change_type, id FROM lake.table_changes('t', 0, {snapshot(lake)})"
        assert sorted(duck.execute(changes).fetchall()) == [("insert", n) for n in range(12)]
    # The merged files stay, for queries that began before the merge.
    assert len(lake.files()) > 12 and "upkeep will try again" not in process.stderr


@pytest.mark.parametrize(
    ("in_lake", "option", "files"),
    [("", "true", 1), ("compact = false", "true", 10), ("", "false", 10)],
)
def test_a_short_run_does_what_is_due_unless_told_not_to(feed, lake, in_lake, option, files):
    inserts = "INSERT INTO t FROM range(20);" * 9
    lake.query(
        f"CREATE TABLE t (id BIGINT); CALL lake.set_option('auto_compact', {option}); {inserts}"
    )
    feed(in_lake=in_lake).run({"id": 1})
    assert live_files(lake) == files
    assert lake.query("SELECT count(*) FROM t") == [(181,)]


@on("postgres")
@pytest.mark.parametrize("holder_dies", [False, True])
def test_one_process_at_a_time_does_a_large_merge(feed, lake, tailrace, wait_until, holder_dies):
    insert = "INSERT INTO t SELECT range, md5(range::TEXT) FROM range(40000);"
    lake.query("CREATE TABLE t (id BIGINT, noise TEXT);" + insert * 9)
    leases = "SELECT owner FROM tailrace_upkeep"
    other = feed()
    with Proxy(lake.postgres.port) as proxy:

        def freeze_with_the_lease(request):
            if b"INSERT INTO tailrace_upkeep" in request:
                proxy.judge = lambda _: Fate.PASS
                holder.freeze()
            return Fate.PASS

        proxy.judge = freeze_with_the_lease
        lake.catalog = "postgres:" + lake.postgres.conninfo(lake.database, proxy.port)
        first = feed()
        holder = tailrace.start("run", first.path)
        first.produce({"id": -1})
        held = wait_until(lambda: lake.poll(leases), "a lease")
        lake.sql("UPDATE tailrace_upkeep SET until_us = until_us + 3600000000")

        other.run({"id": -2})
        assert (lake.sql(leases), live_files(lake), len(lake.files())) == (held, 11, 11)
        if holder_dies:
            holder.kill()
            lake.sql("UPDATE tailrace_upkeep SET until_us = 0")
            other.run({"id": -3})
        else:
            holder.thaw()
            wait_until(lambda: live_files(lake) < 8, "the merge")
            holder.stop()
    assert lake.sql(leases) == []
    assert live_files(lake) <= 2
    rows = 9 * 40000 + (3 if holder_dies else 2)
    assert lake.query("SELECT count(id), count(DISTINCT rowid) FROM t") == [(rows, rows)]


def test_a_damaged_file_is_reported_and_stops_no_pipeline(feed, lake, tailrace):
    lake.query("CREATE TABLE t (id BIGINT);" + "INSERT INTO t FROM range(20);" * 9)
    damaged = lake.files()[3]
    damaged.write_bytes(b"not parquet")
    assert damaged.name in feed().run({"id": 1}).stderr
    assert damaged.name in tailrace.run("lake", "compact", *lake.args, exit_code=1).stderr
    assert stored_files(lake) == named_files(lake) and live_files(lake) == 10


def test_a_pipeline_expires_snapshots_and_deletes_files(feed, lake, tailrace, wait_until):
    lake.query("""CREATE TABLE gone AS FROM range(50); DELETE FROM gone WHERE range = 1;
        DROP TABLE gone; CREATE TABLE t AS FROM range(40000) r(id); DELETE FROM t WHERE id >= 50""")
    events = feed(in_lake='keep_snapshots = "1s"\nkeep_old_files = "1s"')
    events.produce({"id": 50})
    process = tailrace.start("run", events.path)
    wait_until(lambda: lake.sql("SELECT count(*) FROM ducklake_delete_file") == [(0,)], "a rewrite")
    wait_until(lambda: lake.sql("SELECT count(*) FROM ducklake_snapshot") == [(1,)], "expiry")
    wait_until(lambda: stored_files(lake) == named_files(lake), "old files to go")
    process.stop()
    assert lake.sql("SELECT count(*) FROM ducklake_snapshot") == [(1,)]
    assert lake.sql("SELECT table_name FROM ducklake_table") == [("t",)]
    assert lake.sql("SELECT DISTINCT table_id FROM ducklake_column") == [(2,)]
    events.run({"id": 51})
    with lake.connect() as duck:
        assert judge(duck) == [(n,) for n in range(52)]


@on("sqlite", "postgres")
def test_expiry_keeps_what_time_travel_and_running_queries_need(lake, verb):
    lake.query("""CREATE TABLE t AS FROM range(20) r(id); DELETE FROM t;
        INSERT INTO t FROM range(30); DELETE FROM t; INSERT INTO t FROM range(40)""")
    for version in range(4):
        time = f"2020-01-0{version + 1} 00:00:00+00"
        lake.sql(
            f"UPDATE ducklake_snapshot SET snapshot_time = '{time}' WHERE snapshot_id = {version}"
        )
    assert verb("expire") == {"snapshots_expired": 0, "files_deleted": 0}
    lake.query("CALL lake.set_option('expire_older_than', '1 week')")
    assert verb("expire") == {"snapshots_expired": 3, "files_deleted": 0}
    assert lake.query("SELECT count(*) FROM t AT (TIMESTAMP => now() - INTERVAL 6 DAY)") == [(30,)]
    assert (verb("show")["files_to_delete"], len(lake.files())) == (1, 3)

    lake.sql(
        "UPDATE ducklake_files_scheduled_for_deletion SET schedule_start = '2020-01-01 00:00:00+00'"
    )
    lake.query("CALL lake.set_option('delete_older_than', '500 years')")
    assert verb("expire")["files_deleted"] == 0
    lake.sql("DELETE FROM ducklake_metadata WHERE key = 'delete_older_than'")
    assert verb("expire")["files_deleted"] == 1
    assert stored_files(lake) == named_files(lake)


@on("postgres")
@pytest.mark.parametrize(
    ("meanwhile", "replaced"),
    [
        ("DELETE FROM t WHERE id % 3 = 0; DELETE FROM t WHERE id IN (61, 199)", 2),
        ("DELETE FROM t WHERE id < 100", 1),
        ("ALTER TABLE t ADD COLUMN more INT DEFAULT 5", 2),
        ("CALL ducklake_rewrite_data_files('lake', delete_threshold => 0.1)", 0),
    ],
)
def test_a_rewrite_keeps_what_happened_while_it_ran(lake, verb, meanwhile, replaced):
    lake.query("""CREATE TABLE t AS FROM range(100) r(id); INSERT INTO t FROM range(100, 200);
        DELETE FROM t WHERE id % 100 < 60; DELETE FROM t WHERE id = 170""")
    with racing(lake, meanwhile):
        assert verb("compact", "--keep-old-files=0s")["files_replaced"] == replaced
    assert stored_files(lake) == named_files(lake)


@on("postgres")
def test_widen_carries_over_deletes_and_copies_no_file_twice(lake, verb):
    lake.query("CREATE TABLE t AS FROM range(100) r(id); DELETE FROM t WHERE id < 20")
    with racing(lake, "DELETE FROM t WHERE id % 3 = 0; INSERT INTO t FROM range(200, 230)"):
        verb("widen", "t", "id", "double")
    [shown] = verb("show")["tables"]
    assert (shown["files"], shown["deleted_rows"]) == (2, 27)


def test_a_file_that_cannot_be_deleted_keeps_no_other_from_it(lake, tailrace, verb):
    lake.query("CREATE TABLE t (id BIGINT);" + "INSERT INTO t FROM range(20);" * 3)
    stuck = lake.files()[0]
    verb("compact")
    stuck.unlink()
    stuck.mkdir()
    assert stuck.name in tailrace.run("lake", "expire", *NOW, *lake.args, exit_code=1).stderr
    assert stored_files(lake) == sorted([stuck.name, *named_files(lake)])
    assert verb("show")["files_to_delete"] == 1


@on("sqlite", "postgres")
def test_a_pause_holds_commits_while_duckdb_deletes(feed, lake, tailrace, verb):
    events = feed(top='commit_every = "100ms"', in_lake="compact = false")
    events.produce(*({"id": n} for n in range(30)))
    process = tailrace.start("run", events.path)
    wait_for_rows(lake, 30)
    assert [verb("pause")["changed"] for _ in range(2)] == [True, False]
    events.produce({"id": 30})
    process.wait_for_output("has been paused since")

    def delete():
        with lake.connect() as duck:
            duck.execute("BEGIN; DELETE FROM t WHERE id < 29")
            assert "Paused since" in tailrace.run("lake", "show", *lake.args).stdout
            duck.execute("COMMIT")

    in_turn(delete)
    assert verb("compact")["files_written"] == 1
    assert lake.query("FROM t") == [(29,)]
    assert verb("resume") == {"paused": False, "changed": True}
    wait_for_rows(lake, 31)
    process.stop()
    assert lake.query("FROM t ORDER BY id") == [(29,), (30,)]


@on_both
def test_widen_changes_a_type_unless_a_value_would_change(lake, tailrace, verb):
    lake.query(f"""CREATE TABLE t (id INT, big BIGINT, "a.b" STRUCT(c FLOAT), word TEXT);
        INSERT INTO t SELECT range, {2**53} + range, {{c: 0.5}}, 'w' FROM range(20)""")
    rows = lake.query("FROM t ORDER BY id")
    assert verb("widen", "T", "ID", "bigint")["from"] == "integer"
    verb("widen", "t", "id", "double")
    verb("widen", "t", "a.b.c", "DOUBLE")
    before = snapshot(lake)
    for words, exit_code, message in [
        ("t big double", 1, "a stored value would change"),
        ("t big integer", 2, "is bigint, which cannot widen to integer"),
        ("t word bigint", 2, "cannot widen"),
        ("t nope double", 2, 'has no column "nope"'),
        ("tt id double", 2, 'Did you mean "t"?'),
        ("t id dubble", 2, "dubble"),
    ]:
        run = tailrace.run("lake", "widen", *words.split(), *lake.args, exit_code=exit_code)
        assert message in run.stderr
    assert snapshot(lake) == before
    with lake.connect() as duck:
        assert list(map(str, duck.table("t").types[:3])) == ["DOUBLE", "BIGINT", "STRUCT(c DOUBLE)"]
        assert judge(duck) == rows
        assert duck.execute("FROM t WHERE id = 9.5").fetchall() == []


def test_show_counts_what_duckdb_counts_and_changes_nothing(lake, verb):
    lake.query("""CREATE TABLE t (id INT, wait INTERVAL);
        ALTER TABLE t SET PARTITIONED BY (bucket(2, id));
        INSERT INTO t (id) FROM range(100);
        DELETE FROM t WHERE id < 40; DELETE FROM t WHERE id = 50;
        INSERT INTO t (id) VALUES (100); CREATE SCHEMA s; CREATE TABLE s.u (a TEXT)""")
    before = lake.catalog_path.read_bytes()
    shown = verb("show")
    assert lake.catalog_path.read_bytes() == before
    assert shown["snapshots"] == snapshot(lake) + 1 == shown["latest_snapshots"][0]["id"] + 1
    assert [table["name"] for table in shown["tables"]] == ["s.u", "t"]
    assert verb("show", "t")["tables"] == [
        {
            "name": "t",
            "rows": lake.query("SELECT count(*) FROM t")[0][0],
            "deleted_rows": 41,
            "files": 2,
            "bytes": sum(f.stat().st_size for f in lake.files() if "delete" not in f.name),
            "partition_by": "bucket(2, id)",
            "columns": [{"name": "id", "type": "integer"}, {"name": "wait", "type": "interval"}],
        }
    ]
