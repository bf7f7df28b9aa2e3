"""What serving the metrics and the status page costs."""

import contextlib
import http.client
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench.check import digest
from bench.job import TAILRACE
from bench.lake_jobs import into_table
from bench.measure import running
from bench.report import table
from bench.topics import load_json
from bench.workloads import Input
from testbed.kafka import Kafka, unique_name
from testbed.lake import Lake
from testbed.watch import Watcher, announced_port

# Each is asked for once a second: twice as often as an open page asks, and 15 times a usual scrape.
PATHS = ("/metrics", "/status.json", "/healthz", "/readyz")


@contextlib.contextmanager
def _asking(directory: Path) -> Iterator[None]:
    """Asks the process whose log is in `directory` for everything, while the block runs."""
    done = threading.Event()
    answered = []

    def ask() -> None:
        log = directory / "stderr.log"
        while not done.wait(1):
            if port := announced_port(log.read_text()):
                with contextlib.suppress(OSError, http.client.HTTPException):  # It has just ended.
                    answered.append([Watcher(port).get(path)[0] for path in PATHS])

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if [200] * len(PATHS) not in answered:
        raise RuntimeError("the run ended before it had answered; raise --records")


def _cpu_ns(pid: int) -> int:
    """Exact, unlike /proc/PID/stat, which counts ticks."""
    return time.clock_gettime_ns(~pid << 3 | 2)  # As clock_getcpuclockid makes it.


def idle_cores(command: list[object], directory: Path, seconds: int) -> float:
    with running(command, directory) as process:
        time.sleep(5)  # For it to start and join its group.
        began_ns, cpu_ns = time.monotonic_ns(), _cpu_ns(process.pid)
        time.sleep(seconds)
        if process.poll() is not None:
            raise RuntimeError(f"exit code {process.returncode}")
        return (_cpu_ns(process.pid) - cpu_ns) / (time.monotonic_ns() - began_ns)


def watching_table(kafka: Kafka, source: Input, rounds: int, seconds: int, folder: Path) -> str:
    topic = load_json(kafka, source)
    with source.connect() as connection:
        truth = digest(connection, "SELECT * EXCLUDE (i) FROM truth")

    def measure(watched: bool) -> tuple[float, float]:
        """Returns the CPU seconds of an ingest, and the cores that it takes once it is idle."""
        with tempfile.TemporaryDirectory(dir=folder) as name:
            directory = Path(name)
            command: list[object] = [TAILRACE, "ingest", topic, *kafka.args, *Lake(directory).args]
            command += ["--name", unique_name("bench"), *(["--http", "0"] if watched else [])]
            with _asking(directory) if watched else contextlib.nullcontext():
                cost = into_table(
                    [*command, "--until-end"], directory, source.records, topic, truth
                )
                idle = idle_cores(command, directory, seconds)
        return source.records / cost.records_per_cpu_s, idle

    figures = []
    for number in range(rounds):
        # Neither side always runs first.
        sides = {watched: measure(watched) for watched in (number % 2 == 0, number % 2 == 1)}
        (plain_s, plain_idle), (watched_s, watched_idle) = sides[False], sides[True]
        more = 100 * (watched_s / plain_s - 1)
        figures.append((plain_s, watched_s, more, 100 * (watched_idle - plain_idle)))
    rows = [["Watching, round", "Plain CPU-s", "Watched CPU-s", "More, %", "Serving, % of a core"]]
    named = [*enumerate(figures, 1), ("median", tuple(map(median, zip(*figures, strict=True))))]
    rows += [[str(name), *(f"{figure:.2f}" for figure in row)] for name, row in named]
    return table(rows, text_columns=1)
