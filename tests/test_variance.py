import typing

import numpy as np
import pytest
from mxnet.gluon import nn
from support import array

from gluon_init import FanIn, variance


def inputs(correlated, rows):
    x = np.random.default_rng(0).standard_normal((rows, 4))
    return np.repeat(x[:, :1], 4, axis=1) if correlated else x


@pytest.mark.parametrize(("correlated", "within"), [(False, 0.9485), (True, 0.9439)])
def test_formulas_against_simulation(correlated, within):
    x, sigma = inputs(correlated, 400_000), variance.fan_in_sigma(4)
    w = np.random.default_rng(1).normal(0, sigma, (len(x), 5))
    u = w[:, 0] + (w[:, 1:] * x).sum(axis=1)
    assert variance.marginal_variance(4, sigma) == pytest.approx(1)
    assert u.var() == pytest.approx(1, rel=0.01)
    assert (abs(u) <= 2).mean() == pytest.approx(within, abs=1e-3)
    assert variance.probability_within(x, sigma).mean() == pytest.approx(within, abs=3e-4)


@pytest.mark.parametrize("correlated", [False, True])
def test_formulas_against_a_dense_layer(correlated):
    x, sigma = array(inputs(correlated, 20)), variance.fan_in_sigma(4)
    layer = nn.Dense(200_000)
    layer.initialize(FanIn(fan_in=4))
    u = layer(x).asnumpy()
    np.testing.assert_allclose(u.var(axis=1), variance.conditional_variance(x, sigma), rtol=0.015)
    predicted = variance.probability_within(x, sigma, bound=1)
    np.testing.assert_allclose((abs(u) <= 1).mean(axis=1), predicted, atol=0.004)


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_squares_do_not_overflow_a_narrow_dtype(dtype):
    assert variance.conditional_variance(np.full(4, 250, dtype), 1) == 250_001


@pytest.mark.parametrize("name", variance.__all__)
def test_type_hints_resolve(name):
    assert "return" in typing.get_type_hints(getattr(variance, name))


def test_one_row_and_no_spread():
    assert variance.probability_within([1, 1, 1], 0.5) == pytest.approx(0.9545, abs=1e-5)
    assert variance.probability_within([[1, 2]], 0).tolist() == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: variance.fan_in_sigma(-1), "p is -1"),
        (lambda: variance.marginal_variance(3, -1), "sigma is -1"),
        (lambda: variance.conditional_variance(3, 1), "x is the scalar"),
        (lambda: variance.conditional_variance([[1, np.nan]], 1), r"nan at index \(0, 1\)"),
        (lambda: variance.conditional_variance([["a"]], 1), "x is not an array of numbers"),
        (lambda: variance.conditional_variance(np.ma.masked_equal([1, 9], 9), 1), "masked"),
        (lambda: variance.probability_within([np.ma.masked_equal([1, 9], 9)], 1), "masked"),
        (lambda: variance.probability_within([1], 1, bound=-2), "bound is -2"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
