"""Python's operators and keywords, in the test driver."""

import itertools
import json
import random
import re
from datetime import UTC, datetime, timedelta
from typing import get_type_hints

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import tailrace
from tailrace import Record, _keywords

NUMBERS = [{"n": 1}, {"n": 0}, {"n": 3}]
TIMED = {"columns": ["id bigint", "placed timestamptz"], "time": "placed", "max_delay": "0s"}


def at(seconds):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def mapping(function, **keys):
    job = tailrace.Pipeline("test")
    job.source("in").map_batches(function, **keys).to_table("out")
    return job.test_driver()


class Total:
    def __init__(self):
        self.total = 0

    def process(self, batch):
        totals = []
        for n in batch["n"].to_pylist():
            self.total += 12 // n
            totals.append(self.total)
        return pa.table({"total": totals})

    def snapshot(self):
        return pa.table({"total": [self.total]})

    def restore(self, table):
        self.total = table["total"][0].as_py()


def totalling(factory=Total, **keys):
    job = tailrace.Pipeline("test")
    job.source("in").map_stateful(factory, columns="total bigint", **keys).to_table("out")
    return job.test_driver()


@pytest.mark.parametrize(
    "keep",
    [
        lambda batch: batch.filter(pc.not_equal(batch["n"], 0)),
        lambda batch: pa.Table.from_batches([batch[:1], batch[2:]]),
        lambda batch: pl.from_arrow(batch).filter(pl.col("n") != 0),
        lambda batch: batch.to_pandas().query("n != 0"),
        lambda batch: duckdb.connect().from_arrow(batch).filter("n != 0"),
    ],
)
def test_any_librarys_result_keeps_keys_times_and_headers(keep):
    job = tailrace.Pipeline("test")
    job.source("in").map_batches(keep).to_topic("out")
    driver = job.test_driver()
    records = [
        Record(b'{"n":%d,"s":"x"}' % n, b"k%d" % n, 1000 + n, (("h", b"v"),)) for n in (1, 0, 3, 4)
    ]

    driver.pipe("in", records)

    assert driver.records("out") == [records[0], *records[2:]]


def test_windows_and_joins_go_before_and_after_python():
    job = tailrace.Pipeline("test")
    job.source("views", **TIMED)
    clicks = job.source("raw-clicks", name="clicks", **TIMED)
    same = clicks.map_batches(
        lambda b: b, name="same", columns=TIMED["columns"], unchanged="placed"
    )
    job.sql(
        "SELECT v.id FROM views v JOIN same c ON v.id = c.id"
        " AND c.placed BETWEEN v.placed AND v.placed + INTERVAL 10 SECOND"
    ).to_table("joined")
    counts = same.sql(
        "SELECT count(*) AS n FROM tumble(self, INTERVAL 1 MINUTE) GROUP BY window_end"
    )
    counts.map_batches(lambda b: pa.table({"twice": pc.multiply(b["n"], 2)})).to_table("counts")
    driver = job.test_driver()

    driver.pipe("views", [{"id": 1, "placed": at(0)}, {"id": 2, "placed": at(1)}])
    driver.pipe("clicks", [{"id": 1, "placed": at(5)}, {"id": 2, "placed": at(30)}])
    driver.advance_clock(timedelta(seconds=1))
    driver.close_windows()

    assert driver.table("joined").to_pylist() == [{"id": 1}]
    assert driver.table("counts").to_pylist() == [{"twice": 4}]


def test_a_step_that_loses_what_later_ones_need_is_refused():
    window = "SELECT count(*) FROM tumble(self, INTERVAL 1 MINUTE) GROUP BY window_end"
    for keys, message in [
        ({}, "Declare them"),
        ({"columns": "id bigint"}, "dropped.*__event_time"),
    ]:
        job = tailrace.Pipeline("test")
        only_id = job.source("in", **TIMED).map_batches(lambda b: b.select(["id"]), **keys)
        only_id.sql(window).to_table("out")
        with pytest.raises(tailrace.ConfigError, match=message):
            job.test_driver().pipe("in", [{"id": 1, "placed": at(0)}])


def test_a_filter_after_an_aggregate_takes_its_group_back():
    def job_with(**keys):
        job = tailrace.Pipeline("test")
        counts = job.source("in", columns="id bigint").sql(
            "SELECT id, count(*) n FROM self GROUP BY id"
        )
        counts.map_batches(lambda b: b.filter(pc.less(b["n"], 2)), **keys).to_table("once")
        return job

    with pytest.raises(tailrace.ConfigError, match='column "id" does not reach'):
        job_with().test_driver()
    driver = job_with(columns=["id bigint", "n bigint"], unchanged="id").test_driver()
    driver.pipe("in", [{"id": 1}, {"id": 2}])
    driver.pipe("in", [{"id": 1}])
    assert driver.table("once").to_pylist() == [{"id": 2, "n": 1}]


def test_a_look_up_file_and_a_preview_of_files(tmp_path):
    (tmp_path / "names.csv").write_text("n,word\n1,one\n3,three\n")
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, NUMBERS)) + "\n[]")
    job = tailrace.Pipeline("test", brokers="127.0.0.1:1")
    job.lookup("names", file=tmp_path / "names.csv")
    job.source("in").sql("SELECT word FROM self JOIN names USING (n)").to_topic("out")

    results = job.preview({"in": tmp_path / "in.jsonl"})

    assert results.topics["out"]["word"].to_pylist() == ["one", "three"]
    assert [(r.offset, r.record.value) for r in results.rejects] == [(4, b"[]")]


@pytest.mark.parametrize("format", ["avro", "protobuf", "arrow"])
def test_dicts_are_piped_in_the_sources_format_with_no_registry(format):
    job = tailrace.Pipeline("test", registry="http://127.0.0.1:1")
    job.source("in", format=format).sql("SELECT n + 1 AS n FROM self").to_topic(
        "out", format=format
    )
    driver = job.test_driver()

    driver.pipe("in", NUMBERS)

    assert driver.topic("out")["n"].to_pylist() == [2, 1, 4]


def test_an_operator_may_reuse_its_buffers():
    buffer = np.zeros(1, dtype="int64")

    def double(batch):
        return batch.append_column("twice", pa.array(np.multiply(batch["n"], 2, out=buffer)))

    driver = mapping(double)
    for record in NUMBERS:
        driver.pipe("in", [record])
    assert driver.table("out")["twice"].to_pylist() == [2, 0, 6]


def test_an_operators_policy_is_its_own():
    def check(batch):
        assert 0 not in batch["n"].to_pylist(), "zero \ud800"
        return batch

    for policy, rejected in (("dead_letter", [1]), ("skip", [])):
        job = tailrace.Pipeline("test", on_bad_record="fail")
        job.source("in").map_batches(check, on_bad_record=policy).to_table("out")
        driver = job.test_driver()
        driver.pipe("in", NUMBERS)
        assert driver.table("out")["n"].to_pylist() == [1, 3]
        assert [reject.offset for reject in driver.rejects()] == rejected
        with pytest.raises(tailrace.BadRecordError):
            driver.pipe("in", ["{oops"])


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, MemoryError])
def test_some_exceptions_are_no_rows_fault(error):
    def fail(batch):
        raise error

    with pytest.raises(error):
        mapping(fail, on_bad_record="skip").pipe("in", NUMBERS)


@pytest.mark.parametrize("seed", range(4))
def test_state_survives_restarts_and_failures_however_rows_are_batched(seed):
    rng = random.Random(seed)
    numbers = [rng.randrange(5) for _ in range(60)]
    driver = totalling(on_bad_record="dead_letter")

    rest = iter(numbers)
    while batch := list(itertools.islice(rest, rng.randint(1, 9))):
        driver.pipe("in", [{"n": n} for n in batch])
        if rng.random() < 0.5:
            driver.restart()

    want = itertools.accumulate(12 // n for n in numbers if n)
    assert driver.table("out")["total"].to_pylist() == list(want)
    assert [r.offset for r in driver.rejects()] == [i for i, n in enumerate(numbers) if not n]
    assert all("ZeroDivisionError" in reject.detail for reject in driver.rejects())


def test_a_failure_takes_state_back_to_the_last_commit():
    driver = totalling()
    driver.pipe("in", [{"n": 1}])
    with pytest.raises(ZeroDivisionError):
        driver.pipe("in", NUMBERS)
    driver.pipe("in", [{"n": 2}])
    assert driver.table("out")["total"].to_pylist() == [12, 18]


@pytest.mark.parametrize("size", [0, 5 << 20])
def test_a_snapshot_of_bytes_comes_back_whole(size):
    stored, restored = random.Random(1).randbytes(size), []

    class Holder:
        def process(self, batch):
            return None

        def snapshot(self):
            return stored

        restore = staticmethod(restored.append)

    driver = totalling(Holder)
    driver.pipe("in", NUMBERS)
    driver.restart()
    assert restored[-1] == stored


OFFSETS = pa.py_buffer(bytes([0, 0, 0, 0, 1, 0, 0, 0]))
NOT_UTF8 = pa.Array.from_buffers(pa.utf8(), 1, [None, OFFSETS, pa.py_buffer(b"\xff")])


@pytest.mark.parametrize(
    ("result", "columns", "message"),
    [
        (None, None, "expected a pyarrow.RecordBatch.*but got NoneType"),
        ({"n": [1]}, None, "but got dict"),
        (pa.chunked_array([[1]]), None, "but got ChunkedArray"),
        (pa.table([[1], [2]], ["a", "A"]), None, 'two columns named "A"'),
        (pa.table({"__offset": [1]}), None, "no columns"),
        (pa.table({"s": NOT_UTF8}), None, '"s" that it returned is not valid'),
        (pa.table({"n": [1], "__key": [1.5]}), None, '"__key", where blob is expected'),
        (pa.table({"m": [1]}), "n bigint", r"columns \(m\), and `columns` expects \(n\)"),
        (pa.table({"n": ["1"]}), "n bigint", 'varchar in the column "n", where bigint is'),
    ],
)
def test_a_wrong_result_names_what_was_expected_under_any_policy(result, columns, message):
    with pytest.raises(tailrace.ConfigError, match=message):
        mapping(lambda _: result, columns=columns, on_bad_record="skip").pipe("in", NUMBERS)


def test_a_declared_column_takes_only_values_that_it_holds_exactly():
    def halve(batch):
        return batch.set_column(0, "n", pc.divide(batch["n"], 2.0))

    with pytest.raises(tailrace.ConfigError, match="values that would change"):
        mapping(halve, columns="n int").pipe("in", NUMBERS)
    driver = mapping(halve, columns="n int not null", on_bad_record="dead_letter")
    driver.pipe("in", [{"n": 4}, {"n": 1}, {"n": None}])
    assert driver.table("out").to_pylist() == [{"n": 2}]
    assert [reject.offset for reject in driver.rejects()] == [1, 2]


def test_misuse_raises():
    job = tailrace.Pipeline("test")
    stream = job.source("in")
    again = mapping(lambda batch: again.pipe("in", NUMBERS))
    no_snapshot = type("Odd", (Total,), {"snapshot": lambda self: {}})
    for call, message in [
        (lambda: tailrace.Pipeline("test", broker="a"), 'Did you mean "brokers"'),
        (lambda: tailrace.Pipeline("test", commit_every=5), "commit_every: .*not a duration"),
        (lambda: tailrace.Pipeline(None), "name: expected text"),
        (lambda: tailrace.Pipeline.load("/no/such.toml"), "cannot read"),
        (lambda: job.source("b", max_dealy="1s"), 'source.b.max_dealy: .*mean "max_delay"'),
        (lambda: job.source("b", name="IN"), "is taken"),
        (lambda: stream.sql(None).to_table("t") and job.test_driver(), "sql: this is missing"),
        (lambda: stream.map_batches("score"), "expected a function"),
        (lambda: stream.map_batches(len, on_bad_record="drop"), "Use one of: dead_letter"),
        (lambda: job.run(threads=0), "threads: expected 1 to"),
        (lambda: job.run(memory_limit="lots"), "memory_limit: .*512MiB"),
        (lambda: job.run(), "kafka.brokers: this is missing"),
        (lambda: again.pipe("elsewhere", NUMBERS), "They read: in"),
        (lambda: again.pipe("in", NUMBERS[0]), "a list of records"),
        (lambda: again.pipe("in", [3]), "but got int"),
        (lambda: again.pipe("in", NUMBERS, partition=-1), "partition: expected 0 to"),
        (lambda: again.pipe("in", NUMBERS), "one call at a time"),
        (lambda: again.table("none"), "nothing has reached"),
        (lambda: totalling(dict).pipe("in", NUMBERS), "dict has no process"),
        (lambda: totalling(no_snapshot).pipe("in", [{"n": 1}]), "snapshot.*expected bytes"),
        (lambda: totalling(partition_by="m").pipe("in", NUMBERS), '"m"'),
    ]:
        with pytest.raises(tailrace.ConfigError, match=message):
            call()


def test_a_secret_shows_in_no_reject():
    job = tailrace.Pipeline("test", client={"sasl.password": "hunter2-of-a-test"})

    def leak(batch):
        raise ValueError("hunter2-" + "of-a-test")

    job.source("in").map_batches(leak, on_bad_record="dead_letter").to_table("out")
    driver = job.test_driver()
    driver.pipe("in", [{"n": 1}])
    assert driver.rejects()[0].detail.endswith("ValueError: ***")


@pytest.mark.parametrize(
    ("call", "typed", "untyped"),
    [
        (tailrace.Pipeline, ["PipelineKeys"], "name kafka lake source lookup view sink"),
        (tailrace.read, ["ReadKeys"], "topic"),
        (lambda *a, **k: tailrace.write(pa.table({}), *a, **k), ["WriteKeys"], "topic"),
        (tailrace.Pipeline("test").source, ["SourceKeys"], ""),
        (tailrace.Pipeline("test").lookup, ["LookupKeys"], ""),
        (
            tailrace.Pipeline("test").stream("a").to_table,
            ["TableKeys", "TopicKeys"],
            "from table topic",
        ),
    ],
)
def test_the_typed_keywords_are_the_parsers(call, typed, untyped):
    with pytest.raises(tailrace.ConfigError) as raised:
        call("a", unknown=1)
    known = re.search("The keys here are (.*)", str(raised.value))[1].split(", ")
    hinted = {key for name in typed for key in get_type_hints(getattr(_keywords, name))}
    assert set(known) == hinted | set(untyped.split())
