"""Adjust each layer as one pass reaches it, so that the cost is linear in depth."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial
from typing import Callable, Mapping

import numpy as np

from .._graph.layers import Layer
from .._graph.model import ModelGraph
from .._graph.nodes import Value
from .._mx.adjustments import Adjustment, accumulate
from .._mx.protocols import Parameter, Tensor
from .._trace.interpreter import Interpreter
from .._trace.recorder import StaleTraceError
from .._trace.run import TracedRun
from . import statistics
from .progress import Progress
from .statistics import ActivationStats

_MOST_PASSES = 10


class Scaler:
    """A trace holds as constants whatever the net's Python has read from its arrays.

    So after a pass the net itself runs. If it then does anything else, the new trace gets a pass.
    """

    def __init__(self, run: TracedRun, net: ModelGraph) -> None:
        self.net = net  # the latest trace
        self.totals: dict[Parameter, Adjustment] = {}
        self.may_adjust = True  # the last pass only measures
        self._run = run
        self._is_settled = False
        self._used: set[Parameter] = set()
        self._inputs: dict[Layer, dict[Value, Tensor]] = {}
        self._interpreter: Interpreter

    def run(self, visit: Callable[[Layer], None], label: str) -> None:
        """Visit each layer when its pre-activation has been computed."""
        for passes in range(1, _MOST_PASSES + 1):
            self.may_adjust, self._is_settled = passes < _MOST_PASSES, True
            with suppress(StaleTraceError):  # a factor has changed the size of a mask
                self._run.interpreting(self.net, partial(self._visit_all, visit, label))
            if self._is_settled:
                return
            earlier, self.net = self.net, self._run.run_again(self.net)
            if self.net is earlier:
                return

    def _visit_all(self, visit: Callable[[Layer], None], label: str) -> None:
        flow, layers = self.net.flow, self.net.layers
        self._interpreter = Interpreter(flow.graph, flow.data)
        self._used.clear()
        starting = {layer.operation: layer for layer in layers}
        ending = {flow.producer[layer.pre_activation]: i for i, layer in enumerate(layers)}
        with Progress() as progress:
            for op in self._interpreter.steps():
                if op in starting:
                    inputs = flow.data.intersection(op.inputs)
                    self._inputs[starting[op]] = {v: self._interpreter[v] for v in inputs}
                if op in ending:
                    layer = layers[ending[op]]
                    visit(layer)
                    self._used.update(layer.weights)
                    del self._inputs[layer]
                    progress.show(f"{label}: layer {ending[op] + 1} of {len(layers)}")
        del self._interpreter  # and with it the last arrays

    def is_first_use(self, layer: Layer) -> bool:
        """Whether no earlier layer has one of its weights."""
        return self._used.isdisjoint(layer.weights)

    def stats_of(self, layer: Layer) -> ActivationStats:
        """Of a layer's pre-activation, without any gates."""
        values = self._interpreter[layer.pre_activation].asnumpy()
        table = statistics.table(self.net, layer.pre_activation, values, layer.unit_axis)
        found = statistics.stats_of(table[:, :, :, layer.transform_units])
        if not math.isfinite(found.variance):
            raise ValueError(
                f"The pre-activation of '{self._run.name_of(layer)}' has variance {found.signal}, "
                "so no weight was changed. gluon_init.diagnose shows whether the batch or the "
                "weights are at fault."
            )
        return found

    def rescale(self, layer: Layer, factor: float) -> None:
        """Multiply a layer's weights, except those of its gates."""
        adjustment = Adjustment(factor)
        if layer.gates and layer.matrix:
            matrix, geometry = layer.matrix
            factors = np.ones(self.net.flow.parameter_shapes[matrix])
            factors.swapaxes(0, geometry.out_axis)[layer.transform_units] = factor
            adjustment = Adjustment(factors)
        self.adjust(layer, dict.fromkeys(layer.weights, adjustment))

    def adjust(self, layer: Layer, adjustments: Mapping[Parameter, Adjustment]) -> None:
        """Change some parameters of the layer that is being visited, and compute it again."""
        self._is_settled = False
        self._run.adjuster.apply(adjustments)
        accumulate(self.totals, adjustments)
        for parameter in adjustments:
            self._interpreter.refresh(parameter)
        self._interpreter.run(layer.operation, self._inputs[layer])
        for op in layer.operations[1:]:
            self._interpreter.run(op)


def require_different_samples(net: ModelGraph) -> None:
    graph = net.flow.graph
    for value in graph.inputs:
        table = statistics.table(net, value, graph.given[value].asnumpy(), None)
        if not (table == table[:, :1]).all():
            return
    raise ValueError(
        "The samples in the batch are all the same, so there is no signal to scale. Pass a batch "
        "of real data."
    )
