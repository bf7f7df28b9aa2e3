"""Kafka topics as Arrow streams, and pipelines that run exactly once."""

from . import _core

__version__ = _core.VERSION
