"""SQL views through the binary, judged by DuckDB on the whole input."""

import json
import re
import tomllib
from collections import Counter

import pytest
from cli_support import Pipeline, filled_topic

from testbed.kafka import Record, unique_name
from testbed.lake import connect_duckdb
from testbed.program import ROOT

PAGE = (ROOT / "docs" / "sql.md").read_text()
PAGE_PIPELINE = PAGE.split("```toml\n")[1].split("```")[0]
SHOP = tomllib.loads(PAGE_PIPELINE)
COLUMNS = SHOP["source"]["orders"]["columns"]
ORDERS = [
    {
        "id": n,
        "country": ["NZ", "de", None][n % 3],
        "amount": n * 1.25,
        "placed_at": f"2031-04-05T{n % 24:02}:30:00Z",
        "extra": [{"user": {"name": f"é{n}"}}, [n], None][n % 5 % 3],
        "items": [{"sku": f"s{k}", "qty": (n + k) % 4} for k in range(n % 4)],
    }
    for n in range(300)
]


def page_examples(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    examples = [sql.replace("\\|", "|") for sql in re.findall(r"\| `([^`]+)` \|\n", section)]
    assert len(examples) == section.count("|\n") - 2
    return examples


def with_orders(connection):
    """Gives DuckDB the page's source as a table, and its view."""
    connection.execute(f"CREATE TEMP TABLE orders ({', '.join(COLUMNS)})")
    types = dict(column.split(" ", 1) for column in COLUMNS)
    connection.execute(
        "INSERT INTO orders SELECT unnest(from_json($1, $2), max_depth := 2)",
        [json.dumps(ORDERS), json.dumps([types])],
    )
    connection.execute(f"CREATE TEMP VIEW lines AS {SHOP['view']['lines']['sql']}")
    return connection


def bag(texts):
    return Counter(json.dumps(json.loads(text)) for text in texts)


def judged(connection, sql):
    return bag(row for (row,) in connection.execute(f"SELECT to_json(q) FROM ({sql}) q").fetchall())


def source(topic, columns=None):
    declared = f"columns = {json.dumps(columns)}" if columns else ""
    return f'[source.orders]\ntopic = "{topic}"\n{declared}\n'


def view(name, sql, sink):
    return f'[view.{name}]\nsql = {json.dumps(sql)}\n[sink.{name}]\nfrom = "{name}"\n{sink}\n'


def test_the_pages_pipeline_runs(kafka, tailrace, tmp_path):
    orders, lines = filled_topic(kafka, ORDERS), kafka.create_topic()
    text = PAGE_PIPELINE.replace("localhost:9092", kafka.address)
    text = text.replace('name = "shop"', f'name = "{unique_name()}"')
    text = text.replace('topic = "orders"', f'topic = "{orders}"').replace("order-lines", lines)
    (tmp_path / "shop.toml").write_text(text)
    tailrace.run("run", tmp_path / "shop.toml", "--until-end")

    want = judged(with_orders(connect_duckdb()), "FROM lines")
    assert want
    assert bag(record.value for record in kafka.read(lines)) == want


@pytest.mark.parametrize("heading", ["What a view may hold", "Aggregates"])
def test_the_pages_examples_give_duckdbs_tables(kafka, lake, tailrace, tmp_path, heading):
    examples = page_examples(heading)
    sections = source(filled_topic(kafka, ORDERS, partitions=3), COLUMNS)
    sections += f"[view.lines]\nsql = {json.dumps(SHOP['view']['lines']['sql'])}\n"
    for number, sql in enumerate(examples):
        sections += view(f"v{number}", sql, f'table = "v{number}"')
    tailrace.run("run", Pipeline(tmp_path, kafka.address, sections, lake), "--until-end")

    with with_orders(lake.connect()) as connection:
        for number, sql in enumerate(examples):
            want = judged(connection, sql)
            assert want, sql
            assert judged(connection, f"FROM v{number}") == want, sql
            types = [str(t).replace("HUGEINT", "DECIMAL(38,0)") for t in connection.sql(sql).types]
            assert list(map(str, connection.sql(f"FROM v{number}").types)) == types, sql


def test_a_row_that_fails_is_set_aside_alone(kafka, tailrace, tmp_path):
    amounts = ["5", "five", "7"]
    records = [Record({"amount": text}, key=text, timestamp=1234) for text in amounts]
    output = kafka.create_topic()
    sections = source(filled_topic(kafka, records, partitions=1), ["amount varchar"])
    sections += view("n", "SELECT amount::int AS n FROM orders", f'topic = "{output}"')
    pipeline = Pipeline(tmp_path, kafka.address, sections)
    tailrace.run("run", pipeline, "--until-end")

    got = sorted((record.key, record.json(), record.timestamp) for record in kafka.read(output))
    assert got == [(b"5", {"n": 5}, 1234), (b"7", {"n": 7}, 1234)]
    assert [record.key for record in kafka.read(f"{pipeline.name}-rejects")] == [b"five"]


def test_a_star_follows_an_inferred_source_that_grows(kafka, lake, tailrace, tmp_path, wait_until):
    topic = filled_topic(kafka, [{"id": 1}, {"id": -1}], partitions=1)
    sections = source(topic) + view("kept", "FROM orders WHERE id > 0", 'table = "kept"')
    pipeline = Pipeline(tmp_path, kafka.address, sections, lake, top='commit_every = "100ms"')
    process = tailrace.start("run", pipeline)

    def has_committed(offset):
        return lambda: kafka.group_offsets(pipeline.name, topic) == {0: offset}

    wait_until(has_committed(2), "the first records")
    kafka.produce(topic, [{"id": 2, 'it\'s "new"': "x"}, {"id": 2.5}])
    wait_until(has_committed(4), "the later records")
    process.stop()

    rows = lake.query('SELECT id, "it\'s ""new""" FROM kept ORDER BY id')
    assert rows == [(1, None), (2, "x"), (2.5, None)]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT median(id) FROM orders", "the aggregate median() is not supported"),
        ("SELECT idd FROM orders", '"idd" not found'),
        ("FROM orders WHERE amount > 'ten'", "every row would fail"),
        ("SELECT id::timestamp AS t FROM orders", "every row would fail"),
    ],
)
def test_a_bad_query_is_refused_before_a_record_is_read(kafka, tailrace, tmp_path, sql, message):
    topic, output = filled_topic(kafka, ORDERS[:1]), unique_name()
    sections = source(topic, COLUMNS) + view("v", sql, f'topic = "{output}"')
    pipeline = Pipeline(tmp_path, kafka.address, sections)

    assert message in tailrace.run("run", pipeline, "--until-end", exit_code=2).stderr
    assert output not in kafka.topics()
