"""``initialize`` on real models, built without downloads."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon.model_zoo import vision
from support import all_values, array, normal

from gluon_init import FanIn, TruncNorm, initialize, plan


def assert_drawn_as_planned(net, *arguments, **options):
    found = all_values(net)
    for entry in plan(net, *arguments, force_reinit=True, **options):
        noise = 4 / np.sqrt(2 * found[entry.name].size)
        assert found[entry.name].std() == pytest.approx(entry.std, rel=noise), entry.name


@pytest.mark.slow
@pytest.mark.parametrize("make", [vision.resnet18_v1, vision.mobilenet1_0])
def test_model_zoo(make, hybridize):
    net = make(classes=10)
    entries = initialize(net, FanIn("relu"))
    net.hybridize(hybridize)
    with mx.autograd.train_mode():
        assert 0.3 < net(normal(4, 3, 64, 64)).asnumpy().std() < 5
    assert [entry.name for entry in entries] == list(all_values(net))
    assert not any(entry.note for entry in entries)
    net(normal(4, 3, 64, 64))
    initialize(net, FanIn("relu"), force_reinit=True)
    assert_drawn_as_planned(net, FanIn("relu"))


def test_bert(bert, bert_batch, hybridize):
    rules = {"*embed*": TruncNorm(stdev=0.02), "pooler.bias": "zeros"}
    initialize(bert, rules=rules, seed=0)
    bert.hybridize(hybridize)
    assert bert(*bert_batch)[0].asnumpy().std() == pytest.approx(1, rel=0.01)
    assert_drawn_as_planned(bert, rules=rules)


def test_tied_language_model(nlp):
    model = nlp.model.StandardRNN("lstm", 500, 64, 64, 2, dropout=0, tie_weights=True)
    rules = {"embedding": "fanin"}
    tied = initialize(model, rules=rules)[0]
    logits, _ = model(array(np.arange(40).reshape(10, 4)))
    assert logits.shape == (10, 4, 500)
    assert tied.note == "shared with decoder.0.weight"
    assert tied.std == pytest.approx(65**-0.5)
    assert_drawn_as_planned(model, rules=rules)
