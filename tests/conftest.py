"""What pytest-xdist's workers share: one broker, and an order that keeps them all busy."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from testbed.broker import QUICK_START, Broker

# Files go out whole and in order, so one of these at the end would leave the other workers idle.
LONGEST_FILES = [
    "test_examples.py",
    "test_state.py",
    "test_recovery.py",
    "test_connect_oracle.py",
    "test_lake_outages.py",
    "test_lake_tables.py",
    "test_lake_upkeep.py",
    "test_chaos.py",
    "test_upserts.py",
    "test_cli_docs.py",
    "test_upsert_model.py",
    "test_joins.py",
    "test_state_chaos.py",
]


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
