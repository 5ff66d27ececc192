import math

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet.gluon import nn
from scipy import stats
from support import Holder, drawn, normal, values

from gluon_init import FanIn


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("distribution", ["normal", "truncnorm", "uniform", "orthogonal"])
def test_each_distribution_has_exactly_sigma(distribution, dtype):
    weights = drawn(FanIn(distribution=distribution), (50_000, 2, 2), dtype).astype(float)
    assert weights.std() == pytest.approx(5**-0.5, rel=0.005)
    assert weights.mean() == pytest.approx(0, abs=0.004)


@pytest.mark.parametrize(
    ("distribution", "exact"),
    [
        ("normal", stats.norm(0, 0.5)),
        ("TruncNorm", stats.truncnorm(-2, 2, 0, 0.5 / 0.87962566)),
        ("uniform", stats.uniform(-(0.75**0.5), 3**0.5)),
    ],
)
def test_shape_of_each_distribution(distribution, exact):
    weights = drawn(FanIn(distribution=distribution), (60_000, 3))
    assert stats.kstest(weights.ravel(), exact.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("init", "sigma"),
    [
        (FanIn("linear"), 0.5),
        (FanIn("sigmoid"), 0.5),
        (FanIn("Tanh"), 5 / 6),
        (FanIn("relu"), 0.5**0.5),
        (FanIn(3), 1.5),
        (FanIn(count_bias=False), 3**-0.5),
        (FanIn(fan_in=99), 0.1),
    ],
)
def test_sigma(init, sigma):
    assert drawn(init, (60_000, 3)).std() == pytest.approx(sigma, rel=0.006)


@given(rows=st.integers(1, 30), columns=st.integers(1, 30))
def test_orthogonal_at_any_shape(rows, columns):
    weights = drawn(FanIn(distribution="orthogonal"), (rows, columns), "float64")
    singular = np.linalg.svd(weights, compute_uv=False)
    np.testing.assert_allclose(singular, math.sqrt(max(rows, columns) / (columns + 1)))


def test_orthogonal_has_no_preferred_sign():
    corners = [drawn(FanIn(distribution="orthogonal"), (3, 3))[0, 0] for _ in range(200)]
    assert 70 < sum(corner > 0 for corner in corners) < 130


def test_fan_in_reaches_the_biases_but_not_a_norm(array_mode, hybridize):
    layer, norm = nn.Dense(50_000), nn.BatchNorm(in_channels=4)
    Holder(layer=layer, norm=norm).initialize(FanIn(fan_in=3))
    layer.hybridize(hybridize)
    layer(normal(2, 3))
    assert values(layer.bias).std() == pytest.approx(0.5, rel=0.01)
    assert not values(norm.beta).any()


def test_a_bias_keeps_the_initializer_it_was_given():
    layer = nn.Dense(4, in_units=3, bias_initializer=mx.init.Zero())
    layer.initialize(FanIn(fan_in=3))
    assert not values(layer.bias).any()


def test_any_other_vector_names_the_fix():
    with pytest.raises(ValueError, match=r"scale.*\(4,\).*fan_in=p"):
        Holder().own("scale", shape=(4,)).initialize("fanin")
