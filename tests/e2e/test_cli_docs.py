"""Runs the examples in the manual's pages on the verbs and the pipeline file."""

import os
import re
from pathlib import Path

from testbed.kafka import Kafka
from testbed.program import BUILD, ROOT

# A block is a file if the line before it ends with the file's name.
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def pattern_of(shown: str) -> str:
    """`...` stands for anything. Output that a page leaves out is not compared."""
    shown = re.sub(r"\b[1-9]\d* commits?\b", "... commit...", shown)  # That depends on timing.
    return ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown or "...")))


def test_the_examples_print_what_they_show(own_broker, registry, program, tmp_path):
    # A broker of its own lets the pages use plain names for topics.
    kafka = Kafka(own_broker.address)
    shell = program(Path("/bin/bash"))
    env = {"PATH": f"{BUILD}:{os.environ['PATH']}"}
    for page in [
        "cli.md",
        "pipeline-file.md",
        "registry.md",
        "json.md",
        "connect.md",
        "time.md",
        "joins.md",
        "state.md",
        "upserts.md",
        "rejects.md",
        "debezium.md",
        "recipes.md",
        "../README.md",
    ]:
        text = (ROOT / "docs" / page).read_text().replace("localhost:9092", own_broker.address)
        text = text.replace("http://localhost:8081", registry.url)
        for file, language, body in BLOCK.findall(text):
            if file:
                (tmp_path / file).write_text(body)
                continue
            if language == "sh" and page == "../README.md":
                continue  # The make targets that run this test.
            if language == "sql" and page == "time.md":
                continue  # test_windows.py runs these.
            assert language == "console", f"{page} has an example that is not run: {body}"
            for command, shown in COMMAND.findall(body):
                printed = shell.run("-o", "pipefail", "-c", command, env=env).stdout
                assert re.fullmatch(pattern_of(shown), printed, re.DOTALL), command
                if "tailrace run" in command:
                    kafka.settle(*kafka.topics())  # People type more slowly than commits show.
    assert len(shell.processes) > 10
