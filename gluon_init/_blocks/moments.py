"""Each column's mean and standard deviation, in one pass over data of any size."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .tables import ADVICE, Table, tables

Columns = NDArray[np.float64]  # one value for each column

_ROUNDING_STEPS = 4  # a spread of so few float64 values is left over from arithmetic
_ALIKE = 0.5  # how far two batches' means and spreads may differ, in standard deviations


def column_moments(data: Any, axis: int) -> tuple[Columns, Columns]:
    """A constant column has a standard deviation of exactly 0."""
    if _could_be_labelled(data, axis):
        raise ValueError(
            "data is a pair of arrays, which could be (inputs, labels) or two batches. "
            "Pass the inputs alone, or iter(data) if they are batches."
        )
    count = 0
    for table in tables(data, axis):
        _check_finite(table)
        if not count:
            # Measured from the first row, a constant column is exactly 0.
            origin = table[:, 0].copy()
            mean, squares = np.zeros((2, len(origin)))
        if len(table) != len(origin):
            raise ValueError(
                f"data has a batch with {len(table)} columns after one with {len(origin)}. {ADVICE}"
            )
        table -= origin[:, None]
        rows, table_mean = table.shape[1], table.mean(axis=1)
        table -= table_mean[:, None]
        # Chan's update, which unlike E[x²] − E[x]² does not cancel under a large mean.
        step, total = table_mean - mean, count + rows
        squares += np.einsum("ij,ij->i", table, table) + step**2 * count * rows / total
        mean += step * rows / total
        count = total
    if count < 2:
        raise ValueError(
            f"data has {count} rows. Pass at least 2, with columns on axis {axis}; "
            "for a single column, reshape(-1, 1)."
        )
    mean += origin
    std = np.sqrt(squares / count)
    std[std <= _ROUNDING_STEPS * np.spacing(abs(mean))] = 0
    return mean, std


def _check_finite(table: Table) -> None:
    if not np.isfinite(table).all():
        column, row = np.argwhere(~np.isfinite(table))[0]
        raise ValueError(
            f"data has {table[column, row]} in column {column}. "
            "Drop or fill such values before fit."
        )


def _could_be_labelled(data: Any, axis: int) -> bool:
    """A DataLoader's batch is a list of two arrays, and so are two batches of inputs.

    Only the values can tell these apart, so such a list passes if its arrays are alike.
    """
    if not isinstance(data, (list, tuple)) or len(data) != 2:
        return False
    if not all(hasattr(part, "shape") for part in data):
        return False
    if isinstance(data, tuple):
        return True
    first, second = (part.shape for part in data)
    if len(first) < 2 or first[:1] != second[:1] or first[0] < 2:
        return False
    if len(first) != len(second):
        return True
    moments, other_moments = (np.array(column_moments(part, axis)) for part in data)
    if moments.shape != other_moments.shape:
        return True
    squared_gaps = np.square(moments - other_moments).sum(axis=0)
    variances = (moments[1] ** 2 + other_moments[1] ** 2) / 2
    differs = squared_gaps > _ALIKE**2 * variances
    return bool(differs.mean() > 0.5)  # a few of many columns differ by chance
