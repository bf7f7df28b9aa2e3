"""What the tests of Kafka Connect's configs and REST API share."""

import http.client
import json
import subprocess

from testbed.broker import JAVA
from testbed.connect import JARS, JSON_CONVERTER
from testbed.kafka import unique_name
from testbed.program import ROOT
from testbed.waiting import PATIENCE_S, wait_until

CONNECTOR = "com.inyo.ducklake.connect.DucklakeSinkConnector"
STRING_CONVERTER = "org.apache.kafka.connect.storage.StringConverter"
BYTES_CONVERTER = "org.apache.kafka.connect.converters.ByteArrayConverter"
ARROW_CONVERTER = "com.inyo.ducklake.connect.ArrowIpcConverter"
TRANSFORMS = "org.apache.kafka.connect.transforms."
UNWRAP = "io.debezium.transforms.ExtractNewRecordState"
PLAIN_JSON = {"value.converter": JSON_CONVERTER, "value.converter.schemas.enable": "false"}
VALIDATE = "/connector-plugins/DucklakeSinkConnector/config/validate"
TOLERANT = {"errors.tolerance": "all"}


def aliased(kind, package, items):
    """The keys for a list of (class, settings), whose aliases are `kind`'s initial and a number."""
    aliases = [f"{kind[0]}{number}" for number in range(len(items))]
    keys = {kind: ",".join(aliases)}
    for alias, (name, settings) in zip(aliases, items, strict=True):
        keys[f"{kind}.{alias}.type"] = name if "." in name else package + name
        keys |= {f"{kind}.{alias}.{key}": value for key, value in settings.items()}
    return keys


def transforms(*steps):
    return aliased("transforms", TRANSFORMS, steps)


def predicates(*tests):
    return aliased("predicates", TRANSFORMS + "predicates.", tests)


def lake_keys(lake):
    data = lake.data if lake.s3 else f"file://{lake.data}"
    keys = {"ducklake.catalog_uri": lake.catalog, "ducklake.data_path": data}
    return keys | {f"s3.{name}": value for name, value in lake.s3_settings.items()}


def envelope(fields, payload, **more):
    """A value as JsonConverter writes it. `fields` maps names to types or to whole schemas."""
    return {"schema": struct(fields, **more), "payload": payload}


def struct(fields, **more):
    schemas = {name: {"type": one} if isinstance(one, str) else one for name, one in fields.items()}
    listed = [{"field": name, "optional": True, **schema} for name, schema in schemas.items()]
    return {"type": "struct", "fields": listed, **more}


def logical(name, base, **parameters):
    return {
        "type": base,
        "name": f"org.apache.kafka.connect.data.{name}",
        "version": 1,
        "parameters": parameters,
    }


class Sink:
    """A new connector from a new topic to the table `t`. A key set to None is left out."""

    def __init__(self, kafka, lake, tailrace, folder, *more, partitions=1):
        self.kafka, self.lake, self.tailrace = kafka, lake, tailrace
        self.name = unique_name("c")
        self.group = f"connect-{self.name}"
        self.topic = kafka.create_topic(partitions=partitions)
        self.path = folder / f"{self.name}.json"
        self.config = {
            "connector.class": CONNECTOR,
            "topics": self.topic,
            "topic2table.map": f"{self.topic}:t",
            "ducklake.table.t.auto-create": "true",
            **lake_keys(lake),
            **PLAIN_JSON,
        }
        self.set(*more)

    def set(self, *more):
        for keys in more:
            self.config |= keys
        self.config = {key: value for key, value in self.config.items() if value is not None}
        self.path.write_text(json.dumps({"name": self.name, "config": self.config}, indent=1))
        return self

    def produce(self, *records):
        self.kafka.produce(self.topic, records)

    def verb(self, verb, *flags, **options):
        return self.tailrace.run(verb, self.path, *self.kafka.args, *flags, **options)

    def run(self, *records, **options):
        """Produces `records`, and runs the connector to the end of its topics."""
        self.produce(*records)
        return self.verb("run", "--until-end", "--json", **options)

    def start(self):
        return self.tailrace.start("run", self.path, *self.kafka.args)

    def rows(self, select="* EXCLUDE (_inserted_at)", table="t"):
        return self.lake.query(f'SELECT {select} FROM "{table}" ORDER BY ALL')

    def types(self, table="t"):
        return {row[0]: row[1] for row in self.lake.query(f'DESCRIBE "{table}"')}

    def rejects(self):
        return self.lake.query('SELECT "offset", detail FROM tailrace_rejects ORDER BY ALL')

    def await_end(self):
        """Waits until the group, which follows the lake, is at the end of the topic."""
        ends = {at: end for at, end in self.kafka.end_offsets(self.topic).items() if end}

        def at_end():
            return ends.items() <= self.kafka.group_offsets(self.group, self.topic).items()

        wait_until(at_end, f"{self.group} to reach {ends}")


def call_api(address, method, path, body=None, headers=None):
    """Returns the status of the reply, and its JSON or None. Bytes are sent as they are."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body)
    connection = http.client.HTTPConnection(address, timeout=PATIENCE_S)
    try:
        connection.request(
            method, path, data, {"Content-Type": "application/json", **(headers or {})}
        )
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read() or "null")
    finally:
        connection.close()


class Worker:
    """`tailrace connect` on a free port. Those with the same `group` share their connectors."""

    def __init__(self, kafka, tailrace, folder, *flags, group=None, settings=None, env=None):
        self.group = group or unique_name("w")
        properties = {"bootstrap.servers": kafka.address, "group.id": self.group}
        properties["ducklake.allowed.paths"] = folder
        path = folder / f"{unique_name('worker')}.properties"
        path.write_text("".join(f"{k}={v}\n" for k, v in (properties | (settings or {})).items()))
        self.process = tailrace.start(
            "connect", "--worker", path, "--http", "127.0.0.1:0", "--json", *flags, env=env
        )
        self.process.wait_for_output('"url"')
        self.address = json.loads(self.process.stdout)["url"].removeprefix("http://")

    def call(self, *request, **more):
        return call_api(self.address, *request, **more)

    def create(self, sink):
        status, reply = self.call("POST", "/connectors", {"name": sink.name, "config": sink.config})
        assert status == 201, reply


def errors_of(worker, config):
    status, reply = worker.call("PUT", VALIDATE, {"name": "n", **config})
    found = {one["value"]["name"]: one["value"]["errors"] for one in reply["configs"]}
    found = {key: errors[0] for key, errors in found.items() if errors}
    assert (status, reply["error_count"]) == (200, len(found))
    return found


def await_task(worker, name, state):
    """Returns the connector's first task once it is in `state`."""

    def task():
        tasks = worker.call("GET", f"/connectors/{name}/status")[1].get("tasks")
        return tasks and tasks[0]["state"] == state and tasks[0]

    return wait_until(task, f"{name} to be {state}")


def build_probe(folder):
    """Compiles the connector ProbeSink, and returns its folder of plugins."""
    classes = folder / "plugins" / "probe"
    services = classes / "META-INF" / "services"
    services.mkdir(parents=True)
    (services / "org.apache.kafka.connect.sink.SinkConnector").write_text("ProbeSink\n")
    javac = [JAVA.with_name("javac"), "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", JARS / "*"]
    subprocess.run([*javac, "-d", classes, ROOT / "testbed" / "ProbeSink.java"], check=True)
    return classes.parent
