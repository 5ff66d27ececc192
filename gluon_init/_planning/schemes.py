"""What can be known of any initializer: ours, MXNet's, gluonnlp's or a user's."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

import mxnet as mx

from .._initializers.base import BaseInitializer
from .._initializers.highway_bias import highway_values
from .._initializers.recurrent import Recurrent
from .._layer_info import BIAS_ROLES, WEIGHT_ROLES, LayerInfo
from .._mx.protocols import Initializer, Shape
from .._pretrained.initializer import Pretrained

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

_MXNET_FIXED = (mx.init.Zero, mx.init.One, mx.init.Constant, mx.init.LSTMBias, mx.init.Bilinear)
_XAVIERS = (mx.init.Xavier, mx.init.MSRAPrelu)
_MXNET_RANDOM = (mx.init.Uniform, mx.init.Normal, mx.init.Orthogonal, *_XAVIERS)


def for_layer(initializer: Initializer, layer: LayerInfo) -> Initializer | None:
    """The initializer's answer to ``for_layer``, or the one that it would give if it had one."""
    if hasattr(initializer, "for_layer"):
        answer: Initializer | None = initializer.for_layer(layer)
        if answer is not None and not isinstance(answer, mx.init.Initializer):
            raise TypeError(
                f"{type(initializer).__name__}.for_layer returned {answer!r}. Return an "
                "mx.init.Initializer, or None to leave the parameter to others."
            )
        return answer
    if isinstance(initializer, mx.init.LSTMBias):
        if layer.role not in BIAS_ROLES or layer.kind not in ("lstm", "other"):
            return None
        # The two biases add, and the forget gate is to get its value once.
        return cast(Initializer, initializer if layer.role == "bias" else mx.init.Zero())
    roles = BIAS_ROLES if highway_values(initializer) else WEIGHT_ROLES
    return initializer if layer.role in roles else None


def is_ours(initializer: object) -> TypeGuard[BaseInitializer]:
    return isinstance(initializer, BaseInitializer)


def sets_every_value(initializer: object) -> bool:
    """Whether that is known. A user's initializer may count on finding zeros in its array."""
    if isinstance(initializer, BaseInitializer):
        return type(initializer)._init_weight is BaseInitializer._init_weight
    return type(initializer) in (*_MXNET_RANDOM, *_MXNET_FIXED)


def is_for_gates(initializer: object) -> bool:
    """Whether setting a gate's bias is part of its purpose."""
    is_recurrent = isinstance(initializer, (Recurrent, mx.init.LSTMBias))
    return is_recurrent or highway_values(initializer) is not None


def is_mxnets_random(initializer: object) -> bool:
    """A subclass does not count, as it may draw in any way."""
    return type(initializer) in _MXNET_RANDOM


def needs_matrix(initializer: object) -> bool:
    return is_mxnets_random(initializer) and std(initializer, None) is None


def is_fixed(initializer: object) -> bool:
    """Whether it is known to draw nothing at random."""
    return std(initializer, None) == 0


def is_generic(initializer: object) -> bool:
    """Whether it is a known scheme of random values about 0, and so says nothing of one layer."""
    if getattr(initializer, "mean", 0) != 0 or is_fixed(initializer):
        return False
    if isinstance(initializer, Pretrained):
        return False
    is_gluonnlps = type(initializer).__module__.startswith("gluonnlp.")
    return is_mxnets_random(initializer) or is_ours(initializer) or is_gluonnlps


def std(initializer: mx.init.Initializer, shape: Shape | None) -> float | None:
    """The standard deviation of each value over draws, where it is known."""
    if isinstance(initializer, BaseInitializer):
        return initializer._std(shape)
    kind = type(initializer)
    if kind in _MXNET_FIXED or highway_values(initializer):
        return 0.0
    if kind is mx.init.Normal:
        return float(initializer.sigma)
    if kind is mx.init.Uniform:
        return float(initializer.scale) / math.sqrt(3)
    if shape is None or len(shape) < 2:
        return None
    rows, columns = shape[0], math.prod(shape[1:])
    if kind is mx.init.Orthogonal:
        return float(initializer.scale) / math.sqrt(max(rows, columns))
    if kind in _XAVIERS:
        fan_out = rows * math.prod(shape[2:])
        fan = {"in": columns, "out": fan_out}.get(initializer.factor_type, (columns + fan_out) / 2)
        variance = initializer.magnitude / fan
        return math.sqrt(variance / 3 if initializer.rnd_type == "uniform" else variance)
    return None
