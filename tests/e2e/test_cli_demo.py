"""`demo`, which brings its own broker."""

import json
import random
import re

from cli_support import Pipeline, json_lines

from testbed.lake import Lake, connect_duckdb


def test_demo_runs_twice_and_its_advice_works(tailrace, tmp_path):
    first = tailrace.run("demo").stdout
    assert "Table events has 100,000 rows" in first
    assert re.search(r"^id +ts +user_id", first, re.MULTILINE)

    mine = tmp_path / "tailrace-demo" / "data" / "mine.txt"
    mine.write_text("kept")
    second = tailrace.run("demo").stdout
    assert "200,000 rows, 100,000 of them from earlier" in second
    assert mine.read_text() == "kept"

    with connect_duckdb() as duck:
        assert len(duck.execute(second.split("from DuckDB:")[1]).fetchall()) == 10
        counted = duck.execute("SELECT count(*), count(DISTINCT id) FROM lake.events").fetchall()
    assert counted == [(200_000, 200_000)]


def test_demo_takes_a_file_larger_than_its_broker_keeps(tailrace, tmp_path):
    # Hexadecimal noise does not compress below the broker's 5 MiB.
    noise = random.Random(1)
    rows = [json.dumps({"n": n, "pad": noise.randbytes(500).hex()}) for n in range(15_000)]
    (tmp_path / "in.jsonl").write_text("\ufeff" + "\r\n".join([*rows, "", "not json"]))
    done = json.loads(tailrace.run("demo", "--input", "in.jsonl", "--dir", "it's", "--json").stdout)
    assert (done["total_rows"], done["summary"]["rejected"]) == (15_000, 1)
    lake = Lake(tmp_path / "it's")
    assert lake.query("SELECT count(DISTINCT n) FROM events") == [(15_000,)]
    assert lake.query("SELECT value FROM tailrace_rejects") == [(b"not json",)]


def test_demo_of_an_empty_file_says_so(tailrace, tmp_path):
    (tmp_path / "empty.jsonl").touch()
    assert "No record made a row" in tailrace.run("demo", "--input", "empty.jsonl").stdout


def test_the_kept_broker_serves_the_other_verbs(tailrace, lake, tmp_path):
    demo = tailrace.start("demo", "--input", "-", "--keep", "--json", stdin='{"n": 1}')
    demo.wait_for_output('"brokers"')
    brokers = ["--brokers", json.loads(demo.stdout)["brokers"]]

    tailrace.run("produce", "events", *brokers, stdin='{"n": 2}')
    tailrace.run("produce", "other", *brokers, stdin='{"n": 3}')
    shown = tailrace.run("tail", "events", *brokers, "--json")
    assert json_lines(shown.stdout) == [{"n": 1}, {"n": 2}]
    tailrace.run("ingest", "events", "other", *brokers, *lake.args, "--until-end")
    assert lake.query("FROM events UNION ALL FROM other") == [(1,), (2,), (3,)]
    sections = '[source.s]\ntopic = "other"\n[sink.s]\nfrom = "s"\ntopic = "copy"'
    copy = Pipeline(tmp_path, brokers[1], sections)
    for _ in range(2):
        tailrace.run("run", copy, "--until-end")
    assert json_lines(tailrace.run("tail", "copy", *brokers, "--json").stdout) == [{"n": 3}]
    demo.stop()
