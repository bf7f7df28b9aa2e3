"""Bounded waiting for something another process does."""

import contextlib
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The bound on every wait. Only a hang should reach it, however busy the machine is.
PATIENCE_S = 240


def wait_until[T](
    probe: Callable[[], T | None],
    what: str = "a condition",
    *,
    timeout: float = PATIENCE_S,
    interval: float = 0.1,
) -> T:
    """Returns the first true value of `probe`, or raises TimeoutError after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(interval)
    return value


@contextlib.contextmanager
def repeating(step: Callable[[], object], *, every_s: float) -> Iterator[None]:
    """Calls `step` on another thread until the block ends. Its failure is raised there."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(every_s):
            step()

    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        done.result()


def wait_for_server(
    process: subprocess.Popen[bytes], serves: Callable[[], bool], name: str, log: Path
) -> None:
    """Returns once `serves` is true. If it never is, kills the server and raises."""

    def ready() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{name} exited:\n{log.read_text()[-4000:]}")
        return serves()

    try:
        wait_until(ready, f"{name} to start; see {log}", interval=0.2)
    except BaseException:
        process.kill()
        process.wait()
        raise
