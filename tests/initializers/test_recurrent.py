import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import rnn
from scipy import special, stats
from support import GLUON_2, array, drawn, normal, only_mxnet_1, started, values

from gluon_init import Recurrent

EXTRA_CELLS = rnn if GLUON_2 else mx.gluon.contrib.rnn


def assert_each_gate_is_orthogonal(weight, gates):
    blocks = np.array(np.split(weight, gates))
    np.testing.assert_allclose(np.linalg.svd(blocks, compute_uv=False), 1, atol=1e-5)
    assert len(np.unique(blocks[:, 0, 0])) == gates


def share_kept(cell, units):
    """How much of a small state outlasts one step without input. It is the last of the states."""
    states = cell.begin_state(1)
    states[-1] = states[-1] + 1e-3
    if isinstance(cell, rnn.GRUCell):
        cell.h2h_weight.set_data(array(np.zeros((3 * units, units))))
    return cell(array([[0, 0]]), states)[1][-1].asnumpy().ravel() / 1e-3


@pytest.mark.parametrize("kind", [rnn.LSTMCell, rnn.GRUCell])
def test_the_keeping_gate_has_a_bias_of_one(kind):
    cell = started(kind(5, input_size=2), "recurrent")
    np.testing.assert_allclose(share_kept(cell, 5), special.expit(1), rtol=1e-5)
    assert (values(cell.i2h_bias) + values(cell.h2h_bias)).sum() == 5


@pytest.mark.parametrize("kind", [rnn.LSTMCell, rnn.GRUCell])
def test_memory_spreads_the_units_lifetimes_evenly(kind):
    cell = started(kind(400, input_size=2), Recurrent(memory=50))
    lifetimes = 1 / (1 - share_kept(cell, 400))
    assert stats.kstest(lifetimes, stats.uniform(2, 48).cdf).pvalue > 1e-3
    assert lifetimes.max() == pytest.approx(50, abs=0.7)


def test_an_lstms_input_gate_opposes_its_forget_gate():
    cell = started(rnn.LSTMCell(4, input_size=2), Recurrent(memory=50))
    gates = values(cell.i2h_bias).reshape(4, 4)
    np.testing.assert_array_equal(gates[0], -gates[1])
    assert gates[1].all()
    assert not gates[2:].any()


def test_a_plain_cell_keeps_its_states_norm():
    cell = started(rnn.RNNCell(64, "tanh", input_size=300), Recurrent(memory=9))
    states = [normal(1, 64) * 1e-4]
    before = np.linalg.norm(states[0].asnumpy())
    for _ in range(50):
        _, states = cell(array(np.zeros((1, 300))), states)
    assert np.linalg.norm(states[0].asnumpy()) == pytest.approx(before, rel=1e-3)


@only_mxnet_1
@pytest.mark.parametrize(("kind", "gates"), [(rnn.RNN, 1), (rnn.GRU, 3), (rnn.LSTM, 4)])
def test_every_part_of_a_fused_layer(kind, gates):
    layer = started(kind(120, 2, bidirectional=True), Recurrent())
    layer(normal(2, 1, 300))
    for part, inputs in {"l0": 300, "r0": 300, "l1": 240, "r1": 240}.items():
        found = {
            name: values(getattr(layer, f"{part}_{name}"))
            for name in ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")
        }
        assert_each_gate_is_orthogonal(found["h2h_weight"], gates)
        assert found["i2h_weight"].std() == pytest.approx(inputs**-0.5, rel=0.015)
        totals = (found["i2h_bias"] + found["h2h_bias"]).reshape(gates, -1).mean(axis=1)
        assert totals.tolist() == [0, 1, 0, 0][:gates]


def test_a_projection():
    cell = started(EXTRA_CELLS.LSTMPCell(12, 5, input_size=3), Recurrent())
    assert_each_gate_is_orthogonal(values(cell.h2h_weight), 4)
    assert_each_gate_is_orthogonal(values(cell.h2r_weight), 1)


def test_a_convolutional_cell():
    cell = started(EXTRA_CELLS.Conv2DLSTMCell((2, 5, 5), 6, 3, 3), Recurrent())
    kernel = values(cell.h2h_weight)
    assert_each_gate_is_orthogonal(kernel[:, :, 1, 1], 4)
    assert np.count_nonzero(kernel) == 24 * 6
    assert values(cell.i2h_bias).tolist() == [0] * 6 + [1] * 6 + [0] * 12


def test_an_array_alone_goes_by_its_name_and_shape():
    assert_each_gate_is_orthogonal(drawn(Recurrent(), (18, 6), name="h2h_weight"), 3)
    with pytest.raises(ValueError, match=r"'gates'.*not the bias of a recurrent"):
        drawn(Recurrent(), (18,), name="gates")
