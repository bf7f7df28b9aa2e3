"""The benchmarks' figures count only if their inputs are as stated and wrong output is caught."""

import json

import pytest

from bench.check import digest
from bench.topics import json_records
from bench.workloads import CLICKS, SPARSE, TINY, Input


@pytest.mark.parametrize(("workload", "size"), [(CLICKS, 255), (SPARSE, 360), (TINY, 50)])
def test_records_have_the_documented_size_and_follow_the_seed(workload, size):
    first, again, other = (list(json_records(Input(workload, 500, seed))) for seed in (1, 1, 2))

    assert sum(len(value) for _, value in first) / 500 == pytest.approx(size, abs=2)
    assert first == again
    assert first != other


def test_sparse_records_hold_a_tenth_of_the_fields_in_varying_order():
    orders = [tuple(json.loads(value)) for _, value in json_records(Input(SPARSE, 500, 1))]

    assert {len(order) for order in orders} == {20}
    assert len(set(orders)) > 450
    assert len({name for order in orders for name in order}) == 200


@pytest.mark.parametrize(
    ("output", "same"),
    [
        ("SELECT value, sensor, id, i FROM truth ORDER BY i DESC", True),
        ("FROM truth WHERE i > 0 UNION ALL FROM truth WHERE i = 1", False),
        ("SELECT * REPLACE (if(i = 7, NULL, sensor) AS sensor) FROM truth", False),
        ("SELECT * REPLACE (value::FLOAT::DOUBLE AS value) FROM truth", False),
        ("SELECT * REPLACE (99 - i AS i) FROM truth", False),
        ("SELECT * REPLACE (id::INTEGER AS id) FROM truth", False),
        ("SELECT *, NULL AS extra FROM truth", False),
    ],
)
def test_a_digest_ignores_order_and_nothing_else(output, same):
    with Input(TINY, 100, 1).connect() as connection:
        assert (digest(connection, output) == digest(connection, "FROM truth")) == same
