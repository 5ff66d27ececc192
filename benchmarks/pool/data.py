"""The data and the losses that the pool's models share. Nothing is downloaded."""

from collections import Counter
from functools import lru_cache
from pydoc_data.topics import topics

import mxnet as mx
import numpy as np

from examples import tasks
from examples.families import Family, Samples

WORDS, TOPICS = 500, 10


def model(net, load, sample_losses, steps=200):
    return Family(net, load, sample_losses, steps=steps, rates=(0.01, 0.003))


def cross_entropy(logits, classes):
    return mx.gluon.loss.SoftmaxCrossEntropyLoss()(logits, classes)


def binary_cross_entropy(logits, labels):
    return mx.gluon.loss.SigmoidBCELoss()(logits, labels)


def images():
    """The digits between 0 and 1, of shape (1, 14, 14), and their classes."""
    pixels, classes = tasks.digits()
    return pixels.reshape(-1, 1, 14, 14), classes


def labelled_images():
    pixels, classes = images()
    return Samples(((pixels - pixels.mean()) / pixels.std(),), (classes,)).split(1000)


def characters():
    """Windows of text, and each position's next character."""
    text = tasks.text()
    return Samples((text.x_train,), (text.y_train,)), Samples((text.x_test,), (text.y_test,))


@lru_cache(maxsize=None)
def passages(length=16):
    """Runs of words from the longest topics of Python's help, and the topic of each."""
    texts = sorted(set(topics.values()), key=len, reverse=True)[:TOPICS]
    words = [text.lower().split() for text in texts]
    common = Counter(word for text in words for word in text).most_common(WORDS - 1)
    ids = {word: place for place, (word, _) in enumerate(common, 1)}
    runs = [
        ([ids.get(word, 0) for word in text[start : start + length]], topic)
        for topic, text in enumerate(words)
        for start in range(0, len(text) - length, length)
    ]
    tokens, labels = map(np.array, zip(*runs))
    return Samples((tokens,), (labels,)).split(400)


def series(count, length, seed):
    """Hourly demand with a daily cycle and a drifting level, between about 10 and 200."""
    rng = np.random.default_rng(seed)
    level, swing = rng.uniform(20, 100, (count, 1)), rng.uniform(0.2, 0.7, (count, 1))
    cycle = np.sin(2 * np.pi * (np.arange(length) + rng.integers(24, size=(count, 1))) / 24)
    drift = np.exp(np.cumsum(rng.normal(0, 0.01, (count, length)), axis=1))
    return level * drift * (1 + swing * cycle + rng.normal(0, 0.05, (count, length)))
