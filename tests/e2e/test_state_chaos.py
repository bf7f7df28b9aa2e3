"""One to three copies of a stateful pipeline join, leave, die and freeze while records arrive."""

import contextlib
import random
import time

from state_support import TOTALS, WINDOWS, Stateful, answers, event
from test_chaos import QUICK_SESSIONS, SEED

from testbed.kafka import Writer
from testbed.waiting import repeating, wait_until

PARTITIONS = 4


@contextlib.contextmanager
def feeding(pipeline):
    """Yields the records sent: disordered, some late, with one hot key."""
    sent, rng = [], random.Random(SEED)
    writer = Writer(pipeline.kafka.client_config)

    def feed():
        seconds = len(sent) / 50
        batch = [
            event(
                rng.randrange(PARTITIONS),
                seconds + 20 - rng.expovariate(0.5),
                f"k{int(rng.paretovariate(0.6)) % 200}",
                rng.randrange(100),
            )
            for _ in range(40)
        ]
        writer.produce(pipeline.topic, batch)
        sent.extend(batch)

    with repeating(feed, every_s=0.05):
        yield sent


def test_windows_and_totals_equal_duckdbs_in_a_topic_and_a_table(tailrace, kafka, lake, tmp_path):
    pipeline = Stateful(
        kafka,
        tmp_path,
        {"windows": WINDOWS, "totals": TOTALS},
        ("topic", "table"),
        lake,
        PARTITIONS,
        'max_delay = "2s"',
        'commit_every = "100ms"',
    )
    # These two keep their state in the stage that commits to the lake.
    for view, sql in (("windows_only", WINDOWS), ("totals_only", TOTALS)):
        pipeline.add(
            f'[view.{view}]\nsql = "{sql}"\n[sink.{view}]\nfrom = "{view}"\ntable = "{view}"\n'
        )
    pipeline.add_client(QUICK_SESSIONS | {"transaction.timeout.ms": 4000})

    rng = random.Random(SEED)
    with feeding(pipeline) as sent:
        copies = [tailrace.start("run", pipeline)]
        for step in ("join", "freeze", "join", "kill", "freeze", "leave", "join", "kill", "join"):
            time.sleep(rng.uniform(1, 2.5))
            assert all(copy.returncode is None for copy in copies)
            rng.shuffle(copies)
            if step == "join":
                copies.append(tailrace.start("run", pipeline))
            elif step == "freeze":
                copies[0].freeze()
                time.sleep(rng.uniform(2, 4))
                copies[0].thaw()
            elif step == "kill":
                copies.pop().kill()
            else:
                copies.pop().stop()
        wait_until(lambda: len(sent) >= 2000, "enough records for some to be late")
    # The copies that are not told to drain join in.
    tailrace.run("run", pipeline, "--drain")
    for copy in copies:
        copy.stop()

    windows, totals = answers(sent, max_delay_ms=2000)
    assert pipeline.sent("windows") == windows
    assert pipeline.latest("totals") == totals
    for suffix in ("", "_only"):
        assert sorted(pipeline.stored("windows" + suffix)) == windows
        assert pipeline.stored("totals" + suffix) == totals
    late = len(sent) - sum(count for _, _, count, _ in windows)
    assert late > 0
    assert [reason for reason, *_ in pipeline.rejects()] == ["late"] * 2 * late
