"""What a connector's records become. `test_fault_N` is the Nth fault listed in docs/connect.md."""

import datetime
import decimal
import io
import json
import random
import uuid

import fastavro
import pyarrow as pa
import pytest
from cli_support import counts
from connect_support import (
    ARROW_CONVERTER,
    BYTES_CONVERTER,
    STRING_CONVERTER,
    TOLERANT,
    UNWRAP,
    envelope,
    logical,
    predicates,
    struct,
    transforms,
)
from lake_support import snapshot

from testbed.kafka import Record, unique_name

KEYED = {"ducklake.table.t.id-columns": "id"}
SCHEMAS = {"value.converter.schemas.enable": "true"}
NOON = datetime.datetime(2026, 3, 1, 12)


def converter(name, **settings):
    keys = {f"value.converter.{key.replace('_', '.')}": value for key, value in settings.items()}
    return {"value.converter": name, "value.converter.schemas.enable": None, **keys}


def stream(*batches):
    value = pa.BufferOutputStream()
    with pa.ipc.new_stream(value, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return value.getvalue().to_pybytes()


def to_time(field, **more):
    return "TimestampConverter$Value", {"field": field, "target.type": "Timestamp", **more}


def test_json_gets_the_connectors_types(sink):
    ours = sink()
    before = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
    nested = '{"b": 1.50,  "a":null}'
    ours.run(
        '{"n":1,"x":0.5,"ok":true,"s":"a","o":NESTED,"l":[],"none":null,"_inserted_at":"mine",'
        '"at":"2026-03-01T14:00:00.123456+0200","day":"2026-03-01","spaced":"2026-03-01 12:00:00",'
        '"big":18446744073709551615,"__offset":7}'.replace("NESTED", nested)
    )
    assert ours.types() == {
        "n": "BIGINT",
        "x": "DOUBLE",
        "ok": "BOOLEAN",
        "s": "VARCHAR",
        "o": "JSON",
        "l": "JSON",
        "at": "TIMESTAMP",
        "day": "VARCHAR",
        "spaced": "VARCHAR",
        "big": "DECIMAL(38,0)",
        "__payload___offset": "BIGINT",
        "_inserted_at": "TIMESTAMP",
    }
    [(text, at, big, inserted)] = ours.rows('o, "at", big, _inserted_at')
    assert (text, at, big) == (nested, NOON.replace(microsecond=123456), 2**64 - 1)
    assert before <= inserted <= datetime.datetime.now(datetime.UTC).replace(tzinfo=None)


@pytest.mark.parametrize("name", [STRING_CONVERTER, BYTES_CONVERTER])
def test_json_in_a_string_has_integers_that_widen(sink, name):
    ours = sink(converter(name))
    ours.run({"n": 1})
    assert ours.types()["n"] == "INTEGER"
    ours.run({"N": 2**40, "later": "x"})
    assert ours.types()["n"] == "BIGINT"
    assert ours.rows() == [(1, None), (2**40, "x")]


def test_declared_types_widen_and_debeziums_stay_numbers(sink):
    ours = sink(SCHEMAS, TOLERANT)
    micros = {"type": "int64", "name": "io.debezium.time.MicroTimestamp"}
    ours.run(envelope({"n": "int8", "x": "float", "at": micros}, {"n": 1, "x": 0.5, "at": 7}))
    ours.run(
        envelope({"n": "int32", "x": "double"}, {"n": 2, "x": 0.25}),
        envelope({"n": "int8"}, {"n": 300}),
        envelope({"n": "int8"}, {"n": "1"}),
        {"schema": None, "payload": {"x": 3}},
    )
    assert list(ours.types().values())[:3] == ["INTEGER", "DOUBLE", "BIGINT"]
    assert ours.rows() == [(1, 0.5, 7), (2, 0.25, None), (None, 3, None)]
    assert [offset for offset, _ in ours.rejects()] == [2, 3]


def test_a_table_that_the_connector_made_is_carried_on(sink, lake):
    lake.query(
        "CREATE TABLE t (ID INTEGER, name VARCHAR, seen TIMESTAMP);"
        "INSERT INTO t VALUES (1, 'a', NULL), (1, 'twice', NULL), (2, 'b', NULL)"
    )
    keys = {"ducklake.table.t.auto-create": None, "ducklake.table.t.partition-by": "name"}
    ours = sink(KEYED, keys, {"consumer.override.auto.offset.reset": "earliest"})
    ours.run({"id": 1, "name": "c"}, {"id": 2, "seen": "2026-03-01T12:00:00Z"}, {"id": 3})
    assert ours.rows("id, name, seen, _inserted_at IS NULL") == [
        (1, "c", None, True),
        (2, "b", NOON, True),
        (3, None, None, False),
    ]
    assert lake.sql("SELECT count(*) FROM ducklake_partition_info") == [(0,)]


def test_an_update_keeps_absent_columns_and_inserted_at(sink):
    ours = sink(KEYED, TOLERANT)
    ours.run({"id": 1, "a": "x", "b": "y"})
    [(inserted,)] = ours.rows("_inserted_at")
    ours.run({"id": 1, "a": "z"}, {"a": "keyless"}, Record(None, key="1"))
    assert ours.rows("*") == [(1, "z", "y", inserted)]
    assert "among the table's id-columns" in ours.rejects()[0][1]


def test_without_auto_create_a_missing_table_is_refused(sink, lake):
    ours = sink({"ducklake.table.t.auto-create": None})
    assert "set ducklake.table.t.auto-create to true" in ours.run({"id": 1}, exit_code=2).stderr
    assert not lake.exists()


def test_a_pattern_routes_each_topic_to_its_table_and_settings(sink, kafka, lake):
    stem = unique_name("r")
    lake.query(f'CREATE TABLE "{stem}.plain" (id BIGINT)')
    for name in ("eu-orders", "us-orders", "users", "plain"):
        kafka.produce(kafka.create_topic(f"{stem}.{name}"), [{"id": 1}, {"id": 1}])
    ours = sink(
        {"topics": None, "topics.regex": rf"{stem}\..*", "topic2table.map": f"{stem}.users:t"},
        transforms(("RegexRouter", {"regex": r".*\.(eu|us)-(.*)", "replacement": "$2"})),
        {"ducklake.table.orders.auto-create": "true"},
        KEYED,
    )
    assert counts(ours.run())[0] == 8
    tables = {"orders": 4, "t": 1, f"{stem}.plain": 2}
    assert {table: len(ours.rows(table=table)) for table in tables} == tables

    kafka.produce(kafka.create_topic(f"{stem}.new"), [{"id": 1}])
    assert f"set ducklake.table.{stem}.new.auto-create" in ours.run(exit_code=2).stderr


def test_a_topic_may_mix_arrow_and_json(sink):
    ours = sink(
        converter(ARROW_CONVERTER), TOLERANT, transforms(("Cast$Value", {"spec": "n:int8"}))
    )
    one = uuid.UUID(int=1)
    typed = {
        "n": [1],
        "at": pa.array([NOON], pa.timestamp("ns", "Europe/Paris")),
        "day": [NOON.date()],
        "clock": [NOON.time()],
        "price": [decimal.Decimal("1.50")],
        "text": pa.array(["2026-03-01T12:00:00Z"]).dictionary_encode(),
        "raw": [b"\0"],
        "token": pa.array([one.bytes], pa.uuid()),
        "nested": [{"a": [1, None]}],
    }
    ours.run(
        stream(pa.record_batch(typed)),
        {"n": 2, "at": "2026-03-01T12:00:00"},
        stream(pa.record_batch({"n": [3] * 400 + [300]})),
        b"\xff\xff\xff\xff junk",
        stream(pa.record_batch({"n": [4]})),
    )
    assert ours.rows()[0] == (
        *(1, NOON, NOON.date(), NOON.time(), decimal.Decimal("1.50"), "2026-03-01T12:00:00Z"),
        *(b"\0", one, '{"a":[1,null]}'),
    )
    # A record lands whole or not at all.
    assert ours.rows('n, "at"') == [(1, NOON), (2, NOON), (4, None)]
    assert [offset for offset, _ in ours.rejects()] == [2, 3]


def framed(number, body):
    return b"\0" + number.to_bytes(4) + body


def test_avro_follows_each_records_schema(sink, stub_registry):
    def record(**fields):
        listed = [{"name": name, "type": kind} for name, kind in fields.items()]
        return {"type": "record", "name": "R" + "".join(fields), "fields": listed}

    def encode(number, datum):
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schemas[number - 1], datum)
        return framed(number, body.getvalue())

    stamp = {"type": "long", "logicalType": "timestamp-millis"}
    debezium = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    schemas = [
        record(id="int", user=["null", record(name="string")], at=stamp),
        record(id="long", note=["null", "string"], micros=debezium),
        "string",
    ]
    for schema in schemas:
        stub_registry.add("s", {"schema": json.dumps(schema)})
    avro_converter = "io.confluent.connect.avro.AvroConverter"
    ours = sink(
        converter(avro_converter, schema_registry_url=stub_registry.url),
        {"key.converter": avro_converter, "key.converter.schema.registry.url": stub_registry.url},
        transforms(("Flatten$Value", {"delimiter": "_"})),
        KEYED,
        TOLERANT,
    )
    at = NOON.replace(tzinfo=datetime.UTC)
    ours.run(
        Record(encode(1, {"id": 1, "user": {"name": "a"}, "at": at}), key=encode(3, "k")),
        encode(1, {"id": 2, "user": {"name": "b"}, "at": at}),
        encode(2, {"id": 1, "note": "n", "micros": 7}),
        encode(1, {"id": 2, "user": None, "at": at}),
        b"bare",
        Record(encode(2, {"id": 3, "note": None, "micros": 7}), key=b"bare"),
    )
    assert ours.rows("micros") == [(7,), (None,)]
    assert ours.rows('id, user_name, "at", note') == [(1, "a", NOON, "n"), (2, None, NOON, None)]
    assert [detail.split(":")[0] for _, detail in ours.rejects()] == [
        "value.converter",
        "key.converter",
    ]


def test_protobuf_and_json_schema_are_read(sink, stub_registry):
    proto = 'syntax = "proto3"; message A { int32 id = 1; } message B { string id = 1; }'
    stub_registry.add("p", {"schema": proto, "schemaType": "PROTOBUF"})
    members = {"x": {"type": "number"}, "in": {"type": "object", "properties": {"a": {}}}}
    schema = json.dumps({"type": "object", "properties": members})
    stub_registry.add("j", {"schema": schema, "schemaType": "JSON"})
    url = stub_registry.url

    ours = sink(
        converter("io.confluent.connect.protobuf.ProtobufConverter", schema_registry_url=url)
    )
    ours.run(framed(1, b"\0\x08\x07"), framed(1, b"\x02\x02\x0a\x018"))
    assert ours.rows() == [(7,), (8,)]

    ours = sink(
        converter("io.confluent.connect.json.JsonSchemaConverter", schema_registry_url=url),
        {"consumer.override.auto.offset.reset": "earliest"},
    )
    ours.set(KEYED).run(framed(2, b'{"id":7,"x":1,"in":{"a":2}}'), framed(2, b'{"id":7}'))
    assert ours.rows('x, "in"')[0] == (1, '{"a":2}')
    assert ours.types()["x"] == "DOUBLE"


def test_debeziums_older_keys_and_unavailable_values(sink):
    def event(op, before, after):
        return {"before": before, "after": after, "source": {"lsn": 1}, "op": op}

    keys = {"delete.handling.mode": "rewrite", "drop.tombstones": "false", "add.headers": "op"}
    ours = sink(
        KEYED,
        transforms((UNWRAP, keys), ("Filter", {"predicate": "p0", "negate": "true"})),
        predicates(("HasHeaderKey", {"name": "__op"})),
    )
    ours.run(
        event("c", None, {"id": 1, "text": "long"}),
        event("u", None, {"id": 1, "text": "__debezium_unavailable_value"}),
        event("c", None, {"id": 2, "text": "b"}),
        event("d", {"id": 2}, None),
        None,
        {"id": 3},
    )
    assert ours.rows() == [(1, "long", "false"), (2, "b", "true")]


@pytest.mark.parametrize(
    ("step", "value", "why"),
    [
        (("Cast$Value", {"spec": "v:int8"}), 300, "out of that type's range"),
        (("Cast$Value", {"spec": "v:float32"}), 1e300, "out of that type's range"),
        (("ReplaceField$Value", {"renames": "v:other"}), 1, '"other" appears twice'),
        (to_time("v"), 1696348800, "Set transforms.t0.unix.precision to seconds"),
        (to_time("v"), 10**17, "outside the years 1 to 9999"),
        (to_time("v", format="yyyy-MM-dd HH:mm:ss"), "2026-02-30 10:00:00", "not a time in the"),
        (to_time("v", format="yyyy-MM-dd"), "2026-02-03T10:00", "not a time in the format"),
    ],
)
def test_a_transform_never_wraps_or_guesses(sink, step, value, why):
    ours = sink(transforms(step))
    message = ours.run({"v": value, "other": 0}, exit_code=1).stderr
    assert why in message
    assert "set errors.tolerance to all" in message


def test_fraction_digits_are_not_read_as_milliseconds(sink):
    clock = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS'Z'"
    ours = sink(transforms(to_time("v", format=clock)))
    ours.run({"v": "2031-05-06T07:00:00.600000Z"})
    assert ours.rows() == [(datetime.datetime(2031, 5, 6, 7, 0, 0, 600_000),)]


def test_an_explicit_null_stays_null_through_every_transform(sink):
    tier = {"type": "string", "default": "basic"}
    ours = sink(
        SCHEMAS,
        {"value.converter.replace.null.with.default": "false"},
        transforms(
            ("HoistField$Value", {"field": "all"}),
            ("ExtractField$Value", {"field": "all"}),
            ("Cast$Value", {"spec": "tier:string"}),
            ("ReplaceField$Value", {"renames": "n:id"}),
            ("InsertField$Value", {"offset.field": "place"}),
            ("MaskField$Value", {"fields": "tier", "replacement": "x"}),
            ("ValueToKey", {"fields": "tier"}),
            ("Flatten$Value", {}),
            to_time("at"),
            (UNWRAP, {}),
        ),
    )
    fields = {"n": "int32", "tier": tier, "in": struct({"tier": tier})}
    ours.run(
        envelope(fields, {"n": 1, "tier": None, "in": {"tier": None}}),
        envelope(fields, {"n": 2, "tier": "gold", "in": {"tier": "gold"}}),
    )
    assert ours.rows('id, tier, "in.tier"') == [(1, None, None), (2, "x", "gold")]


def test_json_past_a_limit_or_ambiguous_is_set_aside(sink):
    ours = sink(TOLERANT)
    wide = {f"f{n}": n for n in range(25_000)}
    bad = ['{"a":1,"a":2}', '{"a":1,"A":2}', '{"a":007}', '{"a":1} x', "", '{"a":"']
    bad += ['{"a":' + "[" * 200 + "]" * 200 + "}", wide, dict(list(wide.items())[:1500]), {"": 1}]
    ours.run('\ufeff{"a":1}\r\n', *bad, {"A": 2})
    assert ours.rows() == [(1,), (2,)]
    assert [offset for offset, _ in ours.rejects()] == list(range(1, len(bad) + 1))


def test_upserts_do_not_depend_on_batching(sink):
    draw = random.Random(3)
    records, model = [], {}
    for _ in range(900):
        fields = {name: draw.choice([None, draw.randrange(9)]) for name in draw.sample("abc", 2)}
        records.append({"id": draw.randrange(40), **fields})
        model[records[-1]["id"]] = model.get(records[-1]["id"], {}) | fields
    ours = sink(KEYED)
    for start, end in ((0, 7), (7, 500), (500, 900)):
        ours.run(*records[start:end])
    assert ours.rows("id, a, b, c") == [(key, *map(model[key].get, "abc")) for key in sorted(model)]


def test_fault_1_offsets_never_run_ahead_of_rows(sink, kafka, lake, wait_until):
    ours = sink({"flush.interval.ms": "600000", "consumer.override.session.timeout.ms": "1500"})
    ours.set({"consumer.override.heartbeat.interval.ms": "300"}).produce({"id": 0})
    running = ours.start()
    ours.await_end()
    ours.produce({"id": 1, "read": True})
    wait_until(lambda: "read" in ours.types(), "the record to be read")
    running.kill()
    assert kafka.group_offsets(ours.group, ours.topic)[0] <= len(ours.rows("id"))
    ours.run()
    assert ours.rows("id") == [(0,), (1,)]


def test_fault_2_a_flush_that_fails_drops_nothing(sink, lake):
    ours = sink()
    ours.run({"id": 0})
    aside = lake.data_path.rename(lake.data_path.with_name("aside"))
    lake.data_path.write_text("a file where the folder was")
    ours.produce({"id": 1})
    failing = ours.tailrace.start("run", ours.path, *ours.kafka.args, "--until-end")
    failing.wait_for_output(str(lake.data_path))
    failing.stop(exit_code=None)
    lake.data_path.unlink()
    aside.rename(lake.data_path)
    ours.set({"consumer.override.session.timeout.ms": "6000"}).run()
    assert ours.rows() == [(0,), (1,)]


def test_fault_3_a_former_owner_cannot_overwrite_newer_rows(sink, lake, wait_until):
    timeouts = {"session.timeout.ms": "1500", "heartbeat.interval.ms": "300"}
    ours = sink(KEYED, {f"consumer.override.{key}": value for key, value in timeouts.items()})
    ours.set({"flush.interval.ms": "600000"}).produce({"id": 1, "v": "first"})
    former = ours.start()
    ours.await_end()
    ours.produce({"id": 1, "v": "buffered", "read": True})
    wait_until(lambda: "read" in ours.types(), "the record to be read")
    with lake.locked():
        former.freeze()
    ours.run({"id": 1, "v": "newest"})
    former.thaw()
    former.stop()
    assert ours.rows("id, v") == [(1, "newest")]


def test_fault_4_nothing_spills(sink, tmp_path):
    shared = tmp_path / "spill"
    shared.mkdir()
    (shared / "of-another-task").write_text("kept")
    ours = sink({"spill.enabled": "true", "spill.directory": str(shared)})
    assert "spill.enabled no longer matters" in ours.run({"id": 1}).stderr
    assert ours.rows() == [(1,)]
    assert [file.name for file in shared.iterdir()] == ["of-another-task"]


def test_fault_5_the_later_of_two_records_with_one_key_wins(sink):
    ours = sink(KEYED)
    ours.run({"id": 1, "v": "a"}, {"id": 1, "v": "b"})
    assert ours.rows() == [(1, "b")]
    ours.run({"id": 1, "v": "c"}, {"id": 1, "v": "d"})
    assert ours.rows() == [(1, "d")]


def test_fault_6_tombstones_and_plain_text_make_no_rows(sink):
    ours = sink(converter(STRING_CONVERTER), TOLERANT)
    assert counts(ours.run(None, None)) == (2, 0, 0)
    assert counts(ours.run("plain", {"id": 1}, None)) == (3, 1, 1)
    assert ours.rows() == [(1,)]


def test_fault_7_an_explicit_null_always_clears(sink):
    ours = sink(KEYED)
    ours.run({"id": 1, "v": "a"}, {"id": 2, "v": "b"})
    ours.run({"id": 1, "v": None})
    ours.run({"id": 2}, {"id": 3, "v": "c"})
    assert ours.rows() == [(1, None), (2, "b"), (3, "c")]


def test_fault_8_decimals_keep_their_value(sink):
    ours = sink(SCHEMAS)
    ours.run(envelope({"price": logical("Decimal", "bytes", scale="2")}, {"price": "+y4="}))
    assert ours.rows() == [(decimal.Decimal("-12.34"),)]


def test_fault_9_text_in_a_timestamp_column_never_becomes_null(sink):
    ours = sink(TOLERANT)
    ours.run({"at": "2026-03-01T12:00:00Z"})
    ours.run({"at": "soon"})
    assert ours.rows() == [(NOON,)]
    assert "holds text that its column, of type timestamp" in ours.rejects()[0][1]


def test_fault_10_every_batch_of_an_arrow_record_is_kept(sink):
    ours = sink(converter(ARROW_CONVERTER))
    parts = [range(3), range(3, 500), range(500, 501)]
    ours.run(stream(*(pa.record_batch({"n": [*n], "s": [*map(str, n)]}) for n in parts)))
    assert ours.rows() == [(n, str(n)) for n in range(501)]


def test_fault_11_conflicts_become_dead_letters(sink, kafka):
    dead = unique_name("dead")
    keys = {"topic.name": dead, "context.headers.enable": "true"}
    ours = sink(TOLERANT, {f"errors.deadletterqueue.{key}": value for key, value in keys.items()})
    ours.run({"v": 1}, {"v": [1]}, {"v": 2})
    ours.run({"v": True})
    assert ours.rows() == [(1,), (2,)]
    letters = kafka.read(dead)
    assert [letter.json() for letter in letters] == [{"v": [1]}, {"v": True}]
    assert dict(letters[1].headers)["__connect.errors.stage"] == b"TASK_PUT"


def test_fault_12_whole_numbers_fractions_dates_and_times_land(sink):
    ours = sink(SCHEMAS)
    fields = {"day": logical("Date", "int32"), "clock": logical("Time", "int32")}
    ours.run(
        *({"schema": None, "payload": {"v": value}} for value in (1, 1.5)),
        envelope(fields, {"day": 1, "clock": 1000}),
    )
    assert ours.rows() == [
        (1, None, None),
        (1.5, None, None),
        (None, datetime.date(1970, 1, 2), datetime.time(0, 0, 1)),
    ]


def test_fault_13_one_timestamp_does_not_decide_a_column(sink):
    ours = sink()
    names = ["note", "paid", "valid", "order_id", "orderId", "key", "API_KEY"]
    ours.run(dict.fromkeys(names, "2026-03-01T12:00:00Z"), {"note": "call back"})
    assert [name for name in names if ours.types()[name] == "TIMESTAMP"] == ["paid", "valid"]
    assert ours.rows("note") == [("2026-03-01T12:00:00Z",), ("call back",)]


def test_fault_14_names_and_paths_stay_text(sink, kafka, tailrace, tmp_path):
    folder = tmp_path / "it's; DROP"
    keys = {"ducklake.catalog_uri": f"sqlite:{folder}/catalog.sqlite"}
    keys |= {"ducklake.data_path": f"file://{folder}/data/"}
    keys |= {"ducklake.table.order.auto-create": "true", "ducklake.table.order.id-columns": "from"}
    ours = sink(keys)
    ours.lake = type(ours.lake)(folder)
    ours.set({"topic2table.map": f"{ours.topic}:order"})
    ours.run({"from": 1, 'a"; --': "x'"}, {"from": 1, "order": 2})
    assert ours.rows(table="order") == [(1, "x'", 2)]


def test_fault_15_a_table_is_partitioned_as_it_is_created(sink, lake):
    ours = sink({"ducklake.table.t.partition-by": "year(at), month(at),kind"})
    ours.run({"at": "2026-03-01T12:00:00Z", "kind": "a"})
    both = "SELECT begin_snapshot FROM ducklake_table UNION SELECT begin_snapshot FROM "
    assert len(lake.sql(both + "ducklake_partition_info")) == 1
    assert lake.files()[0].parts[-4:-1] == ("year=2026", "month=3", "kind=a")


def test_faults_17_and_18_one_commit_takes_all_partitions_and_inlines_nothing(sink, lake):
    ours = sink({"data.inlining.row.limit": "10000"}, partitions=8)
    ours.run({"a": 0, "b": 0})
    before = snapshot(lake)
    ours.run(*(Record({"ab"[n % 2]: n}, partition=n % 8) for n in range(400)))
    assert len(ours.rows()) == 401
    assert snapshot(lake) - before <= 2
    assert len(lake.files()) <= 3
    stored = "SELECT sum(record_count) FROM ducklake_data_file WHERE end_snapshot IS NULL"
    assert lake.sql(stored) == [(401,)]
