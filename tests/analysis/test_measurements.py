"""The figures in ``report.layers``, against the same figures worked out by hand."""

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet.gluon import nn, rnn
from support import GLUON_2, Holder, array, normal, only_mxnet_1, stack, started, values

from gluon_init import FanIn, Highway, HighwayBias, diagnose, initialize, variance

X = np.random.default_rng(0).standard_normal((64, 6)).astype("float32")


def net_input(layer, x):
    return x @ values(layer.weight).T + values(layer.bias)


@pytest.mark.parametrize("built_in", [True, False])
def test_dense_layers(built_in, array_mode, hybridize):
    hidden = (
        [nn.Dense(30, activation="tanh")] if built_in else [nn.Dense(30), nn.Activation("tanh")]
    )
    net = started(stack(*hidden, nn.Dense(1)), FanIn(2))
    net.hybridize(hybridize)
    first, last = diagnose(net, X).layers
    u = net_input(net[0], X)
    slope = (1 - np.tanh(u) ** 2) * values(net[-1].weight)
    assert (first.name, first.activation, first.dead, first.duplicates) == ("0", "tanh", None, 0)
    assert first.variance == pytest.approx(u.var(), rel=1e-4)
    assert first.signal_variance == pytest.approx(u.var(axis=0).mean(), rel=1e-4)
    assert first.within_two == pytest.approx((abs(u) <= 2).mean())
    assert first.saturated == pytest.approx((abs(u) > 2).mean())
    assert first.gradient == pytest.approx(np.linalg.norm(slope) / 8, rel=1e-4)
    assert (last.gradient, last.activation, last.saturated) == (pytest.approx(1), None, None)


def test_predicted_share_follows_the_real_inputs():
    x = X * np.geomspace(0.2, 5, len(X))[:, None]
    (record,) = diagnose(started(nn.Dense(20_000)), x).layers
    assert record.predicted_within_two == pytest.approx(record.within_two, abs=0.003)
    by_formula = variance.probability_within(x, variance.fan_in_sigma(6)).mean()
    assert record.predicted_within_two == pytest.approx(by_formula, abs=0.003)
    assert by_formula < 0.85


@pytest.mark.parametrize("kind", [nn.Conv2D, nn.Conv2DTranspose])
def test_convolution_and_its_dead_and_duplicate_channels(kind, array_mode):
    layer, x = started(kind(8, 3, padding=1)), normal(16, 2, 5, 5)
    layer(x)
    weight, bias = values(layer.weight), values(layer.bias)
    by_channel = weight if kind is nn.Conv2D else weight.swapaxes(0, 1)
    by_channel[5], bias[5], bias[:2] = by_channel[4], bias[4], -50
    layer.weight.set_data(array(weight))
    layer.bias.set_data(array(bias))
    (record,) = diagnose(stack(layer, nn.Activation("relu")), x).layers
    assert record.signal_variance == pytest.approx(layer(x).asnumpy().var(axis=0).mean(), rel=1e-4)
    assert (record.dead, record.duplicates, record.predicted_within_two) == (0.25, 1, None)


def test_equal_filters_on_different_channels_are_no_duplicates():
    layer = started(nn.Conv1D(4, 2, groups=4), "ones")
    assert diagnose(layer, normal(8, 4, 3)).layers[0].duplicates == 0


@pytest.mark.slow
def test_gradients_through_convolutions_are_repeatable():
    layers = (nn.Conv2D(8, 3, padding=1, activation="tanh") for _ in range(20))
    net, x = started(stack(*layers), FanIn("tanh")), normal(32, 1, 8, 8)
    gradients = [diagnose(net, x).layers[0].gradient for _ in range(20)]
    assert gradients == pytest.approx([gradients[0]] * 20, rel=1e-5)


def test_batch_norm_uses_the_batch_and_leads_to_the_activation():
    net = stack(nn.Dense(200), nn.BatchNorm(), nn.Activation("tanh"), nn.Dense(200))
    first, second = diagnose(started(net, FanIn(30)), X).layers
    assert first.within_two < 0.1
    assert first.saturated == pytest.approx(0.045, abs=0.01)
    assert second.signal_variance == pytest.approx(900 * 0.4, rel=0.1)


def assert_gates_apart(block, layer):
    report, u = diagnose(block, X), net_input(layer, X)
    (record,) = report.layers
    assert record.variance == pytest.approx(u[:, :6].var(), rel=1e-4)
    assert record.gate.signal_variance == pytest.approx(u[:, 6:].var(axis=0).mean(), rel=1e-4)
    assert record.gate.opening == pytest.approx((1 / (1 + np.exp(-u[:, 6:]))).mean(), rel=1e-4)
    assert report.ok
    return record


def test_highway_shows_transform_and_gate_apart(array_mode):
    block = started(Highway(6, 1, "tanh", HighwayBias(0, -10)))
    assert assert_gates_apart(block, block.hnet[0]).saturated < 0.1


def test_gluonnlps_highway(nlp):
    block = started(nlp.model.Highway(6, 1))
    assert assert_gates_apart(block, block.hnet[0]).activation == "relu"


class TwoInputs(Holder):
    def forward(self, x, y):
        self.dropped(y)
        return self.last(self.twice(self.twice(x)) + self.side(y))


def test_execution_order_repeats_and_what_was_not_examined():
    names = ("last", "unused", "side", "twice", "dropped")
    net = TwoInputs(**{name: nn.Dense(6) for name in names}).own("table", shape=(2, 2))
    report = diagnose(started(net), X, X.tolist())
    found = [(record.name, record.calls) for record in report.layers]
    assert found == [("dropped", 1), ("twice", 2), ("side", 1), ("last", 1)]
    assert report.layers[0].gradient == 0
    assert report.layers[1].variance == pytest.approx(net_input(net.twice, X).var(), rel=1e-4)
    assert report.unexamined == ["table", "unused.weight", "unused.bias"]
    assert report.ok


@pytest.mark.parametrize("layout", ["TNC", "NTC"])
def test_recurrent_layer(layout, array_mode):
    layer, x = rnn.LSTM(5, layout=layout), normal(7, 9, 3)
    layer.initialize(mx.init.Normal(0.4))
    report = diagnose(layer, x)
    signal = layer(x).asnumpy().var(axis=layout.index("N")).mean()
    assert report.layers[0].signal_variance == pytest.approx(signal, rel=1e-4)
    assert report.layers[0].gradient == pytest.approx(1)
    assert report.unexamined == []


@only_mxnet_1
def test_recurrent_layer_with_states():
    x, states = np.random.randn(7, 9, 3), [np.zeros((1, 9, 5))] * 2
    assert diagnose(started(rnn.LSTM(5)), x, states).layers[0].gradient > 0


@pytest.mark.parametrize("steps", [1, 2, 16])
def test_dense_after_a_time_first_rnn_is_measured_across_samples(steps):
    net, x = stack(rnn.GRU(5), nn.Dense(4, flatten=False)), normal(steps, 16, 3)
    net.initialize(mx.init.Normal(0.4))
    signal = diagnose(net, x).layers[1].signal_variance
    assert signal == pytest.approx(net(x).asnumpy().var(axis=1).mean(), rel=1e-4)
    with pytest.raises(ValueError, match="at least 2 rows"):
        diagnose(net, normal(steps, 1, 3))


def test_language_model_with_nested_states(nlp):
    net = started(nlp.model.AWDRNN("lstm", 50, 8, 12, 2, True, *[0.1] * 5))
    states = net.begin_state(batch_size=6, func=mx.nd.zeros)
    report = diagnose(net, np.random.randint(50, size=(4, 6)), states)
    assert [record.kind for record in report.layers] == ["LSTM", "LSTM", "Dense"]


def test_batch_norm_fused_with_relu():
    net = started(stack(nn.Conv2D(4, 1), nn.BatchNormReLU(beta_initializer=mx.init.Constant(-50))))
    assert diagnose(net, normal(4, 2, 3, 3)).layers[0].dead == 1


class Unrolled(Holder):
    def forward(self, x):
        outputs, _ = self.cell.unroll(4, x, merge_outputs=False)
        return self.head(outputs[-1])


def test_unrolled_cell():
    net = Unrolled(cell=rnn.GRUCell(5, input_size=3 if GLUON_2 else 0), head=nn.Dense(2))
    report = diagnose(started(net), normal(16, 4, 3))
    assert [(r.name, r.calls) for r in report.layers] == [("cell", 4), ("head", 1)]
    assert report.layers[0].gradient > 0.1
    assert report.ok


def test_a_numpy_batch_takes_the_nets_dtype_and_context():
    layer = nn.Dense(4, in_units=6, dtype="float64")
    initialize(layer, ctx=mx.cpu(1))
    assert diagnose(layer, X).layers[0].variance == pytest.approx(net_input(layer, X).var())


@given(shift=st.floats(-3, 3), scale=st.floats(0.1, 3))
def test_signal_ignores_a_shift_and_follows_a_scale(shift, scale):
    layer = started(nn.Dense(4))
    before, after = (diagnose(layer, x).layers[0] for x in (X, X * scale + shift))
    assert after.signal_variance == pytest.approx(before.signal_variance * scale**2, rel=1e-3)
    assert after.signal_variance <= after.variance
