"""A JSON topic into a lake, as a practised DuckDB user would write it. It keeps no offsets.

Usage: duckdb_script [--merge KEY COMMIT_ROWS] BROKERS TOPIC PARTITIONS RECORDS FOLDER NAME:TYPE...
"""

import sys
import tempfile
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition

from testbed.lake import Lake

ROWS_PER_POLL = 10_000
ROWS_PER_COMMIT = 1_000_000


def merge(table: str, key: str, rows: str) -> str:
    """Keeps each key's last row."""
    return f"""
        MERGE INTO {table} USING (
            WITH batch AS MATERIALIZED (SELECT *, row_number() OVER () AS place FROM {rows})
            SELECT * EXCLUDE (place) FROM batch
            WHERE place IN (SELECT max(place) FROM batch GROUP BY {key})
        ) AS changes USING ({key})
        WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"""


def main(*args: str) -> None:
    key, commit_rows = "", ROWS_PER_COMMIT
    if args[0] == "--merge":
        key, commit_rows, args = args[1], int(args[2]), args[3:]
    brokers, topic, partitions, records, folder, *specs = args
    columns = dict(spec.split(":")[:2] for spec in specs)
    lake = Lake(Path(folder)).connect()
    lake.execute(f"CREATE TABLE {topic} ({', '.join(f'{n} {t}' for n, t in columns.items())})")
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "fetch.queue.backoff.ms": 5,
        }
    )
    consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in range(int(partitions))])

    for first in range(0, int(records), commit_rows):
        wanted = min(commit_rows, int(records) - first)
        with tempfile.TemporaryFile(dir="/dev/shm") as file:
            while wanted:
                messages = consumer.consume(min(ROWS_PER_POLL, wanted), 60)
                if not messages:
                    sys.exit("the topic ended early")
                file.write(b"\n".join(map(Message.value, messages)))  # type: ignore[arg-type]
                file.write(b"\n")
                wanted -= len(messages)
            file.flush()
            rows = (
                f"read_json('/proc/self/fd/{file.fileno()}',"
                f" format = 'newline_delimited', columns = {columns})"
            )
            lake.execute(merge(topic, key, rows) if key else f"INSERT INTO {topic} FROM {rows}")
    consumer.close()
    lake.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
