"""The nets on which the verdict of ``diagnose`` is compared with training.

The verdict's rules may be set on the tuning set alone. Whoever changes a rule after seeing
how it does on the held-out set needs new held-out architectures and seeds.
"""

from functools import partial

import numpy as np
from mxnet.gluon import nn

from examples import nets, tasks
from gluon_init import HighwayBias

from . import zoo_nets
from .recurrent_nets import DIGITS_IN, Reader, last_character
from .training import Architecture, Case

# Each architecture gets two usual starts and four others, drawn by its seed.
USUAL = ("xavier", "he", "fanin", "orthogonal")
OTHERS = (
    *("default", "truncnorm-0.02", "normal-0.01", "normal-1"),
    *("constant", "zeros", "gain-0.3", "gain-3", "gain-8"),
)
FIRST_SEEDS = {
    "mixed": 2000,
    "recurrent": 3000,
    "recurrent-2": 4000,
    "held-out": 5000,
    "deep": 6000,
    "held-out-2": 7000,
}
SETS = {
    "tuning": ("mixed", "deep", "recurrent", "recurrent-2"),
    "held-out": ("held-out", "held-out-2"),
}


def _described(task, build, *arguments, **options):
    words = [*map(str, arguments), *(f"{name}={value}" for name, value in options.items())]
    name = f"{build.__name__.strip('_')}({', '.join(words)})"
    return Architecture(name, task, partial(build, *arguments, **options))


def _highway(depth, activation, width, gate):
    bias = HighwayBias.for_depth(depth) if gate == "for_depth" else HighwayBias(0, gate)
    return nets.highway(depth, activation, width, bias)


def _residual(blocks, activation, width, norm=None):
    return nets.residual_mlp(blocks, activation, width, norm and getattr(nn, norm))


def _transformer(depth, **options):
    return nets.Transformer(depth, tasks.text().classes, **options)


def _language_model(kind, **options):
    return nets.recurrent_language_model(kind, tasks.text().classes, **options)


def _reader(data, *arguments, **options):
    task = {"text": tasks.text, "last character": last_character, **DIGITS_IN}[data]

    def reader(_, *arguments, **options):
        return Reader(task, *arguments, **options)

    return _described(task, reader, data, *arguments, **options)


_rows = partial(_described, tasks.mnist)
_images = partial(_described, tasks.mnist_images)
_sequences = partial(_described, tasks.sequential_mnist)
_text = partial(_described, tasks.text)

ARCHITECTURES = {
    "mixed": {
        "plain": [
            _rows(nets.mlp, 2, "tanh", 48, functional=True),
            _rows(nets.mlp, 6, "sigmoid", 64),
            _rows(nets.mlp, 10, "relu", 64),
            _rows(nets.mlp, 20, "leaky", 32, functional=True),
            _rows(nets.mlp, 40, "tanh", 32),
        ],
        "batchnorm": [
            _rows(nets.mlp, 3, "relu", 64, batchnorm=True),
            _rows(nets.mlp, 8, "tanh", 48, batchnorm=True),
            _rows(nets.mlp, 14, "sigmoid", 32, batchnorm=True, functional=True),
            _rows(nets.mlp, 36, "relu", 32, batchnorm=True, functional=True),
            _images(nets.cnn, 7, "leaky", 8, batchnorm=True),
        ],
        "residual": [
            _rows(_residual, 5, "tanh", 48),
            _rows(_residual, 12, "relu", 48),
            _rows(_residual, 30, "leaky", 24),
            _rows(_residual, 10, "relu", 32, norm="LayerNorm"),
            _rows(_residual, 6, "tanh", 48, norm="BatchNorm"),
        ],
        "highway": [
            _rows(_highway, 6, "tanh", 32, gate=-1),
            _rows(_highway, 10, "relu", 32, gate=0),
            _rows(_highway, 20, "tanh", 24, gate=-2),
            _rows(_highway, 30, "tanh", 16, gate=0),
            _rows(_highway, 40, "relu", 16, gate="for_depth"),
        ],
        "convolutional": [
            _images(nets.cnn, 3, "tanh", 16),
            _images(nets.cnn, 4, "sigmoid", 8, functional=True),
            _images(nets.cnn, 9, "relu", 8, functional=True),
            _images(nets.cnn, 20, "tanh", 8),
            _images(nets.UNet, 6),
        ],
        "transformer": [
            _text(_transformer, 1, pre_norm=True, tied=True, width=48),
            _text(_transformer, 2, tied=True, width=24),
            _text(_transformer, 3, pre_norm=True, width=24),
            _text(_transformer, 5, activation="gelu", width=16),
            _text(_transformer, 16, width=16),
        ],
        "recurrent": [
            _sequences(nets.Recurrent, "lstm", 16),
            _sequences(nets.Recurrent, "gru", 24),
            _sequences(nets.Recurrent, "relu", 24),
            _text(_language_model, "gru", units=32, depth=2),
            _text(_language_model, "tanh", units=48, depth=2),
        ],
        "zoo": [
            _images(zoo_nets.resnet, 2, (1, 2, 2)),
            _images(zoo_nets.resnet, 1, (3, 2), 16, bottleneck=True),
            _images(zoo_nets.vgg, (1, 1, 2), batch_norm=True),
            _images(zoo_nets.densenet, (2, 2, 2)),
            _images(zoo_nets.squeezenet, "1.1"),
        ],
    },
    # Where the usual starts give out. These get only He's and PyTorch's.
    "deep": {
        "plain": [
            *(_rows(nets.mlp, depth, "relu", 32) for depth in (6, 9, 12, 22, 30, 40, 50, 70)),
            _rows(nets.mlp, 45, "leaky", 32),
            _rows(nets.mlp, 30, "gelu", 32),
            _rows(nets.mlp, 12, "tanh", 32),
            _rows(nets.mlp, 3, "sigmoid", 32),
            *(_rows(nets.mlp, depth, "relu", 48) for depth in (60, 80)),
        ],
    },
    "recurrent": {
        "recurrent": [
            _reader(7, "tanh", 24, depth=3),
            _reader(14, "lstm", 16),
            _reader(14, "gru", 16, unrolled=True),
            _reader(28, "lstm", 16),
            _reader(28, "tanh", 24, unrolled=True),
            _reader(28, "relu", 24),
            _reader(28, "gru", 16, read="mean"),
            _reader(49, "gru", 12),
            _reader(49, "lstm", 12),
            _reader(49, "tanh", 16),
            _reader("last character", "lstm", 16),
            _reader("last character", "tanh", 24, depth=2),
            _reader("text", "gru", 12, read="each"),
            _reader(98, "lstm", 12),
            _reader(98, "tanh", 16),
            _reader(98, "gru", 12),
        ],
    },
    "recurrent-2": {
        "recurrent": [
            _reader(7, "lstm", 16, depth=2, unrolled=True),
            _reader(7, "gru", 24, both_ways=True),
            _reader(14, "tanh", 32, depth=2),
            _reader(14, "relu", 32, unrolled=True),
            _reader(14, "lstm", 12, read="mean", both_ways=True),
            _reader(28, "gru", 20),
            _reader(28, "gru", 12, unrolled=True),
            _reader(28, "lstm", 12, depth=2),
            _reader(28, "tanh", 32, read="mean"),
            _reader(49, "lstm", 20),
            _reader(49, "relu", 20),
            _reader(49, "tanh", 20, unrolled=True),
            _reader(98, "gru", 18),
            _reader(98, "lstm", 14),
            _reader("last character", "gru", 24),
            _reader("last character", "relu", 32, unrolled=True),
            _reader("text", "lstm", 24, read="each"),
            _reader("text", "tanh", 24, read="each"),
        ],
    },
    "held-out": {
        "plain": [
            _rows(nets.mlp, 4, "softrelu", 40),
            _rows(nets.mlp, 7, "swish", 48, functional=True),
            _rows(nets.mlp, 14, "relu", 40),
            _rows(nets.mlp, 18, "elu", 32),
        ],
        "batchnorm": [
            _rows(nets.mlp, 6, "gelu", 40, batchnorm=True),
            _rows(nets.mlp, 24, "leaky", 24, batchnorm=True, functional=True),
        ],
        "residual": [
            _rows(_residual, 4, "swish", 40),
            _rows(_residual, 16, "relu", 24),
            _rows(_residual, 7, "sigmoid", 32, norm="LayerNorm"),
        ],
        "highway": [
            _rows(_highway, 8, "relu", 24, gate=-1),
            _rows(_highway, 16, "tanh", 20, gate=1),
        ],
        "convolutional": [
            _images(nets.cnn, 2, "gelu", 8, functional=True),
            _images(nets.cnn, 5, "relu", 8),
            _images(nets.cnn, 8, "selu", 8),
        ],
        "transformer": [
            _text(_transformer, 1, activation="gelu", width=24),
            _text(_transformer, 2, pre_norm=True, tied=True, width=16),
        ],
        "recurrent": [
            _reader(7, "relu", 20, depth=2),
            _reader(14, "gru", 20, read="mean"),
            _reader(28, "lstm", 20),
        ],
        "zoo": [_images(zoo_nets.resnet, 1, (1, 1))],
    },
    "held-out-2": {
        "plain": [
            _rows(nets.mlp, 3, "gelu", 56, functional=True),
            _rows(nets.mlp, 5, "sigmoid", 40),
            _rows(nets.mlp, 8, "softrelu", 32),
            _rows(nets.mlp, 11, "selu", 36),
        ],
        "batchnorm": [
            _rows(nets.mlp, 5, "swish", 32, batchnorm=True),
            _rows(nets.mlp, 16, "relu", 28, batchnorm=True),
        ],
        "residual": [
            _rows(_residual, 3, "elu", 32, norm="BatchNorm"),
            _rows(_residual, 9, "gelu", 28),
        ],
        "highway": [
            _rows(_highway, 5, "relu", 28, gate=0),
            _rows(_highway, 12, "tanh", 24, gate=-1),
        ],
        "convolutional": [
            _images(nets.cnn, 2, "elu", 12),
            _images(nets.cnn, 4, "leaky", 8, functional=True),
            _images(nets.cnn, 6, "tanh", 6),
        ],
        "transformer": [_text(_transformer, 1, tied=True, width=20)],
        "recurrent": [
            _reader(7, "tanh", 28),
            _reader(14, "lstm", 18),
            _reader(28, "gru", 14),
        ],
        "zoo": [_images(zoo_nets.vgg, (1, 1), 6)],
    },
}
FAMILIES = tuple(ARCHITECTURES["mixed"])


def lineups(name):
    """For each architecture of a set its family and its cases, which differ only in their start."""
    for group in SETS[name]:
        yield from _lineups(group)


def _lineups(group):
    members = [(family, one) for family, many in ARCHITECTURES[group].items() for one in many]
    for seed, (family, architecture) in enumerate(members, FIRST_SEEDS[group]):
        rng = np.random.default_rng(seed)
        # "fanin" yields to the initializers that some of the zoo's models bring.
        usual = [start for start in USUAL if (family, start) != ("zoo", "fanin")]
        usual += ["recurrent"] * group.startswith("recurrent")
        usual += ["pytorch"] * (group in SETS["held-out"])
        starts = [*rng.choice(usual, 2, replace=False), *rng.choice(OTHERS, 4, replace=False)]
        starts = ("he", "pytorch") if group == "deep" else starts
        yield family, [Case(architecture, str(start), seed) for start in starts]
