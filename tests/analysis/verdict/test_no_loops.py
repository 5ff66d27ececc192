"""After a fix has run, the report is clean or about something else. Advice is no code."""

import warnings

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from support import F, M, Wired, array, normal, stack, started

import gluon_init
from gluon_init import FanIn, diagnose

SAMPLES, WIDTH = 48, 12
MOST_FIXES = 4


STARTS = [
    *("fanin", "xavier", "zeros", "truncnorm", "auto", "auto"),
    *(mx.init.Normal(size) for size in (1e-5, 1, 30)),
    mx.init.Constant(0.1),
]
ACTIVATIONS = [
    lambda u: u,
    lambda u: F().relu(u),
    lambda u: F().relu(u),
    lambda u: M().tanh(u),
    lambda u: F().sigmoid(u),
    lambda u: u.clip(0, 6),
    lambda u: M().sin(u),
]
JOINS = [
    lambda x, y: y,
    lambda x, y: y,
    lambda x, y: y,
    lambda x, y: x + y,
    lambda x, y: x * M().exp(y),
]
OWN_INITIALIZERS = [
    {"weight_initializer": "zeros"},
    {"weight_initializer": mx.init.Constant(3)},
    {"weight_initializer": mx.init.Normal(1e-7)},
    {"weight_initializer": FanIn(1e4)},
    {"bias_initializer": mx.init.Constant(-30)},
    {"bias_initializer": mx.init.Constant(1e4)},
    {"bias_initializer": mx.init.Constant(float("nan"))},
    {"use_bias": False},
]
NORMS = [
    nn.BatchNorm,
    nn.LayerNorm,
    lambda: nn.BatchNorm(gamma_initializer="zeros"),
    lambda: nn.LayerNorm(gamma_initializer=mx.init.Constant(1e4)),
    lambda: nn.BatchNorm(beta_initializer=mx.init.Constant(-30)),
]
ENDINGS = [
    lambda u: u,
    lambda u: u,
    lambda u: u * 77 + 152,
    lambda u: F().softmax(u),
    lambda u: M().exp(u),
]
SPOILED = [
    lambda x: x * 100 + 500,
    lambda x: x / 1e4,
    lambda x: x / 1e3 + 1,
    lambda x: x * 0 + x[0],
    lambda x: np.where(x > 2.5, np.nan, x),
]


def random_case(seed):
    """A small net with a few faults, its batch, and perhaps a loss."""
    rng = np.random.default_rng(seed)

    def pick(choices, chance=1.0, otherwise=None):
        return choices[rng.integers(len(choices))] if rng.random() < chance else otherwise

    def layer(units):
        return nn.Dense(units, **pick(OWN_INITIALIZERS, 0.12, {}))

    depth, units = pick([1, 2, 3, 5, 10]), pick([1, 4])
    blocks = [stack(layer(WIDTH), *pick([[pick(NORMS)()]], 0.15, [])) for _ in range(depth)]
    activation, join, ending = pick(ACTIVATIONS), pick(JOINS), pick(ENDINGS)

    def wiring(net, x):
        for block in net.blocks:
            x = join(x, activation(block(x)))
        return ending(net.head(x))

    net = Wired(wiring=wiring, blocks=stack(*blocks), head=layer(units))
    sound = rng.standard_normal((SAMPLES, WIDTH))
    batch, start = pick(SPOILED, 0.25, lambda x: x)(sound), pick(STARTS)
    if start == "auto":
        gluon_init.auto_initialize(net, batch if batch.std(axis=0).sum() > 1e-9 else sound, seed=0)
    else:
        gluon_init.initialize(net, start, seed=0)
    if frozen := pick([*blocks, net.head], 0.15):
        for parameter in frozen.collect_params().values():
            parameter.grad_req = "null"
    targets = array(pick([0, 1, 1000]) + pick([1e-3, 1, 50]) * sound[:, :units])
    return net, batch, pick([lambda output: (output - targets) ** 2], 0.5)


def history(seed):
    """The problems of each report, until there are none or only advice is left."""
    try:
        net, batch, loss = random_case(seed)
    except ValueError:  # auto_initialize refuses a net that makes NaN
        return []
    mx.random.seed(seed + 1)
    names = {"gluon_init": gluon_init, "mx": mx, "np": np, "net": net, "batch": batch, "loss": loss}
    found = []
    for _ in range(MOST_FIXES + 1):
        problems = diagnose(names["net"], names["batch"], loss=loss).problems
        if not problems or problems[0].fix.startswith("#"):
            return found
        found.append([(problem.kind, problem.layer, problem.fix) for problem in problems])
        try:
            for problem in problems:
                exec(problem.fix, names)
        except ValueError as error:  # as above, where a chain of exp overflows from any usual start
            if "has variance nan" not in str(error):
                raise
            break
    return found


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 5)) for seed in range(100)]
)
def test_a_fix_never_loops(seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        reports = history(seed)
    assert len(reports) <= MOST_FIXES
    # NaN in the batch and NaN in a weight show at one layer, but only the second needs a redraw.
    seen = [(kind, layer, "auto_" in fix) for report in reports for kind, layer, fix in report]
    assert len(seen) == len(set(seen)), reports


def test_a_constant_batch_comes_first_since_no_redraw_can_use_it():
    net = started(stack(nn.Dense(4), nn.Dense(2)))
    net(normal(2, 3))
    net[0].bias.data()[0] = np.nan
    assert "does not vary" in diagnose(net, np.ones((8, 3))).problems[0].message
