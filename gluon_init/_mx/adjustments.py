"""Scale and shift parameters in place: a second copy of a large net might not fit in memory."""

from __future__ import annotations

import math
from typing import Mapping, NamedTuple

import mxnet as mx
import numpy as np

from .. import _private_thread
from . import arrays
from .protocols import Array, Parameter, Tensor

# Up to this many values are copied, for an exact undo. The rest are put back by arithmetic.
_VALUES_COPIED = 1 << 23


class Adjustment(NamedTuple):
    """New values are old · factor + shift. Either may be an array that broadcasts."""

    factor: Array | float = 1.0
    shift: Array | float = 0.0

    def apply_to(self, array: Tensor) -> None:
        if np.ndim(self.factor) == 0 and not np.any(self.shift):
            mx.nd._internal._mul_scalar(array, scalar=self.factor, out=array)
        else:
            adjusted = array.asnumpy() * np.asarray(self.factor) + self.shift
            mx.nd.array(adjusted, array.context, array.dtype).copyto(array)

    def then(self, later: Adjustment) -> Adjustment:
        return Adjustment(self.factor * later.factor, self.shift * later.factor + later.shift)

    def inverse(self) -> Adjustment:
        return Adjustment(1 / self.factor, -self.shift / self.factor)


def accumulate(totals: dict[Parameter, Adjustment], later: Mapping[Parameter, Adjustment]) -> None:
    for parameter, adjustment in later.items():
        totals[parameter] = totals.get(parameter, Adjustment()).then(adjustment)


class Adjuster:
    """Both methods work on a private thread, where Ctrl-C cannot stop them half way."""

    def __init__(self) -> None:
        self._done: list[tuple[Tensor, Adjustment, Tensor | None]] = []
        self._room = _VALUES_COPIED

    def apply(self, adjustments: Mapping[Parameter, Adjustment]) -> None:
        def job() -> None:
            for parameter, adjustment in adjustments.items():
                for array in map(arrays.classic, parameter._data or ()):
                    self._room -= math.prod(array.shape)
                    copy = array.copy() if self._room >= 0 else None
                    adjustment.apply_to(array)
                    self._done.append((array, adjustment, copy))

        _private_thread.run(job)

    def undo(self) -> None:
        def job() -> None:
            while self._done:
                array, adjustment, copy = self._done.pop()
                if copy is None:
                    adjustment.inverse().apply_to(array)
                else:
                    copy.copyto(array)

        _private_thread.run(job)
