"""The two processes of a job, and what is seen of them."""

import statistics

from testbed.kafka import Kafka
from testbed.program import Program
from tests.e2e.cli_support import Pipeline
from tests.soak.jobs import Job
from tests.soak.load import Load


class Copies:
    """The `survivor` is at worst frozen, so that its memory shows the whole run."""

    def __init__(self, job: Job, pipeline: Pipeline, tailrace: Program):
        self.job, self.pipeline, self._tailrace = job, pipeline, tailrace
        self.survivor, self.victim = self.start(), self.start()
        self.most_behind_s = 0.0
        self._resident_mib: list[float] = []

    def start(self, *flags):
        return self._tailrace.start("run", self.pipeline, "--threads", 2, *flags)

    def check_alive(self):
        for process in (self.survivor, self.victim):
            if process.returncode is not None:
                raise AssertionError(f"{self.job.name} exited by itself: {process}")

    def seconds_behind(self, kafka: Kafka, load: Load) -> float:
        """Returns the age of the oldest record that has not been committed."""
        behind_s = max(
            load.seconds_behind(topic, kafka.group_offsets(self.pipeline.name, topic))
            for topic in self.job.sources
        )
        self.most_behind_s = max(self.most_behind_s, behind_s)
        return behind_s

    def note_memory(self):
        if self.survivor.returncode is None:
            self._resident_mib.append(int(self.survivor.status("VmRSS")) / 1024)

    def memory_by_fifths(self) -> list[float]:
        """Returns the survivor's mean resident MiB in each fifth of the run."""
        samples, count = self._resident_mib, len(self._resident_mib)
        return [statistics.mean(samples[n * count // 5 : (n + 1) * count // 5]) for n in range(5)]
