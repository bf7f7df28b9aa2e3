"""Secured services: one real broker with several listeners, PostgreSQL and a registry with TLS."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from cli_support import counts
from connect_support import CONNECTOR, PLAIN_JSON, TOLERANT, call_api, lake_keys
from lake_support import wait_for_rows

from testbed.broker import JAVA
from testbed.kafka import unique_name
from testbed.lake import Lake
from testbed.postgres import Postgres
from testbed.program import BUILD, ROOT
from testbed.registry import StubRegistry
from testbed.secured import PASSWORD, Acl, Certificates, SecuredBroker, TokenEndpoint
from testbed.waiting import wait_until

PAGE = (ROOT / "docs" / "security.md").read_text()
WRONG = "planted-but-wrong"
TABLE = '[sink.t]\nfrom = "s"\ntable = "t"\n'
TOPIC = '[sink.k]\nfrom = "s"\ntopic = "{sink}"\n'
TOTALS = '[view.v]\nsql = "SELECT n, count(*) AS c FROM s GROUP BY n"\n' + TABLE.replace(
    '"s"', '"v"'
)
PLAIN_LOGIN = "org.apache.kafka.common.security.plain.PlainLoginModule required"
DEAD = "errors.deadletterqueue.topic.name"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def broker(tmp_path_factory, certificates):
    with SecuredBroker(tmp_path_factory.mktemp("broker"), certificates) as running:
        yield running


@pytest.fixture(scope="module")
def sources(broker):
    """By their number of partitions, topics with a good record and a bad one."""
    topics = {count: broker.kafka.create_topic(partitions=count) for count in (1, 2)}
    for topic in topics.values():
        broker.kafka.produce(topic, [{"n": 1}, "one"])
    return topics


class Client:
    """One login's way to the broker, with a name, a sink topic and a lake of its own."""

    def __init__(self, tailrace, folder, address, properties, source):
        self.tailrace, self.address, self.source = tailrace, address, source
        self.properties = properties
        self.name, self.sink = unique_name("p"), unique_name("out")
        self.folder = folder / self.name
        self.lake = Lake(self.folder)

    @property
    def flags(self):
        return ["-b", self.address, *(f"-X{key}={text}" for key, text in self.properties.items())]

    def file(self, sections, columns='columns = ["n bigint"]'):
        client = "".join(f'"{key}" = "{text}"\n' for key, text in self.properties.items())
        path = self.folder / "pipeline.toml"
        path.write_text(
            f'name = "{self.name}"\ncommit_every = "100ms"\n[kafka]\nbrokers = "{self.address}"\n'
            f"[kafka.client]\n{client}{self.lake.toml if 'table' in sections else ''}"
            f'[source.s]\ntopic = "{self.source}"\n{columns}\n{sections.format(sink=self.sink)}'
        )
        return path

    def worker(self, stores=None):
        """Returns the flags for a worker's properties with the same login, in Java's words."""
        user, password = (self.properties[f"sasl.{part}"] for part in ("username", "password"))
        java = {"bootstrap.servers": self.address, "group.id": self.name}
        java |= {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN"}
        java["sasl.jaas.config"] = f'{PLAIN_LOGIN} username="{user}" password="{password}";'
        java |= stores or {"ssl.truststore.location": self.properties["ssl.ca.location"]}
        java["ducklake.allowed.paths"] = self.folder
        path = self.folder / "worker.properties"
        path.write_text("".join(f"{key}={text}\n" for key, text in java.items()))
        return ["--worker", path]

    def connector(self):
        config = {"name": self.name, "connector.class": CONNECTOR, "topics": self.source}
        config |= {"topic2table.map": f"{self.source}:t", "ducklake.table.t.auto-create": "true"}
        config |= {**PLAIN_JSON, **TOLERANT, DEAD: self.sink, **lake_keys(self.lake)}
        path = self.folder / "sink.json"
        path.write_text(json.dumps(config))
        return path

    def run(self, *words, exit_code=0, **options):
        return self.tailrace.run(*words, exit_code=exit_code, **options)


@pytest.fixture
def client(program, tmp_path, broker, sources):
    """Makes a `Client`. No password may show in what any of them prints, or stores in its lake."""
    made = []

    def make(properties, address=broker.sasl, source=sources[1]):
        made.append(Client(program(BUILD / "tailrace"), tmp_path, address, properties, source))
        return made[-1]

    yield make
    for each in made:
        assert not any("planted" in run.stdout + run.stderr for run in each.tailrace.processes)
        assert not any(b"planted" in file.read_bytes() for file in each.folder.glob("catalog.*"))


@pytest.fixture(scope="module")
def oauth(certificates):
    with TokenEndpoint(certificates) as endpoint:
        settings = {"method": "oidc", "token.endpoint.url": endpoint.url}
        settings |= {"client.id": "admin", "client.secret": PASSWORD}
        endpoint.login = {f"sasl.oauthbearer.{key}": text for key, text in settings.items()}
        endpoint.login |= {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}
        endpoint.login |= {f"{kind}.ca.location": certificates.ca for kind in ("ssl", "https")}
        yield endpoint


def mutual(certificates, name="client"):
    files = {"ca": "ca.crt", "certificate": f"{name}.crt", "key": f"{name}.key"}
    paths = {f"ssl.{kind}.location": certificates / file for kind, file in files.items()}
    return {"security.protocol": "SSL", **paths}


def side_by_side(function, cases):
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(function, cases))


def test_every_login_runs_both_stages(broker, client, oauth, certificates):
    broker.set_scram("admin", "SCRAM-SHA-256")
    broker.set_scram("admin", "SCRAM-SHA-512")
    clients = [
        client(broker.login("admin", m)) for m in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
    ]
    clients += [client(oauth.login), client(mutual(certificates), broker.mutual)]

    def run(ours):
        ours.properties = ours.properties | {"debug": "security,conf,broker"}
        return ours.run("run", ours.file(TABLE + TOPIC), "--until-end", "--json")

    for ours, done in zip(clients, side_by_side(run, clients), strict=True):
        assert counts(done) == (2, 2, 1)
        assert ours.lake.query("FROM t") == [(1,)]
        assert [record.json() for record in broker.kafka.read(ours.sink)] == [{"n": 1}]
        assert not any(token in done.stderr for token in oauth.tokens)


def test_the_pages_example_connects(broker, client, certificates):
    broker.set_scram("tailrace", "SCRAM-SHA-512")
    ours = client({})
    broker.allow({"tailrace": [Acl("topic", ours.source, "Read"), Acl("group", ours.name, "Read")]})
    [example] = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    example = example.replace("kafka.example.com:9093", broker.sasl)
    example = example.replace("/etc/tailrace/ca.pem", str(certificates.ca))
    path = ours.file(TOPIC)
    path.write_text(re.sub(r"\[kafka\].*\[kafka.client\]\n", example, path.read_text(), flags=re.S))
    assert '"n":1' in ours.run("preview", path, "--json", env={"KAFKA_PASSWORD": PASSWORD}).stdout


def test_every_verb_names_a_wrong_password(broker, client):
    def words_of(ours):
        path = ours.file(TOTALS, columns="")
        return [
            ["ingest", ours.source, *ours.flags, *ours.lake.args],
            ["tail", ours.source, "--follow", *ours.flags],
            ["produce", ours.sink, *ours.flags],
            *([verb, path] for verb in ("run", "check", "preview", "offsets", "cut", "rejects")),
            ["rejects", path, "--replay"],
            ["run", ours.connector(), *ours.worker()],
            ["connect", "--http", "127.0.0.1:0", *ours.worker()],
        ]

    ours = client(broker.login(password=WRONG))
    for process in [ours.tailrace.start(*words, stdin="{}") for words in words_of(ours)]:
        said = process.wait(exit_code=1).stderr
        assert f'Kafka at {broker.sasl} as "admin": the broker refuses the login' in said


def test_each_refusal_names_its_cause(broker, client, oauth, certificates):
    login, untrusted = broker.login(), "the broker's certificate is not trusted"
    by_default = {key: text for key, text in login.items() if key != "ssl.ca.location"}
    no_certificate = {"security.protocol": "SSL", "ssl.ca.location": certificates.ca}
    cases = [
        (client(broker.login("nobody", "SCRAM-SHA-512")), "the broker refuses the login"),
        (client(by_default), untrusted),
        (client(login | {"ssl.ca.location": certificates / "stranger.crt"}), untrusted),
        (client(login, broker.sasl.replace("127.0.0.1", "localhost")), untrusted),
        (client(no_certificate, broker.mutual), "wants a client certificate"),
        (client(mutual(certificates, "stranger"), broker.mutual), "wants a client certificate"),
        (
            client(mutual(certificates) | broker.login("a", "SCRAM-SHA-512"), broker.sasl_mutual),
            "Check sasl.mechanism",
        ),
        (client(oauth.login | {"sasl.oauthbearer.client.secret": WRONG}), oauth.url),
        (
            client(oauth.login | {"https.ca.location": certificates / "stranger.crt"}),
            "the token endpoint's certificate is not trusted",
        ),
    ]
    started = [ours.tailrace.start("run", ours.file(TABLE)) for ours, _ in cases]
    for process, (ours, cause) in zip(started, cases, strict=True):
        said = process.wait(exit_code=1).stderr
        assert cause in said
        assert ours.address in said

    ours = client(by_default)
    assert ours.run("tail", ours.source, *ours.flags, env={"SSL_CERT_FILE": str(certificates.ca)})
    del by_default["sasl.mechanism"]
    assert "no sasl.mechanism" in ours.run("tail", "t", *ours.flags, exit_code=2).stderr
    by_default["sasl.mechanism"] = "OAUTHBEARER"
    assert "nothing gives a token" in ours.run("tail", "t", *ours.flags, exit_code=2).stderr


def documented_acls():
    """Yields the kinds that need each ACL of the page's table, and that ACL."""
    table = PAGE.partition("| Needed by |")[2].partition("\n\n")[0]
    for line in table.replace("`", "").splitlines()[2:]:
        kinds, resource, name, operations = (cell.strip() for cell in line.strip("|").split("|"))
        for operation in operations.split(", "):
            yield kinds.split(", "), Acl(resource, name, operation)


def in_turn(ours, *commands):
    """Returns whether all the commands succeed, and what they have said."""
    for words in commands:
        if (done := ours.run(*words, exit_code=None, stdin='{"n": 1}')).returncode != 0:
            break
    return done.returncode == 0, "".join(each.stderr for each in ours.tailrace.processes)


def pipeline(sections, *verbs):
    def run(ours):
        path = ours.file(sections)
        return in_turn(ours, ["run", path, "--until-end"], *([verb, path] for verb in verbs))

    return run


def replay(ours):
    ours.run("run", ours.file(TOPIC), "--until-end")
    return in_turn(ours, ["rejects", ours.file(TOPIC, 'format = "text"'), "--replay"])


def worker(ours):
    process = ours.tailrace.start("connect", "--http", "127.0.0.1:0", "--json", *ours.worker())
    wait_until(lambda: process.returncode or "\n" in process.stdout, "the worker")
    if process.returncode:
        return False, process.stderr
    body = {"name": ours.name, "config": json.loads(ours.connector().read_text())}
    address = json.loads(process.stdout)["url"].removeprefix("http://")
    with ThreadPoolExecutor(1) as pool:
        posted = pool.submit(
            call_api, address, "POST", "/connectors", body | {"initial_state": "STOPPED"}
        )
        # A worker that cannot read its topic says so at once, and its reply takes long.
        wait_until(lambda: posted.done() or "ACL" in process.stderr, "a reply")
        status, reply = posted.result() if posted.done() else (None, {})
        process.kill()
    return status == 201, reply.get("message", "") + process.stderr


# For each kind in the table: the other kinds that its example is too, and the example.
KINDS = {
    "pipelines": ([], pipeline(TABLE)),
    "topic sinks": (["pipelines"], pipeline(TOPIC)),
    "two stages": (["pipelines", "topic sinks"], pipeline(TABLE + TOPIC, "rejects", "offsets")),
    "state": (["pipelines"], pipeline(TOTALS)),
    "repartitions": (["pipelines"], pipeline(TOTALS)),
    "replays": (["pipelines", "topic sinks"], replay),
    "cut": (["pipelines"], lambda ours: in_turn(ours, ["cut", ours.file(TABLE)])),
    "tail": ([], lambda ours: in_turn(ours, ["tail", ours.source, *ours.flags])),
    "produce": ([], lambda ours: in_turn(ours, *[["produce", ours.sink, *ours.flags]] * 2)),
    "connectors": (
        [],
        lambda ours: in_turn(ours, ["run", ours.connector(), *ours.worker(), "--until-end"]),
    ),
    "workers": ([], worker),
}


def test_the_documented_acls_are_enough_and_each_is_needed(broker, client, sources):
    table = list(documented_acls())
    assert {kind for kinds, _ in table for kind in kinds} == KINDS.keys()
    cases, allowed = [], {}
    for kind, missing in [*((kinds[0], acl) for kinds, acl in table), *((k, None) for k in KINDS)]:
        user = f"user{len(cases)}"
        ours = client(broker.login(user), source=sources[2 if kind == "repartitions" else 1])
        words = {"NAME": ours.name, "SOURCE": ours.source, "SINK": ours.sink}

        def named(acl, words=words):
            return acl._replace(name=re.sub("|".join(words), lambda w: words[w[0]], acl.name))

        its_kinds = {kind, *KINDS[kind][0]}
        allowed[user] = [named(a) for kinds, a in table if its_kinds & {*kinds} and a != missing]
        # So that it is the operation itself that is refused, and not a first look.
        allowed[user] += [named(missing)._replace(operation="Describe")] if missing else []
        cases.append((kind, missing and named(missing), ours))
    broker.allow(allowed)

    def check(case):
        kind, missing, ours = case
        succeeds, said = KINDS[kind][1](ours)
        if not missing:
            assert succeeds, (kind, said)
            assert "ACL" not in said
            return
        assert succeeds == (missing.operation == "Delete"), (kind, missing, said)
        assert f'{missing.resource} "{missing.name.removesuffix("*")}' in said, (missing, said)
        assert missing.operation in said.partition("an ACL that allows")[2], (missing, said)

    # All share `__barrier_state`: Create matters until it exists, and Read once it has a cut.
    first = [
        (kind, missing, ours)
        for kind, missing, ours in cases
        if kind == "cut" and (not missing or missing.operation == "Create")
    ]
    for case in first:
        check(case)
    side_by_side(check, [case for case in reversed(cases) if case not in first])


def test_access_that_is_taken_away_is_named_while_running(broker, client):
    source = broker.kafka.create_topic()
    broker.kafka.produce(source, [{"n": 1}])
    broker.set_scram("changed", "SCRAM-SHA-256")
    reader, writer = (client(broker.login(user), source=source) for user in ("user98", "user99"))
    changed = client(broker.login("changed", "SCRAM-SHA-256"), broker.renewing, source)
    everything = [Acl(kind, "p_*", "All") for kind in ("topic", "group", "transactional id")]
    everything += [
        Acl("topic", source, "Describe"),
        Acl("topic", "out_*", "DescribeConfigs"),
        Acl("topic", "out_*", "Describe"),
    ]
    read, write = Acl("topic", source, "Read"), Acl("topic", "out_*", "Write")
    acls = [*everything, Acl("topic", "out_*", "Create"), read, write]
    broker.allow(dict.fromkeys(["user98", "user99", "changed"], acls))
    runs = [
        ours.tailrace.start("run", ours.file(sections))
        for ours, sections in ((reader, TABLE), (writer, TOPIC), (changed, TABLE))
    ]
    for ours in (reader, changed):
        wait_for_rows(ours.lake, 1)
    wait_until(lambda: broker.kafka.group_offsets(writer.name, source) == {0: 1}, "a commit")

    broker.revoke("user98", [read])
    broker.revoke("user99", [write])
    broker.set_scram("changed", "SCRAM-SHA-256", "another")
    runs[2].wait_for_output('as "changed": the broker refuses the login')
    broker.kafka.produce(source, [{"n": 2}])
    said = [run.wait(exit_code=1).stderr for run in runs[:2]]
    assert re.search(f'topic "{source}".* allows Read', said[0])
    assert re.search(f'topic "{writer.sink}".* allows Write', said[1])
    broker.set_scram("changed", "SCRAM-SHA-256")
    wait_for_rows(changed.lake, 2)
    assert broker.kafka.group_offsets(writer.name, source) == {0: 1}


def test_javas_stores_reach_a_broker_that_wants_a_certificate(broker, client, certificates):
    def shell(command):
        subprocess.run(
            command, shell=True, check=True, cwd=certificates.folder, capture_output=True
        )

    keytool = f"{JAVA.with_name('keytool')} -J-XX:TieredStopAtLevel=1 -noprompt"
    shell(
        "openssl pkcs12 -export -in client.pem -out client.p12 -passout pass:planted"
        f" && {keytool} -importcert -file ca.crt -keystore ca.jks -storetype JKS -storepass planted"
    )

    def run(stores, exit_code=0):
        ours = client(broker.login(), broker.sasl_mutual)
        words = ["run", ours.connector(), *ours.worker(stores), "--until-end", "--json"]
        return ours.run(*words, exit_code=exit_code, cwd=certificates.folder)

    advice = run({"ssl.truststore.location": "ca.jks"}, exit_code=2).stderr.split("`")[1]
    shell(advice.replace("keytool", keytool) + " -srcstorepass planted -deststorepass planted")
    one_line = {
        name: " ".join((certificates / name).read_text().split())
        for name in ("ca.crt", "client.key", "client.crt")
    }
    for stores in [
        {
            "ssl.truststore.location": "ca.jks.p12",
            "ssl.keystore.location": "client.p12",
            "ssl.truststore.password": "planted",
            "ssl.keystore.password": "planted",
        },
        {"ssl.truststore.location": "ca.crt", "ssl.keystore.location": "client.pem"},
        {
            "ssl.truststore.certificates": one_line["ca.crt"],
            "ssl.keystore.key": one_line["client.key"],
            "ssl.keystore.certificate.chain": one_line["client.crt"],
        },
    ]:
        assert counts(run(stores)) == (2, 1, 1)


def test_postgres_is_verified_by_default(broker, client, certificates, tmp_path):
    ours = client({}, broker.address, broker.kafka.create_topic())
    home = {"HOME": str(tmp_path)}
    trusting = home | {"SSL_CERT_FILE": str(certificates.ca)}
    with Postgres(tmp_path / "postgres") as server:
        server.execute(f"CREATE ROLE owner SUPERUSER LOGIN PASSWORD '{PASSWORD}'")
        server.execute("CREATE ROLE client SUPERUSER LOGIN")
        ours.lake = Lake(ours.folder, postgres=server)
        base = f"{ours.lake.catalog} user=owner password={PASSWORD}"

        def show(more, exit_code=0, env=home):
            words = ["lake", "show", "--catalog", f"{base} {more}"]
            return ours.run(*words, exit_code=exit_code, env=env).stderr

        def serve(name):
            files = {"cert": f"{name}.crt", "key": f"{name}.key", "ca": "ca.crt"}
            for kind, file in files.items():
                server.execute(f"ALTER SYSTEM SET ssl_{kind}_file = '{certificates / file}'")
            server.execute(f"ALTER SYSTEM SET ssl = {'on' if name else 'off'}")
            server.restart()

        ours.lake.query("CREATE TABLE other (n INT)")
        show("")
        for insisting in ("sslmode=verify-full", f"sslrootcert={certificates.ca}"):
            assert "Turn on TLS" in show(insisting, exit_code=1)

        rules = tmp_path / "postgres" / "data" / "pg_hba.conf"
        rules.write_text(f"hostssl all client 127.0.0.1/32 cert\n{rules.read_text()}")
        serve("server")
        private = f"sslrootcert={certificates.ca}"
        for more in ("", "sslmode=verify-full", f"{private} host=localhost hostaddr=127.0.0.1"):
            assert re.search(f"port={server.port}.*certificate is not trusted", show(more, 1))
        assert "password authentication failed" in show(f"{private} password={WRONG}", 1)
        assert "Check sslcert and sslkey" in show(f"{private} user=client", 1)
        own = "user=client sslcert={0}.crt sslkey={0}.key".format(certificates / "client")
        for more in (private, "sslmode=require", f"{private} {own}"):
            show(more)

        ours.lake.catalog = base
        run = ours.tailrace.start("run", ours.file(TABLE), env=trusting)
        for rows, (name, cause) in enumerate([("stranger", "not trusted"), ("", "Turn on TLS")], 1):
            broker.kafka.produce(ours.source, [{"n": 0}] if rows == 1 else [])
            wait_for_rows(ours.lake, rows)
            serve(name)
            broker.kafka.produce(ours.source, [{"n": rows}])
            run.wait_for_output(cause)
            serve("server")
        wait_for_rows(ours.lake, 3)
        run.stop()


def test_a_run_names_a_registry_that_refuses_or_is_not_trusted(broker, client, certificates):
    ours = client({}, broker.address, broker.kafka.create_topic())
    broker.kafka.produce(ours.source, [b"\0\0\0\0\1\x02"])
    with StubRegistry(certificates.server_context()) as registry:
        row = {"type": "record", "name": "r", "fields": [{"name": "n", "type": "long"}]}
        registry.add("s", {"schema": json.dumps(row)})
        registry.gate = lambda _: 401
        words = ["ingest", ours.source, *ours.flags, *ours.lake.args, "--format=avro"]
        words += ["--until-end", "--registry", registry.url, f"-Rbasic.auth.user.info=a:{PASSWORD}"]
        untrusting = ours.tailrace.start(*words)
        untrusting.wait_for_output(f"{registry.url} and this client do not accept each other's")
        untrusting.kill()
        refused = ours.tailrace.start(
            *words, "--name", ours.name, f"-Rssl.ca.location={certificates.ca}"
        )
        refused.wait_for_output(
            "refuses our credentials (HTTP 401: from the stub) for /schemas/ids/1"
        )
        registry.gate = lambda _: None
        refused.wait()
    assert ours.lake.query(f"FROM {ours.source}") == [(1,)]
