"""Models of tabular data and of ratings."""

import numpy as np
from mxnet.gluon import nn
from sklearn.datasets import make_classification, make_friedman1, make_multilabel_classification

from examples.families import Samples, relu_net, squared_error, standardized
from examples.nets import Net, stack

from .data import binary_cross_entropy, cross_entropy, model

USERS, ITEMS, LEVELS = 300, 200, 20


def _prices():
    x, y = make_friedman1(5000, noise=1, random_state=0)
    return Samples((standardized(x),), (10 * y[:, None],)).split(1000)


def _yields():
    x, y = make_friedman1(5000, n_features=15, noise=2, random_state=1)
    return Samples((x,), (y[:, None],)).split(1000)


def _fraud():
    x, y = make_classification(8000, 30, n_informative=10, weights=[0.95], random_state=0)
    return Samples((standardized(x),), (y[:, None],)).split(2000)


def _tags():
    x, y = make_multilabel_classification(6000, 60, n_classes=20, n_labels=2, random_state=0)
    return Samples((np.log1p(x),), (y,)).split(1000)


def _segments():
    x, y = make_classification(6000, 24, n_informative=12, n_classes=6, random_state=1)
    return Samples((standardized(x),), (y,)).split(1000)


def _batchnorm_mlp():
    blocks = (
        stack(nn.Dense(64), nn.BatchNorm(), nn.Activation("relu"), nn.Dropout(0.1))
        for _ in range(3)
    )
    return stack(*blocks, nn.Dense(1))


def _tanh_mlp():
    return stack(*(nn.Dense(64, activation="tanh") for _ in range(3)), nn.Dense(6))


class EntityEmbeddings(Net):
    def __init__(self):
        super().__init__()
        self.tables = stack(*(nn.Embedding(LEVELS, 6) for _ in range(3)))
        self.mlp = relu_net(64, 32, 1)

    def compute(self, F, ids, numbers):
        columns = F.split(ids, num_outputs=3, axis=1, squeeze_axis=True)
        rows = [table(column) for table, column in zip(self.tables, columns)]
        return self.mlp(F.concat(*rows, numbers, dim=1))


def _clicks(count=12000):
    rng = np.random.default_rng(0)
    ids, numbers = rng.integers(LEVELS, size=(count, 3)), rng.standard_normal((count, 5))
    effects = rng.standard_normal((3, LEVELS))[np.arange(3), ids]
    odds = effects.sum(axis=1) + effects[:, 0] * numbers[:, 0] + np.abs(numbers[:, 1]) - 3
    clicked = rng.logistic(size=count) < odds
    return Samples((ids, numbers), (clicked[:, None],)).split(2000)


class NeuralCollaborativeFilter(Net):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(USERS, 16), nn.Embedding(ITEMS, 16)
        self.mlp, self.head = relu_net(32, 16), nn.Dense(1)

    def compute(self, F, user, item):
        user, item = self.users(user), self.items(item)
        deep = F.relu(self.mlp(F.concat(user, item, dim=1)))
        return self.head(F.concat(user * item, deep, dim=1))


class Factorization(Net):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(USERS, 8), nn.Embedding(ITEMS, 8)
        self.user_offsets, self.item_offsets = nn.Embedding(USERS, 1), nn.Embedding(ITEMS, 1)

    def compute(self, F, user, item):
        match = (self.users(user) * self.items(item)).sum(axis=1, keepdims=True)
        return match + self.user_offsets(user) + self.item_offsets(item)


def _stars(count=15000):
    rng = np.random.default_rng(0)
    tastes, traits = rng.standard_normal((USERS, 3)), rng.standard_normal((ITEMS, 3))
    user, item = rng.integers(USERS, size=count), rng.integers(ITEMS, size=count)
    liking = (tastes[user] * traits[item])[:, :2].sum(axis=1) + tastes[user, 2] + traits[item, 2]
    stars = np.clip(np.round(3.5 + 0.5 * liking + rng.normal(0, 0.4, count)), 1, 5)
    return Samples((user, item), (stars[:, None],)).split(2000)


MODELS = {
    "regression MLP": model(lambda: relu_net(64, 64, 1), _prices, squared_error),
    "regression MLP, unscaled inputs": model(
        lambda: relu_net(64, 32, 16, 1), _yields, squared_error
    ),
    "BatchNorm MLP, rare class": model(_batchnorm_mlp, _fraud, binary_cross_entropy),
    "multi-label MLP": model(lambda: relu_net(128, 20), _tags, binary_cross_entropy),
    "tanh MLP": model(_tanh_mlp, _segments, cross_entropy),
    "entity embeddings": model(EntityEmbeddings, _clicks, binary_cross_entropy),
    "neural collaborative filter": model(NeuralCollaborativeFilter, _stars, squared_error, 400),
    "matrix factorization": model(Factorization, _stars, squared_error, 600),
}
