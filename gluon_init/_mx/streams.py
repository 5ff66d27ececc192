"""MXNet's random streams. Each Python thread has its own, and each starts from seed 0."""

from __future__ import annotations

import functools
import itertools
import threading
from typing import Callable, TypeVar

import mxnet as mx

from .. import _private_thread, _undo
from .._private_thread import PrivateThread
from . import arrays
from .protocols import Context

T = TypeVar("T")

_GENERATORS, _SEED_FACTOR, _SEED_RANGE = 1024, 127, 2**32
_KEY_WORDS, _KEY_WORD_LIMIT = 4, 2**31 - 1
_KEYS_PER_DRAW = 64 // _KEY_WORDS  # MXNet takes up to 64 values from its first generator alone

_this_thread = threading.local()
# Far from the seeds that people type.
_thread_seeds = itertools.count(0x5EED0000)


def draw_key() -> list[int]:
    """Draw 124 bits from the stream that ``mx.random.seed`` controls in this thread."""
    _seed_if_unseeded_thread()
    # A net draws a key for each weight, so the array is reused and read in place.
    if not hasattr(_this_thread, "words"):
        words = mx.nd.empty(_KEY_WORDS, mx.cpu(), "int32")
        _this_thread.words = words, arrays.memory_of(words)
    words, view = _this_thread.words
    mx.nd._internal._random_randint(0, _KEY_WORD_LIMIT, out=words).wait_to_read()
    key: list[int] = view.tolist()
    return key


def draw_keys(count: int) -> list[list[int]]:
    """What as many calls of ``draw_key`` give, with fewer waits for MXNet's engine."""
    _seed_if_unseeded_thread()
    sizes = (min(_KEYS_PER_DRAW, count - done) for done in range(0, count, _KEYS_PER_DRAW))
    draws = [mx.nd.random.randint(0, _KEY_WORD_LIMIT, (n, _KEY_WORDS), ctx=mx.cpu()) for n in sizes]
    return [key for draw in draws for key in draw.asnumpy().tolist()]


def _seed_if_unseeded_thread() -> None:
    if threading.current_thread() is not threading.main_thread() and not vars(_this_thread):
        _this_thread.checked = True
        # Unseeded threads would all draw the same weights. Shuffling has a generator of its
        # own, so this notices them even after they have drawn other random numbers.
        if _shuffled() == _unseeded_shuffle():
            mx.random.seed(next(_thread_seeds), mx.cpu())


def run_seeded(seed: int, job: Callable[[], T]) -> T:
    """Run a job under ``mx.random.seed(seed)``, leaving the caller's stream as it is."""
    return _private_thread.borrow(lambda thread: PrivateStream(thread, seed, mx.cpu()).run(job))


def with_private_stream(seed: int, job: Callable[[PrivateStream], T]) -> T:
    """Run a job here that sends this thread's draws, on any device, to a private stream."""

    def lend(thread: PrivateThread) -> T:
        # What is known of this thread's own stream does not hold for that one.
        vars(_this_thread).clear()
        _this_thread.checked = True
        return job(PrivateStream(thread, seed, "all"))

    return _undo.always_undone(lambda: _private_thread.borrow(lend), _undo.snapshot([_this_thread]))


class PrivateStream:
    """The stream of a private thread, from a seed on."""

    def __init__(self, thread: PrivateThread, seed: int, ctx: Context | str) -> None:
        self._thread, self._ctx = thread, ctx
        self._seed: int | None = seed  # until the first job, as seeding takes a millisecond

    def run(self, job: Callable[[], T]) -> T:
        """Run a job on that thread, in the caller's array mode."""
        np_shape, np_array = mx.util.is_np_shape(), mx.util.is_np_array()

        def in_that_mode() -> T:
            _this_thread.checked = True
            if self._seed is not None:
                mx.random.seed(self._seed, self._ctx)
                self._seed = None
            with mx.util.np_shape(np_shape), mx.util.np_array(np_array):
                return job()

        return self._thread.run(in_that_mode)


class DistinctSeeds:
    """Hands out seeds whose streams share no values.

    MXNet draws an array from 1,024 generators, and seeds generator i with 127·seed + i modulo
    2³². Two seeds whose windows of 1,024 overlap therefore give partly the same values.
    """

    def __init__(self) -> None:
        self._starts: dict[int, int] = {}  # at most one window starts in each span of 1,024

    def claim(self, seed: int) -> int:
        """This seed, or the next one that is clear of all that were claimed before."""
        while True:
            start = seed * _SEED_FACTOR % _SEED_RANGE
            span = start // _GENERATORS
            spans = [(span + step) % (_SEED_RANGE // _GENERATORS) for step in (-1, 0, 1)]
            gaps = [(start - self._starts[s]) % _SEED_RANGE for s in spans if s in self._starts]
            if all(_GENERATORS <= gap <= _SEED_RANGE - _GENERATORS for gap in gaps):
                self._starts[span] = start
                return seed
            seed = (seed + 1) % 2**31


def _shuffled() -> bytes:
    return bytes(mx.nd.random.shuffle(mx.nd.arange(20, ctx=mx.cpu())).asnumpy())


@functools.lru_cache(maxsize=None)
def _unseeded_shuffle() -> bytes:
    return run_seeded(0, _shuffled)
