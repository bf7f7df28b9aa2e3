"""Pipelines, built a step at a time."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, Unpack

import pyarrow as pa

from . import _core
from ._errors import ConfigError, expected, whole_number
from ._keywords import (
    LookupKeys,
    Names,
    Path,
    PipelineKeys,
    Policy,
    SourceKeys,
    TableKeys,
    TopicKeys,
    quoted,
    spell,
    to_toml,
)
from ._operators import Caller, Failures, Instance, MapFunction, StatefulOperator
from ._report import Reporter
from ._results import Results, Summary
from ._running import Run
from ._testing import MOST_PARTITIONS, TestDriver

MOST_THREADS = 1024


@dataclass(frozen=True)
class _Section:
    """What a pipeline file would have as [KIND.NAME]."""

    kind: str
    name: str
    keys: str
    # Adds what no file can say.
    link: Callable[[_core.Recipe, Failures, str], None] | None


class Pipeline:
    """Sources, steps and sinks that run exactly once. Keywords are the pipeline file's keys."""

    __module__ = "tailrace"

    def __init__(self, name: str, **keys: Unpack[PipelineKeys]) -> None:
        if not isinstance(name, str):
            raise expected("name", "text", name)
        self._open(b"", name, keys)

    @classmethod
    def load(cls, path: Path, *, name: str | None = None, **keys: Unpack[PipelineKeys]) -> Self:
        """A pipeline file, to run or to add steps to. Keywords override its settings."""
        if not isinstance(path, str | os.PathLike):
            raise expected("path", "the path of a .toml file", path)
        pipeline = cls.__new__(cls)
        pipeline._open(os.fsencode(os.path.abspath(path)), name, keys)
        return pipeline

    def _open(self, file: bytes, name: str | None, keys: Mapping[str, object]) -> None:
        self._label = name or os.path.basename(os.fsdecode(file))
        self._file = file
        self._keys = to_toml({**keys, "name": name})
        self._sections: list[_Section] = []
        self._runs: list[Run] = []
        self._summary: Summary | None = None
        self._recipe(Failures()).check_keywords()

    def source(
        self, topic_or_name: str, /, *, name: str | None = None, **keys: Unpack[SourceKeys]
    ) -> "Stream":
        """Reads a topic. With `topic`, `topics` or `topic_pattern`, the argument is only a name."""
        if not isinstance(topic_or_name, str):
            raise expected("source", "a topic's name", topic_or_name)
        if not keys.keys() & {"topic", "topics", "topic_pattern"}:
            keys["topic"] = topic_or_name
        return Stream(self, self._add("source", name, topic_or_name, keys))

    def lookup(self, name: str, **keys: Unpack[LookupKeys]) -> None:
        """Adds a file, table or topic that queries may join to their streams."""
        self._add("lookup", name, "lookup", keys)

    def sql(self, query: str, *, name: str | None = None) -> "Stream":
        """A query over any of the pipeline's streams and look-up tables, by their names."""
        return Stream(self, self._add("view", name, "query", {"sql": query}))

    def stream(self, name: str) -> "Stream":
        """The source or view of this name, such as one of a loaded file."""
        if not isinstance(name, str):
            raise expected("name", "text", name)
        return Stream(self, name)

    def check(self) -> dict[str, pa.Schema | None]:
        """Raises every fault, or returns each stream's columns: None where only running tells."""
        failures = Failures()
        with failures.raising():
            return self._recipe(failures).check()

    def preview(self, inputs: Mapping[str, Path] | None = None, *, limit: int = 20) -> Results:
        """What the sinks would get from `limit` records of each source. Writes nothing.

        `inputs` gives, by source, a JSON Lines file to read in place of Kafka.
        """
        if not isinstance(inputs, Mapping | None):
            raise expected("inputs", "a dict of sources' names and paths", inputs)
        files = {str(name): os.path.abspath(path) for name, path in (inputs or {}).items()}
        whole_number("limit", limit, 1, 1_000_000)
        failures = Failures()
        with failures.raising():
            return Results(self._recipe(failures).preview(files, limit))

    def test_driver(self, *, partitions: Mapping[str, int] | None = None) -> TestDriver:
        """Runs the pipeline in memory. `partitions` says how many each topic has."""
        if not isinstance(partitions, Mapping | None):
            raise expected("partitions", "a dict of topics and numbers", partitions)
        counts = {
            str(topic): whole_number("partitions", count, 1, MOST_PARTITIONS)
            for topic, count in (partitions or {}).items()
        }
        failures = Failures()
        with failures.raising():
            return TestDriver(_core.Tester(self._recipe(failures), counts), failures)

    def run(
        self,
        *,
        until_end: bool = False,
        drain: bool = False,
        threads: int | None = None,
        memory_limit: str | int | None = None,
        http: str | int | None = None,
        http_credentials: Path | None = None,
        progress: bool | None = None,
    ) -> Summary:
        """Runs until the end that was asked for, `stop` or a failure, and waits out outages.

        Ctrl-C commits what has been read, and then raises KeyboardInterrupt.
        """
        for name, flag in (("until_end", until_end), ("drain", drain)):
            if not isinstance(flag, bool):
                raise expected(name, "True or False", flag)
        count = 0 if threads is None else whole_number("threads", threads, 1, MOST_THREADS)
        limit, address, users = (
            "" if setting is None else str(setting)
            for setting in (memory_limit, http, http_credentials)
        )
        failures = Failures()
        job = _core.Job(self._recipe(failures), until_end, drain, count, limit, address, users)
        run = Run(job, failures)
        self._runs.append(run)
        try:
            run.wait(Reporter(self._label, progress))
        finally:
            self._summary = summary = run.summary()
            self._runs.remove(run)
        return summary

    def stop(self) -> None:
        """From any thread or operator: makes a `run` that is under way commit and return."""
        for run in self._runs.copy():
            run.stop()

    @property
    def summary(self) -> Summary | None:
        """What the present run has committed so far, or the last one, however it ended."""
        runs = self._runs[-1:]
        return runs[0].summary() if runs else self._summary

    def __repr__(self) -> str:
        return f"<tailrace.Pipeline {self._label!r}>"

    def _add(
        self,
        kind: str,
        name: str | None,
        default: str,
        keys: Mapping[str, object],
        link: Callable[[_core.Recipe, Failures, str], None] | None = None,
    ) -> str:
        """Returns the section's name: `name`, or else `default`, numbered if that is taken."""
        taken = {
            section.name.lower()
            for section in self._sections
            if (section.kind == "sink") == (kind == "sink")
        }
        if name is None:
            names = (default, *(f"{default}_{number}" for number in range(2, len(taken) + 2)))
            name = next(each for each in names if each.lower() not in taken)
        elif not isinstance(name, str):
            raise expected("name", "text", name)
        elif name.lower() in taken:
            raise ConfigError(f"name: {name!r} is taken. Give another")
        self._sections.append(_Section(kind, name, spell(keys, f"{kind}.{name}"), link))
        try:
            self._recipe(Failures()).check_keywords()
        except BaseException:
            self._sections.pop()
            raise
        return name

    def _recipe(self, failures: Failures) -> _core.Recipe:
        lines = [f"{s.kind}.{quoted(s.name, 'name')} = {s.keys}" for s in self._sections]
        recipe = _core.Recipe("\n".join([self._keys, *lines]), self._file)
        for section in self._sections:
            if section.link:
                section.link(recipe, failures, section.name)
        return recipe


@dataclass(frozen=True)
class Stream:
    """The rows of a source or a step. Any number of steps and sinks may read one."""

    pipeline: Pipeline
    name: str
    """What queries, logs and rejects call it."""

    def sql(self, query: str, *, name: str | None = None) -> "Stream":
        """As `Pipeline.sql`, and the query may call this stream `self`."""

        def link(recipe: _core.Recipe, failures: Failures, node: str) -> None:
            recipe.add_query(node, self.name)

        return self._step(name, "query", {"sql": query}, link)

    def map_batches(
        self,
        function: MapFunction,
        *,
        name: str | None = None,
        columns: Names | None = None,
        unchanged: Names | None = None,
        on_bad_record: Policy | None = None,
        concurrent: bool = False,
    ) -> "Stream":
        """Calls `function` with each pyarrow.RecordBatch. It returns any number of rows.

        It may see a row twice, and its results must not depend on earlier batches.
        """
        if not callable(function):
            raise expected("map_batches", "a function that takes a pyarrow.RecordBatch", function)
        keys = to_toml(
            {
                "columns": columns,
                "unchanged": unchanged,
                "on_bad_record": on_bad_record,
                "concurrent": concurrent,
            }
        )

        def link(recipe: _core.Recipe, failures: Failures, node: str) -> None:
            caller = Caller(node, _core.blames_rows(keys), failures)
            recipe.add_map(node, self.name, keys, partial(caller.process, function, optional=False))

        return self._step(name, _name_of(function), {}, link)

    def map_stateful(
        self,
        factory: Callable[[], StatefulOperator],
        *,
        columns: Names,
        partition_by: Names | None = None,
        reads: Names | None = None,
        name: str | None = None,
        version: str | None = None,
        on_bad_record: Policy | None = None,
    ) -> "Stream":
        """Runs an operator whose snapshot commits with the offsets. `factory` is its class.

        Rows with equal values in `partition_by` meet in one instance. `columns` are its results'.
        """
        if not callable(factory):
            raise expected("map_stateful", "a class, or a function that makes operators", factory)
        keys = to_toml(
            {
                "columns": columns,
                "partition_by": partition_by,
                "reads": reads,
                "version": version,
                "on_bad_record": on_bad_record,
            }
        )

        def link(recipe: _core.Recipe, failures: Failures, node: str) -> None:
            caller = Caller(node, _core.blames_rows(keys), failures)
            recipe.add_stateful(node, self.name, keys, partial(Instance, caller, factory))

        return self._step(name, _name_of(factory), {}, link)

    def to_table(self, table: str, *, name: str | None = None, **keys: Unpack[TableKeys]) -> Self:
        """Writes the rows to a table of the pipeline's lake. Returns this stream."""
        return self._sink(name, "table", table, keys)

    def to_topic(self, topic: str, *, name: str | None = None, **keys: Unpack[TopicKeys]) -> Self:
        """Writes the rows to a topic. Returns this stream."""
        return self._sink(name, "topic", topic, keys)

    def _step(
        self,
        name: str | None,
        default: str,
        keys: Mapping[str, object],
        link: Callable[[_core.Recipe, Failures, str], None],
    ) -> "Stream":
        return Stream(self.pipeline, self.pipeline._add("view", name, default, keys, link))

    def _sink(self, name: str | None, kind: str, target: str, keys: Mapping[str, object]) -> Self:
        if not isinstance(target, str):
            raise expected(kind, "text", target)
        self.pipeline._add("sink", name, target, {"from": self.name, kind: target, **keys})
        return self


def _name_of(code: Any) -> str:
    name = getattr(getattr(code, "func", code), "__name__", type(code).__name__)
    return name if isinstance(name, str) and name.isidentifier() else "map"
