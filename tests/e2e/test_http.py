"""`--http`: the probes, what the metrics count, and who may see what."""

import base64
import contextlib
import random
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cli_support import Pipeline
from connect_support import Worker, await_task
from state_support import START_MS, WINDOWS, Stateful, event
from watch_support import MARKUP, Orders, Watched, outcomes, watch

from testbed.kafka import Record, unique_name
from testbed.waiting import wait_until


def login(text):
    return {"Authorization": f"Basic {base64.b64encode(text).decode()}"}


@pytest.fixture
def nobody():
    """An address of ours that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_after_kills_every_record_is_written_filtered_or_rejected(kafka, lake, tailrace, tmp_path):
    orders = Orders(kafka, tmp_path, lake)
    # A restart then need not wait for the killed process's session to end.
    orders.add_client({"group.instance.id": "only"})
    rng = random.Random(10)
    fates = [[], []]

    def produce(count):
        for partition, log in enumerate(fates):
            drawn = rng.choices(range(3), (6, 3, 1), k=count)
            values = [{"id": 1, "n": (1, -1, "text")[fate]} for fate in drawn]
            orders.produce(*values, partition=partition)
            log += drawn
        return [fate for log in fates for fate in log[-count:]]

    def caught_up(scrape):
        return scrape.values("committed_offset") == [len(log) for log in fates]

    def stored():
        return [lake.query(f"SELECT count(*) FROM {table}")[0][0] for table in tables]

    tables = ("kept", "tailrace_rejects")
    kept = set_aside = 0
    for life in range(3):
        run = watch(tailrace, orders)
        # With whatever the last life left uncommitted.
        before = outcomes(run.until(caught_up))
        fresh = produce(500)
        last = run.until(caught_up)
        written, filtered, rejected = outcomes(last)
        assert filtered - before[1] == fresh.count(1)
        everything = [*fates[0], *fates[1]]
        totals = [everything.count(0), everything.count(2)]
        assert [kept + written, set_aside + rejected] == totals == stored()
        assert last("rejects_total", reason="mismatch") == rejected
        assert last("rows_out_total") == written
        if life < 2:
            produce(2000)
            run.process.kill()
            kept, set_aside = stored()

    assert last("lag_records") == last("lag_seconds") == 0
    assert last("commit_duration_seconds_count") > 0
    assert last("file_written_bytes_total") > last("files_written_total") > 0


def test_a_record_counts_once_however_many_rows_and_sinks_it_has(kafka, lake, tailrace, tmp_path):
    topic = kafka.create_topic()
    values = [{"id": 1, "n": 3}, {"id": 2, "n": 0}, b"{", None, {"id": 3, "n": 2}]
    for key, value in zip("12x13", values, strict=True):
        with kafka.transaction() as writer:  # Its markers leave gaps in the offsets.
            writer.produce(topic, [Record(value, key=key)])
    sections = f"""
        [source.s]
        topic = "{topic}"
        columns = ["id bigint", "n bigint"]
        [view.many]
        sql = "SELECT id, unnest(range(n)) AS i FROM s"
        [view.some]
        sql = "FROM s WHERE n = 3"
        [sink.many]
        from = "many"
        topic = "{unique_name()}"
        [sink.latest]
        from = "some"
        table = "latest"
        key = ["id"]
        [sink.all]
        from = "some"
        table = "everything"
        """
    run = watch(
        tailrace, Pipeline(tmp_path, kafka.address, sections, lake, 'commit_every = "100ms"')
    )
    scrape = run.committed(10)

    assert outcomes(scrape, stage="topics") == (3, 1, 1)
    assert scrape("rows_out_total", stage="topics") == 6
    assert outcomes(scrape, stage="tables") == (2, 2, 1)
    assert scrape("index_bytes", stage="tables") > 0


def test_it_says_which_partition_windows_wait_for(kafka, tailrace, tmp_path):
    pipeline = Stateful(kafka, tmp_path, {"w": WINDOWS}, source='idle_after = "1h"')
    pipeline.produce([event(0, 50, "a"), event(0, 1, "late"), event(1, 2, "a")])
    run = watch(tailrace, pipeline)

    sentence = run.sentence("silent")
    assert sentence.startswith(f"Windows wait for {pipeline.topic}/1, which has been silent for ")
    scrape = run.until(
        lambda scrape: (
            scrape("records_in_total") == 3
            and scrape("waiting", on="watermark")
            and scrape("state_bytes")
        )
    )
    assert outcomes(scrape) == (2, 0, 1)
    assert scrape("rejects_total", reason="late") == 1
    watermarks = scrape.values("watermark_timestamp_seconds", topic=pipeline.topic)
    assert watermarks == [START_MS / 1000 + 50, START_MS / 1000 + 2]
    wait_until(lambda: run.get("/readyz") == (200, "ok\n"))


def test_an_outage_shows_as_unready_with_growing_lag(kafka, lake, tailrace, tmp_path):
    orders = Orders(kafka, tmp_path, lake)
    orders.produce({"n": 1})
    run = watch(tailrace, orders)
    run.committed(1)
    tailrace.run("lake", "pause", "--catalog", lake.catalog)
    an_hour_ago = int(time.time() - 3600) * 1000
    kafka.produce(orders.topic, [Record({"n": 2}, timestamp=an_hour_ago, partition=0)])

    assert "paused" in run.sentence("The commit has waited for")
    wait_until(lambda: run.get("/readyz") == (503, "stage tables is waiting on commit\n"))
    orders.produce({"n": 3}, {"n": 4})
    scrape = run.until(lambda scrape: scrape("lag_records") == 3)
    assert scrape("lag_seconds") >= 3600
    assert (scrape("waiting", on="commit"), scrape("ready")) == (1, 0)
    assert run.get("/healthz") == (200, "ok\n")

    tailrace.run("lake", "resume", "--catalog", lake.catalog)
    wait_until(lambda: run.get("/readyz")[0] == 200)


def test_a_broker_that_is_gone_stays_one_outage(tailrace, lake, tmp_path):
    (tmp_path / "one.jsonl").write_text('{"n": 1}\n')
    broker = tailrace.start("demo", "--input", "one.jsonl", "--keep")
    address = wait_until(lambda: re.search(r"--brokers (\S+)\s", broker.stdout))[1]
    flags = ["-b", address, "-X", "session.timeout.ms=6000", "--http", "0"]
    run = Watched(tailrace.start("ingest", "events", *lake.args, *flags))
    run.committed(1)
    broker.kill()

    run.process.wait_for_output("so we cannot look up the topics")
    wait_until(lambda: run.get("/readyz")[0] == 503)
    run.until(lambda scrape: scrape("waiting", on="input"))
    # Giving up its partitions succeeds, which must not pass for the broker's return.
    log = run.process.stop().stderr
    assert "no longer waiting" not in log.partition("so we cannot look up the topics")[2]


def test_the_probes_answer_while_there_is_no_broker(tailrace, lake, nobody):
    for verb in (["ingest", "t", *lake.args], ["connect"]):
        run = Watched(tailrace.start(*verb, "-b", nobody, "--http", ":0"))
        assert "http://127.0.0.1:" in run.process.stderr
        assert run.get("/healthz") == (200, "ok\n")
        assert run.get("/readyz")[0] == 503
        assert run.scrape().values("ready") == [0]
    assert run.get("/connectors")[0] == 503


def test_records_reach_only_loopback_or_those_with_credentials(kafka, lake, tailrace, tmp_path):
    (tmp_path / "users").write_text("ann: open sesame\n")

    def start(*flags, address):
        orders = Orders(kafka, tmp_path, lake, f'table = "{unique_name()}"')
        orders.produce({"id": 1, "n": "private"})
        return watch(tailrace, orders, *flags, address=address)

    local = start(address="0")
    exposed = start(address="0.0.0.0:0")
    guarded = start("--http-credentials", "users", address="0.0.0.0:0")

    local.committed(1)
    assert "private" in local.text("/status.json")
    assert "private" not in local.text("/metrics")
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    for headers in ({"Host": "page.example"}, {"Origin": "http://page.example"}, link):
        assert local.get("/status.json", headers)[0] == 403
        assert local.get("/healthz", headers)[0] == 200
    assert local.get("/", link)[0] == 200
    assert local.get("/", link | {"Sec-Fetch-Dest": "iframe"})[0] == 403
    assert local.get("/metrics", method="DELETE")[0] == 405
    assert local.get("/nothing")[0] == 404

    exposed.committed(1)
    for headers in ({}, {"Host": "localhost"}, {"Host": "tailrace.example"}):
        (reject,) = exposed.status(headers)["pipelines"][0]["stages"][0]["rejects"]
        assert set(reject) == {"at_ms", "node", "topic", "partition", "offset", "reason"}

    for path in ("/", "/metrics", "/status.json"):
        assert guarded.get(path)[0] == guarded.get(path, login(b"ann:open"))[0] == 401
    assert guarded.get("/healthz")[0] == 200
    wait_until(lambda: "private" in guarded.text("/status.json", login(b"ann:open sesame")))


def test_slow_and_oversized_requests_hold_up_nothing(kafka, lake, tailrace, tmp_path):
    orders = Orders(kafka, tmp_path, lake)
    run = watch(tailrace, orders)
    with contextlib.ExitStack() as stack:

        def send(request):
            connection = socket.create_connection(("127.0.0.1", run.port), timeout=120)
            stack.enter_context(connection)
            with contextlib.suppress(ConnectionError):
                connection.sendall(request)
            return connection

        def status_of(request):
            """None if the server hung up first."""
            with contextlib.suppress(ConnectionError):
                return send(request).recv(12)[9:].decode() or None

        assert status_of(b"GET /" + b"a" * 8000 + b" HTTP/1.1\r\n\r\n") == "404"
        assert status_of(b"GET /" + b"a" * 9000 + b" HTTP/1.1\r\n\r\n") in ("414", None)
        assert status_of(b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 100_000) in ("400", None)
        body = b"POST / HTTP/1.1\r\nContent-Length: 4000000\r\n\r\n" + b"a" * 4_000_000
        assert status_of(body) in ("413", None)

        with ThreadPoolExecutor(16) as crowd:
            assert set(crowd.map(run.get, ["/healthz"] * 48)) == {(200, "ok\n")}
        for _ in range(100):
            send(b"GET /metrics HTTP/1.1\r\nHost: loc")
        orders.produce({"id": 1, "n": 1})
        assert outcomes(run.committed(1)) == (1, 0, 0)
        send(b"GET /metrics HTTP/1.1\r\nHost: loc")
        run.process.stop()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--http", "nowhere"], "Give --http a port, or HOST:PORT"),
        (["--http", "70000"], "Give --http a port, or HOST:PORT"),
        (["--http", "0", "--http-credentials", "missing"], "missing"),
        (["--http-credentials", "users"], "guards nothing without --http"),
    ],
)
def test_a_wrong_address_is_refused_before_anything_starts(tailrace, lake, nobody, flags, words):
    refusal = tailrace.run("ingest", "t", "-b", nobody, *lake.args, *flags, exit_code=2)
    assert words in refusal.stderr
    assert not lake.exists()


def test_a_worker_has_each_connectors_metrics_and_state(kafka, tailrace, tmp_path, sink):
    worker = Worker(kafka, tailrace, tmp_path)
    good = sink({"flush.interval.ms": "100"})
    bad = sink({"topic2table.map": None})
    good.produce({"n": 1}, {"n": 2})
    bad.produce(MARKUP)
    worker.create(good)
    worker.create(bad)
    run = Watched(worker.process)

    assert outcomes(run.committed(2, pipeline=good.name), pipeline=good.name) == (2, 0, 0)
    await_task(worker, bad.name, "FAILED")
    assert run.scrape()("connector_state", pipeline=bad.name, state="failed") == 1
    assert run.sentence("It has failed: ")
    assert run.get("/readyz") == (200, "ok\n")
    worker.call("PUT", f"/connectors/{good.name}/pause")
    paused = run.until(lambda scrape: scrape("connector_state", state="paused"))
    assert paused.values("records_in_total") == []
    assert "<main>" in run.text("/status")
