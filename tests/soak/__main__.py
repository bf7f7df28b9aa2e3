"""Runs the soak test. Exits 1 unless the results are exact and memory is level."""

import argparse
import contextlib
import itertools
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from testbed.cluster import Cluster
from testbed.kafka import Kafka
from testbed.lake import Lake
from testbed.postgres import Postgres
from testbed.program import BUILD, Program
from testbed.s3 import S3
from testbed.waiting import repeating, wait_until
from tests.soak.copies import Copies
from tests.soak.faults import Faults
from tests.soak.jobs import JOBS
from tests.soak.load import TICK_S, Load
from tests.soak.truth import Truth, written

# The first fifth is for warming up. The last may be this much above the second.
LEVEL = 1.1
# A shorter run is still warming up in its second fifth.
LEAST_MINUTES_FOR_MEMORY = 10


def differences(what: str, want: Counter, got: Counter) -> list[str]:
    problems = [] if want else [f"{what}: DuckDB has none, so nothing was tested"]
    for kind, rows in (("missing", want - got), ("unexpected", got - want)):
        if rows:
            problems.append(
                f"{what}: {rows.total():,} {kind}, such as {list(itertools.islice(rows, 5))}"
            )
    return problems


def judge(copies: Copies, truth: Truth, kafka: Kafka, lake: Lake, minutes: float) -> list[str]:
    """Prints the job's line of the report, and returns what is wrong."""
    name = copies.job.name
    want_results, want_rejects = truth.of(copies.job)
    results, rejects = written(copies.job, copies.pipeline.name, kafka, lake)
    problems = differences(f"results of {name}", want_results, results)
    problems += differences(f"rejects of {name}", want_rejects, rejects)
    memory = copies.memory_by_fifths()
    print(
        f"| {name} | {results.total():,} | {rejects.total():,} | {'NO' if problems else 'yes'} "
        f"| {copies.most_behind_s:.0f} s | {', '.join(f'{mib:.0f}' for mib in memory)} |"
    )
    if minutes >= LEAST_MINUTES_FOR_MEMORY and memory[-1] > LEVEL * memory[1]:
        problems.append(f"memory of {name}: grew from {memory[1]:.0f} to {memory[-1]:.0f} MiB")
    return problems


def drain(jobs: list[Copies], kafka: Kafka, load: Load):
    """The copies must catch up by themselves. Then a third closes the last windows."""

    def caught_up():
        for copies in jobs:
            copies.check_alive()
        return not any(copies.seconds_behind(kafka, load) for copies in jobs)

    wait_until(caught_up, "every job to catch up", interval=2)
    for draining in [copies.start("--drain") for copies in jobs]:
        draining.wait()
    for copies in jobs:
        copies.check_alive()
        copies.survivor.stop()
        copies.victim.stop()


def soak(folder: Path, binary: Path, minutes: float, seed: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        s3 = stack.enter_context(S3(folder / "s3"))
        postgres = stack.enter_context(Postgres(folder / "postgres"))
        cluster = stack.enter_context(Cluster(folder / "brokers"))
        kafka, lake = Kafka(cluster.address), Lake(folder / "lake", postgres, s3.wait())
        load = Load(kafka, seed, 60 * minutes)
        jobs = [
            Copies(
                job,
                job.write(folder, kafka.address, lake),
                stack.enter_context(Program(binary, folder, logs=folder / job.name)),
            )
            for job in JOBS
        ]
        faults = Faults(seed, jobs, cluster, postgres, s3)
        with (
            repeating(lambda: [copies.note_memory() for copies in jobs], every_s=1),
            repeating(lambda: [copies.seconds_behind(kafka, load) for copies in jobs], every_s=5),
            repeating(load.send_what_is_due, every_s=TICK_S),
        ):
            faults.run(60 * minutes)
        records = load.finish()
        drain(jobs, kafka, load)

        print(f"\n{len(records):,} records in {minutes:g} minutes, from seed {seed}")
        print(", ".join(f"{fault}: {count}" for fault, count in sorted(faults.counts.items())))
        print("\n| Job | Results | Rejects | Exact | Most behind | Resident MiB, by fifths |")
        print("|---|---|---|---|---|---|")
        truth = Truth(records)
        return [problem for each in jobs for problem in judge(each, truth, kafka, lake, minutes)]


def main():
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="of load and faults")
    parser.add_argument("--seed", type=int, default=1, help="of the records and the faults")
    parser.add_argument("--binary", type=Path, default=BUILD / "tailrace", help="to test")
    parser.add_argument("--keep", action="store_true", help="the logs of a run that passes")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    folder = Path(tempfile.mkdtemp(prefix="tailrace-soak-"))
    print(f"Logs and data are in {folder}, which a run that fails leaves behind.", flush=True)
    if problems := soak(folder, args.binary.resolve(), args.minutes, args.seed):
        sys.exit("\n".join(["", *problems]))
    if not args.keep:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
