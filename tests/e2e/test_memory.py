"""A memory limit changes no result, and what cannot fit under it is refused or stops the run."""

import re

import duckdb
from cli_support import Pipeline, counts, filled_topic, least_limit
from connect_support import Worker, await_task
from state_support import WINDOWS, Stateful, answers, event

from bench.topics import arrow_value
from testbed.kafka import Record


def ingest(kafka, lake, query, *flags):
    """The topic, and the command that takes the rows of `query` from it into a table."""
    values = map(arrow_value, duckdb.sql(query).to_arrow_reader(500))
    topic = filled_topic(kafka, values)
    command = ("ingest", topic, *kafka.args, *lake.args, "--format=arrow", "--until-end", "--json")
    return topic, (*command, *flags)


def test_a_limit_that_is_too_small_is_refused_before_anything_is_made(tailrace, kafka, lake):
    _, command = ingest(kafka, lake, "SELECT 1 AS id")
    limit = least_limit(tailrace, *command)
    assert not lake.exists()
    assert counts(tailrace.run(*command, limit)) == (1, 1, 0)


def test_row_groups_shrink_and_every_row_lands_once(tailrace, kafka, lake):
    rows = (
        "SELECT range AS id, range % 3 AS part, repeat(md5(id::text), 32) AS body FROM range(40000)"
    )
    topic, command = ingest(kafka, lake, rows, "--partition-by=part")
    tailrace.run(*command, least_limit(tailrace, *command))

    assert (
        lake.query(
            f'(FROM "{topic}" EXCEPT ALL {rows}) UNION ALL ({rows} EXCEPT ALL FROM "{topic}")'
        )
        == []
    )
    # Each partition has 13 MiB, which is one row group without a limit.
    files = [str(file) for file in lake.files()]
    [(largest,)] = lake.query("SELECT max(row_group_num_rows) FROM parquet_metadata(?)", [files])
    assert largest < 8000


def test_an_index_that_outgrows_the_limit_stops_the_run(tailrace, kafka, lake):
    rows = "SELECT range || repeat('k', 1000) AS id FROM range(100000)"
    topic, command = ingest(kafka, lake, rows, "--key=id")
    limit = least_limit(tailrace, *command)
    # First as it grows from commit to commit, and then as it is built from the whole table.
    for _ in range(2):
        failure = tailrace.run(*command, limit, exit_code=1).stderr
        assert re.search(f'table "{topic}": its index has grown .* Raise --memory-limit', failure)
        tailrace.run(*command)
        assert lake.query(f'SELECT count(*), count(DISTINCT id) FROM "{topic}"') == [(100000,) * 2]
        kafka.produce(topic, map(arrow_value, duckdb.sql(f"{rows} LIMIT 1").to_arrow_reader(1)))


def test_partitions_that_have_no_room_to_fetch_ahead_lose_nothing(tailrace, kafka, tmp_path):
    """Partition 0 is far ahead in event time, so it is put off while the others catch up."""
    pipeline = Stateful(kafka, tmp_path, {"v": WINDOWS}, partitions=3)
    records = [event(0, at, "a", at) for at in range(600) for _ in range(150)]
    records += [event(part, at / 100, "b", at) for part in (1, 2) for at in range(60_000)]
    pipeline.produce(records)
    command = ("run", pipeline, "--drain", "--json")
    assert counts(tailrace.run(*command, least_limit(tailrace, *command)))[::2] == (len(records), 0)
    assert pipeline.sent("v") == answers(records)[0]


def test_a_record_larger_than_every_buffer_still_passes(tailrace, kafka, tmp_path):
    room = {"max.message.bytes": str(32 << 20)}
    values = [b"a" * (20 << 20), b"b", b"c" * (20 << 20)]
    topic = filled_topic(kafka, map(Record, values), config=room)
    output = kafka.create_topic(config=room)
    sections = f"""
        [source.s]
        topic = "{topic}"
        format = "bytes"
        [sink.t]
        from = "s"
        topic = "{output}"
        format = "bytes"
        """
    command = ("run", Pipeline(tmp_path, kafka.address, sections), "--until-end")
    tailrace.run(*command, least_limit(tailrace, *command))
    assert [record.value for record in kafka.read(output)] == values


def test_connectors_share_their_workers_limit(tailrace, kafka, tmp_path, sink):
    worker = Worker(kafka, tailrace, tmp_path, "--memory-limit=64MiB")
    refused = sink()
    worker.create(refused)
    assert "Raise --memory-limit" in await_task(worker, refused.name, "FAILED")["trace"]
