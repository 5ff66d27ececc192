"""``auto_initialize``."""

from __future__ import annotations

from typing import Any, Callable, Optional

import mxnet as mx

from .. import _checks, _undo
from .._analysis.loss import Loss, LossFunction, split_loss
from .._graph.model import ModelGraph
from .._mx import parameters
from .._mx.protocols import Context
from .._planning import filler
from .._planning.plan import Plan
from .._planning.rules import Rules
from .._trace.run import TracedRun
from . import selection
from .explanation import explain
from .scales import fit


def auto_initialize(
    net: mx.gluon.Block,
    *inputs: Any,
    loss: Optional[LossFunction] = None,
    rules: Optional[Rules] = None,
    seed: Optional[int] = None,
    ctx: Any = None,
    force_reinit: bool = False,
    train_mode: bool = True,
    **keywords: Any,
) -> Plan:
    """Give each parameter the start that its place in the net calls for.

    It runs one batch to see which operators the net uses, chooses an initializer for each
    parameter, and then scales each layer on that batch. It trains nothing.

    ==========================================  ===============================================
    Place                                       Start
    ==========================================  ===============================================
    Anything new that joins a loaded model      whatever leaves that model's output as it was
    A layer that steers another signal          zero weights, and the bias that changes nothing
    A last layer, if ``loss`` is given          small, with the bias that minimises the loss
    The end of a residual branch                small
    A deep stack of ReLU, GELU and their kin    :class:`LooksLinear`
    Another deep stack without skips or norms   :class:`DeltaOrthogonal`, with centring biases
    A recurrent layer                           :class:`Recurrent`, for the batch's length
    A highway gate                              :meth:`HighwayBias.for_depth`
    A layer behind gates that were left open    the identity
    A layer that only a norm reads              :class:`FanIn`, scaled small
    The first layer before sin(ω·u)             large, in proportion to ω
    An embedding that is tied, combined with    small
    another, or read by attention
    Any other layer                             :class:`FanIn`, with zero biases
    ==========================================  ===============================================

    A layer steers if it feeds an ``exp``, scales or shifts another signal, gates a residual
    branch, or tells a sampler where to look. Gates that pass through a sigmoid do not count,
    because they have no value that changes nothing.

    Rules win over this table. So does a value that a layer's own initializer sets on purpose,
    such as a gate, a prior or a small head, but not a generic scheme such as Xavier. A parameter
    whose use is not understood gets the fan-in rule and a note.

    Parameters
    ----------
    net
        Any Gluon block, an imported ``SymbolBlock`` too. It need not be initialized.
    inputs, keywords
        One batch of real data, as ``net`` takes it, in NumPy or MXNet arrays.
    loss
        A function from the net's output on this batch to the loss, as one number or one for each
        sample. With it, the net starts at the best constant prediction, such as the targets'
        mean, and hidden layers start smaller. A last layer that is recurrent, or whose result is
        normalized, keeps its usual start. If the net has an input named ``loss``, that gets this
        argument instead.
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
        If false, the net runs as it does for a prediction, but a new BatchNorm works as it will
        in training.

    Returns
    -------
    Plan
        What each parameter got, with the ``reason``. ``std`` includes the scaling on the batch.

    Raises
    ------
    TypeError, ValueError
        As in :func:`initialize`, and if the batch does not suit the net, has fewer than two
        different samples, or leads to NaN; or if ``loss`` raises, is not finite or ignores the
        output. After any error or Ctrl-C, the net is as it was.

    Examples
    --------
    >>> net = nn.HybridSequential()
    >>> net.add(nn.Dense(8, activation="relu"), nn.Dense(2))
    >>> done = auto_initialize(net, np.random.randn(64, 4), seed=0)
    >>> [entry.reason for entry in done if entry.name.endswith("weight")]
    ['It is a hidden layer, followed by relu.', "It makes the net's output."]
    """
    seed = None if seed is None else _checks.integer("seed", seed)
    contexts = None if ctx is None else parameters.as_contexts(ctx)
    force_reinit = _checks.flag("force_reinit", force_reinit)
    loss, keywords = split_loss(net, inputs, keywords, loss)
    run = TracedRun(net, inputs, keywords, train_mode)
    objective = None if loss is None else Loss(run, loss)
    restorers: list[Callable[[], None]] = []

    def job() -> Plan:
        model = _described(run, contexts)
        chosen = selection.choose(run, model, rules, force_reinit, has_loss=loss is not None)
        restorers.insert(0, filler.snapshot(chosen.choices, seed))
        filler.fill(chosen.choices, selection.FALLBACK, seed, contexts)
        run.finish([*model.flow.parameter_shapes])
        return explain(chosen, fit(run, chosen, objective))

    return run.exclusively(job, _undo.in_turn(restorers))


def _described(run: TracedRun, contexts: list[Context] | None) -> ModelGraph:
    """Run the net, with placeholders where it has no values yet, and settle its shapes."""
    free = [p for p in run.names if not parameters.is_fixed(p)]
    placed = [parameters.contexts(p) for p in free if parameters.has_contexts(p)]
    home = contexts or (placed[0] if placed else [mx.current_context()])
    for parameter in run.names:
        if parameters.is_fixed(parameter) and not (placed and parameters.is_placed(parameter)):
            parameters.place(parameter, home, None)
        elif (
            contexts
            and parameters.has_contexts(parameter)
            and parameters.contexts(parameter) != contexts
        ):
            parameter.reset_ctx(contexts)
    run.finish([p for p in run.names if parameters.has_values(p)])
    blank = {
        p: parameters.contexts(p) if parameters.has_contexts(p) else home
        for p in free
        if not parameters.has_values(p)
    }
    model, shapes = run.record(blank, run.batch(home[0]))
    for parameter, shape in shapes.items():
        parameter.shape = shape
    return model
