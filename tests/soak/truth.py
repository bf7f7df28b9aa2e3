"""What the jobs should have written, according to DuckDB, and what they did."""

from collections import Counter

import duckdb
import pyarrow as pa

from testbed.kafka import Kafka
from testbed.lake import Lake
from tests.e2e.cli_support import dead_letter_of
from tests.soak.jobs import MAX_DELAY_S, Job
from tests.soak.load import COLUMNS, Sent


class Truth:
    """Knows only the records as they were acknowledged, and not which were meant to be bad."""

    def __init__(self, records: list[Sent]):
        self._db = duckdb.connect()
        self._db.register("sent", pa.table(list(zip(*records, strict=True)), names=Sent._fields))
        self._db.execute("""
            CREATE MACRO tumble(rows, size) AS TABLE
                SELECT *, time_bucket(size, t) AS window_start FROM query_table(rows);
            CREATE TABLE judged AS SELECT *, CASE
                WHEN value IS NULL THEN NULL
                WHEN NOT json_valid(value) THEN 'malformed'
                WHEN json_type(value, 'amount') = 'VARCHAR' THEN 'mismatch'
                WHEN NOT json_exists(value, 'id') THEN 'missing_value' END AS fault
            FROM sent""")

    def of(self, job: Job) -> tuple[Counter, Counter]:
        """Returns the job's results and its rejects."""
        rejects = Counter()
        for topic in job.sources:
            columns = ", ".join(
                f"(if(fault IS NULL, value, NULL) ->> '{name}')::{type} AS {name}"
                for name, type in {"id": "bigint", **COLUMNS[topic]}.items()
            )
            watermark = f"""max(t) OVER (PARTITION BY partition ORDER BY "offset")
                - INTERVAL {MAX_DELAY_S} SECOND"""
            self._db.execute(f"""
                CREATE OR REPLACE TABLE fates_of_{topic} AS
                SELECT *, {watermark if job.late else "NULL"} AS watermark,
                    coalesce(fault, if({job.late or "false"}, 'late', NULL)) AS reason
                FROM (SELECT *, {columns} FROM judged WHERE topic = '{topic}');
                CREATE OR REPLACE VIEW {topic} AS FROM fates_of_{topic} WHERE reason IS NULL""")
            rejects += self._rows(f"""SELECT reason, topic, partition, "offset", encode(value)
                FROM fates_of_{topic} WHERE reason IS NOT NULL""")
        return self._rows(job.answer or job.view), rejects

    def _rows(self, sql):
        return Counter(self._db.execute(sql).fetchall())


def written(job: Job, pipeline: str, kafka: Kafka, lake: Lake) -> tuple[Counter, Counter]:
    """Returns the results and the rejects that a reader finds, in the form of `Truth.of`."""
    if job.kind == "table":
        results = lake.query(f"FROM {job.name}")
    else:
        results = [tuple(record.json().values()) for record in kafka.read(job.name)]
    rejects = lake.query(
        'SELECT reason, topic, partition, "offset", value FROM tailrace_rejects WHERE pipeline = ?',
        [pipeline],
    )
    if kafka.partitions(letters := f"{pipeline}-rejects"):
        rejects += map(dead_letter_of, kafka.read(letters))
    return Counter(results), Counter(rejects)
