"""The shape that every throughput comparison has."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.measure import Cost
from testbed.program import BUILD

TAILRACE = BUILD / "tailrace"

# Does the job once in an empty folder, and fails unless the output is right.
type Side = Callable[[Path], Cost]


@dataclass(frozen=True)
class Job:
    name: str
    records: int
    sides: dict[str, Side]  # The first is the one that the others are compared with.
