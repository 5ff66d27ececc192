"""``auto_initialize``."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Mapping, Optional

import mxnet as mx
import numpy as np

from .. import _checks, _undo
from .._analysis.progress import Progress
from .._analysis.scaling import Scaler
from .._analysis.trial import Trial
from .._graph.description import Description
from .._graph.layers import Layer
from .._mx import modes, parameters, trainers
from .._mx.adjusting import Adjuster, Adjustment
from .._planning import checking, filling
from .._planning.initializing import Decision, Rules, decide
from .._planning.plan import Plan, PlanEntry
from .._planning.precedence import Suggestion
from .._planning.rules import KEEP
from . import suggesting
from .places import Place
from .starts import Start

_NOT_UNDERSTOOD = "its use was not understood"
_DID_NOT_RUN = "did not run on this batch"


def auto_initialize(
    net: mx.gluon.Block,
    *inputs: Any,
    rules: Optional[Rules] = None,
    seed: Optional[int] = None,
    ctx: Any = None,
    force_reinit: bool = False,
    train_mode: bool = True,
    **keywords: Any,
) -> Plan:
    """Give each parameter the start that its place in the net calls for.

    It runs one batch to see which operators the net uses, chooses an initializer for each
    parameter, and then scales each layer on that batch. It needs no labels and no training.

    ==========================================  ===============================================
    Place                                       Start
    ==========================================  ===============================================
    The end of a residual branch                small; zero if the branch joins kept layers
    A deep stack of ReLU, GELU and their kin    :class:`LooksLinear`
    Another deep stack without skips or norms   :class:`DeltaOrthogonal`, with centring biases
    A recurrent layer                           :class:`Recurrent`, for the batch's length
    A highway gate                              :meth:`HighwayBias.for_depth`
    A tied or a transformer's embedding         small
    Any other layer                             :class:`FanIn`, with zero biases
    ==========================================  ===============================================

    Rules win over this table. So does a value that a layer's own initializer sets on purpose,
    such as a gate or a prior, but not a generic scheme such as Xavier. A parameter whose use is
    not understood gets the fan-in rule and a note.

    Parameters
    ----------
    net
        Any Gluon block, an imported ``SymbolBlock`` too. It need not be initialized.
    inputs, keywords
        One batch of real data, as ``net`` takes it, in NumPy or MXNet arrays.
    rules
        As in :func:`initialize`. The further value ``"auto"`` asks for this table, so
        ``{"head": "auto", "*": "keep"}`` starts the head alone. If its key names parameters, it
        also overrides their layer's own initializer.
    seed
        Makes the values depend only on the seed, the net and the batch.
    ctx
        As in :func:`initialize`.
    force_reinit
        Whether parameters that have values get new ones. By default they are kept, so that a
        new head or adapter can be started on a loaded model. Frozen parameters are kept even
        with ``force_reinit=True``, unless a rule gives them an initializer.
    train_mode
        If false, the net runs as it does for a prediction.

    Returns
    -------
    Plan
        What each parameter got, with the ``reason``. ``std`` includes the scaling on the batch.

    Raises
    ------
    TypeError, ValueError
        As in :func:`initialize`, and if the batch does not suit the net, has fewer than two
        different samples, or leads to NaN. After any error or Ctrl-C, the net is as it was.

    Examples
    --------
    >>> net = nn.HybridSequential()
    >>> net.add(nn.Dense(8, activation="relu"), nn.Dense(2))
    >>> done = auto_initialize(net, np.random.randn(64, 4), seed=0)
    >>> [entry.reason for entry in done if entry.name.endswith("weight")]
    ['followed by relu', 'makes the output']
    """
    seed = None if seed is None else _checks.integer("seed", seed)
    contexts = None if ctx is None else parameters.as_contexts(ctx)
    force_reinit = _checks.flag("force_reinit", force_reinit)
    trial = Trial(net, inputs, keywords, train_mode)
    restorers = [
        _undo.snapshot([*trial.names, *trainers.state_holders([*trial.names])]),
        modes.snapshot(),
    ]

    def job() -> Plan:
        description = _described(trial, contexts)
        decision, starts = _decided(trial, description, rules, force_reinit)
        restorers.insert(0, filling.snapshot(decision.choices, seed))
        filling.fill(decision.choices, decision.default, seed, contexts)
        trial.finish([*description.flow.parameter_shapes])
        adjustments = _scaled(trial, description, decision, starts)
        Adjuster().apply(adjustments)  # to new arrays, which an undo drops
        return _final_plan(description, decision, adjustments)

    def undo() -> None:
        for restore in restorers:
            restore()

    return _undo.undone_on_error(job, undo)


def _described(trial: Trial, contexts: list[Any] | None) -> Description:
    """Run the net, with placeholders where it has no values yet, and settle its shapes."""
    free = [p for p in trial.names if not parameters.is_fixed(p)]
    placed = [parameters.contexts(p) for p in free if parameters.has_contexts(p)]
    home = contexts or (placed[0] if placed else [mx.current_context()])
    for parameter in trial.names:
        if parameters.is_fixed(parameter) and not (placed and parameters.is_placed(parameter)):
            parameters.place(parameter, home, None)
        elif (
            contexts
            and parameters.has_contexts(parameter)
            and parameters.contexts(parameter) != contexts
        ):
            parameter.reset_ctx(contexts)
    trial.finish([p for p in trial.names if parameters.has_values(p)])
    blank = {
        p: parameters.contexts(p) if parameters.has_contexts(p) else home
        for p in free
        if not parameters.has_values(p)
    }
    description, shapes = trial.record(blank, trial.batch(home[0]))
    for parameter, shape in shapes.items():
        parameter.shape = shape
    return description


def _decided(
    trial: Trial, net: Description, rules: Any, force_reinit: bool
) -> tuple[Decision, dict[Place, Start]]:
    """A layer's start depends on which of its neighbours are new, so that is decided first."""
    with_values = [p for p in trial.names if parameters.has_values(p)]
    frozen = suggesting.frozen_parameters(net, with_values).intersection(with_values)
    kept = {parameter: Suggestion(None, KEEP, "frozen") for parameter in frozen}
    anything = Suggestion(None, mx.init.Zero(), "")
    first = decide(
        trial.net, "fanin", rules, force_reinit, {**dict.fromkeys(net.roles, anything), **kept}
    )
    new = {c.slot.parameter for c in first.choices if c.is_filled and c.source == "default"}
    starts, suggestions = suggesting.suggest(net, new)
    suggestions.update(kept)
    decision = decide(trial.net, "fanin", rules, force_reinit, suggestions)
    if not any(choice.is_filled for choice in decision.choices) and not force_reinit:
        checking.warn_of_idle_auto(decision.choices, decision.rules)
    return decision, starts


def _scaled(
    trial: Trial, net: Description, decision: Decision, starts: Mapping[Place, Start]
) -> dict[Any, Adjustment]:
    free = {c.slot.parameter for c in decision.choices if c.is_filled and c.reason}
    by_layer = {place.layer: (place, start) for place, start in starts.items()}
    forks = {place.ends.fork for place in starts if place.ends}
    scaler = Scaler(trial, net, watched=forks)

    def visit(layer: Layer) -> None:
        place, start = by_layer.get(layer, (None, None))
        is_free = free.issuperset(layer.weights)
        free.difference_update(layer.weights)  # a later use must not undo this one's scale
        if not (place and start and start.target and is_free and layer.net_input in net.layer_at):
            return
        target = start.target
        if start.is_relative and place.ends and not place.ends.is_projected:
            target *= scaler.mean_squares.get(place.ends.fork) or 1
        centres = (
            start.is_centred
            and len(layer.biases) == 1
            and layer.biases[0] in free
            and not layer.gates
        )
        scaler.fit(layer, target, centres)

    scaler.run(visit, Progress("auto_initialize"))
    return scaler.adjustments


def _final_plan(
    net: Description, decision: Decision, adjustments: Mapping[Any, Adjustment]
) -> Plan:
    def final(entry: PlanEntry, choice: Any) -> PlanEntry:
        parameter = choice.slot.parameter
        notes, reason, std = [entry.note], entry.reason, entry.std
        if not reason:
            reason = _other_reason(net, choice)
            notes += [reason] * (reason in (_NOT_UNDERSTOOD, _DID_NOT_RUN))
        if adjustment := adjustments.get(parameter):
            factor = float(
                np.max(adjustment.factor)
                if np.ndim(adjustment.factor) == 0
                else adjustment.factor.flat[0]
            )
            std = None if std is None or np.any(adjustment.shift) else std * factor
            notes += [f"× {factor:.3g} on the batch"] * (factor != 1)
        return replace(entry, std=std, note="; ".join(filter(None, notes)), reason=reason)

    return Plan(map(final, decision.plan, decision.choices))


def _other_reason(net: Description, choice: Any) -> str:
    parameter = choice.slot.parameter
    if choice.slot.is_constant:
        return "a constant"
    if choice.source == "rule":
        return f"the rule {choice.rule}"
    if not choice.is_filled:
        return "frozen" if choice.given is KEEP else "has values already"
    if net.roles.get(parameter) == "statistic":
        return "a running statistic"
    if choice.source == "layer":
        return "set by its layer's own initializer"
    if parameter in net.roles:
        return "added to a bias that is set otherwise"
    return _NOT_UNDERSTOOD if parameter in net.flow.parameter_shapes else _DID_NOT_RUN
