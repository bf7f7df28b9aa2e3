"""Fixtures over `testbed`. Tests import `Record` and the like from there."""

import contextlib
import functools
import os
from pathlib import Path

import pytest
from connect_support import Sink
from lake_support import Feed
from registry_support import Job

from testbed import waiting
from testbed.broker import Broker
from testbed.kafka import Kafka
from testbed.lake import Lake
from testbed.postgres import Postgres
from testbed.program import BUILD, Program
from testbed.registry import Apicurio, StubRegistry
from testbed.s3 import S3


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The broker that all tests share, so use unique names and never stop it."""
    if address := os.environ.get("TAILRACE_TEST_BROKERS"):
        shared = Kafka(address)
        shared.wait_for_coordinators()
        yield shared
    else:
        with Broker(tmp_path_factory.mktemp("broker")) as broker:
            yield Kafka(broker.address)


@pytest.fixture
def own_broker(tmp_path_factory):
    """A running broker for one test to stop and start. `Kafka(own_broker.address)` talks to it."""
    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """A real schema registry that all tests share."""
    with Apicurio(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def stub_registry():
    with StubRegistry() as running:
        yield running


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """The server that tests share, each with its own database. A test may `restart` it."""
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


def needs_s3(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "s3" in item.fixturenames or "s3" in parameters.get("lake", "").split("+")


def pytest_collection_modifyitems(items):
    """A file's tests on S3 come last, because its server takes 15 s to warm up."""
    files = list(dict.fromkeys(item.path for item in items))
    items.sort(key=lambda item: (files.index(item.path), needs_s3(item)))


@pytest.fixture(scope="module", autouse=True)
def start_s3(request, tmp_path_factory):
    """One for each file: an idle SeaweedFS may spin on a core for as long as it is left running."""
    with contextlib.ExitStack() as stack:
        start = functools.cache(lambda: stack.enter_context(S3(tmp_path_factory.mktemp("s3"))))
        if any(item.path == request.path and needs_s3(item) for item in request.session.items):
            start()
        yield start


@pytest.fixture(scope="module")
def s3(start_s3):
    return start_s3().wait()


@pytest.fixture
def lake(request, tmp_path):
    """On SQLite and a folder, unless an indirect parameter such as "postgres+s3" says otherwise."""
    parts = getattr(request, "param", "sqlite").split("+")
    servers = {name: request.getfixturevalue(name) for name in ("postgres", "s3") if name in parts}
    return Lake(tmp_path / "lake", duckdb_file="duckdb" in parts, **servers)


@pytest.fixture
def program(tmp_path, tmp_path_factory):
    """Makes a `Program` of an executable's path. Its processes end with the test."""
    with contextlib.ExitStack() as stack:

        def make(path):
            made = Program(path, cwd=tmp_path, logs=tmp_path_factory.mktemp("output"))
            # pytest shows this beside a failure.
            stack.callback(lambda: print(*made.processes[-8:], sep="\n\n"))
            return stack.enter_context(made)

        yield make


@pytest.fixture
def tailrace(program):
    return program(BUILD / "tailrace")


@pytest.fixture
def feed(kafka, lake, tailrace, tmp_path):
    """Makes a `Feed`: a pipeline from a new topic to a table of `lake`."""
    return functools.partial(Feed, kafka, lake, tailrace, tmp_path)


@pytest.fixture
def job(kafka, lake, tailrace, tmp_path):
    """Makes a `Job`: a pipeline with a registry's URL, a source and a sink."""
    return functools.partial(Job, kafka, lake, tailrace, tmp_path)


@pytest.fixture
def sink(kafka, lake, tailrace, tmp_path):
    """Makes a `Sink`: a connector's config, from a new topic to a table of `lake`."""
    return functools.partial(Sink, kafka, lake, tailrace, tmp_path)


@pytest.fixture(scope="session")
def wait_until():
    return waiting.wait_until


@pytest.fixture(scope="session")
def test_data():
    """The folder of public files that tests marked `corpus` read."""
    if not (folder := os.environ.get("TAILRACE_TEST_DATA")):
        pytest.fail("Set TAILRACE_TEST_DATA to the folder of public test files.")
    return Path(folder).resolve()
