"""What reaches a topic, as another client reads it."""

import pytest
from cli_support import Pipeline, counts, filled_topic

from testbed.kafka import Record


@pytest.fixture
def copy(tailrace, kafka, tmp_path):
    """Runs a view from one topic to another. Returns the pipeline's name and its counts."""

    def run(topic, output, sql="FROM s", columns='["v varchar"]'):
        sections = f"""
            [source.s]
            topic = "{topic}"
            columns = {columns}
            [view.v]
            sql = "{sql}"
            [sink.out]
            from = "v"
            topic = "{output}"
            """
        pipeline = Pipeline(tmp_path, kafka.address, sections)
        return pipeline.name, counts(tailrace.run("run", pipeline, "--until-end", "--json"))

    return run


def test_keys_headers_timestamps_and_javas_partitions(kafka, copy):
    headers = [("a", b"1"), ("empty", b""), ("null", None), ("a", b"2")]
    topic = filled_topic(
        kafka,
        [
            Record({"v": "x"}, "foobar", headers, 1_700_000_000_123),
            Record(None, "foobar", [("why", b"gone")], 1_700_000_000_456),
            Record({"v": "empty key"}, b""),
        ],
    )
    output = kafka.create_topic(partitions=7)
    copy(topic, output)
    records = kafka.read(output)
    javas = (-790332482 & 0x7FFFFFFF) % 7
    assert [r for r in records if r.key == b"foobar"] == [
        Record(b'{"v":"x"}', b"foobar", headers, 1_700_000_000_123, javas, 0),
        Record(None, b"foobar", [("why", b"gone")], 1_700_000_000_456, javas, 1),
    ]
    assert [r.key for r in records if r.key != b"foobar"] == [b""]


def test_a_dead_letter_keeps_the_record_and_says_why(kafka, copy):
    topic = filled_topic(kafka, [{"v": "ok"}, Record(b"\xff", b"k", [("h", b"1")], 1234)])
    name, result = copy(topic, kafka.unique_name())
    assert result == (2, 1, 1)
    [letter] = kafka.read(f"{name}-rejects")
    assert (letter.key, letter.value, letter.timestamp) == (b"k", b"\xff", 1234)
    assert letter.headers == [
        ("h", b"1"),
        ("krabka.error.class", b"malformed"),
        ("krabka.error.message", b"it is not UTF-8 text"),
        ("krabka.source.topic", topic.encode()),
        ("krabka.source.partition", b"0"),
        ("krabka.source.offset", b"1"),
        ("tailrace.node", b"s"),
        ("tailrace.pipeline", name.encode()),
        ("tailrace.format", b"1"),
    ]

    assert kafka.settings(f"{name}-rejects")["retention.ms"] == "-1"
    assert kafka.settings(f"{name}-positions")["cleanup.policy"] == "compact"


def test_a_row_too_large_for_the_topic_is_a_reject(kafka, copy):
    topic = filled_topic(kafka, [{"n": n} for n in [900] * 50 + [3000] + [900] * 50])
    output = kafka.create_topic(config={"max.message.bytes": "2000"})
    name, result = copy(topic, output, "SELECT repeat('x', n) AS v FROM s", '["n int"]')
    assert result == (101, 100, 1)
    assert len(kafka.read(output)) == 100
    [letter] = kafka.read(f"{name}-rejects")
    assert letter.json() == {"n": 3000}
    assert dict(letter.headers)["krabka.error.class"] == b"too_large"


def test_a_reject_too_large_for_its_topic_comes_in_parts(kafka, copy):
    value = bytes(range(256)) * 10_000
    records = [Record(value, b"k", [("h", b"1")]), {"v": "ok"}]
    topic = filled_topic(kafka, records, config={"max.message.bytes": "5000000"})
    name, result = copy(topic, kafka.create_topic())
    assert result == (2, 1, 1)
    parts = {dict(r.headers)["tailrace.part"]: r.value for r in kafka.read(f"{name}-rejects")}
    assert list(parts) == [b"key 1/1", b"value 1/3", b"value 2/3", b"value 3/3", b"headers 1/1"]
    assert b"".join(parts.values()) == b"k" + value + b"\0\0\0\1\0\0\0\1h\0\0\0\x011"


def test_a_row_without_a_key_for_a_compacted_topic_is_a_reject(kafka, copy):
    topic = filled_topic(kafka, [Record({"v": "a"}, "k"), {"v": "b"}, Record({"v": "c"}, "l")])
    output = kafka.create_topic(config={"cleanup.policy": "compact"})
    assert copy(topic, output)[1] == (3, 2, 1)
    assert [record.key for record in kafka.read(output)] == [b"k", b"l"]


def test_a_timestamp_that_the_topic_refuses_is_a_reject(kafka, copy):
    future = 4_102_444_800_000
    records = [{"v": "a"}, Record({"v": "b"}, timestamp=future), {"v": "c"}]
    topic = filled_topic(kafka, records, config={"message.timestamp.after.max.ms": str(2**62)})
    name, result = copy(topic, kafka.create_topic())
    assert result == (3, 2, 1)
    [letter] = kafka.read(f"{name}-rejects")
    assert dict(letter.headers)["tailrace.timestamp"] == str(future).encode()
