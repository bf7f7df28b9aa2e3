"""What the tests of the verbs share."""

import json
import re
from pathlib import Path

from testbed.kafka import unique_name


class Pipeline:
    """A pipeline file with a unique name. `sections` follow [kafka] and, if given, [lake]."""

    def __init__(self, folder: Path, brokers: str, sections: str, lake=None, top: str = ""):
        self.name = unique_name("p")
        self.path = folder / f"{self.name}.toml"
        text = f'name = "{self.name}"\n{top}\n[kafka]\nbrokers = "{brokers}"\n'
        if lake:
            text += lake.toml
        self.path.write_text(text + sections)

    def add_client(self, properties) -> None:
        pairs = ", ".join(f'"{name}" = "{value}"' for name, value in properties.items())
        text = self.path.read_text()
        self.path.write_text(text.replace("[kafka]\n", f"[kafka]\nclient = {{ {pairs} }}\n"))

    def __str__(self) -> str:
        return str(self.path)


def filled_topic(kafka, records, **options) -> str:
    topic = kafka.create_topic(**options)
    kafka.produce(topic, records)
    return topic


def dead_letter_of(record) -> tuple[str, str, int, int, bytes]:
    """Returns the reason, topic, partition, offset and value of a record of a rejects topic."""
    headers = {name: value.decode() for name, value in record.headers}
    topic, *place = (headers[f"krabka.source.{part}"] for part in ("topic", "partition", "offset"))
    return headers["krabka.error.class"], topic, *map(int, place), record.value


def json_lines(text: str) -> list:
    return [json.loads(line) for line in text.split("\n") if line]


def counts(process) -> tuple[int, int, int]:
    """Returns records in, rows out and rejected, from the output of `--json`."""
    summary = json.loads(process.stdout)
    return summary["records_in"], summary["rows_out"], summary["rejected"]


def least_limit(tailrace, *command, more_mib=8) -> str:
    """The flag with the limit that a refusal asks for. The next start may take a little more."""
    refusal = tailrace.run(*command, "--memory-limit", "64MiB", exit_code=2).stderr
    assert "the memory limit of 64 MiB is too small" in refusal
    least_mib = int(re.findall(r"Raise --memory-limit to (\d+)MiB", refusal)[0])
    return f"--memory-limit={least_mib + more_mib}MiB"
