"""Change streams: events that are made up, as JSON and Avro, and those of the real Debezium."""

import contextlib
import io
import itertools
import json
import os
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pytest
from upsert_support import assert_rejects, rejects, repartitioned, rows, tombstone, with_view

from testbed.connect import ConnectWorker
from testbed.kafka import Record, unique_name
from testbed.waiting import wait_until

SEED = int(os.environ.get("TAILRACE_TEST_SEED", "1"))
UNAVAILABLE = "__debezium_unavailable_value"


def event(op, lsn, key=None, partition=0, source=None, **after):
    row = {"id": key, **after} if op in "cur" else None
    value = {"before": None, "after": row, "source": source or {"lsn": lsn}, "op": op, "ts_ms": 1}
    return Record(value, key=None if key is None else {"id": key}, partition=partition)


@pytest.fixture
def mirror(feed):
    return lambda **more: feed(envelope="debezium", **more)


def test_snapshots_creates_updates_deletes_and_tombstones(mirror, lake):
    job = mirror()
    job.run(event("r", 1, 1, v="a"), event("r", 1, 2, v="a"), event("c", 2, 3, v="a"))
    seventh = [event("c", 6, 7, v="x"), event("d", 7, 7), tombstone({"id": 7})]
    job.run(event("u", 3, 1, v="b"), event("m", 4), *seventh, event("c", 8, 7, v="y"))
    job.run(event("d", 9, 2))
    job.run(tombstone({"id": 3}))
    assert rows(lake) == [(1, "b", 3), (7, "y", 8)]
    assert_rejects(lake)


def test_bad_events_are_rejects(mirror, lake):
    good = event("c", 1, 1, v="a")
    mirror().run(
        good,
        Record({"id": 2}, key={"id": 2}),
        Record({**good.value, "op": "x"}, good.key),
        Record({**good.value, "after": None}, good.key),
        Record(event("c", 2, 2).value),
        event("d", 3),
        Record(event("d", 4, 1).value, key={"id": 1, "more": 2}),
        Record(json.dumps(event("d", 5, 1).value)[:-1], good.key),
    )
    assert rows(lake, "id, v") == [(1, "a")]
    assert_rejects(
        lake,
        (1, "malformed", "not a Debezium event"),
        (2, "malformed", "not a Debezium event"),
        (3, "missing_value", '"after"'),
        (4, "missing_value", "has no key"),
        (5, "missing_value", "has no key"),
        (6, "mismatch", "not the table's key"),
        (7, "malformed", "not a Debezium event"),
    )


def test_an_unavailable_value_keeps_the_stored_one(mirror, lake):
    job = mirror()
    job.run(*(event("c", n, n, body=f"long {n}", tags=["a"], v=0) for n in (1, 2)))
    kept = {"body": UNAVAILABLE, "tags": [UNAVAILABLE]}
    job.run(
        event("u", 3, 1, **kept, v=1),
        event("u", 4, 2, body="new", tags=[UNAVAILABLE], v=1),
        event("u", 5, 2, **kept),
        event("u", 6, 3, body=UNAVAILABLE, v=1),
        event("c", 7, 4, body=UNAVAILABLE),
        event("u", 8, 3, body=UNAVAILABLE, v=2),
    )
    no_row = ("missing_value", "has no row for its key")
    assert_rejects(lake, (5, *no_row), (6, "missing_value", "a new key"), (7, *no_row))
    assert rows(lake, "id, body, tags, v") == [
        (1, "long 1", '["a"]', 1),
        (2, "new", '["a"]', None),
    ]


BEFORE_AND_AFTER = {
    "truncate": [event("c", 1, 1), event("t", 10), event("c", 11, 2)],
    "before": [event("c", 2, 3, 1), event("c", 3, 4, 1)],
    "after": [event("c", 12, 4, 1), event("c", 13, 5, 1)],
}


@pytest.mark.parametrize(
    "runs",
    [
        "truncate before after",
        "before truncate after",
        "before after truncate",
        "before+after+truncate",
        "before after truncate truncate",
    ],
)
def test_a_truncate_removes_what_came_before_however_partitions_interleave(mirror, lake, runs):
    job = repartitioned(mirror(), 2)
    for run in runs.split():
        job.run(*(record for part in run.split("+") for record in BEFORE_AND_AFTER[part]))
    assert rows(lake, "id") == [(2,), (4,), (5,)]


@pytest.mark.parametrize(
    "places",
    [
        [
            {"file": "log.000009", "pos": 900},
            {"file": "log.000010", "pos": 4},
            {"file": "log.000010", "pos": 5},
        ],
        [{"scn": "9"}, {"scn": "10"}, {"scn": "11"}],
        [{"ts_ms": 9}, {"ts_ms": 10}, {"ts_ms": 11}],
    ],
)
def test_a_truncate_is_remembered_before_there_is_a_table(mirror, lake, places):
    job = repartitioned(mirror(sink='partition_by = ["id"]'), 2)
    job.run(event("t", 0, source=places[1]))
    job.run(event("c", 0, 1, 1, places[0]), event("c", 0, 2, 1, places[2]))
    assert rows(lake, "id") == [(2,)]


def test_a_log_that_has_begun_again_stops_the_run(mirror, lake):
    job = mirror()
    job.run(event("t", 10), event("c", 11, 1))
    later = event("c", 0, 2, source={"lsn": 5, "ts_ms": 2**43})
    assert "has begun again" in job.run(later, exit_code=1).stderr
    assert rows(lake, "id") == [(1,)]


def test_a_truncate_is_a_reject_where_topics_share_a_table(mirror, kafka, lake):
    job, other = mirror(), kafka.create_topic()
    one = f'topic = "{job.topic}"'
    job.path.write_text(job.path.read_text().replace(one, f'topics = ["{job.topic}", "{other}"]'))
    kafka.produce(other, [event("c", 1, 1)])
    job.run(event("t", 2))
    assert rows(lake, "id") == [(1,)]
    assert_rejects(lake, (0, "unencodable", "several topics"))


def test_a_view_deletes_what_it_drops_and_passes_unavailable_values_on(mirror, lake):
    job = mirror(columns=["id int", "open boolean", "body varchar", "title varchar", "n int"])
    with_view(
        job, "SELECT id, body AS text, upper(title) AS title, n::TINYINT AS n FROM s WHERE open"
    )
    job.run(*(event("c", n, n, open=True, body="long", title="t") for n in range(1, 6)))
    job.run(
        event("u", 6, 1, open=False),
        event("u", 7, 2, open=True, body=UNAVAILABLE, title="u"),
        event("u", 8, 3, open=True, title=UNAVAILABLE),
        event("u", 9, 4, open=True, n=1000),
        event("d", 10, 5),
    )
    assert rows(lake, "id, text, title") == [(2, "long", "U"), (3, "long", "T"), (4, "long", "T")]
    assert_rejects(lake, (7, "missing_value", "REPLICA IDENTITY"), (8, "operator_failed", "1000"))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, count(*) AS n FROM s GROUP BY id",
        "SELECT a.id FROM s a JOIN s b USING (id) WHERE a.ts BETWEEN b.ts AND b.ts",
    ],
)
def test_aggregates_and_joins_are_refused(mirror, sql):
    job = with_view(mirror(columns=["id int", "ts timestamptz"], time="ts", max_delay="1s"), sql)
    assert "is a Debezium stream" in job.run(exit_code=2).stderr


def named(kind, connect_name, **more):
    return {"type": kind, "connect.name": connect_name, **more}


def test_avro_events_with_every_named_type(mirror, lake, stub_registry):
    scaled = named("record", "io.debezium.data.VariableScaleDecimal", name="Scaled")
    scaled["fields"] = [{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}]
    decimal = named("bytes", "org.apache.kafka.connect.data.Decimal")
    decimal["connect.parameters"] = {"scale": "2"}
    zoned = named("string", "io.debezium.time.ZonedTimestamp")
    second, instant = datetime(1970, 1, 1, 0, 0, 1), datetime(2024, 1, 1, 10, tzinfo=UTC)
    cases = [
        (named("int", "io.debezium.time.Date"), -1, date(1969, 12, 31)),
        (named("int", "io.debezium.time.Time"), 1000, time(0, 0, 1)),
        (named("long", "io.debezium.time.MicroTime"), 10**6, time(0, 0, 1)),
        (named("long", "io.debezium.time.NanoTime"), 10**9, time(0, 0, 1)),
        (named("long", "io.debezium.time.Timestamp"), 1000, second),
        (named("long", "io.debezium.time.MicroTimestamp"), 10**6, second),
        (named("long", "io.debezium.time.NanoTimestamp"), 10**9, second),
        (zoned, "2024-01-01T12:00:00+02:00", instant),
        ({"type": "array", "items": zoned}, ["2024-01-01T10:00:00Z"], [instant]),
        (decimal, b"\xff\x00", Decimal("-2.56")),
        (scaled, {"scale": 3, "value": b"\x01\x00"}, "0.256"),
        ("bytes", b"\x00\x01", b"\x00\x01"),
    ]
    row = [{"name": f"c{n}", "type": ["null", case[0]]} for n, case in enumerate(cases)]
    key = {"type": "record", "name": "Key", "fields": [{"name": "id", "type": "int"}]}
    value = {"type": "record", "name": "Value", "fields": key["fields"] + row}
    source = {
        "type": "record",
        "name": "Source",
        "fields": [{"name": "lsn", "type": ["null", "long"]}],
    }
    parts = {
        "before": ["null", value],
        "after": ["null", "Value"],
        "source": source,
        "op": "string",
    }
    fields = [{"name": name, "type": kind} for name, kind in parts.items()]
    envelope = {"type": "record", "name": "Envelope", "fields": fields}
    frames = {
        schema["name"]: stub_registry.register(schema["name"], schema) for schema in (key, envelope)
    }

    def encode(schema, datum):
        if datum is None:
            return None
        fastavro.schemaless_writer(body := io.BytesIO(), schema, datum)
        return frames[schema["name"]] + body.getvalue()

    values = {f"c{n}": case[1] for n, case in enumerate(cases)}
    events = [
        event("c", 1, 1, **values),
        event("t", 2),
        *(event("c", 3, n, **values) for n in (2, 3)),
        event("d", 4, 3),
        event("u", 5, 2, **values | {"c11": UNAVAILABLE.encode()}),
        event("u", 6, 2, **values | {"c8": ["2024-01-01T10:00:00Z", "noon"]}),
    ]
    job = mirror(format="avro")
    text = job.path.read_text()
    job.path.write_text(text.replace("[kafka]", f'[kafka]\nregistry = "{stub_registry.url}"'))
    job.run(*(Record(encode(envelope, one.value), encode(key, one.key)) for one in events))
    assert rows(lake) == [(2, *(case[2] for case in cases), 5)]
    assert_rejects(lake, (6, "mismatch", '"c8"'))


TABLE = """CREATE TABLE public.items (
    shop text, id int, n bigint, price numeric(12,2), exact numeric, day date, at timestamptz,
    local timestamp, clock time, body text, data bytea, counts int[], doc jsonb,
    PRIMARY KEY (shop, id));
ALTER TABLE items ALTER body SET STORAGE EXTERNAL, ALTER data SET STORAGE EXTERNAL,
    ALTER counts SET STORAGE EXTERNAL, ALTER doc SET STORAGE EXTERNAL;"""
COMPARED = """shop, id, n, price::text, exact::text, day::text, "at"::text, local::text,
    clock::text, md5(body), md5(data), counts[700], doc::text"""


def random_changes(rng, count):
    for _ in range(count):
        shop, key, n = rng.choice("ab"), rng.randrange(30), rng.randrange(10**6)
        where = f"WHERE shop = '{shop}' AND id = {key}"
        # Long values are stored out of line, and an update that leaves them alone omits them.
        long = f"repeat('{n}', {rng.choice([1, 2000])})"
        at = f"'2024-01-01'::timestamp + interval '{n}.000001 s'"
        yield rng.choice(
            [
                f"""INSERT INTO items VALUES ('{shop}', {key}, {n}, -{n} / 100.0, {n}.5001,
                    '1960-01-01'::date + {n % 30000}, {at}, {at}, {at}, {long}, {long}::bytea,
                    array_fill({n}, '{{700}}'), jsonb_build_object('k', {long}))
                    ON CONFLICT DO NOTHING;"""
            ]
            * 3
            + [
                f"UPDATE items SET n = {n}, day = NULL {where};",
                f"UPDATE items SET n = n + 1 WHERE id % 7 = {key % 7};",
                f"UPDATE items SET body = {long} {where};",
                f"DELETE FROM items {where};",
            ]
        )


def test_real_debezium_gives_a_table_equal_to_its_source(kafka, postgres, lake, tailrace, tmp_path):
    rng, database = random.Random(SEED), postgres.create_database()
    postgres.execute(f"ALTER DATABASE {database} SET timezone = 'UTC'")
    postgres.execute(TABLE + "".join(random_changes(rng, 60)), database)
    prefixes = {schemas: unique_name("db") for schemas in (True, False)}
    topics = [kafka.create_topic(f"{prefix}.public.items", 3) for prefix in prefixes.values()]

    def ingest(*flags):
        return ["ingest", *topics, *kafka.args, *lake.args, "--envelope", "debezium", *flags]

    with ConnectWorker(tmp_path, kafka.address) as worker:
        for schemas, prefix in prefixes.items():
            converters = {
                f"{part}.converter{name}": value
                for part, (name, value) in itertools.product(
                    ("key", "value"),
                    [
                        ("", "org.apache.kafka.connect.json.JsonConverter"),
                        (".schemas.enable", schemas),
                    ],
                )
            }
            worker.create(
                prefix,
                {
                    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
                    "database.hostname": postgres.host,
                    "database.port": postgres.port,
                    "database.user": postgres.user,
                    "database.dbname": database,
                    "plugin.name": "pgoutput",
                    "slot.name": prefix,
                    "publication.name": prefix,
                    "topic.prefix": prefix,
                    "skipped.operations": "none",
                    **converters,
                },
            )

        def check(marker):
            """The snapshot is first. Each marker is a row that comes after all the changes."""
            postgres.execute(f"INSERT INTO items (shop, id) VALUES ('z', {marker})", database)
            source = postgres.query(f"SELECT {COMPARED} FROM items ORDER BY shop, id", database)

            expected = [source, [(*row[:3], row[9]) for row in source]]
            found = []

            def equal():
                tailrace.run(*ingest("--until-end"))
                found[:] = map(rows, [lake] * 2, [COMPARED, "shop, id, n, md5(body)"], topics)
                return found == expected

            def has_marker(topic):
                return any(
                    b'"shop":"z","id":%d' % marker in (r.key or b"") for r in kafka.read(topic)
                )

            wait_until(lambda: all(map(has_marker, topics)), "the marker")
            # Other partitions may get their records a moment later.
            with contextlib.suppress(TimeoutError):
                wait_until(equal, "equal tables")
            assert found == expected

        check(1)
        postgres.execute("".join(random_changes(rng, 100)), database)
        check(2)
        changes = [*random_changes(rng, 60), "TRUNCATE items;", *random_changes(rng, 80)]
        postgres.execute("".join(changes), database)
        check(3)
    assert rejects(lake) == []
    for topic in topics:
        values = b"".join(record.value or b"" for record in kafka.read(topic))
        assert all(f'"op":"{op}"'.encode() in values for op in "rcudt")
        assert UNAVAILABLE.encode() in values
