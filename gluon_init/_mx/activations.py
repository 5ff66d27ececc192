"""Read the function that an activation block computes."""

from __future__ import annotations

from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon import nn

from . import GLUON_2

_WITHOUT_SETTING = {nn.SELU: "selu", nn.GELU: "gelu", **({nn.SiLU: "silu"} if GLUON_2 else {})}


def name_and_slope(block: Any) -> tuple[str, float | None] | None:
    """The activation's name and its alpha or beta; None if the block is not Gluon's own."""
    if isinstance(block, nn.Activation):
        return str(block._act_type), None
    if isinstance(block, nn.LeakyReLU):
        return "leaky_relu", float(block._alpha)
    if isinstance(block, nn.PReLU):
        return "prelu", _root_mean_square_slope(block.alpha)
    if isinstance(block, nn.ELU):
        return "elu", float(block._alpha)
    if isinstance(block, nn.Swish):
        return "swish", float(block._beta)
    names = [name for kind, name in _WITHOUT_SETTING.items() if isinstance(block, kind)]
    return (names[0], None) if names else None


def _root_mean_square_slope(alpha: Any) -> float:
    if alpha._data is not None:
        slopes = alpha._data[0]
    else:
        start = mx.init.create(alpha.init or "uniform")
        if not isinstance(start, (mx.init.Constant, mx.init.Zero, mx.init.One)):
            raise ValueError(
                "gain is a PReLU whose slopes are yet to be drawn. Initialize that block first."
            )
        slopes = mx.nd.zeros(alpha.shape, mx.cpu())
        start._init_weight(alpha.name, slopes)
    return float(np.sqrt(np.mean(np.square(slopes.asnumpy(), dtype=np.float64))))
