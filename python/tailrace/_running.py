"""A job on a thread of its own, so that the caller's can take signals, log and show progress."""

import atexit
import json
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from . import _core
from ._operators import Failures
from ._report import Reporter
from ._results import Summary

POLL_S = 0.1
# Longer than a stop waits for an outage to end.
EXIT_PATIENCE_S = 10


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Unless the program has its own plans for that signal."""
    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    if ours:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Run:
    def __init__(self, job: _core.Job, failures: Failures) -> None:
        self._job = job
        self._failures = failures
        self._ended = threading.Event()

    def stop(self) -> None:
        self._job.stop()

    def summary(self) -> Summary:
        return Summary._of(json.loads(self._job.summary()))

    def wait(self, report: Reporter) -> None:
        """Runs the job. Any exception in this thread stops it, and is raised once it has ended."""
        thread = threading.Thread(target=self._work, name="tailrace", daemon=True)
        with _exiting_on_sigterm():
            try:
                thread.start()
                self._watch(report)
            finally:
                self.stop()
                try:
                    if thread.ident is not None:
                        self._watch(report)
                except BaseException as again:
                    again.add_note("The run is still stopping, so its last commit may not be made.")
                    raise
                finally:
                    report.close()
                # A commit that fails matters more than the signal that asked for it.
                with self._failures.raising():
                    pass

    def _watch(self, report: Reporter) -> None:
        while not self._ended.wait(POLL_S):
            count, lag = self._job.progress()
            report(count, count + lag)

    def _work(self) -> None:
        _RUNNING.add(self)
        try:
            self._job.run()
        except Exception as error:
            self._failures.kept.append(error)
        finally:
            _RUNNING.discard(self)
            self._ended.set()


_RUNNING: set[Run] = set()


@atexit.register
def _stop_all() -> None:
    """Commits what daemon threads are running. It comes before the library closes."""
    runs = list(_RUNNING)
    for run in runs:
        run.stop()
    for run in runs:
        run._ended.wait(EXIT_PATIENCE_S)
