"""Builds `examples/` against the installed package, from outside the tree, and runs them."""

import os
import re
import shutil
import subprocess
import textwrap

import pytest

from testbed.kafka import Record
from testbed.program import BUILD, ROOT

GUIDE = (ROOT / "docs" / "library.md").read_text()


def blocks(language):
    found = re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """Runs the guide's commands, in a folder that holds a copy of the examples."""
    folder = tmp_path_factory.mktemp("outside")
    shutil.copytree(ROOT / "examples", folder / "examples")
    [commands] = blocks("sh")
    # The prefix is moved once installed, so nothing in it may name where it was put.
    install, _, build = commands.partition("\n")
    script = f"""
        (cd "$CLONE" && PREFIX="$OUTSIDE/staged" && {install})
        mv staged "$PREFIX"
        {build}"""
    env = {"CLONE": str(ROOT), "OUTSIDE": str(folder), "PREFIX": str(folder / "a prefix")}
    subprocess.run(["bash", "-ec", script], cwd=folder, env=os.environ | env, check=True)
    return folder


def test_the_package_does_not_point_into_the_clone(outside, program):
    prefix = outside / "a prefix"
    package = "".join(file.read_text() for file in prefix.rglob("*.cmake"))
    assert "Tailrace::tailrace" in package
    assert str(ROOT / "include") not in package
    for binary in (prefix / "bin" / "tailrace", outside / "build" / "examples" / "readings"):
        libraries = program(shutil.which("ldd")).run(binary).stdout
        assert f"libtailrace.so => {prefix}" in libraries
        assert str(BUILD) not in libraries
    assert "ingest" in program(prefix / "bin" / "tailrace").run("--help").stdout


@pytest.mark.parametrize("example", ["orders_test", "payments_test"])
def test_a_topology_is_tested_without_a_broker(outside, program, example):
    result = program(outside / "build" / "examples" / example).run()
    assert "[  PASSED  ] 1 test" in result.stdout


def test_large_orders_are_written_once(outside, program, kafka):
    large_orders = program(outside / "build" / "examples" / "large_orders")
    orders, large = kafka.create_topic(), kafka.create_topic()
    kafka.produce(
        orders,
        [
            Record({"id": 1, "qty": 2, "price": 60}, key="a"),
            {"id": 2, "qty": 0, "price": 500},
            {"id": 3, "qty": 1, "price": 5},
        ],
    )
    assert large_orders.run(kafka.address, orders, large).stdout == "3 in, 1 out, 1 rejected\n"
    kafka.produce(orders, [Record({"id": 4, "qty": 1, "price": 100}, key="d")])
    assert large_orders.run(kafka.address, orders, large).stdout == "1 in, 1 out, 0 rejected\n"

    assert [(record.key, record.json()) for record in kafka.read(large)] == [
        (b"a", {"id": 1, "total": 120}),
        (b"d", {"id": 4, "total": 100}),
    ]
    assert [record.json()["id"] for record in kafka.read(f"{large}-writer-rejects")] == [2]


def test_readings_reach_a_table(outside, program, kafka, lake):
    topic = kafka.create_topic()
    kafka.produce(topic, ["roof 100", "no number", "cellar -40"])
    readings = program(outside / "build" / "examples" / "readings")
    readings.run(kafka.address, topic, lake.catalog, lake.data)
    assert lake.query("FROM readings ORDER BY ALL") == [("cellar", -40), ("roof", 212)]
    assert lake.query("SELECT value, detail FROM tailrace_rejects") == [
        (b"no number", "the serde failed: expected SENSOR CELSIUS")
    ]


@pytest.mark.parametrize("language", ["cpp", "cmake"])
def test_the_guide_quotes_the_examples(language):
    examples = "".join(file.read_text() for file in (ROOT / "examples").glob("*.*"))
    for block in blocks(language):
        assert block in examples or textwrap.indent(block, "  ") in examples, block


def test_each_counterpart_of_a_java_class_is_in_its_header():
    page = (ROOT / "docs" / "from-krabka.md").read_text()
    rows = re.findall(r"^\|.*\|(.*)\| `(\w+/\w+\.h)` \|$", page, re.MULTILINE)
    assert len(rows) > 20
    for ours, header in rows:
        words = re.findall(r"\w+", (ROOT / "include" / "tailrace" / header).read_text())
        assert set(re.findall(r"`(\w+)`", ours)) <= set(words), header
