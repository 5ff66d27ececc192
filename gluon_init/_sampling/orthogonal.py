"""Fill a matrix with a uniformly random orthogonal one.

It is the Q of a normal matrix's QR decomposition, taking the R whose diagonal is positive. That Q
is unique, so the two methods here give the same values, to rounding.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Sequence

import numpy as np

from .independent import generator

if TYPE_CHECKING:
    Array = np.ndarray[Any, Any]


def fill_orthogonal(matrix: Array, norm: float, key: Sequence[int], part: int = 0) -> None:
    """Make the rows, or the columns if they are fewer, orthogonal and each of this norm."""
    tall = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T
    q, r = np.linalg.qr(generator(key, part).standard_normal(tall.shape))
    # LAPACK's choice of signs would bias the diagonal.
    tall[:] = q * np.copysign(norm, np.diagonal(r))
