"""Reading and writing topics."""

from collections.abc import Iterator
from typing import Any, Self, Unpack

import pyarrow as pa

from . import _core
from ._arrow import ARROW_DATA, ArrowData, open_data
from ._errors import Error, expected
from ._keywords import ReadKeys, WriteKeys, to_toml
from ._report import Reporter, forward_logs

# How many rows `write` encodes at a time.
PIECE_ROWS = 8192


class TopicStream:
    """A part of a topic as Arrow batches of one schema. Each use reads it from its start."""

    __module__ = "tailrace"

    def __init__(self, topic: str, keywords: str, progress: bool | None) -> None:
        self._topic = topic
        self._scan = _core.Scan(keywords)
        self._progress = progress

    @property
    def schema(self) -> pa.Schema:
        """With `follow`, this waits until the topic has a row to infer columns from."""
        while (schema := self._scan.schema()) is None:
            forward_logs()
            self._check_open()
        return schema

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        self._check_open()
        reading = _core.Pass(self._scan)
        report = Reporter(self._topic, self._progress)
        try:
            done = False
            while not done and not (self._scan.closed and self._scan.follows):
                self._check_open()
                batch, count, total, done = reading.next()
                report(count, total)
                if batch is not None:
                    yield batch
        finally:
            del reading  # It logs what it passed over.
            report.close()

    def read_all(self) -> pa.Table:
        return pa.Table.from_batches(list(self), self.schema)

    def __arrow_c_schema__(self) -> Any:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        self._check_open()
        self.schema  # noqa: B018 - Waits for it here, where Ctrl-C works.
        return self._scan.export(Reporter(self._topic, self._progress))

    def close(self) -> None:
        """From any thread: ends the reads that follow the topic, and makes any other fail."""
        self._scan.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tailrace.TopicStream of {self._topic!r}>"

    def _check_open(self) -> None:
        if self._scan.closed:
            raise Error(f"the stream of topic {self._topic!r} is closed. Call read again")


def read(topic: str, *, progress: bool | None = None, **keys: Unpack[ReadKeys]) -> TopicStream:
    """Returns a topic, up to its present end, as a stream for pyarrow, Polars, pandas or DuckDB.

    It joins no group and commits nothing. A bad record raises, unless `on_bad_record` is given.
    """
    if not isinstance(topic, str):
        raise expected("topic", "a topic's name", topic)
    try:
        return TopicStream(topic, to_toml({**keys, "topic": topic}), progress)
    finally:
        forward_logs()


def write(
    data: ArrowData, topic: str, *, progress: bool | None = None, **keys: Unpack[WriteKeys]
) -> int:
    """Writes rows to a topic, which it creates if need be. Returns how many, once all have arrived.

    This is no transaction: after a failure, the exception says which rows were sent.
    """
    opened = (data.schema, data) if isinstance(data, TopicStream) else open_data(data)
    if opened is None:
        raise expected("write(data, topic)", f"{ARROW_DATA} first", data)
    if not isinstance(topic, str):
        raise expected("topic", "a topic's name", topic)
    schema, batches = opened
    sender = _core.Sender(to_toml({**keys, "topic": topic}), schema)
    report = Reporter(topic, progress, "rows")
    whole = isinstance(data, pa.Table)
    count = 0
    try:
        for group in [list(batches)] if whole else ([batch] for batch in _noting(batches, sender)):
            pieces = [
                batch.slice(start, PIECE_ROWS)
                for batch in group
                for start in range(0, batch.num_rows, PIECE_ROWS)
            ]
            for piece in pieces if len(pieces) > 1 else ():
                sender.check(piece)
            for piece in pieces:
                sender.send(piece)
                report(count := count + piece.num_rows)
        return sender.finish()
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(sender.stop())
        raise
    finally:
        report.close()


def _noting(batches: Any, sender: _core.Sender) -> Iterator[pa.RecordBatch]:
    """Adds what was sent to a failure of the data's own."""
    try:
        yield from batches
    except Exception as error:
        error.add_note(sender.stop())
        raise
