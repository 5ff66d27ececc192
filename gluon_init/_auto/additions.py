"""The departure for new parts of a loaded model: they start where they leave its output alone."""

from __future__ import annotations

from typing import Collection, Dict, Optional

import mxnet as mx
import numpy as np

from .._graph.curves import curve_between, is_gate
from .._graph.layers import Layer
from .._graph.model import ModelGraph
from .._graph.nodes import Operation, Value
from .._graph.operators import Kind
from .._mx.parameters import shape_of
from .._mx.protocols import Parameter
from .starts import Given, Start, constant, held_at, weights_at

_KEEPS_VALUES = Kind.REARRANGING | Kind.DROPOUT | Kind.POOL
_NEARLY_OPEN = 0.982  # a sigmoid at 4, from where it can still learn
_ROUNDING_STEPS = 8  # the size of a faint value, which must not round to 0

_KEEPS_OUTPUT = "It is new in a loaded model, and at this value it has no effect on the output."
_FAINT = "It is new in a loaded model. At 0 it could not learn, so it starts tiny."
_PASSES_ON = "It comes before a loaded layer, and starts by passing that layer's input on."

_Found = Optional[Dict[Parameter, Start]]  # None where nothing new can do what is asked


class Additions:
    """Follow the values that differ from the loaded model's, and stop them where they join it."""

    def __init__(self, net: ModelGraph, given: Given) -> None:
        self.starts: dict[Parameter, Start] = {}
        # For each result that a new part has a share in, what the loaded model had in its place:
        # an earlier value, times a number.
        self.originals: dict[Value, tuple[Value, float]] = {}
        self.joined: set[Parameter] = set()  # the parameters of those parts
        self.in_the_way: set[Parameter] = set()  # those that change what a loaded layer reads
        self._net, self._flow, self._given = net, net.flow, given
        old = [one for one in net.layer_at.values() if any(w in given.loaded for w in one.weights)]
        if not old or not given.new:
            return
        self._layers = {layer.pre_activation: layer for layer in net.layers}
        activations = (layer.activation for layer in net.layers if layer.activation)
        self._activated = {activation.output: activation for activation in activations}
        self._old_inputs = {value for layer in old for value in (layer.input, layer.weight)}
        self._before = net.flow.ancestors(*self._old_inputs)
        self._after = net.flow.descendants([layer.pre_activation for layer in old])
        self._from_first_input = net.flow.descendants(net.flow.graph.inputs[:1])
        leaves = net.flow.graph.parameters
        self._changed = {value for value, (p, _) in leaves.items() if p not in given.loaded}
        for op in net.flow.graph.operations:
            touched = [value for value in op.operands if value in self._changed]
            if touched and not (self._absorbs(op, touched) or self._passes_on(op)):
                self._changed.update(op.outputs)
        self.in_the_way = self._parameters_behind(self._old_inputs)

    def _absorbs(self, op: Operation, touched: list[Value]) -> bool:
        """If this joins something new to the loaded model, hold that at 0, or a factor at 1."""
        intact = self._intact_operand(op, touched)
        if intact is None:
            return False
        self.joined |= self._parameters_behind(touched)
        level = 1 / self._factor_beside(op) if op.kind is Kind.MULTIPLY else 0
        original = intact if level else self._unmixed(intact, touched)
        self.originals[op.outputs[0]] = original, level or 1
        self.starts.update(self._all_at(touched, level) or {})
        return True

    def _intact_operand(self, op: Operation, touched: list[Value]) -> Value | None:
        flow, result = self._flow, op.outputs[0]
        if op.kind not in Kind.SUM | Kind.MULTIPLY:
            return None
        is_summed = any(reader.kind is Kind.REDUCE for reader in flow.consumers(result))
        if is_summed and op.kind is Kind.MULTIPLY and not flow.data.isdisjoint(touched):
            return None  # the score of a new tower against a loaded one
        for value in op.operands[:1] if op.kind is Kind.SUBTRACT else op.operands:
            if value in touched or flow.shapes[value] != flow.shapes[result]:
                continue
            # Ahead of all loaded layers, a new table for the first input replaces the old one.
            is_main_path = value in self._from_first_input or result not in flow.data
            if value in self._after or (result in self._before and is_main_path):
                return value
        return None

    def _unmixed(self, intact: Value, touched: list[Value]) -> Value:
        """In ``0.8 * h + 0.2 * new(h)``, the first factor has come with the new part."""
        unscaled = self._flow.source(intact, Kind.SCALE)
        read = self._flow.ancestors(*touched, back_to=unscaled)
        return unscaled if unscaled in read and intact not in read else intact

    def _passes_on(self, op: Operation) -> bool:
        """If this is a new layer just before a loaded one, start it as the identity."""
        flow, layer = self._flow, self._layers.get(op.outputs[0])
        if not (layer and layer.matrix and layer.kind in ("dense", "convolution")):
            return False
        weight, geometry = layer.matrix
        is_fresh = weight in self._given.new and weight not in self._given.redrawn
        end = layer.activation.output if layer.activation else layer.pre_activation
        path = flow.ahead(end, _KEEPS_VALUES)
        is_read = (path[-1].outputs[0] if path else end) in self._old_inputs
        if not (is_fresh and is_read) or layer.norm or geometry.groups > 1:
            return False
        is_joined = flow.is_made_by(layer.input, Kind.CONCAT)
        column = 0
        for part in flow.producer[layer.input].inputs if is_joined else [layer.input]:
            if part not in self._changed and flow.shapes[part] == flow.shapes[end]:
                self.starts[weight] = Start(_identity(layer, column), _PASSES_ON)
                self.originals[end] = part, 1
                self.joined.add(weight)
                return True
            column += flow.shapes[part][layer.input_axis]
        return False

    def _parameters_behind(self, values: Collection[Value]) -> set[Parameter]:
        """Those through which these values differ from the loaded model's."""
        flow, pending, seen = self._flow, list(values), set()
        while pending:
            value = pending.pop()
            if value in self._changed and value not in seen:
                seen.add(value)
                pending += flow.producer[value].operands if value in flow.producer else ()
        return {flow.graph.parameters[value][0] for value in seen if value not in flow.producer}

    def _all_at(self, values: Collection[Value], level: float) -> _Found:
        found: dict[Parameter, Start] = {}
        for value in values:
            starts = self._at(value, level)
            if starts is None:
                return None
            found.update(starts)
        return found

    def _at(self, value: Value, level: float, is_faint: bool = False) -> _Found:
        """What holds a value at this level for any batch, or if ``is_faint`` just beside it."""
        flow = self._flow
        if value not in self._changed:
            return None
        if value in flow.graph.parameters:
            return self._parameter_at(flow.graph.parameters[value][0], level, is_faint)
        if value in self._layers:
            return self._layer_at(self._layers[value], level, is_faint)
        op, activation = flow.producer[value], self._activated.get(value)
        if activation and activation.input != value:
            return self._before_curve(activation.input, value, level, is_faint)
        if op.kind in Kind.ELEMENTWISE and len(op.inputs) == 1:
            return self._before_curve(op.inputs[0], value, level, is_faint)
        if op.kind is Kind.NORM and (scales := op.inputs_as("scale")):
            silenced = self._at(scales[0], 0, is_faint or op.row.rectifies)
            shifted = self._all_at(op.inputs_as("shift"), level)
            return None if silenced is None or shifted is None else {**silenced, **shifted}
        if op.kind in Kind.MULTIPLY | Kind.PRODUCT and not level:
            # One factor is enough, and a second zero would leave both without a gradient.
            factors = sorted(op.operands, key=flow.data.__contains__)
            ways = (self._at(factor, 0, is_faint) for factor in factors)
            return min((way for way in ways if way is not None), key=_cost, default=None)
        if op.kind in Kind.MOVING | Kind.DROPOUT | Kind.POOL:
            return self._at(op.inputs[0], level, is_faint)
        if op.kind is Kind.CONCAT or (op.kind in Kind.SUM and not level):
            return self._all_at(op.operands, level)
        return None

    def _before_curve(self, start: Value, end: Value, level: float, is_faint: bool) -> _Found:
        curve = curve_between(self._flow, start, end)
        is_opening = curve.is_gate and level == 1
        earlier = float(curve.inverse(_NEARLY_OPEN)) if is_opening else curve.solve(level)
        if earlier is None:
            return None
        return self._at(start, earlier, is_faint or (earlier == 0 and not curve.is_smooth_at_zero))

    def _parameter_at(self, parameter: Parameter, level: float, is_faint: bool) -> _Found:
        if parameter not in self._given.new:
            return {} if not level and self._given.is_zero(parameter) else None
        initializer = constant(level + is_faint * _faint(parameter), parameter)
        return {parameter: Start(initializer, _FAINT if is_faint else _KEEPS_OUTPUT)}

    def _layer_at(self, layer: Layer, level: float, is_faint: bool) -> _Found:
        given, own = self._given, (*layer.weights, *layer.biases)
        settled = [parameter for parameter in own if parameter not in given.new]
        has_offset = layer.kind == "embedding" or any(bias in given.new for bias in layer.biases)
        if layer.is_recurrent or (layer.gates and not layer.is_only_gates):
            return None  # its units play different parts, which one level cannot suit
        if (level and not has_offset) or not all(map(given.is_zero, settled)):
            return None
        found = dict(held_at(layer, level, _KEEPS_OUTPUT))
        if not level and self._has_zero_factor(layer.input):
            return {bias: found[bias] for bias in layer.biases}  # the branch has its zero already
        if is_faint:
            found.update(weights_at(self._net, layer, _faint(layer.weights[0]), _FAINT))
        return {parameter: start for parameter, start in found.items() if parameter in given.new}

    def _has_zero_factor(self, value: Value) -> bool:
        flow = self._flow
        product = flow.source(value, Kind.TRANSPARENT)
        if not flow.is_made_by(product, Kind.MULTIPLY | Kind.PRODUCT):
            return False
        factors = (flow.origins(factor) for factor in flow.producer[product].inputs)
        return any(found and all(map(self._given.is_zero, found)) for found in factors)

    def _factor_beside(self, product: Operation) -> float:
        """The number in ``h * 2 * sigmoid(u)``, which is there to make up for the sigmoid."""
        flow = self._flow
        if not any(is_gate(flow, value) for value in product.inputs):
            return 1
        beside = (*map(flow.producer.get, product.inputs), flow.only_consumer(product.outputs[0]))
        factors = (op.affine[0] for op in beside if op and op.affine and op.kind is Kind.SCALE)
        return max([1, *factors])


def _cost(starts: dict[Parameter, Start]) -> tuple[bool, bool]:
    return bool(starts), any(start.reason == _FAINT for start in starts.values())


def _faint(parameter: Parameter) -> float:
    return _ROUNDING_STEPS * float(np.spacing(np.ones(1, parameter.dtype))[0])


def _identity(layer: Layer, first_column: int) -> mx.init.Constant:
    """A kernel is 0 outside its centre."""
    assert layer.matrix
    parameter, geometry = layer.matrix
    weight = np.zeros(shape_of(parameter) or (), np.float32)
    kernel = np.moveaxis(weight, (geometry.out_axis, geometry.in_axis), (0, 1))
    matrix = kernel[(..., *((size - 1) // 2 for size in kernel.shape[2:]))]
    np.fill_diagonal(matrix[:, first_column:], 1)
    return mx.init.Constant(weight)
