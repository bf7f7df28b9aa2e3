"""`ingest`, `run`, `offsets` and `preview`, and each key of the pipeline file, on real Kafka."""

import gzip
import json
import os
import pty
import signal
import subprocess
import time

import pyarrow as pa
import pytest
from cli_support import Pipeline, counts, filled_topic
from lake_support import arrow_stream

from testbed.kafka import Record, retrying
from testbed.lake import Lake
from testbed.waiting import PATIENCE_S


@pytest.fixture
def pipeline(tmp_path, kafka):
    return lambda sections, lake=None, top="": Pipeline(
        tmp_path, kafka.address, sections, lake, top
    )


@pytest.fixture
def run(tailrace):
    return lambda file, **more: tailrace.run("run", file, "--until-end", "--json", **more)


def table_from(topic, source="", sink="", name="t"):
    return f"""
        [source.{name}]
        topic = "{topic}"
        {source}
        [sink.{name}]
        from = "{name}"
        table = "{name}"
        {sink}
        """


def ids(count, start=0):
    return [{"id": number} for number in range(start, start + count)]


def test_ingest_and_its_printed_file_share_positions(tailrace, kafka, lake, tmp_path, run):
    first = filled_topic(kafka, ids(5), partitions=2)
    second = filled_topic(kafka, [{"word": "a"}, b"{"], name=kafka.unique_name() + ".x-y")
    ingest = ["ingest", first, second, *kafka.args]
    before_the_lake = tailrace.run(*ingest, *lake.args, "--print-config").stdout

    done = tailrace.run(*ingest, *lake.args, "--until-end", "--threads", 3, "--summary", "s.json")
    assert done.stdout.startswith("7 records in, 6 rows out, 1 rejected")
    summary = json.loads((tmp_path / "s.json").read_text())
    assert (summary["records_in"], summary["rows_out"], summary["rejected"]) == (7, 6, 1)
    assert summary["commits"] >= 1
    assert summary["rejected_by_reason"] == {"malformed": 1}
    assert lake.query(f'FROM "{second}"') == [("a",)]

    after = tailrace.run(*ingest, "--catalog", lake.catalog, "--print-config").stdout
    assert "{lake}" in before_the_lake
    assert "{lake}" not in after
    for number, text in enumerate([before_the_lake, after]):
        kafka.produce(first, ids(1, 5 + number))
        (tmp_path / "printed.toml").write_text(text)
        assert counts(run("printed.toml")) == (1, 1, 0)
    assert lake.query(f"SELECT list(id ORDER BY id) FROM {first}") == [(list(range(7)),)]


def test_ingest_gives_each_lake_its_own_group(tailrace, kafka, tmp_path):
    topic = filled_topic(kafka, ids(3))
    for lake in (Lake(tmp_path / "a"), Lake(tmp_path / "b")):
        tailrace.run("ingest", topic, *kafka.args, *lake.args, "--until-end")
        assert lake.query(f"SELECT count(*) FROM {topic}") == [(3,)]


def test_ingest_flags(tailrace, kafka, lake):
    lines = [Record(gzip.compress(b"line %d" % n), timestamp=1000 * n) for n in (1, 2, 3)]
    topic, name = filled_topic(kafka, lines), kafka.unique_name()
    tailrace.run(
        *("ingest", topic, *kafka.args, *lake.args, "--until-end", "--name", name),
        *("--format", "TEXT", "--compression", "gzip", "--start", "1970-01-01T00:00:02Z"),
        *("-X", "client.id=mine"),
    )
    assert lake.query(f"FROM {topic}") == [("line 2",), ("line 3",)]
    assert kafka.group_offsets(name, topic) == {0: 3}


def test_json_source_keys(kafka, lake, pipeline, run):
    topic = filled_topic(kafka, [{"id": 1, "at": 60, "x": 5}, {"id": "two"}])
    declared = 'columns = ["id bigint"]\n'
    sources = {
        "plain": declared,
        "nulled": declared + 'on_mismatch = "null"',
        "rescued": declared + 'on_mismatch = "rescue"\non_unknown_field = "rescue"',
        "strict": declared + 'on_unknown_field = "reject"\non_bad_record = "skip"',
        "whole": declared + 'on_bad_record = "rescue"',
        "pinned": 'column_types = ["id varchar", "at timestamp"]\ntime_unit = "s"',
        "narrow": 'column_types = ["id varchar"]\nmax_columns = 2',
    }
    sections = "".join(table_from(topic, keys, name=name) for name, keys in sources.items())
    summary = json.loads(run(pipeline(sections, lake, 'rejects_to = "bad"')).stdout)

    assert summary["records_in"] == 2
    assert summary["nulled_values"] == {"id": 1}
    assert set(summary["ignored_fields"]) == {"at", "x"}
    with lake.connect() as duck:

        def rows(sql):
            return duck.execute(sql).fetchall()

        assert rows("FROM plain") == [(1,)]
        assert rows("FROM nulled") == [(1,), (None,)]
        assert [(n, json.loads(rest)) for n, rest in rows("SELECT id, _rescued FROM rescued")] == [
            (1, {"at": 60, "x": 5}),
            (None, {"id": "two"}),
        ]
        assert rows("SELECT id, _rescued LIKE '%two%' FROM whole") == [(1, None), (None, True)]
        assert rows('SELECT id, epoch("at"), x FROM pinned') == [("1", 60, 5), ("two", None, None)]
        assert rows('SELECT node, "offset" FROM bad ORDER BY ALL') == [("narrow", 0), ("plain", 1)]


def test_formats_into_tables(kafka, lake, pipeline, run):
    raw = filled_topic(kafka, [b"caf\xc3\xa9", b"\xff\x00", None])
    batches = filled_topic(kafka, [arrow_stream(pa.table({"n": [1, 2], "s": ["a", None]}))])
    zipped = filled_topic(kafka, [gzip.compress(b'{"id":1}'), b'{"id":2}'])
    sections = (
        table_from(raw, 'format = "text"', name="text")
        + table_from(raw, 'format = "bytes"', name="bytes")
        + table_from(batches, 'format = "arrow"', name="arrow")
        + table_from(zipped, 'compression = "gzip"', name="zipped")
    )
    assert counts(run(pipeline(sections, lake))) == (6, 6, 2)
    assert lake.query("FROM text") == [("café",)]
    assert lake.query("FROM bytes") == [(b"caf\xc3\xa9",), (b"\xff\x00",)]
    assert lake.query("FROM arrow") == [(1, "a"), (2, None)]
    assert lake.query("FROM zipped") == [(1,)]


def test_table_sink_keys(kafka, lake, pipeline, run):
    topic = filled_topic(kafka, [Record({"user": {"age": 7}}, key="k", timestamp=1234)])
    sections = (
        table_from(topic, sink='nested = "native"', name="native")
        + '[sink.usual]\nfrom = "native"\ntable = "usual"\nmetadata = true\n'
        + table_from(topic, 'columns = ["user struct(age int)"]', 'nested = "json"', name="flat")
    )
    run(pipeline(sections, lake))
    for table, kind in {"native": "STRUCT(age BIGINT)", "usual": "JSON", "flat": "JSON"}.items():
        assert lake.query(f'SELECT typeof("user"), ("user").age::INT FROM {table}') == [(kind, 7)]
    assert lake.query("SELECT __key, __timestamp, __offset FROM usual") == [(b"k", 1234, 0)]


def test_patterns_name_tables_and_leave_out_the_pipelines_own_topics(kafka, lake, pipeline, run):
    prefix = kafka.unique_name()
    filled_topic(kafka, ids(1), name=f"{prefix}.a")
    filled_topic(kafka, ids(2), name=f"{prefix}.b")
    filled_topic(kafka, ids(9), name=f"x{prefix}.c")
    copies = filled_topic(kafka, ids(1), name=f"{prefix}.copies")
    file = pipeline(
        f"""
        [source.all]
        topic_pattern = '{prefix}\\.(.*)'
        [sink.tables]
        from = "all"
        table = "t_{{1}}"
        [sink.copies]
        from = "all"
        topic = "{copies}"
        """,
        lake,
    )
    assert counts(run(file)) == (3, 6, 0)
    assert lake.query("SHOW TABLES") == [("t_a",), ("t_b",)]
    assert len(kafka.read(copies)) == 4


def test_start(kafka, lake, pipeline, run):
    topics = [filled_topic(kafka, ids(4)) for _ in range(2)]
    group = kafka.unique_name()
    kafka.commit_offsets(group, topics[1], {0: 3})
    file = pipeline(
        table_from(topics[0], 'start = "latest"', name="late")
        + table_from(topics[1], f'start = "group:{group}"', name="taken"),
        lake,
    )
    assert counts(run(file)) == (1, 1, 0)
    kafka.produce(topics[0], ids(1, 4))
    assert counts(run(file)) == (1, 1, 0)
    assert lake.query("FROM late, taken") == [(4, 3)]


def test_paths_start_from_the_file_and_the_environment_is_expanded(kafka, tmp_path, run):
    topic = filled_topic(kafka, ids(1))
    (tmp_path / "conf").mkdir()
    sections = '[lake]\ncatalog = "sqlite:lake/catalog.sqlite"\ndata = "lake/data"\n'
    file = Pipeline(tmp_path / "conf", "${env:BROKERS}", sections + table_from("${env:TOPIC}"))
    run(f"conf/{file.path.name}", env={"BROKERS": kafka.address, "TOPIC": topic})
    assert Lake(tmp_path / "conf" / "lake").query("FROM t") == [(0,)]


def test_client_properties_arrive_and_secrets_stay_hidden(tailrace, kafka, lake, pipeline, run):
    topic, secret = filled_topic(kafka, ids(1)), "hunter2-very-secret"
    client = 'client = { debug = "conf", "client.id" = "mine", "sasl.password" = "${env:WORD}" }'
    file = pipeline(f"{client}\n[lake]\ncatalog = '{lake.catalog}'\ndata = 'd'" + table_from(topic))
    flags = ["-X", "debug=conf", "-X", "client.id=mine", "-X", f"sasl.password={secret}"]
    for done in (run(file, env={"WORD": secret}), tailrace.run("tail", topic, *kafka.args, *flags)):
        assert "client.id = mine" in done.stderr
        assert secret not in done.stderr + done.stdout


def test_views_and_topic_sinks(kafka, pipeline, run):
    orders = [Record({"id": n, "land": "NZ", "qty": n * 10}, key=f"k{n}") for n in (1, 2, 3)]
    topic = filled_topic(kafka, orders)
    sinks = {
        "usual": 'from = "large"',
        "text_key": 'from = "large"\nkey = "id"',
        "json_key": 'from = "large"\nkey = ["id"]\nkey_format = "json"',
        "two_keys": 'from = "large"\nkey = ["land", "id"]',
        "text": 'from = "names"\nformat = "text"\ncompression = "gzip"',
        "bytes": 'from = "names"\nformat = "bytes"',
        "arrow": 'from = "large"\nformat = "arrow"',
    }
    out = {name: kafka.create_topic() for name in sinks}
    file = pipeline(
        f"""
        [source.orders]
        topic = "{topic}"
        [view.names]
        sql = "SELECT land || id AS name FROM Large"
        [view.large]
        sql = "SELECT id, land FROM orders WHERE qty > 25"
        """
        + "".join(f'[sink.{name}]\ntopic = "{out[name]}"\n{keys}\n' for name, keys in sinks.items())
    )
    assert counts(run(file)) == (3, len(sinks), 0)
    got = {name: kafka.read(topic)[0] for name, topic in out.items()}
    assert (got["usual"].key, got["usual"].value) == (b"k3", b'{"id":3,"land":"NZ"}')
    assert got["text_key"].key == b"3"
    assert got["json_key"].key == b'{"id":3}'
    assert got["two_keys"].key == b'{"id":3,"land":"NZ"}'
    assert gzip.decompress(got["text"].value) == got["bytes"].value == b"NZ3"
    assert pa.ipc.open_stream(got["arrow"].value).read_all().to_pylist() == [got["usual"].json()]


@pytest.mark.parametrize(
    ("delivery", "markers"), [("exactly_once", True), ("at_least_once", False)]
)
def test_bytes_pass_through(kafka, pipeline, run, delivery, markers):
    records = [Record(b"\xff", b"k", [("h", b"1")], 5, 0, 0), Record(None, b"k", [], 6, 0, 1)]
    topic, out = filled_topic(kafka, records), kafka.create_topic()
    run(
        pipeline(f"""
        [source.raw]
        topic = "{topic}"
        format = "bytes"
        [sink.copy]
        from = "raw"
        topic = "{out}"
        format = "bytes"
        delivery = "{delivery}"
        """)
    )
    assert kafka.read(out) == records
    assert (kafka.end_offsets(out)[0] > 2) == markers


def test_two_stages_count_each_record_once(kafka, lake, pipeline, run):
    shared = filled_topic(kafka, [{"id": 1, "x": 0}, b"{", None])
    for_table, for_topic = filled_topic(kafka, ids(10)), filled_topic(kafka, ids(100))
    out, rejects = kafka.create_topic(), kafka.unique_name()
    file = pipeline(
        table_from(shared, 'columns = ["id bigint"]', name="shared")
        + table_from(for_table)
        + f"""
        [source.more]
        topic = "{for_topic}"
        [sink.a]
        from = "shared"
        topic = "{out}"
        [sink.b]
        from = "more"
        topic = "{out}"
        """,
        lake,
        f'rejects_to = "{rejects}"',
    )
    done = run(file)
    assert counts(done) == (113, 11 + 102, 1)
    summary = json.loads(done.stdout)
    assert (summary["tombstones"], summary["ignored_fields"]) == (1, {"x": 1})
    assert [stage["records_in"] for stage in summary["stages"].values()] == [13, 103]
    assert [record.value for record in kafka.read(rejects)] == [b"{"]
    assert lake.query(f"SELECT value FROM {rejects}") == [(b"{",)]
    assert kafka.group_offsets(f"{file.name}-tables", shared) == {0: 3}
    assert kafka.group_offsets(file.name, shared) == {0: 3}


def test_a_failing_stage_stops_the_other(tailrace, kafka, lake, pipeline, tmp_path):
    good, bad, out = filled_topic(kafka, ids(1)), filled_topic(kafka, [b"{"]), kafka.create_topic()
    sections = (
        table_from(bad) + f'[source.s]\ntopic = "{good}"\n[sink.s]\nfrom = "s"\ntopic = "{out}"'
    )
    file = pipeline(sections, lake, 'on_bad_record = "fail"')
    assert "offset 0" in tailrace.run("run", file, "--summary", "s.json", exit_code=1).stderr
    assert json.loads((tmp_path / "s.json").read_text())["stages"]["tables"]["records_in"] == 0


def test_a_fault_that_only_running_shows_names_its_line(kafka, lake, pipeline, run):
    sections = table_from(filled_topic(kafka, ids(1)))
    run(pipeline(sections, lake))
    again = run(pipeline(sections, lake), exit_code=2).stderr
    assert '.toml:9: source.t: table "t" has rows' in again


def test_max_bad_in_a_row(kafka, lake, pipeline, run):
    sections = table_from(filled_topic(kafka, [b"x"] * 3))
    assert (
        "max_bad_in_a_row"
        in run(pipeline(sections, lake, "max_bad_in_a_row = 3"), exit_code=1).stderr
    )
    skipping = pipeline(sections, lake, 'max_bad_in_a_row = 4\non_bad_record = "skip"')
    summary = json.loads(run(skipping).stdout)
    assert (summary["rejected"], summary["dead_letters"]) == (3, 0)


def test_commit_every(tailrace, kafka, lake, pipeline, wait_until):
    topic = filled_topic(kafka, ids(1))
    file = pipeline(table_from(topic), lake, 'commit_every = "50ms"')
    running = tailrace.start("run", file, "--json")
    commits = PATIENCE_S // 10 + 2
    deadline = time.monotonic() + PATIENCE_S  # The default of 10 s could not meet it.
    for count in range(1, commits + 1):
        wait_until(
            lambda n=count: kafka.group_offsets(file.name, topic) == {0: n},
            timeout=deadline - time.monotonic(),
        )
        kafka.produce(topic, ids(1, count))
    assert json.loads(running.stop().stdout)["commits"] >= commits


def test_a_terminal_shows_progress_and_ctrl_c_commits(tailrace, kafka, lake, pipeline, wait_until):
    topic = filled_topic(kafka, ids(1))
    file = pipeline(table_from(topic), lake, 'commit_every = "1h"')
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def shows(text):
        try:
            shown.extend(os.read(screen, 1 << 16))
        except BlockingIOError:
            return False
        return text in shown

    with subprocess.Popen([tailrace.path, "run", file.path], stderr=terminal) as process:
        try:
            wait_until(lambda: shows(b"1 committed"))
            kafka.produce(topic, ids(1234, 1))
            wait_until(lambda: shows(b"1,235 records read"))
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE_S) == 0
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)
    assert lake.query("SELECT count(*) FROM t") == [(1235,)]


def test_signals_while_a_commit_is_stuck(
    tailrace, kafka, lake, pipeline, tmp_path, run, wait_until
):
    topic = filled_topic(kafka, ids(1))
    files = [pipeline(table_from(topic, name=name), lake, 'commit_every = "50ms"') for name in "ab"]
    patient, hasty = (tailrace.start("run", file, "--summary", file.name) for file in files)
    wait_until(lambda: all(kafka.group_offsets(file.name, topic) == {0: 1} for file in files))
    with lake.locked():
        with patient.printing("is locked"), hasty.printing("is locked"):
            kafka.produce(topic, ids(1, 1))
        patient.freeze()  # So that it gets two at once, as `timeout` sends them.
        patient.signal(signal.SIGTERM)
        patient.signal(signal.SIGINT)
        patient.thaw()
        wait_until(lambda: hasty.signal(signal.SIGINT) or hasty.returncode is not None)
        assert hasty.returncode == 130
        assert "read again" in patient.wait().stderr
    for file in files:
        assert json.loads((tmp_path / file.name).read_text())["records_in"] == 1
    assert counts(run(files[0])) == (1, 1, 0)


def view_of(topic, out, source=""):
    return f"""
        [source.s]
        topic = "{topic}"
        {source}
        [view.v]
        sql = "SELECT id + 1 AS next FROM s"
        [sink.v]
        from = "v"
        topic = "{out}"
        """


def test_a_view_over_an_empty_topic_is_typed_later(tailrace, kafka, pipeline, run, wait_until):
    topic, out = kafka.create_topic(), kafka.create_topic()
    file = pipeline(view_of(topic, out, 'start = "latest"'))
    assert "unchecked" in tailrace.run("check", file).stderr
    assert counts(run(file)) == (0, 0, 0)

    running = tailrace.start("run", file)
    kafka.produce(topic, ids(1))
    assert [record.json() for record in wait_until(lambda: kafka.read(out))] == [{"next": 1}]
    running.stop()
    # With nothing left to read, the columns come from the most recent records.
    assert counts(run(file)) == (0, 0, 0)


def test_a_sample_of_bad_records_is_not_blamed_on_the_view(tailrace, kafka, pipeline, run):
    topic, out = filled_topic(kafka, [gzip.compress(b'{"id":1}')] * 2), kafka.create_topic()
    file = pipeline(view_of(topic, out), top="max_bad_in_a_row = 2")
    assert "Rejects: 2 records" in tailrace.run("preview", file).stdout
    assert 'compression = "gzip"' in run(file, exit_code=1).stderr


def test_a_field_that_the_sample_lacks_can_be_pinned(tailrace, kafka, pipeline, run):
    topic, out = filled_topic(kafka, [{"other": 1}]), kafka.create_topic()
    assert "`column_types`" in run(pipeline(view_of(topic, out)), exit_code=2).stderr
    pinned = pipeline(view_of(topic, out, 'column_types = ["id integer"]'))
    plan = json.loads(tailrace.run("check", pinned, "--json").stdout)
    assert plan["columns"] == {"s": ["id integer", "other bigint"], "v": ["next integer"]}


def test_offsets_shows_lag_and_moves_every_stage(tailrace, kafka, lake, pipeline, run, wait_until):
    topic = filled_topic(kafka, [Record({"id": n}, timestamp=1000 * n) for n in (1, 2, 3)])
    out = kafka.create_topic()
    file = pipeline(table_from(topic) + f'[sink.copy]\nfrom = "t"\ntopic = "{out}"', lake)

    def positions(*more):
        stages = json.loads(tailrace.run("offsets", file, "--json", *more).stdout)["stages"]
        return [(at["next_offset"], at["lag"]) for stage in stages for at in stage["partitions"]]

    assert positions() == [(None, 3)] * 2
    assert not lake.catalog_path.exists()
    assert f"{file.name}-positions" not in kafka.topics()
    assert positions("--reset", "latest") == [(3, 0)] * 2
    assert positions("--reset", "1970-01-01T00:00:03Z") == [(2, 1)] * 2
    assert counts(run(file)) == (1, 2, 0)
    assert positions("--reset", "earliest") == [(0, 3)] * 2

    running = tailrace.start("run", file)
    wait_until(lambda: positions() == [(3, 0)] * 2)
    assert "running" in tailrace.run("offsets", file, "--reset", "earliest", exit_code=1).stderr
    running.stop()
    assert [topic, "0", "3", "0", "3", "0"] in map(
        str.split, tailrace.run("offsets", file).stdout.splitlines()
    )


def test_ingest_says_how_to_pass_a_gap_and_that_works(tailrace, kafka, lake, tmp_path):
    topic = kafka.create_topic(partitions=2)
    ingest = ["ingest", topic, *kafka.args, *lake.args, "--until-end"]
    kafka.produce(topic, ids(1), partition=1)
    tailrace.run(*ingest)
    kafka.produce(topic, ids(3, 1), partition=0)
    kafka.delete_records(topic, before=2)

    advice = tailrace.run(*ingest, exit_code=1).stderr
    assert "offsets FILE --reset available" in advice
    assert "--print-config > FILE" in advice
    (tmp_path / "FILE").write_text(tailrace.run(*ingest, "--print-config").stdout)
    tailrace.run("offsets", "FILE", "--reset", "available")
    tailrace.run(*ingest)
    assert lake.query(f"FROM {topic} ORDER BY id") == [(0,), (3,)]


def test_preview_shows_each_sink_and_writes_nothing(tailrace, kafka, lake, pipeline):
    topic = filled_topic(kafka, [Record({"id": 1}, key="k"), b"{", *ids(50, 2)])
    out = kafka.unique_name()
    sections = view_of(topic, out) + '[sink.t]\nfrom = "s"\ntable = "t"'
    file = pipeline(sections, lake, 'on_bad_record = "fail"')

    shown = json.loads(tailrace.run("preview", file, "--json", "--limit", 3).stdout)
    assert shown["tables"] == {"t": [{"id": 1}, {"id": 2}]}
    assert [(record["key"], record["value"]) for record in shown["topics"][out]] == [
        ("k", {"next": 2}),
        (None, {"next": 3}),
    ]
    assert [(r["offset"], r["reason"], r["value"]) for r in shown["rejects"]] == [
        (1, "malformed", "{")
    ]
    text = tailrace.run("preview", file).stdout
    for expected in ['Table "t": 19 rows', f'Topic "{out}": 19 records', "malformed"]:
        assert expected in text

    assert not lake.catalog_path.exists()
    assert not [name for name in kafka.topics() if name.startswith((file.name, out))]
    groups = retrying(lambda: kafka.admin.list_consumer_groups().result()).valid
    assert not [group for group in groups if group.group_id.startswith(file.name)]


def test_preview_reads_files_in_place_of_topics(tailrace, lake, pipeline, tmp_path):
    (tmp_path / "in.jsonl").write_bytes(b'\xef\xbb\xbf{"id":1}\r\n\r\nnope\r\n{"id":2}')
    (tmp_path / "in.arrows").write_bytes(arrow_stream(pa.table({"n": [7]})))
    file = pipeline(
        table_from("absent", 'format = "arrow"', name="batches")
        + """
        [source.s]
        topic_pattern = "absent-(.*)"
        compression = "gzip"
        [sink.s]
        from = "s"
        table = "of_{1}"
        """,
        lake,
    )
    inputs = ["--input", "S=in.jsonl", "--input", "batches=in.arrows"]
    shown = json.loads(tailrace.run("preview", file, "--json", *inputs).stdout)
    assert shown["tables"] == {"batches": [{"n": 7}], "of_s": [{"id": 1}, {"id": 2}]}
    assert [reject["offset"] for reject in shown["rejects"]] == [3]
    misspelt = tailrace.run("preview", file, "--input", "batchs=in.arrows", exit_code=2)
    assert 'Did you mean "batches"?' in misspelt.stderr
