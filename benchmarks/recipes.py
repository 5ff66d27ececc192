"""The starts that the training benchmarks compare, by name."""

import warnings

import mxnet as mx
import numpy as np

import gluon_init

AUTO, AUTO_WITH_LOSS = "auto", "auto-loss"


def started(net, start, task, seed):
    """``net`` with every value drawn, the same for the same seed."""
    seed_everything(seed)
    STARTS[start](net, task, seed)
    net(task.batch[:2])  # deferred parameters are drawn now, while the seed holds
    return net


def seed_everything(seed):
    mx.random.seed(seed + 1)  # MXNet takes a seed of 0 for no seed
    np.random.seed(seed)


def _weights_from(initializer):
    """It overrides a model's own choice for weights. Other parameters keep their defaults."""

    def start(net, task, seed):
        for parameter in net.collect_params().values():
            parameter.initialize(initializer if parameter.name.endswith("weight") else None)

    return start


def _gain(gain):
    return _weights_from(mx.init.Xavier("gaussian", "in", magnitude=gain**2))


_orthogonal = _weights_from(mx.init.Orthogonal(1.0, "normal"))


def _lsuv(net, task, seed):
    """Mishkin and Matas, "All you need is a good init", 2016."""
    _orthogonal(net, task, seed)
    net(task.batch[:2])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a layer that misses the target shows in the score
        gluon_init.calibrate(net, task.batch, target=1)


STARTS = {
    AUTO: lambda net, task, seed: gluon_init.auto_initialize(net, task.batch, seed=seed),
    AUTO_WITH_LOSS: lambda net, task, seed: gluon_init.auto_initialize(
        net, task.batch, loss=task.loss, seed=seed
    ),
    "default": lambda net, task, seed: net.initialize(),
    "xavier": _weights_from(mx.init.Xavier()),
    "he": _gain(2**0.5),
    "lsuv": _lsuv,
    "truncnorm-0.02": _weights_from(gluon_init.TruncNorm(stdev=0.02)),
    "fanin": lambda net, task, seed: gluon_init.initialize(net, "fanin", seed=seed),
    "recurrent": lambda net, task, seed: gluon_init.initialize(net, "recurrent", seed=seed),
    "pytorch": lambda net, task, seed: gluon_init.initialize(net, "pytorch", seed=seed),
    "orthogonal": _orthogonal,
    "normal-0.01": _weights_from(mx.init.Normal(0.01)),
    "normal-1": _weights_from(mx.init.Normal(1)),
    "constant": _weights_from(mx.init.Constant(0.03)),
    "zeros": _weights_from(mx.init.Zero()),
    "gain-0.3": _gain(0.3),
    "gain-3": _gain(3),
    "gain-8": _gain(8),
}
