"""On nets built from a mix of parts, no call changes more than its result says that it changed."""

import random
import signal
import threading
import warnings
from contextlib import contextmanager, nullcontext

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mxnet.gluon import nn, rnn
from support import GLUON_2, Holder, array, interrupted, lines_run_by, stack, tied_dense

import gluon_init

WIDTH, WORDS = 4, 12
TOKENS = np.random.default_rng(0).integers(WORDS - 2, size=(6, 3))
CONTEXTS = [mx.cpu(1), mx.cpu(2)]


def dense(**options):
    return nn.Dense(WIDTH, flatten=False, **options)


def frozen(**way):
    layer = dense()
    setattr(layer.weight, *next(iter(way.items())))
    return layer


def shared():
    first = dense(in_units=WIDTH, use_bias=False)
    return stack(first, tied_dense(WIDTH, first, in_units=WIDTH, flatten=False))


# Each maps (samples, 3, WIDTH) to the same shape.
PARTS = {
    "dense": lambda: dense(activation="tanh"),
    "known shape": lambda: dense(in_units=WIDTH),
    "convolution": lambda: nn.Conv1D(3, 3, padding=1, activation="relu"),
    "batch norm": nn.BatchNorm,
    "layer norm": nn.LayerNorm,
    "dropout": lambda: nn.Dropout(0.3),
    "highway": lambda: gluon_init.Highway(WIDTH, 1),
    "frozen": lambda: frozen(grad_req="null"),
    "no learning rate": lambda: frozen(lr_mult=0),
    "shared": shared,
}
EMBEDDINGS = {"plain": nn.Embedding, "tied": nn.Embedding}
if not GLUON_2:
    PARTS["recurrent"] = lambda: rnn.GRU(WIDTH, layout="NTC")
    EMBEDDINGS["sparse"] = mx.gluon.contrib.nn.SparseEmbedding

CALLS = {
    "plan": lambda net, options: gluon_init.plan(net, force_reinit=True),
    "initialize": lambda net, options: gluon_init.initialize(net, seed=1, **options),
    "initialize a part": lambda net, options: gluon_init.initialize(
        net, "fanin", rules={"embedding": "keep"}, seed=1, force_reinit=True
    ),
    "auto": lambda net, options: gluon_init.auto_initialize(net, TOKENS, seed=1, **options),
    "diagnose": lambda net, options: gluon_init.diagnose(net, TOKENS),
    "calibrate": lambda net, options: gluon_init.calibrate(net, TOKENS),
}


class Net(Holder):
    trouble = None

    def forward(self, tokens):
        np.random.rand(), random.random()  # as stochastic depth would
        features = self.body(self.embedding(tokens))
        self.last_features = features
        if self.trouble:
            self.trouble()
        return self.head(features)


def build(parts, embedding, age, hybridized, contexts):
    table = EMBEDDINGS[embedding](WORDS, WIDTH)
    head = nn.Dense(WORDS, flatten=False)
    if embedding == "tied":
        head = tied_dense(WORDS, table, in_units=WIDTH, flatten=False)
    net = Net(embedding=table, body=stack(*(PARTS[part]() for part in parts)), head=head)
    gluon_init.initialize(net, seed=0, ctx=contexts)
    net.body.hybridize(hybridized)
    net.register_forward_hook(lambda *_: None)
    net.trainer = mx.gluon.Trainer(net.collect_params(), "adam")
    for _ in range({"deferred": 0, "trained": 2}[age]):
        step(net, contexts)
    return net


def step(net, contexts):
    with mx.autograd.record():
        losses = [net(array(TOKENS + 2 * i, ctx=ctx)) ** 2 for i, ctx in enumerate(contexts)]
    mx.autograd.backward(losses)
    net.trainer.step(len(TOKENS))


def state_of(net):
    """Everything that a user could notice, by parameter name or by block."""
    mx.nd.waitall()  # BatchNorm's backward pass writes its statistics without telling the engine
    state = {}
    for name, p in named(net).items():
        is_stored = p._stype != "default" and net.trainer._kv_initialized
        arrays = [p._reduce()] if is_stored else p._data or ()
        state[name, "values"] = [a.asnumpy().tobytes() for a in arrays]
        state[name, "gradients"] = [a.asnumpy().tobytes() for a in p._grad or ()]
        state[name, "settings"] = (str(p.list_ctx()), p.grad_req, p.lr_mult, p.dtype, p.init)
    blocks = []
    net.apply(blocks.append)
    for index, block in enumerate(blocks):
        state[index, "attributes"] = {key: id(value) for key, value in vars(block).items()}
        state[index, "hooks"] = [*block._forward_hooks, *block._forward_pre_hooks]
    modes = mx.autograd.is_recording(), mx.autograd.is_training(), mx.util.is_np_array()
    state["thread", "modes"] = (*modes, mx.util.is_np_shape(), str(mx.current_context()))
    state["thread", "streams"] = (
        np.random.get_state()[1].tobytes(),
        np.random.get_state()[2],
        random.getstate(),
    )
    state["mxnet", "names"] = (dict(vars(mx.nd.NDArray)), mx.autograd.set_recording)
    return state


def named(net):
    found = {}
    for name, parameter in net._collect_params_with_prefix().items():
        found.setdefault(parameter, name)
    return {name: parameter for parameter, name in found.items()}


def declared(net, result, before):
    """The parts of the state that a result says were changed."""
    # Finishing a deferred initialization is the one change that no result lists.
    names = {name for name in named(net) if not before[name, "values"]}
    allowed = {(name, part) for name in names for part in ("values", "gradients")}
    if isinstance(result, gluon_init.Plan):
        drawn = [entry.name for entry in result if entry.initializer is not None]
        allowed |= {(name, part) for name in drawn for part in ("values", "gradients")}
    if isinstance(result, gluon_init.Calibration):
        allowed |= {(f"{r.name}.weight", "values") for r in result if r.factor != 1}
    return allowed


def raise_an_error():
    raise KeyError("the user's own error")


def send_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    threading.Event().wait(0.05)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.slow
@settings(max_examples=40)
@given(
    parts=st.lists(st.sampled_from(sorted(PARTS)), min_size=1, max_size=4),
    embedding=st.sampled_from(sorted(EMBEDDINGS)),
    age=st.sampled_from(["trained", "deferred"]),
    hybridized=st.booleans(),
    contexts=st.sampled_from([CONTEXTS, CONTEXTS[:1]]),
    force_reinit=st.booleans(),
    ending=st.sampled_from(["returns", raise_an_error, send_ctrl_c, "interrupted"]),
    moment=st.floats(0, 1),
    inside=st.sampled_from([nullcontext, mx.autograd.record, mx.autograd.train_mode]),
)
def test_nothing_changes_but_what_the_result_says(
    call, parts, embedding, age, hybridized, contexts, force_reinit, ending, moment, inside
):
    def job(net):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                results.append(CALLS[call](net, {"force_reinit": force_reinit}))
            except ValueError:  # the net is half initialized, so what is trained cannot be told
                assert (call, age, force_reinit) == ("auto", "deferred", False)

    results = []
    net, twin = (build(parts, embedding, age, hybridized, contexts) for _ in range(2))
    line = int(moment * lines_run_by(lambda: job(twin))) if ending == "interrupted" else None
    results.clear()
    net.trouble = ending if callable(ending) else None
    mx.random.seed(5)
    next_draw = mx.nd.random.uniform().asscalar()
    mx.random.seed(5)

    with inside(), handling_ctrl_c():
        before = state_of(net)
        try:
            interrupted(lambda: job(net), line) if line is not None else job(net)
        except (KeyboardInterrupt, KeyError):
            assert callable(ending)
        after = state_of(net)

    allowed = declared(net, results[0], before) if results and call != "plan" else set()
    assert {key for key in before if after[key] != before[key]} <= allowed
    assert mx.nd.random.uniform().asscalar() == next_draw
    net.trouble = None
    step(net, contexts)  # training goes on


@contextmanager
def handling_ctrl_c():
    """A test run in the background starts with Ctrl-C ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
