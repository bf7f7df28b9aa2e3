"""Runs the GoogleTest suites that need something which a fixture supplies."""

import re

import pytest

from testbed.program import BUILD

SOME_PASSED = re.compile(r"\[  PASSED  \] [1-9]")


@pytest.mark.parametrize(
    ("binary", "tests"), [("tailrace_broker_tests", "*"), ("tailrace_simulator", "*/real")]
)
def test_broker_suites(kafka, program, binary, tests):
    result = program(BUILD / binary).run(
        "--gtest_brief=1",
        f"--gtest_filter={tests}",
        env={"TAILRACE_TEST_BROKERS": kafka.address},
        timeout=900,
    )
    assert SOME_PASSED.search(result.stdout)


@pytest.mark.corpus
def test_corpus_suites(test_data, program):
    result = program(BUILD / "tailrace_tests").run(
        "--gtest_brief=1",
        "--gtest_filter=*Corpus.*",
        env={"TAILRACE_TEST_DATA": str(test_data)},
        timeout=900,
    )
    assert SOME_PASSED.search(result.stdout)
