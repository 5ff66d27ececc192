"""Departures that let a value last: over the steps of a sequence, or through a highway stack."""

from __future__ import annotations

import math
from collections import Counter
from functools import partial
from typing import Callable

import numpy as np

from .._graph.layers import Layer
from .._graph.model import ModelGraph
from .._initializers.fan_in import FanIn
from .._initializers.highway_bias import HighwayBias
from .._initializers.recurrent import Recurrent
from .._mx.protocols import Array
from .starts import Given, Start, Starts, constant

_SHORT_MEMORY = 3  # steps


def recurrent_layers(net: ModelGraph, given: Given) -> Starts:
    """Orthogonal state matrices, and gates that remember for up to the sequences' length."""
    calls = Counter(layer.weights for layer in net.layers)
    # A cell's first call starts from a constant, which may hide gates, so its last one counts.
    for layer in {one.weights: one for one in net.layers if one.is_recurrent}.values():
        steps = net.flow.shapes[layer.input][0] if layer.is_fused_rnn else calls[layer.weights]
        # Where each step makes a prediction, the last few count most, and slow gates muffle them.
        is_short = any(_predicts_each_step(net, head, steps) for head in net.heads)
        longest = _SHORT_MEMORY if is_short else max(steps, _SHORT_MEMORY)
        reason = f"It is recurrent, and starts so that its state can last for {longest} steps."
        if layer.is_fused_rnn and layer.biases:
            start = Start(Recurrent(longest), reason)
            yield from ((parameter, start) for parameter in (*layer.weights, *layer.biases))
        if layer.reads_state and layer.matrix:
            yield layer.matrix[0], Start(FanIn(distribution="orthogonal"), reason)
        # Of a cell's two biases, which add, the input's sets the gates.
        if layer.gates and not (layer.reads_state and layer.partner is not None):
            yield from _gate_bias(net, layer, partial(_spread_lifetimes, longest), reason)


def _predicts_each_step(net: ModelGraph, head: Layer, steps: int) -> bool:
    shape = net.flow.shapes[head.pre_activation]
    predictions = math.prod(shape) // shape[head.unit_axis]
    return predictions >= steps * net.samples[net.flow.graph.inputs[0]].size


def _spread_lifetimes(longest: int, units: int) -> Array:
    return np.asarray(np.log(np.linspace(1, longest - 1, units)))


def highway_gates(net: ModelGraph, given: Given) -> Starts:
    """The deeper the stack, the more nearly shut each gate starts."""
    layers = [layer for layer in net.layers if layer.is_highway]
    shut = HighwayBias.for_depth(len({gate.mix for one in layers for gate in one.gates}) or 1)
    reason = "It sets the highway gate so that most of the input passes unchanged at first."
    for layer in layers:
        units, (gate, *others) = net.flow.shapes[layer.pre_activation][layer.unit_axis], layer.gates
        is_usual = gate.units == slice(units // 2, units) and gate.bias_for(1) == -1 and not others
        if is_usual:  # only a HighwayBias replaces the default of a Highway block
            yield from ((bias, Start(shut, reason)) for bias in layer.biases)
        else:
            yield from _gate_bias(net, layer, lambda _: -shut.transform_gate_bias, reason)


def _gate_bias(
    net: ModelGraph, layer: Layer, keeping: Callable[[int], Array | float], reason: str
) -> Starts:
    """``keeping(n)`` gives the biases of n sigmoid gates that keep the earlier value when open."""
    values = np.zeros(net.flow.shapes[layer.pre_activation][layer.unit_axis])
    for gate in layer.gates:
        values[gate.units] = gate.bias_for(keeping(len(values[gate.units])))
    if len(layer.biases) == 1:
        yield layer.biases[0], Start(constant(values, layer.biases[0]), reason)
