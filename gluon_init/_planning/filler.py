"""Carry out the choices. A deferred one waits for the first forward pass."""

from __future__ import annotations

import hashlib
import itertools
import struct
import threading
from functools import partial
from typing import Callable, NamedTuple, cast

import mxnet as mx
import numpy as np

from .. import _undo
from .._initializers.base import KeyedName
from .._mx import arrays, modes, parameters, streams, trainers
from .._mx.protocols import Context, Initializer, Parameter, Tensor
from .._mx.statistic import Statistic
from .._pretrained.initializer import Pretrained
from .._pretrained.loaded import Loaded
from . import schemes
from .param_info import ParamInfo
from .plan import is_missing
from .precedence import Choice, configure
from .rules import InitializerOrKeep

_numpy_lock = threading.Lock()


class Seed(NamedTuple):
    """One parameter's share of ``seed=``."""

    key: list[int]  # for our initializers and NumPy
    for_mxnet: int


def fill(
    choices: list[Choice], default: InitializerOrKeep, seed: int | None, ctx: list[Context] | None
) -> None:
    by_param = {} if seed is None else seeds(seed, choices)
    contexts = _contexts(choices, ctx)
    redrawn = _redrawn(choices)
    fillers = {c.param: Filler(c, default, by_param.get(c.param)) for c in choices if c.is_filled}

    started = [choice for choice in choices if choice.param in contexts]
    direct = {choice.param for choice in started if _is_direct(choice, contexts[choice.param])}

    def takes_only_a_key(choice: Choice) -> bool:
        is_keyed = schemes.is_ours(choice.configured) or schemes.is_fixed(choice.configured)
        return is_keyed and choice.param in direct and not choice.param.awaited()

    # Keys are drawn ahead only where no other draw comes between them, so the stream's order holds.
    for draws_ahead, group in itertools.groupby(started, takes_only_a_key):
        run = list(group)
        if draws_ahead and seed is None:
            _draw_keys([fillers[choice.param] for choice in run])
        for choice in run:
            param = choice.param
            gradients = parameters.dense_gradients(param.parameter)
            if param in direct:
                fill_array = partial(fillers[param], param.parameter.name, is_unused=True)
                job = partial(parameters.start_directly, param.parameter, fill_array)
            else:
                job = partial(_start, choice, fillers, contexts[param])
            modes.run_as(param.numpy_mode, job)
            parameters.reuse_gradients(param.parameter, gradients)
            if isinstance(choice.configured, Loaded) and parameters.is_ready(param.parameter):
                choice.configured.release()
    trainers.forget(redrawn)


def _is_direct(choice: Choice, contexts: list[Context]) -> bool:
    """Whether it can be filled now, in an array that Gluon has not zeroed."""
    if not choice.is_filled or choice.param.is_constant or choice.waits or contexts != [mx.cpu()]:
        return False
    is_ordinary = parameters.is_ordinary(choice.param.parameter)
    return is_ordinary and schemes.sets_every_value(choice.configured)


def _draw_keys(fillers: list[Filler]) -> None:
    def is_random(initializer: object) -> bool:
        return schemes.is_ours(initializer) and initializer._is_random()

    drawing = [filler for filler in fillers if is_random(filler.choice.configured)]
    for filler, key in zip(drawing, streams.draw_keys(len(drawing)) if drawing else ()):
        filler.key = key


def snapshot(choices: list[Choice], seed: int | None) -> Callable[[], None]:
    """Return a function that undoes ``fill``, which never writes to a parameter's old values."""
    redrawn = _redrawn(choices)
    restorers = [
        _undo.snapshot(choice.param.parameter for choice in choices),
        _undo.snapshot(trainers.state_holders(redrawn)),
        parameters.gradients_snapshot(redrawn),
        modes.snapshot(),
    ]
    if seed is None and any(c.is_filled and _may_use_numpy(c.configured) for c in choices):
        restorers.append(partial(np.random.set_state, np.random.get_state()))
    return _undo.in_turn(restorers)


def _redrawn(choices: list[Choice]) -> list[Parameter]:
    filled = (choice.param.parameter for choice in choices if choice.is_filled)
    return [parameter for parameter in filled if parameters.is_ready(parameter)]


def _contexts(choices: list[Choice], ctx: list[Context] | None) -> dict[ParamInfo, list[Context]]:
    """Where each parameter that is to be filled or moved goes."""
    params = [
        choice.param
        for choice in choices
        if choice.is_filled or (choice.param.is_constant and not is_missing(choice))
    ]
    if ctx:
        return dict.fromkeys(params, ctx)
    # A new layer joins the rest of the net, if that is all in one place.
    free = (choice.param.parameter for choice in choices if not choice.param.is_constant)
    places = {tuple(parameters.contexts(p)) for p in free if parameters.has_contexts(p)}
    shared = list(places.pop()) if len(places) == 1 else parameters.as_contexts(None)
    contexts, filled = {}, {choice.param for choice in choices if choice.is_filled}
    for param in params:
        if not parameters.is_placed(param.parameter):
            contexts[param] = shared
        elif param in filled or not parameters.is_ready(param.parameter):
            contexts[param] = parameters.contexts(param.parameter)
    return contexts


def _start(choice: Choice, fillers: dict[ParamInfo, Filler], contexts: list[Context]) -> None:
    param = choice.param
    if isinstance(param.parameter, Statistic) and isinstance(choice.configured, Loaded):
        parameters.place(param.parameter, contexts, None)
        param.parameter.assign(choice.configured.adapted().astype(np.float64))
    elif param.is_constant and not choice.is_filled:
        parameters.place(param.parameter, contexts, param.own_initializer)
    elif param.is_flat and choice.is_loaded:  # Gluon's ``initialize`` would ask for it in slices
        parameters.defer(param.parameter, fillers[param], contexts)
        if param.known_shape():
            parameters.finish(param.parameter)
    elif choice.waits and parameters.known_shape(param.parameter) is not None:
        parameters.defer(param.parameter, fillers[param], contexts)
        for weight in param.awaited():
            if weight in fillers:
                fillers[weight].followers.append(param)
    else:
        parameters.start(param.parameter, fillers[param], contexts)


def _may_use_numpy(initializer: object) -> bool:
    if schemes.is_ours(initializer) or schemes.is_mxnets_random(initializer):
        return False
    return not schemes.is_fixed(initializer)


class Filler(mx.init.Initializer):
    """Only a parameter's pending initialization holds this, so it leaves no trace in the net."""

    key: list[int] | None = None  # if it was drawn ahead

    def __init__(self, choice: Choice, default: InitializerOrKeep, seed: Seed | None) -> None:
        super().__init__()
        self.choice = choice._replace(rule=None)  # a rule would hold on to the whole net
        self._default = default if isinstance(default, mx.init.Initializer) else mx.init.Uniform()
        if isinstance(default, Pretrained):  # whose source would be copied along with the net
            self._default = mx.init.Uniform()
            if default._verbose:
                self._default.set_verbosity(True, default._print_func)
        self._seed = seed
        self._lacks_fans = bool(choice.param.awaited())
        # Parameters whose fans wait for this one's shape. Gluon's own layers would finish them,
        # but a custom block may finish only the parameter that it knows to be deferred.
        self.followers: list[ParamInfo] = []

    def __call__(self, desc: str, arr: Tensor, is_unused: bool = False) -> None:
        param, given, initializer = self.choice.param, self.choice.given, self.choice.configured
        if self._lacks_fans and hasattr(given, "for_layer"):
            initializer = configure(cast(Initializer, given), param.layer_info())
        assert initializer is not None
        if schemes.is_ours(initializer):
            name = KeyedName(param.name)
            name.key = self._seed.key if self._seed else self.key
            name.is_unused = is_unused
            initializer._init_weight(name, arr)
        else:
            self._call_foreign(initializer, desc, arr)
        if getattr(self._default, "_verbose", False):
            self._default._verbose_print(desc, initializer, arrays.classic(arr))
        for follower in self.followers:
            if not follower.awaited():
                parameters.finish(follower.parameter)

    def _call_foreign(self, initializer: Initializer, name: str, arr: Tensor) -> None:
        if not arr.shape:
            # MXNet's initializers cannot index a scalar. A classic array reshapes without a copy.
            arr = arrays.in_current_mode(arrays.classic(arr).reshape((1,)))
        # MXNet's FusedRNN hands its slices to ``global_init``.
        desc = mx.init.InitDesc(name, {"__init__": initializer}, global_init=self._default)
        job: Callable[[], None] = partial(initializer, desc, arr)
        if schemes.is_mxnets_random(initializer):
            job = partial(modes.draw_in_any_dtype, initializer, desc, arr)
        if self._seed is None or schemes.is_fixed(initializer):
            job()
        elif _may_use_numpy(initializer):
            seeded = partial(_with_numpy_seeded, self._seed.key, job)
            streams.run_seeded(self._seed.for_mxnet, seeded)
        else:
            streams.run_seeded(self._seed.for_mxnet, job)


def waiting_load(parameter: Parameter) -> Loaded | None:
    """What ``Pretrained`` has left for the first forward pass. It counts as having values."""
    pending = parameters.pending_initializer(parameter)
    configured = pending.choice.configured if type(pending) is Filler else None
    return configured if isinstance(configured, Loaded) else None


def seeds(seed: int, choices: list[Choice]) -> dict[ParamInfo, Seed]:
    """Each comes from the seed and the name, unless MXNet would repeat an earlier stream."""
    distinct = streams.DistinctSeeds()
    found = {}
    for choice in choices:
        digest = hashlib.sha256(f"{seed}/{choice.param.name}".encode()).digest()
        key = [word >> 1 for word in struct.unpack("<8I", digest)]  # MXNet's seed is a signed int
        # A weight counts even if it is kept, as an earlier call may have drawn it from this seed.
        draws = choice.param.is_weight or (
            choice.configured is not None and not schemes.is_fixed(choice.configured)
        )
        found[choice.param] = Seed(key, distinct.claim(key[0]) if draws else key[0])
    return found


def _with_numpy_seeded(key: list[int], job: Callable[[], None]) -> None:
    """gluonnlp's TruncNorm, like many a user's initializer, draws from NumPy's global stream.

    Call this on a private thread, which Ctrl-C does not reach.
    """
    with _numpy_lock:
        state = np.random.get_state()
        np.random.seed(key)
        try:
            job()
        finally:
            np.random.set_state(state)
