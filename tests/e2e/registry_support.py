"""What the tests of schemas share."""

import io
import json

import fastavro

from testbed.kafka import unique_name
from testbed.protobuf import compile_message


def record(name, **fields):
    """An Avro record. A field is its type, or a pair of its type and its default."""
    return {
        "type": "record",
        "name": name,
        "fields": [
            {"name": key, "type": kind[0], "default": kind[1]}
            if isinstance(kind, tuple)
            else {"name": key, "type": kind}
            for key, kind in fields.items()
        ],
    }


def avro(schema, value):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, value)
    return out.getvalue()


def message_class(folder, name, **files):
    """Compiles `files`, named without `.proto`, and returns the class of the message `name`."""
    for stem, text in files.items():
        (folder / f"{stem}.proto").write_text(text)
    return compile_message(*(folder / f"{stem}.proto" for stem in files), name=name)


def keys(settings):
    def spell(value):
        if not isinstance(value, dict):
            return json.dumps(value)
        return "{" + ", ".join(f'"{key}" = {spell(item)}' for key, item in value.items()) + "}"

    return "".join(f"{key} = {spell(value)}\n" for key, value in settings.items() if value)


class Job:
    """A new pipeline from a new topic to the table `t`, or with a `sink` to a new topic."""

    def __init__(self, kafka, lake, tailrace, folder, url, source=None, sink=None, **more):
        self.kafka, self.tailrace = kafka, tailrace
        self.topic = kafka.create_topic(partitions=more.get("partitions", 1))
        self.name = unique_name("p")
        self.path = folder / f"{self.name}.toml"
        connection = {"brokers": kafka.address, "registry": url, **more.get("connection", {})}
        text = f'name = "{self.name}"\ncommit_every = "100ms"\n[kafka]\n{keys(connection)}'
        text += f"[source.s]\n{keys({'topic': self.topic, **(source or {})})}"
        sink = {"table": "t"} if sink is None else sink
        if "table" in sink:
            text += f"[lake]\n{keys({'catalog': lake.catalog, 'data': lake.data})}"
        elif "topic" not in sink:
            sink = {"topic": kafka.create_topic(), **sink}
        self.out = sink.get("topic")
        self.path.write_text(f"{text}[sink.out]\n{keys({'from': 's', **sink})}")

    def produce(self, *records):
        self.kafka.produce(self.topic, records)

    def run(self, *records, exit_code=0):
        """Produces `records`, and runs the pipeline to the end of its topic."""
        self.produce(*records)
        return self.tailrace.run("run", self.path, "--until-end", "--json", exit_code=exit_code)

    def output(self):
        return self.kafka.read(self.out)


def columns(lake, table="t"):
    return [f"{name} {kind}" for name, kind, *_ in lake.query(f'DESCRIBE "{table}"')]


def rejects(lake):
    return lake.query('SELECT "offset", reason, detail FROM tailrace_rejects ORDER BY 1')
