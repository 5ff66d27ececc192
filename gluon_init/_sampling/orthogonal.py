"""Fill a matrix with a uniformly random orthogonal one: the Q of a normal matrix's QR."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from .distributions import Floats
from .independent import generator

_DRAW_BLOCK = 1 << 16  # values; they are drawn in float64, so that every dtype gets the same ones


def fill_orthogonal(matrix: Floats, norm: float, key: Sequence[int], part: int = 0) -> None:
    """Make the rows, or the columns if they are fewer, orthogonal and each of this norm."""
    from scipy.linalg import qr

    tall = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T
    # LAPACK works in place only in Fortran's order, and has no float16.
    normal = np.empty(tall.shape, np.promote_types(tall.dtype, np.float32), order="F")
    rng = generator(key, part)
    for rows in np.array_split(normal, normal.size // _DRAW_BLOCK + 1):
        rows[:] = rng.standard_normal(rows.shape)
    q, r = qr(normal, overwrite_a=True, mode="economic", check_finite=False)
    # LAPACK's choice of signs would bias the diagonal.
    np.multiply(q, np.copysign(norm, np.diagonal(r)), out=tall)
