"""``diagnose`` and ``calibrate`` leave a net as they found it, and refuse bad input early."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from support import Holder, all_values, assert_same_values, export, normal, stack

from gluon_init import Standardize, calibrate, diagnose, initialize

both = pytest.mark.parametrize("examine", [diagnose, calibrate])


class MayFail(Holder):
    fails = False

    def forward(self, x):
        out = self.body(x)
        if self.fails:
            raise KeyError("the user's own error")
        return out


def make_net():
    body = stack(nn.Dense(8, activation="tanh"), nn.BatchNorm(), nn.Dense(3))
    net = MayFail(body=body)
    initialize(net, seed=0)
    return net


def backward(net):
    with mx.autograd.record():
        out = net(normal(16, 4, seed=1)) ** 2
    out.backward()


def gradients(net):
    trained = net._collect_params_with_prefix().items()
    return {name: p.grad().asnumpy() for name, p in trained if p.grad_req != "null"}


def attributes(net):
    found = []
    net.apply(lambda block: found.append({k: id(v) for k, v in vars(block).items()}))
    return found


@both
@pytest.mark.parametrize("fails", [False, True])
def test_nothing_else_changes(examine, fails, array_mode, hybridize):
    net = make_net()
    net.hybridize(hybridize)
    backward(net)
    net.fails = fails
    before, gradients_before, attributes_before = all_values(net), gradients(net), attributes(net)
    if fails:
        with pytest.raises(KeyError, match="own error"):
            examine(net, normal(16, 4))
    else:
        examine(net, normal(16, 4))
    after = all_values(net)
    if examine is calibrate and not fails:
        before, after = ({k: v for k, v in d.items() if "weight" not in k} for d in (before, after))
    assert_same_values(after, before)
    assert_same_values(gradients(net), gradients_before)
    assert attributes(net) == attributes_before
    assert not mx.autograd.is_recording()
    assert not mx.autograd.is_training()


def test_training_goes_on_as_if_nothing_had_happened(hybridize):
    nets = make_net(), make_net()
    for net in nets:
        net.hybridize(hybridize)
    diagnose(nets[0], normal(16, 4))
    for net in nets:
        backward(net)
        mx.gluon.Trainer(net.collect_params(), "sgd").step(16)
    assert_same_values(*map(all_values, nets))


@both
def test_either_kind_of_array_and_inside_a_recording(examine):
    x = np.random.randn(16, 4).astype("float32")
    with mx.autograd.record():
        results = [
            str(examine(make_net(), b)) for b in (x, mx.nd.array(x), mx.nd.array(x).as_np_ndarray())
        ]
        assert mx.autograd.is_recording()
    assert len(set(results)) == 1


@both
@pytest.mark.parametrize(
    ("make", "batch", "message"),
    [
        (lambda: nn.Dense(2), [np.ones((4, 4))], r"not initialized: 'weight'.*initialize\(net\)"),
        (make_net, [np.ones((1, 4))], r"shape \(1, 4\).*at least 2 rows"),
        (make_net, [], "Pass one batch"),
        (make_net, [[["a"], ["b"]]], "arrays of numbers"),
        (nn.Flatten, [np.ones((4, 4))], "nothing to examine"),
        (lambda: "net", [np.ones((4, 4))], "net is a str"),
        (lambda: stack(Standardize(), nn.Dense(2)), [np.ones((4, 4))], "Call fit"),
    ],
)
def test_bad_input(examine, make, batch, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        examine(make(), *batch)


@both
def test_an_imported_symbol_has_nothing_to_examine(examine, tmp_path):
    symbol, parameters = export(make_net().body, normal(4, 4), tmp_path)
    with pytest.raises(ValueError, match="SymbolBlock hides"):
        examine(mx.gluon.SymbolBlock.imports(symbol, "data", parameters), normal(4, 4))
