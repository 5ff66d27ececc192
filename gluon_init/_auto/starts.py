"""The words in which a start is proposed, and the plain start that ordinary parameters get."""

from __future__ import annotations

import math
from typing import Callable, Collection, Iterator, NamedTuple, Tuple

import mxnet as mx
import numpy as np

from .._graph.layers import Layer
from .._graph.model import ModelGraph
from .._graph.operators import Kind, Role
from .._graph.weight_axes import is_vector
from .._initializers.fan_in import FanIn
from .._mx.parameters import shape_of
from .._mx.protocols import Array, Initializer, Parameter

_ROW_LENGTH = 0.35  # of an embedding table, whose rows are seen seldom and keep their noise long
_OFFSET_STD = 0.01  # in a table with one number a row, which serves as a bias


class Start(NamedTuple):
    initializer: Initializer
    reason: str
    # The least and the greatest mean square of the layer's pre-activation, to be met on the batch.
    limits: tuple[float, float] | None = None
    centres: bool = False  # this bias is to cancel each unit's mean on the batch
    yields: bool = False  # to any initializer that the layer was built with, even a generic one


Starts = Iterator[Tuple[Parameter, Start]]


class Given(NamedTuple):
    """What the call's arguments, loaded values and the layers' own initializers have settled."""

    new: Collection[Parameter]  # the parameters whose start is still open
    loaded: Collection[Parameter]  # those that count as trained
    redrawn: Collection[Parameter]  # those of the new ones that had values
    is_zero: Callable[[Parameter], bool]  # whether one that is not new will hold nothing but 0

    def leaves_open(self, layer: Layer) -> bool:
        return all(parameter in self.new for parameter in (*layer.weights, *layer.biases))


_BY_ROLE: dict[Role, Start] = {
    "bias": Start(mx.init.Zero(), "It is an ordinary bias."),
    "scale": Start(mx.init.One(), "It multiplies the signal, so it starts at 1."),
    "shift": Start(mx.init.Zero(), "It is added to the signal, so it starts at 0."),
    "output": Start(mx.init.Zero(), "It is an output that no input affects, and it starts at 0."),
    "slope": Start(mx.init.Constant(0.25), "It is the slope of a PReLU for negative inputs."),
}


def plain_starts(net: ModelGraph, given: Given) -> Starts:
    """For each parameter whose use is understood. The first start for one is the one to take."""
    lookups = [layer for layer in net.layers if layer.kind == "embedding"]
    # Tables of ids start small. One of positions must not drown those, nor be drowned by data.
    if any(layer.input in net.flow.data for layer in lookups):
        for layer in lookups:
            width = net.flow.shapes[layer.pre_activation][layer.unit_axis]
            yield from ((table, _table_start(width)) for table in layer.weights)
    loaded = (one for one in net.layers if any(weight in given.loaded for weight in one.weights))
    trained_features = net.flow.descendants([layer.pre_activation for layer in loaded])
    for layer in net.layers:
        # Those may have any size, and must not make a new head loud.
        is_capped = layer.input in trained_features and layer.matrix and not layer.gates
        limits = (0, 1) if is_capped and not layer.is_recurrent else None
        for weight, start in weights_at(net, layer, 1, "It is an ordinary weight."):
            yield weight, start._replace(limits=limits)
    for parameter, role in net.roles.items():
        if role == "table":
            yield parameter, _table_start(net.flow.parameter_shapes[parameter][-1])
        elif role in _BY_ROLE:
            yield parameter, _BY_ROLE[role]
    for op in net.flow.graph.operations:
        for value, initializer in zip(op.inputs_as("statistic"), (mx.init.Zero, mx.init.One)):
            start = Start(initializer(), "It is a running statistic, which training will update.")
            yield from ((statistic, start) for statistic in net.flow.origins(value))


def weights_at(net: ModelGraph, layer: Layer, gain: float, reason: str) -> Starts:
    """Xavier's rule with this gain, for each parameter that a layer's weight is made of."""
    flow = net.flow
    size = math.prod(flow.shapes[layer.weight])
    gain /= _amplification(net, layer)
    for weight in layer.weights:
        shape = flow.parameter_shapes[weight]
        if is_vector(shape) and math.prod(shape) < size:
            yield weight, Start(mx.init.One(), "It multiplies a weight, so it starts at 1.")
        elif len(shape) > 1:
            yield weight, Start(mx.init.Xavier(magnitude=3 * gain**2), reason)
        else:  # it is reshaped before use, or holds all the weights of a recurrent layer
            inputs = size // flow.shapes[layer.pre_activation][layer.unit_axis]
            if layer.is_fused_rnn:
                inputs = flow.shapes[layer.input][-1] + layer.operation.setting("state_size")
            yield weight, Start(FanIn(gain, fan_in=inputs), reason)


def held_at(layer: Layer, level: Array | float, reason: str) -> Starts:
    """Weights of 0, and the bias that gives a layer's pre-activation this level."""
    for weight in layer.weights:
        yield weight, Start(constant(level if layer.kind == "embedding" else 0, weight), reason)
    yield from ((bias, Start(constant(level, bias), reason)) for bias in layer.biases)


def constant(values: Array | float, parameter: Parameter) -> mx.init.Initializer:
    if not np.any(values):
        return mx.init.Zero()
    if not np.ptp(values):
        return mx.init.Constant(float(np.max(values)))
    return mx.init.Constant(np.asarray(values, np.float32).reshape(shape_of(parameter) or ()))


def _table_start(width: int) -> Start:
    std = _ROW_LENGTH / math.sqrt(width) if width > 1 else _OFFSET_STD
    initializer = FanIn(std, fan_in=1, count_bias=False)
    return Start(initializer, "It is an embedding table, whose rows start short.")


def _amplification(net: ModelGraph, layer: Layer) -> float:
    """A constant factor between a hidden layer and its activation is part of the weight."""
    if not layer.activation or layer.input in net.raw:
        return 1
    path = net.flow.ahead(layer.pre_activation, Kind.TRANSPARENT)
    factors = (op.affine[0] for op in path if op.affine and op.inputs[0] < layer.activation.input)
    return max(abs(math.prod(factors)), 1)
