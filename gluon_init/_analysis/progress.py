"""A counter for long runs. It shows on a terminal or in a notebook, and never in a log file."""

from __future__ import annotations

import sys
import time

_SECONDS_BEFORE_SHOWING = 2.0
_SECONDS_BETWEEN_UPDATES = 0.2


class Progress:
    def __init__(self, label: str) -> None:
        self._label = label
        self._next_update = time.monotonic() + _SECONDS_BEFORE_SHOWING
        self._width = 0

    def show(self, done: int, total: int) -> None:
        is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        if time.monotonic() >= self._next_update and (is_notebook or sys.stderr.isatty()):
            self._next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES
            line = f"{self._label}: layer {done} of {total}"
            self._width = len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)
