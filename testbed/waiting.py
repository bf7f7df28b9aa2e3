"""Bounded waiting for something another process does."""

import time
from collections.abc import Callable


def wait_until[T](
    probe: Callable[[], T | None],
    what: str = "a condition",
    *,
    timeout: float = 60,
    interval: float = 0.1,
) -> T:
    """Returns the first true value of `probe`, or raises TimeoutError after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(interval)
    return value
