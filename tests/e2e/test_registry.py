"""Against a real registry, with confluent-kafka's serialisers at the other end."""

import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from cli_support import counts, json_lines
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from registry_support import avro, columns, message_class, record, rejects

from testbed.kafka import Record, unique_name

BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
AT = datetime(2031, 5, 6, 7, 8, 9, 123000, UTC)

ORDER = record(
    "Order",
    id="long",
    note=["null", "string"],
    price={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    at={"type": "long", "logicalType": "timestamp-millis"},
    day={"type": "int", "logicalType": "date"},
    state={"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
    lines={"type": "array", "items": record("Line", sku="string", qty="int")},
    tags={"type": "map", "values": "double"},
    code={"type": "fixed", "name": "Code", "size": 2},
)
ORDERS = [
    {
        "id": 2**53 + index,
        "note": note,
        "price": Decimal("-12.50"),
        "at": AT,
        "day": date(2031, 5, 6),
        "state": "PAID",
        "lines": [{"sku": "é", "qty": 3}] * index,
        "tags": {"a": 0.5},
        "code": b"\0\xff",
    }
    for index, note in enumerate([None, "", "ok"])
]

MONEY = 'syntax = "proto3"; package shop; message Money { sint64 cents = 1; }'
SHOP = """syntax = "proto3"; package shop;
import "money.proto"; import "google/protobuf/timestamp.proto";
message Ping {}
message Order {
  message Line { string sku = 1; }
  uint64 id = 1; optional string note = 2; Money price = 3; repeated Line lines = 4;
  map<string, int32> tags = 5; google.protobuf.Timestamp at = 6; Ping ping = 7;
  enum State { NEW = 0; PAID = 1; } State state = 8;
}"""

PERSON = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "title": "Person",
    "type": "object",
    "required": ["id"],
    "properties": {
        "id": {"type": "integer"},
        "score": {"type": "number"},
        "born": {"type": "string"},
        "home": {"type": "object", "properties": {"zip": {"type": "string"}}},
        "tags": {"type": "array", "items": {"type": "integer"}},
    },
}


@pytest.fixture
def client(registry):
    with SchemaRegistryClient({"url": registry.url}) as opened:
        yield opened


def value_of(topic):
    return SerializationContext(topic, "value")


def read_back(job, deserializer):
    return [deserializer(sent.value, value_of(job.out)) for sent in job.output()]


def shop_orders(folder):
    order = message_class(folder, "shop.Order", money=MONEY, shop=SHOP)
    full = order(id=2**64 - 1, note="", price={"cents": -5}, lines=[{"sku": "a"}], tags={"x": 1})
    full.at.FromDatetime(AT)
    full.ping.SetInParent()
    return order, [order(), full]


def test_avro_lands_in_a_table(registry, client, kafka, lake, tailrace):
    topic = kafka.create_topic()
    write = AvroSerializer(client, json.dumps(ORDER), conf=BY_TOPIC)
    kafka.produce(topic, [*(write(order, value_of(topic)) for order in ORDERS), None])
    flags = [*kafka.args, "--format", "avro", "--registry", registry.url, "--json"]
    assert counts(tailrace.run("ingest", topic, *flags, *lake.args, "--until-end")) == (4, 3, 0)
    assert lake.query(f"FROM {topic} ORDER BY id") == [tuple(order.values()) for order in ORDERS]
    assert "lines STRUCT(sku VARCHAR, qty INTEGER)[]" in columns(lake, topic)
    shown = json_lines(tailrace.run("tail", topic, *flags, "-n", 2).stdout)
    assert [(row["id"], row["lines"]) for row in shown] == [
        (o["id"], o["lines"]) for o in ORDERS[:2]
    ]


def test_protobuf_with_imports_and_an_empty_message_lands(registry, client, job, lake, tmp_path):
    order, messages = shop_orders(tmp_path)
    made = job(registry.url, {"format": "protobuf"})
    write = ProtobufSerializer(order, client, BY_TOPIC)
    made.run(*(write(message, value_of(made.topic)) for message in messages))
    assert lake.query("FROM t ORDER BY id") == [
        (0, None, None, [], {}, None, None, "NEW"),
        (2**64 - 1, "", {"cents": -5}, [{"sku": "a"}], {"x": 1}, AT, "{}", "NEW"),
    ]


def test_json_schema_decides_the_columns(registry, client, job, lake, tailrace, kafka):
    made = job(registry.url)
    write = JSONSerializer(json.dumps(PERSON), client, conf=BY_TOPIC)
    people = [
        {"id": 1, "score": 2, "born": "2031-05-06T07:08:09Z"},
        {"id": 2, "home": {"zip": "007"}, "tags": [1], "unlisted": True},
    ]
    made.run(*(write(person, value_of(made.topic)) for person in people), {"id": 3})
    assert columns(lake) == [
        *["id BIGINT", "score DOUBLE", "born VARCHAR", "home STRUCT(zip VARCHAR)"],
        *["tags BIGINT[]", "unlisted BOOLEAN"],
    ]
    assert lake.query("FROM t ORDER BY id") == [
        (1, 2.0, "2031-05-06T07:08:09Z", None, None, None),
        (2, None, None, {"zip": "007"}, [1], True),
        (3, None, None, None, None, None),
    ]
    shown = tailrace.run("tail", made.topic, *kafka.args, "--registry", registry.url, "--json")
    assert json_lines(shown.stdout) == [*people, {"id": 3}]


@pytest.mark.parametrize("schema", [None, "order.avsc"])
def test_their_avro_deserialiser_reads_ours(registry, client, job, tmp_path, schema):
    (tmp_path / "order.avsc").write_text(json.dumps(ORDER))
    made = job(registry.url, {"format": "avro"}, {"format": "avro", "schema": schema})
    frame = registry.register(f"{made.topic}-value", ORDER)
    made.run(*(frame + avro(ORDER, order) for order in ORDERS))
    assert read_back(made, AvroDeserializer(client, conf=BY_TOPIC)) == ORDERS


def test_their_protobuf_deserialiser_reads_ours(registry, client, job, tmp_path):
    order, messages = shop_orders(tmp_path)
    write = ProtobufSerializer(order, client, BY_TOPIC)
    sink = {"format": "protobuf", "message": "shop.Order"}
    latest = job(registry.url, {"format": "protobuf"}, {**sink, "registration": "use_latest"})
    write(messages[0], value_of(latest.out))
    latest.run(*(write(message, value_of(latest.topic)) for message in messages))
    assert read_back(latest, ProtobufDeserializer(order, BY_TOPIC, client)) == messages

    # Given a client, it wants a descriptor, which Apicurio does not make of text.
    local = job(registry.url, {"format": "protobuf"}, {**sink, "schema": "shop.proto"})
    local.run(*(write(message, value_of(local.topic)) for message in messages))
    assert read_back(local, ProtobufDeserializer(order, BY_TOPIC)) == messages
    number = int.from_bytes(local.output()[0].value[1:5])
    [reference] = registry.call(f"/schemas/ids/{number}")["references"]
    assert (reference["name"], reference["subject"]) == ("money.proto", "money.proto")


def test_a_derived_protobuf_schema_compiles(registry, job, tmp_path):
    source = {"columns": ["id bigint not null", "note varchar", "tags integer[]"]}
    made = job(registry.url, source, {"format": "protobuf", "message": "Row"})
    made.run({"id": -1, "note": "", "tags": [1, 2]})
    text = registry.call(f"/subjects/{made.out}-value/versions/latest")["schema"]
    [row] = read_back(
        made, ProtobufDeserializer(message_class(tmp_path, "Row", row=text), BY_TOPIC)
    )
    assert (row.id, row.HasField("note"), list(row.tags)) == (-1, True, [1, 2])


@pytest.mark.parametrize("sink", [{"subject": "{topic}-value"}, {"schema": "person.json"}])
def test_their_json_deserialiser_validates_ours(registry, client, job, tmp_path, sink):
    (tmp_path / "person.json").write_text(json.dumps(PERSON))
    made = job(registry.url, {"schema": "person.json"}, sink)
    people = [{"id": 1, "score": 0.5, "home": {"zip": "007"}, "tags": [1]}, {"id": 2}]
    made.run(*people)
    read = read_back(made, JSONDeserializer(None, conf=BY_TOPIC, schema_registry_client=client))
    assert [{k: v for k, v in row.items() if v is not None} for row in read] == people


def test_new_versions_grow_the_table_without_a_restart(registry, job, lake, tailrace, wait_until):
    def version(qty, line, **more):
        lines = ["null", {"type": "array", "items": record("Line", **line)}]
        return record("Order", id="int", qty=qty, lines=lines, **more)

    first = version("int", {"p": "int"})
    second = version("double", {"p": "long", "tax": ("int", 0)}, tier=(["string", "null"], "basic"))
    made = job(registry.url, {"format": "avro"})
    old = registry.register(f"{made.topic}-value", first)
    made.produce(old + avro(first, {"id": 1, "qty": 1, "lines": [{"p": 1}]}))
    running = tailrace.start("run", made.path)
    wait_until(lambda: made.kafka.group_offsets(made.name, made.topic) == {0: 1}, "the first row")
    new = registry.register(f"{made.topic}-value", second)
    made.produce(
        old + avro(first, {"id": 2, "qty": 2, "lines": None}),
        new + avro(second, {"id": 3, "qty": 2.5, "lines": [{"p": 2**40, "tax": 3}], "tier": None}),
        old + avro(first, {"id": 4, "qty": 4, "lines": []}),
    )
    wait_until(lambda: made.kafka.group_offsets(made.name, made.topic) == {0: 4}, "the rest")
    running.stop()
    assert lake.query("FROM t ORDER BY id") == [
        (1, 1.0, [{"p": 1, "tax": None}], None),
        (2, 2.0, None, None),
        (3, 2.5, [{"p": 2**40, "tax": 3}], None),
        (4, 4.0, [], None),
    ]


def test_json_gains_nested_fields_and_keeps_an_empty_object(job, lake):
    made = job(None, sink={"table": "t", "nested": "native"})
    made.run({"id": 1, "lines": [{"p": 1}], "opts": {}})
    made.run({"id": 2, "lines": None}, {"id": 3, "lines": [{"p": 2, "tax": 3}]})
    assert lake.query("SELECT lines, opts IS NULL FROM t ORDER BY id") == [
        ([{"p": 1, "tax": None}], False),
        (None, True),
        ([{"p": 2, "tax": 3}], True),
    ]


def test_a_readers_default_fills_absence_but_not_null(registry, job, lake, tmp_path):
    first = record("Order", id="int")
    second = record("Order", id="int", tier=(["string", "null"], "basic"))
    (tmp_path / "reader.avsc").write_bytes(b"\xef\xbb\xbf" + json.dumps(second).encode() + b"\r\n")
    made = job(registry.url, {"format": "avro", "schema": "reader.avsc"})
    made.run(
        registry.register(made.topic, first) + avro(first, {"id": 1}),
        registry.register(made.topic, second) + avro(second, {"id": 2, "tier": None}),
    )
    assert lake.query("FROM t ORDER BY id") == [(1, "basic"), (2, None)]


def test_references_resolve_at_the_version_named(registry, job, lake):
    money, party = unique_name("money"), unique_name("party")
    registry.register(money, record("Money", cents="long"))
    registry.register(money, record("Money", unit=("string", ""), cents="long"))
    to_money = {"name": "Money", "subject": money, "version": 1}
    to_party = {"name": "Party", "subject": party, "version": 1}
    registry.register(party, record("Party", limit="Money"), references=[to_money])
    made = job(registry.url, {"format": "avro"})
    order = record("Order", buyer="Party", total="Money")
    made.run(registry.register(made.topic, order, references=[to_party, to_money]) + b"\x0e\x12")
    assert lake.query("FROM t") == [({"limit": {"cents": 7}}, {"cents": 9})]


def test_a_bad_record_is_rejected_alone(registry, job, lake):
    schema = record("Note", text="string", more={"type": "array", "items": "long"})
    made = job(registry.url, {"format": "avro"})
    frame = registry.register(made.topic, schema)
    good = frame + avro(schema, {"text": "ok", "more": []})
    bad = [
        (b"\0\0\0", "too short"),
        (b"\x07" + good[1:], "magic byte"),
        (b"\0\x7f\xff\xff\xff" + good[5:], "has no schema 2147483647"),
        (registry.register(unique_name(), MONEY, "PROTOBUF") + b"\0", 'format = "protobuf"'),
        (b"\0\xff\xff\xff\xff" + good[5:], "has no schema -1"),
        (b"\0\0\0\0\0" + good[5:], "has no schema 0"),
        (b"\1" + good * 2, "GUID"),
        (good[:-2], ""),
        (frame + b"\x02\xff\0", "UTF-8"),
        (frame + b"\xfe\xff\xff\xff\x0fx", ""),
        (frame + b"\0\xfe\xff\xff\xff\xff\x7f\0", ""),
    ]
    assert counts(made.run(*(value for one, _ in bad for value in (one, good)))) == (22, 11, 11)
    for (offset, _, detail), (index, (_, want)) in zip(rejects(lake), enumerate(bad), strict=True):
        assert offset == 2 * index
        assert want in detail


@pytest.mark.parametrize(
    ("written", "read", "has_registry"),
    [
        ("avro", "json", False),
        ("protobuf", "json", False),
        ("json", "avro", True),
        ("avro", "protobuf", True),
        ("protobuf", "avro", True),
    ],
)
def test_a_topic_in_the_wrong_format_stops_the_run(registry, job, written, read, has_registry):
    schema, body = {
        "avro": (record("Row", id="long", text="string"), b"\x02\x04hi"),
        "protobuf": (MONEY, b"\0\x08\x02"),
        "json": (PERSON, b'{"id":1}'),
    }[written]
    made = job(has_registry and registry.url, {"format": read})
    value = registry.register(made.topic, schema, written.upper()) + body
    message = made.run(*[value] * 1000, exit_code=1).stderr.partition("They look like")[2]
    assert f'format = "{written}"' in message


def test_an_incompatible_schema_is_refused_before_any_record_is_read(registry, job):
    made = job(registry.url, {"columns": ["id varchar not null"]}, {"format": "avro"})
    registry.register(f"{made.out}-value", record("Value", id="long"))
    registry.call(f"/config/{made.out}-value", {"compatibility": "BACKWARD"}, "PUT")
    assert "incompatible" in made.run({"id": "a"}, exit_code=2).stderr
    assert made.kafka.group_offsets(made.name, made.topic) == {}


@pytest.mark.parametrize("key_format", ["avro", "protobuf"])
def test_a_new_version_moves_no_key(registry, client, job, kafka, key_format):
    sink = {"topic": kafka.create_topic(partitions=8), "key": ["id", "shop"]}
    sink["key_format"] = key_format
    first = job(registry.url, {"columns": ["id bigint not null", "shop varchar"]}, sink)
    first.run({"id": 7, "shop": "a"})
    if key_format == "avro":
        read = AvroDeserializer(client, conf=BY_TOPIC)
        key = read(first.output()[0].key, SerializationContext(first.out, "key"))
        assert key == {"id": 7, "shop": "a"}
    newer = record("Key", id="string") if key_format == "avro" else MONEY
    registry.register(f"{first.out}-key", newer, key_format.upper())
    other = {"columns": ["shop varchar", "more double", "id integer"]}
    job(registry.url, other, {**sink, "key": ["shop", "id"]}).run({"id": 7, "shop": "a"})
    one, two = first.output()
    assert (one.key, one.partition) == (two.key, two.partition)
    wider = job(registry.url, other, {**sink, "key": ["shop", "id", "more"]})
    assert 'no field for the key\'s "more"' in wider.run(exit_code=2).stderr


@pytest.mark.parametrize("form", ["avro", "protobuf", "json"])
def test_produce_tail_and_preview_take_the_format(registry, job, kafka, tailrace, tmp_path, form):
    made = job(registry.url, {"format": form}, {"format": form, "subject": "{topic}-value"})
    flags = [made.topic, *kafka.args, "--format", form, "--registry", registry.url, "--json"]
    rows = [{"id": 1, "home": {"zip": "007"}, "tags": [2]}]
    lines = tmp_path / "rows.jsonl"
    lines.write_text(json.dumps(rows[0]))
    tailrace.run("produce", *flags, lines)
    tailrace.run("produce", *flags, lines)
    assert registry.call(f"/subjects/{made.topic}-value/versions") == [1]
    assert json_lines(tailrace.run("tail", *flags).stdout) == rows * 2
    misfit = tailrace.run("produce", *flags, stdin='{"id": 1, "other": 2}', exit_code=2)
    assert "line 1" in misfit.stderr

    tailrace.run("check", made.path)
    shown = json.loads(tailrace.run("preview", made.path, "--json").stdout)
    assert [sent["value"] for sent in shown["topics"][made.out]] == rows * 2
    shown = json.loads(tailrace.run("preview", made.path, "--json", f"--input=s={lines}").stdout)
    assert [sent["value"]["id"] for sent in shown["topics"][made.out]] == [1]
    assert f"{made.out}-value" not in registry.call("/subjects")


@pytest.mark.parametrize(
    ("file", "text", "body"),
    [
        ("m.avsc", json.dumps(record("Money", cents="long")), b"\x09"),
        ("m.proto", MONEY, b"\x08\x09"),
    ],
)
def test_a_schema_file_needs_no_registry(kafka, lake, tailrace, tmp_path, file, text, body):
    (tmp_path / file).write_text(text)
    topic = kafka.create_topic()
    form = "avro" if file.endswith("avsc") else "protobuf"
    flags = [topic, *kafka.args, "--format", form, "--schema", file, "--json"]
    tailrace.run("produce", *flags, stdin='{"cents": -5}')
    assert [sent.value for sent in kafka.read(topic)] == [body]
    assert json_lines(tailrace.run("tail", *flags).stdout) == [{"cents": -5}]
    tailrace.run("ingest", *flags, *lake.args, "--until-end")
    assert lake.query(f"FROM {topic}") == [(-5,)]


def test_produce_registers_nothing_for_a_file_with_a_bad_line(registry, kafka, tailrace, tmp_path):
    topic = unique_name()
    (tmp_path / "rows.jsonl").write_text('{"id": 1}\n{"id": [2]}\n')
    flags = [topic, "rows.jsonl", *kafka.args, "--format", "avro", "--registry", registry.url]
    assert "line 2" in tailrace.run("produce", *flags, exit_code=2).stderr
    assert f"{topic}-value" not in registry.call("/subjects")


def test_produce_writes_by_the_schema_at_hand(registry, client, kafka, tailrace, tmp_path):
    def produce(topic, lines, *flags):
        stdin = "\n".join(map(json.dumps, lines))
        tailrace.run("produce", topic, *kafka.args, "--registry", registry.url, *flags, stdin=stdin)
        return [sent.value for sent in kafka.read(topic)]

    topic = kafka.create_topic()
    frame = registry.register(topic, ORDER)
    line = {**ORDERS[1], "price": -12.5, "at": AT.isoformat(), "day": "2031-05-06", "code": "AP8="}
    sent = produce(topic, [line], "--format=avro", "--subject={topic}")
    assert sent == [frame + avro(ORDER, ORDERS[1])]

    order, messages = shop_orders(tmp_path)
    line = {"id": 2**64 - 1, "note": "", "price": {"cents": -5}, "lines": [{"sku": "a"}]}
    line |= {"tags": {"x": 1}, "at": AT.isoformat(), "ping": {}}
    flags = ["--format=protobuf", "--schema=shop.proto", "--message=Order"]
    read = ProtobufDeserializer(order, BY_TOPIC)
    sent = produce(kafka.create_topic(), [{}, line], *flags)
    assert [read(value, None) for value in sent] == messages


def test_avro_goes_through_gzip_a_view_and_rescue(registry, job, lake):
    made = job(registry.url, {"format": "avro", "compression": "gzip", "on_bad_record": "rescue"})
    view = '[view.v]\nsql = "SELECT id, lines[1].qty AS qty, _rescued IS NULL AS good FROM s"\n'
    made.path.write_text(made.path.read_text().replace('from = "s"', 'from = "v"') + view)
    frame = registry.register(made.topic, ORDER)
    made.run(*map(gzip.compress, [frame + avro(ORDER, ORDERS[1]), frame]))
    assert lake.query("FROM t ORDER BY id") == [(2**53 + 1, 3, True), (None, None, False)]


def test_connects_envelope_gives_typed_columns(job, lake):
    logical = "org.apache.kafka.connect.data."
    fields = [
        {"field": "id", "type": "int32"},
        {
            "field": "sum",
            "type": "bytes",
            "name": logical + "Decimal",
            "parameters": {"scale": "2"},
        },
        {"field": "at", "type": "int64", "name": logical + "Timestamp"},
        {"field": "tier", "type": "string", "optional": True, "default": "basic"},
    ]
    payload = {"id": 1, "sum": "+x4=", "at": int(AT.timestamp() * 1000), "tier": None}
    job(None, {"envelope": "connect"}).run(
        {"schema": {"type": "struct", "fields": fields}, "payload": payload}, Record(None), payload
    )
    assert lake.query("FROM t") == [(1, Decimal("-12.50"), AT, None)]
    assert [(offset, reason) for offset, reason, _ in rejects(lake)] == [(2, "malformed")]
