"""Code to paste for each problem, in terms of the user's ``net`` and ``batch``."""

from __future__ import annotations

import fnmatch
import glob
import re
from typing import Collection, Iterable

import mxnet as mx
import numpy as np

from ..._graph.layers import Layer
from ..._graph.model import ModelGraph
from ..._mx import arrays, parameters
from ..._mx.protocols import Parameter
from ..._planning import inventory
from ..._planning.precedence import is_set_on_purpose
from ..._trace.run import TracedRun
from .. import statistics
from .evidence import Evidence, Fault, Fix, advice

_NAMES_IN_A_MESSAGE = 3
_LARGEST_OWN_VALUE = 10  # as a bias or a scale, this drowns or saturates a signal of variance 1


def redraw(evidence: Evidence, fault: Fault, follows_a_fix: bool = False) -> Fix:
    """A call to ``auto_initialize`` for the part at fault.

    A fix for the data may put the net inside a block, so after one the part must be the whole net.
    """
    run, net = evidence.run, evidence.net
    params = [p for p in inventory.read(run.net, takes_flat_rnns=True) if not p.is_constant]
    every = {param.parameter for param in params}
    own = {param.parameter for param in params if is_set_on_purpose(param)}
    blamed = fault.insisted or [*_part_at_fault(net, fault, every)]
    if all(map(parameters.is_frozen, blamed)):
        names = _listed([name for parameter, name in run.names.items() if parameter in blamed])
        return advice(f"Load trained values for what is frozen, or unfreeze it: {names}.")
    if fault.is_isolated:
        part = named = set(fault.insisted)
    else:
        # ``auto_initialize`` would keep such values, or bring back those that a fix has replaced.
        insisted = (*fault.insisted, *_harmful(evidence, filter(parameters.is_ready, own)))
        part = _part_at_fault(net, fault._replace(insisted=insisted), every)
        named = {*insisted} & part & own
    keys = _globs([run.names[p] for p in run.names if p in named], run.names.values())
    if part.issuperset(every.intersection(net.roles)) and not fault.is_isolated:
        rules, what = {"*" * follows_a_fix + key: "auto" for key in keys}, "the whole net"
    else:
        keys += _keys_for(run, part - named, part | (run.names.keys() - every), own)
        rules, what = {**dict.fromkeys(keys, "auto"), "*": "keep"}, f"only {_listed(keys)}"
    if any(parameters.is_frozen(w) for layer in net.layers for w in layer.weights if w in part):
        what += ", except what is frozen"
    if overridden := [run.names[p] for p in run.names if p in named and p in own]:
        what += f", and overrides the initializer of {_listed(overridden)}"
    return Fix(_auto_initialize(evidence, rules), f"Fix, which redraws {what}")


def followed_by(fix: Fix, second: Fix) -> Fix:
    if second.is_advice:
        return fix
    if fix.code.splitlines()[-1].startswith("#"):  # the user has to act first
        return fix._replace(code=f"{fix.code}\n# Then initialize the net again: {second.code}")
    return Fix(f"{fix.code}\n{second.code}", second.lead.replace("which", "which also"))


def _harmful(evidence: Evidence, candidates: Iterable[Parameter]) -> list[Parameter]:
    """Those whose values suit no hidden layer, whatever the rest of the net starts from."""
    net = evidence.net
    early = net.flow.ancestors(*(layer.input for layer in net.layers))
    hidden = {p for leaf, (p, _) in net.flow.graph.parameters.items() if leaf in early}
    hidden -= {bias for layer in net.layers if layer.gates for bias in layer.biases}
    on_the_way = {
        parameter
        for measured in evidence.trunk
        for parameter in (*measured.layer.weights, *evidence.norm_parameters(measured)[:1])
    }

    def is_harmful(parameter: Parameter) -> bool:
        found = parameters.values(parameter)
        if not np.isfinite(found).all():
            return True
        if parameter not in hidden:
            return False
        if not found.any():
            return parameter in on_the_way
        is_uniform = net.roles.get(parameter) == "weight" and not np.ptp(found)
        return is_uniform or statistics.mean_square(found) > _LARGEST_OWN_VALUE**2

    return [p for p in candidates if not parameters.is_frozen(p) and is_harmful(p)]


def _part_at_fault(net: ModelGraph, fault: Fault, every: set[Parameter]) -> set[Parameter]:
    """What comes after a redrawn layer goes with it, since it would get unfamiliar input."""
    if fault.since is None:
        return every
    flow = net.flow
    layer = fault.since.layer
    partner = layer if layer.partner is None else net.layer_at.get(layer.partner, layer)
    own = {*layer.weights, *partner.weights, *fault.insisted}
    later = flow.descendants([value for value, (p, _) in flow.graph.parameters.items() if p in own])
    return own | {
        parameter
        for op in flow.graph.operations
        if op.outputs[0] in later
        for value in op.inputs
        for parameter in flow.origins(value)
    }


def _keys_for(
    run: TracedRun,
    wanted: set[Parameter],
    allowed: set[Parameter],
    on_purpose: Collection[Parameter],
) -> list[str]:
    """The largest blocks that hold only allowed parameters; failing that, the parameters."""
    mixed = {block for p, name in run.names.items() if p not in allowed for block in _blocks(name)}
    keys: list[str] = []
    named: list[str] = []
    for parameter, name in run.names.items():
        if parameter not in wanted:
            continue
        if whole := [block for block in _blocks(name) if block not in mixed]:
            keys.append(glob.escape(whole[0]))
        elif parameter not in on_purpose:  # naming it would override its layer's initializer
            named.append(name)
    return [*dict.fromkeys(keys), *_globs(named, run.names.values())]


def _blocks(name: str) -> list[str]:
    """The names of the blocks that a parameter lies in, from the outermost."""
    return [name[: dot.start()] for dot in re.finditer(r"\.", name)]


def _globs(names: list[str], all_names: Collection[str]) -> list[str]:
    """One glob for names that differ only in their numbers, unless it would catch another."""
    others = set(all_names).difference(names)
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(re.sub(r"\d+(?=.*\D)", "*", glob.escape(name)), []).append(name)
    keys: list[str] = []
    for pattern, members in families.items():
        is_safe = len(members) > 1 and not fnmatch.filter(others, pattern)
        keys += [pattern] if is_safe else map(glob.escape, members)
    return keys


def _listed(keys: list[str]) -> str:
    more = len(keys) - _NAMES_IN_A_MESSAGE
    return ", ".join(map(repr, keys[:_NAMES_IN_A_MESSAGE])) + (f" and {more} more" * (more > 0))


def _auto_initialize(evidence: Evidence, rules: dict[str, str]) -> str:
    batch = evidence.run.batch()
    arguments = {
        "batch": len(batch.inputs) == 1,
        "*batch": len(batch.inputs) > 1,
        "**keywords": bool(batch.keywords),
        "loss=loss": evidence.losses is not None,
        "train_mode=False": not evidence.run.training,
        "force_reinit=True": True,
        f"rules={rules!r}": bool(rules),
    }
    given = ", ".join(argument for argument, applies in arguments.items() if applies)
    return f"gluon_init.auto_initialize(net, {given})"


def standardize(run: TracedRun, net: ModelGraph, layer: Layer) -> Fix:
    batch, graph = run.batch(), net.flow.graph
    shape = graph.shapes[graph.inputs[0]]
    has_channels = "convolution" in layer.kind and shape == graph.shapes[layer.input]
    lines = [f"standardize = gluon_init.Standardize({f'axis={layer.unit_axis}' * has_channels})"]
    if (dtype := arrays.dtype_name(batch.dtype)) != "float32":
        lines.append(f"standardize.cast({dtype!r})")
    if (contexts := parameters.contexts(layer.weights[0])) != [mx.current_context()]:
        named = ", ".join(f"mx.{context}" for context in contexts)
        lines.append(f"standardize.initialize(None, [{named}])")
    if len(graph.inputs) > 1 or len(batch.inputs) != 1:
        lines.append("# Fit it on that input's training data, and apply it in your forward pass.")
        return Fix("\n".join(lines))
    if len(shape) == 1:
        is_mxnet = arrays.is_array(batch.inputs[0])
        lines.append(f"batch = {'batch' if is_mxnet else 'np.asarray(batch)'}.reshape((-1, 1))")
    hybrid = "Hybrid" if isinstance(run.net, mx.gluon.HybridBlock) else ""
    lines.append(f"inner, net = net, mx.gluon.nn.{hybrid}Sequential()")
    lines.append("net.add(standardize.fit(batch), inner)  # better: fit on all training data")
    return Fix("\n".join(lines))


def fill_gaps(run: TracedRun, place: int | str, given: object) -> Fix:
    """``place`` is an input's position, or its keyword."""
    has_several = len(run.batch().inputs) > 1
    target = f"batch[{place}]" if has_several else "batch"
    target = f"keywords[{place!r}]" if isinstance(place, str) else target
    if arrays.is_array(given):
        line = f"{target}[:] = np.nan_to_num({target}.asnumpy(), posinf=0, neginf=0)"
    elif arrays.flatten(given):
        return advice(f"Drop or fill the NaN and inf in the arrays of {target}.")
    else:
        line = f"{target} = np.nan_to_num(np.array({target}, float), posinf=0, neginf=0)"
    as_list = "batch = list(batch)\n" if has_several else ""
    return Fix(f"{as_list}{line}  # or drop those rows")
