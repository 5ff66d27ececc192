import math

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet.gluon import nn
from support import drawn, normal, values

from gluon_init import FanIn, HighwayBias


@pytest.mark.parametrize("init", [HighwayBias(), "highwaybias", "Highway_Bias"])
def test_given_to_a_block_it_reaches_the_bias(init, array_mode, hybridize):
    layer = nn.Dense(6)
    layer.initialize(init=init)
    layer.hybridize(hybridize)
    layer(normal(2, 5000))
    assert values(layer.bias).tolist() == [0, 0, 0, -2, -2, -2]
    assert values(layer.weight).std() == pytest.approx(0.07 / math.sqrt(3), rel=0.01)


def test_weight_initializer():
    layer = nn.Dense(1000, in_units=99)
    layer.initialize(HighwayBias(weight_initializer=FanIn()))
    assert values(layer.weight).std() == pytest.approx(0.1, rel=0.01)


@pytest.mark.parametrize("name", ["h_bias", "gate"])
def test_direct_call(name):
    assert drawn(HighwayBias(), (4,), name=name).tolist() == [0, 0, -2, -2]


@given(half=st.integers(1, 20), columns=st.integers(1, 3), gate=st.integers(-10, 10))
def test_splits_along_the_first_axis(half, columns, gate):
    bias = drawn(HighwayBias(0.5, gate), (2 * half, columns), name="bias")
    assert (bias[:half] == 0.5).all()
    assert (bias[half:] == gate).all()


def test_odd_length():
    with pytest.raises(ValueError, match="'h_bias', of length 5"):
        drawn(HighwayBias(), (5,), name="h_bias")


@pytest.mark.parametrize("block_init", [mx.init.Uniform(), HighwayBias()])
def test_refuses_to_be_a_weight_initializer(block_init):
    with pytest.raises(ValueError, match="bias_initializer="):
        nn.Dense(4, in_units=2, weight_initializer=HighwayBias()).initialize(block_init)


@pytest.mark.parametrize(
    ("own", "expected"),
    [("highway_bias", [1, -4]), ("ones", [1, 1]), (HighwayBias(1, -4), [1, -4])],
)
def test_overrides_only_a_default(own, expected):
    layer = nn.Dense(2, in_units=2, bias_initializer=own)
    layer.initialize(HighwayBias(1, -4))
    assert values(layer.bias).tolist() == expected


def test_warns_when_the_layers_own_values_win():
    layer = nn.Dense(2, in_units=2, bias_initializer=HighwayBias(0, -1))
    with pytest.warns(UserWarning, match=r"-4\.0\) is ignored.*-1\.0"):
        layer.initialize(HighwayBias(0, -4))
    assert values(layer.bias).tolist() == [0, -1]


def test_for_depth():
    assert HighwayBias.for_depth(np.int64(50)) == HighwayBias(0, -1 - math.log(50))
    with pytest.raises(ValueError, match="num_layers is 0"):
        HighwayBias.for_depth(0)


def test_attributes_are_live():
    init = HighwayBias()
    init.transform_gate_bias = -5
    assert drawn(mx.init.create(init.dumps()), (2,), name="bias").tolist() == [0, -5]
