"""`tail` and `produce`, each against another client."""

import gzip
import json
import os
import subprocess

import pyarrow as pa
import pytest
from cli_support import filled_topic, json_lines

from testbed.kafka import Record
from testbed.waiting import PATIENCE_S

# Each of these would change if it were given a type and printed again.
EXACT = '{"n":123456789012345678901234567890123456789012,"f":1.10,"t":"2026-01-01 00:00:00+01:00"}'


def test_tail_alters_and_hides_nothing(tailrace, kafka):
    hostile = '{"n":"\\u001b[2J\u009b",\n"n":null}'
    topic = filled_topic(kafka, [EXACT, Record(None, key="gone"), b"\xff{", hostile, "[1]"])

    lines = tailrace.run("tail", topic, *kafka.args, "--json").stdout.split("\n")
    assert lines[0] == EXACT
    assert json.loads(lines[1])["__tombstone"]["key"] == "gone"
    bad = json.loads(lines[2])["__bad_record"]
    assert (bad["offset"], bad["reason"], bad["value_base64"]) == (2, "malformed", "/3s=")
    assert lines[3:] == ['{"n":"\\u001b[2J\\u009b","n":null}', "[1]", ""]

    table = tailrace.run("tail", topic, *kafka.args).stdout.splitlines()
    assert table[0].split() == ["n", "f", "t", "n", "value"]
    assert table[2].split("  ") == list(json.loads(EXACT, parse_int=str, parse_float=str).values())
    assert table[3] == '(tombstone at partition 0 offset 1, key "gone")'
    assert table[4].endswith('Value: "\\xff{")')
    assert table[5].split() == ["\\x1b[2J\\xc2\\x9b", "NULL"]


def test_tail_lines_up_wide_characters(tailrace, kafka):
    topic = filled_topic(kafka, [{"a": "東京", "b": 1}, {"a": "é", "b": 2}])
    shown = tailrace.run("tail", topic, *kafka.args).stdout
    assert shown.splitlines() == ["a     b", "----  -", "東京  1", "é     2"]


def test_tail_start_limit_and_metadata(tailrace, kafka):
    headers = [("h", b"\xff"), ("h", None)]
    topic = filled_topic(kafka, [Record({"n": n}, "k", headers, 1000 * n) for n in (1, 2, 3)])
    tail = ["tail", topic, *kafka.args, "--start", "1970-01-01 00:00:02", "-n", 1, "--metadata"]
    assert json_lines(tailrace.run(*tail, "--json").stdout) == [
        {
            "partition": 0,
            "offset": 1,
            "timestamp": 2000,
            "key": "k",
            "headers": [{"key": "h", "value_base64": "/w=="}, {"key": "h", "value": None}],
            "value": {"n": 2},
        }
    ]
    row = tailrace.run(*tail).stdout.splitlines()[2].split()
    assert row[:4] == ["0", "1", "1970-01-01T00:00:02.000Z", "k"]
    assert tailrace.run("tail", topic, *kafka.args, "--start", "latest").stdout == ""


def test_tail_ends_at_the_last_committed_record(tailrace, kafka):
    topic = kafka.create_topic(partitions=3)
    for commit in (True, False):
        with kafka.transaction(commit=commit) as writer:
            writer.produce(topic, [{"commit": commit}], partition=0)
    with kafka.transaction() as writer:
        writer.produce(topic, [{"open": True}], partition=1)
        shown = tailrace.run("tail", topic, *kafka.args, "--json")
    assert json_lines(shown.stdout) == [{"commit": True}]


def test_tail_follows_until_stopped(tailrace, kafka):
    topic = filled_topic(kafka, [{"word": "first"}])
    following = tailrace.start("tail", topic, *kafka.args, "--follow")
    following.wait_for_output("first")
    kafka.produce(topic, [{"word": "later"}])
    following.wait_for_output("later")
    assert following.stop().stdout.split() == ["word", "-----", "first", "later"]


def test_tail_names_a_missing_topic_and_does_not_make_it(tailrace, kafka):
    topic = kafka.create_topic()
    failed = tailrace.run("tail", topic + "x", *kafka.args, exit_code=1)
    assert f'Did you mean "{topic}"?' in failed.stderr
    assert topic + "x" not in kafka.topics()


def test_tail_minds_where_its_output_goes(tailrace, kafka):
    command = [tailrace.path, "tail", filled_topic(kafka, [{"n": 1}]), *kafka.args]
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed, open("/dev/full", "wb") as full:
        assert (
            subprocess.run([*command, "--follow"], stdout=closed, timeout=PATIENCE_S).returncode
            == 0
        )
        assert subprocess.run(command, stdout=full, timeout=PATIENCE_S).returncode == 1


def test_produce_sends_lines_as_they_are(tailrace, kafka, tmp_path):
    topic = kafka.unique_name()
    (tmp_path / "in.jsonl").write_bytes(b"\xef\xbb\xbf%b\r\n\r\n  \n{ }" % EXACT.encode())
    done = tailrace.run("produce", topic, "in.jsonl", *kafka.args, "--partitions", 2, "--json")
    assert json.loads(done.stdout) == {"topic": topic, "lines": 2, "records": 2}
    assert kafka.partitions(topic) == [0, 1]
    other = tailrace.run("produce", topic, "in.jsonl", *kafka.args, "--partitions", 3, exit_code=2)
    assert "with 2 partitions" in other.stderr
    assert {(r.key, r.value) for r in kafka.read(topic)} == {(None, EXACT.encode()), (None, b"{ }")}


@pytest.mark.parametrize(
    ("key", "expected"), [("s", "é".encode()), ("ID", b"7"), ("s,id", '{"id":7,"s":"é"}'.encode())]
)
def test_produce_keys(tailrace, kafka, key, expected):
    topic = kafka.create_topic()
    tailrace.run("produce", topic, *kafka.args, "--key", key, stdin='{"id": 7, "s": "\\u00e9"}\n')
    assert [record.key for record in kafka.read(topic)] == [expected]


def read_arrow(value):
    table = pa.ipc.open_stream(value).read_all()
    assert table.schema.field("n").type == pa.int16()
    return table.to_pylist()


@pytest.mark.parametrize(
    ("encoding", "extra", "rows", "decode", "expected"),
    [
        (["--format", "text"], [], [{"value": "a\nb"}], bytes, b"a\nb"),
        (["--format", "bytes"], [], [{"value": "/wA="}], bytes, b"\xff\x00"),
        (["--compression", "gzip"], [], [{"n": 1}], gzip.decompress, b'{"n": 1}'),
        (
            ["--format", "arrow"],
            ["--column-type", "n smallint"],
            [{"n": 1, "__key": "a"}, {"n": 2, "__key": None}],
            read_arrow,
            [{"n": 1, "__key": "a"}, {"n": 2, "__key": None}],
        ),
    ],
)
def test_formats_both_ways(tailrace, kafka, encoding, extra, rows, decode, expected):
    topic = kafka.create_topic()
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    tailrace.run("produce", topic, *kafka.args, *encoding, *extra, stdin=lines)
    assert [decode(record.value) for record in kafka.read(topic)] == [expected]
    assert json_lines(tailrace.run("tail", topic, *kafka.args, *encoding, "--json").stdout) == rows


@pytest.mark.parametrize(
    ("flags", "bad", "why"),
    [
        ([], '{"value": tru}', "not valid JSON"),
        ([], "[", "jq -c"),
        ([], json.dumps({"value": "x" * 20_000}), "max.message.bytes"),
        (["--key", "value"], "{}", 'no field "value"'),
        (["--format", "text"], '{"a": 1, "b": 2}', "one field"),
        (["--format", "bytes"], '{"value": "?"}', "base64"),
        (["--format", "arrow"], "[1]", "object"),
    ],
    ids=["syntax", "array", "size", "key", "text", "bytes", "arrow"],
)
def test_produce_says_what_was_sent_before_a_bad_line(tailrace, kafka, tmp_path, flags, bad, why):
    topic = kafka.create_topic(config={"max.message.bytes": "10000"})
    lines = f'{{"value": "AA=="}}\n\n{bad}\n{{"value": "AQ=="}}\n'
    (tmp_path / "in.jsonl").write_text(lines)

    from_file = tailrace.run("produce", topic, "in.jsonl", *kafka.args, *flags, exit_code=2).stderr
    assert "in.jsonl line 3: " in from_file
    assert why in from_file
    assert "Nothing was sent" in from_file
    assert kafka.end_offsets(topic) == {0: 0}

    from_pipe = tailrace.run("produce", topic, *kafka.args, *flags, stdin=lines, exit_code=2).stderr
    assert "up to line 1 was sent (1 record). Nothing after" in from_pipe
    assert kafka.end_offsets(topic) == {0: 1}


def test_produce_refuses_an_endless_line(tailrace, kafka):
    failed = tailrace.run("produce", kafka.create_topic(), "/dev/zero", *kafka.args, exit_code=2)
    assert "line 1: longer than the limit of 32 MiB" in failed.stderr


def test_a_long_file_arrives_whole_and_in_order(tailrace, kafka):
    topic = kafka.create_topic()
    lines = "".join(f'{{"n":{n},"pad":"{"x" * (n % 97)}"}}\n' for n in range(30_000))
    tailrace.run("produce", topic, *kafka.args, stdin=lines)
    assert tailrace.run("tail", topic, *kafka.args, "--json").stdout == lines
