"""Partitioned tables, against what DuckDB's extension makes of the same rows."""

import collections
import json

import pyarrow as pa
import pytest
from cli_support import filled_topic
from lake_support import LEAVES, arrow_stream, judge, on_both, plain, snapshot, wait_for_rows

TIMES = ["DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"]


def by(*keys):
    return f"partition_by = {json.dumps(keys)}"


def partitions(lake, table="t"):
    """Counts a table's live rows by their file's folder and partition values."""
    rows = lake.sql(f"""SELECT data_file_id, f.path, record_count, partition_value
        FROM ducklake_data_file f JOIN ducklake_table t USING (table_id)
        JOIN ducklake_file_partition_value USING (data_file_id)
        WHERE table_name = '{table}' AND f.end_snapshot IS NULL ORDER BY partition_key_index""")
    files = collections.defaultdict(list)
    for file_id, path, count, value in rows:
        files[file_id, path.rpartition("/")[0], count].append(value)
    counts = collections.Counter()
    for (_, folder, count), values in files.items():
        counts[folder, *values] += count
    return counts


def test_every_type_and_transform_gives_duckdbs_partitions(kafka, lake, tailrace, tmp_path):
    # DuckDB cannot partition by a blob that is not UTF-8.
    values = {
        **LEAVES,
        "VARCHAR": "'é/ %' || n % 99",
        "BLOB": "encode('é' || n)",
        "DECIMAL(20,20)": "n % 1000 * 0.001",
    }
    number = "(hash(i)::HUGEINT - 9223372036854775808)::BIGINT // (i % 2 * 999 + 1)"
    numbers = f"SELECT CASE WHEN i > 0 THEN {number} END AS n FROM range(9) r(i)"
    columns = ", ".join(f"({sql})::{kind} AS c{n}" for n, (kind, sql) in enumerate(values.items()))
    place = {kind: f"c{n}" for n, kind in enumerate(values)}
    keys = [key for c in place.values() for key in (c, f"bucket(1000003, {c})")]
    specs = [keys[start : start + 6] for start in range(0, len(keys), 6)]
    specs += [
        [f"{part}({place[kind]})" for part in ("year", "month", "day", "hour")] for kind in TIMES
    ]
    specs.append([f"hour({place['TIME']})", f"day({place['DATE']})", f"day({place['TIMESTAMP']})"])

    with lake.connect("DATA_INLINING_ROW_LIMIT 0") as duck:
        duck.execute("SET arrow_lossless_conversion = true")
        duck.execute(f"CREATE TEMP TABLE truth AS SELECT {columns} FROM ({numbers})")
        for n, spec in enumerate(specs):
            duck.execute(f"""CREATE TABLE theirs{n} AS FROM truth LIMIT 0;
                ALTER TABLE theirs{n} SET PARTITIONED BY ({", ".join(spec)});
                INSERT INTO theirs{n} FROM truth""")
        rows = duck.execute("FROM truth").to_arrow_table()
    rows = rows.cast(pa.schema({field.name: plain(field.type) for field in rows.schema}))
    topic = filled_topic(kafka, [arrow_stream(rows.slice(start, 5)) for start in (0, 5)])
    path = tmp_path / "p.toml"
    path.write_text(
        f'name = "{topic}"\n[kafka]\nbrokers = "{kafka.address}"\n{lake.toml}'
        f'[source.s]\ntopic = "{topic}"\nformat = "arrow"\n'
        + "".join(
            f'[sink.o{n}]\nfrom = "s"\ntable = "ours{n}"\n{by(*spec)}\n'
            for n, spec in enumerate(specs)
        )
    )
    tailrace.run("run", path, "--until-end")
    for n, spec in enumerate(specs):
        assert partitions(lake, f"ours{n}") == partitions(lake, f"theirs{n}"), spec
        assert partitions(lake, f"ours{n}").total() == 9


@on_both
def test_a_table_is_created_partitioned_and_shared_with_duckdb(feed, lake, tailrace):
    events = feed(sink=by('"Re gion", YEAR(at)', "bucket(4, id)"))
    regions = ["a/b", "", None, "x%20y"]
    rows = [(n, regions[n % 4], f"202{n % 3}-12-31T23:30:00-01:00") for n in range(48)]
    for part in (rows[:24], rows[24:]):
        events.run(*({"id": n, "re gion": region, "at": at} for n, region, at in part))
    assert lake.sql("""SELECT t.begin_snapshot - p.begin_snapshot FROM ducklake_table t
        JOIN ducklake_partition_info p USING (table_id)""") == [(0,)]
    assert {year for _, _, year, _ in partitions(lake)} == {"2021", "2022", "2023"}
    with lake.connect() as duck:
        expected = judge(duck)
        assert [row[:2] for row in expected] == [row[:2] for row in rows]
        for n in range(0, 48, 7):
            assert duck.execute(f"SELECT id FROM t WHERE id = {n}").fetchall() == [(n,)]
        ours = partitions(lake)
        duck.execute("INSERT INTO t FROM t")
        assert partitions(lake) == ours + ours
        tailrace.run("lake", "compact", *lake.args)
        assert partitions(lake) == ours + ours
        assert lake.sql("SELECT count(*) FROM ducklake_data_file") == [(len(ours),)]
        duck.execute("INSERT INTO t FROM t; CHECKPOINT")
        assert judge(duck) == sorted(expected * 4, key=lambda row: row[0])


def test_duckdbs_partitioning_is_followed_as_it_changes(feed, lake, tailrace):
    lake.query("""CREATE TABLE t (id BIGINT, k TEXT DEFAULT 'none', v BIGINT);
        ALTER TABLE t SET PARTITIONED BY (k); INSERT INTO t VALUES (0, 'inlined', 0)""")
    events = feed(top='commit_every = "100ms"')
    events.run({"id": 1, "k": "a", "v": 1}, {"id": 2, "v": 2})
    assert partitions(lake) == {("k=a", "a"): 1, ("k=none", "none"): 1}

    process = tailrace.start("run", events.path)
    events.produce({"id": 3, "v": 3})
    wait_for_rows(lake, 4)
    lake.query("""ALTER TABLE t SET PARTITIONED BY (bucket(1, id));
        CALL lake.set_option('hive_file_pattern', false)""")
    events.produce({"id": 4, "v": 4})
    wait_for_rows(lake, 5)
    process.stop()
    assert partitions(lake)["", "0"] == 1

    # A rewrite keeps the table partitioned, but never moves a value to another partition.
    events.run({"id": 5, "v": 0.5}, {"id": 5.5}, {"id": 2**64})
    assert partitions(lake) == {("", "0"): 3, ("k=a", "a"): 1, ("k=none", "none"): 2}
    with lake.connect() as duck:
        assert [row[2] for row in judge(duck)] == [0, 1, 2, 3, 4, 0.5]
        details = duck.execute("SELECT detail FROM tailrace_rejects").fetchall()
    assert ["is partitioned by the column" in detail for (detail,) in details] == [True, True]


def test_values_that_no_folder_could_name_are_kept(feed, lake):
    words = ["../..", "a\0b", "é" * 400, "é" * 401, "__HIVE_DEFAULT_PARTITION__", None]
    feed(sink=by("k")).run(*({"id": n, "k": word} for n, word in enumerate(words)))
    with lake.connect() as duck:
        assert duck.execute("FROM t ORDER BY id").fetchall() == list(enumerate(words))
        assert duck.execute("SELECT id FROM t WHERE k = ?", [words[2]]).fetchall() == [(2,)]
    assert {file.parent.parent for file in lake.files()} == {lake.data_path / "main" / "t"}


def test_one_batch_may_touch_thousands_of_partitions(kafka, lake, tailrace, program):
    rows = pa.table({"k": [n % 5000 for n in range(10_000)], "n": range(10_000)})
    topic = filled_topic(kafka, [arrow_stream(rows)])
    ingest = ["ingest", topic, *kafka.args, *lake.args, "--format=arrow", "--until-end"]
    few_files = ["-c", 'ulimit -n 150; exec "$@"', "-", tailrace.path]
    program("/bin/bash").run(*few_files, *ingest, "--partition-by=k", timeout=300)
    assert partitions(lake, topic) == {(f"k={k}", str(k)): 2 for k in range(5000)}
    assert lake.query(f'SELECT n FROM "{topic}" WHERE k = 4321') == [(4321,), (9321,)]


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        ("", ["yaer(at)"], "is not a way to partition"),
        ("", ["bucket(0, id)"], "with N above 0"),
        ("", ["id", "ID"], "repeats another"),
        ("", ["ids"], 'there is no column "ids". Did you mean "id"?'),
        ("", ["month(id)"], "the column is bigint, not a date or a timestamp"),
        ("", ["tags"], "Choose one of a plain type"),
        ("CREATE TABLE t (id BIGINT)", ["id"], "the table is not partitioned"),
        (
            "CREATE TABLE t (id BIGINT); ALTER TABLE t SET PARTITIONED BY (bucket(2, id))",
            ["bucket(3, id)"],
            "the table is partitioned by (bucket(2, id))",
        ),
    ],
)
def test_partitioning_that_does_not_fit_is_refused_first(
    feed, lake, tailrace, table, keys, message
):
    if table:
        lake.query(table)
    before = lake.exists() and snapshot(lake)
    events = feed(columns=["id bigint", "tags int[]"], sink=by(*keys))
    assert message in tailrace.run("check", events.path, exit_code=2).stderr
    assert message in events.run({"id": 1}, exit_code=2).stderr
    assert (lake.exists() and snapshot(lake)) == before


def test_inferred_columns_that_lack_the_key_make_no_table(feed, lake):
    stderr = feed(sink=by("day(at)")).run({"id": 1, "at": None}, exit_code=2).stderr
    assert 'there is no column "at"' in stderr and "column_types" in stderr
    assert lake.query("SHOW TABLES") == []
    feed(sink=by("day(at)"), column_types=["at date"]).run({"id": 1, "at": None})
    assert partitions(lake) == {("day=__HIVE_DEFAULT_PARTITION__", None): 1}
