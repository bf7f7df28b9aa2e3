"""For the tests of the Python package."""

import sys
import textwrap
from pathlib import Path

from testbed.program import BUILD, ROOT

PYTHON = Path(sys.executable)
ENV = {"PYTHONPATH": f"{BUILD / 'python'}:{ROOT}", "PYTHONUNBUFFERED": "1"}


def start_script(program, text, *args):
    """Starts Python on `text`, with the package imported."""
    script = "import sys, tailrace\n" + textwrap.dedent(text)
    return program(PYTHON).start("-X", "faulthandler", "-c", script, *args, env=ENV)


def filled(kafka, records, partitions=1):
    topic = kafka.create_topic(partitions=partitions)
    kafka.produce(topic, records)
    return topic
