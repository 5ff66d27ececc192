"""Errors and warnings about a set of choices. They all come before the net is changed."""

from __future__ import annotations

from collections import defaultdict

import mxnet as mx
import numpy as np

from .._initializers.base import describe
from .._initializers.highway_bias import highway_values
from .._mx import arrays, parameters, trainers
from .._pretrained.initializer import Pretrained
from .._warnings import warn
from . import schemes
from .param_info import ParamInfo
from .plan import is_missing
from .precedence import Choice, doubles_its_inputs, has_own_highway_bias, is_set_on_purpose
from .rules import AUTO, KEEP, Directive, InitializerOrKeep, Rule

_MOST_BIASES_NAMED = 4


def check(choices: list[Choice], default: InitializerOrKeep | None, rules: list[Rule]) -> None:
    """Fail now, not at the first forward pass."""
    by_param = {choice.param: choice for choice in choices}
    for rule in rules:
        _check_rule(rule, [by_param[param] for param in (*rule.named, *rule.enclosed)])
    for choice in choices:
        if choice.is_filled:
            _check_filling(choice)
        elif choice.given is KEEP and not parameters.has_values(choice.param.parameter):
            raise ValueError(
                f"'{choice.param.name}' is to be kept, but it has no values. Load them first, "
                "or add a rule that gives it an initializer."
            )
    _warn_if_default_is_unused(choices, default)
    _warn_of_doubtful_gates(choices)


def refuse_flat(choices: list[Choice]) -> None:
    for choice in choices:
        if choice.is_filled and choice.param.is_flat and not choice.is_loaded:
            raise NotImplementedError(
                f"'{choice.param.name}' belongs to a fused recurrent layer, which on MXNet 2 keeps "
                "all its weights in one flat vector. Use cells such as rnn.LSTMCell, or "
                "initialize this layer and the others separately."
            )


def _check_rule(rule: Rule, matched: list[Choice]) -> None:
    if isinstance(rule.initializer, Pretrained):
        if not any(choice.rule is rule for choice in matched):
            raise ValueError(
                f"The rule {rule} loads nothing, because earlier rules take all that it matches. "
                "The first rule that reaches a parameter wins, so move this one up."
            )
        return
    free = [choice for choice in matched if not choice.param.is_constant]
    if isinstance(rule.initializer, Directive) or any(
        choice.param in rule.named for choice in free
    ):
        return
    if not free:
        warn(f"The rule {rule} has no effect: it matches only constants.")
    elif any(schemes.for_layer(rule.initializer, choice.layer) for choice in free):
        return
    elif any(choice.param.is_weight or choice.param.is_bias for choice in free):
        warn(
            f"The rule {rule} has no effect: {type(rule.initializer).__name__} sets no parameter "
            f"of such layers. To insist, name the parameter, such as {free[0].param.name!r}."
        )
    else:
        raise ValueError(
            f"The rule {rule} matches only blocks without weights. Name the parameters "
            f"themselves, such as {free[0].param.name!r}."
        )


def _check_filling(choice: Choice) -> None:
    param, initializer = choice.param, choice.configured
    dtype = np.dtype(param.parameter.dtype)
    if schemes.is_ours(initializer) and not choice.is_loaded:  # which ``bind`` has checked
        initializer._check(param.name, param.known_shape(), dtype)
    elif isinstance(initializer, mx.init.Constant) and np.isscalar(initializer.value):
        is_float = dtype.kind == "f"
        if is_float and float(np.finfo(dtype).max) < abs(initializer.value) < np.inf:  # type: ignore[arg-type]
            raise ValueError(
                f"The constant {initializer.value!r} cannot fill '{param.name}': it overflows "
                f"{arrays.dtype_name(dtype)}. Use a wider dtype or a smaller value."
            )
    if trainers.is_on_server(param.parameter):
        raise RuntimeError(
            f"'{param.name}' cannot get new values, because a Trainer's distributed kvstore holds "
            "the old ones. Initialize the net before the Trainer's first step."
        )


def _warn_if_default_is_unused(choices: list[Choice], default: InitializerOrKeep | None) -> None:
    if default is None or default is KEEP:
        return
    weights = [choice for choice in choices if choice.param.is_weight and choice.is_filled]
    if any(choice.source == "default" for choice in weights):
        return
    lost = [
        choice.param.name
        for choice in weights
        if choice.source == "layer"
        and not is_set_on_purpose(choice.param)
        and schemes.for_layer(default, choice.layer)
        and not (type(choice.given) is type(default) and choice.given == default)
    ]
    if lost:
        warn(
            f"init={_quoted(default)} reaches no weight, because the layers have initializers "
            f"of their own, as for {_some(lost)}. To override those, pass "
            f"rules={{'*': {_quoted(default)}}}."
        )


def _warn_of_doubtful_gates(choices: list[Choice]) -> None:
    """Name the layers that got a highway bias along with others that they do not resemble."""
    reached: dict[Rule | None, list[ParamInfo]] = defaultdict(list)
    for choice in choices:
        is_named = choice.rule is not None and choice.param in choice.rule.named
        if choice.is_filled and highway_values(choice.configured) and not is_named:
            reached[choice.rule].append(choice.param)
    for biases in reached.values():
        alike: dict[object, list[ParamInfo]] = defaultdict(list)
        for bias in biases:
            form = bias.shape(), doubles_its_inputs(bias)
            alike["declared" if has_own_highway_bias(bias) else form].append(bias)
        _, *others = sorted(alike.values(), key=_likeness_to_gates, reverse=True)
        if doubtful := [repr(bias.name) for group in others for bias in group]:
            more = " and more" if len(doubtful) > _MOST_BIASES_NAMED else ""
            warn(
                f"HighwayBias also sets {', '.join(doubtful[:_MOST_BIASES_NAMED])}{more}, which "
                "may not belong to a highway layer. Give it to the highway layers alone, with "
                "rules={'<their block>': HighwayBias()}."
            )


def _likeness_to_gates(biases: list[ParamInfo]) -> tuple[bool, bool, int]:
    return has_own_highway_bias(biases[0]), doubles_its_inputs(biases[0]), len(biases)


def warn_of_missing(choices: list[Choice]) -> None:
    if missing := [choice.param.name for choice in choices if is_missing(choice)]:
        warn(
            f"Left {_some(missing)} without values: the graph marks a constant there, but does "
            "not hold its values. Load them from the exported .params file."
        )


def warn_of_kept(choices: list[Choice], rules: list[Rule]) -> None:
    _warn_of_kept(choices, rules, "fanin", 'initialize(net, "keep"', {})


def warn_of_idle_auto(choices: list[Choice], rules: list[Rule]) -> None:
    _warn_of_kept(choices, rules, AUTO.value, "auto_initialize(net, batch", {"*": KEEP.value})


def _warn_of_kept(
    choices: list[Choice], rules: list[Rule], start: str, call: str, last_rule: dict[str, str]
) -> None:
    """Advise the call that redraws what the rules reach, or else the last block, and no more."""
    kept = [choice.param.name for choice in choices if choice.has_old_values]
    if not kept:
        return
    wanted = {rule.key: rule.value for rule in rules} or {kept[-1].rpartition(".")[0] or "*": start}
    wanted.update({key: value for key, value in last_rule.items() if key not in wanted})
    pairs = ", ".join(f"{_quoted(key)}: {_quoted(value)}" for key, value in wanted.items())
    warn(
        f"Kept {_some(kept)}: already initialized. force_reinit=True redraws all that no rule "
        f"keeps. To redraw one part, call {call}, rules={{{pairs}}}, force_reinit=True)."
    )


def _some(names: list[str]) -> str:
    others = f" and {len(names) - 1} more parameters" if len(names) > 1 else ""
    return f"'{names[0]}'{others}"


def _quoted(value: object) -> str:
    if isinstance(value, Pretrained):
        return repr(value)
    if isinstance(value, mx.init.Initializer):
        package = "mx.init." if type(value).__module__ == mx.init.__name__ else ""
        return package + describe(value)
    if isinstance(value, tuple):
        return f"({', '.join(map(_quoted, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, type):
        modules = {"nn": mx.gluon.nn, "rnn": mx.gluon.rnn}
        found = [name for name in modules if getattr(modules[name], value.__name__, None) is value]
        return ".".join([*found, value.__name__])
    return f'"{value}"' if isinstance(value, str) and '"' not in value else repr(value)
