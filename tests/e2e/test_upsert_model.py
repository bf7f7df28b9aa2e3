"""Keyed tables against a dictionary: beside DuckDB's own changes, and through crashes."""

import contextlib
import os
import random

import pytest
from lake_support import judge, on, snapshot, wait_for_offsets
from test_chaos import QUICK_SESSIONS, torment
from upsert_support import KEYED, put, repartitioned, rows, tombstone

from testbed.kafka import Writer
from testbed.lake import in_turn
from testbed.waiting import repeating, wait_until

SEED = int(os.environ.get("TAILRACE_TEST_SEED", "1"))
KEYS = 300
COLUMNS = ["id bigint", "v bigint", "note varchar"]


def wait_for_commit(job, lake):
    wait_for_offsets(lake, sum(job.kafka.end_offsets(job.topic).values()))


class Model:
    """Makes each change to the table and to a dictionary."""

    def __init__(self, job, lake, rng):
        self.job, self.lake, self.rng = job, lake, rng
        self.rows = {}
        self.writer = Writer(job.kafka.client_config)

    def some_keys(self):
        # Up to ten rows, DuckDB keeps its changes in the catalog.
        return self.rng.sample(range(KEYS), self.rng.choice([1, 3, 40, 200]))

    def ours(self):
        records = []
        for key in self.some_keys() * self.rng.choice([1, 2]):
            if self.rng.random() < 0.2:
                records.append(tombstone(str(key)))
                self.rows.pop(key, None)
                continue
            row = {"id": key, "v": self.rng.randrange(1000)}
            if self.rng.random() < 0.5:
                row["note"] = self.rng.choice([None, f"n{key}", "ours"])
            records.append(put(row))
            self.rows[key] = (row["v"], row.get("note", self.rows.get(key, (0, None))[1]))
        self.writer.produce(self.job.topic, records)
        wait_for_commit(self.job, self.lake)

    def duck(self, sql):
        """Upkeep may commit at any moment, which makes DuckDB's transaction fail."""
        in_turn(lambda: self.connection.execute(sql), "conflict")

    def insert(self):
        if keys := [key for key in self.some_keys() if key not in self.rows]:
            self.duck(f"INSERT INTO t SELECT unnest({keys}), -1, 'inserted'")
            self.rows |= dict.fromkeys(keys, (-1, "inserted"))

    def update(self):
        keys, note = self.some_keys(), f"u{self.rng.randrange(1000)}"
        self.duck(f"UPDATE t SET note = '{note}' WHERE list_contains({keys}, id)")
        self.rows |= {key: (self.rows[key][0], note) for key in keys if key in self.rows}

    def delete(self):
        keys = self.some_keys()[:60]
        self.duck(f"DELETE FROM t WHERE list_contains({keys}, id)")
        self.rows = {key: row for key, row in self.rows.items() if key not in keys}

    def checkpoint(self):
        self.duck("CHECKPOINT")

    def compact(self):
        self.job.tailrace.run(
            "lake", "compact", "--catalog", self.lake.catalog, *self.lake.args[4:]
        )

    def expected(self):
        return sorted((key, *row) for key, row in self.rows.items())


@pytest.mark.parametrize(
    ("lake", "partition_by"),
    [("sqlite", ""), ("postgres+s3", "partition_by = ['bucket(3, v)']")],
    indirect=["lake"],
)
def test_our_changes_and_duckdbs_give_what_a_dictionary_holds(feed, lake, partition_by):
    rng = random.Random(f"{SEED}{lake.kind}{partition_by}")
    sink = f'{KEYED}\non_absent = "keep"\n{partition_by}'
    job = repartitioned(feed(top='commit_every = "20ms"', sink=sink, columns=COLUMNS), 3)
    lake.connect().close()
    copy = job.tailrace.start("run", job.path)
    model, history = Model(job, lake, rng), {}
    model.ours()
    steps = [model.ours] * 6 + [model.insert, model.update, model.delete] * 2
    steps += [model.checkpoint, model.compact]
    with lake.connect() as model.connection:
        for step in (step for _ in range(2) for step in rng.sample(steps, len(steps))):
            step()
            history[snapshot(lake)] = model.expected()
            found = model.connection.sql("FROM t ORDER BY ALL").fetchall()
            assert found == model.expected(), f"seed {SEED}, after {step.__name__}"
    copy.stop()
    with lake.connect() as duck:
        assert judge(duck) == model.expected()
        for version, expected in history.items():
            found = duck.sql(f"FROM t AT (VERSION => {version}) ORDER BY ALL").fetchall()
            assert found == expected, f"seed {SEED}, snapshot {version}"
    changes = "".join(
        text for (text,) in lake.sql("SELECT changes_made FROM ducklake_snapshot_changes")
    )
    assert "rewrite_delete" in changes and "inlined_delete" in changes


@contextlib.contextmanager
def changing(job, model):
    """Sends changes until the block ends. Each is a partial row, so a lost one shows."""
    rng = random.Random(SEED)
    writer = Writer(job.kafka.client_config)

    def send():
        records = []
        for key in rng.choices(range(2000), k=50):
            if rng.random() < 0.1:
                records.append(tombstone(str(key)))
                model.pop(key, None)
                continue
            change = {"id": key, rng.choice("abc"): rng.randrange(10**9)}
            records.append(put(change))
            model[key] = model.get(key, {}) | change
        writer.produce(job.topic, records)

    with repeating(send, every_s=0.05):
        yield


@on("postgres")
def test_two_copies_killed_and_frozen_while_postgres_restarts_leave_one_row_a_key(feed, lake):
    names = ["id", "a", "b", "c"]
    job = feed(
        top='commit_every = "100ms"',
        sink=f'{KEYED}\non_absent = "keep"',
        columns=[f"{name} bigint" for name in names],
    )
    client = "".join(f'\nclient."{name}" = "{value}"' for name, value in QUICK_SESSIONS.items())
    job.path.write_text(job.path.read_text().replace("[kafka]", f"[kafka]{client}"))
    model = {}
    with changing(repartitioned(job, 4), model):
        restart = lambda number: number % 2 == 1 and lake.postgres.restart()  # noqa: E731
        copies = torment(job.tailrace, job.path, 4, restart)
        wait_until(lambda: len(lake.poll("SELECT 1 FROM ducklake_snapshot")) > 5, "some commits")
    wait_for_commit(job, lake)
    for copy in copies:
        copy.stop()
    assert rows(lake) == [tuple(map(model[key].get, names)) for key in sorted(model)]
