"""Run a job on another thread and wait for it, even at exit and through Ctrl-C.

``concurrent.futures`` refuses work once the main thread has ended, and an interrupted wait for
one of its futures leaves the job running.
"""

from __future__ import annotations

import contextlib
import os
import queue
import sys
import threading
import time
from collections import defaultdict
from typing import Any, Callable, Generic, TypeVar

from . import _undo

T = TypeVar("T")

_POLL_SECONDS = 0.001
_this_thread = threading.local()
# By process, since a forked child has none of its parent's threads.
_idle: dict[int, list[queue.SimpleQueue[_Task[Any]]]] = defaultdict(list)


def run(job: Callable[[], T]) -> T:
    """Return what the job returns or raise what it raises. It is never left running."""
    task = _Task(job)

    def hand_over() -> None:
        try:
            inbox = _idle[os.getpid()].pop()
        except IndexError:
            inbox = _new_thread()
        inbox.put(task)
        task.done.acquire()

    _undo.undone_on_error(hand_over, task.abandon)
    if task.error is not None:
        raise task.error
    return task.result


def stop_if_abandoned() -> None:
    """A long job calls this now and then, so that Ctrl-C need not wait for its end."""
    task = getattr(_this_thread, "task", None)
    if task and task.abandoned:
        raise KeyboardInterrupt


class _Task(Generic[T]):
    result: T

    def __init__(self, job: Callable[[], T]) -> None:
        self._job = job
        self._running = self.abandoned = False
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def run(self) -> None:
        # Each side sets its own flag before it reads the other's, so one of them always notices.
        self._running = True
        _this_thread.task = self
        try:
            if not self.abandoned:
                self.result = self._job()
        except BaseException as error:
            self.error = error
        _this_thread.task = None
        self._running = False

    def abandon(self) -> None:
        """Stop the job from starting, or wait for its end. This can be interrupted and repeated."""
        self.abandoned = True
        while self._running:
            time.sleep(_POLL_SECONDS)


def _new_thread() -> queue.SimpleQueue[_Task[Any]]:
    inbox: queue.SimpleQueue[_Task[Any]] = queue.SimpleQueue()

    def serve(task: _Task[Any]) -> None:
        task.run()
        _idle[os.getpid()].append(inbox)
        task.done.release()

    def serve_forever() -> None:
        while True:
            serve(inbox.get())

    threading.Thread(target=serve_forever, name="gluon_init", daemon=True).start()
    return inbox


# Python 3.12 starts no thread once the main one has ended, so one must be waiting by then.
if sys.version_info >= (3, 12):
    with contextlib.suppress(RuntimeError):  # that time has come already
        _idle[os.getpid()].append(_new_thread())
