"""Other libraries' data as pyarrow's."""

import re
from collections.abc import Iterable
from typing import Any, Protocol

import pyarrow as pa

ARROW_DATA = "a pyarrow.RecordBatch or Table, a data frame, or anything with __arrow_c_stream__"


class ArrowData(Protocol):
    """A pyarrow table, batch or reader, a Polars or pandas frame, a DuckDB relation, and more."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def open_data(data: object) -> tuple[pa.Schema, Iterable[pa.RecordBatch]] | None:
    """The columns and batches of `data`, or None if it is not rows of Arrow data."""
    if isinstance(data, pa.RecordBatch):
        schema, batches = data.schema, (data,)
    elif isinstance(data, pa.RecordBatchReader):
        schema, batches = data.schema, data
    elif hasattr(data, "__arrow_c_stream__") and not isinstance(data, type):
        try:
            batches = pa.RecordBatchReader.from_stream(data)
        except pa.ArrowInvalid as error:
            if "non-struct" in str(error):  # It is one column.
                return None
            raise
        schema = batches.schema
    else:
        return None
    if b"pandas" not in (schema.metadata or ()):
        return schema, batches
    # What is left of a frame's row numbers after a filter is not data.
    kept = [at for at, name in enumerate(schema.names) if not re.match(r"__index_level_\d", name)]
    return pa.schema([schema.field(at) for at in kept]), (batch.select(kept) for batch in batches)
