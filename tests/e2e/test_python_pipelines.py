"""`tailrace.Pipeline` on a real broker and lake."""

import http.client
import json
import random
import signal
import threading
import time
from collections import Counter

import pyarrow.compute as pc
import pytest
import tailrace
from python_support import filled, start_script
from test_chaos import QUICK_SESSIONS, SEED

from testbed.broker import free_ports
from testbed.kafka import Record
from testbed.waiting import PATIENCE_S


def to_lake(kafka, lake, **keys):
    return tailrace.Pipeline(
        kafka.unique_name(), brokers=kafka.address, catalog=lake.catalog, data=lake.data, **keys
    )


def invert(batch):
    return batch.append_column("inverse", pc.divide_checked(12, batch["n"]))


def test_python_and_sql_steps_feed_a_table_and_a_topic(kafka, lake):
    topic = filled(kafka, [Record({"n": n}, key=f"k{n}") for n in (1, 2, 3)] + ["{oops"], 2)
    output = kafka.create_topic()
    job = to_lake(kafka, lake)
    inverted = job.source(topic).map_batches(invert).to_table("inverses")
    inverted.sql("SELECT inverse FROM self WHERE n > 1").to_topic(output)

    assert job.check()[topic].names == ["n"]
    assert sorted(job.preview().tables["inverses"]["inverse"].to_pylist()) == [4, 6, 12]
    assert not lake.catalog_path.exists()
    held = b"x" * (256 << 20)  # The program's own memory counts.
    with pytest.raises(tailrace.ConfigError, match="the memory limit of 256 MiB is too small"):
        job.run(until_end=True, memory_limit=len(held))
    summary = job.run(until_end=True, threads=2, memory_limit="64GiB")

    assert (summary.records_in, summary.rows_out, summary.rejected) == (4, 5, 1)
    assert summary.stages["topics"].rejected_by_reason == {"malformed": 1}
    assert sorted(lake.query("FROM inverses")) == [(1, 12), (2, 6), (3, 4)]
    assert sorted((r.key, r.json()["inverse"]) for r in kafka.read(output)) == [
        (b"k2", 6),
        (b"k3", 4),
    ]
    assert job.run(until_end=True).records_in == 0


def test_an_exception_stops_the_run_or_makes_rejects(kafka, lake, caplog):
    topic = filled(kafka, [{"n": n} for n in (1, 0, 3)])
    name = kafka.unique_name()

    def job_with(**keys):
        job = tailrace.Pipeline(name, brokers=kafka.address, catalog=lake.catalog, data=lake.data)
        job.source(topic).map_batches(invert, **keys).to_table("inverses")
        return job

    failing = job_with()
    with pytest.raises(ValueError, match="divide by zero") as raised:
        failing.run(until_end=True)
    assert raised.traceback[-1].name != "run" and "invert" in [f.name for f in raised.traceback]
    assert failing.summary.records_in == 0

    summary = job_with(on_bad_record="dead_letter").run(until_end=True)
    assert (summary.records_in, summary.rows_out, summary.rejected) == (3, 2, 1)
    assert sorted(lake.query("FROM inverses")) == [(1, 12), (3, 4)]
    [(node, offset, detail)] = lake.query('SELECT node, "offset", detail FROM tailrace_rejects')
    assert (node, offset) == ("invert", 1)
    assert detail.startswith("Traceback") and "in invert" in detail
    assert "setting aside" in caplog.text


def test_a_function_gets_one_call_at_a_time_and_each_thread_keeps_its_locals(kafka, lake):
    topic = filled(kafka, [Record({"n": n % 50}, partition=n % 4) for n in range(20_000)], 4)
    local, busy, first_calls = threading.local(), threading.Lock(), []

    def step(batch):
        if not busy.acquire(blocking=False):
            raise MemoryError("two calls at once")
        if not hasattr(local, "ready"):
            local.ready = first_calls.append(threading.get_ident())
        time.sleep(0.001)  # Lets another thread in, if any may come.
        busy.release()
        return batch

    job = to_lake(kafka, lake, client={"max.partition.fetch.bytes": 20_000})
    job.source(topic).map_batches(step).to_table("copy")
    assert job.run(until_end=True, threads=3).rows_out == 20_000
    assert len(first_calls) == len(set(first_calls))


def test_a_file_is_loaded_overridden_and_added_to(kafka, lake, tmp_path):
    topic = filled(kafka, [{"n": 2}, {"n": 4}, "{oops"])
    path = tmp_path / "job.toml"
    text = f"""name = "{kafka.unique_name()}"
        [kafka]
        brokers = "127.0.0.1:1"
        {lake.toml}
        [source.numbers]
        topic = "{topic}"
        [sink.raw]
        from = "numbers"
        table = "raw"
        """
    path.write_text("\ufeff" + text, newline="\r\n")

    with pytest.raises(tailrace.BadRecordError) as raised:
        tailrace.Pipeline.load(path, brokers=kafka.address, on_bad_record="fail").run(
            until_end=True
        )
    assert (raised.value.topic, raised.value.offset) == (topic, 2)

    job = tailrace.Pipeline.load(path, brokers=kafka.address)
    with pytest.raises(tailrace.ConfigError, match=r"sink.raw: the file has one of this name"):
        job.stream("numbers").to_table("raw")
    job.stream("numbers").map_batches(invert).to_table("inverses")
    job.run(until_end=True)
    assert sorted(lake.query("FROM raw JOIN inverses USING (n)")) == [(2, 6), (4, 3)]

    path.write_text(text.replace("topic =", "topci ="))
    with pytest.raises(tailrace.ConfigError, match=r'job.toml:\d+: .*Did you mean "topic"'):
        tailrace.Pipeline.load(path)


def test_other_threads_watch_and_stop_a_run(kafka, lake):
    topic = filled(kafka, [{"n": 1}])
    job = to_lake(kafka, lake, commit_every="1h")
    seen = threading.Event()
    job.source(topic).map_batches(lambda batch: seen.set() or batch).to_table("copy")
    [port], pages = free_ports(1), []

    def look_and_stop():
        try:
            seen.wait(PATIENCE_S)
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
            connection.request("GET", "/metrics")
            pages.append(connection.getresponse().read())
        finally:
            job.stop()

    threading.Thread(target=look_and_stop, daemon=True).start()

    assert job.run(http=port).records_in == 1
    assert b"tailrace_" in pages[0]
    assert lake.query("FROM copy") == [(1,)]


@pytest.mark.parametrize(
    ("ending", "exit_code"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 0), (None, 0)]
)
def test_a_signal_or_the_end_of_the_program_commits(kafka, lake, program, ending, exit_code):
    topic = filled(kafka, [{"n": 1}])
    script = f"""
        import threading
        job = tailrace.Pipeline({topic!r}, brokers={kafka.address!r}, commit_every="1h",
                                catalog={lake.catalog!r}, data={lake.data!r})
        seen = threading.Event()
        def note(batch):
            print("seen")
            seen.set()
            return batch
        job.source({topic!r}).map_batches(note).to_table("copy")
        if {ending is None}:
            threading.Thread(target=job.run, daemon=True).start()
            seen.wait()
        else:
            job.run()
            print("went on")"""
    process = start_script(program, script)
    process.wait_for_output("seen")
    if ending:
        process.signal(ending)

    assert process.wait(exit_code).stdout == "seen\n"
    assert lake.query("FROM copy") == [(1,)]


NUMBERING = """
    import json, os, random
    import pyarrow as pa

    name, brokers, client, catalog, data, seed = sys.argv[1:]
    rng = random.Random(seed)

    def perhaps_die():
        if seed != "never" and job.summary.records_in and rng.random() < 0.15:
            os.kill(os.getpid(), 9)

    class Numbering:
        def __init__(self):
            self.counts = {}

        def process(self, batch):
            numbers = []
            for user in batch["user"].to_pylist():
                self.counts[user] = self.counts.get(user, 0) + 1
                numbers.append(self.counts[user])
            perhaps_die()
            return batch.append_column("nth", pa.array(numbers))

        def snapshot(self):
            perhaps_die()
            return json.dumps(self.counts).encode()

        def restore(self, snapshot):
            self.counts = json.loads(snapshot)

    job = tailrace.Pipeline(name, brokers=brokers, client=json.loads(client), commit_every="50ms",
                            catalog=catalog or None, data=data or None)
    numbered = job.source(name, columns=["id bigint", "user varchar"]).map_stateful(
        Numbering, partition_by="user", columns=["id bigint", "user varchar", "nth bigint"])
    numbered.to_table("numbered") if catalog else numbered.to_topic(name + "-numbered")
    job.run(until_end=seed == "never")
"""


@pytest.mark.parametrize("sink", ["topic", "table"])
def test_a_stateful_operator_killed_at_random_gives_each_result_once(
    kafka, lake, program, wait_until, sink
):
    topic = kafka.create_topic(partitions=3)
    output = kafka.create_topic(f"{topic}-numbered")
    client = json.dumps(QUICK_SESSIONS | {"transaction.timeout.ms": 3000})
    args = [
        topic,
        kafka.address,
        client,
        *([lake.catalog, lake.data] if sink == "table" else ["", ""]),
    ]
    rng, sent = random.Random(SEED), []

    def feed():
        batch = [{"id": len(sent) + n, "user": f"u{rng.randrange(9)}"} for n in range(20)]
        kafka.produce(topic, batch)
        sent.extend(batch)

    # Each life commits something, and then dies between a change of state and its commit.
    for life in range(2):
        process = start_script(program, NUMBERING, *args, f"{SEED}-{life}")
        wait_until(lambda p=process: feed() or p.returncode is not None, "a death")
        process.wait(exit_code=-signal.SIGKILL)
    start_script(program, NUMBERING, *args, "never").wait()

    if sink == "table":
        results = lake.query('SELECT id, "user", nth FROM numbered')
    else:
        results = [tuple(record.json().values()) for record in kafka.read(output)]
    assert sorted(result[:2] for result in results) == [tuple(row.values()) for row in sent]
    counts = Counter(row["user"] for row in sent)
    assert sorted(result[1:] for result in results) == sorted(
        (user, nth + 1) for user, count in counts.items() for nth in range(count)
    )
