"""Can every parameter that should learn do so? No start repairs what this file finds.

What is surely a mistake is a problem. What real models also do on purpose, such as leaving an
optional head unused, is a caution. What the user has asked for, by freezing a parameter or by
stopping a gradient, is neither.
"""

from __future__ import annotations

import textwrap
from typing import Collection, Iterable

import mxnet as mx
import numpy as np

from .._graph.flow import Flow
from .._graph.nodes import Operation, Value
from .._graph.operators import Kind, plain_name
from .._mx import parameters
from .._mx.protocols import Array
from .._trace import unregistered
from .figures import Problem
from .loss import Loss
from .passes import values_of, without_gradient
from .verdict.evidence import Evidence, first
from .verdict.fixes import listed

_SQUASHING = {"softmax", "softmaxactivation", "masked_softmax", "sigmoid", "hard_sigmoid", "tanh"}
_OR_FREEZE = "If it is not meant to learn, set its grad_req to 'null'."


def check(evidence: Evidence, loss: Loss | None) -> tuple[list[Problem], list[str]]:
    """The problems and the cautions."""
    run, flow = evidence.run, evidence.net.flow
    if missed := [one for one in run.unregistered if not one.is_harmless]:
        place = missed[0].attribute or missed[0].parameter.name
        return [_problem(place, *unregistered.explain(missed))], []

    def trainable(values: Collection[Value]) -> list[str]:
        found = {p for leaf, (p, _) in flow.graph.parameters.items() if leaf in values}
        return [name for p, name in run.names.items() if p in found and not parameters.is_frozen(p)]

    needed = flow.ancestors(*flow.graph.outputs, *flow.graph.read_out)
    learning = _with_gradient(flow, flow.graph.outputs)
    stops = (op.outputs[0] for op in flow.graph.operations if _is_stop(op))
    excused = learning | flow.ancestors(*needed.intersection(stops))
    cut = trainable(needed - excused)
    problems, cautions = ([_cut(evidence, needed - excused, cut)], []) if cut else _lost(evidence)
    if not run.training:  # a prediction may end in steps that training leaves out
        cautions += [f"Ignore this if training skips the step. {one.message}" for one in problems]
        problems = []

    used = set(trainable(needed))
    if unused := [n for p, n in run.names.items() if not parameters.is_frozen(p) and n not in used]:
        cautions.append(
            f"The output does not depend on {listed(unused)}. Such a parameter cannot learn, and "
            "Trainer.step raises an error about its stale gradient. Call its layer in your forward "
            f"pass and use the result, without attach_grad(), or remove it. {_OR_FREEZE}"
        )
    if loss and evidence.losses and (read := evidence.losses.read):
        problems += _squashed_twice(evidence, loss, read)
        if unread := trainable(learning - _with_gradient(flow, read)):
            cautions.append(
                f"The loss sends no gradient to the outputs that depend on {listed(unread)}. Add "
                f"those outputs to the loss. {_OR_FREEZE}"
            )
    return problems, cautions


def _with_gradient(flow: Flow, outputs: Iterable[Value]) -> set[Value]:
    found = set(outputs)
    for op in reversed(flow.graph.operations):
        if not (found.isdisjoint(op.outputs) or _is_stop(op) or _is_flat(flow, op)):
            found.update(v for place, v in enumerate(op.operands) if place != op.row.picks_by)
    return found


def _is_stop(op: Operation) -> bool:
    return op.paused or op.row.stops_gradient


def _is_flat(flow: Flow, op: Operation) -> bool:
    return op.row.is_flat or not flow.graph.is_float(op.outputs[0]) or _is_over_one_unit(flow, op)


def _is_over_one_unit(flow: Flow, op: Operation) -> bool:
    """Along another axis, a softmax may attend to a sequence that happens to have one step."""
    if op.kind is not Kind.SOFTMAX and _name(op) != "layernorm":
        return False
    shape = flow.shapes[op.inputs[0]]
    is_last = op.setting("axis", -1) in (-1, len(shape) - 1)
    source = flow.source(op.inputs[0], Kind.ELEMENTWISE | Kind.DROPOUT)
    return is_last and shape[-1:] == (1,) and flow.is_made_by(source, Kind.LAYER)


def _name(op: Operation) -> str:
    return str(op.setting("act_type", plain_name(op.name)))


def _cut(evidence: Evidence, values: set[Value], names: list[str]) -> Problem:
    """``values`` get no gradient. Follow the first parameter among them to where its path ends."""
    flow = evidence.net.flow
    start = next(
        v for v, (p, _) in flow.graph.parameters.items() if evidence.run.names[p] == names[0]
    )
    later = flow.descendants([start]) & flow.ancestors(*flow.graph.outputs)
    on_the_way = (op for op in flow.graph.operations if op.outputs[0] in later)
    op = next((op for op in on_the_way if _is_flat(flow, op) or op.outputs[0] not in values), None)
    if op is None:
        value = min(flow.descendants([start]) & flow.graph.read_out)
        how = "asnumpy() or asscalar(), which autograd cannot follow"
        change = "Compute that step with MXNet's operators, or in an autograd.Function."
    elif _is_over_one_unit(flow, op):
        value, how = op.inputs[0], f"a {_name(op)} over one unit, whose result is always the same"
        change = "Remove it, use a sigmoid, give the layer more units, or choose another axis."
    else:
        value = max(later.intersection(op.inputs))
        how = f"the operator '{_name(op)}', which passes no gradient"
        how = f"a cast to {flow.graph.dtypes[op.outputs[0]]}" if op.kind is Kind.COPY else how
        change = (
            "Use a smooth function there, apply it outside the net if it only makes predictions, "
            "or pass the gradient straight through, as in x + stop_gradient(f(x) - x)."
        )
    place = _layer_before(evidence, value) or names[0]
    fault = f"No gradient reaches {listed(names)}. After '{place}', the path is cut by {how}."
    return _problem(place, fault, f"{change} {_OR_FREEZE}")


def _layer_before(evidence: Evidence, value: Value) -> str | None:
    earlier = evidence.net.flow.ancestors(value)
    return next((m.name for m in evidence.measured[::-1] if m.value in earlier), None)


def _lost(evidence: Evidence) -> tuple[list[Problem], list[str]]:
    """A gradient that ends at an operator that is not known, or at one that is flat just now."""
    net = evidence.net
    # A layer that runs several times needs a gradient at only one of its calls.
    taught = {m.layer.weights for m in evidence.measured if m.value not in evidence.never_reached}
    silent = (m for m in evidence.layers[::-1] if m.layer.weights not in taught)
    at = first(silent, lambda m: not m.is_frozen)
    if not at:
        return [], []
    later = net.flow.descendants([at.value]) & net.reached
    op = net.flow.producer[
        min(later - without_gradient(evidence.run, net, later), default=at.value)
    ]
    fault = (
        f"No gradient reaches '{at.name}' from this batch. The operator '{_name(op)}' after it "
        "sends back only zeros."
    )
    if op.kind is Kind.UNKNOWN:
        return [_problem(at.name, fault, f"Give that operator a backward step. {_OR_FREEZE}")], []
    # A schedule may raise a factor, and other data may wake a unit.
    is_elementwise = op.kind in Kind.ELEMENTWISE and len(net.flow.data_inputs(op)) == 1
    return [], [f"{fault} Check for dead units, and for a mask or factor of 0."] * is_elementwise


def _squashed_twice(evidence: Evidence, loss: Loss, read: list[Value]) -> Iterable[Problem]:
    flow = evidence.net.flow
    activations = filter(None, (layer.activation for layer in evidence.net.layers))
    curves = {activation.output: activation.curve for activation in activations}
    for output in dict.fromkeys(read):
        value = flow.source(output, Kind.REARRANGING | Kind.SPLIT | Kind.DROPOUT)
        op = flow.producer.get(value)
        name = curves[value].name if value in curves else op and _name(op)
        if name in _SQUASHING and (again := _applied_by_loss(evidence, loss, output, name)):
            place = _layer_before(evidence, value) or "output"
            fault = (
                f"The output is squashed twice: the net applies a {name} after '{place}', and the "
                f"loss applies a {again} to the result. So no prediction can become confident."
            )
            change = f"Remove the {name} from the net, and apply it only to make predictions."
            yield _problem(place, fault, change)


def _applied_by_loss(evidence: Evidence, loss: Loss, output: Value, own: str) -> str | None:
    """The gradient of a cross-entropy of logits z is w·(f(z) − target), which gives f away."""
    run, net = evidence.run, evidence.net
    outputs = net.flow.graph.outputs
    given, context = values_of(run, net, outputs), run.batch().ctx
    points = np.random.default_rng(0).uniform(-4, 4, (3, *net.flow.shapes[output]))

    def gradient_at(point: Array) -> Array:
        arrays = [point if value == output else given[value] for value in outputs]
        _, found = loss([mx.nd.array(a, context, given[v].dtype) for v, a in zip(outputs, arrays)])
        sent = (one.asnumpy() for v, one in zip(outputs, found) if v == output and one is not None)
        return np.asarray(sum(sent, np.zeros_like(point)))

    try:
        base, *others = run.interpreting(net, lambda: list(map(gradient_at, points)))
    except ValueError:  # it insists on probabilities
        return None

    powers = np.exp(points)
    softmaxes = [powers / powers.sum(axis, keepdims=True) for axis in range(1, points.ndim)]
    for index, (start, one, two) in enumerate([powers / (1 + powers), *softmaxes]):
        left, right = (others[0] - base) * (two - start), (others[1] - base) * (one - start)
        if np.linalg.norm(left - right) < 0.02 * np.linalg.norm(left):
            return "softmax" if index else "sigmoid"
    # Other losses of a softmax, such as CTC, do not change if all classes rise together.
    sums = (np.linalg.norm(base.sum(axis)) for axis in range(1, base.ndim))
    is_blind = any(total < 1e-4 * np.linalg.norm(base) for total in sums)
    return "softmax" if is_blind and own == "softmax" else None


def _problem(place: str, fault: str, change: str) -> Problem:
    fix = textwrap.fill(change, 96, initial_indent="# ", subsequent_indent="# ")
    message = f"{fault} Change your code:\n{textwrap.indent(fix, '    ')}"
    return Problem("miswired", place, message, fix)
