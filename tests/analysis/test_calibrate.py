import io

import digits
import mxnet as mx
import numpy as np
import pytest
import support
from hypothesis import given
from hypothesis import strategies as st
from mxnet.gluon import nn
from support import (
    Holder,
    all_values,
    array,
    assert_same_values,
    changed,
    normal,
    only_mxnet_1,
    stack,
    tied_dense,
    values,
)

from gluon_init import FanIn, Highway, calibrate, diagnose
from gluon_init._analysis import progress

X = normal(64, 8).asnumpy()


def started(net, init="uniform", **options):
    return support.started(net, init, **options)


def signals(net, x):
    return [record.signal_variance for record in diagnose(net, x).layers]


def test_every_kind_of_layer_reaches_the_target(array_mode, hybridize):
    convolutions = nn.Conv2D(4, 3, activation="relu"), nn.Conv2DTranspose(4, 2), nn.BatchNorm()
    net, x = started(stack(*convolutions, nn.Dense(5)), FanIn(0.1)), normal(16, 2, 6, 6)
    net.hybridize(hybridize)
    first = signals(net, x)[0]
    before = all_values(net)
    records = calibrate(net, x, target=2)
    assert signals(net, x) == pytest.approx([2] * 3, rel=0.01)
    assert [record.after for record in records] == pytest.approx([2] * 3, rel=0.01)
    assert records[0].before == pytest.approx(first)
    for record in records:
        name = f"{record.name}.weight"
        np.testing.assert_allclose(all_values(net)[name], before[name] * record.factor, rtol=1e-6)


@given(gain=st.floats(1e-3, 1e3), target=st.floats(0.1, 5))
def test_from_any_scale_and_then_nothing_more(gain, target):
    net = stack(nn.Dense(8, activation="tanh"), nn.Dense(8))
    started(net, FanIn(gain), rules={"*.bias": "zeros"})
    calibrate(net, X, target=target)
    assert signals(net, X) == pytest.approx([target] * 2, rel=0.051)
    assert [record.factor for record in calibrate(net, X, target=target)] == [1, 1]


@pytest.mark.slow
def test_a_deep_net_goes_from_chance_to_trained():
    def make():
        return started(digits.plain_net(20, width=32))

    net = make()
    calibrate(net, digits.x_train[:128])
    assert digits.train(make(), 0.01).accuracy < 0.15
    assert digits.train(net, 0.01).accuracy > 0.8


def test_gates_stay_as_they_are():
    block = started(Highway(8, 2))
    before = values(block.hnet[1].weight)
    calibrate(block, X)
    assert signals(block, X) == pytest.approx([1, 1], rel=0.01)
    np.testing.assert_array_equal(values(block.hnet[1].weight)[8:], before[8:])


class Reversed(Holder):
    def forward(self, x):
        return self.tied(self.frozen(self.first(self.first(x))))


def test_shared_weights_once_and_frozen_ones_never():
    first = nn.Dense(8, in_units=8)
    net = Reversed(
        tied=tied_dense(8, first, in_units=8), frozen=nn.Dense(8, in_units=8), first=first
    )
    started(net).frozen.weight.grad_req = "null"
    before = all_values(net)
    records = calibrate(net, X)
    assert [(r.name, r.note) for r in records] == [
        ("first", ""),
        ("frozen", "frozen"),
        ("tied", "shared with an earlier layer"),
    ]
    np.testing.assert_allclose(
        values(first.weight), before["first.weight"] * records[0].factor, 1e-6
    )
    np.testing.assert_array_equal(values(net.frozen.weight), before["frozen.weight"])


def test_a_decoder_does_not_rescale_the_embedding_under_earlier_layers():
    embedding = nn.Embedding(20, 8)
    decoder = tied_dense(20, embedding, in_units=8)
    net, tokens = started(stack(embedding, nn.Dense(8), decoder)), np.arange(20)
    calibrate(net, tokens)
    assert signals(net, tokens)[0] == pytest.approx(1, rel=0.01)


def test_warns_once_of_layers_that_do_not_converge():
    net = started(stack(nn.Dense(4), nn.Dense(4), nn.Dense(4)), rules={"1": "zeros"})
    with pytest.warns(UserWarning, match="'1' did not converge.*2 layers missed") as caught:
        records = calibrate(net, X)
    assert [w.filename for w in caught if w.category is UserWarning] == [__file__]
    assert [record.factor for record in records[1:]] == [1, 1]


def test_nan_restores_the_layers_before_it():
    net = started(stack(nn.Dense(4, in_units=8), nn.Dense(4, in_units=4)))
    net[1].bias.set_data(array([np.nan] * 4))
    before = all_values(net)
    with pytest.raises(ValueError, match="'1' has variance nan"):
        calibrate(net, X)
    assert_same_values(all_values(net), before)


def test_the_nets_own_code_runs_for_the_trace_and_for_the_check():
    net, seen = started(stack(*(nn.Dense(8, "tanh", in_units=8) for _ in range(5)))), []
    net[0].register_forward_hook(lambda *_: seen.append(1))
    calibrate(net, X)
    assert seen == [1, 1]


@pytest.mark.parametrize(
    ("wait", "is_terminal", "shown"), [(-1, True, True), (99, True, False), (-1, False, False)]
)
def test_progress_shows_only_in_a_long_run_on_a_terminal(wait, is_terminal, shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_SHOWING", wait)
    calibrate(started(nn.Dense(4)), X)
    assert ("calibrate: layer 1 of 1" in stream.getvalue()) == shown
    assert "\n" not in stream.getvalue()


def test_a_trained_batch_norm_net_predicts_as_before():
    images = nn.HybridLambda(lambda *args: args[-1].reshape((-1, 1, 8, 8)))
    body = (
        nn.Conv2D(8, 3, activation="relu"),
        nn.Conv2D(8, 3),
        nn.BatchNorm(),
        nn.Activation("relu"),
    )
    net = started(digits.classifier(images, *body))
    trained = digits.train(net, epochs=4).accuracy
    records = calibrate(net, digits.x_train[:128])
    assert [record.note for record in records] == [
        "before a BatchNorm with learned statistics"
    ] * 2 + [""]
    guesses = net(array(digits.x_test)).asnumpy().argmax(axis=1)
    assert (guesses == digits.y_test).mean() > trained - 0.01 > 0.9


@pytest.mark.parametrize("way", [{"grad_req": "null"}, {"lr_mult": 0}])
def test_each_way_to_freeze(way):
    net = started(stack(nn.Dense(4, in_units=8), nn.Dense(4, in_units=4)))
    setattr(net[0].weight, *next(iter(way.items())))
    before = all_values(net)
    assert [record.note for record in calibrate(net, X)] == ["frozen", ""]
    assert changed(net, before) == {"1.weight"}


def test_a_weight_that_is_normalized_before_use_is_left_alone():
    def wiring(net, x):
        weight = net.w.data()
        return support.dot(x, weight / ((weight**2).sum(axis=0, keepdims=True) ** 0.5))

    net = started(support.Wired(wiring=wiring).own("w", shape=(8, 5)))
    before = all_values(net)
    assert [r.note for r in calibrate(net, X, target=9)] == ["its weight is normalized before use"]
    assert not changed(net, before)


@only_mxnet_1
def test_a_sparse_embedding_keeps_every_row_and_its_trainer_goes_on():
    net = nn.Sequential()
    net.add(mx.gluon.contrib.nn.SparseEmbedding(1000, 8), nn.Dense(4, in_units=8))
    trainer = mx.gluon.Trainer(started(net).collect_params(), "sgd", {"learning_rate": 1e-9})
    tokens = array(np.arange(0, 1000, 11))

    def step():
        with mx.autograd.record():
            out = net(tokens)
        out.backward()
        trainer.step(1)

    step()
    rows = net[0].weight._reduce().asnumpy()
    calibrate(net, tokens[::2])
    np.testing.assert_array_equal(net[0].weight._reduce().asnumpy(), rows)
    step()
    assert signals(net, tokens[::2]) == pytest.approx([1], rel=0.01)


@pytest.mark.parametrize("option", [{"target": 0}, {"tolerance": -1}, {"max_steps": 0}])
def test_bad_option(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} is"):
        calibrate(started(nn.Dense(4)), X, **option)
