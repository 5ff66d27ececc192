"""``auto_initialize``."""

from __future__ import annotations

from typing import Any, Optional

import mxnet as mx

from .. import _checks, _undo
from .._analysis.trial import Trial
from .._graph.description import Description
from .._mx import modes, parameters, trainers
from .._mx.adjusting import Adjuster
from .._planning import filling
from .._planning.initializing import Rules
from .._planning.plan import Plan
from . import choosing
from .explaining import explain
from .fitting import fit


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
    A layer behind gates that were left open    the identity
    A layer that only a norm reads              :class:`FanIn`, scaled small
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
        choices, starts = choosing.choose(trial, description, rules, force_reinit)
        restorers.insert(0, filling.snapshot(choices, seed))
        filling.fill(choices, choosing.FALLBACK, seed, contexts)
        trial.finish([*description.flow.parameter_shapes])
        new = {choice.slot.parameter for choice in choices if choosing.is_ours(choice)}
        adjustments = fit(trial, description, starts, new)
        Adjuster().apply(adjustments)  # to new arrays, which an undo drops
        return explain(description, choices, adjustments)

    return _undo.undone_on_error(job, _undo.in_turn(restorers))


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
