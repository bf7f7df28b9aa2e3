"""A registry that is slow, down or guarded, and framing that needs GUIDs."""

import base64
import json
import ssl
import subprocess
import threading

import pytest
from cli_support import counts, json_lines
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext
from registry_support import avro, record, rejects

from testbed.broker import free_ports
from testbed.kafka import Record
from testbed.registry import StubRegistry

ROW = record("Row", id="long")
AVRO = {"format": "avro"}
# For a test that counts requests, since one that times out is made again.
PATIENT = {"registry_client": {"request.timeout.ms": 120_000}}
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
SECRET = "s3cr3t/+@"
BASIC = "Basic " + base64.b64encode(f"ann:{SECRET}".encode()).decode()


@pytest.mark.parametrize(
    ("status", "said"),
    [(503, "is failing"), (401, "refuses our credentials"), (404, "Check the URL")],
)
def test_an_outage_is_waited_for_and_rejects_nothing(stub_registry, job, tailrace, status, said):
    made = job(stub_registry.url, AVRO)
    made.produce(stub_registry.register("s", ROW) + b"\x02")
    stub_registry.gate = lambda _: status
    running = tailrace.start("run", made.path, "--until-end", "--json")
    running.wait_for_output(said)
    stub_registry.gate = lambda _: None
    assert counts(running.wait()) == (1, 1, 0)


def test_a_sink_waits_for_the_registry(stub_registry, job, tailrace):
    stub_registry.gate = lambda _: 500
    made = job(stub_registry.url, {"columns": ["id bigint not null"]}, AVRO)
    made.produce({"id": 1})
    running = tailrace.start("run", made.path, "--until-end", "--json")
    running.wait_for_output("is failing")
    stub_registry.gate = lambda _: None
    assert counts(running.wait()) == (1, 1, 0)
    assert [sent.value for sent in made.output()] == [b"\0\0\0\0\1\x02"]


def test_a_request_that_times_out_is_an_outage(stub_registry, job, tailrace):
    hasty = {"registry_client": {"request.timeout.ms": 200}}
    made = job(stub_registry.url, AVRO, connection=hasty)
    made.produce(stub_registry.register("s", ROW) + b"\x02")
    release = threading.Event()
    stub_registry.gate = lambda _: None if release.wait(120) else 500
    running = tailrace.start("run", made.path, "--until-end", "--json")
    running.wait_for_output("does not answer")
    release.set()
    assert counts(running.wait()) == (1, 1, 0)


@pytest.mark.parametrize("status", [400, 413, 422])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_lasting_refusal_is_a_configuration_fault(stub_registry, kafka, tailrace, method, status):
    stub_registry.gate = lambda request: status if request.command == method else None
    flags = [kafka.create_topic(), *kafka.args, "--format=avro", "--registry", stub_registry.url]
    refused = tailrace.run("produce", *flags, stdin='{"id": 1}', exit_code=2)
    assert f"HTTP {status}" in refused.stderr


def test_a_reply_past_the_limit_is_a_configuration_fault(stub_registry, job):
    stub_registry.add("s", {"schema": " " * (32 << 20)})
    asked = []
    stub_registry.gate = lambda request: asked.append(request.path)
    made = job(stub_registry.url, AVRO, connection=PATIENT)
    assert "over 32 MiB" in made.run(b"\0\0\0\0\1\2", exit_code=2).stderr
    assert asked == ["/schemas/ids/1"]


@pytest.mark.parametrize("status", [400, 404, 405])
def test_junk_that_looks_like_a_guid_is_rejected_by_an_older_registry(stub_registry, job, status):
    good = stub_registry.register("s", ROW) + b"\x02"
    stub_registry.gate = lambda request: status if "/guids/" in request.path else None
    assert counts(job(stub_registry.url, AVRO).run(b"\1" * 20, good)) == (2, 1, 1)


def test_a_registry_that_is_down_is_named_and_a_signal_still_stops(job, tailrace, kafka):
    url = f"http://127.0.0.1:{free_ports(1)[0]}"
    made = job(url, AVRO)
    made.produce(b"\0\0\0\0\1\x02")
    running = tailrace.start("run", made.path, "--json")
    running.wait_for_output(f"the schema registry at {url} does not answer")
    assert counts(running.stop()) == (0, 0, 0)


def test_an_unknown_id_holds_up_only_its_partition(stub_registry, job, kafka, tailrace, wait_until):
    slow, quick = stub_registry.register("a", ROW), stub_registry.register("b", ROW)
    release, asked = threading.Event(), []

    def gate(request):
        asked.append(request.path)
        if request.path.endswith("/ids/1"):
            release.wait(120)

    stub_registry.gate = gate
    made = job(stub_registry.url, AVRO, partitions=2, connection=PATIENT)
    made.produce(Record(slow + b"\x02", partition=0))
    running = tailrace.start("run", made.path, "--json")
    wait_until(lambda: asked, "the first fetch")
    made.produce(Record(quick + b"\x04", partition=1))
    wait_until(lambda: kafka.group_offsets(made.name, made.topic).get(1), "the other partition")
    assert not kafka.group_offsets(made.name, made.topic).get(0)
    release.set()
    wait_until(lambda: kafka.group_offsets(made.name, made.topic).get(0), "the held partition")
    assert counts(running.stop()) == (2, 2, 0)
    assert asked == ["/schemas/ids/1", "/schemas/ids/2"]


@pytest.mark.parametrize(
    ("user", "flags", "want"),
    [
        ("ann:s3cr3t%2F+%40@", [], {"Authorization": BASIC}),
        ("", ["-R", f"basic.auth.user.info=ann:{SECRET}"], {"Authorization": BASIC}),
        (
            "",
            [
                "-Rbasic.auth.credentials.source=SASL_INHERIT",
                "-Xsasl.username=ann",
                f"-Xsasl.password={SECRET}",
            ],
            {"Authorization": BASIC},
        ),
        (
            "",
            [
                f"-Rbearer.auth.token={SECRET}",
                "-Rbearer.auth.logical.cluster=c",
                "-Rbearer.auth.identity.pool.id=p",
            ],
            {
                "Authorization": f"Bearer {SECRET}",
                "target-sr-cluster": "c",
                "Confluent-Identity-Pool-Id": "p",
            },
        ),
    ],
)
def test_credentials_are_sent_and_never_shown(
    stub_registry, kafka, lake, tailrace, user, flags, want
):
    topic = kafka.create_topic()
    kafka.produce(topic, [stub_registry.register("s", ROW) + b"\x02"])
    stub_registry.gate = lambda request: (
        None if all(request.headers[name] == want[name] for name in want) else 401
    )
    url = stub_registry.url.replace("//", "//" + user)
    flags = [topic, *kafka.args, "--format", "avro", "--registry", url, *flags]
    assert json_lines(tailrace.run("tail", *flags, "--json").stdout) == [{"id": 1}]
    assert "${env:" in tailrace.run("ingest", *flags, *lake.args, "--print-config").stdout
    tailrace.run("tail", *flags, "--limit", url, exit_code=2)
    assert not any("s3cr3t" in run.stdout + run.stderr for run in tailrace.processes)


def test_tls_checks_the_server_and_shows_our_certificate(kafka, tailrace, tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=r -keyout key.pem -out cert.pem"
    address = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make.split(), *address], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "cert.pem")
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    topic = kafka.create_topic()
    kafka.produce(topic, [b"\0\0\0\0\1\x02"])
    with StubRegistry(tls) as registry:
        registry.add("s", {"schema": json.dumps(ROW)})
        tail = ["tail", topic, *kafka.args, "--format=avro", "--registry", registry.url, "--json"]
        tail += ["-Rssl.certificate.location=cert.pem", "-Rssl.key.location=key.pem"]
        assert "certificate" in tailrace.run(*tail, exit_code=1).stderr
        assert json_lines(tailrace.run(*tail, "-Rssl.ca.location=cert.pem").stdout) == [{"id": 1}]


@pytest.mark.parametrize("framing", ["id", "guid", "id_header", "guid_header"])
def test_every_framing_passes_to_and_from_confluent_kafka(stub_registry, job, framing):
    made = job(
        stub_registry.url, AVRO, {**AVRO, "framing": framing, "key": "id", "key_format": "avro"}
    )
    row = {"id": 2**60}  # Their deserialiser refuses a short body, even a bare one.
    with SchemaRegistryClient({"url": stub_registry.url}) as client:
        in_header = {**BY_TOPIC, "schema.id.serializer": header_schema_id_serializer}
        context = SerializationContext(made.topic, "value", [("other", b"kept")])
        body = AvroSerializer(client, json.dumps(ROW), conf=in_header)(row, context)
        assert body == avro(ROW, row)
        made.run(Record(body, headers=context.headers))
        [sent] = made.output()
        added = ["__value_schema_id", "__key_schema_id"] if framing.endswith("header") else []
        assert [name for name, _ in sent.headers] == ["other", *added]
        frame = dict(sent.headers).get("__value_schema_id", sent.value)
        assert frame[0] == framing.startswith("guid")
        read = AvroDeserializer(client, conf=BY_TOPIC)
        for part, data in [("key", sent.key), ("value", sent.value)]:
            assert read(data, SerializationContext(made.out, part, sent.headers)) == row


def test_a_type_that_a_table_cannot_hold_is_refused_by_name(stub_registry, job, lake, tmp_path):
    schema = record("Row", id="long", nest=record("Twins", a="int", A="int"))
    (tmp_path / "row.avsc").write_text(json.dumps(schema))
    value = stub_registry.register("s", schema) + b"\2\2\2"
    fixed = job(stub_registry.url, {**AVRO, "schema": "row.avsc"})
    assert 'column "nest"' in fixed.run(value, exit_code=2).stderr
    assert counts(job(stub_registry.url, AVRO).run(value)) == (1, 0, 1)
    assert 'cannot take field "nest"' in rejects(lake)[0][2]


@pytest.mark.parametrize(
    ("url", "source", "sink", "want"),
    [
        (None, AVRO, {}, "needs a schema"),
        ("http://ann@127.0.0.1:1", AVRO, {}, "USER:PASSWORD"),
        ("localhost:8081", AVRO, {}, "not a registry's URL"),
        (None, {"schema": "a.avsc"}, {}, 'Set format = "avro"'),
        (None, {**AVRO, "schema": "gone.avsc"}, {}, "cannot read the schema"),
        (None, {**AVRO, "schema": "a.avsc"}, {}, "source.s"),
        (None, {"format": "protobuf", "schema": "a.proto"}, {}, 'the import "gone.proto"'),
        (None, {"format": "text", "envelope": "connect"}, {}, "does not apply"),
        (None, {"message": "A"}, {}, "chooses a message"),
        (None, {}, {"subject": "s"}, "needs a `registry`"),
        ("http://127.0.0.1:1", {}, {**AVRO, "subject": "{name}"}, "Use {topic} or {record}"),
        ("http://127.0.0.1:1", {}, {**AVRO, "framing": "none"}, "needs a schema"),
    ],
)
def test_check_names_a_faulty_key(job, tailrace, tmp_path, url, source, sink, want):
    (tmp_path / "a.avsc").write_text("{")
    (tmp_path / "a.proto").write_text('syntax = "proto3"; import "gone.proto"; message A {}')
    checked = tailrace.run("check", job(url, source, sink).path, exit_code=2)
    assert want in checked.stdout + checked.stderr


def test_requests_keep_the_base_path_and_a_failure_shows_the_answer(stub_registry, kafka, tailrace):
    seen = []

    def refuse(request):
        seen.append((request.path, request.headers["Accept"], request.headers["Content-Type"]))
        return 42201

    stub_registry.gate = refuse
    topic, url = kafka.create_topic(), f"{stub_registry.url}/apis/v7"
    flags = [topic, *kafka.args, "--format=avro", "--registry", url]
    refused = tailrace.run("produce", *flags, stdin='{"id": 1}', exit_code=2)
    assert "422" in refused.stderr
    assert "from the stub" in refused.stderr
    assert seen[0][0].startswith(f"/apis/v7/subjects/{topic}-value")
    assert {kind for _, *kinds in seen for kind in kinds} == {
        "application/vnd.schemaregistry.v1+json"
    }


def test_references_that_go_round_are_fetched_once(stub_registry, job):
    def refer(name):
        return [{"name": name, "subject": name, "version": 1}]

    stub_registry.add("Inner", {"schema": json.dumps(record("Inner", n="long"))})
    stub_registry.schemas[0]["references"] = refer("Inner")
    outer = {"schema": json.dumps(record("Outer", inner="Inner")), "references": refer("Inner")}
    stub_registry.add("Outer", outer)
    paths = []
    stub_registry.gate = lambda request: paths.append(request.path)
    made = job(stub_registry.url, AVRO, connection=PATIENT)
    assert counts(made.run(*[b"\0\0\0\0\2\x02"] * 50)) == (50, 50, 0)
    assert paths == ["/schemas/ids/2", "/subjects/Inner/versions/1?deleted=true"]


def test_a_registered_schema_keeps_its_logical_types_and_defaults(stub_registry, job, tmp_path):
    day = {"type": "int", "logicalType": "date"}
    schema = record("Row", day=day, tier=("string", "basic"))
    (tmp_path / "row.avsc").write_text(json.dumps(schema))
    source = {"columns": ["day date not null", "tier varchar not null"]}
    job(stub_registry.url, source, {**AVRO, "schema": "row.avsc"}).run(
        {"day": "2026-01-02", "tier": "gold"}
    )
    assert [json.loads(known["schema"]) for known in stub_registry.schemas] == [schema]
