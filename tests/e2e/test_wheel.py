"""The wheel of `make package`, in a new virtual environment beside PyPI's Arrow libraries."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.broker import SHARE
from testbed.lake import Lake
from testbed.program import ROOT

pytestmark = pytest.mark.package

PACKAGES = ["tailrace", "pyarrow", "duckdb", "polars"]

EXAMPLE = """
import pyarrow.compute as pc

def score(batch):
    return batch.append_column("score", pc.multiply(batch["amount"], 2))

orders = tailrace.read(TOPIC, brokers=BROKERS)
duckdb.sql("SELECT country, sum(amount) FROM orders GROUP BY ALL").show()

lake = {"catalog": "sqlite:lake/catalog.sqlite", "data": "lake/data/"}
job = tailrace.Pipeline(NAME, brokers=BROKERS, **lake)
job.source(TOPIC).map_batches(score).to_table("scored")
job.run(until_end=True)

print("Polars has", polars.DataFrame(tailrace.read(TOPIC, brokers=BROKERS))["amount"].sum())
try:
    tailrace.read("not a topic", brokers=BROKERS)
except tailrace.Error as error:
    print("Raised:", error)
"""


@pytest.fixture(scope="module")
def wheel():
    [found] = (ROOT / "dist").glob("tailrace-*-cp312-abi3-manylinux_2_*_x86_64.whl")
    return found


@pytest.fixture(scope="module")
def venv(tmp_path_factory, wheel):
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", "--quiet"]
    offline = ["--no-compile", "--no-index", "--find-links", SHARE / "wheels"]
    subprocess.run([*pip, *offline, wheel, "duckdb", "polars"], check=True)
    return folder


@pytest.fixture(scope="module")
def orders(kafka):
    topic = kafka.create_topic()
    rows = [("NZ", 19.5), ("KE", 240.0), ("NZ", 125.25)]
    kafka.produce(topic, [{"country": country, "amount": amount} for country, amount in rows])
    return topic


@pytest.mark.parametrize("first", range(len(PACKAGES)), ids=PACKAGES)
def test_the_example_runs_whichever_is_imported_first(
    first, venv, program, kafka, orders, tmp_path
):
    names = f"TOPIC, BROKERS, NAME = {(orders, kafka.address, f'{orders}-{first}')}"
    script = f"import {', '.join(PACKAGES[first:] + PACKAGES[:first])}\n{names}\n{EXAMPLE}"
    shown = program("env").run("-i", venv / "bin" / "python", "-c", script).stdout
    assert re.search(r"NZ .* 144\.75", shown)
    assert "Polars has 384.75" in shown
    assert re.search("Raised: .*cannot name a topic", shown)
    scores = Lake(tmp_path / "lake").query("SELECT score FROM scored ORDER BY score")
    assert scores == [(39.0,), (250.5,), (480.0,)]


@pytest.mark.parametrize("order", [PACKAGES, PACKAGES[::-1]], ids=["first", "last"])
def test_no_symbol_is_shared_with_other_packages(order, venv, program, tmp_path):
    # As PyTorch does, this offers each library's symbols to all that come later.
    flags = "import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)"
    debug = ["LD_DEBUG=bindings", "LD_DEBUG_OUTPUT=bindings"]
    script = f"{flags}; import ssl, sqlite3, {', '.join(order)}"
    program("env").run("-i", *debug, venv / "bin" / "python", "-c", script)
    log = "".join(file.read_text() for file in tmp_path.glob("bindings.*"))
    pairs = set(re.findall(r"binding file (.*?) \[0\] to (.*?) \[0\]", log))
    ours = {file for pair in pairs for file in pair if "/site-packages/tailrace/" in file}
    assert len(ours) > 100
    taken = {Path(to).name for by, to in pairs if by in ours and to not in ours}
    assert {name.partition(".")[0] for name in taken} <= {
        *("ld-linux-x86-64", "libc", "libgcc_s", "libm", "libresolv", "python")
    }
    assert {by for by, to in pairs if to in ours and by not in ours} == set()


def test_our_choice_of_allocator_is_not_pyarrows(venv, program):
    script = "import tailrace, pyarrow; print(pyarrow.default_memory_pool().backend_name)"
    assert program("env").run("-i", venv / "bin" / "python", "-c", script).stdout == "mimalloc\n"


def test_the_command_is_installed(venv, wheel, program, kafka, orders, lake):
    def tailrace(*arguments, **options):
        return program("env").run("-i", venv / "bin" / "tailrace", *arguments, **options)

    assert tailrace("--version").stdout.split() == wheel.name.split("-")[:2]
    assert "unknown verb" in tailrace("injest", exit_code=2).stderr
    tailrace("ingest", orders, *kafka.args, *lake.args, "--until-end")
    assert lake.query(f'SELECT sum(amount) FROM "{orders}"') == [(384.75,)]


def test_the_package_is_typed_licensed_and_free_of_this_machine(venv):
    [package] = venv.glob("lib/*/site-packages/tailrace")
    for name in ("py.typed", "_core.pyi", "licenses/LICENSE", "licenses/librdkafka"):
        assert (package / name).exists()
    for file in package.rglob("*.so*"):
        assert sys.prefix.encode() not in file.read_bytes(), file
