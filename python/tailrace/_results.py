"""What runs, previews and tests give back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from . import _core


@dataclass(frozen=True)
class Summary:
    """What a run has committed."""

    records_in: int
    rows_out: int
    rejected: int
    commits: int
    dead_letters: int = field(repr=False)
    tombstones: int = field(repr=False)
    batches: int = field(repr=False)
    processing_ns: int = field(repr=False)
    state_bytes: int = field(repr=False)
    peak_state_bytes: int = field(repr=False)
    checkpoint_bytes: int = field(repr=False)
    restore_ms: int = field(repr=False)
    rejected_by_reason: Mapping[str, int] = field(repr=False)
    ignored_fields: Mapping[str, int] = field(repr=False)
    nulled_values: Mapping[str, int] = field(repr=False)
    stages: Mapping[str, "Summary"] = field(repr=False)

    @classmethod
    def _of(cls, counts: dict[str, Any]) -> Self:
        stages = {name: cls._of(stage) for name, stage in counts.get("stages", {}).items()}
        return cls(*({**counts, "stages": stages}[each.name] for each in fields(cls)))


@dataclass(frozen=True)
class Record:
    """A Kafka record. In results, values and keys are bytes and times are epoch milliseconds."""

    value: bytes | str | Mapping[str, object] | None
    key: bytes | str | None = None
    timestamp: int | datetime | None = None
    headers: Sequence[tuple[str, bytes | str | None]] = ()

    @classmethod
    def _of(cls, raw: "_core.RawRecord") -> Self:
        value, key, timestamp_ms, headers = raw
        return cls(value, key, None if timestamp_ms < 0 else timestamp_ms, tuple(headers))


@dataclass(frozen=True)
class Reject:
    """A record that was set aside."""

    node: str
    topic: str
    partition: int
    offset: int
    record: Record
    reason: str
    detail: str


class Results:
    """What a pipeline's sinks got in a preview or a test."""

    __module__ = "tailrace"

    def __init__(self, results: _core.Results) -> None:
        self._results = results

    @cached_property
    def tables(self) -> dict[str, pa.Table]:
        """By name: the tables that rows have reached."""
        return self._results.tables()

    @cached_property
    def records(self) -> dict[str, list[Record]]:
        """By topic."""
        topics = self._results.records()
        return {topic: [Record._of(raw) for raw in records] for topic, records in topics.items()}

    @cached_property
    def topics(self) -> dict[str, pa.Table]:
        """By topic: the values of `records`, decoded."""
        return {topic: self._results.rows(topic) for topic in self.records}

    @cached_property
    def rejects(self) -> list[Reject]:
        return [
            Reject(node, topic, partition, offset, Record._of(raw), reason, detail)
            for node, topic, partition, offset, raw, reason, detail in self._results.rejects()
        ]

    def __repr__(self) -> str:
        parts = [f"Table {name!r}:\n{table}" for name, table in self.tables.items()]
        parts += [f"Topic {name!r}: {len(rows)} records" for name, rows in self.records.items()]
        return "\n".join([*parts, f"Rejects: {len(self.rejects)}"])
