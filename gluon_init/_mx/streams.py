"""MXNet's random streams. Each Python thread has its own, and each starts from seed 0."""

from __future__ import annotations

import functools
import itertools
import threading
from typing import Callable, TypeVar

import mxnet as mx

from .. import _private_thread

T = TypeVar("T")

_GENERATORS, _SEED_FACTOR, _SEED_RANGE = 1024, 127, 2**32
_KEY_WORDS = 4
_KEYS_PER_DRAW = 64 // _KEY_WORDS  # MXNet takes up to 64 values from its first generator alone

_this_thread = threading.local()
# Far from the seeds that people type.
_thread_seeds = itertools.count(0x5EED0000)


def draw_key() -> list[int]:
    """Draw 124 bits from the stream that ``mx.random.seed`` controls in this thread."""
    return draw_keys(1)[0]


def draw_keys(count: int) -> list[list[int]]:
    """What as many calls of ``draw_key`` give, with fewer waits for MXNet's engine."""
    _seed_if_unseeded_thread()
    sizes = (min(_KEYS_PER_DRAW, count - done) for done in range(0, count, _KEYS_PER_DRAW))
    draws = [mx.nd.random.randint(0, 2**31 - 1, (size, _KEY_WORDS), ctx=mx.cpu()) for size in sizes]
    return [key for draw in draws for key in draw.asnumpy().tolist()]


def _seed_if_unseeded_thread() -> None:
    if threading.current_thread() is not threading.main_thread() and not vars(_this_thread):
        _this_thread.checked = True
        # Unseeded threads would all draw the same weights. Shuffling has a generator of its
        # own, so this notices them even after they have drawn other random numbers.
        if _shuffled() == _unseeded_shuffle():
            mx.random.seed(next(_thread_seeds), mx.cpu())


def run_seeded(seed: int, job: Callable[[], T]) -> T:
    """Run a job under ``mx.random.seed(seed)``, leaving the caller's stream as it is.

    The job runs on a private thread, in the caller's array mode.
    """
    np_shape, np_array = mx.util.is_np_shape(), mx.util.is_np_array()

    def seeded_job() -> T:
        _this_thread.checked = True
        with mx.util.np_shape(np_shape), mx.util.np_array(np_array):
            mx.random.seed(seed, mx.cpu())
            return job()

    return _private_thread.run(seeded_job)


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
