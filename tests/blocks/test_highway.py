import mxnet as mx
import numpy as np
import pytest
from support import export, normal, values

from gluon_init import Highway, HighwayBias, initialize


def test_computes_the_formula(array_mode, hybridize):
    block, x = Highway(4, 2, "Tanh"), normal(3, 5, 4)
    initialize(block)
    block.hybridize(hybridize)
    expected = x.asnumpy()
    for layer in block.hnet:
        transform, gate = np.split(expected @ values(layer.weight).T + values(layer.bias), 2, -1)
        opening = 1 / (1 + np.exp(-gate))
        expected = opening * np.tanh(transform) + (1 - opening) * expected
    np.testing.assert_allclose(block(x).asnumpy(), expected, atol=1e-5)


@pytest.mark.parametrize(("init", "gate"), [("xavier", -2), (HighwayBias(0, -4), -4)])
def test_gates(init, gate):
    block = Highway(1, 2)
    block.initialize(init)
    assert [values(layer.bias).tolist() for layer in block.hnet] == [[0, gate]] * 2


def test_loads_what_gluonnlp_saved(nlp, tmp_path):
    theirs, ours, x = nlp.model.Highway(4, 3), Highway(4, 3), normal(3, 4)
    theirs.initialize("xavier")
    theirs.save_parameters(str(tmp_path / "highway.params"))
    ours.load_parameters(str(tmp_path / "highway.params"))
    np.testing.assert_array_equal(ours(x).asnumpy(), theirs(x).asnumpy())


def test_exports(array_mode, tmp_path):
    block, x = Highway(4, 2), normal(3, 4)
    initialize(block)
    symbol, parameters = export(block, x, tmp_path)
    imported = mx.gluon.SymbolBlock.imports(symbol, "data", parameters)
    np.testing.assert_array_equal(imported(x).asnumpy(), block(x).asnumpy())


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ((0, 1), "input_size"),
        ((2, -1), "num_layers"),
        ((2, 1, "rule"), "activation"),
        ((2, 1, "relu", -2), "highway_bias"),
    ],
)
def test_bad_argument(arguments, name):
    with pytest.raises((TypeError, ValueError), match=f"{name} is "):
        Highway(*arguments)
