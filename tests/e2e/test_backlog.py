"""A backlog is taken in order of event time, so it needs little more state than running live."""

import json

import duckdb
import pytest
from cli_support import Pipeline, counts
from state_support import WINDOWS as SUMS
from state_support import Stateful, event

from bench.topics import arrow_value
from testbed.kafka import Record, unique_name

PAIRED = 'partitioned_by = ["part"]'
SPAN_MS = 1_000_000
# The rows of each partition. All cover the same time.
SIZES = {"a": (100_000, 100_000, 500_000), "b": (1000, 1000, 1000)}
WINDOWS = """SELECT window_start, id, part FROM tumble(a, INTERVAL 1 SECOND)
    GROUP BY ALL HAVING count(*) = 1 AND id % 1000 = 0"""
JOIN = """SELECT a.id, a.part FROM a JOIN b ON a.part = b.part AND a.ms = b.ms
    AND a.t BETWEEN b.t - INTERVAL 1 SECOND AND b.t + INTERVAL 1 SECOND"""


@pytest.fixture(scope="module")
def backlog(kafka):
    topics = {name: kafka.create_topic(partitions=3) for name in SIZES}
    for name, sizes in SIZES.items():
        for part, size in enumerate(sizes):
            rows = duckdb.sql(f"""
                SELECT range AS id, {part} AS part, range * {SPAN_MS} // {size} AS ms,
                    epoch_ms(ms) AS t FROM range({size})""")
            values = map(arrow_value, rows.to_arrow_reader(500))
            kafka.produce(topics[name], [Record(value, partition=part) for value in values])
    return topics


def pipeline_on(kafka, folder, backlog, sql, partitioning, top=""):
    sections = f'[view.v]\nsql = """{sql}"""\n[sink.v]\nfrom = "v"\ntopic = "{unique_name()}"\n'
    for name in SIZES if sql == JOIN else ["a"]:
        sections += f"""
            [source.{name}]
            topic = "{backlog[name]}"
            format = "arrow"
            time = "t"
            max_delay = "0s"
            idle_after = "1h"
            {partitioning}
            """
    return Pipeline(folder, kafka.address, sections, top=top)


@pytest.mark.parametrize(
    ("sql", "partitioning", "rows_out", "max_mib"),
    [
        (WINDOWS, "", 700, 4),
        (JOIN, "", 3000, 14),
        (JOIN, PAIRED, 3000, 9),
    ],
    ids=["window", "join", "paired join"],
)
def test_what_is_fetched_ahead_does_not_wait_in_state(
    tailrace, kafka, tmp_path, backlog, sql, partitioning, rows_out, max_mib
):
    pipeline = pipeline_on(kafka, tmp_path, backlog, sql, partitioning)
    summary = json.loads(tailrace.run("run", pipeline, "--drain", "--json").stdout)
    assert (summary["rows_out"], summary["rejected"]) == (rows_out, 0)
    # Room for a batch of each partition, and the rows between two watermarks of a repartition.
    # Taken as they are fetched, they need over twice as much.
    assert 0 < summary["peak_state_bytes"] < max_mib << 20


def test_a_commit_does_not_list_every_origin_in_every_partition(tailrace, kafka, tmp_path):
    sizes = []
    for partitions in (2, 16):
        pipeline = Stateful(kafka, tmp_path, {"v": SUMS}, partitions=partitions)
        pipeline.produce([event(at, 10 + at, "a") for at in range(partitions)])
        assert counts(tailrace.run("run", pipeline, "--until-end", "--json"))[0] == partitions
        positions = pipeline.records(f"{pipeline.name}-positions")
        sizes.append(max(len(each.value) for each in positions if b"heard" in each.value))
    assert sizes[1] < sizes[0] + 100  # An entry for each origin would add over 300.


def test_a_stop_leaves_what_waits_for_its_turn_to_the_next_run(
    tailrace, kafka, tmp_path, backlog, wait_until
):
    pipeline = pipeline_on(kafka, tmp_path, backlog, JOIN, PAIRED, 'commit_every = "10ms"')
    first = tailrace.start("run", pipeline, "--json")
    wait_until(lambda: any(kafka.group_offsets(pipeline.name, backlog["a"]).values()), "a commit")
    first.stop()
    second = tailrace.run("run", pipeline, "--drain", "--json")
    summaries = [json.loads(process.stdout) for process in (first, second)]
    assert sum(summary["rows_out"] for summary in summaries) == 3000
    assert max(summary["peak_state_bytes"] for summary in summaries) < 9 << 20
