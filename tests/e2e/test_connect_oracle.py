"""Converters, transforms, dead letters, REST replies and takeover, beside a real Connect worker."""

import base64
import datetime
import decimal
import json
import random
import re

import pytest
from connect_support import (
    BYTES_CONVERTER,
    CONNECTOR,
    PLAIN_JSON,
    STRING_CONVERTER,
    UNWRAP,
    Worker,
    await_task,
    build_probe,
    envelope,
    lake_keys,
    logical,
    predicates,
    struct,
    transforms,
)

from testbed.connect import JSON_CONVERTER, ConnectWorker
from testbed.kafka import Record, Writer, unique_name
from testbed.waiting import wait_until

SEED = 9
RECORDS = 60
CLOCK = "yyyy-MM-dd'T'HH:mm:ss.SSSXXX"


@pytest.fixture(scope="module")
def real(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("connect")
    settings = {"offset.flush.interval.ms": 200}
    with ConnectWorker(folder, kafka.address, settings, [build_probe(folder)]) as worker:
        yield worker


def payload(draw):
    """Each field keeps to one kind of value, so that one column holds them all."""
    moment = datetime.datetime(2020, 1, 1) + datetime.timedelta(seconds=draw.randrange(10**9))
    zone = draw.choice(["Z", "+02:00", "-09:30"])
    fields = {
        "small": draw.randint(-128, 127),
        "big": draw.randint(-(2**63), 2**63 - 1),
        "real": draw.choice([0.5, -2.75, 1e-4, 99.0, draw.uniform(-100, 100)]),
        "huge": draw.choice([1e7, 1.5e300, -2.5e-9, 123456.789]),
        "flag": draw.random() < 0.5,
        "text": draw.choice(["", "TRUE", "false", 'q"\\\n', "žluť 🐎", "yes"]),
        "digits": draw.choice(["12", "-7", "+5", "007", "12", "1.5", "x", " 3"]),
        "millis": draw.randrange(10**12, 2 * 10**12),
        "seconds": draw.randrange(10**9, 2 * 10**9),
        "clock": f"{moment.isoformat()}.{draw.randrange(1000):03}{zone}",
        "words": draw.choice([moment.strftime("%a, %d %b %Y %I:%M %p +0100")] * 5 + ["soon"]),
        "list": [draw.randrange(9) for _ in range(draw.randrange(3))],
        "user": {"name": f"n{draw.randrange(9)}", "home": {"zip": draw.randrange(999)}},
    }
    for name in draw.sample(sorted(fields), 3):
        if draw.random() < 0.5:
            fields[name] = None
        else:
            del fields[name]
    return fields


def schemaless(draw):
    odd = [None, b"null", b"[1]", b"7", b"{", b'{"a":tru}', b"\xff\xfe"]
    return draw.choice(odd) if draw.random() < 0.15 else payload(draw)


DECLARED = {
    "small": "int8",
    "big": "int64",
    "real": "float",
    "huge": "double",
    "flag": "boolean",
    "text": "string",
    "digits": "string",
    "millis": "int64",
    "seconds": "int64",
    "clock": "string",
    "words": "string",
    "list": {"type": "array", "items": {"type": "int32"}},
    "user": struct({"name": "string", "home": struct({"zip": "int16"})}),
    "tier": {"type": "string", "default": "basic"},
    "raw": "bytes",
    "price": logical("Decimal", "bytes", scale="2"),
    "day": logical("Date", "int32"),
    "time": logical("Time", "int32"),
    "stamp": logical("Timestamp", "int64"),
    "serial": {"type": "int32", "optional": False},
}


def declared(draw):
    if draw.random() < 0.15:
        return draw.choice([None, {"small": 1}, b"{", envelope(DECLARED, {"serial": None})])
    cents = draw.randint(-(10**9), 10**9).to_bytes(5, signed=True)
    more = {
        "tier": draw.choice([None, "gold"]),
        "raw": base64.b64encode(draw.randbytes(draw.randrange(5))).decode(),
        "price": draw.choice([base64.b64encode(cents).decode(), 12.25]),
        "day": draw.randrange(1, 30_000),
        "time": draw.randrange(86_400_000),
        "stamp": draw.randrange(10**12, 2 * 10**12),
        "serial": draw.randrange(99),
    }
    return envelope(DECLARED, payload(draw) | more)


def with_maps(draw):
    text, number = {"type": "string"}, {"type": "int32"}
    fields = {
        "by_name": {"type": "map", "keys": text, "values": number},
        "by_number": {"type": "map", "keys": number, "values": text},
    }
    return envelope(fields, {"by_name": {"a": draw.randrange(9)}, "by_number": [[1, "x"], [7, ""]]})


def change(draw):
    row = struct({"id": "int32", "name": "string"})
    source = struct({"table": "string", "lsn": "int64", "ts_ms": "int64"})
    fields = {"before": row, "after": row, "source": source, "op": "string", "ts_ms": "int64"}
    op = draw.choice("ccuudrt-x")
    if op in "-x":
        return None if op == "-" else envelope({"id": "int32"}, {"id": 0}, name="shop.Other")
    old, new = ({"id": draw.randrange(9), "name": draw.choice([None, "a", "b"])} for _ in "ab")
    event = {
        "before": old if op in "ud" else None,
        "after": new if op in "cur" else None,
        "source": {"table": "people", "lsn": draw.randrange(10**6), "ts_ms": 5},
        "op": op,
        "ts_ms": 6,
    }
    return envelope(fields, event, name="shop.public.people.Envelope")


def to_time(field, target, **more):
    return "TimestampConverter$Value", {"field": field, "target.type": target, **more}


HOIST = ("HoistField$Value", {"field": "line"})
SECONDS = {"unix.precision": "seconds"}
# Each case is a list of transforms. Those that name no predicate apply to the case's topic.
COMMON = [
    [],
    [("Cast$Value", {"spec": "small:int16,big:string,real:int32,flag:int8,text:boolean"})],
    [("Cast$Value", {"spec": "small:boolean,big:float64,real:string,huge:string,flag:string"})],
    [("Cast$Value", {"spec": "digits:int32,real:boolean"})],
    [("Cast$Value", {"spec": "digits:float64,small:float32"})],
    [("ReplaceField$Value", {"exclude": "user,list", "renames": "small:big,big:small,text:t"})],
    [("ReplaceField$Value", {"include": "small,text", "renames": "text:label"})],
    [
        ("InsertField$Value", {"topic.field": "from", "partition.field": "part!"}),
        ("InsertField$Value", {"timestamp.field": "sent?"}),
        ("InsertField$Value", {"static.field": "site", "static.value": "eu 1"}),
    ],
    [("ExtractField$Value", {"field": "user"})],
    [("ExtractField$Value", {"field": "user.home", "field.syntax.version": "V2"})],
    [("ExtractField$Value", {"field": "small"}), HOIST],
    [("Flatten$Value", {})],
    [HOIST, ("Flatten$Value", {"delimiter": "_"})],
    [("MaskField$Value", {"fields": "small,big,real,flag,text,list"})],
    [("MaskField$Value", {"fields": "big,huge,text", "replacement": "42"})],
    [
        to_time("millis", "Timestamp"),
        to_time("seconds", "string", format="yy/M/d EEEE MMMM D kk K h:m:s a Z 'o''c'", **SECONDS),
        to_time("clock", "unix", format=CLOCK),
    ],
    [
        to_time("millis", "Date"),
        to_time("seconds", "Time", **SECONDS),
        to_time("words", "Timestamp", format="EEE, dd MMM yyyy hh:mm a Z"),
    ],
    [
        to_time("millis", "string", format="yyyyMMddHHmmssSSS"),
        to_time("millis", "unix", format="yyyyMMddHHmmssSSS", **SECONDS),
    ],
    [
        ("ValueToKey", {"fields": "digits,small"}),
        ("ExtractField$Key", {"field": "digits"}),
        ("Cast$Key", {"spec": "int64"}),
    ],
    [("RegexRouter", {"regex": "(.*)_(\\d+)", "replacement": "routed_$2_$1"})],
]
LOGICAL = [
    [("Cast$Value", {"spec": "price:float64,day:int32,time:int64,stamp:int64,raw:string"})],
    [("Cast$Value", {"spec": "price:string,day:string,time:string,stamp:string"})],
    [("MaskField$Value", {"fields": "price,day,stamp"})],
    [to_time("stamp", "Date"), to_time("day", "string", format="dd.MM.yyyy")],
]
COPIES = {"add.fields": "op,table,source.ts_ms,lsn:place"}
UNWRAPS = [
    [(UNWRAP, {"delete.tombstone.handling.mode": mode, **COPIES})]
    for mode in ("tombstone", "delete-to-tombstone", "drop", "rewrite", "rewrite-with-tombstone")
]
WITH_SCHEMAS = {"value.converter": JSON_CONVERTER, "value.converter.schemas.enable": "true"}
GATED = [
    ("Filter", {"predicate": "p0"}),
    ("MaskField$Value", {"fields": "text", "predicate": "p1", "negate": "true"}),
    ("RegexRouter", {"regex": "(.*)", "replacement": "$1_marked", "predicate": "p1"}),
]


def line(draw):
    return draw.choice([None, "", "plain", '{"a": 1}', "žluť", str(draw.random())])


SUITES = {
    "schemaless": (PLAIN_JSON, [(schemaless, case) for case in COMMON]),
    "schemas": (
        WITH_SCHEMAS,
        [(declared, case) for case in COMMON + LOGICAL]
        + [(with_maps, []), *((change, case) for case in UNWRAPS)],
    ),
    "gated": (PLAIN_JSON, [(schemaless, GATED)]),
    "string": ({"value.converter": STRING_CONVERTER}, [(line, [HOIST])]),
    "bytes": ({"value.converter": BYTES_CONVERTER}, [(lambda draw: draw.randbytes(3), [HOIST])]),
}
COLUMN_OF_CLASS = {
    "Boolean": "BOOLEAN",
    "Byte": "TINYINT",
    "Short": "SMALLINT",
    "Integer": "INTEGER",
    "Long": "BIGINT",
    "Float": "FLOAT",
    "Double": "DOUBLE",
    "BigDecimal": "DECIMAL",
    "byte[]": "BLOB",
    "String": "VARCHAR|TIMESTAMP",
    "Date": "TIMESTAMP|DATE|TIME",
}


def comparable(value):
    """The same for a table's value and for the probe's JSON. Nulls count as absent."""
    match value:
        case dict():
            return {name: comparable(item) for name, item in value.items() if item is not None}
        case list():
            return list(map(comparable, value))
        case bytes():
            return base64.b64encode(value).decode()
        case float() | decimal.Decimal():
            return pytest.approx(float(value), rel=1e-7, abs=0)
        case datetime.datetime():
            return value.replace(tzinfo=value.tzinfo or datetime.UTC)
        case datetime.date():
            return datetime.datetime.combine(value, datetime.time(), datetime.UTC)
        case datetime.time():
            return datetime.datetime.combine(datetime.date(1970, 1, 1), value, datetime.UTC)
        case str() if re.match(r"\d{4}-\d\d-\d\dT", value):
            return comparable(datetime.datetime.fromisoformat(value))
    return value


def letters_of(kafka, topic):
    """Each dead letter, without what names the connector or words the cause."""
    own = ("connector.name", "exception.class.name", "exception.message", "exception.stacktrace")
    letters = {}
    for letter in kafka.read(topic) if kafka.partitions(topic) else []:
        headers = {
            name: name.removeprefix("__connect.errors.") in own or value
            for name, value in letter.headers
        }
        place = headers["__connect.errors.topic"], int(headers["__connect.errors.offset"])
        letters[place] = (letter.key, letter.value, letter.timestamp, headers)
    return letters


@pytest.mark.parametrize("suite", SUITES)
def test_records_become_what_connect_makes_of_them(suite, real, kafka, lake, tailrace, tmp_path):
    converter, cases = SUITES[suite]
    draw = random.Random(SEED)
    name = unique_name("o")
    topics = [kafka.create_topic(f"{name}_{number}") for number in range(len(cases))]
    writer = Writer(kafka.client_config)
    steps, tests = [], [("RecordIsTombstone", {}), ("HasHeaderKey", {"name": "mark"})]
    for topic, (make, case) in zip(topics, cases, strict=True):
        records = [
            Record(
                make(draw),
                key=draw.choice([None, "1", '{"k":2}', '"a"'] * 4 + ["not json"]),
                headers=[("mark", b"1")] * draw.randrange(2),
                timestamp=draw.randrange(10**12, 15 * 10**11),
            )
            for _ in range(RECORDS)
        ]
        writer.produce(topic, records)
        steps += [(kind, {"predicate": f"p{len(tests)}", **keys}) for kind, keys in case]
        tests.append(("TopicNameMatches", {"pattern": topic}))
    config = {
        "topics": ",".join(topics),
        "key.converter": JSON_CONVERTER,
        "key.converter.schemas.enable": "false",
        **converter,
        **transforms(*steps, ("InsertField$Value", {"offset.field": "at"})),
        **predicates(*tests),
        "errors.tolerance": "all",
        "errors.deadletterqueue.topic.replication.factor": "1",
        "errors.deadletterqueue.context.headers.enable": "true",
    }
    dead = "errors.deadletterqueue.topic.name"
    probed = tmp_path / "probed.jsonl"
    real.create(
        name,
        config
        | {"connector.class": "ProbeSink", "file": probed.as_posix(), dead: f"{name}-theirs"},
    )
    for topic in topics:
        wait_until(
            lambda topic=topic: kafka.group_offsets(f"connect-{name}", topic) == {0: RECORDS},
            "Connect to read every record",
        )
    assert real.call("DELETE", f"/connectors/{name}")[0] == 204
    theirs = {}
    for record in map(json.loads, probed.read_text().splitlines()):
        if record["value"] is not None:
            theirs.setdefault(record["topic"], []).append(record)

    config |= {f"ducklake.table.{table}.auto-create": "true" for table in [*topics, *theirs]}
    config |= {"name": f"{name}-ours", "connector.class": CONNECTOR, dead: f"{name}-ours"}
    (tmp_path / "ours.json").write_text(json.dumps(config | lake_keys(lake)))
    tailrace.run("run", "ours.json", *kafka.args, "--until-end")

    our_letters, their_letters = (letters_of(kafka, f"{name}-{who}") for who in ("ours", "theirs"))
    assert their_letters
    assert our_letters == their_letters
    assert len(theirs) >= len(topics)
    with lake.connect() as duck:
        assert {table for (table,) in duck.execute("SHOW TABLES").fetchall()} == set(theirs)
        for table, records in theirs.items():
            found = duck.sql(f'SELECT * EXCLUDE (_inserted_at) FROM {table} ORDER BY "at"')
            types = dict(zip(found.columns, map(str, found.types), strict=True))
            for row, record in zip(found.fetchall(), records, strict=True):
                ours = {
                    column: json.loads(value) if value and types[column] == "JSON" else value
                    for column, value in zip(types, row, strict=True)
                }
                assert comparable(ours) == comparable(record["value"]), table
                for column, java in record["types"].items():
                    assert re.match(COLUMN_OF_CLASS.get(java, "JSON"), types[column]), column


def shape(value):
    """The names and kinds of a reply's members. A config is just a config."""
    if isinstance(value, list):
        return [shape(item) for item in value[:1]]
    if isinstance(value, dict) and "connector.class" in value:
        return "config"
    if isinstance(value, dict):
        # These are null or text, by the key.
        free = ("default_value", "value", "group")
        return {k: (k in free and not isinstance(v, dict)) or shape(v) for k, v in value.items()}
    return type(value).__name__


def conversation(worker, name, config):
    """Yields each call of a connector's life, with the status and the shape of its reply."""
    at, topic = f"/connectors/{name}", config["topics"]
    plugin = f"/connector-plugins/{config['connector.class']}/config"
    place = {"kafka_topic": topic, "kafka_partition": 0}
    moves = {"offsets": [{"partition": place, "offset": {"kafka_offset": 1}}]}

    def call(method, path, body=None):
        status, reply = worker.call(method, path, body)
        return method, path.replace(config["connector.class"], ""), status, shape(reply)

    def await_reply(path, test):
        wait_until(lambda: test(worker.call("GET", path)[1]), path)

    for path in ("/", "/health", "/connector-plugins", "/nowhere", at, f"{at}/status"):
        yield call("GET", path)
    yield call("DELETE", "/connectors")
    yield call("PUT", f"{plugin}/validate", config | {"name": name})
    yield call("POST", "/connectors", {"name": name, "config": config | {"errors.tolerance": "x"}})
    yield call("POST", "/connectors", {"name": name, "config": config, "initial_state": "STOPPED"})
    yield call("POST", "/connectors", {"name": name, "config": config})
    yield call("PUT", f"{at}/resume")
    await_task(worker, name, "RUNNING")
    await_reply(f"{at}/offsets", lambda reply: '"kafka_offset": 2' in json.dumps(reply))
    await_reply(f"{at}/topics", lambda reply: reply[name]["topics"])
    for path in ("", "/config", "/status", "/tasks", "/tasks/0/status", "/topics", "/offsets"):
        yield call("GET", at + path)
    yield call("GET", f"{at}/tasks/7/status")
    yield call("GET", "/connectors")
    yield call("GET", "/connectors?expand=status&expand=info")
    yield call("PUT", f"{at}/config", config | {"name": "other"})
    yield call("PUT", f"{at}/config", config)
    yield call("PATCH", f"{at}/config", {"errors.log.enable": "true"})
    await_task(worker, name, "RUNNING")
    yield call("PUT", f"{at}/topics/reset")
    yield call("PATCH", f"{at}/offsets", moves)
    yield call("POST", f"{at}/restart")
    yield call("POST", f"{at}/tasks/0/restart")
    yield call("POST", f"{at}/restart?includeTasks=true&onlyFailed=true")
    yield call("PUT", f"{at}/pause")
    await_task(worker, name, "PAUSED")
    yield call("PUT", f"{at}/stop")
    await_reply(f"{at}/status", lambda reply: not reply["tasks"])
    yield call("GET", f"{at}/status")
    yield call("PATCH", f"{at}/offsets", moves)
    yield worker.call("GET", f"{at}/offsets")
    yield call("DELETE", f"{at}/offsets")
    yield call("PATCH", f"{at}/config", {"value.converter.schemas.enable": "true"})[:3]
    yield call("PUT", f"{at}/resume")
    await_task(worker, name, "FAILED")
    yield call("GET", f"{at}/status")
    yield call("DELETE", at)
    yield call("DELETE", at)


def test_rest_replies_have_the_shape_of_connects(real, kafka, sink, tailrace, tmp_path):
    ours = sink({"flush.interval.ms": "100"})
    ours.produce({"id": 1}, {"id": 2})
    probe = {"connector.class": "ProbeSink", "file": str(tmp_path / "probed"), "topics": ours.topic}
    theirs = list(conversation(real, ours.name, probe | PLAIN_JSON))
    ours.set({"consumer.override.group.id": unique_name("g")})
    replies = conversation(Worker(kafka, tailrace, tmp_path), ours.name, ours.config)
    assert [pair for pair in zip(replies, theirs, strict=True) if pair[0] != pair[1]] == []


def test_a_takeover_in_mid_stream_with_workers_killed_loses_and_repeats_nothing(
    real, kafka, lake, sink, tailrace, tmp_path
):
    draw = random.Random(SEED)
    quick = {
        "consumer.override.session.timeout.ms": "1500",
        "consumer.override.heartbeat.interval.ms": "300",
    }
    ours = sink({"flush.interval.ms": "50"}, quick, partitions=4)
    sent = 0

    def send():
        nonlocal sent
        ours.produce(*(Record({"id": n}, key=str(n)) for n in range(sent, sent + 500)))
        sent += 500

    probed = tmp_path / "probed.jsonl"
    probe = {"connector.class": "ProbeSink", "file": str(probed), "topics": ours.topic}
    send()
    real.create(ours.name, probe | PLAIN_JSON | {"key.converter": STRING_CONVERTER})
    ours.await_end()
    send()
    refusal = ours.run(exit_code=1).stderr
    assert f'is held by the client "connector-consumer-{ours.name}-0"' in refusal
    assert not lake.exists()

    assert real.call("PUT", f"/connectors/{ours.name}/stop")[0] == 204
    kafka.wait_for_no_members(ours.group)
    send()
    # The probe stands in for the connector, so what it got is what the table holds.
    lake.query(f"CREATE TABLE t AS SELECT value.id AS id FROM read_json('{probed}')")

    workers = [Worker(kafka, tailrace, tmp_path)]
    workers.append(Worker(kafka, tailrace, tmp_path, group=workers[0].group))
    workers[0].create(ours)
    for _ in range(4):
        before = kafka.group_offsets(ours.group, ours.topic)
        send()
        wait_until(
            lambda before=before: kafka.group_offsets(ours.group, ours.topic) != before,
            "a commit",
        )
        for _ in range(draw.randrange(1, 4)):
            send()
        victim = draw.randrange(2)
        workers[victim].process.kill()
        workers[victim] = Worker(kafka, tailrace, tmp_path, group=workers[0].group)
    ours.await_end()
    assert ours.rows("id") == [(n,) for n in range(sent)]
