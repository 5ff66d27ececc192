"""The best constant prediction: what the last layers should output if they ignore their input."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from typing import Collection, Dict, List, NamedTuple, Tuple

import mxnet as mx
import numpy as np

from .._graph.layers import Layer
from .._graph.model import ModelGraph
from .._graph.nodes import Operation, Value
from .._graph.operators import Kind
from .._mx.protocols import Array, Parameter, Shape, Tensor
from .._trace.interpreter import Interpreter
from .._trace.run import TracedRun
from .loss import Loss, gradients, not_finite, variable
from .minimiser import Point, minimise, within_reach
from .progress import Progress

# At exactly 0 a product of two layers is flat, and Gluon's sigmoid loss has a wrong gradient.
_NEARLY_ZERO = 1e-7
_ROUNDED_ZERO = 1e-5  # MXNet's log-softmax of one unit is about 1e-6, and not 0

# For a layer's offset or a lone one: each array that is to hold a vector, with that vector's shape.
_Sites = Dict[Parameter, List[Tuple[Value, Shape]]]


class Constant(NamedTuple):
    loss: float
    at_zero: float  # the loss if the last layers output 0
    # What counts as a difference of 1 in this loss. The least loss itself may be 0 or negative.
    scale: float


def best_constant(run: TracedRun, net: ModelGraph, loss: Loss) -> Constant:
    """The least loss if each unit of the last layers ignores the batch. It may not be finite.

    A net whose input goes round those layers, as in a flow, still passes that input on.
    """

    def job() -> Constant:
        layers, sites = _last_layers_and_shifts(net, net.flow.graph.outputs, passes_norms=True)
        for layer in layers:
            sites[layer.weights[0]].append(_along_units(net, layer))
        with Progress() as progress:
            tail = _Tail(run, net, loss, sites, progress)
            first = tail.first_point()
            best = minimise(tail.evaluate, first)
            # Towards infinity the loss is flat, so the rises are those at a finite point.
            finite = within_reach(tail.evaluate, first, best, tail.groups.values())
            rises = [abs(one - best.loss) for one in tail.losses_near(finite)]
            scale = max(filter(math.isfinite, [abs(best.loss), *rises]), default=0)
        return Constant(best.loss, first.loss, scale)

    return run.interpreting(net, job)


def fit_offsets(
    run: TracedRun, net: ModelGraph, loss: Loss, free: Collection[Parameter]
) -> dict[Parameter, Array]:
    """What to add to the last offsets, so that the mean prediction is the best constant one.

    Only those count that are ``free``, and that make an output which the loss reads.
    """

    def job() -> dict[Parameter, Array]:
        read = _outputs_read(net, loss)
        layers, sites = _last_layers_and_shifts(net, read, passes_norms=False)
        for layer in layers:
            if (offset := _offset_of(net, layer)) is not None:
                sites[offset].append(_along_units(net, layer))
        sites = {offset: found for offset, found in sites.items() if offset in free}
        with Progress() as progress:
            tail = _Tail(run, net, loss, sites, progress)
            first = tail.first_point()
            if not first.is_finite:
                raise not_finite(first.loss)
            best = minimise(tail.evaluate, first)
            wanted = within_reach(tail.evaluate, first, best, tail.groups.values())
        return {offset: tail.shift_to(wanted, offset) for offset in sites}

    return run.interpreting(net, job)


def last_layers(net: ModelGraph) -> list[Layer]:
    """The layers that reach an output without going through another, in execution order."""
    return _last_layers_and_shifts(net, net.flow.graph.outputs, passes_norms=True)[0]


def _outputs_read(net: ModelGraph, loss: Loss) -> list[Value]:
    outputs = net.flow.graph.outputs
    arrays = _tensors_of(net, outputs)
    # Off 0, where a head that starts silent may show no slope.
    _, found = loss([mx.nd.add(arrays[value], _NEARLY_ZERO) for value in outputs])
    return [value for value, gradient in zip(outputs, found) if gradient is not None]


def _last_layers_and_shifts(
    net: ModelGraph, outputs: Collection[Value], passes_norms: bool
) -> tuple[list[Layer], _Sites]:
    """Those that reach these outputs without going through a layer."""
    flow, ends = net.flow, {layer.pre_activation for layer in net.layers}
    late = set(outputs)
    for op in reversed(flow.graph.operations):
        if not late.isdisjoint(op.outputs) and ends.isdisjoint(op.outputs):
            # Before a norm, a large bias would drown the signal rather than add to it.
            is_stop = op.kind is Kind.NORM and not passes_norms
            late.update(op.inputs_as("shift") if is_stop else op.inputs)
    shifts: _Sites = defaultdict(list)
    for leaf, (parameter, _) in flow.graph.parameters.items():
        if leaf in late and net.roles.get(parameter) in ("shift", "output"):
            shifts[parameter].append((leaf, flow.shapes[leaf]))
    late &= flow.data
    return [layer for layer in net.layers if layer.pre_activation in late], shifts


def _offset_of(net: ModelGraph, layer: Layer) -> Parameter | None:
    """A layer's bias, or its table if that holds one number a row."""
    is_column = layer.kind == "embedding" and net.flow.shapes[layer.pre_activation][-1] == 1
    added = layer.weight if is_column else layer.bias
    if added is None or layer.is_recurrent:
        return None
    found = net.flow.graph.parameters.get(net.flow.source(added, Kind.REARRANGING))
    return found[0] if found else None


def _along_units(net: ModelGraph, layer: Layer) -> tuple[Value, Shape]:
    shape = net.flow.shapes[layer.pre_activation]
    along = (size if axis == layer.unit_axis else 1 for axis, size in enumerate(shape))
    return layer.pre_activation, tuple(along)


class _Tail:
    """The operations from some sites to the outputs, as a function of the vectors at the sites."""

    def __init__(
        self, run: TracedRun, net: ModelGraph, loss: Loss, sites: _Sites, progress: Progress
    ) -> None:
        self._net, self._loss, self._sites, self._progress = net, loss, sites, progress
        self._training, self._calls = run.training, 0
        self.groups: dict[Parameter, slice] = {}  # where each one's vector lies among the offsets
        self._size = 0
        for parameter, ((_, shape), *_) in sites.items():
            self.groups[parameter] = slice(self._size, self._size + math.prod(shape))
            self._size += math.prod(shape)
        graph, held = net.flow.graph, {value for found in sites.values() for value, _ in found}
        later, wanted = net.flow.descendants(held), {*graph.outputs, *held}
        operations: list[Operation] = []
        for op in reversed(graph.operations):
            is_needed = held.isdisjoint(op.outputs) and not wanted.isdisjoint(op.outputs)
            if is_needed and not later.isdisjoint(op.inputs):
                operations.append(op)
                wanted.update(op.inputs)
        self._arrays = _tensors_of(net, wanted)
        self._graph = replace(graph, operations=tuple(reversed(operations)), parameters={})

    def first_point(self) -> Point:
        first = self.evaluate(np.full(self._size, _NEARLY_ZERO))
        if not first.is_finite:  # as where the loss takes the output's logarithm
            first = self.evaluate(np.full(self._size, 0.5))
        if not first.gradient.any() or abs(first.loss) < _ROUNDED_ZERO:
            self._loss.require_dependence([self._arrays[value] for value in self._graph.outputs])
        return first

    def evaluate(self, offsets: Array) -> Point:
        self._calls += 1
        self._progress.show(f"looking for the best constant prediction: step {self._calls}")
        outputs, vectors, recorded = self._forward(offsets)
        loss, sent = self._loss(outputs)
        heads = [
            (output, gradient)
            for value, output, gradient in zip(self._graph.outputs, outputs, sent)
            if gradient is not None and value in recorded
        ]
        found = [one.asnumpy().ravel() for one in gradients(heads, vectors, self._training)]
        return Point(offsets, loss, np.concatenate([np.zeros(0), *found]) / self._loss.count)

    def _forward(self, offsets: Array) -> tuple[list[Tensor], list[Tensor], set[Value]]:
        """The outputs, the vectors that they come from, and the values that autograd recorded."""
        graph, vectors, recorded = self._graph, [], set()
        # Noise would mislead the search.
        dropouts = {op for op in graph.operations if op.kind is Kind.DROPOUT}
        interpreter = Interpreter(replace(graph, given=self._arrays), (), dropouts)
        for parameter, found in self._sites.items():
            like, part = self._arrays[found[0][0]], offsets[self.groups[parameter]]
            vector = variable(mx.nd.array(part, like.context, like.dtype))
            vectors.append(vector)
            for value, shape in found:
                zeros = mx.nd.zeros_like(interpreter[value])
                with mx.autograd.record():
                    interpreter[value] = mx.nd.broadcast_add(zeros, vector.reshape(shape))
                recorded.add(value)
        for op in interpreter.steps(records=lambda op: not op.paused):
            if not op.paused and not recorded.isdisjoint(op.inputs):
                recorded.update(op.outputs)
        return [interpreter[value] for value in graph.outputs], vectors, recorded

    def losses_near(self, offsets: Array) -> list[float]:
        """If the last layers are off by 0.1, and if the outputs are off by 1."""
        rng = np.random.default_rng(0)
        off_by_one = [
            one + mx.nd.array(rng.choice([-1, 1], one.shape), one.context, one.dtype)
            for one in self._forward(offsets)[0]
        ]
        nearby = self.evaluate(offsets + rng.choice([-0.1, 0.1], self._size))
        return [nearby.loss, self._loss(off_by_one)[0]]

    def shift_to(self, offsets: Array, parameter: Parameter) -> Array:
        """What moves the mean at a parameter's sites to its part of these offsets."""
        means = []
        for value, shape in self._sites[parameter]:
            repeated = tuple(axis for axis, size in enumerate(shape) if size == 1)
            means.append(self._arrays[value].asnumpy().mean(repeated, np.float64).ravel())
        shift: Array = offsets[self.groups[parameter]] - np.mean(means, axis=0)
        return shift.reshape(self._net.flow.parameter_shapes[parameter] if shift.size > 1 else ())


def _tensors_of(net: ModelGraph, wanted: Collection[Value]) -> dict[Value, Tensor]:
    """Run the recorded pass, inside ``run.interpreting``, for these of its arrays."""
    interpreter = Interpreter(net.flow.graph, net.flow.data)
    for _ in interpreter.steps(wanted):
        pass
    return {value: interpreter[value] for value in wanted}
