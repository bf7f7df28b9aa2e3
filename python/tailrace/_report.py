"""Logs and progress, which the library leaves for a Python thread to show."""

import atexit
import logging
import sys
import time
from contextlib import suppress

from . import _core

LOGGER = logging.getLogger("tailrace")

SHOW_AFTER_S = 1.0
REDRAW_EVERY_S = 0.2


def forward_logs() -> None:
    for level, line in _core.take_logs():
        LOGGER.log(level, "%s", line)


@atexit.register
def _close() -> None:
    _core.close()
    forward_logs()


def someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class Reporter:
    """Forwards logs, and keeps one line of progress on standard error once work has lasted."""

    def __init__(self, label: str, progress: bool | None, unit: str = "records") -> None:
        self._label = label
        self._unit = unit
        self._shows = someone_is_watching() if progress is None else progress
        self._started_s = time.monotonic()
        self._draw_at_s = self._started_s + (0 if progress else SHOW_AFTER_S)
        self._width = 0

    def __call__(self, count: int, total: int = 0, finished: bool = False) -> None:
        """`total` is 0 if it is not known."""
        for level, line in _core.take_logs():
            if LOGGER.isEnabledFor(level):
                self._draw("")
            LOGGER.log(level, "%s", line)
        now_s = time.monotonic()
        if finished:
            self._shows = False
            self._draw("")
        elif self._shows and now_s >= self._draw_at_s:
            self._draw_at_s = now_s + REDRAW_EVERY_S
            share = f" ({min(count / total, 1):.0%})" if total else ""
            rate = count / max(now_s - self._started_s, 1e-3)
            self._draw(f"{self._label}: {count:,} {self._unit}{share}, {rate:,.0f}/s")

    def close(self) -> None:
        self(0, finished=True)

    def _draw(self, line: str) -> None:
        if not line and not self._width:
            return
        # Spaces wipe the last line in a notebook too, where escape sequences do not.
        with suppress(OSError, ValueError):
            print(f"\r{line:{self._width}}", end="" if line else "\r", file=sys.stderr, flush=True)
        self._width = len(line)
