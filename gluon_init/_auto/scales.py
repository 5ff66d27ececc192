"""Scale and centre on the batch those few layers whose start asks for it."""

from __future__ import annotations

import math
from typing import Mapping

import numpy as np

from .._analysis.scaler import Scaler
from .._graph.layers import Layer
from .._graph.model import ModelGraph
from .._mx import parameters
from .._mx.adjustments import Adjustment
from .._mx.protocols import Parameter
from .._trace.run import TracedRun
from .starts import Start

_LARGEST_FACTOR = 10  # a layer that seems to need more has been misread; a sigmoid needs about 4
_NEAR_ENOUGH = 0.01


def scale(
    run: TracedRun, net: ModelGraph, starts: Mapping[Parameter, Start]
) -> tuple[ModelGraph, dict[Parameter, Adjustment]]:
    """Returns a model of the net as it runs afterwards, and what was done to each parameter."""
    scaler = Scaler(run, net)

    def visit(layer: Layer) -> None:
        found = scaler.stats_of(layer)  # which raises if the batch has led to NaN
        weight = layer.weights[0]
        limits = starts[weight].limits if weight in starts else None
        if not (limits and scaler.is_first_use(layer) and scaler.may_adjust):
            return
        bias = layer.biases[0] if len(layer.biases) == 1 else None
        centres = bias is not None and bias in starts and starts[bias].centres
        offsets = parameters.values(bias).ravel() if bias else 0
        means = found.unit_means - offsets  # of the weighted sums
        size = found.within_units + (0 if centres else np.mean(means**2))
        if not size or found.is_rounding_noise:
            return
        so_far = float(scaler.totals.get(weight, Adjustment()).factor)
        factor = min(math.sqrt(np.clip(size, *limits) / size), _LARGEST_FACTOR / so_far)
        if bias and centres:
            shift = (-factor * means - offsets).reshape(net.flow.parameter_shapes[bias])
            scaler.adjust(layer, {weight: Adjustment(factor), bias: Adjustment(shift=shift)})
        elif abs(factor - 1) > _NEAR_ENOUGH:
            scaler.adjust(layer, {weight: Adjustment(factor)})

    scaler.run(visit, "auto_initialize")
    return scaler.net, scaler.totals
