"""The departure for layers that steer a signal, and do not carry it."""

from __future__ import annotations

import numpy as np

from .._graph.curves import curve_between
from .._graph.layers import Layer
from .._graph.model import ModelGraph
from .._graph.nodes import Value
from .._graph.operators import Kind
from .starts import Given, Starts, held_at, weights_at

_ON_THE_WAY = Kind.ELEMENTWISE | Kind.DROPOUT | Kind.REARRANGING
_QUIET = 0.1


def exponents(net: ModelGraph, given: Given) -> Starts:
    """A random value inside an exp can make the first loss enormous."""
    reason = "Its result goes into an exp, so it starts small, where the exp cannot blow up."
    for op in net.flow.graph.operations:
        if op.row.is_exponential and (layer := _source(net, op.inputs[0], Kind.SPLIT)):
            is_activation = layer.activation and layer.activation.curve.is_familiar
            if not is_activation:  # as log(1 + exp(u)) is
                yield from weights_at(net, layer, _QUIET, reason)


def sampling_positions(net: ModelGraph, given: Given) -> Starts:
    """A random warp shows the later layers the wrong part of the image."""
    reason = "Its layer's output moves or warps an image, and starts by leaving it in place."
    for op in net.flow.graph.operations:
        index, unmoved = op.row.positions(op) if op.row.positions else (0, None)
        if unmoved and (layer := _source(net, op.inputs[index])) and layer.biases:
            curve = curve_between(net.flow, layer.pre_activation, op.inputs[index])
            levels = [curve.solve(value) for value in unmoved]
            if None not in levels:
                yield from held_at(layer, np.array(levels), reason)


def _source(net: ModelGraph, value: Value, also: Kind = Kind.COPY) -> Layer | None:
    """The layer whose pre-activation becomes this value, without being mixed with another."""
    found = (net.layer_at.get(start) for start in net.flow.behind(value, _ON_THE_WAY | also))
    return next((layer for layer in found if layer and not layer.is_recurrent), None)
