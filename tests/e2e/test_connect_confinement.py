"""A config that is posted to `tailrace connect` keeps its lake to the folders that are allowed."""

import pytest
from connect_support import Worker, await_task, errors_of

ALLOWED = "ducklake.allowed.paths"
CATALOG, DATA = "ducklake.catalog_uri", "ducklake.data_path"


@pytest.fixture
def closed(tmp_path):
    """A folder beside the lake's, whose name starts with that one's. It must stay empty."""
    folder = tmp_path / "lake2"
    folder.mkdir()
    yield folder
    assert list(folder.iterdir()) == []


@pytest.fixture
def worker(kafka, tailrace, tmp_path, lake):
    return Worker(kafka, tailrace, tmp_path, settings={ALLOWED: lake.catalog_path.parent})


def test_by_default_no_folder_is_allowed(kafka, tailrace, tmp_path, sink, lake):
    bare = Worker(kafka, tailrace, tmp_path, settings={ALLOWED: ""})
    config = sink().config
    faults = errors_of(bare, config)
    assert faults.keys() == {CATALOG, DATA}
    assert all(ALLOWED in fault for fault in faults.values())
    assert bare.call("PUT", "/connectors/n/config", config)[0] == 400
    assert not lake.exists()
    remote = {CATALOG: "postgres:host=127.0.0.1 dbname=lake", DATA: "s3://bucket/lake/"}
    assert errors_of(bare, config | remote) == {}

    (tmp_path / "worker.properties").write_text(f"{ALLOWED}=lake\n")
    refusal = tailrace.run("connect", *kafka.args, "--worker", "worker.properties", exit_code=2)
    assert '"lake" is not the whole path of a folder' in refusal.stderr


def test_no_spelling_of_a_path_leads_out(worker, sink, lake, closed):
    allowed = lake.catalog_path.parent
    (allowed / "out").symlink_to(closed)
    (allowed / "up").symlink_to("..")
    (allowed / "dangling").symlink_to(closed / "new")
    (allowed / "loop").symlink_to("loop")
    (allowed / "in").symlink_to("inner")
    config = sink().config
    outside = [f"{closed}/x", f"{allowed}/../lake2/x", f"{allowed}/new/../../lake2/x", "lake2/x"]
    outside += [f"{allowed}/{link}" for link in ("out/x", "up/lake2/x", "dangling", "loop/x")]
    outside += [f"file:{closed}/x"]
    for path in outside:
        for key, text in [
            *((CATALOG, kind + path) for kind in ("sqlite:", "duckdb:", "DuckLake:SQLite:")),
            (DATA, path),
            (DATA, f"file://{closed.parent / path}"),
        ]:
            assert "does not allow" in errors_of(worker, config | {key: text})[key], text
    for text in (f"{closed}/x.ducklake", f"ducklake:{closed}/x", f"sqlite:file://{closed}/x"):
        assert errors_of(worker, config | {CATALOG: text}).keys() == {CATALOG}, text
    for path in (f"{allowed}/a/b", f"{allowed}/in/x", "lake/x", f"{closed}/../lake/x"):
        assert errors_of(worker, config | {CATALOG: f"sqlite:{path}.db", DATA: path}) == {}, path


def test_libpq_reaches_no_socket_or_file_that_is_not_allowed(worker, sink, lake, closed):
    config = sink().config
    files = ["passfile", "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslcrldir", "sslkeylogfile"]
    escaped = str(closed).replace("/", "%2F")
    for catalog in [
        *(f"postgres:host={host}" for host in (closed, f"127.0.0.1,{closed}", "@a", "127.0.0.1,")),
        *("postgres:dbname=lake", "postgres:hostaddr=127.0.0.1,", "postgresql:///lake"),
        *(f"postgresql://{escaped}/lake", f"postgresql://127.0.0.1/lake?host={escaped}"),
        f"postgres:host=127.0.0.1 dbname='host={closed}'",
        "postgres:host=127.0.0.1 sslcert='' sslkey=''",
        *(f"postgres:host=127.0.0.1 {keyword}={closed}/x" for keyword in files),
    ]:
        fault = errors_of(worker, config | {CATALOG: catalog})[CATALOG]
        assert "does not allow" in fault or "cannot use" in fault, catalog
    for place in ("host=127.0.0.1", "hostaddr=127.0.0.1", f"host={lake.catalog_path.parent}"):
        assert errors_of(worker, config | {CATALOG: f"postgres:{place}"}) == {}


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE ducklake_table SET path = '{closed}/', path_is_relative = false",
        "UPDATE ducklake_schema SET path = '../../lake2/'",
        "UPDATE ducklake_data_file SET path = '{closed}/x.parquet', path_is_relative = false",
    ],
    ids=["table", "schema", "file"],
)
def test_the_paths_in_a_catalog_do_not_lead_out(worker, sink, lake, closed, change):
    ours = sink({"ducklake.table.t.id-columns": "n", "flush.interval.ms": "100"})
    ours.run({"n": 1})
    lake.sql(change.format(closed=closed))
    ours.produce({"n": 2})
    worker.create(ours)
    assert ALLOWED in await_task(worker, ours.name, "FAILED")["trace"]


def test_nor_does_the_data_path_that_it_stores(worker, sink, lake, closed):
    ours = sink()
    ours.run({"n": 1})
    lake.sql(f"UPDATE ducklake_metadata SET value = '{closed}/' WHERE key = 'data_path'")
    worker.create(ours)
    assert f'its files are in "{closed}/"' in await_task(worker, ours.name, "FAILED")["trace"]
