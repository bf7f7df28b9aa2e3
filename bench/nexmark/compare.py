"""Runs each query on both sides in turn, exactly once, and checks what each wrote."""

import contextlib
import json
import math
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean

from bench.filter_job import COMMIT_EVERY_MS, OURS, Run, new_run
from bench.job import TAILRACE
from bench.measure import Cost, whole_process
from bench.nexmark.events import events_of
from bench.nexmark.flink import Flink, script, started_flink
from bench.nexmark.queries import Query, Truth
from bench.report import table
from bench.topics import load_json
from testbed.kafka import Kafka
from testbed.waiting import wait_until

# Bids are 92% of the events, so a query that reads none gets this many times as many.
MORE_WITHOUT_BIDS = 8


class Comparison:
    """One query with its input on the broker."""

    def __init__(self, kafka: Kafka, truth: Truth, name: str, events: int, seed: int) -> None:
        self._kafka = kafka
        self._query = query = Query(name)
        events *= 1 if "bid" in query.sources else MORE_WITHOUT_BIDS
        inputs = {kind: events_of(kind, events, seed) for kind in query.sources}
        self._topics = {kind: load_json(kafka, source) for kind, source in inputs.items()}
        self._want = query.answer(truth, inputs)
        self.records = sum(source.records for source in inputs.values())

    def ours(self, directory: Path) -> Cost:
        def side(run: Run, pipeline: Path) -> Cost:
            client = ", ".join(f"{json.dumps(k)} = {json.dumps(v)}" for k, v in OURS.items())
            tuning = f'commit_every = "{COMMIT_EVERY_MS}ms"\n[kafka]\nclient = {{ {client} }}'
            pipeline.write_text(pipeline.read_text().replace("[kafka]", tuning))
            return whole_process(
                [TAILRACE, "run", pipeline, "--drain"], run.directory, self.records
            )

        return self._checked(side, directory)

    def theirs(self, flink: Flink, directory: Path) -> Cost:
        def side(run: Run, pipeline: Path) -> Cost:
            path = pipeline.with_suffix(".sql")
            address = self._kafka.address
            path.write_text(script(self._query, address, self._topics, run.name, self._want))
            return flink.run(path, self.records)

        return self._checked(side, directory)

    def _checked(self, side: Callable[[Run, Path], Cost], parent: Path) -> Cost:
        kafka = self._kafka
        with (
            tempfile.TemporaryDirectory(dir=parent) as folder,
            new_run(kafka, "", Path(folder)) as run,
        ):
            cost = side(
                run, self._query.write(run.directory, kafka.address, self._topics, run.name)
            )
            wait_until(lambda: kafka.is_settled(run.name), "the last transaction's markers")
            self._query.check(kafka, run.name, self._want, run.directory)
        return cost


def nexmark_table(
    kafka: Kafka, names: Sequence[str], words: Sequence[str], events: int, seed: int, folder: Path
) -> str:
    """A side runs if its name has one of `words`."""

    def wanted(side: str) -> bool:
        return any(word.lower() in side for word in words)

    rows = [["Query", "Records", "Tailrace ns", "Flink ns", "Ratio", "Tailrace MiB", "Flink MiB"]]
    ratios = []
    truth = Truth()
    with contextlib.ExitStack() as stack:
        flink = stack.enter_context(started_flink(folder)) if wanted("flink") else None
        for name in names:
            comparison = Comparison(kafka, truth, name, events, seed)
            if flink and name == names[0]:
                comparison.theirs(flink, folder)  # Warms the JVM up.
            ours = comparison.ours(folder) if wanted("tailrace") else _NOT_RUN
            theirs = comparison.theirs(flink, folder) if flink else _NOT_RUN
            ratios.append(ours.records_per_cpu_s / theirs.records_per_cpu_s)
            times = (f"{1e9 / cost.records_per_cpu_s:,.0f}" for cost in (ours, theirs))
            peaks = (f"{cost.peak_mib:,.0f}" for cost in (ours, theirs))
            rows.append([name, f"{comparison.records:,}", *times, f"{ratios[-1]:.1f}x", *peaks])
            print(*rows[-1], sep="\t", file=sys.stderr)
    rows.append(["Geometric mean", "", "", "", f"{geometric_mean(ratios):.1f}x", "", ""])
    return table(rows, text_columns=1)


_NOT_RUN = Cost(math.nan, math.nan, math.nan)
