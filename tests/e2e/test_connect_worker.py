"""`tailrace connect`: its connectors' lives, and what its API refuses."""

import base64
import contextlib
import json
import socket
import sqlite3

import pytest
from connect_support import CONNECTOR, VALIDATE, Worker, await_task, errors_of, transforms
from lake_support import on

from testbed.kafka import Record, unique_name
from testbed.waiting import PATIENCE_S

QUICK = {"flush.interval.ms": "100"}
PROVIDERS = "org.apache.kafka.common.config.provider"


@pytest.fixture
def worker(kafka, tailrace, tmp_path):
    return lambda *flags, **options: Worker(kafka, tailrace, tmp_path, *flags, **options)


def test_connectors_and_their_states_outlive_a_worker_and_are_shared(
    worker, sink, kafka, wait_until
):
    first = worker()
    running = sink(QUICK, partitions=2)
    paused, deleted = sink(), sink()
    for each in (paused, deleted):
        body = {"name": each.name, "config": each.config, "initial_state": "PAUSED"}
        assert first.call("POST", "/connectors", body)[0] == 201
    assert first.call("DELETE", f"/connectors/{deleted.name}")[0] == 204
    paused.produce({"n": -1})
    first.create(running)
    running.produce({"n": 0})
    running.await_end()
    first.process.stop()

    workers = [worker(group=first.group) for _ in range(2)]
    for each in workers:
        assert each.call("GET", "/connectors")[1] == sorted([running.name, paused.name])
        await_task(each, paused.name, "PAUSED")

    def shares():
        return [len(member.assignment.topic_partitions) for member in kafka.members(running.group)]

    wait_until(lambda: shares() == [1, 1], "the workers to share the partitions")
    running.produce(*(Record({"n": n + 1}, partition=n) for n in range(2)))
    running.await_end()
    assert running.rows() == [(0,), (1,), (2,)]

    assert workers[0].call("PUT", f"/connectors/{running.name}/pause")[0] == 202
    await_task(workers[1], running.name, "PAUSED")
    kafka.wait_for_no_members(running.group)
    assert worker().call("GET", "/connectors")[1] == []


def test_a_failing_connector_disturbs_no_other_and_can_be_mended(worker, sink):
    ours = worker()
    good, bad = sink(QUICK), sink(QUICK, {"consumer.override.auto.offset.reset": "earliest"})
    bad.produce("not json", {"n": 2})
    for each in (good, bad):
        ours.create(each)
    assert "offset 0" in await_task(ours, bad.name, "FAILED")["trace"]
    good.produce({"n": 1})
    good.await_end()

    at = f"/connectors/{bad.name}"
    place = {"kafka_topic": bad.topic, "kafka_partition": 0}
    assert ours.call("PUT", f"{at}/stop")[0] == 204
    for offset, status in ((9, 400), ("x", 400), (1, 200)):
        moves = {"offsets": [{"partition": place, "offset": {"kafka_offset": offset}}]}
        assert ours.call("PATCH", f"{at}/offsets", moves)[0] == status
    ours.call("PUT", f"{at}/resume")
    bad.await_end()

    patch = transforms(("InsertField$Value", {"static.field": "v", "static.value": "new"}))
    assert ours.call("PATCH", f"{at}/config", patch | {"flush.interval.ms": None})[0] == 200
    assert "flush.interval.ms" not in ours.call("GET", f"{at}/config")[1]
    bad.produce({"n": 3})
    bad.await_end()
    assert good.rows() == [(1, None), (2, None), (3, "new")]


def test_validate_and_create_name_every_fault(worker, sink):
    ours = worker()
    wrong = {"key.converter": "a.Xml", "transforms": "x", "transforms.x.type": "a.Hash", "zzz": "1"}
    config = sink(wrong).config
    assert errors_of(ours, config).keys() == {"key.converter", "transforms.x.type", "zzz"}
    # A password that was only validated is not masked afterwards.
    errors_of(ours, config | {"consumer.override.ssl.key.password": "a.Xml"})
    status, reply = ours.call("PUT", "/connectors/n/config", config)
    assert status == 400
    assert all(name in reply["message"] for name in ("3 error(s)", "a.Xml", "a.Hash", "zzz"))
    assert (
        "a.Jdbc"
        in ours.call("PUT", "/connector-plugins/a.Jdbc/config/validate", config)[1]["message"]
    )
    assert ours.call("GET", "/connectors")[1] == []


def test_a_posted_config_reads_only_what_the_worker_allows(worker, sink, tmp_path):
    for folder in ("open", "closed"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.properties").write_text(f"key=secret-of-{folder}\n")
    closed = tmp_path / "closed" / "a.properties"
    (tmp_path / "open" / "link").symlink_to(closed)
    settings = {
        "config.providers": "env,file",
        "config.providers.env.class": f"{PROVIDERS}.EnvVarConfigProvider",
        "config.providers.env.param.allowlist.pattern": "OPEN_.*",
        "config.providers.file.class": f"{PROVIDERS}.FileConfigProvider",
        "config.providers.file.param.allowed.paths": tmp_path / "open",
    }
    env = {"OPEN_A": "secret-of-open-a", "CLOSED_A": "secret-of-closed-a"}
    ours, bare = worker(settings=settings, env=env), worker(env=env)
    good = sink(transforms(("InsertField$Value", {"static.field": "v"})), QUICK)
    value = "transforms.t0.static.value"
    good.set({value: f"${{env:OPEN_A}} ${{file:{tmp_path}/open/a.properties:key}}"})
    assert "does not allow" in errors_of(bare, good.config)[value]

    java = "consumer.override."
    kerberos = 'a.Krb5LoginModule required principal="a";'
    for key, text, why in [
        (value, "${env:CLOSED_A}", "does not allow"),
        (value, f"${{file:{closed}:key}}", "does not allow"),
        (value, f"${{file:{tmp_path}/open/../closed/a.properties:key}}", "does not allow"),
        (value, f"${{file:{tmp_path}/open/link:key}}", "does not allow"),
        (java + "ssl.truststore.location", str(closed), "does not allow"),
        ("value.converter.schema.registry.ssl.keystore.location", str(closed), "does not allow"),
        ("ducklake.catalog_uri", f"postgres:host=127.0.0.1 passfile={closed}", "does not allow"),
        ("key.converter.schema.registry.ssl.truststore.location", str(closed), "does not allow"),
        ("ducklake.catalog_uri", "postgres:service=other", "cannot use"),
        ("s3.region", "a.example/", "only small letters"),
        (java + "sasl.jaas.config", "PlainLoginModule required;", "needs a username"),
        (java + "sasl.mechanism", "GSSAPI\0", "NUL"),
        (java + "plugin.library.paths", "a.so", "no such key"),
        (java + "ssl.engine.location", "a.so", "no such key"),
        (java + "sasl.kerberos.kinit.cmd", "true", "shell command"),
        (java + "sasl.jaas.config", kerberos, "runs a command"),
        (java + "sasl.mechanism", "GSSAPI", "runs a command"),
        (java + "sasl.oauthbearer.token.endpoint.url", f"file://{closed}", "http or https"),
    ]:
        assert why in errors_of(ours, good.config | {key: text})[key], text

    ours.create(good)
    good.produce({"n": 1})
    good.await_end()
    assert good.rows() == [(1, "secret-of-open-a secret-of-open")]
    replies = [
        ours.call("GET", "/connectors?expand=info&expand=status"),
        ours.call("GET", f"/connectors/{good.name}/tasks"),
        ours.call("PUT", VALIDATE, good.config | {"errors.tolerance": "${env:OPEN_A}"}),
        ours.call("PATCH", f"/connectors/{good.name}/config", {"topics": "${env:OPEN_A}!"}),
    ]
    assert "secret-of" not in json.dumps(replies) + ours.process.stderr


@on("postgres")
def test_a_posted_catalog_gets_no_password_of_the_workers_and_no_other_database(
    worker, sink, tmp_path
):
    ours = worker(env={"PGPASSWORD": "of-the-worker"})
    good = sink(QUICK)
    good.produce({"n": 1})
    ours.create(good)
    with contextlib.closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE mine (n)")
    stray = sink({"ducklake.catalog_uri": f"sqlite:{tmp_path}/other.db"})
    ours.create(stray)
    with socket.create_server(("127.0.0.1", 0)) as server:
        place = f"host=127.0.0.1 port={server.getsockname()[1]} user=u sslmode=disable"
        ours.create(sink({"ducklake.catalog_uri": f"postgres:{place}"}))
        server.settimeout(PATIENCE_S)
        with server.accept()[0] as client:
            while len(client.recv(1000)) == 8:
                client.sendall(b"N")  # No encryption.
            client.sendall(b"R" + (8).to_bytes(4) + (3).to_bytes(4))  # The password, as text.
            assert b"of-the-worker" not in client.recv(1000)
    good.await_end()
    assert "a lake's catalog" in await_task(ours, stray.name, "FAILED")["trace"]


def test_no_pattern_holds_the_worker_up(worker, sink):
    ours = worker()
    config = sink({"topics": "a" * 200}).config
    for regex, replacement, count in (
        (r"(a*)*b", "x", 1),
        (".*", "$0$0", 90),
        ("(a?){9000}", "x", 1),
    ):
        routers = transforms(
            *[("RegexRouter", {"regex": regex, "replacement": replacement})] * count
        )
        assert bool(errors_of(ours, config | routers)) == (regex != r"(a*)*b")


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
def test_a_topic_of_configs_that_could_expire_is_refused(kafka, tailrace, tmp_path, policy):
    group = unique_name("w")
    kafka.create_topic(f"{group}-tailrace-connectors", config={"cleanup.policy": policy})
    (tmp_path / "worker.properties").write_text(f"group.id={group}\nlisteners=http://127.0.0.1:0")
    flags = [*kafka.args, "--worker", "worker.properties"]
    assert "could expire" in tailrace.run("connect", *flags, exit_code=2).stderr


def test_a_web_page_cannot_call_it(worker, sink):
    ours = worker()
    body = {"name": "n", "config": sink().config}
    for headers, status in [
        ({"Origin": "http://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "page.example", "Origin": "http://page.example"}, 403),
        ({"Host": "127.0.0.1.page.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ]:
        assert ours.call("POST", "/connectors", body, headers)[1]["error_code"] == status, headers
    assert ours.call("GET", "/connectors", headers={"Host": "localhost:1"}) == (200, [])


def test_bad_requests_get_connects_error_and_harm_nothing(worker):
    ours = worker()
    for body, status in [
        *((text, 400) for text in (b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"a":1e999}')),
        ({"name": 1, "config": {}}, 400),
        ({"name": "n", "config": []}, 400),
        ({"name": "n", "config": {"topics": ["a"]}}, 400),
        ({"name": "n", "config": {}, "initial_state": 1}, 400),
        ({"name": "a/b\n", "config": {"connector.class": CONNECTOR}}, 400),
        ({"name": "n", "config": dict.fromkeys(map(str, range(6000)), "")}, 400),
        (b" " * 600_000, 413),
    ]:
        code, reply = ours.call("POST", "/connectors", body)
        assert (code, reply["error_code"], set(reply)) == (
            status,
            status,
            {"error_code", "message"},
        )

    def raw(request):
        host, port = ours.address.split(":")
        with socket.create_connection((host, int(port)), timeout=PATIENCE_S) as connection:
            connection.sendall(request)
            return json.loads(connection.makefile("rb").read().partition(b"\r\n\r\n")[2])

    assert raw(b"nonsense\r\n\r\n")["error_code"] == 400
    assert raw(b"GET /connectors/%ff%0a HTTP/1.1\r\n\r\n")["error_code"] == 404
    # As `curl -X POST` sends it, without a length.
    assert (
        raw(b"POST /connectors/n/restart HTTP/1.1\r\nHost: localhost\r\n\r\n")["error_code"] == 404
    )
    assert ours.call("GET", "/connectors") == (200, [])


def test_any_address_but_loopback_needs_credentials(worker, kafka, tailrace, tmp_path):
    (tmp_path / "open.properties").write_text(f"listeners=http://:0\ngroup.id={unique_name()}\n")
    for flags in (["--http", "0.0.0.0:0"], ["--http", "[::]:0"], ["--worker", "open.properties"]):
        refusal = tailrace.run("connect", *kafka.args, *flags, exit_code=2).stderr
        assert "--http-credentials" in refusal

    (tmp_path / "users").write_text("ann: open sesame\r\n")
    ours = worker("--http-credentials", "users")
    for login, status in ((b"ann:open sesame", 200), (b"ann:open", 401), (b"bob:open sesame", 401)):
        headers = {
            "Authorization": f"Basic {base64.b64encode(login).decode()}",
            "Host": "a.example",
        }
        assert ours.call("GET", "/connectors", headers=headers)[0] == status
    assert ours.call("GET", "/")[1]["error_code"] == 401
    taken = tailrace.run("connect", *kafka.args, "--http", ours.address, exit_code=2).stderr
    assert "the port is taken" in taken
