"""Gluon's own ``initialize``, where an initializer of ours takes part in it."""

from __future__ import annotations

import itertools

import mxnet as mx

from .. import _undo
from .._initializers.registry import names_ours, resolve
from .._mx import hook, parameters
from .._mx.protocols import Parameter
from .._pretrained.initializer import Pretrained
from . import filler, inventory, loading, precedence, validation


def handle(call: hook.Call) -> bool:
    """Plan and fill as ``gluon_init.initialize`` does. False leaves the whole call to Gluon."""
    is_default_ours = names_ours(call.init)
    # Gluon would replace them without a word, as it does whatever else is deferred.
    keeps_loads = not (call.force_reinit or isinstance(call.init, Pretrained))
    waiting = set(filter(filler.waiting_load, call.parameters)) if keeps_loads else set()
    call = call._replace(parameters=[p for p in call.parameters if p not in waiting])
    ours = {p for p in call.parameters if is_default_ours or names_ours(p.init)}
    if not (ours or waiting):
        return False
    given, contexts = resolve("init", call.init), parameters.as_contexts(call.ctx)
    if call.verbose:
        given.set_verbosity(True)

    # The whole net is planned, so that a part of it gets what it would along with the rest.
    params = inventory.read(*call.find_nets())
    default = given if is_default_ours else mx.init.Uniform()
    choices = precedence.choose(params, default, [], call.force_reinit, {})
    selected = set(call.parameters)
    choices = [choice for choice in choices if choice.param.parameter in selected]
    choices = loading.bind(choices, params, call.force_reinit)
    pending = {p for p in call.parameters if call.force_reinit or not parameters.is_ready(p)}
    covered = {c.param.parameter: c for c in choices if c.param.parameter in pending}
    readable = {p for p, choice in covered.items() if choice.is_loaded or not choice.param.is_flat}
    planned = {p: choice for p, choice in covered.items() if p in ours and p in readable}
    validation.check([*planned.values()], None, [])
    validation.warn_of_missing([*planned.values()])

    def leave_to_gluon(parameter: Parameter) -> None:
        parameter.initialize(None, call.ctx, call.init, force_reinit=call.force_reinit)

    def fill() -> None:
        # Gluon warns of those that have values, and fills those that no block holds.
        for parameter in call.parameters:
            if parameter not in covered:
                leave_to_gluon(parameter)
        # In the net's order, since all draw from one stream.
        for is_planned, run in itertools.groupby(covered, planned.__contains__):
            if is_planned:
                filler.fill([planned[parameter] for parameter in run], given, None, contexts)
            else:
                for parameter in run:
                    leave_to_gluon(parameter)

    undo = [_undo.snapshot(call.parameters), filler.snapshot([*planned.values()], None)]
    _undo.undone_on_error(fill, _undo.in_turn(undo))
    return True
