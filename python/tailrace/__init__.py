"""Kafka topics as Arrow streams, and pipelines that run exactly once. See docs/python.md."""

from . import _core
from ._errors import BadRecordError, ConfigError, Error, UnavailableError
from ._operators import StatefulOperator
from ._pipeline import Pipeline, Stream
from ._results import Record, Reject, Results, Summary
from ._testing import TestDriver
from ._topics import TopicStream, read, write

__version__ = _core.VERSION

__all__ = [
    "BadRecordError",
    "ConfigError",
    "Error",
    "Pipeline",
    "Record",
    "Reject",
    "Results",
    "StatefulOperator",
    "Stream",
    "Summary",
    "TestDriver",
    "TopicStream",
    "UnavailableError",
    "read",
    "write",
]
