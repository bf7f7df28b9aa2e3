"""Whether a commit's cost follows the catalog's size, and a scan's the number of commits."""

import subprocess
import time
from pathlib import Path
from statistics import median

from bench.report import table
from testbed.lake import Lake
from testbed.postgres import Postgres
from testbed.program import BUILD

TABLES, FILES_PER_TABLE = 1000, 100
TIMED_COMMITS = 1000
SMALL_COMMITS, ROWS_PER_COMMIT = 10_000, 100
SCANS = 21


def _commit(lakes: list[Lake], tables: int, commits: int, rows: int, upkeep: bool) -> list[float]:
    """Returns each lake's median seconds for a commit."""
    command = [
        *map(str, (BUILD / "tailrace_bench_commits", tables, commits, rows)),
        "upkeep" if upkeep else "none",
        *(place for lake in lakes for place in (lake.catalog, lake.data)),
    ]
    return list(map(float, subprocess.check_output(command, timeout=3600).split()))


def _fill(lake: Lake) -> None:
    """Gives each table a real file, and copies its catalog rows: a commit opens no old file."""
    _commit([lake], TABLES, 1, ROWS_PER_COMMIT, upkeep=False)
    [(ids, last)] = lake.sql("SELECT max(next_file_id), max(snapshot_id) FROM ducklake_snapshot")
    copies = (
        "(WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c "
        f"WHERE n < {FILES_PER_TABLE - 1}) SELECT n FROM c) copies"
    )
    file_id = f"data_file_id + n * {ids}"
    for name, kept in {
        "data_file": "table_id, begin_snapshot, path, path_is_relative, file_format, record_count, "
        "file_size_bytes, footer_size, row_id_start",
        "file_column_stats": "table_id, column_id, column_size_bytes, value_count, null_count, "
        "min_value, max_value, contains_nan",
    }.items():
        lake.sql(
            f"INSERT INTO ducklake_{name} (data_file_id, {kept}) "
            f"SELECT {file_id}, {kept} FROM ducklake_{name}, {copies}"
        )
    # As many snapshots as files.
    lake.sql(
        f"INSERT INTO ducklake_snapshot SELECT {last + 1} + data_file_id, snapshot_time, "
        f"schema_version, next_catalog_id, {ids * FILES_PER_TABLE} "
        f"FROM ducklake_snapshot, ducklake_data_file WHERE snapshot_id = {last}"
    )
    lake.sql(
        "INSERT INTO ducklake_snapshot_changes (snapshot_id, changes_made) SELECT "
        f"{last + 1} + data_file_id, 'inserted_into_table:' || table_id FROM ducklake_data_file"
    )
    if lake.postgres:
        lake.sql("VACUUM ANALYZE")


def _count_files(lake: Lake) -> int:
    return int(lake.sql("SELECT count(*) FROM ducklake_data_file")[0][0])


def _commit_row(directory: Path, postgres: Postgres | None) -> list[str]:
    empty, large = (Lake(directory / name, postgres) for name in ("empty", "large"))
    _fill(large)
    seconds = _commit([empty, large], 1, TIMED_COMMITS, ROWS_PER_COMMIT, upkeep=False)
    files = [_count_files(lake) - TIMED_COMMITS for lake in (empty, large)]
    if files != [0, TABLES * FILES_PER_TABLE]:
        raise AssertionError(f"the catalogs began with {files} files")
    return [empty.kind, *(f"{s * 1000:.2f}" for s in seconds), f"{seconds[1] / seconds[0]:.2f}x"]


def _scan_row(directory: Path, postgres: Postgres | None) -> list[str]:
    once, often = (Lake(directory / name, postgres) for name in ("once", "often"))
    _commit([once], 1, 1, SMALL_COMMITS * ROWS_PER_COMMIT, upkeep=True)
    _commit([often], 1, SMALL_COMMITS, ROWS_PER_COMMIT, upkeep=True)
    times: list[list[float]] = [[], []]
    answers = set()
    with once.connect() as first, often.connect() as second:
        for _ in range(SCANS):
            for connection, taken in zip((first, second), times, strict=True):
                began = time.perf_counter()
                answers.add(connection.execute("SELECT sum(hash(COLUMNS(*))) FROM t0").fetchone())
                taken.append(time.perf_counter() - began)
    if len(answers) != 1:
        raise AssertionError(f"the tables differ: {answers}")
    seconds = list(map(median, times))
    figures = (f"{s * 1000:.1f}" for s in seconds)
    return [once.kind, str(_count_files(often)), *figures, f"{seconds[1] / seconds[0]:.2f}x"]


def catalog_tables(directory: Path) -> str:
    commits = [["Commit to", "Empty, ms", "Large, ms", "Large ÷ empty"]]
    scans = [["Scan on", "Files left", "One commit, ms", "10,000 commits, ms", "Ratio"]]
    with Postgres(directory / "server") as server:
        for name, postgres in (("sqlite", None), ("postgres", server)):
            commits.append(_commit_row(directory / name, postgres))
            scans.append(_scan_row(directory / name, postgres))
    return f"{table(commits, text_columns=1)}\n\n{table(scans, text_columns=1)}"
