"""Turn the table's start for each layer into a suggestion for each parameter."""

from __future__ import annotations

from typing import Any, Collection, Iterator, Mapping

import mxnet as mx

from .._graph.description import Description
from .._graph.flow import kind
from .._initializers.fan_in import FanIn
from .._layer_info import LayerInfo, fans
from .._mx import parameters
from .._planning.precedence import Suggestion
from . import table
from .places import Place, find_places
from .table import Start, Totals

_PLAIN_STARTS = {
    "scale": ("ones", "a scale"),
    "shift": ("zeros", "a shift"),
}


def starts_for(net: Description, new: Collection[Any]) -> dict[Place, Start]:
    totals = Totals.of(net)
    return {
        place: table.start_of(place, totals, _steps(net, place)) for place in find_places(net, new)
    }


def suggestions_for(net: Description, starts: Mapping[Place, Start]) -> dict[Any, Suggestion]:
    """A parameter in several places gets the start for the first of them."""
    found: dict[Any, Suggestion] = {}
    for parameter, suggestion in _suggestions(net, starts):
        found.setdefault(parameter, suggestion)
    return found


def _suggestions(
    net: Description, starts: Mapping[Place, Start]
) -> Iterator[tuple[Any, Suggestion]]:
    totals = Totals.of(net)
    for parameter in _last_factors(net):
        reason = "a factor of a product that is added to a weight, which so stays as it is"
        yield parameter, Suggestion(None, mx.init.Zero(), reason)
    for place, start in starts.items():
        layer = place.layer
        for weight in layer.weights:
            is_vector = len(net.flow.parameter_shapes[weight]) < 2
            if is_vector and layer.is_fused_rnn:
                terms = net.flow.shapes[layer.input][-1] + layer.operation.setting("state_size")
                reason = "holds all the weights of a recurrent layer in one vector"
                yield weight, Suggestion(None, FanIn(fan_in=terms), reason)
            elif is_vector:
                yield weight, Suggestion(None, mx.init.One(), "scales a weight")
            else:
                yield weight, Suggestion(_info(net, place, weight), start.weights, start.reason)
        units = net.flow.shapes[layer.net_input][layer.unit_axis]
        for bias in layer.biases:
            initializer, reason = table.bias_of(place, start, totals, units, _steps(net, place))
            info = (
                None
                if layer.is_recurrent and table.has_gluons_gates(place)
                else LayerInfo(layer.kind, "bias")
            )
            yield bias, Suggestion(info, initializer, reason)
        if place.end_scale is not None:
            yield place.end_scale, Suggestion(None, *table.end_scale_of(place, totals))
    for parameter, role in net.roles.items():
        if role == "table":
            start = table.table_start(totals)
            yield parameter, Suggestion(None, start.weights, start.reason)
        elif role in _PLAIN_STARTS:
            alias, reason = _PLAIN_STARTS[role]
            yield parameter, Suggestion(None, mx.init.create(alias), reason)
        elif role == "slope":
            yield parameter, Suggestion(None, mx.init.Constant(0.25), "the slope of a PReLU")


def _steps(net: Description, place: Place) -> int:
    return net.flow.shapes[place.layer.input][0] if place.layer.is_fused_rnn else place.calls


def _info(net: Description, place: Place, weight: Any) -> LayerInfo | None:
    """None where the block's own account of its weight is the better one."""
    layer = place.layer
    if layer.axes is None or len(layer.weights) > 1 or layer.is_fused_rnn:
        return None
    if layer.is_recurrent and table.has_gluons_gates(place):
        return None
    shape, (in_axis, out_axis) = net.flow.parameter_shapes[weight], layer.axes
    stride = tuple(layer.operation.setting("stride", ()))
    if layer.kind == "dense" and len(shape) > 2:
        fan_in, fan_out = shape[in_axis], shape[out_axis]  # a batch of matrices
    else:
        fan_in, fan_out = fans(layer.kind, shape, in_axis, out_axis, layer.groups, stride)
    return LayerInfo(
        layer.kind,
        "weight",
        fan_in,
        fan_out,
        fan_in,
        len(layer.biases),
        in_axis,
        out_axis,
        layer.groups,
        stride,
    )


def _last_factors(net: Description) -> Iterator[Any]:
    """In a weight W + B·A, the factor B."""
    for product, _ in net.added_products:
        yield product


def frozen_parameters(net: Description, candidates: Collection[Any]) -> set[Any]:
    """Those that training will not change, with the biases and statistics that go with them."""
    flow = net.flow
    frozen = {p for p in candidates if parameters.is_frozen(p) and net.roles.get(p) != "statistic"}
    for value, (parameter, _) in flow.graph.parameters.items():
        results = [op.outputs[0] for op in flow.consumers(value)]
        if results and net.cut_off.issuperset(results):
            frozen.add(parameter)
    for layer in net.layers:
        if frozen.issuperset(layer.weights) and not layer.gates:
            frozen.update(layer.biases)
    for op in flow.graph.operations:
        if kind(op) == "norm":
            own = [parameter for value in op.inputs[1:] for parameter in flow.origins(value)]
            if frozen.issuperset(own[:2]):
                frozen.update(own)
    return frozen
