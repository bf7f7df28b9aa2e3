"""The command line itself, and `check`: what needs no records."""

import json
import re
import socket

import pytest
from cli_support import Pipeline

VERBS = [
    "demo",
    "ingest",
    "run",
    "check",
    "preview",
    "offsets",
    "cut",
    "rejects",
    "tail",
    "produce",
    "lake",
    "connect",
]
SECRET = "hunter2-very-secret"


@pytest.fixture
def no_broker():
    """The address of a loopback port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_version_and_help(tailrace):
    assert re.fullmatch(r"tailrace \d+\.\d+\.\d+\n", tailrace.run("--version").stdout)
    overview = tailrace.run("--help").stdout
    for verb in VERBS:
        assert f"\n  {verb} " in overview
        assert f"EXAMPLES:\n  tailrace {verb}" in tailrace.run(verb, "--help").stdout
    assert tailrace.run("help").stdout == overview
    assert tailrace.run("help", "run").stdout == tailrace.run("run", "-h").stdout
    assert "name a verb" in tailrace.run(exit_code=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("injest", 'Did you mean "ingest"?'),
        ("run a.toml --untilend", 'Did you mean "--until-end"?'),
        ("run a.toml --threads 0", "from 1 to"),
        ("run a.toml --threads 2x", "from 1 to"),
        ("run missing.toml", "No such file"),
        ("run .", "Is a directory"),
        ("run /dev/zero", "larger than 1 MiB"),
        ("offsets a.toml --reset soon", "Use earliest, latest"),
        ("preview a.toml --input orders", "SOURCE=FILE"),
        ("demo --input missing.jsonl", "No such file"),
        ("--json tail t", "put the verb first"),
        ("ingest t -b http://h --catalog sqlite:c --print-config", "not a broker's address"),
        ("tail t", "--brokers is required"),
        ("tail t -b B --format avro", "needs a registry or a schema"),
        ("tail t -b B -X no.such=1", "no.such"),
        ("tail t -b B -X linger.ms", "property=value"),
        ("produce a/b -b B", '"a/b"'),
        ("ingest t -b B --catalog postgres:dbnam=x --data d", "not a PostgreSQL connection string"),
        ("ingest t -b B --catalog sqlite:c --data ftp://b/", 'cannot be kept at "ftp://"'),
        ("ingest t -b B --catalog sqlite:c --data d --s3 use_ssl=no", "true or false"),
        (
            "ingest t -b B --catalog sqlite:c --data d --partition-by week(t)",
            "not a way to partition",
        ),
        ("lake show --catalog sqlite:c", "there is no lake at"),
        ("lake compcat --catalog sqlite:c", 'Did you mean "compact"?'),
        ("lake widen t --catalog sqlite:c", "TABLE COLUMN TYPE"),
        ("lake expire --keep-snapshots week --catalog sqlite:c", "not a duration"),
        ("lake compact --keep-snapshots 1d --catalog sqlite:c", "is for `lake expire`"),
        ("ingest t -b B --catalog c.db --data d", "sqlite:"),
        ("ingest t -b B --catalog sqlite:c", "data"),
        ("ingest t -b B --catalog sqlite:c --data d --name a/b", '"a/b"'),
        ("ingest t -b B --catalog sqlite:c --data d --summary no/s.json", "--summary"),
    ],
)
def test_a_fault_in_the_arguments_exits_2(tailrace, tmp_path, no_broker, words, message):
    arguments = [no_broker if word == "B" else word for word in words.split()]
    assert message in tailrace.run(*arguments, exit_code=2).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "extra",
    [
        [f"sasl.password={SECRET}"],
        ["-x", f"sasl.password={SECRET}"],
        ["-X", "sasl.password", SECRET],
        [f"--sasl.password={SECRET}"],
        [f"-Xsasl.password={SECRET}", SECRET],
        ["-X", f"sasl.pasword={SECRET}"],
        ["--start", f"sasl.password={SECRET}"],
    ],
)
def test_errors_hide_secrets(tailrace, no_broker, extra):
    failed = tailrace.run("tail", "t", "-b", no_broker, *extra, exit_code=2)
    assert SECRET not in failed.stderr + failed.stdout


def test_print_config_writes_nothing_and_hides_secrets(tailrace, tmp_path, no_broker):
    printed = tailrace.run(
        *("ingest", "b", "a", "-b", no_broker, "--catalog", "sqlite:c.db", "--data", "files"),
        *("-X", f"sasl.password={SECRET}", "-X", "client.id=me", "--start", "latest"),
        "--print-config",
    )
    assert list(tmp_path.iterdir()) == []
    assert printed.stdout == (
        'name = "ingest-a-b-{lake}"\n\n'
        f'[kafka]\nbrokers = "{no_broker}"\n'
        'client = { "client.id" = "me", "sasl.password" = "${env:KAFKA_SASL_PASSWORD}" }\n\n'
        f'[lake]\ncatalog = "sqlite:{tmp_path}/c.db"\ndata = "{tmp_path}/files"\n\n'
        '[source.topics]\ntopics = ["a", "b"]\nstart = "latest"\n\n'
        '[sink.tables]\nfrom = "topics"\ntable = "{topic}"\n'
    )


DECLARED = """
[source.orders]
topic = "orders"
columns = ["id bigint not null", "amount double"]
[view.halves]
sql = 'SELECT id, amount / 2 AS "a half" FROM orders'
[sink.kept]
from = "orders"
table = "orders"
[sink.sent]
from = "halves"
topic = "halves"
"""


def test_check_needs_no_broker_when_columns_are_declared(tailrace, tmp_path, lake, no_broker):
    pipeline = Pipeline(tmp_path, no_broker, DECLARED, lake)
    name = pipeline.name

    plan = json.loads(tailrace.run("check", pipeline, "--json").stdout)
    assert [(stage["name"], stage["group"]) for stage in plan["stages"]] == [
        ("tables", f"{name}-tables"),
        ("topics", name),
    ]
    assert plan["columns"]["orders"] == ["id bigint not null", "amount double"]
    assert plan["columns"]["halves"][1] == '"a half" double'
    assert plan["internal_topics"] == [f"{name}-positions", f"{name}-rejects"]

    pipeline.path.write_text(pipeline.path.read_text() + '[source.idle]\ntopic = "idle"')
    checked = tailrace.run("check", pipeline)
    assert 'source "idle" feeds no sink' in checked.stderr
    text = checked.stdout
    for expected in [f"{name}-tables", '"a half" double', f"{name}-positions"]:
        assert expected in text
    assert not lake.catalog_path.exists()


@pytest.mark.parametrize("verb", ["check", "run", "preview", "offsets"])
def test_every_fault_is_listed_and_nothing_changes(tailrace, tmp_path, lake, no_broker, verb):
    faulty = DECLARED.replace("amount / 2", "amont / 2").replace("table =", "tabel =")
    pipeline = Pipeline(tmp_path, no_broker, faulty, lake, top='commit_every = "\\u001b[2J"')
    failed = tailrace.run(verb, pipeline, exit_code=2)
    assert re.findall(r"\.toml:(\d+): ", failed.stderr) == ["2", "13", "16"]
    assert "\x1b" not in failed.stderr
    assert not lake.catalog_path.exists()


def test_check_gives_faults_as_json(tailrace, tmp_path, no_broker):
    pipeline = Pipeline(tmp_path, no_broker, DECLARED)
    report = json.loads(tailrace.run("check", pipeline, "--json", exit_code=2).stdout)
    assert report["ok"] is False
    assert [(fault["line"], fault["key"]) for fault in report["faults"]] == [
        (13, "sink.kept.table")
    ]


def test_the_verbs_that_end_do_not_wait_for_a_broker(tailrace, tmp_path, lake, no_broker):
    inferred = Pipeline(tmp_path, no_broker, re.sub("columns.*", "", DECLARED), lake)
    started = [
        *(tailrace.start(verb, inferred) for verb in ["check", "preview", "offsets"]),
        tailrace.start("tail", "t", "-b", no_broker),
        tailrace.start("produce", "t", "-b", no_broker, stdin="{}"),
    ]
    for process in started:
        assert no_broker in process.wait(exit_code=1).stderr
    assert "Nothing was sent" in started[-1].stderr


def test_a_signal_ends_a_wait_for_a_broker(tailrace, tmp_path, lake, no_broker):
    waiting = tailrace.start("ingest", "t", "-b", no_broker, *lake.args, "--summary", "s.json")
    waiting.wait_for_output(no_broker)
    waiting.stop()
    assert json.loads((tmp_path / "s.json").read_text())["records_in"] == 0
