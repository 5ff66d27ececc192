"""Gluon's own ``initialize``, where an initializer of ours takes part in it."""

from __future__ import annotations

import itertools

import mxnet as mx

from .. import _undo
from .._initializers.registry import names_ours, resolve
from .._mx import hook, layers, parameters, structure
from .._mx.protocols import Parameter
from . import filler, inventory, precedence, validation


def handle(call: hook.Call) -> bool:
    """Plan and fill as ``gluon_init.initialize`` does. False leaves the whole call to Gluon."""
    is_default_ours = names_ours(call.init)
    ours = {p for p in call.parameters if is_default_ours or names_ours(p.init)}
    if not ours:
        return False
    given, contexts = resolve("init", call.init), parameters.as_contexts(call.ctx)
    if call.verbose:
        given.set_verbosity(True)

    # The whole net is planned, so that a part of it gets what it would along with the rest.
    places = [place for net in call.find_nets() for place in structure.walk(net)]
    params = inventory.read_blocks([p for p in places if not layers.has_flat_parameter(p.block)])
    default = given if is_default_ours else mx.init.Uniform()
    choices = precedence.choose(params, default, [], call.force_reinit, {})
    pending = {p for p in call.parameters if call.force_reinit or not parameters.is_ready(p)}
    covered = {c.param.parameter: c for c in choices if c.param.parameter in pending}
    planned = {p: choice for p, choice in covered.items() if p in ours}
    validation.check([*planned.values()], None, [])
    validation.warn_of_missing([*planned.values()])

    def leave_to_gluon(parameter: Parameter) -> None:
        parameter.initialize(None, call.ctx, call.init, force_reinit=call.force_reinit)

    def fill() -> None:
        # Gluon warns of those that have values, and fills those whose layer we cannot read.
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
