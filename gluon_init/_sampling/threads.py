"""Share jobs among threads that have all stopped working by the time the call ends."""

from __future__ import annotations

import _thread
import os
import threading
from collections import deque
from contextlib import suppress
from typing import Callable, Sequence

from .._undo import always_undone

_MAX_THREADS = 4  # each holds up to 7 MiB


def share_out(job: Callable[[int], None], items: Sequence[int]) -> None:
    """Run the job on each item. After an error or Ctrl-C, the items not yet begun are dropped.

    The threads are bare ones with a lock each. Ctrl-C during ``Thread.join`` can mark a running
    thread as finished, and an executor refuses work once the main thread has ended.
    """
    if len(items) == 1:
        job(items[0])
        return
    pending = deque(items)
    errors: list[BaseException] = []
    threads = min(len(items), os.cpu_count() or 1, _MAX_THREADS)
    helper_locks = [threading.Lock() for _ in range(threads - 1)]

    def work() -> None:
        while True:
            try:
                item = pending.popleft()
            except IndexError:
                return
            job(item)

    def help_out(busy: threading.Lock) -> None:
        with busy:
            try:
                work()
            except BaseException as error:
                errors.append(error)
                pending.clear()

    def start_and_work() -> None:
        # Python 3.12 starts no thread while it shuts down. The caller then does everything.
        with suppress(RuntimeError):
            for busy in helper_locks:
                _thread.start_new_thread(help_out, (busy,))
        work()

    def stop() -> None:
        pending.clear()
        for busy in helper_locks:
            with busy:
                pass

    always_undone(start_and_work, stop)
    if errors:
        raise errors[0]
