"""JSON's rules, from a topic to what DuckDB reads, with a commit between the steps."""

import decimal
import json

import pytest


@pytest.fixture
def ingest(tailrace, kafka, lake):
    """Adds records to one topic and runs to its end. The table is `ingest.table`."""
    topic = kafka.create_topic()

    def run(*records):
        kafka.produce(topic, records)
        tailrace.run("ingest", topic, *kafka.args, *lake.args, "--until-end")

    run.table = topic
    return run


@pytest.fixture(params=["one batch", "a commit each"])
def ingest_all(request, ingest):
    def run(*records):
        for batch in [records] if request.param == "one batch" else [[r] for r in records]:
            ingest(*batch)
        return ingest.table

    return run


def rejects(lake):
    return lake.query('SELECT "offset", reason FROM tailrace_rejects ORDER BY ALL')


def test_integers_never_pass_through_a_double(ingest_all, lake):
    numbers = [9007199254740993, 1700000000123456789, 18446744073709551615]
    table = ingest_all(*({"n": n} for n in numbers))
    rows = lake.query(f"SELECT n, typeof(n) FROM {table} ORDER BY n")
    assert rows == [(decimal.Decimal(n), "DECIMAL(38,0)") for n in numbers]


def test_a_fraction_widens_unless_a_value_would_change(ingest_all, lake):
    table = ingest_all({"qty": 1, "id": 2**53 + 1}, {"qty": 2.75}, {"qty": "8"}, {"id": 0.5})
    rows = lake.query(f"SELECT qty, id FROM {table} ORDER BY qty")
    assert rows == [(1.0, 2**53 + 1), (2.75, None), (8.0, None)]
    assert rejects(lake) == [(3, "mismatch")]


def test_a_field_that_changes_type_costs_only_its_records(ingest_all, lake):
    table = ingest_all({"v": 1}, {"v": [1, 2]}, {"v": True}, {"v": 2})
    assert lake.query(f"SELECT v FROM {table} ORDER BY v") == [(1,), (2,)]
    stored = lake.query('SELECT value FROM tailrace_rejects ORDER BY "offset"')
    assert stored == [(b'{"v": [1, 2]}',), (b'{"v": true}',)]


def test_letter_case_and_tombstones(ingest_all, lake):
    table = ingest_all({"sku": "k0"}, {"SKU": "k1"}, None, {"sku": "k2", "Sku": "k3"})
    assert lake.query(f"FROM {table} ORDER BY sku") == [("k0",), ("k1",)]
    assert rejects(lake) == [(3, "duplicate_field")]


def test_nulls_and_empty_values_fix_no_type(ingest_all, lake):
    table = ingest_all(
        {"id": 1, "score": None, "l": [], "opts": {}, "lines": [{"p": 1}]},
        {"id": 2, "score": 0.5, "l": [7], "lines": [{"p": 2, "tax": 3}]},
    )
    rows = lake.query(f"SELECT score, l, opts, lines ->> '$[0].tax' FROM {table} ORDER BY id")
    assert rows == [(None, "[]", "{}", None), (0.5, "[7]", None, "3")]


@pytest.mark.parametrize("order", [1, -1])
def test_identifiers_that_look_like_dates_stay_text(ingest, lake, order):
    refs = ["2031-05-06T07:08:09Z", "r-1"]
    ingest(*({"ref": ref} for ref in refs[::order]))
    assert lake.query(f"FROM {ingest.table} ORDER BY ref") == [(ref,) for ref in refs]


def test_a_topic_that_opens_with_bad_or_empty_records(ingest, lake):
    ingest("oops")
    ingest({}, {"a": None})
    ingest({"a": 1})
    assert lake.query(f"SELECT a FROM {ingest.table} ORDER BY a") == [(1,), (None,), (None,)]
    assert rejects(lake) == [(0, "malformed")]


def test_odd_field_names_stay_as_they_are(ingest, lake):
    row = {"select": 1, 'a"b': 2, "it's": 3, "a.b": 4, "größe": 5, "__offset": 6, "x y": 7}
    ingest(row)
    with lake.connect() as connection:
        stored = connection.execute(f"FROM {ingest.table}").to_arrow_table().to_pylist()
    assert stored == [{"__payload___offset" if k == "__offset" else k: v for k, v in row.items()}]


@pytest.mark.corpus
def test_public_documents_read_as_python_reads_them(ingest, lake, test_data):
    """Each goes into a JSON column, and into one whose type is inferred from it alone."""
    documents = [path.read_bytes() for path in sorted((test_data / "json").glob("*.json"))]
    assert len(documents) > 50
    ingest(
        {"id": -1, "v": {}},
        *(b'{"id":%d,"v":%s,"v%d":%s}' % (n, text, n, text) for n, text in enumerate(documents)),
    )
    with lake.connect() as connection:
        table = connection.execute(f"FROM {ingest.table} WHERE id >= 0 ORDER BY id")
        types = {column[0]: str(column[1]) for column in table.description}
        rows = table.to_arrow_table().to_pylist()
    assert len(rows) == len(documents)
    for number, (row, text) in enumerate(zip(rows, documents, strict=True)):
        want, inferred = json.loads(text), row.get(f"v{number}")
        assert row["v"] == (None if want is None else text.strip().decode()), text
        is_json = types.get(f"v{number}") == "JSON"
        assert (json.loads(inferred) if is_json else inferred) == want, text
