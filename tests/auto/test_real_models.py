"""``auto_initialize`` on models from GluonTS, GluonCV and gluonnlp."""

from functools import partial

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from support import Wired, all_values, array, normal, only_mxnet_1, stack

from gluon_init import auto_initialize, diagnose

pytestmark = [pytest.mark.slow, only_mxnet_1]


def fitted(entries):
    return [entry.name for entry in entries if "lowest loss" in entry.reason]


@pytest.mark.parametrize("name", ["GluonTS DeepAR", "GluonTS transformer"])
def test_a_net_that_returns_its_loss_starts_no_worse_than_from_xavier(name, nlp):
    from benchmarks.pool import MODELS

    family = MODELS[name]

    def first_loss(start):
        """The median of five draws, since one draw can double it."""
        nets = map(start, range(5))
        return np.median([family.loss(net(*family.batch)).asnumpy().mean() for net in nets])

    def auto(seed, **options):
        net = family.net()
        auto_initialize(net, *family.batch, seed=seed, **options)
        return net

    assert max(abs(found).max() for found in all_values(auto(0)).values()) < 2
    assert first_loss(auto) < 1.5 * first_loss(family.xavier)
    assert first_loss(partial(auto, loss=family.loss)) < first_loss(family.xavier)


def test_outputs_of_bert_that_the_loss_does_not_read_are_not_fitted(bert, bert_batch):
    labels = array([0, 0, 0, 0, 1, 0])

    def loss(output):
        return mx.gluon.loss.SoftmaxCELoss()(output[2], labels)

    assert fitted(auto_initialize(bert, *bert_batch, loss=loss, seed=0)) == ["classifier.bias"]


def test_a_detectors_loss_is_called_a_bounded_number_of_times():
    import gluoncv

    net = gluoncv.model_zoo.get_model("ssd_300_mobilenet0.25_voc", pretrained_base=False)
    calls = []

    def loss(output):
        calls.append(1)
        classes, boxes, _ = output
        labels = array(np.arange(classes.shape[1]) % 500 == 0).tile((2, 1))
        return gluoncv.loss.SSDMultiBoxLoss()(classes, boxes, labels, boxes.ones_like())[0][0]

    entries = auto_initialize(net, normal(2, 3, 300, 300), loss=loss, force_reinit=True, seed=0)
    assert fitted(entries)
    assert len(calls) < 200


def test_an_angular_margin_head_has_a_true_plan_and_a_clean_report():
    def wiring(net, x):
        features, centres = map(mx.nd.L2Normalization, (net.body(x), net.centres.data()))
        return 30 * mx.nd.dot(features, centres, transpose_b=True)

    def loss(logits):
        return mx.gluon.loss.SoftmaxCELoss()(logits, array(np.arange(64) % 10))

    net = Wired(wiring=wiring, body=stack(nn.Dense(32, "relu"), nn.Dense(16)))
    x = normal(64, 20)
    assert not fitted(auto_initialize(net.own("centres", shape=(10, 16)), x, loss=loss, seed=0))
    assert diagnose(net, x, loss=loss).ok
