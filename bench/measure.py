"""What a process cost, all threads included."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from testbed.program import ROOT
from testbed.waiting import wait_until

TIMEOUT_S = 1800


@dataclass(frozen=True)
class Cost:
    records_per_cpu_s: float
    wall_s: float
    peak_mib: float
    file_mib: float | None = None


@contextlib.contextmanager
def running(command: Sequence[object], directory: Path) -> Iterator[subprocess.Popen[str]]:
    """Runs `command` for the length of the block. A failure there shows the end of its log."""
    arguments = [str(argument) for argument in command]
    log = directory / "stderr.log"
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            arguments,
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            process_group=0,
        ) as process,
    ):
        try:
            yield process
        except Exception as error:
            error.add_note(f"{shlex.join(arguments)}\n{log.read_text(errors='replace')[-4000:]}")
            raise
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def while_alive[T](process: subprocess.Popen[str], probe: Callable[[], T | None], what: str) -> T:
    """Waits for a true value of `probe`, and fails at once if `process` exits."""

    def checked() -> T | None:
        if process.poll() is not None:
            raise RuntimeError(f"exit code {process.returncode} before {what}")
        return probe()

    return wait_until(checked, what, timeout=TIMEOUT_S, interval=0.05)


def whole_process(command: Sequence[object], directory: Path, records: int) -> Cost:
    """Measures a program that exits when it is done, start-up included."""
    launcher = [sys.executable, "-I", "-S", Path(__file__).with_name("rusage.py")]
    started = time.monotonic()
    with running([*launcher, *command], directory) as process:
        usage, _ = process.communicate(timeout=TIMEOUT_S)
        if process.returncode:
            raise RuntimeError(f"exit code {process.returncode}")
    used_s, peak_kib = map(float, usage.split())
    return Cost(records / used_s, time.monotonic() - started, peak_kib / 1024)


def cpu_s(pid: int) -> float:
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, after_name[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def warmed_up(
    command: Sequence[object],
    directory: Path,
    progress: Callable[[], float],
    committed: Callable[[], bool],
    records: int,
) -> Cost:
    """Measures a JVM's CPU time from 30% to 90% of `progress`, and the rest until `committed`."""
    started = time.monotonic()
    with running(command, directory) as process:

        def reach(goal: float) -> tuple[float, float]:
            def sample() -> tuple[float, float] | None:
                share = progress()
                return (share, cpu_s(process.pid)) if share >= goal else None

            return while_alive(process, sample, f"{goal:.0%} of the input")

        (first_share, first_cpu_s), (last_share, last_cpu_s) = reach(0.3), reach(0.9)
        if first_share >= 0.9:
            raise RuntimeError("the input went by too quickly to measure; raise --records")
        while_alive(process, committed, "the last commit")
        return Cost(
            (last_share - first_share) * records / (last_cpu_s - first_cpu_s),
            time.monotonic() - started,
            peak_mib(process.pid),
        )
