"""Our Avro against fastavro's, on seeded random schemas and values, and on the public files."""

import copy
import io
import json
import random

import fastavro
import pytest
from avro_support import Columns, Generator, Question, kind_of, plain, write

from testbed.program import BUILD
from testbed.registry import StubRegistry

SEEDS = range(60)
# More than the reader takes abreast, so that a second block follows the first.
VALUES = 140


@pytest.fixture
def ask(program):
    return lambda questions: program(BUILD / "tailrace_avro_oracle").run(
        *(question.folder for question in questions)
    )


def read_all(bodies, writer, reader=None):
    schemas = [fastavro.parse_schema(schema) for schema in (writer, reader) if schema]
    return [plain(fastavro.schemaless_reader(io.BytesIO(body), *schemas)) for body in bodies]


def random_case(seed, recursive=False, count=VALUES, max_digits=76):
    generator = Generator(random.Random(seed), recursive or seed % 3 == 0, max_digits)
    schema = generator.record()
    parsed = fastavro.parse_schema(schema)
    return generator, schema, [write(parsed, generator.value(schema)) for _ in range(count)]


def check_both_ways(question):
    want = read_all(question.bodies, question.writer)
    assert question.bad() == set()
    assert plain(question.rows()) == want, question.folder
    again = question.table("again")
    assert read_all(again["reader"].to_pylist(), question.writer) == want, question.folder
    return want, again


def test_random_values_are_read_and_written_as_fastavro_does(ask, tmp_path):
    cases = [random_case(seed) for seed in SEEDS]
    questions = [Question(tmp_path / str(n), s, s, b) for n, (_, s, b) in enumerate(cases)]
    ask(questions)

    for (generator, _, _), question in zip(cases, questions, strict=True):
        want, again = check_both_ways(question)
        # A derived schema has text where the first had a record inside itself.
        if not generator.recursive:
            assert question.text("underived.txt") is None
            derived = json.loads(question.text("derived.avsc"))
            assert read_all(again["derived"].to_pylist(), derived) == want, question.folder


DEFAULTS = [
    ("long", -(2**40)),
    ("string", "é"),
    ("double", 0.5),
    (["null", "int"], None),
    (["boolean", "null"], True),
    ({"type": "array", "items": "int"}, [1, 2]),
    ({"type": "map", "values": "string"}, {"k": "v"}),
]
# Into float is left out: fastavro keeps digits there that a float does not have.
WIDER = {"int": ["long", "double"], "long": ["double"], "float": ["double"], "string": ["bytes"]}


def evolve(rng, schema):
    """Changes a schema in ways that a reader may, and in a few that fail some values."""
    match kind_of(schema):
        case "record":
            for field in schema["fields"]:
                field["type"] = evolve(rng, field["type"])
                if rng.random() < 0.2:
                    field.update(name=field["name"] + "_new", aliases=[field["name"]])
            # A field that defines a name stays, and stays ahead of the name's uses.
            defines = [f for f in schema["fields"] if '"name"' in json.dumps(f["type"])]
            refers = [f for f in schema["fields"] if f in defines or ".T" in json.dumps(f["type"])]
            others = [f for f in schema["fields"] if f not in refers and rng.random() < 0.8]
            for number, (type_, value) in enumerate(rng.sample(DEFAULTS, 2)):
                others.append({"name": f"added{number}", "type": type_, "default": value})
            rng.shuffle(others)
            schema["fields"] = others[:2] + refers + others[2:]
        case "array":
            schema["items"] = evolve(rng, schema["items"])
        case "map":
            schema["values"] = evolve(rng, schema["values"])
        case "enum":
            symbols = [symbol for symbol in schema["symbols"] if rng.random() < 0.9]
            schema["symbols"] = rng.sample([*symbols, "OTHER"], len(symbols) + 1)
            if rng.random() < 0.7:
                schema["default"] = "OTHER"
        case "union":
            # fastavro takes a wider branch ahead of an exact one, so those keep their types.
            narrow = [branch for branch in schema if branch != "null"]
            if len(narrow) == 1 and not isinstance(changed := evolve(rng, narrow[0]), list):
                return [changed, "null"] if rng.random() < 0.9 else changed
        case kind if isinstance(schema, str) and rng.random() < 0.5:
            wider = rng.choice(WIDER.get(kind, [kind]))
            return rng.choice([wider, ["null", wider]])
    return schema


def has_wide_union(schema):
    return isinstance(schema, list) and len([branch for branch in schema if branch != "null"]) > 1


class NarrowGenerator(Generator):
    """Of wide unions, makes only those in which no branch is a promotion of another."""

    def schema(self, depth, in_union=False):
        schema = super().schema(depth, in_union)
        if not has_wide_union(schema):
            return schema
        loose = {"int", "float", "double", "bytes"}
        kept = [b for b in schema if kind_of(b) not in loose]
        return kept or ["long", "string"]


def test_random_schemas_resolve_as_fastavro_resolves_them(ask, tmp_path):
    questions = []
    for seed in SEEDS:
        generator = NarrowGenerator(random.Random(seed), recursive=seed % 3 == 0)
        writer = generator.record()
        parsed = fastavro.parse_schema(writer)
        bodies = [write(parsed, generator.value(writer)) for _ in range(VALUES)]
        reader = evolve(generator.rng, copy.deepcopy(writer))
        questions.append(Question(tmp_path / str(seed), writer, reader, bodies))
    ask(questions)

    good = bad = 0
    for question in questions:
        schemas = [fastavro.parse_schema(schema) for schema in (question.writer, question.reader)]
        want, want_bad = [], set()
        for index, body in enumerate(question.bodies):
            try:
                want.append(plain(fastavro.schemaless_reader(io.BytesIO(body), *schemas)))
            except fastavro.read.SchemaResolutionError:
                want_bad.add(index)
        assert question.bad() == want_bad, question.folder
        assert plain(question.rows()) == want, question.folder
        good, bad = good + len(want), bad + len(want_bad)
    assert good > 5000
    assert bad > 100


def test_a_damaged_value_is_refused_or_read_as_fastavro_reads_it(ask, tmp_path):
    questions = []
    for seed in SEEDS:
        generator, schema, bodies = random_case(seed, recursive=True, count=60)
        for index in range(0, len(bodies), 2):
            body, rng = bytearray(bodies[index]), generator.rng
            at = rng.randrange(len(body) + 1)
            body[at : at + rng.choice([0, 1, 1, 1000])] = rng.randbytes(rng.choice([0, 1, 1, 9]))
            bodies[index] = bytes(body)
        questions.append(Question(tmp_path / str(seed), schema, schema, bodies))
    ask(questions)

    for question in questions:
        bad = question.bad()
        assert all(index % 2 == 0 for index in bad), question.folder
        kept = [body for index, body in enumerate(question.bodies) if index not in bad]
        assert plain(question.rows()) == read_all(kept, question.writer), question.folder
    assert sum(len(question.bad()) for question in questions) > 1000


@pytest.fixture
def check_tables(kafka, tailrace, lake):
    """Takes pairs of a schema and its values through a registry and topics into tables."""

    def check(cases):
        topics = [kafka.create_topic() for _ in cases]
        with StubRegistry() as registry:
            for topic, (schema, bodies) in zip(topics, cases, strict=True):
                frame = registry.register(f"{topic}-value", schema)
                kafka.produce(topic, [frame + body for body in bodies])
            flags = ["--format", "avro", "--registry", registry.url, "--until-end"]
            tailrace.run("ingest", *topics, *kafka.args, *lake.args, *flags)
        with lake.connect() as connection:
            for topic, (schema, bodies) in zip(topics, cases, strict=True):
                rows = Columns(schema).rows(connection.execute(f"FROM {topic}").to_arrow_table())
                assert plain(rows) == read_all(bodies, schema), schema

    return check


def test_tables_hold_random_values_as_fastavro_reads_them(check_tables):
    check_tables([random_case(seed, count=30, max_digits=38)[1:] for seed in range(25)])


@pytest.fixture
def corpus(test_data, monkeypatch):
    """Each file's schema, and the bytes of each of its values as the file has them."""
    # fastavro takes a duration's months for 30 days each. We keep its bytes.
    monkeypatch.delitem(fastavro.read.LOGICAL_READERS, "fixed-duration")
    cases = {}
    files = sorted((test_data / "avro").iterdir())
    assert len(files) > 10
    for file in files:
        blocks = fastavro.block_reader(io.BytesIO(file.read_bytes()))
        bodies = []
        for block in blocks:
            for _ in range(block.num_records):
                start = block.bytes_.tell()
                fastavro.schemaless_reader(block.bytes_, blocks.writer_schema)
                bodies.append(block.bytes_.getvalue()[start : block.bytes_.tell()])
        assert bodies
        cases[file.stem] = json.loads(blocks.metadata["avro.schema"]), bodies
    return cases


@pytest.mark.corpus
def test_the_public_files_are_read_and_written_as_fastavro_does(ask, corpus, tmp_path):
    questions = [Question(tmp_path / name, s, s, bodies) for name, (s, bodies) in corpus.items()]
    ask(questions)

    for question in questions:
        want, again = check_both_ways(question)
        derived = json.loads(question.text("derived.avsc"))
        assert read_all(again["derived"].to_pylist(), derived) == want, question.folder


@pytest.mark.corpus
def test_tables_hold_the_public_files_as_fastavro_reads_them(check_tables, corpus):
    check_tables(corpus.values())
