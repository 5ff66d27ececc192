"""The user's loss on the batch, its gradient at each layer, and what a constant would get."""

from __future__ import annotations

import math
from typing import NamedTuple

import mxnet as mx

from .._graph.model import ModelGraph
from .._graph.nodes import Value
from .._trace.run import TracedRun
from .constant_prediction import Constant, best_constant, last_layers
from .loss import Loss
from .measurements import Measured, units_of
from .passes import Replay
from .statistics import sum_of_squares


class Losses(NamedTuple):
    first: float
    is_finite: bool  # and so is its gradient at the outputs
    read: list[Value]  # the graph's outputs that get a gradient from it
    gradients: dict[Value, float]  # the norm at each layer, as a multiple of that at the outputs
    at_mean: float  # the loss if the last layers give every sample their mean
    constant: Constant


def measure_loss(run: TracedRun, net: ModelGraph, loss: Loss, layers: list[Measured]) -> Losses:
    layer_at = {m.value: m.layer for m in layers if m.record.gradient is not None}
    outputs = net.flow.graph.outputs

    def job() -> tuple[float, bool, list[Value], dict[Value, float]]:
        replay = Replay(net)
        list(replay.forward(tapped=layer_at.keys() & net.reached))
        first, found = loss([replay.arrays[value] for value in outputs])
        sent = {value: mx.nd.zeros_like(replay.arrays[value].detach()) for value in outputs}
        read = [(value, one) for value, one in zip(outputs, found) if one is not None]
        for value, gradient in read:
            sent[value] = sent[value] + gradient  # a net may return one array twice
        size = sum(sum_of_squares(one.asnumpy()) for one in sent.values())
        norms = dict.fromkeys(layer_at, 0.0)
        for value, gradient in (replay.backward(sent) or {}).items():
            table = units_of(net, layer_at[value], value, gradient.asnumpy())
            norms[value] = math.sqrt(sum_of_squares(table) / (size or 1))
        return first, math.isfinite(first + size), [value for value, _ in read], norms

    def at_mean() -> float:
        replay, axes = Replay(net), {one.pre_activation: one.unit_axis for one in last_layers(net)}
        for value, _ in replay.forward(axes):
            array = replay.arrays[value]
            means = mx.nd.mean(array, axes[value], keepdims=True, exclude=True)
            replay.arrays[value] = mx.nd.broadcast_like(means, array)
        return loss([replay.arrays[value] for value in outputs])[0]

    found = run.interpreting(net, job)
    return Losses(*found, run.interpreting(net, at_mean), best_constant(run, net, loss))
