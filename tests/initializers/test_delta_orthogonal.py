import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet.gluon import nn, rnn
from support import Holder, drawn, normal, only_mxnet_1, started, values

import gluon_init
from gluon_init import DeltaOrthogonal, LooksLinear, Recurrent, VarianceScaling


@given(
    groups=st.integers(1, 4),
    inputs=st.integers(1, 5),
    more_outputs=st.integers(0, 3),
    kernel=st.sampled_from([(1, 1), (3, 3), (3, 5)]),
    kind=st.sampled_from([nn.Conv2D, nn.Conv2DTranspose]),
)
def test_a_convolution_keeps_the_norm_at_each_position(groups, inputs, more_outputs, kernel, kind):
    options = {"padding": [size // 2 for size in kernel], "in_channels": groups * inputs}
    layer = kind(groups * (inputs + more_outputs), kernel, groups=groups, **options)
    images = normal(2, groups * inputs, 6, 6)
    output = started(layer, DeltaOrthogonal(2))(images)
    before, after = (np.linalg.norm(x.asnumpy(), axis=1) for x in (images, output))
    np.testing.assert_allclose(after, 2 * before, rtol=1e-4)


def test_fewer_outputs_keep_the_variance(array_mode):
    layer = started(nn.Conv1D(8, 3, padding=1, groups=2), DeltaOrthogonal())
    assert layer(normal(100, 40, 100)).asnumpy().std() == pytest.approx(1, rel=0.01)


@only_mxnet_1
def test_channel_last_has_the_same_kernel():
    first, last = (
        values(
            started(
                nn.Conv2D(8, 3, groups=2, layout=layout, in_channels=4), "deltaorthogonal"
            ).weight
        )
        for layout in ("NCHW", "NHWC")
    )
    np.testing.assert_array_equal(last, first.transpose(0, 2, 3, 1))


def test_groups_are_drawn_independently():
    layer = started(nn.Conv1D(8, 1, groups=2, in_channels=8), DeltaOrthogonal())
    layer(normal(1, 8, 1))
    assert (values(layer.weight)[:4] != values(layer.weight)[4:]).all()


def test_an_array_alone_is_a_plain_kernel():
    centre = drawn(DeltaOrthogonal(), (8, 8, 3, 3))[:, :, 1, 1]
    np.testing.assert_allclose(centre @ centre.T, np.eye(8), atol=1e-6)


@only_mxnet_1
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "init", [DeltaOrthogonal(2), LooksLinear(), Recurrent(), VarianceScaling()]
)
def test_a_mixed_net_gets_the_deviations_of_its_plan(init, dtype):
    net = Holder(
        embedding=nn.Embedding(500, 100),
        convolution=nn.Conv2DTranspose(60, 3, in_channels=120),
        norm=nn.LayerNorm(in_channels=4),
        cell=rnn.GRUCell(120, input_size=100),
        head=nn.Dense(200, in_units=300),
    )
    net.cast(dtype)
    parameters = net._collect_params_with_prefix()
    plan = gluon_init.initialize(net, init, seed=0)
    for entry in (entry for entry in plan if entry.name.endswith("weight")):
        weight = values(parameters[entry.name])
        assert weight.std(dtype=float) == pytest.approx(entry.std, rel=0.015), entry.name
    assert values(net.embedding.weight).std(dtype=float) == pytest.approx(1, rel=0.015)
    assert (values(net.norm.gamma) == 1).all()
    assert not values(net.head.bias).any()
