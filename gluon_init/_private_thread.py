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
from typing import Callable, Generic, TypeVar

import mxnet as mx

from . import _undo

T = TypeVar("T")

_POLL_SECONDS = 0.001
# By process, since a forked child has none of its parent's threads.
_idle: dict[int, list[PrivateThread]] = defaultdict(list)


def run(job: Callable[[], T]) -> T:
    """Return what the job returns or raise what it raises. It is never left running."""
    return borrow(lambda thread: thread.run(job))


def borrow(job: Callable[[PrivateThread], T]) -> T:
    """Give a job a thread that nobody else uses meanwhile."""
    idle = _idle[os.getpid()]
    try:
        thread = idle.pop()
    except IndexError:
        thread = PrivateThread()
    try:
        return job(thread)
    finally:
        idle.append(thread)


class PrivateThread:
    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="gluon_init", daemon=True).start()

    def run(self, job: Callable[[], T]) -> T:
        task = _Task(job)
        # Inside ``mx.engine.bulk`` a thread holds operators back, and the job would overtake them.
        mx.engine.set_bulk_size(mx.engine.set_bulk_size(0))

        def hand_over() -> None:
            self._inbox.put(task.run)
            task.done.acquire()

        _undo.undone_on_error(hand_over, task.abandon)
        if task.error is not None:
            raise task.error
        return task.result

    def _serve(self) -> None:
        while True:
            self._inbox.get()()


class _Task(Generic[T]):
    result: T

    def __init__(self, job: Callable[[], T]) -> None:
        self._job = job
        self._running = self._abandoned = False
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def run(self) -> None:
        # Each side sets its own flag before it reads the other's, so one of them always notices.
        self._running = True
        try:
            if not self._abandoned:
                self.result = self._job()
        except BaseException as error:
            self.error = error
        self._running = False
        self.done.release()

    def abandon(self) -> None:
        """Stop the job from starting, or wait for its end. This can be interrupted and repeated."""
        self._abandoned = True
        while self._running:
            time.sleep(_POLL_SECONDS)


# Python 3.12 starts no thread once the main one has ended, so one must be waiting by then.
if sys.version_info >= (3, 12):
    with contextlib.suppress(RuntimeError):  # that time has come already
        _idle[os.getpid()].append(PrivateThread())
