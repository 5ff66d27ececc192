"""Seven models that are not classifiers, each with the start that its own field would choose.

    family = families.FAMILIES["regression"]
    net = family.net()  # family.xavier() and family.expert() come with a start
    gluon_init.auto_initialize(net, *family.batch, loss=family.loss)
    family.train(net).loss

Nothing is downloaded. The diabetes data (Efron, Hastie, Johnstone and Tibshirani) and the
photograph come with scikit-learn, and the digits are those of tasks.py.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Callable, NamedTuple

import mxnet as mx
import numpy as np
from mxnet.gluon import nn
from sklearn.datasets import load_diabetes, load_sample_image

from examples import tasks
from examples.nets import Net, stack
from examples.tasks import array


@dataclass(frozen=True, eq=False)
class Samples:
    """Two tuples of NumPy arrays, all with a row for each sample."""

    inputs: tuple
    targets: tuple = ()

    def __len__(self):
        return len(self.inputs[0])

    def __getitem__(self, rows):
        return Samples(*(tuple(x[rows] for x in part) for part in (self.inputs, self.targets)))

    def split(self, held_out):
        order = np.random.default_rng(0).permutation(len(self))
        return self[order[held_out:]], self[order[:held_out]]


class Result(NamedTuple):
    loss: float  # on the held-out samples; infinite if training diverged
    losses: list  # the training loss at each step


@dataclass(frozen=True, eq=False, repr=False)
class Family:
    net: Callable  # returns a new net, not initialized
    load: Callable  # returns the training and the held-out Samples
    sample_losses: Callable  # takes the net's output and the targets
    expert_change: Callable = None  # takes a net with Xavier's start, and the training Samples
    steps: int = 300
    rates: tuple = (0.003, 0.001)  # for Adam
    arrange: Callable = np.asarray  # from an input with a row for each sample to what the net takes
    hybridizes: bool = True

    @cached_property
    def data(self):
        return self.load()

    @property
    def batch(self):
        """The net's inputs, as a tuple, for the training samples that a start may look at."""
        return self.inputs_of(self.data[0][: tasks.START_SAMPLES])

    @property
    def loss(self):
        """The function from the net's output on ``batch`` to each sample's loss."""
        targets = tuple(map(array, self.data[0][: tasks.START_SAMPLES].targets))
        return lambda output: self.sample_losses(output, *targets)

    def xavier(self, seed=0):
        mx.random.seed(seed + 1)  # MXNet takes a seed of 0 for no seed
        net = self.net()
        net.initialize(mx.init.Xavier())
        net(*self.batch)  # deferred parameters are drawn now, while the seed holds
        return net

    def expert(self, seed=0):
        net = self.xavier(seed)
        self.expert_change(net, self.data[0])
        return net

    def train(self, net, rate=None, seed=0, steps=None):
        training, held_out = self.data
        self.losses_on(net, training[:2])  # settles deferred shapes
        losses = tasks.fit(
            net,
            lambda rows: self.losses_on(net, training[rows]),
            tasks.batches(len(training), steps or self.steps, seed),
            "adam",
            rate or self.rates[0],
            self.hybridizes,
        )
        loss = tasks.mean(self.losses_on(net, held_out))
        return Result(loss if math.isfinite(loss) else math.inf, losses)

    def losses_on(self, net, samples):
        return self.sample_losses(net(*self.inputs_of(samples)), *map(array, samples.targets))

    def inputs_of(self, samples):
        return tuple(array(self.arrange(values)) for values in samples.inputs)


def relu_net(*widths):
    """A ReLU follows each layer but the last."""
    return stack(*(nn.Dense(n, activation="relu") for n in widths[:-1]), nn.Dense(widths[-1]))


def redraw(parameter, initializer):
    parameter.initialize(initializer, force_reinit=True)


def zero(*layers):
    for layer in layers:
        layer.weight.data()[:] = 0


def functions():
    """The module that has exp and log for Gluon's present kind of array."""
    return mx.np if mx.util.is_np_array() else mx.nd


def standardized(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def squared_error(output, targets):
    return ((output - targets) ** 2).mean(axis=1)


def summed_cross_entropy(logits, targets):
    return mx.gluon.loss.SigmoidBCELoss()(logits, targets) * (targets.size // len(targets))


def components(count):
    """The digits' first principal components, each with a variance of 1."""
    pixels = tasks.digits()[0]
    centred = pixels - pixels.mean(axis=0)
    directions = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :count]
    signs = np.sign(directions.sum(axis=0))  # LAPACK may return either
    return standardized(centred @ (directions * signs))


def with_noise(values, add_noise):
    """Each training row comes four times, with new noise, so that the noise cannot be learned."""
    rng = np.random.default_rng(0)
    training, held_out = (part.inputs[0] for part in Samples((values,)).split(1000))
    return add_noise(np.tile(training, (4, 1)), rng), add_noise(held_out, rng)


# Regression, with raw targets.


def _diabetes():
    x, y = load_diabetes(return_X_y=True)
    return Samples((standardized(x),), (y[:, None],)).split(100)


def _mean_as_bias(net, training):
    net[-1].bias.data()[:] = training.targets[0].mean()


# Rare labels. The expert is RetinaNet (Lin et al., 2017).


def _class_and_brightness():
    pixels, classes = tasks.digits()
    deciles = pixels.sum(axis=1).argsort().argsort() * 10 // len(pixels)
    inputs = (pixels - pixels.mean()) / pixels.std()
    return Samples((inputs,), (np.eye(100)[10 * classes + deciles],)).split(1000)


def _prior_as_bias(net, training):
    redraw(net[-1].weight, mx.init.Normal(0.01))
    net[-1].bias.data()[:] = -4.6


# A variational autoencoder.


class VAE(Net):
    def __init__(self):
        super().__init__()
        self.encoder = stack(nn.Dense(128, activation="relu"), nn.Dense(64, activation="relu"))
        self.mean, self.log_variance = nn.Dense(8), nn.Dense(8)
        self.decoder = relu_net(64, 128, 196)

    def compute(self, F, pixels, noise):
        hidden = self.encoder(pixels)
        mean, log_variance = self.mean(hidden), self.log_variance(hidden)
        return self.decoder(mean + F.exp(0.5 * log_variance) * noise), mean, log_variance


def _pixels_and_noise():
    def add_noise(pixels, rng):
        return Samples((pixels, rng.standard_normal((len(pixels), 8))), (pixels,))

    return with_noise(tasks.digits()[0], add_noise)


def _negative_elbo(output, pixels):
    logits, mean, log_variance = output
    divergence = (mean**2 + functions().exp(log_variance) - log_variance - 1).sum(axis=1) / 2
    return summed_cross_entropy(logits, pixels) + divergence


# A flow of affine couplings. The expert is Glow (Kingma and Dhariwal, 2018).


class Flow(Net):
    """Returns the latent point and the logarithm of the Jacobian's determinant."""

    def __init__(self):
        super().__init__()
        self.couplings = stack(*(relu_net(32, 32, 8) for _ in range(8)))

    def compute(self, F, x):
        kept, moved = F.split(x, num_outputs=2, axis=1)
        log_scales = []
        for coupling in self.couplings:
            shift, log_scale = F.split(coupling(kept), num_outputs=2, axis=1)
            kept, moved = moved * F.exp(log_scale) + shift, kept
            log_scales.append(log_scale)
        return F.concat(kept, moved, dim=1), F.concat(*log_scales, dim=1).sum(axis=1)


def _negative_log_likelihood(output):
    """Without the constant term."""
    latent, log_determinant = output
    return (latent**2).sum(axis=1) / 2 - log_determinant


# A diffusion model's denoiser. The expert is adaLN-Zero (Peebles and Xie, 2023).


class ModulatedBlock(Net):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(center=False, scale=False)
        self.modulation, self.branch = nn.Dense(3 * width), relu_net(width, width)

    def compute(self, F, x, condition):
        shift, scale, gate = F.split(self.modulation(condition), num_outputs=3, axis=1)
        return x + gate * self.branch(self.norm(x) * (1 + scale) + shift)


class Denoiser(Net):
    def __init__(self, width=48):
        super().__init__()
        self.first, self.condition = nn.Dense(width), nn.Dense(width, activation="relu")
        self.blocks = stack(*(ModulatedBlock(width) for _ in range(6)))
        self.head = nn.Dense(16)

    def compute(self, F, noisy, level):
        x, condition = self.first(noisy), self.condition(level)
        for block in self.blocks:
            x = block(x, condition)
        return self.head(x)


def _noisy_components():
    def add_noise(clean, rng):
        level, noise = rng.random((len(clean), 1)), rng.standard_normal(clean.shape)
        noisy = np.sqrt(1 - level) * clean + np.sqrt(level) * noise
        return Samples((noisy, level), (noise,))

    return with_noise(components(16), add_noise)


def _zero_modulations(net, training):
    zero(net.head, *(block.modulation for block in net.blocks))


# A picture as a function of its coordinates. The expert is SIREN (Sitzmann et al., 2020).


class Siren(Net):
    def __init__(self):
        super().__init__()
        self.layers, self.head = stack(*(nn.Dense(64) for _ in range(3))), nn.Dense(1)

    def compute(self, F, x):
        for layer in self.layers:
            x = F.sin(30 * layer(x))
        return self.head(x)


def _photograph():
    grey = load_sample_image("china.jpg")[:384, :384].reshape(48, 8, 48, 8, 3).mean(axis=(1, 3, 4))
    coordinates = np.stack(np.meshgrid(*[np.linspace(-1, 1, 48)] * 2), axis=-1).reshape(-1, 2)
    return Samples((coordinates,), (standardized(grey.reshape(-1, 1)),)).split(400)


def _siren_bounds(net, training):
    first, *others = (*net.layers, net.head)
    redraw(first.weight, mx.init.Uniform(1 / 2))
    for layer in others:
        redraw(layer.weight, mx.init.Uniform(math.sqrt(6 / 64) / 30))


# Ratings, by matrix factorization.

USERS, ITEMS = 200, 100


class Recommender(Net):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(USERS, 16), nn.Embedding(ITEMS, 16)
        self.offsets = nn.Embedding(ITEMS, 1)

    def compute(self, F, user, item):
        return (self.users(user) * self.items(item)).sum(axis=1, keepdims=True) + self.offsets(item)


def _ratings(count=6000):
    rng = np.random.default_rng(0)
    tastes, traits = rng.standard_normal((USERS, 3)), rng.standard_normal((ITEMS, 3))
    user, item = rng.integers(USERS, size=count), rng.integers(ITEMS, size=count)
    ratings = 3.5 + 0.5 * (tastes[user] * traits[item]).sum(axis=1) + rng.normal(0, 0.3, count)
    return Samples((user, item), (ratings[:, None],)).split(1000)


def _small_embeddings(net, training):
    for embedding in (net.users, net.items):
        redraw(embedding.weight, mx.init.Normal(0.05))
    net.offsets.weight.data()[:] = 3.5


FAMILIES = {
    "regression": Family(lambda: relu_net(32, 32, 1), _diabetes, squared_error, _mean_as_bias),
    "rare-labels": Family(
        lambda: relu_net(64, 64, 100),
        _class_and_brightness,
        summed_cross_entropy,
        _prior_as_bias,
        steps=100,
    ),
    "vae": Family(VAE, _pixels_and_noise, _negative_elbo, lambda net, _: zero(net.log_variance)),
    "flow": Family(
        Flow,
        lambda: Samples((components(8),)).split(1000),
        _negative_log_likelihood,
        lambda net, _: zero(*(coupling[-1] for coupling in net.couplings)),
    ),
    "denoiser": Family(Denoiser, _noisy_components, squared_error, _zero_modulations),
    "siren": Family(
        Siren, _photograph, squared_error, _siren_bounds, rates=(0.001, 0.0003, 0.0001)
    ),
    "ratings": Family(
        Recommender, _ratings, squared_error, _small_embeddings, steps=500, rates=(0.03, 0.01)
    ),
}
