"""Find a net's parameters and their layers, from its blocks or from a SymbolBlock's graph."""

from __future__ import annotations

import itertools

from .._graph.layers import find_layers
from .._graph.nodes import Operation
from .._graph.operators import Kind
from .._graph.symbols import SymbolGraph
from .._initializers import conventions
from .._initializers.registry import resolve
from .._layer_info import GATES, Geometry, LayerRole
from .._mx import layers, modes, parameters, structure
from .._mx.protocols import Block, Parameter
from . import schemes
from .param_info import ParamInfo, Terms, Use

_INPUT_WEIGHT, _STATE_WEIGHT = "i2h_weight", "h2h_weight"
_RECURRENT_ROLES: dict[str, LayerRole] = {
    _STATE_WEIGHT: "state_weight",
    "h2h_bias": "state_bias",
    "h2r_weight": "projection",
}
_NORM_ROLES: dict[str, LayerRole] = {"gamma": "scale", "beta": "shift"}
# The role and the usual start of each of a norm's inputs after the data.
_NORM_INPUTS: tuple[tuple[LayerRole, str], ...] = (
    *(("scale", "ones"), ("shift", "zeros")),
    *(("statistic", "zeros"), ("statistic", "ones")),
)
_UNKNOWN = Geometry("other")


def read(*nets: Block) -> list[ParamInfo]:
    params: dict[Parameter, ParamInfo] = {}
    for place in itertools.chain.from_iterable(map(structure.walk, nets)):
        block = place.block
        graph = None
        if (symbol := structure.graph_of(block)) is not None:
            variables = {parameter.name: parameter for *_, parameter in place.parameters()}
            graph = SymbolGraph(symbol, variables)
        block_types = {type(outer) for outer in (*place.ancestors, block)}
        numpy_mode = modes.uses_numpy(block_types)
        own = {}  # by attribute, or by the name of the graph's variable
        for name, attribute, parameter in place.parameters():
            key = parameter.name if graph else attribute
            if parameter not in params:
                params[parameter] = _new_param(parameter, key, numpy_mode, graph)
            own[key] = params[parameter]
            own[key].names.append(name)
            own[key].block_types.update(block_types)
            own[key].is_flat = layers.has_flat_parameter(block)
        if graph:
            _read_graph(graph, own)
        elif layers.is_norm(block):
            _read_norm(own)
        elif own:
            _read_names(own, _geometry_of(block))
    return list(params.values())


def _geometry_of(block: Block) -> Geometry:
    """From the table of operators, as for a graph."""
    name, settings = layers.operator_of(block) or ("", {})
    op = Operation(name, {key: str(value) for key, value in settings.items()}, (0, 1, 2), (3,))
    found = op.row.weights and op.row.weights(op, {}, ())
    return found.geometry if found else _UNKNOWN


def _new_param(
    parameter: Parameter, key: str, numpy_mode: bool, graph: SymbolGraph | None
) -> ParamInfo:
    convention = conventions.conventional_initializer(key)
    param = ParamInfo(
        parameter, numpy_mode, parameter.init, convention, parameters.is_fixed(parameter)
    )
    if graph:
        param.recorded_shape = graph.recorded_shape(key)
        param.is_constant |= graph.is_constant(key)
        if parameter.init is None:
            param.own_initializer = _recorded_initializer(param, graph.recorded_initializer(key))
    param.role = _role_by_name(param, key)
    return param


def _recorded_initializer(param: ParamInfo, recorded: str | None) -> str | None:
    """Gluon ignores what a graph records, so that may be anything, even an object's address."""
    # A graph must not make us read a file, which has other names for its variables anyway.
    if recorded is not None and "pretrained" not in recorded.lower().partition(",")[0]:
        try:
            resolve("recorded", recorded)
        except ValueError:
            if not param.is_constant:
                param.note = "its recorded initializer is unknown"
        else:
            return recorded
    return None if param.is_constant else param.convention


def _role_by_name(param: ParamInfo, key: str) -> LayerRole:
    """A weight is a matrix, or anything else that has no starting value."""
    if conventions.is_bias(key):
        return "bias"
    shape = param.shape()
    if shape is None and conventions.is_weight(key):
        return "weight"
    if param.own_initializer is None:
        return "other" if param.convention else "weight"
    return "weight" if shape is not None and len(shape) > 1 else "other"


def _read_norm(own: dict[str, ParamInfo]) -> None:
    for attribute, param in own.items():
        if attribute in _NORM_ROLES or attribute.startswith("running_"):
            param.kind, param.role = "norm", _NORM_ROLES.get(attribute, "statistic")
    _read_names({key: param for key, param in own.items() if param.kind != "norm"}, _UNKNOWN)


def _read_names(own: dict[str, ParamInfo], geometry: Geometry) -> None:
    """Pair each ``x_weight`` with its ``x_bias``."""
    paired: set[str] = set()
    for key, param in own.items():
        if key in paired or not _may_be_matrix(param):
            continue
        weights = [key]
        # A recurrent layer adds its input's and its state's products into the same sum.
        if key.endswith((_INPUT_WEIGHT, _STATE_WEIGHT)):
            stem = key[: -len(_INPUT_WEIGHT)]
            weights = [w for w in (stem + _INPUT_WEIGHT, stem + _STATE_WEIGHT) if w in own]
        paired.update(weights)
        is_the_blocks = key == "weight" or key.endswith((_INPUT_WEIGHT, *_RECURRENT_ROLES))
        pairs = [(own[weight], own.get(_bias_name(weight))) for weight in weights]
        _join(geometry if is_the_blocks else _UNKNOWN, pairs)
    for key, param in own.items():
        for ending, role in _RECURRENT_ROLES.items():
            if param.uses and key.endswith(ending):
                param.role = role


def _may_be_matrix(param: ParamInfo) -> bool:
    shape = param.shape()
    if shape is None:
        return param.convention is None
    return len(shape) > 1 and not param.is_bias


def _bias_name(weight: str) -> str:
    return weight[: -len("weight")] + "bias" if weight.endswith("weight") else ""


def _join(geometry: Geometry, pairs: list[tuple[ParamInfo, ParamInfo | None]]) -> None:
    """Make one layer of these weights, each with its bias."""
    terms = Terms(geometry, [weight for weight, _ in pairs], [bias for _, bias in pairs if bias])
    for weight, bias in pairs:
        for param in filter(None, (weight, bias)):
            param.uses.append(Use(terms, weight))


def _read_graph(graph: SymbolGraph, own: dict[str, ParamInfo]) -> None:
    flow, info_of = graph.flow, {param.parameter: param for param in own.values()}
    for op in flow.graph.operations:
        given = [info_of[p] for value in op.inputs[1:] for p in flow.origins(value)]
        dimensions = len(op.sequence("kernel"))
        if block_type := layers.block_type_of(op.name, op.setting("mode"), dimensions):
            for param in given:
                param.block_types.add(block_type)
        norm_inputs = op.inputs[1:] if op.kind is Kind.NORM else ()
        for value, (role, start) in zip(norm_inputs, _NORM_INPUTS):
            if found := flow.graph.parameters.get(flow.source(value, Kind.REARRANGING)):
                info_of[found[0]].kind = "norm"
                _assign(info_of[found[0]], role, start)
    for layer in find_layers(flow):
        if layer.kind in GATES:
            packed = flow.origins(layer.weight)
            _read_names({p.name: info_of[p] for p in packed}, layer.geometry)
        elif layer.matrix:
            matrix, geometry = layer.matrix
            weight, bias = info_of[matrix], None
            weight.role = "weight"
            if len(layer.biases) == 1:
                bias = info_of[layer.biases[0]]
                _assign(bias, "bias", "zeros")
            _join(geometry, [(weight, bias)])
    unread = {name: param for name, param in own.items() if not param.uses and param.kind != "norm"}
    _read_names(unread, _UNKNOWN)


def _assign(param: ParamInfo, role: LayerRole, start: str) -> None:
    """An operator shows what a variable is, whatever its name."""
    param.role, param.convention = role, start
    # What an operator records goes to all its variables, even a scheme that needs a matrix.
    own = param.own_initializer
    if not param.is_constant and (own is None or schemes.needs_matrix(resolve("recorded", own))):
        param.own_initializer = start
