"""The other tests trust these readers to tell committed from not."""

import datetime

from testbed.kafka import Record


def test_reading_shows_committed_records_alone(kafka, wait_until):
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, [Record({"a": 1}, "k", [("h", b"v")], 1234, partition=1)])
    with kafka.transaction(commit=False) as aborted:
        aborted.produce(topic, ["aborted"], partition=0)
    with kafka.transaction() as committed:
        committed.produce(topic, [b"", None], partition=0)
        assert kafka.read(topic) == [Record(b'{"a": 1}', b"k", [("h", b"v")], 1234, 1, 0)]

    wait_until(lambda: len(kafka.read(topic)) > 1)
    assert [record.value for record in kafka.read(topic)] == [b"", None, b'{"a": 1}']


def test_deleted_records_leave_offsets_in_place(kafka):
    topic, group = kafka.create_topic(), kafka.unique_name()
    kafka.produce(topic, range(5))
    kafka.commit_offsets(group, topic, {0: 2})
    kafka.delete_records(topic, before=3)

    assert [(record.offset, record.json()) for record in kafka.read(topic)] == [(3, 3), (4, 4)]
    assert kafka.group_offsets(group, topic) == {0: 2}
    assert kafka.end_offsets(topic) == {0: 5}


def test_a_lake_outlives_its_connections_and_speaks_utc(lake):
    lake.query("CREATE TABLE t AS SELECT to_timestamp(0) AS ts FROM range(100)")

    assert lake.query("SELECT min(ts), count(*) FROM t") == [
        (datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC), 100)
    ]
    assert len(lake.files()) == 1
