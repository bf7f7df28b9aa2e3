"""Whether a side wrote exactly the rows it should have, in any order."""

from dataclasses import dataclass
from pathlib import Path

import duckdb

from testbed.kafka import Kafka
from testbed.lake import connect_duckdb, quote


@dataclass(frozen=True)
class Digest:
    types: dict[str, str]
    rows: int
    checksum: int | None  # The sum of each whole row's hash.


def digest(connection: duckdb.DuckDBPyConnection, query: str) -> Digest:
    types = {name: type for name, type, *_ in connection.sql(f"DESCRIBE {query}").fetchall()}
    columns = ", ".join(f'"{name}"' for name in sorted(types))
    [(rows, checksum)] = connection.sql(
        f"SELECT count(*), sum(hash({columns})) FROM ({query})"
    ).fetchall()
    return Digest(types, rows, checksum)


def digest_topic(kafka: Kafka, topic: str, directory: Path, columns: str) -> Digest:
    """Digests `columns` of the committed records, each of which is a `key` and a JSON `value`."""
    lines = directory / "output.jsonl"
    with lines.open("wb") as file:
        for message in kafka.scan(topic, timeout=1800):
            key, value = message.key() or b"", message.value() or b"null"
            file.write(b'{"key":"%b","value":%b}\n' % (key, value))
    # DuckDB finds the fields for itself, so an extra one shows. No text matches this time format.
    options = "sample_size = -1, timestampformat = '%Y never', dateformat = '%Y never'"
    with connect_duckdb() as connection:
        return digest(connection, f"SELECT {columns} FROM read_json({quote(lines)}, {options})")


def expect(got: Digest, want: Digest) -> None:
    if got != want:
        raise RuntimeError(f"wrong output:\n  got  {got}\n  want {want}")
