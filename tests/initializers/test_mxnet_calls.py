"""Each way in which MXNet calls an initializer, and each kind of array that it passes."""

import logging

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from support import Holder, array, drawn, normal, only_mxnet_1, values

from gluon_init import (
    DeltaOrthogonal,
    FanIn,
    HighwayBias,
    LooksLinear,
    Recurrent,
    TruncNorm,
    VarianceScaling,
)
from gluon_init._mx import arrays

# On a weight with 99 inputs.
WITH_STD = [
    (TruncNorm(stdev=0.5), 0.4398),
    ("truncnorm", 0.008796),
    ("Trunc_Norm", 0.008796),
    (FanIn(2), 0.2),
    ("FANIN", 0.1),
    ("fan_in", 0.1),
    ("Variance_Scaling", 99**-0.5),
    ("delta_orthogonal", 1000**-0.5),
    (LooksLinear(first=True), 500**-0.5),
    ("recurrent", 99**-0.5),
]


@pytest.mark.parametrize("own", [False, True], ids=["block", "layer"])
@pytest.mark.parametrize(("init", "std"), WITH_STD)
def test_gluon(init, std, own, array_mode):
    layer = nn.Dense(1000, weight_initializer=init if own else None)
    layer.initialize("ones" if own else init)
    layer.hybridize()
    with mx.autograd.record():
        layer(normal(2, 99))
    assert values(layer.weight).std() == pytest.approx(std, rel=0.01)


@pytest.mark.parametrize(("init", "std"), WITH_STD)
def test_parameter_on_two_contexts(init, std, array_mode):
    parameter = mx.gluon.Parameter("table", shape=(1000, 99))
    parameter.initialize(init, [mx.cpu(0), mx.cpu(1)])
    first, second = (data.asnumpy() for data in parameter.list_data())
    assert first.std() == pytest.approx(std, rel=0.01)
    np.testing.assert_array_equal(first, second)


def test_vector_parameter_with_mxnet_2s_default_name():
    parameter = mx.gluon.Parameter("weight", shape=(2,))
    parameter.initialize(HighwayBias())
    assert values(parameter).tolist() == [0, -2]


@only_mxnet_1
@pytest.mark.parametrize(
    ("init", "std", "bias"),
    [(FanIn(), 0.1, 0), (TruncNorm(), 0.008796, 0), (HighwayBias(), 0.0404, -2)],
)
def test_module(init, std, bias):
    hidden = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1000, name="fc")
    own = mx.sym.var("own_weight", init=TruncNorm(3, 0))
    out = mx.sym.FullyConnected(mx.sym.BatchNorm(hidden, name="bn"), own, num_hidden=2)
    module = mx.mod.Module(out, label_names=None)
    module.bind([("data", (2, 99))])
    module.init_params(init)
    found = {name: a.asnumpy() for group in module.get_params() for name, a in group.items()}
    assert found["fc_weight"].std() == pytest.approx(std, rel=0.01)
    assert found["fc_bias"][-1] == bias
    assert (found["own_weight"] == 3).all()
    assert (found["bn_gamma"] == 1).all()
    assert (found["bn_moving_var"] == 1).all()


@pytest.mark.parametrize("ctx", [mx.cpu(1), mx.cpu_pinned(), mx.Context("cpu_shared")])
def test_array_on_another_context(ctx):
    out = mx.nd.zeros((1000, 99), ctx=ctx)
    FanIn()("weight", out)
    assert out.asnumpy().std() == pytest.approx(0.1, rel=0.01)


@pytest.mark.parametrize("stype", ["row_sparse", "csr"])
def test_sparse_array_gets_the_values_of_a_dense_one(stype):
    mx.random.seed(3)
    out = mx.nd.zeros((50, 9), stype=stype)
    TruncNorm()("weight", out)
    mx.random.seed(3)
    np.testing.assert_array_equal(out.asnumpy(), drawn(TruncNorm(), (50, 9)))
    assert out.stype == stype


@only_mxnet_1
def test_row_sparse_parameter():
    parameter = mx.gluon.Parameter("weight", shape=(1000, 99), stype="row_sparse")
    parameter.initialize(FanIn())
    assert parameter._data[0].asnumpy().std() == pytest.approx(0.1, rel=0.01)


def test_scalar_and_empty_arrays():
    with mx.util.np_shape(True), mx.util.np_array(True):
        parameter = mx.gluon.Parameter("scale", shape=())
        parameter.initialize(TruncNorm(mean=1))
        assert 0.98 <= values(parameter) <= 1.02
        for init in (TruncNorm(), FanIn()):
            init("weight", mx.np.zeros((3, 0)))


def test_a_slice_is_filled_after_pending_work_and_alone():
    whole = mx.nd.dot(mx.nd.ones((600, 600)), mx.nd.ones((600, 600)))
    TruncNorm()("weight", whole[1:3])
    assert (whole.asnumpy() == 600).all(axis=1).tolist() == [True, False, False] + [True] * 597
    assert abs(whole.asnumpy()[1:3]).max() <= 0.02


@pytest.mark.parametrize("dtype", ["int32", "uint8", np.dtype([("bfloat16", np.uint16)])])
@pytest.mark.parametrize("init", [TruncNorm(), FanIn(), HighwayBias()])
def test_other_dtypes_are_refused(init, dtype):
    out = mx.nd.empty((4, 4), dtype=dtype)
    with pytest.raises(TypeError, match=r"'table', whose dtype is (int32|uint8|bfloat16)"):
        mx.init.Uniform()(mx.init.InitDesc("table", {"__init__": init}), out)


def test_a_numpy_array_is_refused():
    with pytest.raises(TypeError, match="MXNet array"):
        TruncNorm()("weight", np.zeros(3))


def test_verbose_logs_each_parameter(caplog):
    with caplog.at_level(logging.INFO):
        drawn(TruncNorm().set_verbosity(True, lambda arr: arr.shape), (2, 3))
    assert "Initialized weight as TruncNorm(" in caplog.text


@pytest.mark.parametrize(
    ("init", "name"),
    [
        (FanIn(1e6, distribution="orthogonal"), "weight"),
        (FanIn(1e-12, distribution="orthogonal"), "weight"),
        (TruncNorm(1e6, 0), "weight"),
        (HighwayBias(0, -1e6), "bias"),
        (HighwayBias(1e6, 0), "bias"),
        (VarianceScaling(1e12), "weight"),
        (DeltaOrthogonal(1e6), "weight"),
    ],
)
def test_values_that_float16_cannot_hold_are_refused(init, name):
    out = mx.nd.ones((4, 4), dtype="float16")
    with pytest.raises(ValueError, match=f"'{name}'.* in float16"):
        init(name, out)
    assert (out.asnumpy() == 1).all()


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize(
    ("init", "own", "std"),
    [
        (HighwayBias(), None, 0.0404),
        (HighwayBias(weight_initializer="normal"), None, 0.01),
        (FanIn(), "xavier", 0.05),
    ],
)
def test_mxnets_initializers_draw_for_us_in_any_dtype(init, own, std, dtype, array_mode):
    layer = nn.Dense(400, in_units=400, dtype=dtype, weight_initializer=own)
    layer.initialize(init)
    assert values(layer.weight).std(dtype=float) == pytest.approx(std, rel=0.01)


def test_the_copy_that_fills_an_array_on_a_gpu(array_mode):
    out = array(np.zeros((2, 3)))
    with arrays.staged(out) as host:
        host[:] = [1, 2, 3]
    assert out.asnumpy().tolist() == [[1, 2, 3]] * 2


def test_a_view_keeps_its_array_alive():
    view = arrays.memory_of(mx.nd.ones(10_000_000))
    mx.nd.zeros(10_000_000).wait_to_read()
    assert view.all()


@pytest.mark.parametrize("init", [FanIn(), DeltaOrthogonal(), Recurrent()])
def test_a_bias_with_no_initializer_starts_at_zero(init, array_mode):
    net = Holder().own("bias", shape=(4,))
    net.initialize(init)
    assert not values(net.bias).any()


def test_a_warning_from_inside_gluon_points_at_the_caller():
    layer = nn.Dense(4, in_units=2, bias_initializer=HighwayBias(0, -4))
    with pytest.warns(UserWarning, match="is ignored") as caught:
        layer.initialize(HighwayBias())
    assert caught[0].filename == __file__
