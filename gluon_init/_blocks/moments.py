"""Each column's mean and standard deviation, in one pass over data of any size."""

from __future__ import annotations

import math
from itertools import groupby, islice
from typing import Any, Iterable, Iterator, Sequence

import mxnet as mx
import numpy as np
from numpy.typing import NDArray

from .. import _checks

Columns = NDArray[np.float64]  # one value for each column

_VALUES_AT_ONCE = 1 << 18  # bounds the copies, whatever the size of the data
_SAMPLES_AT_ONCE = 1 << 10  # each small array takes far more memory than its values
_ROUNDING_STEPS = 4  # a spread of so few float64 values is left over from arithmetic
_ALIKE = 0.5  # how far two batches' means and spreads may differ, in standard deviations
_UNEVEN = 2  # a ratio of two standard deviations that chance hardly gives


def column_moments(data: object, axis: int | None) -> tuple[Columns, Columns]:
    """A constant column has a standard deviation of exactly 0. An axis of None is the last."""
    if _could_be_labelled(data, axis):
        raise ValueError(
            "data is a pair of arrays, which could be (inputs, labels) or two batches. "
            "Pass the inputs alone, or iter(data) if they are batches."
        )
    count = 0
    column_axis = -1 if axis is None else axis
    for piece in (piece for batch in _batches(data, axis) for piece in _cut(batch, column_axis)):
        part = _by_column(piece, column_axis)
        if not count:
            if axis is None and _could_be_channels_first(piece):
                raise ValueError(
                    f"data has samples of shape {piece.shape[1:]}, which may have their channels "
                    "first. Use Standardize(axis=1) if so, or axis=-1 if the columns come last."
                )
            # Measured from the first row, a constant column is exactly 0.
            first, origin = piece, part[:, 0].copy()
            mean, squares = np.zeros((2, len(origin)))
        if piece.ndim != first.ndim or len(part) != len(origin):
            raise ValueError(
                f"data has a batch of shape {piece.shape} after one of shape {first.shape}. "
                "Pass the inputs alone, or batches of (inputs, labels)."
            )
        part -= origin[:, None]
        rows, part_mean = part.shape[1], part.mean(axis=1)
        part -= part_mean[:, None]
        # Chan's update, which unlike E[x²] − E[x]² does not cancel under a large mean.
        step, total = part_mean - mean, count + rows
        squares += np.einsum("ij,ij->i", part, part) + step**2 * count * rows / total
        mean += step * rows / total
        count = total
    if count < 2:
        raise ValueError(
            f"data has {count} rows. Pass at least 2, with columns on axis {column_axis}; "
            "for a single column, reshape(-1, 1)."
        )
    mean += origin
    std = np.sqrt(squares / count)
    std[std <= _ROUNDING_STEPS * np.spacing(abs(mean))] = 0
    return mean, std


def _by_column(piece: NDArray[Any], axis: int) -> NDArray[np.float64]:
    """A new array, with one row for each column."""
    part = np.moveaxis(piece, axis, 0).astype(np.float64, order="C").reshape(piece.shape[axis], -1)
    if not np.isfinite(part).all():
        column, row = np.argwhere(~np.isfinite(part))[0]
        raise ValueError(
            f"data has {part[column, row]} in column {column}. Drop or fill such values before fit."
        )
    return part


def _could_be_channels_first(piece: NDArray[Any]) -> bool:
    """Sequences of few steps have such a shape too, so they pass if their steps are alike."""
    if piece.ndim < 3 or piece.shape[1] >= piece.shape[-1]:
        return False
    channels = _by_column(piece, 1)
    return piece.ndim > 3 or bool(channels.std() > _UNEVEN * channels.std(axis=1).min())


def _could_be_labelled(data: Any, axis: int | None) -> bool:
    """A DataLoader's batch is a list of two arrays, and so are two batches of inputs.

    Only the values can tell these apart, so such a list passes if its arrays are alike.
    """
    is_pair = isinstance(data, (list, tuple)) and len(data) == 2
    if not is_pair or not all(hasattr(item, "shape") for item in data):
        return False
    if isinstance(data, tuple):
        return True
    first, second = (item.shape for item in data)
    if len(first) < 2 or first[:1] != second[:1] or first[0] < 2:
        return False
    if len(first) != len(second):
        return True
    one, other = (np.array(column_moments(item, axis)) for item in data)
    if one.shape != other.shape:
        return True
    differs = np.square(one - other).sum(axis=0) > _ALIKE**2 * (one[1] ** 2 + other[1] ** 2) / 2
    return bool(differs.mean() > 0.5)  # a few of many columns differ by chance


def _batches(data: Any, axis: int | None) -> Iterable[Any]:
    """Whatever ``fit`` is given, as arrays of inputs."""
    first = data
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    if hasattr(data, "shape") or np.isscalar(first):
        return [_with_shape(data)]
    is_rows = isinstance(data, list) and data and len(getattr(data[0], "shape", ())) == 1
    if is_rows or isinstance(data, mx.gluon.data.Dataset):
        return _stacked(data, axis)
    if isinstance(data, Iterable) or hasattr(data, "__getitem__"):
        return (_with_shape(_inputs(batch)) for batch in data)
    raise TypeError(f"data is {data!r}. Pass an array, or an iterable of batches.")


def _stacked(dataset: Sequence[Any], axis: int | None) -> Iterator[NDArray[Any]]:
    samples = map(dataset.__getitem__, range(len(dataset)))
    # As for a DataLoader, a tuple holds a sample's fields, of which the inputs come first.
    inputs = (sample[0] if isinstance(sample, tuple) else _inputs(sample) for sample in samples)
    for shape, run in groupby(map(_with_shape, inputs), lambda sample: sample.shape):
        if shape and axis in (0, -len(shape) - 1):
            raise ValueError(f"axis is {axis}, which counts the samples of a Dataset, not columns.")
        count = min(_VALUES_AT_ONCE // (math.prod(shape) + 1) + 1, _SAMPLES_AT_ONCE)
        while some := list(islice(run, count)):
            yield _checks.numbers("data", some).reshape(len(some), *shape or (1,))


def _inputs(item: Any) -> object:
    """The first of (inputs, labels). Any other item is all inputs."""
    is_labelled = isinstance(item, (list, tuple)) and item and getattr(item[0], "shape", ())
    return item[0] if is_labelled else item


def _with_shape(item: Any) -> Any:
    return item if hasattr(item, "shape") else _checks.numbers("data", item)


def _cut(array: Any, axis: int) -> Iterator[NDArray[Any]]:
    """Cut an array before converting it, so that it is never copied whole."""
    shape, size = array.shape, math.prod(array.shape)
    if not -len(shape) <= axis < len(shape):
        raise ValueError(
            f"axis is {axis}, but data has a batch of shape {shape}. "
            "Pass the axis that holds the columns."
        )
    cuttable = [i for i, length in enumerate(shape) if i != axis % len(shape) and length > 1]
    if size > _VALUES_AT_ONCE and cuttable:
        along = cuttable[0]
        step = max(shape[along] * _VALUES_AT_ONCE // size, 1)
        by_position = getattr(array, "iloc", array)  # a DataFrame's own indexing is by label
        for start in range(0, shape[along], step):
            cut = slice(start, min(start + step, shape[along]))
            yield from _cut(by_position[(*[slice(None)] * along, cut) if along else cut], axis)
    elif size:
        yield _checks.numbers("data", array)
