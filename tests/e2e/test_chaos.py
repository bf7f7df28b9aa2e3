"""Two copies of a pipeline, killed and frozen at random, while records keep arriving."""

import collections
import contextlib
import json
import os
import random
import time

from cli_support import Pipeline

from testbed.kafka import Kafka, Writer
from testbed.waiting import PATIENCE_S, repeating, wait_until

SEED = int(os.environ.get("TAILRACE_TEST_SEED", "1"))
PARTITIONS = 4
# A quicker expiry than the default's 10 s, so that a short test sees many.
QUICK_SESSIONS = {"session.timeout.ms": 1500, "heartbeat.interval.ms": 200}


def value_of(n):
    """Every 50th record is bad, new fields keep appearing, and `x` becomes a fraction."""
    if n % 50 == 49:
        return f"bad {n}"
    return {"n": n, "x": n + 0.5 if n > 5000 else n, f"f{min(n // 4000, 8)}": "v"}


@contextlib.contextmanager
def feeding(kafka, topic):
    """Yields the list of numbers sent, which grows until the block ends."""
    sent = []
    producer = Writer({**kafka.client_config, "message.timeout.ms": 0}).producer

    def feed():
        if len(producer) > 50_000:  # Its queue must not overflow while the broker is down.
            return
        for n in range(len(sent), len(sent) + 40):
            value = value_of(n)
            text = value if isinstance(value, str) else json.dumps(value)
            producer.produce(topic, text, partition=n % PARTITIONS)
            sent.append(n)

    with repeating(feed, every_s=0.02):
        yield sent
    assert producer.flush(PATIENCE_S) == 0


def torment(tailrace, pipeline, rounds, between=lambda _: None):
    """Ends with both copies running, neither having given up."""
    rng = random.Random(SEED)
    copies = [tailrace.start("run", pipeline) for _ in range(2)]
    for number in range(rounds):
        time.sleep(rng.uniform(0.5, 2.5))
        victim = rng.randrange(2)
        assert copies[victim].returncode is None
        if number % 2:
            copies[victim].freeze()
            time.sleep(rng.uniform(1, 4))
            copies[victim].thaw()
        else:
            copies[victim].kill()
            copies[victim] = tailrace.start("run", pipeline)
        between(number)
    return copies


def split(sent):
    return [n for n in sent if n % 50 != 49], sorted(f"bad {n}".encode() for n in sent[49::50])


def finish(tailrace, pipeline, copies):
    tailrace.run("run", pipeline, "--until-end")
    for copy in copies:
        copy.stop()


def doubling(topic, output):
    return f"""
        [source.s]
        topic = "{topic}"
        columns = ["n bigint"]
        [view.v]
        sql = "SELECT 2 * n AS twice FROM s"
        [sink.out]
        from = "v"
        topic = "{output}"
        """


def test_a_table_gets_every_record_once(tailrace, kafka, lake, tmp_path):
    topic = kafka.create_topic(partitions=PARTITIONS)
    sections = f'[source.s]\ntopic = "{topic}"\n[sink.t]\nfrom = "s"\ntable = "t"\n'
    pipeline = Pipeline(tmp_path, kafka.address, sections, lake, 'commit_every = "100ms"')
    pipeline.add_client(QUICK_SESSIONS)
    with feeding(kafka, topic) as sent:
        copies = torment(tailrace, pipeline, rounds=12)
        # However slow the machine, there are many commits, and `x` has become a fraction.
        snapshots = "SELECT 1 FROM ducklake_snapshot LIMIT 11"
        wait_until(lambda: len(lake.poll(snapshots)) > 10 and len(sent) > 8000, "progress")
    finish(tailrace, pipeline, copies)

    good, bad = split(sent)
    assert lake.query("SELECT n, x FROM t ORDER BY n") == [(n, value_of(n)["x"]) for n in good]
    assert sorted(value for (value,) in lake.query("SELECT value FROM tailrace_rejects")) == bad


def test_a_committed_reader_sees_each_result_once(tailrace, own_broker, tmp_path):
    kafka = Kafka(own_broker.address)
    topic, output = (kafka.create_topic(partitions=PARTITIONS) for _ in range(2))
    pipeline = Pipeline(tmp_path, kafka.address, doubling(topic, output))
    pipeline.add_client(QUICK_SESSIONS)

    def upset_broker(number):
        if number == 4:
            own_broker.restart()

    with feeding(kafka, topic) as sent:
        copies = torment(tailrace, pipeline, rounds=10, between=upset_broker)
    finish(tailrace, pipeline, copies)

    rejects = f"{pipeline.name}-rejects"
    good, bad = split(sent)
    seen = collections.Counter(record.json()["twice"] for record in kafka.read(output))
    assert seen == collections.Counter(2 * n for n in good)
    assert sorted(record.value for record in kafka.read(rejects)) == bad
