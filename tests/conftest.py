"""What all the tests share: one broker for all workers, and an order that keeps them busy."""

import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from testbed.broker import QUICK_START, Broker

# Files go out whole and in order, so one of these at the end would leave the other workers idle.
LONGEST_FILES = [
    "test_examples.py",
    "test_state.py",
    "test_lake_tables.py",
    "test_lake_upkeep.py",
    "test_security.py",
    "test_recovery.py",
    "test_connect_oracle.py",
    "test_lake_outages.py",
    "test_upserts.py",
    "test_cli_docs.py",
    "test_connect_tables.py",
    "test_backlog.py",
    "test_connect_configs.py",
    "test_chaos.py",
    "test_cli_run.py",
    "test_rejects.py",
    "test_stored_formats.py",
    "test_upsert_model.py",
    "test_joins.py",
    "test_state_chaos.py",
    "test_lake_types.py",
    "test_lake_faults.py",
    "test_windows.py",
    "test_registry.py",
    "test_debezium.py",
    "test_python_pipelines.py",
]


def pytest_configure():
    """A shell's background job ignores SIGINT, and so would every Python that a test starts."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_xdist_setupnodes(config):
    """Starts the broker while the workers collect. They wait for it when they need it."""
    if os.environ.get("TAILRACE_TEST_BROKERS"):
        return
    folder = tempfile.TemporaryDirectory(prefix="tailrace-broker-")
    broker = Broker(Path(folder.name), jvm_flags=(*QUICK_START, "-Xmx1g"))
    os.environ["TAILRACE_TEST_BROKERS"] = broker.address
    starting = ThreadPoolExecutor(1).submit(broker.start)

    def stop():
        with folder:
            starting.result()
            broker.kill()

    config.add_cleanup(stop)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))
