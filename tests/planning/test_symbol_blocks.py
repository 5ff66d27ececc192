"""A ``SymbolBlock`` has no layers, only a graph."""

from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import SymbolBlock, nn, rnn
from support import (
    all_values,
    array,
    export,
    normal,
    only_mxnet_1,
    stack,
    values,
)

from gluon_init import initialize, plan


def imported(net, batch, folder):
    initialize(net)
    symbol, parameters = export(net, batch, folder)
    return SymbolBlock.imports(symbol, "data", parameters)


def figures(net, *arguments, **options):
    entries = plan(net, *arguments, force_reinit=True, **options)
    return sorted(str((e.shape, e.source, e.fan_in, e.std, e.note)) for e in entries)


@pytest.mark.parametrize("key", [nn.Conv2D, nn.Conv2DTranspose, nn.Conv1D, nn.Dense, nn.Embedding])
@pytest.mark.parametrize("init", ["fanin", "keras"])
def test_class_rules_and_fans_are_those_of_the_exported_net(key, init, tmp_path):
    net = stack(
        nn.Embedding(9, 6),
        nn.Conv2D(4, 3, strides=2, groups=2),
        nn.BatchNorm(),
        nn.Conv2DTranspose(2, 2, strides=2),
        nn.HybridLambda(lambda *arguments: arguments[-1].reshape((1, 2, -1))),
        nn.Conv1D(3, 2),
        nn.Dense(2),
    )
    block = imported(net, array(np.ones((1, 2, 6))), tmp_path)
    assert figures(block, init, rules={key: "normal"}) == figures(net, init, rules={key: "normal"})


def test_loaded_parameters_are_redrawn_at_once(tmp_path):
    block = imported(stack(nn.Dense(3), nn.LayerNorm()), normal(1, 2), tmp_path)
    initialize(block, rules={nn.Dense: 7, nn.LayerNorm: "keep"}, force_reinit=True)
    assert sorted(found.mean() for found in all_values(block).values()) == [0, 0, 1, 7]


@only_mxnet_1
@pytest.mark.parametrize("init", ["fanin", "keras", "pytorch"])
def test_an_exported_recurrent_layer(init, tmp_path):
    net = stack(rnn.LSTM(4, 2, bidirectional=True), rnn.GRU(3))
    block = imported(net, normal(2, 1, 5), tmp_path)
    rules = {rnn.GRU: "normal"}
    assert figures(block, init, rules=rules) == figures(net, init, rules=rules)


@only_mxnet_1
@pytest.mark.parametrize("recorded", [mx.init.Xavier(), "never_registered", '["nor_this", {}]'])
def test_an_unreadable_recorded_initializer_is_ignored_as_gluon_does(recorded):
    data, weight = mx.sym.var("data"), mx.sym.var("w", attr={"__init__": str(recorded)})
    block = SymbolBlock(mx.sym.FullyConnected(data, weight, num_hidden=2, name="fc"), data)
    assert "recorded initializer is unknown" in initialize(block, "ones")[0].note
    assert block(array([[1, 2]])).asnumpy().tolist() == [[3, 3]]


@only_mxnet_1
@pytest.mark.filterwarnings("ignore:.*reaches no weight")
@pytest.mark.parametrize("recorded", [mx.init.Xavier(), mx.init.Xavier().dumps()])
def test_an_initializer_recorded_on_an_operator(recorded):
    data = mx.sym.var("data")
    out = mx.sym.Convolution(data, kernel=(1,), num_filter=2, name="c", attr={"__init__": recorded})
    block = SymbolBlock(out, data)
    initialize(block, "normal")
    block(normal(1, 3, 2))
    assert [found.all() for found in all_values(block).values()] == [True, False]


class Shifted(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(2)
        self.shift = self.params.get_constant("shift", [[5, 6]])

    def hybrid_forward(self, F, x, shift):
        return F.broadcast_add(self.dense(x), shift)


@only_mxnet_1
@pytest.mark.parametrize("same_process", [False, True])
def test_a_constant_stays_constant(same_process, tmp_path):
    net = Shifted()
    initialize(net)
    symbol, parameters = export(net, normal(1, 3), tmp_path)
    if not same_process:  # there, the alias that the constant made up is not registered
        Path(symbol).write_text(Path(symbol).read_text().replace("Constant_", "Constant_other"))
    block = SymbolBlock.imports(symbol, "data", parameters)
    entries = initialize(block, rules={"*": "zeros"}, force_reinit=True)
    assert [entry.shape for entry in entries] == [(2, 3), (2,), (1, 2)]
    assert block(normal(1, 3)).asnumpy().tolist() == [[5, 6]]

    bare = SymbolBlock.imports(symbol, "data")
    if same_process:
        initialize(bare, "zeros")
        assert bare(normal(1, 3)).asnumpy().tolist() == [[5, 6]]
    else:
        with pytest.warns(UserWarning, match="without values.*Load them"):
            assert initialize(bare)[2].note == "constant; not loaded"


@only_mxnet_1
@pytest.mark.parametrize("seed", [None, 0])
def test_a_fused_rnn_cell(seed):
    data, cell = mx.sym.var("data"), mx.rnn.FusedRNNCell(100, mode="lstm")
    block = SymbolBlock(cell.unroll(2, data, layout="TNC", merge_outputs=True)[0], data)
    initialize(block, seed=seed)
    block(normal(2, 3, 99))
    (flat,) = all_values(block).values()
    assert plan(block)[0].shape == flat.shape
    assert flat[:-800].std() == pytest.approx(0.1, rel=0.02)
    assert set(flat[-800:]) == {0, 1}


@only_mxnet_1
@pytest.mark.parametrize(
    ("product", "shape"),
    [
        (lambda x, w: mx.sym.dot(x, w), (3, 4000)),
        (lambda x, w: mx.sym.dot(x, w, transpose_b=True), (4000, 3)),
        (lambda x, w: mx.sym.dot(x, mx.sym.transpose(w)), (4000, 3)),
        (lambda x, w: mx.sym.dot(w, x, True, True), (3, 4000)),
        (lambda x, w: mx.sym.linalg.gemm2(x, w.astype("float32")), (3, 4000)),
    ],
)
def test_the_fan_in_of_a_matrix_product(product, shape):
    data, weight = mx.sym.var("data"), mx.sym.var("w", shape=shape)
    out = product(data, weight)
    bias = mx.sym.var("bias", shape=(4000,)).reshape(out.infer_shape(data=(1, 3))[1][0])
    block = SymbolBlock(mx.sym.broadcast_add(out, bias), data)
    assert [(e.fan_in, e.std, e.note) for e in initialize(block)] == [(3, 0.5, "")] * 2
    assert block(array([[1, -1, 1]])).asnumpy().var() == pytest.approx(1, rel=0.05)


@only_mxnet_1
def test_operators_show_what_oddly_named_variables_are():
    data, weight, bias, scale, shift = map(mx.sym.var, ("data", "a", "b", "c", "d"))
    out = mx.sym.LayerNorm(mx.sym.FullyConnected(data, weight, bias, num_hidden=2), scale, shift)
    block = SymbolBlock(out, data)
    initialize(block, "normal")
    block(normal(1, 3))
    assert [values(block.params[name]).tolist() for name in "bcd"] == [[0, 0], [1, 1], [0, 0]]


@only_mxnet_1
@pytest.mark.parametrize("alias", ["recurrent", "keras", "pytorch", "fanin"])
def test_layers_that_only_have_the_names_of_a_cell(alias, tmp_path):
    class OneStep(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.cell = mx.gluon.rnn.LSTMCell(4)

        def hybrid_forward(self, F, x):
            return self.cell(x, [x, x])[0]

    cell = imported(OneStep(), normal(2, 4), tmp_path)
    for net in (cell, stack(nn.Dense(16, prefix="i2h_"), nn.Dense(16, prefix="h2h_"))):
        net.initialize(alias, force_reinit=True)
        assert net(normal(2, 4)).asnumpy().all()
