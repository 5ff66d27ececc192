import copy

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet.gluon import nn
from support import array, export, only_mxnet_1, stack, values

from gluon_init import Standardize, initialize

DATA = (np.random.default_rng(0).normal([5, -300, 0], [0.1, 20, 1], (50, 3))).astype("float32")
EXPECTED = (DATA - DATA.mean(axis=0, dtype=float)) / DATA.std(axis=0, dtype=float)


def assert_standardizes(block, ctx=None):
    np.testing.assert_allclose(block(array(DATA, ctx=ctx)).asnumpy(), EXPECTED, atol=1e-4)


def loader():
    return mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(DATA, np.arange(50)), batch_size=16)


@pytest.mark.parametrize(
    "make_data",
    [
        lambda: DATA,
        lambda: array(DATA),
        lambda: DATA.tolist(),
        lambda: list(DATA),
        lambda: (array(part) for part in np.array_split(DATA, 3)),
        lambda: [(DATA[:20], np.zeros(20)), (DATA[20:], np.zeros(30))],
        lambda: mx.gluon.data.ArrayDataset(DATA, np.arange(50)),
        loader,
    ],
)
def test_kinds_of_data(make_data, array_mode, hybridize):
    block = Standardize().fit(make_data())
    block.hybridize(hybridize)
    assert_standardizes(block)


@given(cuts=st.lists(st.integers(0, 1000), max_size=6), offset=st.sampled_from([0, 1e3, -1e6]))
def test_any_batching_is_stable_under_a_large_mean(cuts, offset):
    data = (np.random.default_rng(0).standard_normal((1000, 2)) + offset).astype("float32")
    block = Standardize().fit(np.split(data, sorted(cuts)))
    np.testing.assert_allclose(1 / values(block.inverse_std), data.std(0, dtype=float), rtol=1e-6)


def test_channels_of_images(array_mode, hybridize):
    images = DATA.reshape(2, 5, 5, 3).transpose(0, 3, 1, 2)
    block = Standardize(axis=1).fit(images)
    block.hybridize(hybridize)
    out = block(array(images)).asnumpy()
    np.testing.assert_allclose(out.transpose(0, 2, 3, 1).reshape(50, 3), EXPECTED, atol=1e-4)


def test_a_dataset_of_images_has_no_batch_axis():
    images = np.arange(3).reshape(3, 1, 1) + np.zeros((4, 3, 3, 3))
    block = Standardize(axis=1).fit(mx.gluon.data.ArrayDataset(images, np.arange(4)))
    assert values(block.mean).tolist() == [0, 1, 2]


def test_a_fitted_block_loads_onto_another_context(tmp_path):
    stack(Standardize().fit(DATA)).save_parameters(str(tmp_path / "net.params"))
    net = stack(Standardize().fit(DATA * 2))
    net.load_parameters(str(tmp_path / "net.params"), mx.cpu(1))
    assert_standardizes(net, mx.cpu(1))


def test_a_cast_that_would_overflow_is_refused():
    with pytest.raises(ValueError, match="overflows float16 in column 1"):
        Standardize().fit(DATA * 1000).cast("float16")


def test_masked_values_count_as_missing():
    with pytest.raises(ValueError, match="nan in column 1"):
        Standardize().fit(np.ma.masked_equal([[1, 2], [3, -999]], -999))
    assert_standardizes(Standardize().fit(np.ma.masked_equal(DATA, -999)))


def test_a_constant_column_maps_to_zero():
    block = Standardize().fit([np.array([[0.1, i]] * 7) for i in range(3)])
    assert block(array([[0.1, 1], [9, 1]])).asnumpy().tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("start", [nn.Block.initialize, initialize])
@pytest.mark.parametrize("fit_first", [False, True])
def test_survives_initializing_and_training(start, fit_first, array_mode, hybridize):
    block, ctx = Standardize(), mx.cpu(1)
    net = stack(block.fit(DATA) if fit_first else block, nn.Dense(2))
    start(net, ctx=ctx)
    if not fit_first:
        block.fit(DATA)
    assert_standardizes(block, ctx)
    start(net, ctx=ctx, force_reinit=True)
    net.hybridize(hybridize)
    for parameter in net.collect_params().values():
        parameter.grad_req = "write"
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"wd": 0.5})
    with mx.autograd.record():
        loss = net(array(DATA, ctx=ctx)) ** 2
    loss.backward()
    trainer.step(1)
    assert_standardizes(block, ctx)


@pytest.mark.parametrize("wrap", [lambda block: block, stack], ids=["alone", "in a net"])
def test_a_fresh_block_loads_saved_statistics(wrap, array_mode, tmp_path):
    wrap(Standardize().fit(DATA)).save_parameters(str(tmp_path / "net.params"))
    fresh = wrap(Standardize())
    fresh.load_parameters(str(tmp_path / "net.params"))
    fresh.initialize(force_reinit=True)
    assert_standardizes(fresh)


def test_exports_and_copies(array_mode, tmp_path):
    block = Standardize().fit(DATA)
    assert_standardizes(copy.deepcopy(block))
    symbol, parameters = export(block, array(DATA), tmp_path)
    assert_standardizes(mx.gluon.SymbolBlock.imports(symbol, "data", parameters))


@only_mxnet_1
def test_shares_statistics_through_params():
    assert_standardizes(Standardize(params=Standardize().fit(DATA).collect_params()))


def test_refitting_reaches_a_hybridized_net():
    net = stack(Standardize().fit(DATA * 3))
    net.hybridize()
    net(array(DATA))
    net[0].fit(DATA)
    assert_standardizes(net)


def test_use_before_fit(array_mode, hybridize):
    net = stack(Standardize(), nn.Dense(2))
    net.initialize()
    net.hybridize(hybridize)
    with pytest.raises(RuntimeError, match=r"Call fit\("):
        net(array(DATA))
    net[0].fit(DATA)
    assert net(array(DATA)).shape == (50, 2)


def test_an_input_that_would_broadcast_is_refused():
    with pytest.raises(ValueError, match=r"shape \(50, 1\).*3 columns"):
        Standardize().fit(DATA)(array(DATA[:, :1]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[1, 2, 3], [4, np.nan, 6]], "nan in column 1"),
        ([DATA, np.array([[0, 0, -np.inf]])], "-inf in column 2"),
        ([[1, 2, 3]], "1 rows"),
        ([], "0 rows"),
        ([DATA, np.zeros(50)], "50 columns after one with 3"),
        ((DATA, DATA), "pair of arrays"),
        (DATA[:, :2], "2 columns, but this block has 3"),
        ([["a", "b"]], "not an array of numbers"),
        (None, "data is None"),
    ],
)
def test_bad_data_leaves_the_statistics(data, message):
    block = Standardize().fit(DATA)
    with pytest.raises((TypeError, ValueError), match=message):
        block.fit(data)
    assert_standardizes(block)
