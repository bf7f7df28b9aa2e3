"""Bounded waiting for something another process does."""

import subprocess
import time
from collections.abc import Callable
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
