"""Protobuf's types in a table, and the examples of docs/protobuf.md."""

import re
from datetime import UTC, datetime

import pytest

from testbed.kafka import Record
from testbed.program import ROOT
from testbed.protobuf import compile_message

SCHEMA = """
syntax = "proto3";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Event {
  int32 id = 1;
  uint64 big = 2;
  Part part = 3;
  repeated Part parts = 4;
  map<sint32, Part> by_number = 5;
  oneof choice { string text = 6; bytes raw = 7; }
  google.protobuf.Timestamp seen = 8;
  google.protobuf.DoubleValue score = 9;
  google.protobuf.Struct extra = 10;
  repeated Event children = 11;
  repeated Ping pings = 12;
}
message Part { Color color = 1; repeated float sizes = 2; Ping ping = 3; }
message Ping {}
enum Color { RED = 0; BLUE = 1; }
"""


def test_every_shape_lands_in_a_table_and_is_produced_again(kafka, lake, tailrace, tmp_path):
    (tmp_path / "event.proto").write_text(SCHEMA)
    event = compile_message(tmp_path / "event.proto")
    full = event(
        id=1,
        big=2**64 - 1,
        part={"color": 7, "ping": {}},
        parts=[{}, {"color": "BLUE", "sizes": [0.5]}],
        by_number={-3: {}},
        raw=b"\xff",
        seen={"seconds": -1, "nanos": 5000},
        score={},
        extra={"a": [True]},
        children=[{"id": 2}],
        pings=[{}],
    )
    topic, copy = kafka.create_topic(), kafka.create_topic()
    kafka.produce(topic, [Record(value=message.SerializeToString()) for message in (event(), full)])
    flags = [*kafka.args, "--format", "protobuf", "--schema", "event.proto"]

    tailrace.run("ingest", topic, *flags, *lake.args, "--until-end")

    blank = {"color": "RED", "sizes": [], "ping": None}
    assert lake.query(f"FROM {topic} ORDER BY id") == [
        (0, 0, None, [], {}, None, None, None, None, None, [], []),
        (
            1,
            2**64 - 1,
            {"color": "7", "sizes": [], "ping": "{}"},
            [blank, {"color": "BLUE", "sizes": [0.5], "ping": None}],
            {-3: blank},
            None,
            b"\xff",
            datetime(1969, 12, 31, 23, 59, 59, 5, UTC),
            0.0,
            '{"a":[true]}',
            ['{"id":2}'],
            ["{}"],
        ),
    ]
    assert lake.query(f"SELECT part.color FROM {topic} ORDER BY id") == [(None,), ("7",)]

    tailrace.run(
        "produce", copy, *flags, stdin=tailrace.run("tail", topic, *flags, "--json").stdout
    )
    assert [event.FromString(record.value) for record in kafka.read(copy)] == [event(), full]


def test_the_documented_keys_are_cases_of_the_unit_test():
    rows = re.findall(
        r"\| `([0-9a-f ]+)` \| `([0-9a-f ]+)` \|", (ROOT / "docs/protobuf.md").read_text()
    )
    cases = re.sub(r"\s", "", (ROOT / "tests/unit/codec/protobuf_test.cc").read_text())
    assert len(rows) == 4
    for key, canonical in rows:
        assert f'{{"{key}","{canonical}"}}'.replace(" ", "") in cases


@pytest.mark.parametrize(
    "line", ['{"l": [1, null]}', '{"m": {"a": null}}', '{"p": [null]}', '{"p": [{"e": [null]}]}']
)
def test_produce_fills_missing_fields_but_no_null_item(kafka, tailrace, tmp_path, line):
    (tmp_path / "m.proto").write_text(
        'syntax = "proto3"; enum E { A = 0; }'
        "message M { repeated int32 l = 1; map<string, int32> m = 2; repeated P p = 3; }"
        "message P { int32 n = 1; repeated E e = 2; }"
    )
    topic = kafka.create_topic()
    flags = [topic, *kafka.args, "--format", "protobuf", "--schema", "m.proto"]
    assert "cannot hold a null" in tailrace.run("produce", *flags, stdin=line, exit_code=2).stderr
    tailrace.run("produce", *flags, stdin='{"l": [1], "p": [{}]}')
    assert [sent.value for sent in kafka.read(topic)] == [bytes.fromhex("0a0101 1a00")]
