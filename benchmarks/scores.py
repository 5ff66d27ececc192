"""The held-out loss of a model from a start, with each training run saved as it finishes."""

import math
import statistics
import time
import warnings
from typing import NamedTuple

import mxnet as mx

import gluon_init

from .recipes import AUTO, AUTO_WITH_LOSS, seed_everything
from .results import Key

SEEDS = (0, 1, 2)
STOCK = {"default": mx.init.Uniform(), "xavier": mx.init.Xavier(), "pytorch": "pytorch"}


class Outcome(NamedTuple):
    loss: float
    cpu_seconds: float


def started(family, start, seed):
    seed_everything(seed)
    if start == "expert":
        return family.expert(seed)
    net = family.net()
    if start in (AUTO, AUTO_WITH_LOSS):
        options = {"loss": family.loss} if start == AUTO_WITH_LOSS else {}
        # Without seed=, a plain layer draws what it does under Xavier, so chance mostly cancels.
        gluon_init.auto_initialize(net, *family.batch, **options)
        return net
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a model's own initializers win, as they should
        net.initialize(STOCK[start]) if start != "pytorch" else gluon_init.initialize(net, start)
    net(*family.batch)  # deferred parameters are drawn now, while the seed holds
    return net


def _trained_loss(family, start, seed, rate):
    try:
        net = started(family, start, seed)
    except ValueError as error:
        if "has variance" not in str(error):
            raise
        return math.inf  # the first pass overflows, and auto_initialize refuses such a start
    return family.train(net, rate, seed).loss


def median_loss(results, name, family, start, label=None):
    """Of three seeds, at the rate that was best for the first. It is saved under ``label``."""

    def loss(seed, rate):
        key = Key(name, label or start, seed, "adam", rate)
        if not results.get(key):
            began = time.process_time()
            found = _trained_loss(family, start, seed, rate)
            results.add(key, Outcome(found, round(time.process_time() - began, 2)))
        return results.get(key).loss

    best_rate = min(family.rates, key=lambda rate: loss(SEEDS[0], rate))
    return statistics.median(loss(seed, best_rate) for seed in SEEDS)
