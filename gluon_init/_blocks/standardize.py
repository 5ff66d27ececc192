from __future__ import annotations

from typing import Any

import numpy as np

from .. import _checks
from .._mx import arrays, parameters
from .._mx.hybrid import Operators, PortableBlock, new_parameter
from .._mx.statistic import Statistic
from .moments import column_moments


class Standardize(PortableBlock):
    """Give each column the mean 0 and variance 1 that fan-in scaling assumes.

    The statistics come from :meth:`fit`. They are never trained or re-initialized, and are
    saved and exported with the net. A column that was constant maps to 0.

    Parameters
    ----------
    axis
        The axis of the columns: 1 for the channels of NCHW images.

    Examples
    --------
    >>> block = Standardize().fit([[1, 5], [3, 5]])
    >>> block.mean.data().asnumpy().tolist()
    [2.0, 5.0]
    """

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._axis = _checks.integer("axis", axis)
        self.mean = new_parameter(self, "mean", Statistic)
        self.inverse_std = new_parameter(self, "inverse_std", Statistic)

    def fit(self, data: Any) -> Standardize:
        """Measure an array, or an iterable of batches or of (inputs, labels). Returns the block."""
        mean, std = column_moments(data, self._axis, self.mean.dtype)
        if parameters.is_ready(self.mean) and mean.shape != self.mean.shape:
            raise ValueError(
                f"data has {len(mean)} columns, but this block has {self.mean.shape[0]}. "
                "Fit a new Standardize."
            )
        # A spread too small to invert in the block's dtype counts as none.
        varies = std > 1 / float(np.finfo(self.mean.dtype).max)
        self.mean.assign(mean)
        self.inverse_std.assign(np.divide(1, std, out=np.zeros_like(std), where=varies))
        return self

    def forward(self, x: Any) -> Any:
        self.mean.require_values()
        if arrays.is_array(x) and (
            not -x.ndim <= self._axis < x.ndim or x.shape[self._axis] != self.mean.shape[0]
        ):
            raise ValueError(
                f"Standardize got an input of shape {x.shape}. It needs the {self.mean.shape[0]} "
                f"columns that it was fitted on, on axis {self._axis}."
            )
        return super().forward(x)

    def _compute(self, operators: Operators, x: Any, mean: Any, inverse_std: Any) -> Any:
        columns_last = operators.swap_with_last(x, self._axis)
        standardized = operators.shift_and_scale(columns_last, mean, inverse_std)
        return operators.swap_with_last(standardized, self._axis)
