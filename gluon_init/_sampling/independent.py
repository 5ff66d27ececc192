"""Fill an array with independent draws.

An array is cut into independently keyed chunks, which threads fill in any order.
"""

from __future__ import annotations

import math
import os
from concurrent import futures
from contextlib import suppress
from typing import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from .distributions import FARTHEST, Distribution, Floats, limits

_CHUNK = 1 << 18  # the values drawn for a key depend on it
# Four arrays of this size fit a core's own cache, and threads still seldom wait for the GIL.
_BLOCK = 1 << 16
_MAX_THREADS = 4  # each holds up to 7 MiB

# Below this width, in standard deviations, uniform proposals are kept more often than normal ones.
_NARROW = math.sqrt(2 * math.pi)

_FEW = 1024  # fewer normal values come from NumPy's own method; the values for a key depend on it

# √2·erfinv(u) = u·(constant + Σ weight / (pole − u²)) wherever the result is within the reach.
# A least-squares fit, with a relative error below 1e-7: float32's own precision.
_QUANTILE_REACH = 2
_QUANTILE_CONSTANT = 0.4258096572156117
_QUANTILE_TERMS = (
    (2.3999495540927858, 4.642608433666336),
    (0.3564255323199705, 1.6224461259277736),
    (0.08346274059173069, 1.1432691515997888),
    (0.018254306523334207, 1.0211050096462684),
)


def fill(out: Floats, distribution: Distribution, key: Sequence[int]) -> None:
    """Fill a contiguous float array with independent draws."""
    flat = out.reshape(-1)
    least, greatest = limits(distribution, out.dtype.str)
    bounded = math.isfinite(distribution.lower) or math.isfinite(distribution.upper)

    def fill_chunk(start: int) -> None:
        chunk = flat[start : start + _CHUNK]
        z = np.empty(chunk.size, np.float32) if chunk.dtype == np.float16 else chunk
        _draw_standard(z, distribution, generator(key, start // _CHUNK))
        z *= distribution.scale
        if distribution.mean:
            z += distribution.mean
        # Every draw is within the bounds, but rounding can carry one just past them.
        if bounded and (z.min() < least or z.max() > greatest):
            np.clip(z, least, greatest, out=z)
        if z is not chunk:
            chunk[:] = z

    _on_threads(fill_chunk, range(0, flat.size, _CHUNK))


def _on_threads(fill_chunk: Callable[[int], None], starts: range) -> None:
    if len(starts) > 1:
        # No executor takes work once the main thread has ended. This thread then does it all.
        with suppress(RuntimeError):
            with futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
                list(pool.map(fill_chunk, starts))
            return
    for start in starts:
        fill_chunk(start)


def generator(key: Sequence[int], part: int) -> np.random.Generator:
    """The stream for one part of an array. Different parts are independent."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(key, spawn_key=(part,))))


def _draw_standard(z: Floats, distribution: Distribution, rng: np.random.Generator) -> None:
    rejected = _propose(z, distribution, rng)
    while rejected.size:
        # An eighth more usually covers the redraws that are rejected in turn.
        pairs = rejected.size * 9 // 16 + 4
        redrawn = np.empty(2 * pairs, z.dtype)
        kept = np.delete(redrawn, _propose(redrawn, distribution, rng))[: rejected.size]
        z[rejected[: kept.size]] = kept
        rejected = rejected[kept.size :]


def _propose(z: Floats, distribution: Distribution, rng: np.random.Generator) -> NDArray[np.intp]:
    """Fill z with proposals, and return the indices of those to draw again."""
    lower, upper = distribution.reachable()
    if z.dtype == np.float32 and max(-lower, upper) <= _QUANTILE_REACH and not distribution.flat:
        low, high = (math.erf(bound / math.sqrt(2)) for bound in (lower, upper))
        z[:] = _random_int32(z.size, rng)
        z *= (high - low) * 2.0**-32
        if high + low:
            z += (high + low) / 2
        central_quantile(z)
    elif distribution.flat or upper - lower < _NARROW:
        rng.random(out=z, dtype=z.dtype)
        z *= upper - lower
        z += lower
        if not distribution.flat:
            # Keeps z with probability exp(−z²/2).
            return np.flatnonzero(2 * rng.standard_exponential(z.size, z.dtype) < z * z)
    else:
        _standard_normal(z, rng)
        if upper - lower < 2 * FARTHEST:
            return np.flatnonzero((z < lower) | (z > upper))
    return np.empty(0, np.intp)


def central_quantile(u: Floats) -> None:
    """Replace each u by the z, at most 2 from 0, at which erf(z / √2) = u."""
    for start in range(0, u.size, _BLOCK):
        block = u[start : start + _BLOCK]
        square, total = np.square(block), np.full_like(block, _QUANTILE_CONSTANT)
        for weight, pole in _QUANTILE_TERMS:
            term = pole - square
            total += np.divide(weight, term, out=term)
        block *= total


def _random_int32(size: int, rng: np.random.Generator) -> NDArray[np.int32]:
    return rng.integers(1 << 64, size=(size + 1) // 2, dtype=np.uint64).view(np.int32)[:size]


def _standard_normal(z: Floats, rng: np.random.Generator) -> None:
    if z.dtype == np.float64 or z.size < _FEW or z.size % 2:
        rng.standard_normal(out=z, dtype=z.dtype)
        return
    # Box–Muller on raw bits: NumPy vectorises every step, which it cannot do for its ziggurat.
    z[:] = _random_int32(z.size, rng)
    radius, angle = z.reshape(2, -1)
    # Float32 is exact near 0, where the tails come from: they reach 6.6 standard deviations.
    radius += np.float32(0.5)
    np.abs(radius, out=radius)
    radius *= np.float32(2.0**-31)
    np.log(radius, out=radius)
    radius *= np.float32(-2)
    np.sqrt(radius, out=radius)
    angle *= np.float32(math.pi * 2.0**-31)
    cosine = np.cos(angle)
    np.sin(angle, out=angle)
    angle *= radius
    radius *= cosine
