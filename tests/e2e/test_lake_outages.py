"""Catalogs and buckets that go away or say no, and the secrets that open them."""

import contextlib
import json
import random
import threading

import pyarrow as pa
import pytest
from cli_support import filled_topic
from lake_support import arrow_stream, judge, on, wait_for_offsets, wait_for_rows
from state_support import TOTALS, Stateful, answers, event
from test_chaos import QUICK_SESSIONS
from upsert_support import KEYED, put, rejects, tombstone

from testbed.kafka import unique_name
from testbed.lake import Lake
from testbed.proxy import Fate, Proxy
from testbed.waiting import wait_until

QUICKLY = 'commit_every = "100ms"'


@pytest.fixture
def catalog_proxy(lake):
    with Proxy(lake.postgres.port) as proxy:
        lake.catalog = "postgres:" + lake.postgres.conninfo(lake.database, proxy.port)
        yield proxy


@pytest.fixture
def bucket_proxy(lake):
    with Proxy(lake.s3.port) as proxy:
        lake.s3_settings = lake.s3.settings(proxy.port)
        yield proxy


def ids(lake):
    return [n for (n,) in lake.query("SELECT id FROM t ORDER BY id")]


@on("postgres")
@pytest.mark.parametrize("fate", [Fate.LOSE_REPLY, Fate.LOSE_REQUEST, Fate.DELAY_REQUEST])
def test_a_commit_in_doubt_is_neither_lost_nor_repeated(feed, lake, catalog_proxy, fate):
    """Each kind of commit meets its fate once: the lake's, the table's, the claim, the rows'."""
    kinds = [b"Create the lake", b"Create a table", b"INTO tailrace_stages", b"Append from"]
    pending = set()

    def judge(request):
        pending.update(kind for kind in kinds if kind in request)
        if not request.endswith(b"COMMIT\0") or not pending:
            return Fate.PASS
        kinds[:] = set(kinds) - pending
        pending.clear()
        return fate

    catalog_proxy.judge = judge
    events = feed()
    events.produce(*({"id": n} for n in range(5)), "bad")
    run = events.tailrace.run("run", events.path, "--until-end", "--json")
    assert kinds == []
    assert ids(lake) == [0, 1, 2, 3, 4]
    assert lake.query("SELECT value FROM tailrace_rejects") == [(b"bad",)]
    assert json.loads(run.stdout)["rows_out"] == 5


@on("postgres")
def test_a_lost_reply_before_an_outage_repeats_nothing(feed, lake, tailrace, catalog_proxy):
    def judge(request):
        if b"Append from" not in request:
            return Fate.PASS
        catalog_proxy.is_up = False
        catalog_proxy.judge = lambda _: Fate.PASS
        return Fate.LOSE_REPLY

    catalog_proxy.judge = judge
    events = feed(top=QUICKLY)
    events.produce({"id": 0})
    process = tailrace.start("run", events.path)
    process.wait_for_output("may or may not have been made")
    wait_for_rows(lake, 1)
    assert ids(lake) == [0]
    events.produce({"id": 1})
    catalog_proxy.is_up = True
    wait_for_rows(lake, 2)
    process.stop()
    assert ids(lake) == [0, 1]


# What becomes of a commit, and whether the catalog then goes away before it can be asked about it.
MISHAPS = [(Fate.LOSE_REPLY, False), (Fate.LOSE_REPLY, True), (Fate.LOSE_REQUEST, True)]


@contextlib.contextmanager
def upsert_in_doubt(proxy, process, fate, outage):
    """The next upsert meets its fate. The block must bring one about."""
    met = threading.Event()

    def judge(request):
        if met.is_set() or b"Upsert from" not in request or not request.endswith(b"COMMIT\0"):
            return Fate.PASS
        proxy.is_up = not outage
        met.set()
        return fate

    proxy.judge = judge
    with process.printing("may or may not have been made") if outage else contextlib.nullcontext():
        yield
        wait_until(met.is_set, "the commit")
    proxy.is_up = True


@on("postgres")
def test_an_upsert_in_doubt_leaves_one_row_a_key(feed, lake, tailrace, catalog_proxy):
    job = feed(
        top=QUICKLY, sink=f'{KEYED}\non_absent = "keep"', columns=["id int", "a int", "b int"]
    )
    job.run(*(put({"id": key, "a": 0, "b": 0}) for key in range(5)))
    process = tailrace.start("run", job.path)
    for step, mishap in enumerate(MISHAPS, 1):
        with upsert_in_doubt(catalog_proxy, process, *mishap):
            job.produce(
                put({"id": 0, "a": step}), tombstone(str(step)), put({"id": 10 + step}), "bad"
            )
        # These find their rows only if the writer knows what became of that commit.
        job.produce(put({"id": 0, "b": step}), put({"id": 10 + step, "b": step}))
        wait_for_offsets(lake, 5 + 6 * step)
        added = [(10 + n, None, n) for n in range(1, step + 1)]
        with lake.connect() as duck:
            kept = [(key, 0, 0) for key in range(step + 1, 5)]
            assert judge(duck) == [(0, step, step), *kept, *added], mishap
    process.stop()
    assert [offset for offset, *_ in rejects(lake)] == [8, 14, 20]


@on("postgres")
def test_state_whose_commit_is_in_doubt_counts_each_record_once(
    kafka, lake, tailrace, catalog_proxy, tmp_path
):
    source = 'partitioned_by = ["k"]'
    pipeline = Stateful(
        kafka, tmp_path, {"v": TOTALS}, ("table",), lake, source=source, top=QUICKLY
    )
    pipeline.add_client(QUICK_SESSIONS)
    sent = []

    def send():
        sent.extend([event(0, 0, "a", len(sent)), event(1, 0, "b", 2 ** len(sent))])
        pipeline.produce(sent[-2:])

    process = tailrace.start("run", pipeline)
    for mishap in MISHAPS:
        with upsert_in_doubt(catalog_proxy, process, *mishap):
            send()
        send()
        wait_for_offsets(lake, len(sent))
        assert pipeline.stored("v") == answers(sent)[1], mishap

    # The checkpoint that such a commit names must outlive the process that could not tell.
    with upsert_in_doubt(catalog_proxy, process, Fate.LOSE_REPLY, outage=False):
        send()
    process.kill()
    send()
    tailrace.run("run", pipeline, "--until-end")
    assert pipeline.stored("v") == answers(sent)[1]


@on("postgres")
def test_a_catalog_that_is_down_is_waited_for(feed, lake, tailrace):
    events = feed(top=QUICKLY)
    events.produce({"id": 0})
    lake.postgres.kill()
    try:
        process = tailrace.start("run", events.path)
        process.wait_for_output("is not available")
        assert "is not available" in tailrace.run("lake", "show", *lake.args, exit_code=1).stderr
    finally:
        lake.postgres.start()
    wait_for_rows(lake, 1)

    reports = process.stderr.count("is not available")
    lake.postgres.stop()
    try:
        events.produce({"id": 1, "more": True})
        process.wait_for_output("is not available", times=reports + 1)
    finally:
        lake.postgres.start()
    wait_for_rows(lake, 2)
    process.stop()
    assert ids(lake) == [0, 1]


@on("postgres")
def test_a_commit_is_durable_whatever_the_servers_default(feed, lake):
    lake.sql(f"ALTER DATABASE {lake.database} SET synchronous_commit = off")
    events = feed()
    events.run({"id": 0})
    lake.sql("""ALTER TABLE tailrace_tables
        ADD setting TEXT DEFAULT current_setting('synchronous_commit'); TRUNCATE tailrace_tables""")
    events.run({"id": 1})
    assert lake.sql("SELECT setting FROM tailrace_tables") == [("on",)]


@on("postgres")
def test_a_writer_that_freezes_with_the_next_snapshot_loses_it(feed, lake, tailrace, catalog_proxy):
    frozen, other = feed(top=QUICKLY), feed()
    frozen.run({"id": 0})
    lake.sql(f"ALTER DATABASE {lake.database} SET idle_in_transaction_session_timeout = '2s'")
    process = tailrace.start("run", frozen.path)
    stopped = []

    def freeze(request):
        if b"INSERT INTO ducklake_snapshot " in request and not stopped:
            process.freeze()
            stopped.append(True)
        return Fate.PASS

    catalog_proxy.judge = freeze
    frozen.produce({"id": 1})
    wait_until(lambda: stopped, "the writer to claim a snapshot")
    lake.sql(f"ALTER DATABASE {lake.database} RESET idle_in_transaction_session_timeout")
    other.run({"id": 2})
    assert ids(lake) == [0, 2]
    process.thaw()
    wait_for_rows(lake, 3)
    process.stop()
    assert ids(lake) == [0, 1, 2]


@on("postgres+s3")
def test_a_bucket_that_is_down_is_waited_for(feed, lake, tailrace, bucket_proxy):
    events = feed(top=QUICKLY)
    events.produce({"id": 0})
    bucket_proxy.is_up = False
    process = tailrace.start("run", events.path)
    process.wait_for_output('the bucket "lake" is not available')
    bucket_proxy.is_up = True
    wait_for_rows(lake, 1)

    with process.printing("is not available"):
        bucket_proxy.is_up = False
        events.produce({"id": 1}, {"id": 2})
    assert ids(lake) == [0]
    bucket_proxy.is_up = True
    wait_for_rows(lake, 3)
    process.stop()
    assert ids(lake) == [0, 1, 2]


@on("sqlite+s3")
def test_upserts_whose_upload_fails_are_read_again(feed, lake, tailrace, bucket_proxy):
    job = feed(top=QUICKLY, sink=KEYED, columns=["id int", "a int"])
    job.produce(*(put({"id": key, "a": 0}) for key in range(3)))
    process = tailrace.start("run", job.path)
    wait_for_offsets(lake, 3)
    with process.printing("is not available"):
        bucket_proxy.is_up = False
        job.produce(put({"id": 0, "a": 1}), tombstone("1"), put({"id": 3, "a": 1}))
    bucket_proxy.is_up = True
    wait_for_offsets(lake, 6)
    process.stop()
    assert lake.query("FROM t ORDER BY id") == [(0, 1), (2, 0), (3, 1)]


@on("sqlite+s3")
def test_an_upload_in_parts_that_is_cut_short_is_made_again(feed, kafka, lake, bucket_proxy):
    cuts = []

    def cut(request):
        if b"partNumber=2" not in request or len(cuts) == 3:
            return Fate.PASS
        cuts.append(request)
        return Fate.LOSE_REQUEST

    bucket_proxy.judge = cut
    draw = random.Random(1)
    rows = [(n, draw.randbytes(250_000).hex()) for n in range(30)]
    # In one record, so that no commit can come between them and leave two small files.
    record = arrow_stream(pa.Table.from_pylist([{"id": n, "text": text} for n, text in rows]))
    topic = filled_topic(kafka, [record], config={"max.message.bytes": str(32 << 20)})
    stderr = feed(topic=topic, format="arrow").run().stderr
    assert len(cuts) == 3 and "was cut short" in stderr
    assert lake.query("FROM t ORDER BY id") == rows

    # Large files are read in pieces.
    feed().run({"id": 30.5})
    assert lake.query("FROM t ORDER BY id") == [*rows, (30.5, None)]


@on("postgres+s3")
def test_secrets_open_the_lake_and_are_never_shown(kafka, lake, tailrace, tmp_path):
    role, password = unique_name("r").replace("-", "_"), "pg hunter2"
    lake.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    lake.sql(f"ALTER DATABASE {lake.database} OWNER TO {role}")
    address = f"127.0.0.1:{lake.postgres.port}"
    topic = filled_topic(kafka, [{"id": 1}])

    def ingest(*flags, exit_code=0):
        command = ["ingest", topic, *kafka.args, *lake.args, "--until-end", *flags]
        return tailrace.run(*command, exit_code=exit_code)

    lake.catalog = f"postgresql://{role}:wrong-hunter2@{address}/{lake.database}"
    assert "password authentication failed" in ingest(exit_code=1).stderr
    lake.catalog = f"postgresql://{role}:pg%20hunter2@{address}/nowhere"
    assert '"nowhere" does not exist' in ingest(exit_code=1).stderr
    lake.catalog = f"postgresql://{role}:pg%20hunter2@{address}/{lake.database}"
    assert "not expected" in tailrace.run("run", "a.toml", lake.catalog, exit_code=2).stderr

    lake.s3_settings["secret_access_key"] = "wrong-hunter2"
    assert "refuses access" in ingest(exit_code=1).stderr
    lake.s3_settings = lake.s3.settings()
    data, lake.data = lake.data, "s3://nowhere/lake/"
    assert 'the bucket "nowhere" does not exist' in ingest(exit_code=1).stderr
    lake.data = ""
    no_data = ["ingest", topic, *kafka.args, "--catalog", lake.catalog]
    assert "there is no lake" in tailrace.run(*no_data, exit_code=2).stderr
    assert not lake.exists()

    lake.data = data
    ingest()
    printed = tmp_path / "printed.toml"
    printed.write_text(ingest("--print-config").stdout)
    kafka.produce(topic, [{"id": 2}])
    keys = {f"AWS_{name.upper()}": value for name, value in lake.s3_settings.items()}
    tailrace.run("run", printed, "--until-end", env={**keys, "PGPASSWORD": password})
    tailrace.run("check", printed, env={**keys, "PGPASSWORD": password})
    tailrace.run("lake", "show", *lake.args)
    assert lake.query(f'FROM "{topic}" ORDER BY id') == [(1,), (2,)]

    tables = lake.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    shown = lake.postgres.execute("".join(f"TABLE {name};" for (name,) in tables), lake.database)
    shown += "".join(process.stdout + process.stderr for process in tailrace.processes)
    assert lake.data in shown
    for secret in ["hunter2", lake.s3.secret_access_key, lake.s3.access_key_id]:
        assert secret not in shown


@on("sqlite+s3")
def test_s3_settings_may_come_from_the_environment(kafka, lake, tailrace):
    topic = filled_topic(kafka, [{"id": 1}])
    env = {
        "AWS_ENDPOINT_URL": f"http://{lake.s3.endpoint}",
        "AWS_REGION": lake.s3.region,
        "AWS_ACCESS_KEY_ID": lake.s3.access_key_id,
        "AWS_SECRET_ACCESS_KEY": lake.s3.secret_access_key,
    }
    ingest = ["ingest", topic, *kafka.args, "--catalog", lake.catalog, "--until-end"]
    tailrace.run(*ingest, "--data", lake.data + "x/..//", env=env)
    kafka.produce(topic, [{"id": 2}])
    tailrace.run(*ingest, "--data", lake.data.replace("s3:", "s3a:"), env=env)
    assert lake.query(f'FROM "{topic}" ORDER BY id') == [(1,), (2,)]
    assert lake.query("CALL ducklake_delete_orphaned_files('lake', cleanup_all => true)") == []


@on("postgres")
def test_pipelines_share_a_lake_with_each_other_and_duckdb(kafka, lake, tailrace, tmp_path):
    prefix = unique_name("shop")
    topics = [kafka.create_topic(f"{prefix}.{name}") for name in ("a", "b-1", "c")]
    runs = []
    for number, table in enumerate(["{topic}", "all_{1}", "all_{1}"]):
        path = tmp_path / f"{number}.toml"
        path.write_text(
            f'name = "{prefix}-{number}"\n{QUICKLY}\n[kafka]\nbrokers = "{kafka.address}"\n'
            f"{lake.toml}[source.s]\ntopic_pattern = '{prefix}\\.(.*)'\nstart = 'earliest'\n"
            f'[sink.out]\nfrom = "s"\ntable = "{table}"\n'
        )
        runs.append(tailrace.start("run", path))
    for topic in topics:
        kafka.produce(topic, [{topic[-1]: 0}])
    wait_for_rows(lake, 9)
    with lake.connect("DATA_INLINING_ROW_LIMIT 0") as duck:
        duck.execute("SET ducklake_max_retry_count = 100")
        for n in range(1, 20):
            for topic in topics:
                kafka.produce(topic, [{topic[-1]: n}])
            duck.execute(f"INSERT INTO all_a VALUES ({n})")
    wait_for_rows(lake, 9 * 20 + 19)
    for run in runs:
        run.stop()
    for topic in topics:
        assert lake.query(f'SELECT "{topic[-1]}" FROM "{topic}" ORDER BY ALL') == [
            (n,) for n in range(20)
        ]
    assert lake.query("SELECT sum(a), count(DISTINCT rowid) FROM all_a") == [(3 * 190, 59)]
    assert lake.query('SELECT sum("1"), count(*) FROM "all_b-1"') == [(2 * 190, 40)]


def test_one_commit_covers_every_table_of_a_stage(feed, lake):
    feed(sink="".join(f'[sink.{name}]\nfrom = "s"\ntable = "{name}"\n' for name in "uv")).run(
        {"n": 1}
    )
    assert lake.sql(
        "SELECT count(DISTINCT table_id), count(DISTINCT begin_snapshot) FROM ducklake_data_file"
    ) == [(3, 1)]


@on("duckdb")
def test_a_duckdb_file_is_shared_in_turns(feed, lake, tailrace, tmp_path):
    lake.query("""CREATE TABLE t (id BIGINT, b BLOB, s STRUCT(a INT[]), t TIMESTAMPTZ);
        INSERT INTO t VALUES (0, '\\x00\\xff', {a: [1, NULL]}, '2020-01-01 10:00:00+02')""")
    [before] = lake.query("FROM t")
    events = feed()
    with lake.connect():
        events.produce({"id": 1})
        process = tailrace.start("run", events.path, "--until-end")
        process.wait_for_output("is locked by another process")
    process.wait()
    events.run({"id": 2.5, "new": "x"})
    tailrace.run("lake", "compact", *lake.args)
    tailrace.run("lake", "expire", *lake.args, "--keep-snapshots=0s", "--keep-old-files=0s")
    assert lake.query("FROM t ORDER BY id") == [
        (*before, None),
        (1, None, None, None, None),
        (2.5, None, None, None, "x"),
    ]

    ours = Lake(tmp_path / "ours", duckdb_file=True)
    tailrace.run("ingest", events.topic, *events.kafka.args, *ours.args, "--until-end")
    insert = f'INSERT INTO "{events.topic}" VALUES (3, \'y\'); CHECKPOINT; FROM "{events.topic}"'
    assert sorted(ours.query(insert)) == [(1, None), (2.5, "x"), (3, "y")]
