"""A trace holds what the net's Python has read as constants. Its own pass has the last word."""

import itertools

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from support import Wired, all_values, array, assert_same_values, dot, normal, stack, started

from gluon_init import FanIn, auto_initialize, calibrate, diagnose

X = normal(64, 8).asnumpy()


def number(scalar):
    return scalar.asnumpy().item()


def chain(between, depth=3, ending=lambda h: h):
    def wiring(net, x):
        for layer in net.layers[:-1]:
            x = between(layer(x))
        return ending(net.layers[-1](x))

    return Wired(wiring=wiring, layers=stack(*(nn.Dense(8, in_units=8) for _ in range(depth))))


def real_outputs(net):
    found = []
    for layer in net.layers:
        layer.register_forward_hook(lambda _, __, out: found.append(out.asnumpy()))
    with mx.autograd.train_mode():
        net(array(X))
    return found


def real_signals(net):
    return [out.var(axis=0).mean() for out in real_outputs(net)]


def by_its_peak(h):
    return h / number((h * h).max()) ** 0.5


def by_its_positive_mean(h):
    return h / h[h > 0].mean()


@pytest.mark.parametrize("depth", [2, 5])
def test_calibrate_corrects_what_python_has_read(depth):
    net = started(chain(by_its_peak, depth), FanIn(0.01))
    before = all_values(net)
    records = calibrate(net, X)
    assert real_signals(net) == pytest.approx([1] * depth, rel=0.05)
    assert [r.after for r in records] == pytest.approx(real_signals(net)[:depth], rel=1e-4)
    for record in records:
        name = f"{record.name}.weight"
        np.testing.assert_allclose(all_values(net)[name], before[name] * record.factor, rtol=1e-5)
        assert record.before * record.factor**2 == pytest.approx(record.after, rel=1e-3)


def test_a_wrong_layer_is_found_although_the_output_is_right():
    def standardised(h):
        return h / (h * h).mean() ** 0.5

    net = started(chain(by_its_peak, 2, standardised), FanIn(0.01), rules={"*.bias": "zeros"})
    calibrate(net, X)
    assert real_signals(net) == pytest.approx([1, 1], rel=0.05)


@pytest.mark.parametrize("between", [by_its_peak, by_its_positive_mean])
def test_auto_initialize_fits_the_real_net(between):
    def through_an_operator(h):
        if between is by_its_peak:
            return h / (h * h).max() ** 0.5
        return h / ((h * (h > 0)).sum() / (h > 0).astype("float32").sum())

    with mx.util.np_shape(True), mx.util.np_array(True):
        nets = [chain(between, 9), chain(between, 9), chain(through_an_operator, 9)]
        for net in nets:
            auto_initialize(net, X, seed=0)
        assert_same_values(all_values(nets[0]), all_values(nets[1]))
        assert real_signals(nets[0]) == pytest.approx(real_signals(nets[2]), rel=0.03)


def test_calibrate_follows_a_mask_that_changes_its_size():
    with mx.util.np_shape(True), mx.util.np_array(True):
        net = started(chain(lambda h: h / h[h > 0.5].mean()), FanIn(3))
        records = calibrate(net, X)
        assert [r.after for r in records] == pytest.approx(real_signals(net), rel=1e-4)
        assert [r.after for r in records] == pytest.approx([1] * 3, rel=0.05)


def test_diagnose_takes_a_mask_behind_dropout():
    with mx.util.np_shape(True), mx.util.np_array(True):
        net = started(chain(lambda h: by_its_positive_mean(mx.npx.dropout(h, p=0.5))))
        assert all(0.01 < layer.variance < 100 for layer in diagnose(net, X).layers)


def test_calibrate_follows_the_branch_that_the_scaled_net_takes():
    def wiring(net, x):
        first, quiet, loud = net.layers
        hidden = first(x)
        return (loud if number((hidden * hidden).mean()) > 0.5 else quiet)(hidden)

    layers = stack(*(nn.Dense(8, in_units=8) for _ in range(3)))
    net = started(Wired(wiring=wiring, layers=layers), FanIn(0.1))
    before = all_values(net)
    assert [record.name for record in calibrate(net, X)] == ["layers.0", "layers.2"]
    assert real_signals(net) == pytest.approx([1, 1], rel=0.05)
    np.testing.assert_array_equal(all_values(net)["layers.1.weight"], before["layers.1.weight"])


def test_a_weight_that_python_normalizes_is_left_alone():
    def wiring(net, x):
        weight = net.w.data()
        return net.layers(dot(x, weight / number((weight * weight).sum()) ** 0.5))

    net = started(Wired(wiring=wiring, layers=stack(nn.Dense(8))).own("w", shape=(8, 8)))
    before = net.w.data().asnumpy()
    first, _ = calibrate(net, X)
    assert (first.factor, first.note) == (1, "its weight is normalized before use")
    np.testing.assert_array_equal(all_values(net)["w"], before)
    assert real_signals(net) == pytest.approx([1], rel=0.05)


def test_dropout_is_no_disagreement():
    def noisy(h):
        random = mx.np.random if mx.util.is_np_array() else mx.nd.random
        return dropout(h + 0 * random.normal(0, 1, h.shape))

    dropout, passes = nn.Dropout(0.8), []
    net = started(chain(noisy))
    net.register_forward_hook(lambda *_: passes.append(1))
    calibrate(net, X[:4])
    assert len(passes) == 2


def test_a_net_that_never_repeats_itself_gets_a_warning():
    calls = itertools.count(1)
    net = started(chain(lambda h: h * 3.0 ** next(calls), 2))
    with pytest.warns(UserWarning, match="'layers.1' did not converge"):
        records = calibrate(net, X)
    assert records[1].after == pytest.approx(9, rel=0.01)
