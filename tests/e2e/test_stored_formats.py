"""What release 0.1.0 stored still opens whole, and what a later release stores is refused.

A failure here is not mended by writing the fixture again: users have the same bytes.
"""

import itertools
import json
import shutil
import struct
import tomllib
import zlib
from dataclasses import replace

import duckdb
import pytest
from cli_support import counts
from connect_support import Worker, await_task
from python_support import ENV, PYTHON
from state_support import TOTALS, Stateful, event

from testbed.broker import Broker
from testbed.kafka import Kafka, Record
from testbed.lake import Lake
from testbed.program import ROOT
from tests.fixtures import dump

# What DuckDB needs to run the fixture's views. Its sessions are by `k`, and it forgets no key.
MACROS = """
CREATE MACRO hop(source, size, slide) AS TABLE
  SELECT * EXCLUDE (back), time_bucket(slide, epoch_ms(t), 'epoch'::timestamp) - back * slide
    AS window_start
  FROM query_table(source), range((epoch(size) / epoch(slide))::int) r(back);
CREATE MACRO tumble(source, size) AS TABLE FROM hop(source, size, size);
CREATE MACRO session(source, gap) AS TABLE
  WITH marked AS (
    SELECT *, epoch_ms(t) >= lag(epoch_ms(t)) OVER (PARTITION BY k ORDER BY t) + gap AS opens
    FROM query_table(source)),
  numbered AS (SELECT *, count(*) FILTER (opens) OVER (PARTITION BY k ORDER BY t) AS s FROM marked)
  SELECT *, epoch_ms(min(t) OVER w) AS window_start, epoch_ms(max(t) OVER w) + gap AS window_end
  FROM numbered WINDOW w AS (PARTITION BY k, s);
CREATE MACRO deduplicate(source, within, value) AS TABLE
  FROM query_table(source) QUALIFY row_number() OVER (PARTITION BY value ORDER BY t) = 1;
"""
RUNNING = {"totals", "spellings", "best"}


def in_order(rows):
    return sorted(rows, key=lambda row: json.dumps(row, sort_keys=True))


class Fixture:
    """A copy of what a release stored. It needs a broker of its own, for its topics' names."""

    def __init__(self, kafka, folder):
        self.kafka, self.folder, self.lake = kafka, folder, Lake(folder)
        self.env = {"BROKERS": kafka.address, "ON_UNKNOWN_FIELD": "ignore"}
        dump.load(kafka, folder)

    def verb(self, tailrace, *words):
        return tailrace.run(*words, "--json", env=self.env, cwd=self.folder)

    def answers(self, file):
        """DuckDB's rows for each view that has a sink, on the whole input."""
        pipeline = tomllib.loads((self.folder / file).read_text())
        db = duckdb.connect()
        db.execute("CREATE TABLE e (t bigint, k varchar, n bigint);" + MACROS)
        rows = [record.json() for record in self.kafka.read(pipeline["source"]["e"]["topic"])]
        db.executemany("INSERT INTO e VALUES ($t, $k, $n)", rows)
        answers = {}
        for name, view in pipeline["view"].items():
            db.execute(f"CREATE TABLE {name} AS {view['sql']}")
            found = db.execute(f"SELECT to_json(whole) FROM {name} whole").fetchall()
            answers[name] = in_order(json.loads(row) for (row,) in found)
        return {sink["from"]: answers[sink["from"]] for sink in pipeline["sink"].values()}

    def sent(self, topic):
        records = self.kafka.read(topic)
        kept = dump.compacted(records) if topic in RUNNING else records
        return in_order(record.json() for record in kept if record.value)

    def stored(self, table):
        found = self.lake.query(f"SELECT to_json(whole) FROM {table} whole")
        return in_order(json.loads(row) for (row,) in found)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixture")
    shutil.copytree(ROOT / "tests" / "fixtures" / "0.1.0", folder, dirs_exist_ok=True)
    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        yield Fixture(Kafka(broker.address), folder)


def test_every_operator_goes_on_from_its_checkpoints_and_from_a_cut(old, tailrace):
    answers = old.answers("operators.toml")
    assert counts(old.verb(tailrace, "run", "operators.toml", "--drain"))[0] == 9
    assert {view: old.sent(view) for view in answers} == answers

    old.kafka.wait_for_no_members("operators")
    old.verb(tailrace, "cut", "operators.toml", "--restore", 1)
    assert counts(old.verb(tailrace, "run", "operators.toml", "--until-end"))[0] == 15
    assert old.sent("totals") == answers["totals"]


def test_keys_meet_their_state_across_a_repartition(old, tailrace):
    old.verb(tailrace, "run", "shuffled.toml", "--drain")
    answers = old.answers("shuffled.toml")
    assert {table: old.stored(table) for table in answers} == answers
    assert old.sent("spread-sessions") == answers["sessions"]


def test_python_operators_get_their_snapshots_back(old, program):
    program(PYTHON).run(old.folder / "snapshots.py", env=ENV | old.env)
    totals = list(itertools.accumulate(record.json()["n"] for record in old.kafka.read("events")))
    for topic in ("in-bytes", "in-arrow"):
        assert [record.json()["total"] for record in old.kafka.read(topic)] == totals


def test_rejects_are_replayed_once(old, tailrace):
    report = json.loads(old.verb(tailrace, "rejects", "mended.toml", "--replay").stdout)
    assert (report["replayed"], report["superseded"], report["kept"]) == (5, 1, 2)
    assert "moved back" in report["why_kept"][0]["why"]
    # The tombstone of order 6 is refused, since that row came with another key.
    assert counts(old.verb(tailrace, "run", "mended.toml", "--until-end"))[2] == 1
    notes = {4: "in parts" * 150, 5: "late"}
    assert old.stored("orders") == [{"id": n, "note": notes.get(n, "")} for n in range(1, 8)]
    copies = [record for record in old.kafka.read("copies") if record.value]
    assert [record.json()["id"] for record in copies] == [1, 2, 5, 6, 3, 4, 5, 7]
    assert copies[5] == replace(
        copies[5], key=b"4", headers=[("h", b"1")], timestamp=1_700_000_000_004
    )
    assert copies[5].json()["note"] == notes[4]


def test_ingest_finds_its_positions_and_its_last_truncate(old, tailrace):
    flags = [*old.kafka.args, *old.lake.args, "--envelope", "debezium", "--until-end"]
    assert counts(old.verb(tailrace, "ingest", "changes", *flags))[0] == 2
    assert old.lake.query("SELECT id FROM changes ORDER BY id") == [(11,), (12,)]


def test_a_worker_finds_its_connectors(old, tailrace):
    worker = Worker(old.kafka, tailrace, old.folder, group="workers")
    assert worker.call("GET", "/connectors")[1] == ["kept"]
    assert worker.call("GET", "/connectors/kept/config")[1]["topics"] == "events"
    await_task(worker, "kept", "PAUSED")


def says_later(text, place):
    return all(words in text for words in (place, "format version 99", "Run the release that"))


def bumped(data, old, new):
    assert old in data
    return data.replace(old, new, 1)


def test_a_topic_stage_refuses_each_later_version(kafka, tailrace, tmp_path):
    ours = Stateful(kafka, tmp_path, {"v": TOTALS})
    ours.add('[state]\nstore = "state"\n')
    ours.produce([event(0, 1, "a"), Record("not JSON", partition=0)])
    tailrace.run("run", ours, "--until-end")
    kafka.wait_for_no_members(ours.name)
    positions, letters = f"{ours.name}-positions", f"{ours.name}-rejects"
    repartition = f"{ours.name}-v-aggregate-repartition"

    def refuses(place, *words):
        kafka.settle(ours.outputs["v"], positions)
        before = kafka.end_offsets(ours.outputs["v"]), kafka.end_offsets(positions)
        assert says_later(tailrace.run(words[0], ours, *words[1:], exit_code=1).stderr, place)
        assert kafka.end_offsets(ours.outputs["v"]) == before[0]
        # A commit may come before the record does.
        assert place == repartition or kafka.end_offsets(positions) == before[1]
        kafka.wait_for_no_members(ours.name)

    # Each of these is found sooner than the one before it, so none need be undone.
    [letter] = kafka.read(letters)
    headers = [*letter.headers[:-1], ("tailrace.format", "99")]
    kafka.produce(letters, [replace(letter, headers=headers)])
    refuses(letters, "rejects")

    move = next(record for record in reversed(kafka.read(positions)) if b"move/" in record.key)
    later_move = replace(move, value=bumped(move.value, b'"version":1', b'"version":99'))
    kafka.produce(kafka.create_topic(f"{ours.name}-replayed"), [later_move])
    refuses(f"{ours.name}-replayed", "rejects", "--replay")

    kafka.produce(repartition, [b"TRX" + bytes([99, 0, 0, 0, 0])])
    refuses(repartition, "run", "--until-end")

    ours.produce([event(0, 2, "a")])
    store = tmp_path / "state" / ours.name / "topics"
    for path in store.glob("*/*"):
        blob = bumped(path.read_bytes()[:-4], b"TRCP\x01", b"TRCP" + bytes([99]))
        checksum = zlib.crc32(str(path.relative_to(store)).encode() + blob)
        path.write_bytes(blob + struct.pack("<I", checksum))
    refuses("its checkpoint", "run", "--until-end")

    later_state = bumped(move.value, rb"\"version\":1", rb"\"version\":99")
    kafka.produce(positions, [replace(move, value=later_state)])
    refuses("its stored state", "run", "--until-end")
    refuses("its stored state", "offsets", "--reset", "earliest")

    kafka.produce(positions, [later_move])
    refuses(positions, "run", "--until-end")


def test_a_table_stage_refuses_each_later_version(kafka, lake, tailrace, tmp_path):
    ours = Stateful(kafka, tmp_path, {"v": TOTALS}, ("table",), lake, partitions=1)
    ours.produce([event(0, 1, "a")])
    tailrace.run("run", ours, "--until-end")
    kafka.wait_for_no_members(ours.name)
    ours.produce([event(0, 2, "a")])

    def refusal():
        tables = ("tailrace_positions", "ducklake_snapshot")
        before = [lake.sql(f"SELECT * FROM {table}") for table in tables]
        said = tailrace.run("run", ours, "--until-end", exit_code=1).stderr
        assert [lake.sql(f"SELECT * FROM {table}") for table in tables] == before
        return said

    # Only this pipeline reads the value of a cut under its name.
    key = struct.pack(f">hhh{len(ours.name)}sq", 0, 2, len(ours.name), ours.name.encode(), 1)
    tailrace.run("cut", ours)
    kafka.produce("__barrier_state", [Record(struct.pack(">h", 99), key)], partition=0)
    assert says_later(tailrace.run("cut", ours, "--list", exit_code=1).stderr, "__barrier_state")

    lake.sql(
        """UPDATE tailrace_positions SET state = replace(state, '"version":1', '"version":99')"""
    )
    assert says_later(refusal(), "its stored state")
    lake.sql(
        """UPDATE tailrace_positions SET state = replace(state, '"version":99', '"version":1')"""
    )

    dump.write_group(kafka, ours.name, [(ours.topic, 0, 1, "tailrace/99 and more")])
    assert says_later(refusal(), f'group "{ours.name}"')

    lake.sql("UPDATE tailrace_metadata SET format_version = 99")
    assert 'in format "99"' in refusal()


def test_a_worker_refuses_a_later_version(kafka, tailrace, tmp_path):
    worker = Worker(kafka, tailrace, tmp_path)
    log = f"{worker.group}-tailrace-connectors"
    kafka.produce(log, [Record({"format": 99}, "unheard-of/c")])
    for request in (("GET", "/health"), ("DELETE", "/connectors/c")):
        status, reply = worker.call(*request)
        assert status == 500 and says_later(reply["message"], log)
    [settings] = tmp_path.glob("*.properties")
    another = tailrace.run("connect", "--worker", settings, "--http", "127.0.0.1:0", exit_code=1)
    assert says_later(another.stderr, log)
    assert kafka.end_offsets(log) == {0: 1}
