"""State, event time and repartitions, through the binary and real Kafka."""

import functools
import json
import time

import pytest
from cli_support import counts, least_limit
from state_support import TOTALS, WINDOWS, Stateful, answers, event

LOCAL = 'partitioned_by = ["k"]'


@pytest.fixture
def stateful(kafka, tmp_path):
    return functools.partial(Stateful, kafka, tmp_path)


def internal_topics(tailrace, pipeline):
    names = json.loads(tailrace.run("check", pipeline, "--json").stdout)["internal_topics"]
    return [name.removeprefix(f"{pipeline.name}-") for name in names]


def repartition_of(kafka, pipeline):
    [topic] = [t for t in kafka.topics() if pipeline.name in t and t.endswith("-repartition")]
    return topic


def test_windows_stay_open_across_runs_until_a_drain(tailrace, stateful, kafka, lake):
    pipeline = stateful({"v": WINDOWS}, ("topic", "table"), lake)
    late, timeless = event(0, 3, "a", 100), event(1, 0, "a", 100)
    timeless.value["t"] = None
    pipeline.produce([event(0, 1, "a"), event(1, 2, "a", 2), event(0, 12, "b"), late, timeless])
    first = tailrace.run("run", pipeline, "--until-end", "--json")
    assert counts(first) == (5, 0, 2)
    assert f'"{pipeline.topic}" partition 1 holds the watermark' in first.stderr
    assert pipeline.rejects() == [("late", 0, 2, late.value), ("bad_time", 1, 1, timeless.value)]

    # Partition 0 has nothing more to say, and the only key goes to one internal partition.
    pipeline.produce([event(1, 4, "a", 4), event(1, 25, "b", 8)])
    assert counts(tailrace.run("run", pipeline, "--until-end", "--json")) == (2, 2, 0)
    assert pipeline.sent("v") == pipeline.stored("v") == [(0, "a", 3, 7)]

    tailrace.run("run", pipeline, "--drain")
    pipeline.produce([event(0, 29, "b"), event(0, 30, "b", 16)])
    assert counts(tailrace.run("run", pipeline, "--drain", "--json")) == (2, 2, 1)
    want = [(0, "a", 3, 7), (10000, "b", 1, 1), (20000, "b", 1, 8), (30000, "b", 1, 16)]
    assert pipeline.sent("v") == pipeline.stored("v") == want

    topic = repartition_of(kafka, pipeline)
    assert kafka.settings(topic)["retention.ms"] == "-1"
    assert kafka.read(topic) == []  # It was trimmed to what its reader has committed.


@pytest.mark.parametrize("source", ["", LOCAL])
def test_totals_are_upserted_and_deleted_by_their_group(tailrace, stateful, lake, source):
    views = {"v": TOTALS + " HAVING count(*) < 3", "everything": "SELECT count(*) AS c FROM s"}
    pipeline = stateful(views, ("topic", "table"), lake, source=source)
    pipeline.produce([event(0, 0, key) for key in (None, "", "null", "gone", "gone", "\0")])
    tailrace.run("run", pipeline, "--until-end")
    pipeline.produce([event(0, 0, None, 4), event(0, 0, "gone")])
    tailrace.run("run", pipeline, "--until-end")
    want = sorted([(None, 2, 5), ("", 1, 1), ("null", 1, 1), ("\0", 1, 1)], key=str)
    assert pipeline.latest("v") == pipeline.stored("v") == want
    assert pipeline.latest("everything") == pipeline.stored("everything") == [(8,)]
    assert all(record.key is not None for record in pipeline.records(pipeline.outputs["v"]))


def test_only_rows_that_may_not_meet_are_repartitioned(tailrace, stateful):
    plain = ["positions", "rejects", "state"]
    assert internal_topics(tailrace, stateful({"v": WINDOWS}, source=LOCAL)) == plain
    assert internal_topics(tailrace, stateful({"v": WINDOWS}, partitions=1)) == plain
    for source in ("", 'partitioned_by = ["n"]'):
        *others, last = internal_topics(tailrace, stateful({"v": WINDOWS}, source=source))
        assert others == plain
        assert last.endswith("-repartition")


@pytest.mark.parametrize(("partitions", "source", "code"), [(2, LOCAL, 1), (1, "", 2), (2, "", 0)])
def test_a_topic_that_grows_stops_a_stage_unless_it_repartitions(
    tailrace, stateful, kafka, partitions, source, code
):
    pipeline = stateful({"v": TOTALS}, partitions=partitions, source=source)
    pipeline.produce([event(0, 0, "a")])
    tailrace.run("run", pipeline, "--until-end")
    kafka.grow_topic(pipeline.topic, 3)
    pipeline.produce([event(2, 0, "a")])
    process = tailrace.run("run", pipeline, "--until-end", exit_code=code)
    assert ("--drop-state" in process.stderr) == (code != 0)
    assert pipeline.latest("v") == [("a", 1, 1) if code else ("a", 2, 2)]


def test_only_a_stateless_edit_resumes_until_the_state_is_dropped(tailrace, stateful, lake):
    pipeline = stateful({"v": TOTALS}, ("table",), lake)
    pipeline.produce([event(0, 0, "a", 5), event(1, 0, "a", 7)])
    tailrace.run("run", pipeline, "--until-end")
    pipeline.edit("FROM s", "FROM s WHERE n > 0")
    pipeline.produce([event(0, 0, "a", -1), event(1, 0, "a", 1)])
    tailrace.run("run", pipeline, "--until-end")
    assert pipeline.stored("v") == [("a", 3, 13)]

    pipeline.produce([event(0, 0, "a", 2), event(0, 0, "a", 3)])
    for old, new in (("sum(n)", "max(n)"), ("max_delay", LOCAL + "\nmax_delay")):
        pipeline.edit(old, new)
        refusal = tailrace.run("run", pipeline, "--until-end", exit_code=2).stderr
        assert '"v' in refusal
        assert "--drop-state" in refusal
    assert (
        "--drop-state"
        in tailrace.run("offsets", pipeline, "--reset", "earliest", exit_code=2).stderr
    )

    # The table's stage now reads the source itself, from where the other stage had got to.
    tailrace.run("offsets", pipeline, "--drop-state")
    assert counts(tailrace.run("run", pipeline, "--until-end", "--json"))[0] == 2
    assert pipeline.stored("v") == [("a", 2, 3)]


def test_only_the_topics_that_a_source_reads_hold_its_watermark(tailrace, stateful, kafka):
    pipeline = stateful({"v": WINDOWS}, partitions=1)
    other = kafka.create_topic(f"{pipeline.name}-other")
    # That matches the pipeline's internal topics too.
    both = f'topic_pattern = "{pipeline.topic}|{pipeline.name}.*"'
    pipeline.edit(f'topic = "{pipeline.topic}"', both)
    pipeline.produce([event(0, seconds, "a") for seconds in (1, 11, 21)])
    kafka.produce(other, [event(0, 12, "a")])
    tailrace.run("run", pipeline, "--until-end")
    assert pipeline.sent("v") == [(0, "a", 1, 1)]
    pipeline.edit(both, f'topic = "{pipeline.topic}"')
    pipeline.produce([event(0, 22, "a")])
    tailrace.run("run", pipeline, "--until-end")
    assert pipeline.sent("v") == [(0, "a", 1, 1), (10000, "a", 2, 2)]


def test_a_missing_or_damaged_checkpoint_stops_the_stage(tailrace, stateful, tmp_path):
    pipeline = stateful({"v": TOTALS}, partitions=1)
    pipeline.add('[state]\nstore = "checkpoints"\n')
    pipeline.produce([event(0, 0, "a")])
    tailrace.run("run", pipeline, "--until-end")
    [blob] = [path for path in (tmp_path / "checkpoints").rglob("*") if path.is_file()]
    good = blob.read_bytes()
    pipeline.produce([event(0, 0, "a")])

    blob.write_bytes(good[:-40] + bytes([good[-40] ^ 1]) + good[-39:])
    assert "is damaged" in tailrace.run("run", pipeline, "--until-end", exit_code=1).stderr
    blob.unlink()
    assert "is missing" in tailrace.run("run", pipeline, "--until-end", exit_code=1).stderr

    # A dead process's checkpoint, which no commit names.
    orphan = blob.with_name("0123456789abcdef-00000000")
    for path in (blob, orphan):
        path.write_bytes(good)
    tailrace.run("run", pipeline, "--until-end")
    assert pipeline.latest("v") == [("a", 2, 2)]
    assert not orphan.exists()

    tailrace.run("offsets", pipeline, "--drop-state")
    assert list(blob.parent.iterdir()) == []


def test_a_deleted_state_topic_stops_the_stage(tailrace, stateful, kafka):
    pipeline = stateful({"v": TOTALS}, partitions=1)
    pipeline.produce([event(0, 0, "a")])
    tailrace.run("run", pipeline, "--until-end")
    kafka.delete_topic(f"{pipeline.name}-state")
    pipeline.produce([event(0, 0, "a")])
    assert "is missing" in tailrace.run("run", pipeline, "--until-end", exit_code=1).stderr


@pytest.mark.parametrize("lake", ["postgres+s3"], indirect=True)
def test_checkpoints_in_a_bucket_commit_with_a_table(tailrace, stateful, lake):
    pipeline = stateful({"v": TOTALS}, ("table",), lake, source=LOCAL)
    pipeline.add(f'[state]\nstore = "{lake.data.rstrip("/")}-state"\n')
    for _ in range(2):
        pipeline.produce([event(0, 0, "a"), event(1, 0, "b", 2)])
        tailrace.run("run", pipeline, "--until-end")
    assert pipeline.stored("v") == [("a", 2, 2), ("b", 2, 4)]


def test_large_state_is_chunked_and_stops_at_the_memory_limit(tailrace, stateful):
    sql = "SELECT k, count(*) AS c FROM (SELECT repeat(k, n) AS k FROM s) GROUP BY k HAVING c > 1"
    pipeline = stateful({"big": sql})
    pipeline.produce([event(at % 2, 0, f"{at:05}", 2000) for at in range(4000)])
    command = ("run", pipeline, "--until-end")
    refusal = tailrace.run(*command, least_limit(tailrace, *command), exit_code=1)
    assert '"big' in refusal.stderr
    assert "--memory-limit" in refusal.stderr

    tailrace.run("run", pipeline, "--until-end")
    # The second is past any record's size, so cannot cross the repartition.
    pipeline.produce([event(0, 0, "01999", 2000), event(0, 0, "123456789", 1_000_000)])
    summary = json.loads(tailrace.run("run", pipeline, "--until-end", "--json").stdout)
    assert summary["state_bytes"] > 20_000_000
    assert summary["rejected_by_reason"] == {"too_large": 1}
    assert pipeline.latest("big") == [("01999" * 2000, 2)]


def test_an_empty_partition_is_named_and_then_counts_as_idle(tailrace, stateful, wait_until):
    pipeline = stateful({"v": WINDOWS})
    pipeline.produce([event(0, seconds, "a") for seconds in (0, 300, 600)])
    process = tailrace.start("run", pipeline)
    process.wait_for_output(f'"{pipeline.topic}" partition 1 holds the watermark back')
    assert "no record with a valid time" in process.stderr
    process.stop()
    assert pipeline.sent("v") == []

    pipeline.edit('idle_after = "1h"', 'idle_after = "1s"')
    process = tailrace.start("run", pipeline)
    want = [(0, "a", 1, 1), (300000, "a", 1, 1)]
    wait_until(lambda: pipeline.sent("v") == want, "windows to close")
    process.stop()
    pipeline.produce([event(1, 5, "a")])
    assert counts(tailrace.run("run", pipeline, "--until-end", "--json")) == (1, 0, 1)
    assert pipeline.rejects() == [("late", 1, 0, event(1, 5, "a").value)]


def test_a_partition_with_unread_records_is_not_idle(tailrace, stateful, kafka, wait_until):
    pipeline = stateful({"v": WINDOWS}, source='idle_after = "1s"')
    ahead = [event(0, seconds, "a") for seconds in (0, 100)]
    hidden, unfetched = event(1, 1, "a"), event(1, 101, "a")
    with kafka.transaction() as writer:
        writer.produce(pipeline.topic, [hidden])
        pipeline.produce(ahead)
        process = tailrace.start("run", pipeline)
        process.wait_for_output("an open transaction")
    wait_until(lambda: pipeline.sent("v"), "the first window")

    process.freeze()
    pipeline.produce([unfetched, event(0, 200, "a")])
    time.sleep(1.2)  # Longer than idle_after.
    process.thaw()
    wait_until(lambda: len(pipeline.sent("v")) == 2, "the second window")
    process.stop()
    assert pipeline.sent("v") == [(0, "a", 2, 2), (100000, "a", 2, 2)]
    assert pipeline.rejects() == []


def test_a_partition_that_runs_ahead_waits_for_the_others(tailrace, stateful):
    """Partition 0 covers ten times as much time with each record, and its groups are wide."""
    sql = (
        "SELECT window_start, k, count(*) AS c FROM tumble(wide, INTERVAL 10 SECONDS) "
        "GROUP BY ALL HAVING c > 1"
    )
    pipeline = stateful({"v": sql})
    pipeline.add('[view.wide]\nsql = "SELECT repeat(k, n) AS k FROM s"\n')
    rows = 200_000
    pipeline.produce(event(0, at / 100, f"{at:06}", 60) for at in range(rows))
    pipeline.produce(event(1, at / 1000 if at < rows else at / 100, "b") for at in range(rows + 1))
    # All of partition 0 would take 72 MB; this limit leaves state 48 MiB.
    command = ("run", pipeline, "--drain", "--json")
    process = tailrace.run(*command, least_limit(tailrace, *command, more_mib=64))
    assert counts(process) == (2 * rows + 1, 20, 0)


def test_a_lost_group_and_a_dead_transaction_do_not_lose_state(tailrace, stateful, kafka):
    pipeline = stateful({"v": TOTALS}, partitions=1)
    records = [event(0, 0, "a")] * 9
    pipeline.produce(records[:1])
    tailrace.run("run", pipeline, "--until-end")
    kafka.delete_group(pipeline.name)
    with kafka.transaction(commit=False) as dead:
        dead.produce(pipeline.outputs["v"], ["never"])
        for part in (records[1:8], records[8:]):
            pipeline.produce(part)
            tailrace.run("run", pipeline, "--until-end")
    assert pipeline.latest("v") == answers(records)[1]


@pytest.mark.parametrize(
    ("old", "new", "want"),
    [
        ('max_delay = "0s"', "", "max_delay"),
        ('time = "t"', 'time = "tt"', 'Did you mean "t"'),
        ('time = "t"', 'time = "k"', "Declare it as a timestamp"),
        ('time = "t"', 'time = "t"\npartitioned_by = ["kk"]', 'partitioned_by "kk"'),
        ("[source.s]", "[state]\nkeep_cuts = 0\n[source.s]", "from 1 to"),
        ("[source.s]", '[state]\nstore = "ftp://x"\n[source.s]', "state.store"),
        (WINDOWS, "SELECT count(*) AS c FROM s GROUP BY k", "the whole group"),
    ],
)
def test_what_cannot_work_is_refused_before_reading(tailrace, stateful, old, new, want):
    pipeline = stateful({"v": WINDOWS})
    pipeline.edit(old, new)
    assert want in tailrace.run("check", pipeline, exit_code=2).stderr


def test_columns_must_be_declared_or_inferred_before_state_is_kept(tailrace, stateful):
    pipeline = stateful({"v": TOTALS})
    pipeline.edit('columns = ["t bigint", "k varchar", "n bigint"]', "")
    assert "Declare them" in tailrace.run("run", pipeline, "--until-end", exit_code=2).stderr
    pipeline.produce([event(0, 0, "a"), event(1, 0, "a")])
    tailrace.run("run", pipeline, "--until-end")
    assert pipeline.latest("v") == [("a", 2, 2)]


@pytest.mark.parametrize("size", ["12", "1.5XB", "-1GiB", "nan"])
def test_a_memory_limit_must_be_a_size(tailrace, size):
    assert "512MiB" in tailrace.run("run", "x.toml", f"--memory-limit={size}", exit_code=2).stderr


def test_a_preview_closes_its_windows(tailrace, stateful):
    pipeline = stateful({"v": WINDOWS})
    pipeline.produce([event(0, 1, "a", 40), event(1, 2, "a", 2)])
    assert "42" in tailrace.run("preview", pipeline).stdout
