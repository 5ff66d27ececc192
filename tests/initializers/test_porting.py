"""The figures are PyTorch 2.13's and Keras 3.16's, as ``benchmarks/porting.py`` prints them."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn, rnn
from support import Holder, all_values, drawn, normal, only_mxnet_1, stack, started, values

from gluon_init import Keras, PyTorch, initialize, plan

# The largest weight that PyTorch and Keras draw.
BOUNDS = {
    "dense": (lambda: nn.Dense(4000, in_units=30), 0.1826, 0.03858),
    "convolution": (lambda: nn.Conv2D(4000, 3, strides=2, in_channels=6), 0.1361, 0.0129),
    "grouped": (lambda: nn.Conv2D(4000, 3, groups=4, in_channels=800), 0.02357, 0.0126),
    "depthwise": (lambda: nn.Conv2D(4000, 3, groups=2000, in_channels=2000), 0.3333, 0.01825),
    "transposed": (lambda: nn.Conv2DTranspose(4000, 4, 2, in_channels=6), 0.003953, 0.009675),
}
INPUT_SHAPES = {"dense": (30,), "grouped": (800, 3, 3), "depthwise": (2000, 3, 3)}
RECURRENT_BOUNDS = {
    "RNN": (1000, 0.03162, 0.07595),
    "GRU": (600, 0.04082, 0.0571),
    "LSTM": (600, 0.04082, 0.04959),
}


def assert_uniform(found, bound):
    assert abs(found).max() == pytest.approx(bound, rel=0.01)
    assert found.std() == pytest.approx(bound / 3**0.5, rel=max(0.01, 2 / found.size**0.5))


def run_once(case, library):
    layer = started(BOUNDS[case][0](), library)
    layer(normal(1, *INPUT_SHAPES.get(case, (6, 3, 3))))  # MXNet 2 ignores in_channels
    return layer


@pytest.mark.parametrize("case", BOUNDS)
def test_pytorch(case):
    for found in all_values(run_once(case, "pytorch")).values():
        assert_uniform(found, BOUNDS[case][1])


@pytest.mark.parametrize("case", BOUNDS)
def test_keras(case):
    layer = run_once(case, "keras")
    assert_uniform(values(layer.weight), BOUNDS[case][2])
    assert not values(layer.bias).any()


def test_the_differences_that_the_manual_lists():
    net = stack(nn.Conv2D(256, 3, groups=256), nn.PReLU())
    net[0].weight.shape = (256, 1, 3, 3)
    assert plan(net, "keras")[0].std == pytest.approx((2 / (9 * 256 + 9)) ** 0.5)
    assert plan(net, "he_normal")[0].std == pytest.approx(0.47, abs=0.005)
    assert values(started(nn.PReLU(), "keras").alpha) == 0.25
    assert values(started(net, "keras", rules={"*alpha": 0})[1].alpha) == 0


def test_embeddings_and_norms():
    torchs, kerass = (
        started(stack(nn.Embedding(1000, 50), nn.BatchNorm(in_channels=2)), library)
        for library in ("PyTorch", "Keras")
    )
    assert values(torchs[0].weight).std() == pytest.approx(1, rel=0.01)
    assert values(torchs[0].weight).max() > 3
    assert_uniform(values(kerass[0].weight), 0.05)
    for net in (torchs, kerass):
        assert [found[0] for found in all_values(net[1]).values()] == [1, 0, 0, 1]


@pytest.mark.parametrize("suffix", ["Cell", pytest.param("", marks=only_mxnet_1)])
@pytest.mark.parametrize("kind", RECURRENT_BOUNDS)
def test_recurrent_layers(kind, suffix):
    units, torch_bound, keras_bound = RECURRENT_BOUNDS[kind]
    torchs, kerass = (
        all_values(started(getattr(rnn, kind + suffix)(units, input_size=40), library)).values()
        for library in ("pytorch", "keras")
    )
    for found in torchs:
        assert_uniform(found, torch_bound)
    input_weight, state_weight, *biases = kerass
    assert_uniform(input_weight, keras_bound)
    np.testing.assert_allclose(state_weight.T @ state_weight, np.eye(units), atol=1e-4)
    gate_biases = {"RNN": [0], "GRU": [0, 0, 0], "LSTM": [0, 1, 0, 0]}[kind]
    np.testing.assert_array_equal(sum(biases), np.repeat(gate_biases, units))


@only_mxnet_1
def test_pytorchs_projection_has_the_bound_of_the_hidden_size():
    layer = started(rnn.LSTM(600, input_size=40, projection_size=100), "pytorch")
    for found in all_values(layer).values():
        assert_uniform(found, 0.04082)


@pytest.mark.parametrize(("library", "bound"), [(PyTorch(), 0.1826), (Keras(), 0.03858)])
def test_deferred_shapes_and_the_usual_precedence(library, bound, array_mode, hybridize):
    net = stack(nn.Dense(4000), nn.Dense(2, weight_initializer="ones"))
    initialize(net, library.dumps(), rules={"1.bias": 3})
    net.hybridize(hybridize)
    net(normal(1, 30))
    assert_uniform(values(net[0].weight), bound)
    assert plan(net, library, force_reinit=True)[0].std == pytest.approx(bound / 3**0.5, rel=1e-3)
    assert (values(net[1].weight) == 1).all()
    assert (values(net[1].bias) == 3).all()


@pytest.mark.parametrize(("library", "std"), [("pytorch", 600**-0.5), ("keras", 600**-0.5)])
def test_what_has_no_layer_goes_by_its_shape(library, std):
    assert drawn(mx.init.create(library), (1000, 200)).std() == pytest.approx(std, rel=0.01)
    with pytest.raises(ValueError, match="no counterpart for 'token'"):
        initialize(Holder().own("token", shape=(4,)), library)
