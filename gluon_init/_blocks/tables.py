"""Read whatever ``Standardize.fit`` is given as a series of small float64 tables."""

from __future__ import annotations

import math
from itertools import groupby, islice
from operator import attrgetter
from typing import Any, Iterable, Iterator

import mxnet as mx
import numpy as np
from numpy.typing import NDArray

from .. import _checks

Table = NDArray[np.float64]

_VALUES_AT_ONCE = 1 << 18  # bounds the copies, whatever the size of the data
_ITEMS_AT_ONCE = 1 << 10  # each small array takes far more memory than its values
ADVICE = "Pass the inputs alone, or batches of (inputs, labels)."


def tables(data: Any, axis: int) -> Iterator[Table]:
    """Each is a new array, with one row for each of the data's columns."""
    if hasattr(data, "shape"):
        return _split(data, _column_axis(data.shape, axis))
    if _is_nested_scalars(data):
        return tables(_checks.numbers("data", data), axis)
    if isinstance(data, mx.gluon.data.Dataset):
        return _from_samples(data, axis)
    if isinstance(data, Iterable) or hasattr(data, "__getitem__"):
        return _from_batches(data, axis)
    raise TypeError(f"data is {data!r}. Pass an array, or an iterable of batches.")


def _is_nested_scalars(data: Any) -> bool:
    while isinstance(data, (list, tuple)) and data:
        data = data[0]
    return np.isscalar(data)


def _from_samples(dataset: Any, axis: int) -> Iterator[Table]:
    samples = map(dataset.__getitem__, range(len(dataset)))
    # As for a DataLoader, a tuple holds a sample's fields, of which the inputs come first.
    inputs = (sample[0] if isinstance(sample, tuple) else _inputs(sample) for sample in samples)
    for shape, run in groupby(map(_with_shape, inputs), attrgetter("shape")):
        column_axis = _column_axis((1, *shape), axis)  # ``axis`` counts the batch's axis too
        if column_axis == 0 and shape:
            raise ValueError(f"axis is {axis}, which counts the samples of a Dataset, not columns.")
        yield from _stacked(run, shape, max(column_axis - 1, 0))


def _from_batches(batches: Any, axis: int) -> Iterator[Table]:
    inputs = (_with_shape(_inputs(batch)) for batch in batches)
    first_shape = None
    for shape, run in groupby(inputs, attrgetter("shape")):
        first_shape = first_shape or shape
        if len(shape) != len(first_shape):
            raise ValueError(
                f"data has a batch of shape {shape} after one of shape {first_shape}. {ADVICE}"
            )
        column_axis = _column_axis(shape, axis)
        if isinstance(batches, (list, tuple)):
            yield from _stacked(run, shape, column_axis)
        else:  # an iterator may fill the same buffer again, so its batches cannot wait
            for batch in run:
                yield from _split(batch, column_axis)


def _inputs(item: Any) -> Any:
    """The first part of (inputs, labels). Any other item is all inputs."""
    is_labelled = isinstance(item, (list, tuple)) and item and getattr(item[0], "shape", ())
    return item[0] if is_labelled else item


def _with_shape(item: Any) -> Any:
    return item if hasattr(item, "shape") else _checks.numbers("data", item)


def _column_axis(shape: tuple[int, ...], axis: int) -> int:
    if not -len(shape) <= axis < len(shape):
        raise ValueError(
            f"axis is {axis}, but data has a batch of shape {shape}. "
            "Pass the axis that holds the columns."
        )
    return axis % len(shape)


def _stacked(items: Iterator[Any], shape: tuple[int, ...], axis: int) -> Iterator[Table]:
    """Join small arrays of one shape, because a table costs more than a few values do."""
    count = min(_VALUES_AT_ONCE // max(math.prod(shape), 1), _ITEMS_AT_ONCE)
    if count < 2:
        for item in items:
            yield from _split(item, axis)
        return
    while some := list(islice(items, count)):
        stack = _checks.numbers("data", some)
        yield from _split(stack if shape else stack[:, None], axis + 1)


def _split(array: Any, axis: int) -> Iterator[Table]:
    """Cut an array before converting it, so that it is never copied whole."""
    shape = array.shape
    size = math.prod(shape)
    cuttable = [other for other, length in enumerate(shape) if other != axis and length > 1]
    if size > _VALUES_AT_ONCE and cuttable:
        along = cuttable[0]
        step = max(shape[along] * _VALUES_AT_ONCE // size, 1)
        by_position = getattr(array, "iloc", array)  # a DataFrame's own indexing is by label
        for start in range(0, shape[along], step):
            part = slice(start, min(start + step, shape[along]))
            index = (*[slice(None)] * along, part) if along else part
            yield from _split(by_position[index], axis)
    elif size:
        columns_first = np.moveaxis(_checks.numbers("data", array), axis, 0)
        yield columns_first.astype(np.float64, order="C").reshape(shape[axis], -1)
