"""`tailrace rejects`: showing what was set aside, and replaying it exactly once."""

import json
import os
import random
import signal

import pyarrow as pa
import pytest
from connect_support import TOLERANT
from lake_support import arrow_stream, on, snapshot
from upsert_support import KEYED, put, rows, tombstone

from testbed.kafka import Record, unique_name
from testbed.waiting import wait_until

SEED = int(os.environ.get("TAILRACE_TEST_SEED", "1"))
BROKEN = 'columns = ["id bigint", "v json", "w bigint"]\non_unknown_field = "reject"'
COMPACTED = {
    "cleanup.policy": "compact",
    "min.compaction.lag.ms": "86400000",
    "max.message.bytes": "2000",
}


def table(name="t", source="s", more=""):
    return f'[sink.{name}]\nfrom = "{source}"\ntable = "{name}"\n{more}\n'


def view(sql, name="v"):
    return f'[view.{name}]\nsql = "{sql}"\n'


def bad(row):
    """The same row with a field that the source refuses until it is mended."""
    return {**row, "extra": 1}


class Job:
    """A pipeline from a new topic. `{out}` in its sections is another."""

    def __init__(self, kafka, lake, tailrace, folder, sections, top="", source=BROKEN, **topic):
        self.kafka, self.tailrace = kafka, tailrace
        self.name, self.out = unique_name("p"), unique_name("out")
        self.topic = topic.pop("topic", None) or kafka.create_topic(**topic)
        self.path = folder / f"{self.name}.toml"
        self.path.write_text(
            f'name = "{self.name}"\n{top}\n[kafka]\nbrokers = "{kafka.address}"\n'
            + (lake.toml if "table =" in sections else "")
            + f'[source.s]\ntopic = "{self.topic}"\nstart = "earliest"\n{source}\n'
            + sections.replace("{out}", self.out)
        )

    def edit(self, old, new):
        text = self.path.read_text()
        assert old in text
        self.path.write_text(text.replace(old, new))
        return self

    def mend(self):
        return self.edit('on_unknown_field = "reject"', "")

    def run(self, *records):
        self.kafka.produce(self.topic, records)
        self.tailrace.run("run", self.path, "--until-end")
        for group in (self.name, f"{self.name}-tables"):
            self.kafka.wait_for_no_members(group)
        return self

    def verb(self, *flags, verb="rejects", **options):
        return self.tailrace.run(verb, self.path, *flags, **options)

    def shown(self, *flags):
        return json.loads(self.verb("--json", *flags).stdout)

    def counts(self):
        stages = self.shown()["stages"]
        return {(g["node"], g["reason"]): g["count"] for one in stages for g in one["reasons"]}

    def replay(self):
        """Returns how many were replayed, superseded and kept. `why` has the reasons for that."""
        report = json.loads(self.verb("--replay", "--json").stdout)
        self.why = " | ".join(each["why"] for each in report["why_kept"])
        return report["replayed"], report["superseded"], report["kept"]

    def output(self):
        return self.kafka.read(self.out)


TOPIC = '[sink.k]\nfrom = "s"\ntopic = "{out}"\n'


@pytest.fixture
def job(kafka, lake, tailrace, tmp_path):
    return lambda *words, **more: Job(kafka, lake, tailrace, tmp_path, *words, **more)


def test_it_counts_by_reason_and_shows_contents_as_text(job):
    ours = job(table() + TOPIC)
    assert ours.shown()["count"] == 0
    assert ours.replay() == (0, 0, 0)
    hostile = "\x1b]0;title\x07\x9b2J\r<b>"
    first = Record(b"\xff\x1b[2J", key=hostile, headers=[("h", b"\xfe")], timestamp=1234)
    ours.run(first, *({"id": "word", "v": n} for n in range(5)), {"id": 1, hostile: 1}, {"id": 2})
    job(table("other")).run("another pipeline's")

    shown = ours.shown("-n", "2")
    assert shown["count"] == 14
    in_table, in_topic = shown["stages"]
    assert (in_table["table"], in_topic["topic"]) == ("tailrace_rejects", f"{ours.name}-rejects")
    assert in_table["reasons"] == in_topic["reasons"]
    groups = {group["reason"]: group for group in in_table["reasons"]}
    assert [(name, g["count"], len(g["samples"])) for name, g in groups.items()] == [
        ("mismatch", 5, 2),
        ("malformed", 1, 1),
        ("unknown_field", 1, 1),
    ]
    [sample] = groups["malformed"]["samples"]
    assert sample.pop("detail")
    assert sample == {
        "topic": ours.topic,
        "partition": 0,
        "offset": 0,
        "timestamp": 1234,
        "key": hostile,
        "headers": [{"key": "h", "value_base64": "/g=="}],
        "value_base64": "/xtbMko=",
        "reason": "malformed",
    }
    text = ours.verb().stdout
    assert '7 rejects in table "tailrace_rejects"' in text
    assert r'value  "\xff\x1b[2J"' in text
    for printed in (text, ours.verb("--json").stdout, ours.verb("--replay").stdout):
        assert printed.replace("\n", "").isprintable()


def test_a_killed_replay_gives_the_table_of_a_run_that_never_broke(job, lake, tailrace):
    rng = random.Random(SEED)
    records = [
        Record(
            (bad if rng.random() < 0.7 else dict)({"id": n % 50, "v": [rng.random()]}),
            key=rng.choice([None, "", str(n)]),
            headers=[("h", None), ("h", str(n))][: n % 3],
            timestamp=1000 + n,
            partition=n % 3,
        )
        for n in range(1500)
    ]
    ours = job(table(more="metadata = true"), "commit_rows = 10", partitions=3)
    ours.edit("commit_rows", "#commit_rows").run(*records, "never JSON").mend()
    job(table("whole", more="metadata = true"), topic=ours.topic).mend().run()
    ours.edit("#commit_rows", "commit_rows")
    for number in (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM):
        goal = snapshot(lake) + rng.randint(2, 5)
        replay = tailrace.start("rejects", ours.path, "--replay")
        wait_until(
            lambda: snapshot(lake) >= goal or replay.returncode is not None,  # noqa: B023
            "a commit",
            interval=0.002,
        )
        replay.signal(number)
        replay.wait(exit_code=0 if number == signal.SIGTERM else None)
    ours.edit("commit_rows = 10", "commit_rows = 100")
    rivals = [tailrace.start("rejects", ours.path, "--replay") for _ in range(2)]
    for rival in rivals:
        assert rival.wait(None).returncode == 0 or "another replay" in rival.stderr
    assert ours.replay()[1:] == (0, 1)
    assert rows(lake) == rows(lake, table="whole")
    assert len(rows(lake)) == 1500
    assert ours.counts() == {("s", "malformed"): 1}
    assert ours.replay() == (0, 0, 1)


def test_a_killed_replay_of_a_topic_writes_each_record_once(job, kafka, tailrace):
    shared = kafka.create_topic(config={"max.message.bytes": "2000"})
    top = f'rejects_to = "{shared}"\ncommit_every = "1ms"\n#commit_rows'
    ours = job(TOPIC, top)
    records = [
        Record(bad({"id": n, "v": "x" * (5000 if n % 20 == 0 else 1)}), str(n), [("h", "1")], 1 + n)
        for n in range(200)
    ]
    kafka.create_topic(ours.out)
    job(TOPIC, top, topic=ours.topic).run(*records[:100], "never JSON", *records[100:])
    ours.run().mend()
    ours.edit("#commit_rows", "commit_rows = 3")
    for _ in range(2):
        goal = kafka.end_offsets(ours.out)[0] + 10
        replay = tailrace.start("rejects", ours.path, "--replay")
        wait_until(
            lambda: kafka.end_offsets(ours.out)[0] >= goal or replay.returncode is not None,  # noqa: B023
            "some output",
            interval=0.002,
        )
        replay.kill()
    ours.edit("commit_rows = 3", "").replay()
    assert ours.replay() == (0, 0, 1)
    assert [(r.json()["v"], r.key, r.headers, r.timestamp) for r in ours.output()] == [
        (r.value["v"], r.key.encode(), [("h", b"1")], r.timestamp) for r in records
    ]
    assert ours.counts() == {("s", "malformed"): 1}


def test_a_record_goes_only_where_it_has_not_been(job, lake, tailrace):
    strict = view("SELECT id, w::UTINYINT AS small FROM s")
    both = view("SELECT id FROM s UNION ALL SELECT id FROM v", "u")
    sinks = table("raw") + table("s") + table("cast", "v") + table("twice", "u")
    lake.query("CREATE TABLE s (id BIGINT NOT NULL)")
    ours = job(strict + both + sinks, 'commit_every = "100ms"')
    ours.run({"id": 1, "w": 300}, {"w": 2}, bad({"id": 3, "w": 400}))
    before = {("v", "operator_failed"): 1, ("sink.s", "missing_value"): 1}
    assert ours.counts() == before | {("s", "unknown_field"): 1}
    assert ours.mend().replay() == (0, 0, 3)
    assert ours.counts() == before | {("v", "operator_failed"): 2}

    lake.query("ALTER TABLE s ALTER id DROP NOT NULL")
    running = tailrace.start("run", ours.edit("w::UTINYINT", "(w % 256)::UTINYINT").path)
    wait_until(lambda: ours.kafka.members(ours.name), "the pipeline to run")
    assert ours.replay() == (3, 0, 0)
    running.stop()
    for name in ("raw", "s", "cast"):
        assert rows(lake, "id", name) == [(1,), (3,), (None,)]
    assert rows(lake, "id", "twice") == [(1,), (1,), (3,), (3,), (None,), (None,)]
    lake.query("DROP TABLE tailrace_rejects")
    assert ours.run("not JSON").counts() == {("s", "malformed"): 1}
    ours.edit("source.s", "source.x").edit("FROM s", "FROM x").edit('from = "s"', 'from = "x"')
    assert ours.edit(table("s", "x"), "").replay() == (0, 0, 1)
    assert 'no longer has the node "s"' in ours.why


def test_what_was_partly_written_or_meets_state_is_kept(job, lake):
    batches = [arrow_stream(pa.table({"n": values})) for values in ([1, 300], [400, 500])]
    ours = job(
        view("SELECT n::UTINYINT AS n FROM s") + table(source="v"), source='format = "arrow"'
    )
    ours.run(*batches).edit("n::UTINYINT AS n FROM s", "(n // 100)::UTINYINT AS n FROM s")
    assert ours.replay() == (1, 0, 1)
    assert "some of them have been written" in ours.why
    assert rows(lake) == [(1,), (4,), (5,)]

    ours = job(view("SELECT id, count(*) AS c FROM s GROUP BY id") + table("raw") + table("c", "v"))
    ours.run({"id": 1}, bad({"id": 1})).mend()
    for _ in range(2):
        assert ours.replay() == (0, 0, 1)
        assert "state has moved on" in ours.why
    assert (rows(lake, "id", "raw"), rows(lake, table="c")) == ([(1,), (1,)], [(1, 1)])


def test_a_filter_does_not_hide_that_other_rows_were_written(job, lake):
    lake.query("CREATE TABLE t (n BIGINT NOT NULL)")
    ours = job(view("SELECT n FROM s") + table(source="v"), source='format = "arrow"')
    ours.run(arrow_stream(pa.table({"n": [1, None]}))).edit("FROM s", "FROM s WHERE n NOTNULL")
    assert (ours.replay(), rows(lake)) == ((0, 0, 1), [(1,)])


def test_what_a_reset_reads_again_is_not_replayed_too(job, kafka, lake):
    ours = job(table() + TOPIC).run(bad({"id": 1}), {"id": 2}, bad({"id": 3})).mend()
    kafka.delete_records(ours.topic, 1)
    lake.query("DROP TABLE t")
    assert "it has been dropped" in ours.verb("--replay", exit_code=1).stderr
    ours.verb("--reset", "earliest", verb="offsets")
    assert ours.run().replay() == (2, 0, 2)
    assert "moved back" in ours.why
    assert rows(lake, "id") == [(1,), (2,), (3,)]
    assert [record.json()["id"] for record in ours.output()] == [2, 2, 3, 1]


@pytest.mark.parametrize("more", ["", 'order_by = "w"'], ids=["latest", "order_by"])
def test_a_replay_never_undoes_a_later_upsert_or_delete(job, lake, more):
    rng = random.Random(SEED)
    records = []
    for n in range(600):
        key = rng.randrange(150)
        row = (bad if rng.random() < 0.4 else dict)({"id": key, "v": n, "w": rng.randrange(4)})
        at = {"partition": key % 3}
        records.append(tombstone(str(key), **at) if rng.random() < 0.15 else put(row, **at))
    ours = job(table(more=f"{KEYED}\n{more}") + table("log"), partitions=3).run(*records).mend()
    job(table("whole", more=f"{KEYED}\n{more}") + table("all"), topic=ours.topic).mend().run()
    assert rows(lake) != rows(lake, table="whole")
    assert ours.replay()[2] == 0
    assert rows(lake) == rows(lake, table="whole"), f"seed {SEED}"
    assert rows(lake, table="log") == rows(lake, table="all")


def test_where_it_cannot_tell_the_record_stays(job, kafka, lake):
    def replayed(ours, name):
        return ours.mend().replay(), rows(lake, "id, w", name)

    first = [put(bad({"id": key, "w": 1}), partition=0) for key in (1, 2, 3)]
    ours = job(table("a", more=KEYED), partitions=2)
    twice = [put(bad({"id": 4, "w": partition}), partition=partition) for partition in (0, 1)]
    ours.run(
        *first, *twice, put({"id": 1, "w": 2}, partition=1), put({"id": 2, "w": 2}, partition=0)
    )
    assert replayed(ours, "a") == ((1, 1, 3), [(1, 2), (2, 2), (3, 1)])
    assert "another partition" in ours.why

    ours = job(table("b", more=KEYED)).run(*first, tombstone("1"), put({"id": 3, "w": 2}))
    kafka.delete_records(ours.topic, 4)
    assert replayed(ours, "b") == ((0, 1, 2), [(3, 2)])
    assert "no longer has all the records" in ours.why

    ours = job(table("c", more=f'{KEYED}\non_absent = "keep"'))
    ours.run(put({"id": 3, "w": 0}), *first, put({"id": 1, "v": 2}), put({"id": 2, "w": 2}))
    assert replayed(ours, "c") == ((1, 1, 1), [(1, None), (2, 2), (3, 1)])
    assert "cannot be merged" in ours.why

    ours = job(table("d", more=KEYED)).run(*first, put({"id": 1, "v": 1}))
    ours.edit('"w bigint"', '"w bigint not null"')
    assert replayed(ours, "d") == ((2, 0, 1), [(1, None), (2, 1), (3, 1)])
    assert "cannot be read" in ours.why


@on("sqlite", "postgres")
def test_another_writers_change_is_not_undone(job, lake):
    ours = job(table(more=KEYED) + table("log"))
    ours.run(put({"id": 1, "w": 0}), put(bad({"id": 1, "w": 1}))).mend()
    if lake.kind == "postgres":
        job(table(more=KEYED)).run(tombstone("1"))
    else:
        lake.query("DELETE FROM t")
    for _ in range(2):
        assert ours.replay() == (0, 0, 1)
        assert "something else has changed its table" in ours.why
    assert (rows(lake), rows(lake, "w", "log")) == ([], [(0,), (1,)])


def test_upkeep_is_no_other_writer_but_expiry_hides_them(job, lake, tailrace):
    ours = job(table(more=KEYED)).run(put({"id": 0}), put(bad({"id": 1})))
    ours.run(put({"id": 2}), put({"id": 3, "w": 0.5}))
    tailrace.run("lake", "compact", *lake.args)
    assert ours.mend().replay() == (1, 0, 1)
    tailrace.run("lake", "widen", "t", "w", "double", *lake.args)
    tailrace.run("lake", "expire", "--keep-snapshots", "1ms", *lake.args)
    assert ours.edit("w bigint", "w double").replay() == (0, 0, 1)
    assert "expired" in ours.why


def test_a_change_stream_keeps_its_later_deletes_and_truncates(job, lake):
    def event(op, lsn, key=None, **after):
        row = {"id": key, **after} if op in "cu" else None
        value = {"after": row, "source": {"lsn": lsn}, "op": op}
        return Record(value, key=key and {"id": key})

    ours = job(table(), source=f'{BROKEN}\nenvelope = "debezium"')
    events = [("c", 1), ("t", None), ("c", 2), ("c", 3), ("d", 2)]
    ours.run(*(event(op, lsn, key, extra=1) for lsn, (op, key) in enumerate(events, 1)))
    assert ours.mend().replay() == (1, 2, 0)
    assert rows(lake, "id") == [(3,)]


def test_a_compacted_topic_keeps_its_later_values_and_needs_the_pipeline_stopped(job, kafka):
    ours = job(TOPIC)
    kafka.create_topic(ours.out, config=COMPACTED)
    ours.run(
        *(put(bad({"id": key})) for key in (1, 2, 3)),
        put({"id": 1}),
        tombstone("2"),
        put(bad({"id": 3, "v": "x" * 3000})),
    ).mend()
    running = ours.tailrace.start("run", ours.path)
    kafka.produce(ours.topic, [put({"id": 4})])
    wait_until(lambda: kafka.group_offsets(ours.name, ours.topic) == {0: 7}, "a commit")
    assert "Stop every copy" in ours.verb("--replay", exit_code=1).stderr
    running.stop()
    kafka.wait_for_no_members(ours.name)
    assert ours.replay() == (1, 2, 1)
    assert ours.counts() == {("k", "too_large"): 1}
    assert [record.key for record in ours.output()] == [b"1", b"2", b"4", b"3"]


def test_a_reject_of_a_later_round_supersedes_nothing_until_it_is_written(job, kafka):
    ours = job(TOPIC)
    kafka.create_topic(ours.out, config=COMPACTED)
    kafka.produce(ours.topic, [put(bad({"id": 1}))])
    kafka.produce(ours.topic, ["x" * 900_000] * 150, config={"compression.type": "lz4"})
    ours.run(put(bad({"id": 1, "v": "x" * 3000}))).mend()
    assert ours.replay() == (0, 0, 152)
    assert "a later record for its key is a reject too" in ours.why


def test_an_open_transaction_hides_no_letter_of_a_stopped_pipeline(job, kafka, tailrace):
    ours = job(TOPIC)
    letters = kafka.create_topic(f"{ours.name}-rejects")
    with kafka.transaction(commit=False) as dead_copy:
        dead_copy.produce(letters, ["never committed"])
        ours.run("not JSON")
        showing = tailrace.start("rejects", ours.path, "--json")
        with pytest.raises(TimeoutError):
            showing.wait(timeout=1)
    assert json.loads(showing.wait().stdout)["count"] == 1


def test_a_connectors_table_is_replayed_and_its_topic_only_shown(sink):
    cast = {"transforms": "c", "transforms.c.spec": "n:int32"}
    cast["transforms.c.type"] = "org.apache.kafka.connect.transforms.Cast$Value"
    ours = sink(TOLERANT, cast)
    ours.run({"n": "one"})
    ours.set({"transforms.c.spec": "n:string"}).verb("rejects", "--replay")
    assert ours.rows() == [("one",)]

    dead = "errors.deadletterqueue."
    ours.set({f"{dead}topic.name": unique_name("dead")}).run("bare")
    ours.set({f"{dead}context.headers.enable": "true"}).run("explained")
    [stage] = json.loads(ours.verb("rejects", "--json").stdout)["stages"]
    assert {group["reason"]: group["samples"][0]["value"] for group in stage["reasons"]} == {
        "unknown": "bare",
        "value_converter": "explained",
    }
    assert "cannot be replayed" in ours.verb("rejects", "--replay", exit_code=2).stderr
