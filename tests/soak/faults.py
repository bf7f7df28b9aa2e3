"""What goes wrong, and when. Processes and services fail side by side, so faults overlap."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from testbed.cluster import Cluster
from testbed.postgres import Postgres
from testbed.s3 import S3
from tests.soak.copies import Copies


class Faults:
    """The seed fixes their order and lengths. Each is mended before the next of its kind."""

    def __init__(self, seed: int, jobs: list[Copies], cluster: Cluster, postgres: Postgres, s3: S3):
        self.counts = Counter()
        self._seed, self._jobs = seed, jobs
        self._cluster, self._postgres, self._s3 = cluster, postgres, s3
        self._over = threading.Event()
        self._began = time.monotonic()

    def run(self, seconds: float):
        """Returns after that long, once everything is running again."""
        kinds = {
            "processes": ([self._kill, self._kill, self._stop, self._freeze, self._freeze], 8),
            "services": (
                [*[self._kill_broker] * 3, self._stop_broker, self._kill_postgres, self._kill_s3],
                25,
            ),
        }
        with ThreadPoolExecutor(len(kinds)) as threads:
            running = [threads.submit(self._inflict, name, *kind) for name, kind in kinds.items()]
            try:
                self._over.wait(seconds)
            finally:
                self._over.set()
        for thread in running:
            thread.result()

    def _inflict(self, name, faults, mean_pause_s):
        rng = random.Random(f"{name} {self._seed}")
        try:
            while True:
                for fault in rng.sample(faults, len(faults)):
                    if self._over.wait(rng.uniform(0, 2 * mean_pause_s)):
                        return
                    fault(rng)
        finally:
            self._over.set()

    def _note(self, fault, subject=""):
        self.counts[fault] += 1
        minutes, seconds = divmod(round(time.monotonic() - self._began), 60)
        print(f"{time.strftime('%T')}  {minutes:3}:{seconds:02}  {fault} {subject}", flush=True)

    def _choose_job(self, rng, fault):
        for copies in self._jobs:
            copies.check_alive()
        copies = rng.choice(self._jobs)
        self._note(fault, copies.job.name)
        return copies

    def _kill(self, rng):
        copies = self._choose_job(rng, "copy killed")
        copies.victim.kill()
        self._replace_victim(rng, copies)

    def _stop(self, rng):
        copies = self._choose_job(rng, "copy stopped")
        copies.victim.stop()
        self._replace_victim(rng, copies)

    def _replace_victim(self, rng, copies):
        self._over.wait(rng.uniform(0, 4))
        copies.victim = copies.start()

    def _freeze(self, rng):
        copies = self._choose_job(rng, "copy frozen")
        process = rng.choice([copies.survivor, copies.victim])
        process.freeze()
        self._over.wait(rng.uniform(2, 20))  # To either side of the 10 s of a session.
        process.thaw()

    def _kill_broker(self, rng):
        self._take_down_broker(rng, "broker killed", lambda broker: broker.kill())

    def _stop_broker(self, rng):
        self._take_down_broker(rng, "broker stopped", lambda broker: broker.stop())

    def _take_down_broker(self, rng, fault, end):
        broker = rng.choice(self._cluster.brokers)
        self._note(fault, broker.address)
        end(broker)
        self._over.wait(rng.uniform(0, 20))
        broker.start()
        # This also fails if Tailrace has made a topic with fewer replicas than the default.
        self._cluster.wait_until_in_sync()

    def _kill_postgres(self, rng):
        self._note("PostgreSQL killed")
        self._postgres.kill()
        self._over.wait(rng.uniform(0, 15))
        self._postgres.start()

    def _kill_s3(self, rng):
        self._note("S3 killed")
        self._s3.kill()
        self._over.wait(rng.uniform(0, 15))
        self._s3.start()
        self._s3.wait()
