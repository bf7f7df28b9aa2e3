"""Runs the Python guide and the examples."""

import re

from python_support import ENV, PYTHON, filled

from testbed.program import ROOT

# A block is a file if the line before it ends with the file's name.
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
SHARED_NAMES = re.compile(r"\b(orders|scoring|revenue|takings|spending|running_totals)\b")


def test_the_guide_prints_what_it_shows(kafka, program, tmp_path):
    text = (ROOT / "docs" / "python.md").read_text().replace("localhost:9092", kafka.address)
    blocks = BLOCK.findall(SHARED_NAMES.sub(rf"\1_{kafka.unique_name()}", text))
    assert {language for _, language, _ in blocks} == {"python", "text"}
    script = "".join(body for file, language, body in blocks if language == "python" and not file)
    shown = "".join(body for _, language, body in blocks if language == "text")
    [(file, test)] = [(file, body) for file, _, body in blocks if file]
    (tmp_path / file).write_text(test)

    python = program(PYTHON)
    assert python.run("-c", script, env=ENV).stdout == shown
    assert "1 passed" in python.run("-m", "pytest", file, env=ENV).stdout


def test_the_examples_explore_and_score(kafka, lake, program):
    amounts = {1: 10.0, 2: 1000.0, 3: 0.0}
    topic = filled(kafka, [{"id": n, "country": "NZ", "amount": a} for n, a in amounts.items()])
    python, examples = program(PYTHON), ROOT / "examples" / "python"

    explored = python.run(examples / "explore.py", kafka.address, topic, env=ENV).stdout
    assert re.search(r"NZ\W+3\W+1010\.0.*\W2\W+1000\.0\W+1\W", explored, re.DOTALL)
    scored = python.run(examples / "score.py", kafka.address, topic, *lake.args[1::2], env=ENV)
    assert "records_in=3, rows_out=2, rejected=1" in scored.stdout
    assert sorted(lake.query("SELECT id, score FROM scored")) == [(1, 1.0), (2, 3.0)]
