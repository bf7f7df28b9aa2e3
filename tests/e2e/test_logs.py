"""The log on standard error: its two formats, its levels, and what cannot get into it."""

import json
import os
import pty
import re
import select
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from cli_support import filled_topic, json_lines

from testbed.program import BUILD

HOSTILE = 'a\x1b[2J\x9b\n2020-01-01 error: forged\u2028\u202e"\\'
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e]")


@pytest.fixture
def ingest(kafka, lake):
    """The arguments for a run that rejects a record, and names its hostile field."""
    topic = filled_topic(kafka, [{"n": 1}, {HOSTILE: 1, HOSTILE.upper(): 2}])
    return ["ingest", topic, *kafka.args, *lake.args, "--until-end", "--name", topic]


def test_text_lines_have_a_time_a_level_and_a_source(tailrace, ingest):
    log = tailrace.run(*ingest, env={"TZ": "XXX-9"}).stderr

    assert not CONTROLS.search(log)
    lines = [re.fullmatch(r"(\S+Z) (info|warning): (.*)", line) for line in log.splitlines()]
    assert all(lines), log
    line = next(line for line in lines if "setting aside" in line[3])
    assert abs(datetime.fromisoformat(line[1]) - datetime.now(UTC)) < timedelta(hours=1)
    assert line[3].startswith(f"[{ingest[1]}/tables] ")
    assert "forged" in line[3].lower()


def test_json_lines_parse_and_include_librdkafkas(tailrace, ingest):
    secret = ["-X", "sasl.password=planted-secret"]
    log = tailrace.run(*ingest, "--log-format", "json", "-X", "debug=cgrp,conf", *secret).stderr

    assert "planted-secret" not in log
    lines = json_lines(log)
    assert all(datetime.fromisoformat(line["time"]) for line in lines)
    assert not any(CONTROLS.search(line["message"]) for line in lines)
    line = next(line for line in lines if "setting aside" in line["message"])
    assert (line["level"], line["source"]) == ("warning", f"{ingest[1]}/tables")
    assert any(line["message"].startswith("librdkafka JOIN") for line in lines)


def test_a_level_hides_what_is_below_it_but_never_the_last_error(tailrace, ingest):
    assert tailrace.run(*ingest, "--log-level", "ERROR").stderr == ""
    failed = tailrace.run("run", "missing.toml", "--log-format=json", exit_code=2)
    line = json.loads(failed.stderr)
    assert line["level"] == "error" and "missing.toml" in line["message"]
    for flag, words in (("--log-level", "Give debug, info"), ("--log-format", "Give text or json")):
        assert words in tailrace.run("run", "x.toml", flag, "loud", exit_code=2).stderr


def test_a_terminal_gets_no_control_character_of_a_records(ingest):
    ours, theirs = pty.openpty()
    command = [BUILD / "tailrace", *ingest]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        shown = b""
        try:
            while select.select([ours], [], [], 180)[0]:
                shown += os.read(ours, 65536)
        except OSError:  # It has closed the terminal.
            process.wait(180)
        finally:
            process.kill()
            os.close(ours)

    assert process.returncode == 0
    text = re.sub(r"\r|\x1b\[(K|\?7[lh])", "", shown.decode())
    assert "warning: setting aside" in text and "forged" in text.lower()
    assert not CONTROLS.search(text)
