"""The calls whose results are pinned. Each uses only what version 0.2.0 made public."""

import warnings
from functools import partial
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.gluon import nn, rnn
from support import Holder, all_values, drawn, normal, stack

import gluon_init as gi

VALUES = Path(__file__).with_name("values.json")
PICKLES = Path(__file__).with_name("pickles.zip")

INITIALIZERS = {
    "truncnorm": gi.TruncNorm(),
    "truncnorm, shifted": gi.TruncNorm(1, 0.5, lower=-1, upper=3),
    "truncnorm, narrow": gi.TruncNorm(stdev=1, lower=-0.1, upper=0.3, exact_std=True),
    "fanin": gi.FanIn(),
    "fanin, uniform": gi.FanIn("tanh", distribution="uniform", fan_in=7),
    "fanin, truncnorm": gi.FanIn("relu", distribution="truncnorm", count_bias=False),
    "fanin, orthogonal": gi.FanIn("gelu", distribution="orthogonal"),
    "variancescaling": gi.VarianceScaling(2),
    "variancescaling, fan_out": gi.VarianceScaling(2, "fan_out", "truncnorm"),
    "variancescaling, fan_avg": gi.VarianceScaling(1, "fan_avg", "uniform"),
    "deltaorthogonal": gi.DeltaOrthogonal(1.1),
    "lookslinear": gi.LooksLinear(),
    "lookslinear, first": gi.LooksLinear(first=True),
    "recurrent": gi.Recurrent(),
    "recurrent, memory": gi.Recurrent(memory=50),
    "highwaybias": gi.HighwayBias(0.5, -4, weight_initializer=gi.FanIn("relu")),
    "pytorch": gi.PyTorch(),
    "keras": gi.Keras(),
}
_NEED_LAYERS = ("pytorch", "keras")


def fingerprint(values):
    """The root mean square, and a projection that any changed value or order moves."""
    flat = np.ravel(values).astype(np.float64)
    direction = np.random.RandomState(0).standard_normal(flat.size)
    return [np.sqrt(np.mean(flat**2)), flat @ direction / np.sqrt(flat.size)]


def fingerprints(case):
    """Run a case, which returns arrays by name."""
    mx.random.seed(7)
    np.random.seed(7)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {name: fingerprint(values) for name, values in sorted(case().items())}


def _on_arrays(init):
    arrays = [
        *(((4, 6), "float32"), ((64, 64), "float32"), ((6, 4, 3, 3), "float32")),
        *(((40, 30), "float16"), ((40, 30), "float64"), ((2000, 150), "float32")),
    ]
    return {f"{shape} {dtype}": drawn(init, shape, dtype) for shape, dtype in arrays}


def _many_layers(init):
    """A layer of each kind, of which two have deferred shapes."""
    if isinstance(init, gi.HighwayBias):
        return Holder(highway=gi.Highway(4, 2), deferred=stack(gi.Highway(6, 1)))
    net = Holder(
        dense=nn.Dense(8, in_units=6),
        convolution=nn.Conv2D(8, 3, 2, in_channels=4),
        transposed=nn.Conv2DTranspose(4, 3, 2, in_channels=6),
        embedding=nn.Embedding(10, 4),
        norm=nn.LayerNorm(in_channels=4),
        lstm=rnn.LSTMCell(4, input_size=6),
        gru=rnn.GRUCell(4, input_size=6),
        deferred=stack(nn.Conv1D(4, 3), nn.Dense(6)),
    )
    # MXNet 2 ignores in_channels.
    net.convolution.weight.shape, net.transposed.weight.shape = (8, 4, 3, 3), (6, 4, 3, 3)
    return net


def on_layers(init, start):
    net = _many_layers(init)
    start(net, init)
    net.deferred(normal(2, 2, 6))
    return all_values(net)


def _with_rules():
    net = _many_layers(None)
    rules = {"dense.bias": -1.5, "gru": mx.init.Orthogonal(), nn.Conv2D: "lookslinear"}
    gi.initialize(net, mx.init.Xavier(), rules=rules, seed=3)
    net.deferred(normal(2, 2, 6))
    return all_values(net)


def _by_shape(net, init):
    """What ``net.initialize`` did until 0.3.0, as the changelog spells it."""
    for parameter in net.collect_params().values():
        parameter.initialize(default_init=init)


_STARTS = {
    "each parameter": _by_shape,
    "initialize": gi.initialize,
    "initialize with a seed": partial(gi.initialize, seed=3),
}

DRAWS = {
    **{
        f"{name} on arrays": partial(_on_arrays, init)
        for name, init in INITIALIZERS.items()
        if name not in _NEED_LAYERS and name != "highwaybias"
    },
    **{
        f"{name} through {way}": partial(on_layers, init, start)
        for name, init in INITIALIZERS.items()
        for way, start in _STARTS.items()
        if not (name in _NEED_LAYERS and way == "each parameter")
    },
    "highwaybias on arrays": lambda: {"bias": drawn(gi.HighwayBias(), (6,), name="bias")},
    "rules and MXNet's initializers": _with_rules,
}

LAYER = gi.LayerInfo("convolution", "weight", 36, 13.5, 36, 1, stride=(2, 2))
_GATES = ("input", "forget", "cell", "output")
_FORGET_BIAS = gi.LayerInfo("lstm", "bias", 6, 8, 8, 2, gates=_GATES)


def stored_initializers():
    """Each initializer, and the copy that it makes for a layer."""
    for name, init in INITIALIZERS.items():
        yield name, init
        yield f"{name} for a layer", init.for_layer(_FORGET_BIAS if "recur" in name else LAYER)
