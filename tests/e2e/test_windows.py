"""Aggregates and windows through the binary, judged by DuckDB on the rows that were not late."""

import json
import random
import re

import pytest
from cli_support import Pipeline, filled_topic

from testbed.program import ROOT

START_MS = 1_700_000_000_000
DELAY_MS = 4000
SOURCE = """
[source.sales]
topic = "{topic}"
columns = ["id bigint", "country varchar", "amount decimal(9,2)", "ms bigint"]
time = "ms"
max_delay = "4s"
"""
PAGE = (ROOT / "docs" / "time.md").read_text()
PAGE_QUERIES = re.findall(r"`(SELECT [^`]+)` \|\n", PAGE) + re.findall(r"```sql\n([^`]+)```", PAGE)

# What the window functions mean, for DuckDB. A session is per country.
MACROS = """
CREATE TEMP MACRO hop(t, size, slide) AS TABLE
    SELECT * EXCLUDE (back), time_bucket(slide, to_timestamp(ms // 1000), to_timestamp(0))
        - back * slide AS window_start, window_start + size AS window_end
    FROM query_table(t), range((epoch(size) / epoch(slide))::INT) r(back);
CREATE TEMP MACRO tumble(t, size) AS TABLE FROM hop(t, size, size);
CREATE TEMP MACRO session(t, gap) AS TABLE
    SELECT *, make_timestamptz(1000 * min(ms) OVER same) AS window_start,
        make_timestamptz(1000 * max(ms) OVER same) + gap AS window_end
    FROM (SELECT *, count(*) FILTER (opens) OVER (PARTITION BY country ORDER BY ms) AS visit
          FROM (SELECT *, ms - lag(ms) OVER (PARTITION BY country ORDER BY ms) >= epoch_ms(gap)
                    AS opens FROM query_table(t)))
    WINDOW same AS (PARTITION BY country, visit);
CREATE TEMP MACRO deduplicate(t, within, key) AS TABLE
    FROM query_table(t) QUALIFY row_number() OVER (PARTITION BY id ORDER BY ms) = 1;
"""


def sales(seed, count):
    """Out of order by less than the delay, with repeated ids, and skewed towards one country."""
    generator = random.Random(seed)
    countries = ["NZ"] * 20 + [None, *(f"c{n}" for n in range(40))]
    return [
        {
            "id": generator.randrange(count // 2),
            "country": generator.choice(countries),
            "amount": generator.randrange(1_000_000) / 100,
            "ms": START_MS + (n + generator.randrange(DELAY_MS // count) * count) + n // 20 * count,
        }
        for n in range(count)
    ]


def view(name, sql, sink):
    return f'[view.{name}]\nsql = {json.dumps(sql)}\n[sink.{name}]\nfrom = "{name}"\n{sink}\n'


@pytest.mark.parametrize(("threads", "runs"), [(1, 1), (4, 3)])
def test_the_pages_queries_give_duckdbs_answers(kafka, lake, tailrace, tmp_path, threads, runs):
    assert len(PAGE_QUERIES) == 5
    queries = [*PAGE_QUERIES, "SELECT country, sum(amount) AS total FROM sales GROUP BY country"]
    rows, topic = sales(seed=threads, count=1500), kafka.create_topic(partitions=4)
    views = "".join(view(f"v{n}", sql, f'table = "v{n}"') for n, sql in enumerate(queries))
    pipeline = Pipeline(tmp_path, kafka.address, SOURCE.format(topic=topic) + views, lake)
    for run in range(runs):
        part = rows[run * len(rows) // runs : (run + 1) * len(rows) // runs]
        for partition in range(3):
            kafka.produce(topic, part[partition::3], partition=partition)
        end = "--drain" if run == runs - 1 else "--until-end"
        tailrace.run("run", pipeline, end, "--threads", threads)

    with lake.connect() as connection:
        types = {"id": "bigint", "country": "varchar", "amount": "decimal(9,2)", "ms": "bigint"}
        connection.execute(
            "CREATE TEMP TABLE sales AS SELECT unnest(from_json($1, $2), max_depth := 2)",
            [json.dumps(rows), json.dumps([types])],
        )
        connection.execute(MACROS)
        for number, sql in enumerate(queries):
            got, want = (
                connection.sql(f"SELECT q::VARCHAR FROM ({query}) q ORDER BY 1").fetchall()
                for query in (f"FROM v{number}", sql)
            )
            assert want and got == want, sql


def test_groups_are_keyed_updated_and_deleted_in_topics_and_tables(kafka, lake, tailrace, tmp_path):
    def sale(country, amount):
        return {"country": country, "amount": amount, "ms": START_MS}

    topic = filled_topic(kafka, [sale("NZ", 5), sale(None, 7), sale("", 3), sale("KE", -1)])
    output = kafka.create_topic(partitions=1)
    sql = "SELECT country, sum(amount) AS total FROM sales GROUP BY ALL HAVING total > 0"
    sections = SOURCE.format(topic=topic) + view("totals", sql, 'table = "totals"')
    sections += f'[sink.topic]\nfrom = "totals"\ntopic = "{output}"\n'
    pipeline = Pipeline(tmp_path, kafka.address, sections, lake)

    tailrace.run("run", pipeline, "--until-end")
    keys = {record.json()["country"]: record.key for record in kafka.read(output)}
    assert set(keys) == {"NZ", None, ""}
    assert keys["NZ"] == b"NZ"
    assert len(set(keys.values()) - {None}) == 3

    kafka.produce(topic, [sale("NZ", 1), sale(None, -7), sale("", 0), sale("KE", -1)])
    tailrace.run("run", pipeline, "--until-end")
    changes = {record.key: record.value for record in kafka.read(output)[3:]}
    assert changes == {b"NZ": b'{"country":"NZ","total":6.00}', keys[None]: None}
    assert lake.query("SELECT country, total FROM totals ORDER BY 1") == [("", 3), ("NZ", 6)]


def test_an_inferred_source_can_be_grouped_by_binary_and_nested_keys(kafka, tailrace, tmp_path):
    topic = filled_topic(kafka, [{"id": n, "tags": [n % 2]} for n in range(5)])
    output = kafka.create_topic()
    sql = "SELECT unhex('ff00') AS raw, tags::int[] AS list, sum(id) AS ids FROM t GROUP BY 1, 2"
    sections = f'[source.t]\ntopic = "{topic}"\n' + view("v", sql, f'topic = "{output}"')
    tailrace.run("run", Pipeline(tmp_path, kafka.address, sections), "--until-end")

    assert {record.key: record.json()["ids"] for record in kafka.read(output)} == {
        b'{"list":[0],"raw":"/wA="}': 6,
        b'{"list":[1],"raw":"/wA="}': 4,
    }


def test_an_overflow_stops_the_run_and_an_edit_lets_it_go_on(kafka, tailrace, tmp_path):
    topic = filled_topic(kafka, [{"id": 2**63 - 1, "country": "NZ", "ms": START_MS}] * 2)
    output = kafka.create_topic()
    sql = "SELECT country, sum(id)::bigint AS ids FROM sales GROUP BY country"
    sections = SOURCE.format(topic=topic) + view("totals", sql, f'topic = "{output}"')
    pipeline = Pipeline(tmp_path, kafka.address, sections)

    message = tailrace.run("run", pipeline, "--until-end", exit_code=1).stderr
    assert re.search(r'"totals.*group country = "NZ": ids: .*out of range', message)
    assert kafka.read(output) == []

    pipeline.path.write_text(pipeline.path.read_text().replace("::bigint", ""))
    tailrace.run("run", pipeline, "--until-end")
    assert kafka.read(output)[-1].json() == {"country": "NZ", "ids": 2**64 - 2}


def test_distinct_values_that_outgrow_a_record_cross_a_repartition(kafka, tailrace, tmp_path):
    topic, output = filled_topic(kafka, [{"n": n} for n in range(4)]), kafka.create_topic()
    sql = """
        SELECT count(*) AS n, count(DISTINCT sha256(i::varchar)) AS texts, min(i) AS least,
            count(DISTINCT i // 2) AS halves
        FROM t, range(n * 20000 + 1, n * 20000 + 30001) r(i)"""
    sections = f'[source.t]\ntopic = "{topic}"\n' + view("v", sql, f'topic = "{output}"')
    tailrace.run("run", Pipeline(tmp_path, kafka.address, sections), "--until-end")

    want = {"n": 120_000, "texts": 90_000, "least": 1, "halves": 45_001}
    assert kafka.read(output)[-1].json() == want
