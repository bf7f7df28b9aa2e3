"""Users' operators, in the form that the library calls them."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from ._arrow import ARROW_DATA, ArrowData, open_data
from ._errors import ConfigError, RowsFailed, UnavailableError, expected
from ._report import forward_logs

type MapFunction = Callable[[pa.RecordBatch], ArrowData]

# A stored snapshot starts with its kind.
BYTES_KIND = b"B"
ARROW_KIND = b"A"


class StatefulOperator(Protocol):
    """One partition's state. After any failure a new one is made and restored."""

    def process(self, batch: pa.RecordBatch, /) -> ArrowData | None:
        """Returns the rows that `batch` gives, or None for no rows."""

    def snapshot(self) -> bytes | ArrowData:
        """Returns the whole state, to be committed with the offsets."""

    def restore(self, snapshot: Any, /) -> None:
        """Replaces the state by a snapshot: the same bytes, or a pyarrow.Table."""


class Failures:
    """Carries the exception that stopped some work from the library's threads to its caller."""

    def __init__(self) -> None:
        self.kept: list[BaseException] = []

    @contextmanager
    def raising(self) -> Iterator[None]:
        """Raises that exception in place of the library's account of it."""
        try:
            yield
        except Exception as error:
            self.kept.append(error)
        finally:
            forward_logs()
        if kept := self.kept:
            self.kept = []
            raise kept[0]


@dataclass(frozen=True)
class Caller:
    """Calls the code of one node."""

    node: str
    blames_rows: bool
    failures: Failures

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except BaseException as error:
            self._keep(error)
            raise

    def process(
        self, function: Callable[[pa.RecordBatch], object], batch: pa.RecordBatch, optional: bool
    ) -> list[pa.RecordBatch]:
        try:
            if self.failures.kept:
                raise RuntimeError("the run is stopping")
            result = function(batch)
            if result is None and optional:
                return []
            if opened := open_data(result):
                return list(opened[1])
            raise expected(f"what {self.node!r} returns", ARROW_DATA, result)
        except BaseException as error:
            of_rows = isinstance(error, Exception) and not isinstance(
                error, ConfigError | MemoryError | UnavailableError
            )
            if self.blames_rows and of_rows and not self.failures.kept:
                frames = error.__traceback__ and error.__traceback__.tb_next
                lines = traceback.format_exception(type(error), error, frames)
                raise RowsFailed("".join(lines).rstrip()) from None
            self._keep(error)
            raise

    def _keep(self, error: BaseException) -> None:
        if not self.failures.kept:
            self.failures.kept.append(error)
            error.add_note(f"In the operator {self.node!r}. Nothing of its batch was committed.")


class Instance:
    """A stateful operator whose snapshots are bytes."""

    def __init__(self, caller: Caller, factory: Callable[[], StatefulOperator]) -> None:
        self._caller = caller
        self._operator: StatefulOperator = caller.call(self._make, factory)

    def process(self, batch: pa.RecordBatch) -> list[pa.RecordBatch]:
        return self._caller.process(self._operator.process, batch, optional=True)

    def snapshot(self) -> Any:
        return self._caller.call(self._snapshot)

    def restore(self, stored: bytes) -> None:
        kind, body = stored[:1], stored[1:]
        snapshot = body if kind == BYTES_KIND else pa.ipc.open_stream(body).read_all()
        self._caller.call(self._operator.restore, snapshot)

    def _make(self, factory: Callable[[], StatefulOperator]) -> StatefulOperator:
        made = factory()
        for method in ("process", "snapshot", "restore"):
            if not callable(getattr(made, method, None)):
                raise ConfigError(
                    f"{self._caller.node!r}: expected an object with the methods process, "
                    f"snapshot and restore, but {type(made).__name__} has no {method}"
                )
        return made

    def _snapshot(self) -> bytes:
        snapshot = self._operator.snapshot()
        if isinstance(snapshot, bytes | bytearray):
            return BYTES_KIND + snapshot
        opened = open_data(snapshot)
        if opened is None:
            raise expected(
                f"the snapshot of {self._caller.node!r}", f"bytes, {ARROW_DATA}", snapshot
            )
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, opened[0]) as writer:
            for batch in opened[1]:
                writer.write_batch(batch)
        return ARROW_KIND + bytes(stream.getvalue())
