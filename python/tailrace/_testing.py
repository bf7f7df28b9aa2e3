"""Running a pipeline with no broker, registry or lake."""

import base64
import json
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from uuid import UUID

import pyarrow as pa

from . import _core
from ._errors import ConfigError, expected, whole_number
from ._keywords import Duration, duration_text
from ._operators import Failures
from ._results import Record, Reject, Results

MOST_PARTITIONS = 10_000


def _json_of(value: object) -> str:
    if isinstance(value, date | time_of_day):
        return value.isoformat()
    if isinstance(value, Decimal | UUID):
        return str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    raise expected("a record's value", "what JSON can hold", value)


def _bytes_of(name: str, value: object) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    raise expected(name, "bytes, text or None", value)


def _timestamp_ms(timestamp: int | datetime | None) -> int:
    if timestamp is None:
        return time.time_ns() // 1_000_000
    if isinstance(timestamp, datetime):
        zoned = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
        return (zoned - datetime.fromtimestamp(0, UTC)) // timedelta(milliseconds=1)
    return whole_number("timestamp", timestamp, -1, (1 << 63) - 1)


def _raw(item: Record | Mapping[str, object] | bytes | str) -> tuple[object, ...]:
    record = item if isinstance(item, Record) else Record(item)
    value = record.value
    if encode := isinstance(value, Mapping):
        value = json.dumps(dict(value), default=_json_of, ensure_ascii=False)
    pairs = record.headers.items() if isinstance(record.headers, Mapping) else record.headers
    return (
        _bytes_of("a record that is not a dict", value),
        _bytes_of("key", record.key),
        _timestamp_ms(record.timestamp),
        [(str(name).encode(), _bytes_of("headers", text)) for name, text in pairs],
        encode,
    )


class TestDriver:
    """Runs a pipeline's own decoders, queries and operators on the records that a test gives."""

    __module__ = "tailrace"
    __test__ = False  # For pytest, which goes by the name.

    def __init__(self, tester: _core.Tester, failures: Failures) -> None:
        self._tester = tester
        self._failures = failures

    def pipe(
        self,
        topic: str,
        records: Iterable[Record | Mapping[str, object] | bytes | str],
        *,
        partition: int = 0,
    ) -> None:
        """Runs `records` as one batch, and commits. A dict is written in the source's format."""
        if not isinstance(topic, str):
            raise expected("topic", "a topic's name", topic)
        if isinstance(records, Mapping | bytes | str) or not isinstance(records, Iterable):
            raise expected("records", "a list of records", records)
        whole_number("partition", partition, 0, MOST_PARTITIONS)
        raw = [_raw(record) for record in records]
        with self._failures.raising():
            self._tester.pipe(topic, partition, raw)

    def restart(self) -> None:
        """Acts as a crash: new operators are restored from the last commit."""
        with self._failures.raising():
            self._tester.restart()

    def advance_clock(self, duration: Duration) -> None:
        """Moves the clock on, so that silent partitions become idle."""
        with self._failures.raising():
            self._tester.advance_clock(duration_text(duration))

    def close_windows(self) -> None:
        """Closes every window, as `run(drain=True)` does."""
        with self._failures.raising():
            self._tester.close_windows()

    def results(self) -> Results:
        """Everything that has been committed so far."""
        return Results(self._tester.results())

    def table(self, name: str) -> pa.Table:
        return _pick(self.results().tables, "table", name)

    def topic(self, name: str) -> pa.Table:
        """The values of the topic's records, decoded."""
        return self._tester.results().rows(str(name))

    def records(self, topic: str) -> list[Record]:
        return _pick(self.results().records, "topic", topic)

    def rejects(self) -> list[Reject]:
        return self.results().rejects


def _pick[T](found: Mapping[str, T], kind: str, name: str) -> T:
    if name not in found:
        raise ConfigError(f"nothing has reached a {kind} {name!r}. There are: {sorted(found)}")
    return found[name]
