"""Casts change nothing that is read of a net, and an odd spelling still gets the right verdict."""

import mxnet as mx
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from mxnet.gluon import nn, rnn
from support import Wired, array, imported, normal, only_mxnet_1, stack, started

from gluon_init import FanIn, Highway, auto_initialize, diagnose
from gluon_init._mx.symbols import read_nodes
from gluon_init._trace.run import TracedRun

pytestmark = only_mxnet_1

nd = mx.nd
BATCH = normal(48, 8)

DETOURS = [
    lambda h: h,
    lambda h: h.expand_dims(2).flatten(),
    lambda h: h.transpose().swapaxes(0, 1),
    lambda h: -(-h * 4) / 4,
    lambda h: h * nd.ones_like(h) + nd.zeros_like(h),
    lambda h: nd.concat(h[:, :3], h[:, 3:], dim=1),
    lambda h: h.flip(1).flip(1),
    lambda h: nd.stack(h, h).mean(axis=0),
]
RELUS = [
    nd.relu,
    lambda u: nd.maximum(u, 0),
    lambda u: nd.clip(u, 0, 1e30),
    lambda u: nd.broadcast_maximum(nd.zeros_like(u), u),
    lambda u: (u + nd.abs(u)) / 2,
    lambda u: u * (u > 0),
    lambda u: nd.where(u > 0, u, nd.zeros_like(u)),
    lambda u: nd.LeakyReLU(u, slope=0),
]


def spelled(steps, gain=1.4):
    """A ReLU stack. Each step has what comes before the activation, that, and what follows."""

    def wiring(net, h):
        for layer, (before, activation, after) in zip(net.layers, steps):
            h = after(activation(before(layer(h))))
        return net.head(h)

    layers = stack(*(nn.Dense(32) for _ in steps))
    return started(Wired(wiring=wiring, layers=layers, head=nn.Dense(4)), FanIn(gain))


@pytest.mark.parametrize("relu", RELUS)
def test_an_activation_is_known_by_its_values(relu):
    net = spelled([(DETOURS[0], relu, DETOURS[0])])
    assert diagnose(net, BATCH).layers[0].activation == "relu"


@settings(max_examples=6, phases=[Phase.generate])
@given(
    steps=st.lists(
        st.tuples(*map(st.sampled_from, (DETOURS, RELUS, DETOURS))), min_size=5, max_size=6
    ),
    gain=st.sampled_from([0.02, 1.4, 20]),
)
def test_any_spelling_gets_the_right_verdict_and_a_sound_start(steps, gain):
    net = spelled(steps, gain)
    assert diagnose(net, BATCH).ok == (gain == 1.4)
    auto_initialize(net, BATCH, force_reinit=True, seed=0)
    assert diagnose(net, BATCH).ok


def outline(net, batch):
    def of(model):
        layers = [
            (
                layer.kind,
                layer.activation and layer.activation.curve.name,
                (bool(layer.norm), len(layer.gates), layer.in_cell),
                (layer.matrix is not None, len(layer.weights), len(layer.biases)),
            )
            for layer in model.layers
        ]
        return sorted(map(str, layers)), len(model.branches), sorted(model.roles.values())

    return TracedRun(net, (batch,), {}, True).study(of)


class Mixed(nn.HybridBlock):
    """A residual branch, a highway layer and a recurrent cell."""

    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.branch = stack(nn.Dense(8), nn.BatchNorm(), nn.Activation("relu"), nn.Dense(8))
            self.highway, self.cell, self.head = Highway(8, 1), rnn.GRUCell(8), nn.Dense(2)

    def hybrid_forward(self, F, x):
        h = self.highway(x + self.branch(x))
        state = [F.zeros_like(h)]
        for _ in range(3):
            output, state = self.cell(h, state)
        return self.head(output)


def test_a_net_that_amp_has_converted_reads_like_its_original(tmp_path):
    from mxnet.contrib import amp

    original = imported(started(Mixed()), BATCH, tmp_path)
    symbol, _, _ = mx.model.load_checkpoint(str(tmp_path / "net"), 0)
    # A CPU has no float16 products, so the layers are cast back to float32.
    converted = amp.convert_symbol(symbol, "float16", [], ["FullyConnected", "softmax"])
    assert {"amp_cast", "amp_multicast"} <= {node.op for node in read_nodes(converted).nodes}
    converted.save(str(tmp_path / "net-symbol.json"), remove_amp_cast=False)
    paths = str(tmp_path / "net-symbol.json"), "data", str(tmp_path / "net-0000.params")
    assert outline(mx.gluon.SymbolBlock.imports(*paths), BATCH) == outline(original, BATCH)


@pytest.mark.parametrize(
    "cast",
    [
        lambda *terms: nd.amp_multicast(*terms, num_outputs=2),
        lambda x, h: (nd.identity(x), h.astype("float16").astype("float32")),
    ],
)
def test_a_residual_sum_behind_casts(cast):
    def residual(cast):
        def wiring(net, x):
            for branch in net.branches:
                x = nd.elemwise_add(*cast(x, branch(x)))
            return x

        branches = stack(*(stack(nn.Dense(8, "relu"), nn.Dense(8)) for _ in range(5)))
        net = Wired(wiring=wiring, branches=branches)
        auto_initialize(net, BATCH, seed=0)
        return net

    plain, net = residual(lambda *terms: terms), residual(cast)
    assert outline(net, BATCH) == outline(plain, BATCH)
    np.testing.assert_allclose(net(BATCH).asnumpy(), plain(BATCH).asnumpy(), atol=0.01)


def test_a_cast_is_still_run():
    def wiring(net, x):
        return net.dense((x * 1e-9).astype("float16").astype("float32") * 1e9)

    net = started(Wired(wiring=wiring, dense=nn.Dense(2, use_bias=False)))
    assert diagnose(net, array(BATCH.asnumpy())).layers[0].variance == 0


def test_gemm_may_add_a_signal_in_place_of_a_bias():
    net = Wired(first=nn.Dense(8), head=nn.Dense(3)).own("weight", shape=(8, 8))
    net.wiring = lambda net, x: net.head(nd.linalg.gemm(x, net.weight.data(), net.first(x)))
    auto_initialize(net, BATCH, seed=0)
    assert diagnose(net, BATCH).ok
