"""`tailrace.read` and `tailrace.write`."""

import gc
import json
import pickle
import random
import signal
import sys
import threading
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tailrace
from python_support import filled, start_script

from testbed.kafka import Record

START_MS = 1_767_225_600_000
ROWS = [{"id": n, "name": f"n{n}", "amount": n / 2} for n in range(12)]


@pytest.fixture(scope="module")
def rows(kafka):
    """Row n is at offset n // 2 of partition n % 2, stamped n seconds after the start."""
    records = [
        Record(row, key=f"k{n}", partition=n % 2, timestamp=START_MS + 1000 * n)
        for n, row in enumerate(ROWS)
    ]
    return filled(kafka, records, partitions=2)


def by_id(table):
    return sorted(table.to_pylist(), key=lambda row: row["id"])


def test_every_library_reads_one_stream_again_and_again(kafka, rows):
    stream = tailrace.read(rows, brokers=kafka.address)

    assert by_id(stream.read_all()) == ROWS
    assert by_id(pa.table(stream)) == ROWS
    assert by_id(pl.DataFrame(stream).to_arrow()) == ROWS
    assert pd.DataFrame.from_arrow(stream).sort_values("id").to_dict("records") == ROWS
    assert duckdb.sql("SELECT count(*), sum(amount) FROM stream").fetchall() == [(12, 33.0)]


@pytest.mark.parametrize(
    ("keys", "ids"),
    [
        ({"start": 4}, [8, 9, 10, 11]),
        ({"start": {1: 5}, "end": {0: 1}}, [0, 11]),
        ({"partitions": [1], "end": 2}, [1, 3]),
        ({"start": "2026-01-01T00:00:03Z", "end": datetime(2026, 1, 1, 0, 0, 6)}, [3, 4, 5]),
        ({"start": datetime(2026, 1, 1, 0, 0, 11, tzinfo=UTC), "end": 1000}, [11]),
        ({"start": "latest"}, []),
    ],
)
def test_a_range_is_given_by_offsets_or_times(kafka, rows, keys, ids):
    table = tailrace.read(rows, brokers=kafka.address, **keys).read_all()

    assert by_id(table) == [ROWS[n] for n in ids]
    assert table.column_names == ["id", "name", "amount"]


def test_columns_are_chosen_by_name_or_declared(kafka, rows):
    def first(**keys):
        return tailrace.read(rows, brokers=kafka.address, partitions=1, end=1, **keys).read_all()

    chosen = first(columns=["AMOUNT", "__key", "id smallint", "rare varchar"])
    assert chosen.to_pylist() == [{"amount": 0.5, "__key": b"k1", "id": 1, "rare": None}]
    assert chosen.schema.types == [pa.float64(), pa.binary(), pa.int16(), pa.utf8()]
    assert first(columns="id int", metadata=True).to_pylist() == [
        {
            "id": 1,
            "__key": b"k1",
            "__timestamp": START_MS + 1000,
            "__partition": 1,
            "__offset": 0,
            "__headers": b"\0\0\0\0",
        }
    ]
    with pytest.raises(tailrace.ConfigError, match='Did you mean "amount"'):
        first(columns=["amuont"])


def test_a_read_ends_where_the_topic_did_and_sees_only_what_is_committed(kafka):
    topic = filled(kafka, [{"id": 1}])
    with kafka.transaction(commit=False) as writer:
        writer.produce(topic, [{"id": 2}])
    kafka.produce(topic, [{"id": 3}])
    kafka.settle(topic)
    stream = tailrace.read(topic, brokers=kafka.address)
    kafka.produce(topic, [{"id": 4}])

    assert stream.read_all()["id"].to_pylist() == [1, 3]
    kafka.delete_records(topic, before=1)
    with pytest.raises(tailrace.ConfigError, match=r"has no offset 0. Start from 1"):
        tailrace.read(topic, brokers=kafka.address, start=0)
    with pytest.raises(tailrace.Error, match="has no offset 0"):
        stream.read_all()


def test_following_sees_new_records_and_partitions_until_it_is_closed(kafka):
    topic = kafka.create_topic()
    stream = tailrace.read(topic, brokers=kafka.address, follow=True)
    batches = iter(stream)

    kafka.produce(topic, [{"id": 1}])
    assert next(batches).to_pylist() == [{"id": 1}]
    kafka.grow_topic(topic, 2)
    kafka.produce(topic, [{"id": 2}], partition=1)
    assert next(batches).to_pylist() == [{"id": 2}]
    assert len(duckdb.sql("FROM stream LIMIT 0").fetchall()) == 0
    # Only a read that has let go of the GIL can be closed.
    pulled = pa.RecordBatchReader.from_stream(stream)
    threading.Timer(0.2, stream.close).start()
    assert list(batches) == []
    assert pulled.read_all().num_rows == 0


def test_a_bad_record_raises_with_its_position_or_is_told_of(kafka, caplog):
    topic = filled(kafka, [{"id": 0}, {"id": 1}, "{oops", Record(None, key="gone"), {"id": 4}])
    stream = tailrace.read(topic, brokers=kafka.address)

    seen = []
    with pytest.raises(tailrace.BadRecordError) as raised:
        for batch in stream:
            seen += batch["id"].to_pylist()
    error = pickle.loads(pickle.dumps(raised.value))
    assert seen == [0, 1]
    assert (error.topic, error.partition, error.offset, error.reason) == (topic, 0, 2, "malformed")
    for pull in (pa.table, pl.DataFrame, lambda data: duckdb.sql("FROM data").fetchall()):
        with pytest.raises(Exception, match="partition 0 offset 2"):
            pull(stream)

    caplog.clear()
    skipping = tailrace.read(topic, brokers=kafka.address, on_bad_record="skip")
    assert pa.table(skipping)["id"].to_pylist() == [0, 1, 4]
    assert {record.name for record in caplog.records} == {"tailrace"}
    for told in ("offset 2", "1 bad record skipped", "1 tombstone"):
        assert told in caplog.text
    rescued = tailrace.read(topic, brokers=kafka.address, on_bad_record="rescue").read_all()
    assert [text is not None for text in rescued["_rescued"].to_pylist()] == [0, 0, 1, 0]


def test_a_field_that_comes_after_the_sample_is_never_dropped(kafka):
    records = [{"id": n} for n in range(21_000)]
    records[10_500]["late"] = "x"
    records[-1]["last"] = True
    records[0]["inner"], records[10_400]["inner"] = {"a": 1}, {"a": 1, "b": 2}
    topic = filled(kafka, records)

    def read(**keys):
        return tailrace.read(topic, brokers=kafka.address, **keys).read_all()

    with pytest.raises(tailrace.BadRecordError, match=r'10500.*types=\["late varchar"\]'):
        read()
    assert read(column_types=["late varchar"]).column_names == ["late", "id", "inner", "last"]
    assert json.loads(read(on_mismatch="rescue")["_rescued"][10_500].as_py()) == {"late": "x"}
    assert read(columns=["id"]).num_rows == read(columns=["__offset"]).num_rows == 21_000
    with pytest.raises(tailrace.BadRecordError, match='10400: field "inner" needs a wider type'):
        read(columns=["id", "inner"], nested="native")


def test_a_name_that_reads_as_a_declaration_must_be_quoted(kafka):
    topic = filled(kafka, [{"id": 1, "order date": "soon"}])

    def read(*columns):
        return tailrace.read(topic, brokers=kafka.address, columns=columns).read_all().to_pylist()

    for columns in (["order date"], ["id", "order date"]):
        with pytest.raises(tailrace.ConfigError, match="""Write it as '"order date"'"""):
            read(*columns)
    assert read('"order date"') == read('"order date" varchar') == [{"order date": "soon"}]


@pytest.mark.parametrize("format", ["avro", "protobuf", "arrow"])
def test_a_follower_refuses_a_new_field_in_any_format(kafka, stub_registry, format):
    topic = kafka.create_topic()
    keys = {"brokers": kafka.address, "registry": stub_registry.url, "format": format}
    tailrace.write(pa.table({"id": [1]}), topic, **keys)
    batches = iter(tailrace.read(topic, follow=True, **keys))
    assert next(batches).to_pylist() == [{"id": 1}]

    tailrace.write(pa.table({"id": [2], "more": [3]}), topic, **keys)
    with pytest.raises(tailrace.BadRecordError, match='offset 1: field "more" first appears'):
        next(batches)


@pytest.mark.parametrize("format", ["json", "avro", "protobuf", "arrow"])
def test_what_is_written_is_read_back(kafka, stub_registry, format):
    rng = random.Random(format)
    table = pa.table(
        {
            "id": range(20_000),
            "text": [rng.choice([None, "", 'a"\n', "é😀"]) for _ in range(20_000)],
            "amount": [rng.choice([None, rng.random()]) for _ in range(20_000)],
            "tags": [[n] * rng.randrange(3) for n in range(20_000)],
        }
    )
    topic = kafka.create_topic(partitions=3)
    keys = {"brokers": kafka.address, "registry": stub_registry.url, "format": format}

    assert tailrace.write(pl.from_arrow(table), topic, **keys) == 20_000
    assert by_id(tailrace.read(topic, nested="native", **keys).read_all()) == table.to_pylist()


def test_frames_relations_and_streams_are_written_with_keys(kafka, rows):
    def written(data, **keys):
        topic = kafka.create_topic()
        tailrace.write(data, topic, brokers=kafka.address, **keys)
        return sorted((record.key, record.value) for record in kafka.read(topic))

    frame = pd.DataFrame({"id": [1, 2, 3, 4], "name": list("abcd")})
    assert written(frame[frame["id"] != 2].head(3), key="name") == [
        (name.encode(), b'{"id":%d,"name":"%s"}' % (n, name.encode()))
        for n, name in ((1, "a"), (3, "c"), (4, "d"))
    ]
    assert written(duckdb.sql("SELECT 1 AS a, 1.50 AS b"), key=["a", "b"]) == [
        (b'{"a":1,"b":1.5}', b'{"a":1,"b":1.50}')
    ]
    assert written(pa.table({"line": ["x"]}), format="text") == [(None, b"x")]
    copy = tailrace.read(rows, brokers=kafka.address, format="bytes", metadata=True)
    assert written(copy, format="bytes") == sorted((r.key, r.value) for r in kafka.read(rows))


def test_a_failed_write_says_what_was_sent(kafka):
    topic = kafka.create_topic()
    good, huge = (
        pa.record_batch({"text": ["a", "b"]}),
        pa.record_batch({"text": ["c", "x" * 2**21]}),
    )

    with pytest.raises(tailrace.Error, match=r"row 4.*max.message.bytes.*Nothing was sent"):
        tailrace.write(pa.Table.from_batches([good, huge]), topic, brokers=kafka.address)

    def breaking():
        yield good
        raise KeyError("the source broke")

    for batches, error in (([good, huge], tailrace.Error), (breaking(), KeyError)):
        reader = pa.RecordBatchReader.from_batches(good.schema, batches)
        with pytest.raises(error, match="Everything up to row 2 was sent"):
            tailrace.write(reader, topic, brokers=kafka.address)
    assert [record.json()["text"] for record in kafka.read(topic)] == list("abab")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"folow": True}, 'folow: unknown key "folow". Did you mean "follow"'),
        ({"format": "jsno"}, 'format: .*Did you mean "json"'),
        ({"format": 3}, "format: .*Use one of: json"),
        ({"follow": "yes"}, "follow: expected true or false"),
        ({"columns": {"a", "b"}}, "columns: expected text.*but got set"),
        ({"columns": [Decimal(1)]}, "but got Decimal"),
        ({"start": -1}, "start: an offset cannot be negative"),
        ({"start": 2**70}, "too large"),
        ({"start": "\ud800"}, "not valid Unicode"),
        ({"start": {7: 0}}, "has no partition 7"),
        ({"follow": True, "end": 3}, "has no end"),
        ({"on_bad_record": "dead_letter"}, "Use one of: fail, skip, rescue"),
        ({"format": "avro"}, "format: the format avro needs a schema"),
        ({"client": {"nope": 1}}, "client.nope: "),
        ({"brokers": None}, "brokers: this is missing"),
    ],
)
def test_a_wrong_keyword_names_what_was_expected(kafka, rows, keys, message):
    with pytest.raises(tailrace.ConfigError, match=message):
        tailrace.read(rows, **{"brokers": kafka.address, **keys})


def test_other_mistakes_raise_and_write_nothing(kafka, rows):
    topic, table = kafka.unique_name(), pa.table({"id": [1]})
    offsets = pa.py_buffer(bytes([0, 0, 0, 0, 1, 0, 0, 0]))
    not_utf8 = pa.Array.from_buffers(pa.utf8(), 1, [None, offsets, pa.py_buffer(b"\xff")])
    for data, keys, message in [
        (topic, {}, "expected a pyarrow.RecordBatch.*first, but got str"),
        (pl.Series([1]), {}, "but got Series"),
        (table, {"key": "di"}, 'key column "di" is not among its columns'),
        (table, {"table": "t"}, 'unknown key "table"'),
        (table, {"partitions": 0}, "partitions: "),
        (pa.table([[1], [2]], ["a", "a"]), {}, "same name"),
        (pa.table({"text": not_utf8}), {}, 'column "text" is not a valid'),
    ]:
        with pytest.raises(tailrace.ConfigError, match=message):
            tailrace.write(data, topic, brokers=kafka.address, **keys)
    with pytest.raises(tailrace.Error, match="does not exist"):
        tailrace.read(topic, brokers=kafka.address)

    stream = tailrace.read(rows, brokers=kafka.address)
    reader, batch = pa.RecordBatchReader.from_stream(stream), next(iter(stream))
    stream.__arrow_c_stream__()
    del stream
    gc.collect()
    assert reader.read_all().num_rows == 12
    batch.validate(full=True)


def test_progress_shows_when_asked_for_or_in_a_notebook(kafka, rows, capsys, monkeypatch):
    monkeypatch.setattr("tailrace._report.SHOW_AFTER_S", 0)
    monkeypatch.setattr("tailrace._report.REDRAW_EVERY_S", 0)

    def shown(**keys):
        tailrace.read(rows, brokers=kafka.address, **keys).read_all()
        return capsys.readouterr().err

    assert shown() == ""
    assert f"\r{rows}: 12 records (100%)" in shown(progress=True)
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    assert shown().endswith("  \r")
    assert shown(progress=False) == ""


@pytest.mark.parametrize(
    "pull", ["list(s)", "pyarrow.table(s)", "duckdb.sql('SELECT max(id) FROM s').fetchall()"]
)
def test_ctrl_c_ends_a_follower_whoever_pulls_it(kafka, rows, program, pull):
    script = f"""
        import duckdb, polars, pyarrow  # Polars has a handler of its own.
        s = tailrace.read({rows!r}, brokers={kafka.address!r}, follow=True, progress=True)
        while True:
            try:
                {pull}
            except Exception as error:
                if "Query interrupted" in str(error):  # DuckDB's own word for it.
                    raise"""
    process = start_script(program, script)
    process.wait_for_output("12 records")
    process.signal(signal.SIGINT)

    assert process.wait(exit_code=None).returncode in (1, -signal.SIGINT)
    assert "KeyboardInterrupt" in process.stderr


def test_the_interpreter_exits_cleanly_with_reads_under_way(kafka, rows, program):
    script = f"""
        import threading, duckdb, pyarrow
        s = tailrace.read({rows!r}, brokers={kafka.address!r}, follow=True)
        started = threading.Event()
        threading.Thread(target=lambda: [started.set() for _ in s], daemon=True).start()
        threading.Thread(target=pyarrow.table, args=[s], daemon=True).start()
        left_open = pyarrow.RecordBatchReader.from_stream(s)
        left_open.read_next_batch()
        print(len(duckdb.sql("FROM s LIMIT 3").fetchall()))
        started.wait()"""
    assert start_script(program, script).wait().stdout == "3\n"
