"""What a DuckDB transaction reads while commits replace rows of the catalog under it."""

import pytest
from lake_support import judge, on
from upsert_support import KEYED, put

ROWS = "FROM t ORDER BY ALL"

pytestmark = on("sqlite", "postgres")


def with_default_scans(lake):
    return lake.connect().execute("RESET GLOBAL sqlite_disable_multithreaded_scans")


def upsert(job, keys, value):
    job.run(*(put({"id": key, "v": value}) for key in keys))


def test_rows_stay_the_same_while_delete_files_are_replaced(feed, lake):
    job = feed(sink=KEYED, in_lake="compact = false")
    upsert(job, range(10), 0)
    upsert(job, range(10, 20), 0)
    upsert(job, [0, 10], 1)
    expected = [(key, int(key in (0, 10))) for key in range(20)]
    with with_default_scans(lake) as duck:
        assert duck.execute(f"BEGIN; {ROWS}").fetchall() == expected
        for key in (1, 11, 2):
            upsert(job, [key], 2)
            assert duck.execute(ROWS).fetchall() == expected


@pytest.mark.parametrize("partition_by", ["", "partition_by = ['v', 'bucket(2, id)']"])
def test_rows_stay_the_same_while_files_are_merged(feed, lake, tailrace, partition_by):
    job = feed(sink=partition_by, in_lake="compact = false")
    for first in (0, 10, 20):
        upsert(job, range(first, first + 10), 0)
    # SQLite would otherwise give a merged file a freed rowid by itself.
    upsert(feed(table="other"), [0], 0)
    with with_default_scans(lake) as duck:
        before = judge(duck.execute("BEGIN"))
        upsert(job, range(30, 40), 0)
        tailrace.run("lake", "compact", "--catalog", lake.catalog)
        assert lake.sql("SELECT 1 FROM ducklake_data_file WHERE partial_max IS NOT NULL")
        assert duck.execute(ROWS).fetchall() == before == [(key, 0) for key in range(30)]
        assert duck.execute("FROM t WHERE id = 17").fetchall() == [(17, 0)]


def test_counts_and_inlined_deletes_stay_the_same_with_the_manuals_setting(feed, lake):
    job = feed(sink=KEYED, in_lake="compact = false")
    for first in (0, 10, 20):
        upsert(job, range(first, first + 10), 0)
    upsert(job, [0, 10], 0)
    lake.query("DELETE FROM t WHERE id = 29")
    with lake.connect() as duck:
        before = judge(duck.execute("BEGIN"))
        upsert(job, [1, 11, 21], 1)
        assert judge(duck) == before == [(key, 0) for key in range(29)]
