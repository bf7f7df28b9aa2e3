"""What the broker, and other copies, can do to a pipeline."""

import contextlib
import json
import time

import pytest
from cli_support import Pipeline, counts, filled_topic

from testbed.broker import Broker
from testbed.kafka import Kafka, Record
from testbed.lake import Lake
from testbed.waiting import wait_until


def numbered(start, stop):
    return [{"n": n} for n in range(start, stop)]


class Job:
    """Copies `topic`, or several apart by spaces, to a table or to another topic."""

    def __init__(self, tailrace, kafka, lake, folder, topic, source="", top=""):
        self.tailrace, self.kafka, self.lake = tailrace, kafka, lake
        self.output = None if lake else kafka.create_topic()
        target = 'table = "t"' if lake else f'topic = "{self.output}"'
        sections = f"""
            [source.s]
            topics = {json.dumps(topic.split())}
            columns = ["n bigint"]
            {source}
            [sink.out]
            from = "s"
            {target}
            """
        self.pipeline = Pipeline(folder, kafka.address, sections, lake, top)
        self.name = self.pipeline.name

    def run(self, exit_code=0):
        return self.tailrace.run("run", self.pipeline, "--until-end", "--json", exit_code=exit_code)

    def start(self, *flags):
        return self.tailrace.start("run", self.pipeline, *flags)

    def freeze(self, process):
        """Not while it holds the catalog's lock, which would hold up every other copy."""
        with self.lake.locked() if self.lake else contextlib.nullcontext():
            process.freeze()

    def reset(self, where):
        self.kafka.wait_for_no_members(self.name)
        self.tailrace.run("offsets", self.pipeline, "--reset", where)

    def numbers(self):
        if self.lake:
            return [n for (n,) in self.lake.query("SELECT n FROM t ORDER BY n")]
        return sorted(record.json()["n"] for record in self.kafka.read(self.output))

    def wait_for_offsets(self, topic, total):
        def reached():
            return sum(self.kafka.group_offsets(self.name, topic).values()) == total

        wait_until(reached, f"{total} records to be committed")

    def wait_for_members(self, count):
        def shared():
            members = self.kafka.members(self.name)
            return len([m for m in members if m.assignment.topic_partitions]) == count

        wait_until(shared, f"{count} copies to hold partitions")


@pytest.fixture(params=["table", "topic"])
def job(request, tailrace, kafka, lake, tmp_path):
    def make(topic, **keys):
        target = lake if request.param == "table" else None
        return Job(tailrace, kafka, target, tmp_path, topic, **keys)

    return make


def test_positions_outlive_the_group_and_start_is_resolved_once(kafka, job):
    topic = filled_topic(kafka, numbered(0, 3))
    copy = job(topic, source='start = "latest"')
    assert counts(copy.run()) == (0, 0, 0)
    kafka.produce(topic, numbered(3, 6))
    copy.run()
    assert kafka.group_offsets(copy.name, topic) == {0: 6}

    kafka.delete_group(copy.name)
    kafka.grow_topic(topic, 2)
    kafka.produce(topic, numbered(6, 8), partition=0)
    kafka.produce(topic, numbered(8, 10), partition=1)
    copy.run()
    assert copy.numbers() == list(range(3, 10))


def test_only_committed_input_is_read(kafka, job):
    topic = kafka.create_topic()
    with kafka.transaction(commit=False) as aborted:
        aborted.produce(topic, numbered(0, 3))
    copy = job(topic)
    with kafka.transaction() as pending:
        pending.produce(topic, numbered(3, 5))
        kafka.produce(topic, numbered(5, 7))
        process = copy.start("--until-end")
        process.wait_for_output("open transaction")
    process.wait()
    assert copy.numbers() == [3, 4, 5, 6]


def test_offsets_that_retention_removed_stop_the_run(kafka, job):
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, numbered(0, 2), partition=0)
    kafka.produce(topic, numbered(100, 102), partition=1)
    copy = job(topic)
    copy.run()
    kafka.produce(topic, numbered(2, 8), partition=0)
    kafka.delete_records(topic, before=6)

    error = copy.run(exit_code=1).stderr
    assert "partition 0: offsets 2 to 5 were removed" in error
    assert "--reset available" in error
    assert copy.numbers() == [0, 1, 100, 101]
    copy.reset("available")
    copy.run()
    assert copy.numbers() == [0, 1, 6, 7, 100, 101]


@pytest.mark.parametrize("while_running", [False, True])
def test_a_topic_that_was_made_again_stops_the_run(kafka, job, while_running):
    topic = filled_topic(kafka, numbered(0, 3))
    copy = job(topic, top='commit_every = "50ms"')
    process = copy.start()
    copy.wait_for_offsets(topic, 3)
    if while_running:
        process.freeze()
    else:
        process.stop()
    # The new log is past the old position, so no offset is out of range.
    kafka.delete_topic(topic)
    kafka.create_topic(topic)
    kafka.produce(topic, numbered(10, 15))
    if while_running:
        process.thaw()
    else:
        process = copy.start()

    assert "made again" in process.wait(exit_code=1).stderr
    assert copy.numbers() == [0, 1, 2]
    copy.reset("available")
    copy.run()
    assert copy.numbers() == [0, 1, 2, 10, 11, 12, 13, 14]


def test_a_strangers_group_is_joined_only_when_asked(kafka, job):
    topic = filled_topic(kafka, numbered(0, 5))
    copy = job(topic)
    kafka.commit_offsets(copy.name, topic, {0: 3})
    assert f'start = "group:{copy.name}"' in copy.run(exit_code=1).stderr.replace("\\", "")
    assert kafka.group_offsets(copy.name, topic) == {0: 3}

    text = copy.pipeline.path.read_text()
    copy.pipeline.path.write_text(text.replace("[sink", f'start = "group:{copy.name}"\n[sink'))
    copy.run()
    assert copy.numbers() == [3, 4]


def test_a_name_in_use_for_another_lake_is_refused(tailrace, kafka, lake, tmp_path):
    topic = filled_topic(kafka, numbered(0, 3))
    command = ["ingest", topic, *kafka.args, "--until-end", "--name", topic]
    tailrace.run(*command, *lake.args)
    other = Lake(tmp_path / "other")
    assert "another lake" in tailrace.run(*command, *other.args, exit_code=1).stderr
    assert other.query("SHOW TABLES") == []
    kafka.produce(topic, numbered(3, 4))
    tailrace.run(*command, *lake.args)
    assert lake.query(f"SELECT count(*) FROM {topic}") == [(4,)]


def test_revoking_one_partition_keeps_the_rows_of_both(kafka, job):
    topic = kafka.create_topic(partitions=2)
    copy = job(topic, top='commit_every = "5m"')
    kafka.produce(topic, numbered(0, 1))
    first = copy.start()
    copy.wait_for_offsets(topic, 1)
    kafka.produce(topic, (Record({"n": n}, partition=n % 2) for n in range(1, 100)))
    second = copy.start()
    copy.wait_for_members(2)
    first.stop()
    second.stop()
    copy.run()
    assert copy.numbers() == list(range(100))


def test_a_former_owner_cannot_write_over_its_successor(kafka, job):
    topic = filled_topic(kafka, numbered(0, 1))
    copy = job(topic, top='commit_every = "3s"')
    copy.pipeline.add_client({"session.timeout.ms": 1500, "heartbeat.interval.ms": 200})
    stalled = copy.start()
    copy.wait_for_offsets(topic, 1)
    kafka.produce(topic, numbered(1, 10))
    time.sleep(0.5)  # To read them; the result is the same if it has not.
    copy.freeze(stalled)
    kafka.produce(topic, numbered(10, 15))
    copy.run()
    kafka.delete_records(topic, before=13)
    stalled.thaw()
    kafka.produce(topic, numbered(15, 16))
    copy.wait_for_offsets(topic, 16)
    stalled.stop()
    assert copy.numbers() == list(range(16))


def test_an_unreachable_broker_is_reported_and_waited_for(own_broker, tailrace, lake, tmp_path):
    kafka = Kafka(own_broker.address)
    topic = filled_topic(kafka, numbered(0, 3))
    copies = [Job(tailrace, kafka, target, tmp_path, topic) for target in (lake, None)]
    own_broker.stop()
    processes = [copy.start("--until-end") for copy in copies]
    for process in processes:
        process.wait_for_output(f"Kafka at {kafka.address} is unreachable")
    own_broker.start()
    for copy, process in zip(copies, processes, strict=True):
        process.wait()
        assert copy.numbers() == [0, 1, 2]


def test_a_topic_that_needs_more_brokers_than_are_up_is_waited_for(tailrace, tmp_path):
    with Broker(tmp_path / "broker", {"default.replication.factor": 2}) as broker:
        kafka = Kafka(broker.address)
        topic = filled_topic(kafka, numbered(0, 3), replicas=1)
        output = kafka.create_topic(replicas=1)
        sections = f'[source.s]\ntopic = "{topic}"\n[sink.out]\nfrom = "s"\ntopic = "{output}"\n'
        pipeline = Pipeline(tmp_path, kafka.address, sections)
        process = tailrace.start("run", pipeline, "--until-end")
        positions = f"{pipeline.name}-positions"
        process.wait_for_output(f'waiting: Kafka cannot create topic "{positions}" while it has')
        kafka.create_topic(positions, config={"cleanup.policy": "compact"}, replicas=1)
        process.wait()
        assert [record.json() for record in kafka.read(output)] == numbered(0, 3)


def test_a_topic_that_appears_later_is_read_from_its_beginning(kafka, job):
    topic = kafka.unique_name()
    copy = job(topic, source='start = "latest"', top='commit_every = "50ms"')
    assert "does not exist" in copy.run(exit_code=2).stderr
    process = copy.start()
    process.wait_for_output("does not exist")
    process.freeze()
    kafka.produce(kafka.create_topic(topic), numbered(0, 3))
    process.thaw()
    copy.wait_for_offsets(topic, 3)
    process.stop()
    assert copy.numbers() == [0, 1, 2]


def test_deleting_one_topic_leaves_the_others_running(kafka, job):
    kept, deleted = filled_topic(kafka, numbered(0, 2)), filled_topic(kafka, numbered(2, 4))
    copy = job(f"{kept} {deleted}", top='commit_every = "50ms"')
    copy.pipeline.add_client({"topic.metadata.refresh.interval.ms": 500})
    process = copy.start()
    copy.wait_for_offsets(kept, 2)
    copy.wait_for_offsets(deleted, 2)
    kafka.delete_topic(deleted)
    process.wait_for_output("partitions were lost")
    kafka.produce(kept, numbered(4, 6))
    copy.wait_for_offsets(kept, 4)
    process.stop()
    assert copy.numbers() == list(range(6))


def test_the_next_group_protocol_works(kafka, job):
    topic = filled_topic(kafka, numbered(0, 20), partitions=3)
    copy = job(topic)
    copy.pipeline.add_client({"group.protocol": "consumer"})
    copy.run()
    assert copy.numbers() == list(range(20))


def test_positions_of_format_1_are_read_and_later_ones_refused(tailrace, kafka, tmp_path):
    topic = filled_topic(kafka, numbered(0, 5))
    copy = Job(tailrace, kafka, None, tmp_path, topic)
    positions = kafka.create_topic(f"{copy.name}-positions")
    stored = [
        {"version": 1, "kind": kind, "positions": [[topic, 0, offset, "", ""]]}
        for kind, offset in [("start", 0), ("move", 4), ("reset", 1), ("move", 3), ("start", 0)]
    ]
    kafka.produce(positions, stored)
    copy.run()
    assert copy.numbers() == [3, 4]
    assert json.loads(kafka.read(positions)[-1].value)["positions"][0][:3] == [topic, 0, 5]

    kafka.produce(positions, [{"version": 2}])
    assert "format version 2" in copy.run(exit_code=1).stderr
