"""Reading connectors' configs, taking over their groups, and their dead letters."""

import datetime
import json
import tomllib

import pyarrow as pa
import pytest
from cli_support import counts
from connect_support import (
    ARROW_CONVERTER,
    STRING_CONVERTER,
    TOLERANT,
    TRANSFORMS,
    lake_keys,
    transforms,
)
from lake_support import on

from testbed.connect import JSON_CONVERTER
from testbed.kafka import Record, unique_name
from testbed.program import ROOT

DEAD = "errors.deadletterqueue.topic.name"
RESET = "consumer.override.auto.offset.reset"
EXAMPLES = ROOT / "tests" / "e2e" / "connect_configs"


def faults_of(process):
    return {fault["key"]: fault["message"] for fault in json.loads(process.stdout)["faults"]}


@on("postgres+s3")
def test_the_connectors_own_examples_run_or_name_their_fix(kafka, lake, tailrace, tmp_path):
    keys = {"AWS_ACCESS_KEY_ID": lake.s3.access_key_id, "AWS_REGION": lake.s3.region}
    keys["AWS_SECRET_ACCESS_KEY"] = lake.s3.secret_access_key
    unique = unique_name("e")

    def run(config, *verb, exit_code=0):
        (tmp_path / "example.json").write_text(json.dumps(config))
        words = verb or ("run", "--until-end")
        return tailrace.run(*words, "example.json", *kafka.args, env=keys, exit_code=exit_code)

    def example(file, *topics):
        text = (EXAMPLES / file).read_text()
        for topic in topics:
            for form in ('"{}"', '"{},', ",{},", ',{}"', '"{}:', ",{}:"):
                text = text.replace(form.format(topic), form.format(kafka_name(topic)))
        config = json.loads(text)
        return config["config"] | {"name": f"{config['name']}-{unique}"}

    def kafka_name(topic):
        return f"{unique}.{topic}"

    topics = ["user_events", "system_logs", "metrics", "arrow-data-topic"]
    events, logs, metrics, arrows = (kafka.create_topic(kafka_name(topic)) for topic in topics)
    event = {"event_id": 123, "user_id": "user456", "event_type": "login"}
    kafka.produce(events, [event | {"created_epoch": 1696348800, "properties": {"source": "m"}}])
    kafka.produce(logs, [{"log_id": 1, "text": "a"}, {"log_id": 1, "text": "b"}])
    kafka.produce(metrics, [{"metric_id": 1, "value": 0.5}])
    addresses = {key: value for key, value in lake_keys(lake).items() if "key" not in key}
    del addresses["s3.region"]

    config = example("events.json", *topics) | addresses
    for verb in (("check",), ()):
        message = run(config, *verb, exit_code=2).stderr
        assert 'year(created_epoch) needs a time, but the records make "created_epoch"' in message
        assert "TimestampConverter$Value, with field=created_epoch" in message
    text = {"field": "created_epoch", "format": "yyyy-MM-dd'T'HH:mm:ss", "target.type": "string"}
    config |= transforms(("TimestampConverter$Value", text))
    for verb, code in ((("check",), 2), ((), 1)):
        assert "Set transforms.t0.unix.precision" in run(config, *verb, exit_code=code).stderr
    run(config | {"transforms.t0.unix.precision": "seconds"})
    assert lake.query("SELECT created_epoch, properties FROM events") == [
        (datetime.datetime(2023, 10, 3, 16), '{"source": "m"}')
    ]
    assert lake.query("SELECT text, value FROM logs, app_metrics") == [("b", 0.5)]
    assert any("year=2023/month=10/event_type=login" in str(file) for file in lake.files())

    config = example("arrow.json", *topics)
    faults = faults_of(run(config, "check", "--json", exit_code=2))
    assert "ducklake.catalog_uri and ducklake.data_path" in faults["ducklake.connection.url"]
    assert f"Set ducklake.table.{arrows}.auto-create" in faults["ducklake.table.auto.create"]
    del config["ducklake.connection.url"], config["ducklake.table.auto.create"]
    table = pa.table({"id": [1001, 1002], "name": ["Alice", "Bob"]})
    with pa.ipc.new_stream(value := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    kafka.produce(arrows, [value.getvalue().to_pybytes()])
    assert config["value.converter"] == ARROW_CONVERTER
    run(config | addresses | {f"ducklake.table.{arrows}.auto-create": "true"})
    assert lake.query(f'SELECT id, name FROM "{arrows}"') == [(1001, "Alice"), (1002, "Bob")]


def test_every_fault_is_named_at_once_with_its_line(sink):
    wanted = {
        "connector.class": ("io.example.JdbcSink", '"io.example.JdbcSink" is not supported'),
        "key.converter": ("io.example.Xml", '"io.example.Xml" is not supported'),
        "value.converter.schema.enable": ("x", 'Did you mean "value.converter.schemas.enable"'),
        "flush.intervall.ms": ("5", 'Did you mean "flush.interval.ms"'),
        "ducklake.table.t.id-column": ("id", 'Did you mean "ducklake.table.t.id-columns"'),
        "ducklake.table.t.partition-by": ("week(at)", "week"),
        "ducklake.catalog_uri": ("mysql:lake", "PostgreSQL database or a local file"),
        "topic2table.map": ("a:t,b:t", "repeats a topic or a table"),
        "errors.tolerance": ("some", "none, all"),
        "transforms.t0.type": ("io.example.Hash", '"io.example.Hash" is not supported'),
        "transforms.t1.type": (TRANSFORMS + "Cast", "must end in $Key or $Value"),
        "transforms.t2.format": ("YYYY-MM", "year of the week"),
        "transforms.t2.predicate": ("p", 'does not list "p"'),
        "transforms.t3.regex": (r"\p{Alpha}+", "only Java has"),
        "transforms.t3.replacement": ("$2", "number of a group"),
        "transforms.t9.type": ("x", 'does not list "t9"'),
        "consumer.override.sasl.kerberos.kinit.cmd": ("id", "shell command"),
        "consumer.override.plugin.library.paths": ("x.so", "has no such key"),
        "s3.endpoint": ("${env:TAILRACE_UNSET}", '"TAILRACE_UNSET" is not set'),
        "s3.region": ("${vault:a:b}", 'no provider "vault"'),
    }
    steps = [("Filter", {})] * 2 + [("TimestampConverter$Value", {"target.type": "string"})]
    ours = sink(transforms(*steps, ("RegexRouter", {})), {k: v for k, (v, _) in wanted.items()})
    checked = ours.verb("check", "--json", exit_code=2)
    faults = faults_of(checked)
    assert faults.keys() == wanted.keys()
    lines = ours.path.read_text().splitlines()
    for fault in json.loads(checked.stdout)["faults"]:
        assert wanted[fault["key"]][1] in fault["message"]
        assert f'"{fault["key"]}"' in lines[fault["line"] - 1]
    refusal = ours.run(exit_code=2).stderr
    assert all(message in refusal for message in faults.values())


def test_every_key_of_the_connector_is_honoured_or_explained(sink):
    moot = {
        "file.size.bytes": 1,
        "data.inlining.row.limit": "off",
        "duckdb.threads": 0,
        "parallel.partition.flush": True,
        "ducklake.max_retry_count": 1,
        "spill.enabled": False,
        "spill.directory": "",
        "tasks.max": 2,
        "s3.url_style": "path",
        "s3.use_ssl": "true",
        "s3.endpoint": "127.0.0.1:1",
        "s3.access_key_id": "a",
        "s3.secret_access_key": "b",
        "consumer.override.max.poll.records": 1024,
        "ducklake.table.other.id-columns": "id",
    }
    checked = sink(moot, {"flush.interval.ms": 500, "flush.size": 10}).verb("check")
    notes = [line for line in checked.stderr.splitlines() if "no longer matters: " in line]
    assert sorted(note.split(": ")[2].split()[0] for note in notes) == sorted(moot)
    assert 'to table "t", appended' in checked.stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"name": "a",\n"config": {"topics": ["a"]}}', 'the value of "topics" must be text'),
        ('{"name": "a",\n"password": "hunter2" "x"}', "line 2 is not valid JSON"),
        ("[" * 100_000, "nests more than 16 deep"),
        (" " * 600_000, "larger than 512 KiB"),
        ('{"name": "a", "config": {"name": "b"}}', "differ"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_config_is_refused(tailrace, tmp_path, text, message):
    (tmp_path / "sink.json").write_text(text)
    refusal = tailrace.run("check", "sink.json", exit_code=2).stderr
    assert message in refusal
    assert "hunter2" not in refusal


def test_properties_take_the_workers_converters_and_providers(kafka, lake, tailrace, tmp_path):
    topic = kafka.create_topic()
    kafka.produce(topic, [{"id": 1}])
    (tmp_path / "secrets.properties").write_text(f"catalog = {lake.catalog}\n")
    (tmp_path / "worker.properties").write_text(
        f"bootstrap.servers={kafka.address}\ngroup.id=g\nplugin.path=/opt\nlisteners=http://:8083\n"
        f"value.converter={JSON_CONVERTER}\nvalue.converter.schemas.enable=false\n"
        "offset.storage.topic=o\nconfig.providers=files\n"
        "config.providers.files.class=org.apache.kafka.common.config.provider.FileConfigProvider\n"
    )
    lines = [
        *["\ufeff# Saved on Windows", "", f"name : {unique_name('c')} one", "  ! a comment"],
        *["connector.class DucklakeSinkConnector", f"topics={topic}  ", "transforms=\\", "   add"],
        f"ducklake.catalog_uri=${{files:{tmp_path}/secrets.properties:catalog}}",
        "ducklake.data_path=file\\://${env:LAKE_DATA}",
        f"ducklake.table.{topic}.auto-create=TRUE",
        f"transforms.add.type={TRANSFORMS}InsertField$Value",
        *["transforms.add.static.field=site", "transforms.add.static.value=Z\\u00fcrich\\=ž"],
    ]
    (tmp_path / "sink.PROPERTIES").write_bytes("\r\n".join(lines).encode())
    flags = ["sink.PROPERTIES", "--worker", "worker.properties"]
    done = tailrace.run("run", *flags, "--until-end", env={"LAKE_DATA": lake.data})
    assert "no longer matter: offset.storage.topic, plugin.path" in done.stderr
    assert lake.query(f"SELECT id, site FROM {topic}") == [(1, "Zürich=ž")]
    assert topic in tailrace.run("offsets", *flags, env={"LAKE_DATA": lake.data}).stdout

    (tmp_path / "sink.properties").write_text('"transforms" = "TimestampConverter"\n')
    assert "have no quotes" in tailrace.run("check", "sink.properties", exit_code=2).stderr


def test_what_a_provider_gives_is_never_shown(sink):
    env = {"SECRET": "Hunter2,correct horse"}
    keys = ["errors.tolerance", "topics", "transforms", "value.converter", "ducklake.catalog_uri"]
    keys += ["consumer.override.sasl.jaas.config", "consumer.override.session.timeout.ms"]
    refused = sink(dict.fromkeys(keys, "${env:SECRET}")).verb(
        "check", "--json", env=env, exit_code=2
    )
    shown = (refused.stdout + refused.stderr).lower()
    assert len(faults_of(refused)) >= len(keys)
    assert "hunter2" not in shown
    assert "horse" not in shown


def test_the_printed_pipeline_file_does_the_same(sink, tailrace, tmp_path):
    static = {"static.field": "site", "static.value": "${env:SITE}"}
    ours = sink(transforms(("InsertField$Value", static)), {"ducklake.table.t.id-columns": "id"})
    env = {"SITE": "not to be shown"}
    printed = ours.verb("run", "--print-config", env=env).stdout
    assert env["SITE"] not in printed
    (tmp_path / "same.toml").write_text(printed)
    ours.run({"id": 1, "at": "2026-03-01T12:00:00Z"}, env=env)
    [(inserted,)] = ours.rows("_inserted_at")
    ours.produce({"id": 1, "more": 2}, None)
    assert counts(tailrace.run("run", "same.toml", "--until-end", "--json", env=env)) == (2, 1, 0)
    assert ours.rows('id, hour("at"), site, more, _inserted_at') == [
        (1, 12, env["SITE"], 2, inserted)
    ]

    ours.set(TOLERANT, {DEAD: "dead", "topics": None, "topics.regex": "a.*"})
    refusal = ours.verb("run", "--print-config", env=env, exit_code=2).stderr
    assert f"{DEAD}: " in refusal
    assert "topics.regex: " in refusal


@pytest.mark.parametrize(
    ("jaas", "mechanism", "wanted"),
    [
        (
            'a.b.ScramLoginModule required username=\'u\' password="p\\"; w";',
            "SCRAM-SHA-256",
            {"sasl.username": "u", "sasl.password": "${env:KAFKA_SASL_PASSWORD}"},
        ),
        (
            'a.OAuthBearerLoginModule required clientId="i" clientSecret="hush" extension_a=b;',
            "OAUTHBEARER",
            {"sasl.oauthbearer.client.id": "i", "sasl.oauthbearer.extensions": "a=b"},
        ),
        (
            'a.Krb5LoginModule required useKeyTab=true keyTab="/k" principal="me@EXAMPLE";',
            "GSSAPI",
            {"sasl.kerberos.keytab": "/k", "sasl.kerberos.principal": "me@EXAMPLE"},
        ),
    ],
)
def test_jaas_is_translated(sink, jaas, mechanism, wanted):
    java = {"sasl.jaas.config": jaas, "sasl.mechanism": mechanism, "fetch.max.wait.ms": "7"}
    ours = sink({f"consumer.override.{key}": value for key, value in java.items()})
    client = tomllib.loads(ours.verb("run", "--print-config").stdout)["kafka"]["client"]
    assert (wanted | {"fetch.wait.max.ms": "7"}).items() <= client.items()


def test_it_starts_at_the_groups_offsets_and_keeps_them_for_the_way_back(sink, kafka, lake):
    ours = sink(partitions=2)
    lake.query("CREATE TABLE t AS SELECT 0::BIGINT AS n")
    ours.produce(*(Record({"n": n}, partition=n // 2) for n in range(3)))
    kafka.commit_offsets(ours.group, ours.topic, {0: 1})
    ours.run()
    assert ours.rows("n") == [(0,), (1,), (2,)]
    assert kafka.group_offsets(ours.group, ours.topic) == {0: 2, 1: 1}

    ours.produce(
        Record({"n": "written by the connector"}, partition=1), Record({"n": 3}, partition=1)
    )
    kafka.commit_offsets(ours.group, ours.topic, {1: 2})
    assert f"--reset group:{ours.group}" in ours.run(exit_code=1).stderr
    ours.verb("offsets", "--reset", f"group:{ours.group}")
    ours.run()
    assert ours.rows("n") == [(0,), (1,), (2,), (3,)]


@pytest.mark.parametrize(("reset", "rows"), [("earliest", [0, 1, 2]), ("latest", [0, 2])])
def test_rows_without_offsets_need_auto_offset_reset(sink, kafka, lake, reset, rows):
    ours = sink()
    lake.query("CREATE TABLE t AS SELECT 0::BIGINT AS n")
    refusal = ours.run({"n": 1}, exit_code=2).stderr
    assert 'table "t" has rows' in refusal
    assert RESET in refusal
    assert kafka.group_offsets(ours.group, ours.topic) == {}
    ours.set({RESET: reset}).run()
    ours.run({"n": 2})
    assert ours.rows("n") == [(n,) for n in rows]


def test_a_topic_that_is_added_later_is_taken_over_too(sink, kafka):
    ours = sink(transforms(("RegexRouter", {"regex": ".*", "replacement": "t"})))
    read, unread = (kafka.create_topic() for _ in range(2))
    for topic in (read, unread):
        kafka.produce(topic, [{"n": "written by the connector"}])
    kafka.commit_offsets(ours.group, read, {0: 1})
    ours.run({"n": 1})
    kafka.produce(read, [{"n": 2}])
    ours.set({"topics": f"{ours.topic},{read},{unread}"})
    assert f'no offsets for topic "{unread}"' in ours.run(exit_code=2).stderr
    ours.set({RESET: "latest"}).run()
    assert ours.rows() == [(1,), (2,)]


def test_a_task_that_joins_later_stops_the_run(sink, kafka, wait_until):
    ours = sink({"flush.interval.ms": "100"})
    ours.produce({"n": 1})
    running = ours.start()
    ours.await_end()
    task = {
        "client.id": "connector-consumer-x-0",
        "partition.assignment.strategy": "cooperative-sticky",
    }
    with kafka.consumer(ours.group, task) as consumer:
        consumer.subscribe([ours.topic])
        wait_until(lambda: consumer.poll(0.1) is None and running.returncode, "the run to stop")
    assert 'held by the client "connector-consumer-x-0"' in running.wait(exit_code=1).stderr


@on("sqlite", "postgres")
def test_a_lake_of_the_older_format_is_refused_with_the_steps(sink, lake):
    lake.query("CREATE TABLE t (n BIGINT)")
    lake.sql("UPDATE ducklake_metadata SET value = '0.3' WHERE key = 'version'")
    refusal = sink().run({"n": 1}, exit_code=None)
    assert refusal.returncode != 0
    for step in ("0.3", "1.5.2", "ATTACH 'ducklake:", "AUTOMATIC_MIGRATION"):
        assert step in refusal.stderr
    assert lake.sql("SELECT value FROM ducklake_metadata WHERE key = 'version'") == [("0.3",)]


def test_by_default_a_bad_record_stops_it_and_is_not_passed(sink, kafka):
    ours = sink({DEAD: unique_name("dead")})
    ours.run({"n": 1})
    assert "offset 1" in ours.run("bad", {"n": 2}, exit_code=1).stderr
    assert kafka.group_offsets(ours.group, ours.topic) == {0: 1}
    assert counts(ours.set(TOLERANT).run()) == (2, 1, 1)
    [letter] = kafka.read(ours.config[DEAD])
    assert (letter.value, letter.headers) == (b"bad", [])


def test_no_offset_passes_a_dead_letter_that_was_not_written(sink, kafka):
    replicas = "errors.deadletterqueue.topic.replication.factor"
    ours = sink(TOLERANT, {DEAD: unique_name("dead"), replicas: "3"})
    ours.set({"value.converter": STRING_CONVERTER})
    assert "eplication factor" in ours.run(*["bad"] * 1500, {"n": 1}, exit_code=1).stderr
    compacted = kafka.create_topic(config={"cleanup.policy": "compact"})
    assert "would lose dead letters" in ours.set({DEAD: compacted}).run(exit_code=2).stderr
    assert kafka.group_offsets(ours.group, ours.topic) == {0: 0}
    ours.set({DEAD: unique_name("dead"), replicas: "1"}).run()
    assert len(kafka.read(ours.config[DEAD])) == 1500
    assert ours.rows() == [(1,)]
