from __future__ import annotations

import copy
import math
from typing import Any

import mxnet as mx

from .. import _checks, _sampling
from .._layer_info import BIAS_ROLES, LayerInfo
from .._mx import arrays
from . import naming
from .base import BaseInitializer, is_default_bias, key_for, register

GAINS = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2)}
_DISTRIBUTIONS = ("normal", "truncnorm", "uniform", "orthogonal")
_STD_WITHIN_TWO = _sampling.truncated_std(-2, 2)


@register
class FanIn(BaseInitializer):
    """Mean 0 and σ = gain·(p + 1)^(-1/2), for a unit with p inputs and a bias.

    Aliases: ``"fanin"``, ``"fan_in"``.

    The bias is the rule's (p + 1)th weight, but a vector does not show p. So biases are drawn
    only when ``fan_in`` is given, or through :func:`gluon_init.initialize`, which reads p from
    each layer. Otherwise they stay as Gluon sets them.

    Parameters
    ----------
    gain
        A number, or an activation's name: linear and sigmoid 1, tanh 5/3, relu √2.
    distribution
        ``"normal"``, ``"truncnorm"``, ``"uniform"`` or ``"orthogonal"``. Each has exactly σ per
        entry; for the truncated normal that is *after* truncation.
    fan_in
        p. By default, the product of the array's shape after its first axis.
    count_bias
        If false, σ = gain·p^(-1/2).

    Examples
    --------
    >>> layer = nn.Dense(2000, in_units=99)
    >>> layer.initialize(FanIn())
    >>> round(float(layer.weight.data().asnumpy().std()), 2)
    0.1
    """

    _aliases = ("fanin", "fan_in")
    _arguments = ("gain", "distribution", "fan_in", "count_bias")

    def __init__(
        self,
        gain: float | str = 1.0,
        *,
        distribution: str = "normal",
        fan_in: float | None = None,
        count_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(gain, str):
            gain = GAINS[_checks.choice("gain", gain, GAINS)]
        self.gain = _checks.number("gain", gain, above=0)
        self.distribution = _checks.choice("distribution", distribution, _DISTRIBUTIONS)
        self.fan_in = None if fan_in is None else _checks.integer("fan_in", fan_in, at_least=1)
        self.count_bias = _checks.flag("count_bias", count_bias)

    def _sets(self, layer: LayerInfo) -> bool:
        if layer.role in BIAS_ROLES:
            return layer.biases > 0 or self.fan_in is not None
        return super()._sets(layer)

    def _takes_bias(self, name: str, own: Any) -> bool:
        return self.fan_in is not None and is_default_bias(own)

    def _init_unclaimed(self, name: mx.init.InitDesc, arr: Any) -> None:
        if naming.is_bias(name):
            self._init_bias(name, arr)
        else:
            self._init_weight(name, arr)

    def _check(self, name: str, shape: tuple[int, ...] | None, dtype: Any) -> None:
        super()._check(name, shape, dtype)
        told_by_layer = self._layer and (self._layer.inputs or self._layer.role in BIAS_ROLES)
        if self.fan_in is None and not told_by_layer and shape is not None and len(shape) < 2:
            raise ValueError(
                f"FanIn cannot read a fan-in from '{name}', of shape {shape}. Pass "
                "FanIn(fan_in=p), or give that parameter another initializer. For a layer's "
                "bias, gluon_init.initialize(net) finds p."
            )

    def _std(self, shape: Any, biases: int | None = None) -> float | None:
        if biases is not None:
            return self._std_for(shape, biases)
        if self.fan_in:
            return self._std_for(self.fan_in, biases=1)
        if layer := self._layer:
            return self._std_for(layer.inputs, layer.biases) if layer.inputs else None
        return self._std_from_shape(shape) if shape and len(shape) > 1 else None

    def _std_from_shape(self, shape: tuple[int, ...]) -> float:
        return self._std_for(math.prod(shape[1:]), biases=1)

    def _std_for(self, inputs: float, biases: int) -> float:
        return self.gain / math.sqrt(inputs + biases * self.count_bias)

    def _for_layer(self, inputs: float, biases: int) -> FanIn:
        """A copy that has this layer's σ on an array of any shape."""
        exact = copy.copy(self)
        exact.gain, exact.fan_in, exact.count_bias = self._std_for(inputs, biases), 1, False
        return exact

    def _init_weight(self, name: str, arr: Any) -> None:
        self._check(name, arr.shape, arr.dtype)
        if 0 in arr.shape:
            return
        std = self._std(arr.shape) or self._std_from_shape(arr.shape)
        if self.distribution == "orthogonal":
            key = key_for(name)
            with arrays.overwriting(arr) as out:
                _sampling.fill_orthogonal(out, std, key)
        elif self.distribution == "truncnorm":
            self._draw(name, arr, _sampling.Distribution(0, std / _STD_WITHIN_TWO, -2, 2))
        elif self.distribution == "uniform":
            self._draw(name, arr, _sampling.Distribution(0, std * math.sqrt(3), -1, 1, flat=True))
        else:
            self._draw(name, arr, _sampling.Distribution(0, std))
