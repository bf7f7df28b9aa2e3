"""Barrier cuts and `tailrace cut`."""

import functools
import json
import operator
import struct
import time

import pytest
from state_support import TOTALS, WINDOWS, Stateful, event

from testbed.kafka import Record
from testbed.waiting import repeating

LOCAL = 'partitioned_by = ["k"]'
JOIN = (
    "SELECT a.k, a.n AS first, b.n AS second FROM s a JOIN s b "
    "ON a.k = b.k AND b.t BETWEEN a.t AND a.t + 15000 AND a.n < b.n"
)
TOPIC = "__barrier_state"


@pytest.fixture
def stateful(kafka, tmp_path):
    return functools.partial(Stateful, kafka, tmp_path)


def both(seconds, n):
    return [event(0, seconds, "a", n), event(1, seconds, "b", n)]


def cut(tailrace, pipeline, *flags):
    return json.loads(tailrace.run("cut", pipeline, *flags, "--json").stdout)


def kept(tailrace, pipeline):
    return [each["epoch"] for each in cut(tailrace, pipeline, "--list")["cuts"] if each["kept"]]


def text(value):
    return struct.pack(">h", len(value)) + value.encode()


def barrier_record(kind, group, epoch, value):
    return Record(value, struct.pack(">hh", 0, kind) + text(group) + struct.pack(">q", epoch))


def cut_value(topic, markers, status=0):
    offsets = b"".join(struct.pack(">iq", *marker) for marker in enumerate(markers))
    head = struct.pack(">hqqbi", 0, 1000, 1001, status, 1)
    return head + text(topic) + struct.pack(">i", len(markers)) + offsets + struct.pack(">i", 0)


def test_a_window_and_a_join_give_the_same_results_again_from_a_cut(tailrace, stateful, wait_until):
    pipeline = stateful({"w": WINDOWS, "j": JOIN}, source=LOCAL)
    pipeline.produce(both(1, 1) + both(12, 2))
    process = tailrace.start("run", pipeline)
    wait_until(lambda: len(pipeline.sent("w")) == 2, "the first windows")
    # A runner that is caught up must not pass the marker before it is published.
    made = cut(tailrace, pipeline)
    assert (made["epoch"], made["kept"]) == (1, True)
    assert [marker["offset"] for marker in made["markers"]] == [2, 2]
    assert "running" in tailrace.run("cut", pipeline, "--restore", 1, exit_code=1).stderr
    process.stop()
    before = {view: pipeline.sent(view) for view in "wj"}

    pipeline.produce(both(14, 4) + both(25, 8))
    tailrace.run("run", pipeline, "--drain")
    after = {view: [row for row in pipeline.sent(view) if row not in before[view]] for view in "wj"}
    assert (10000, "a", 2, 6) in after["w"]
    assert ("b", 1, 4) in after["j"]

    assert "will repeat" in tailrace.run("cut", pipeline, "--restore", "latest").stderr
    tailrace.run("run", pipeline, "--drain")
    for view in "wj":
        assert pipeline.sent(view) == sorted(before[view] + 2 * after[view])


def test_two_copies_keep_their_state_at_one_cut(tailrace, stateful, kafka, wait_until):
    pipeline = stateful({"v": TOTALS}, source=LOCAL)
    copies = [tailrace.start("run", pipeline) for _ in range(2)]

    def shares():
        return [len(member.assignment.topic_partitions) for member in kafka.members(pipeline.name)]

    def counts():
        return [count for _, count, _ in pipeline.latest("v")]

    wait_until(lambda: shares() == [1, 1], "a partition for each copy")
    with repeating(lambda: pipeline.produce([*both(0, 1), event(1, 0, "b")]), every_s=0.02):
        wait_until(lambda: len(counts()) == 2, "a total from each copy")
        a, b = (marker["offset"] for marker in cut(tailrace, pipeline)["markers"])
        wait_until(lambda: all(map(operator.gt, counts(), (a, b))), "both to pass the cut")
    for copy in copies:
        copy.stop()
    kafka.wait_for_no_members(pipeline.name)
    assert kept(tailrace, pipeline) == [1]

    # What followed the cut is now left out, so the totals show the state that was kept.
    tailrace.run("cut", pipeline, "--restore", 1)
    pipeline.edit("FROM s", "FROM s WHERE n > 1")
    pipeline.produce(both(0, 1000))
    tailrace.run("run", pipeline, "--until-end")
    assert pipeline.latest("v") == [("a", a + 1, a + 1000), ("b", b + 1, b + 1000)]


def test_a_backlog_is_held_at_each_marker_and_few_epochs_are_kept(tailrace, stateful, kafka, lake):
    pipeline = stateful({"v": TOTALS}, ("table",), lake, source=LOCAL)
    pipeline.add(f'[state]\nbarrier_group = "{pipeline.name}-g"\nkeep_cuts = 2\n')
    pipeline.produce([record for _ in range(10) for record in both(0, 1)])
    assert cut(tailrace, pipeline)["kept"] is False
    group = f"{pipeline.name}-g"
    kafka.produce(TOPIC, [barrier_record(2, group, 1, None)], partition=0)
    records = [
        barrier_record(2, group, 2, cut_value(pipeline.topic, [1, 2])),
        barrier_record(2, group, 3, cut_value(pipeline.topic, [3, 5])),
        barrier_record(2, group, 4, cut_value(pipeline.topic, [4], status=1)),
        barrier_record(2, "another", 5, cut_value(pipeline.topic, [5, 5])),
        barrier_record(2, group, 6, cut_value(pipeline.topic, [8, 7])),
        # As of an earlier topic of that name.
        barrier_record(2, group, 7, cut_value(pipeline.topic, [9, 1000])),
    ]
    kafka.produce(TOPIC, records, partition=0)
    tailrace.run("run", pipeline, "--until-end")
    assert kept(tailrace, pipeline) == [3, 6]
    for gone in (2, 4):
        refusal = tailrace.run("cut", pipeline, "--restore", gone, exit_code=1).stderr
        assert "The epochs kept are 3, 6" in refusal

    tailrace.run("cut", pipeline, "--restore", 3)
    pipeline.edit("FROM s", "FROM s WHERE n > 1")
    pipeline.produce(both(0, 100))
    tailrace.run("run", pipeline, "--until-end")
    assert pipeline.stored("v") == [("a", 4, 103), ("b", 6, 105)]


def test_an_announced_cut_is_waited_for(tailrace, stateful, kafka, wait_until):
    pipeline = stateful({"v": TOTALS}, partitions=1)
    pipeline.add(f'[state]\nbarrier_group = "{pipeline.name}"\n')
    cut(tailrace, pipeline)
    pipeline.produce([event(0, 0, "a")])
    process = tailrace.start("run", pipeline)
    wait_until(lambda: pipeline.latest("v"), "the first total")
    kafka.produce(TOPIC, [barrier_record(1, pipeline.name, 2, b"")], partition=0)
    pipeline.produce([event(0, 0, "a")] * 2)
    time.sleep(0.5)  # To tempt it past the marker; the result is the same if it is not.
    kafka.produce(TOPIC, [barrier_record(2, pipeline.name, 2, cut_value(pipeline.topic, [2]))], 0)
    wait_until(lambda: pipeline.latest("v") == [("a", 3, 3)], "the last total")
    assert pipeline.sent("v") == [("a", 1, 1), ("a", 2, 2), ("a", 3, 3)]

    kafka.produce(TOPIC, [barrier_record(2, pipeline.name, 3, b"\0\0\0")], partition=0)
    assert "is not a cut: it is cut short" in process.wait(1).stderr


def test_a_stateless_pipeline_goes_back_to_the_offsets(tailrace, stateful):
    pipeline = stateful({"v": "SELECT n FROM s"}, partitions=1)
    pipeline.produce([event(0, 0, "a", 1)])
    tailrace.run("run", pipeline, "--until-end")
    assert cut(tailrace, pipeline)["kept"] is True
    pipeline.produce([event(0, 0, "a", 2)])
    cut(tailrace, pipeline)
    # Going forwards would skip a record.
    assert "kept are 1" in tailrace.run("cut", pipeline, "--restore", 2, exit_code=1).stderr
    tailrace.run("run", pipeline, "--until-end")
    tailrace.run("cut", pipeline, "--restore", 1)
    tailrace.run("run", pipeline, "--until-end")
    assert pipeline.sent("v") == [(1,), (2,), (2,)]


def test_a_restore_is_refused_across_a_repartition_or_to_no_epoch(tailrace, stateful):
    pipeline = stateful({"v": TOTALS})
    assert "repartition" in tailrace.run("cut", pipeline, "--restore", 1, exit_code=2).stderr
    assert "not an epoch" in tailrace.run("cut", pipeline, "--restore=-1", exit_code=2).stderr
