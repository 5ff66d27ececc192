"""Seeded values and pickles made by version 0.1.0."""

import pickle

import mxnet as mx
import numpy as np
import pytest
from support import drawn

from gluon_init import FanIn, HighwayBias, TruncNorm

ORTHOGONAL = FanIn(distribution="orthogonal")
PICKLED = (
    b"(lp0\nccopy_reg\n_reconstructor\np1\n(cgluon_init._initializers.trunc_norm\nTruncNorm\n"
    b"p2\nc__builtin__\nobject\np3\nNtp4\nRp5\n(dp6\nV_extra\np7\n(dp8\nsV_verbose\np9\nI00\n"
    b"sV_print_func\np10\nNsVmean\np11\nF1.0\nsVstdev\np12\nF0.5\nsVlower\np13\nF-2.0\n"
    b"sVupper\np14\nF2.0\nsVexact_std\np15\nI00\nsbag1\n"
    b"(cgluon_init._initializers.highway_bias\nHighwayBias\np16\ng3\nNtp17\nRp18\n(dp19\ng7\n"
    b"(dp20\nsg9\nI00\nsg10\nNsVnonlinear_transform_bias\np21\nF0.0\nsVtransform_gate_bias\n"
    b"p22\nF-4.0\nsVweight_initializer\np23\ng1\n(cgluon_init._initializers.fan_in\nFanIn\n"
    b"p24\ng3\nNtp25\nRp26\n(dp27\ng7\n(dp28\nsg9\nI00\nsg10\nNsVgain\np29\n"
    b"F1.4142135623730951\nsVdistribution\np30\nVnormal\np31\nsVfan_in\np32\nI3\n"
    b"sVcount_bias\np33\nI01\nsbsba."
)


@pytest.mark.parametrize(
    ("init", "shape", "expected"),
    [
        (TruncNorm(), (4, 5), [0.00734474, 0.011475, 0.0012605]),
        (TruncNorm(), (600, 500), [0.00734474, -0.0177348, -0.00402098]),
        (FanIn(), (4, 5), [-0.15562, -0.0653994, -0.00876043]),
        (FanIn(), (600, 500), [-0.0270514, 0.00151479, -0.0318896]),
        (FanIn(distribution="uniform"), (4, 5), [-0.309038, -0.152366, -0.632798]),
        (FanIn("relu", distribution="truncnorm"), (4, 5), [0.482078, 0.753174, 0.0827339]),
        (ORTHOGONAL, (8, 8), [-0.278104, 0.620996, 0.142501]),
        (ORTHOGONAL, (300, 300), [-0.0476762, -0.0358578, 0.0082927]),
        (ORTHOGONAL, (2000, 150), [-0.0680652, -0.0082685, -0.0272317]),
        (ORTHOGONAL, (150, 40, 3, 3), [-0.0445186, -0.00450819, 0.0355967]),
    ],
)
def test_a_seed_gives_the_same_second_draw(init, shape, expected):
    mx.random.seed(7)
    drawn(init, shape)
    found = drawn(init, shape).ravel()
    np.testing.assert_allclose(found[[0, found.size // 3, -1]], expected, atol=3e-6)


def test_a_pickle_loads_and_draws():
    normal, highway = pickle.loads(PICKLED)
    assert normal == TruncNorm(1, 0.5)
    assert highway == HighwayBias(0, -4, weight_initializer=FanIn("relu", fan_in=3))
    assert drawn(normal).mean() == pytest.approx(1, abs=0.005)
    assert drawn(highway).std() == pytest.approx(0.5**0.5, rel=0.01)
