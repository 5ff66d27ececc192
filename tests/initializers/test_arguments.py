"""Construction, and every way in which an initializer is stored."""

import copy
import math
import pickle
import typing

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from support import drawn

import gluon_init
from gluon_init import (
    DeltaOrthogonal,
    FanIn,
    HighwayBias,
    LooksLinear,
    Recurrent,
    TruncNorm,
    VarianceScaling,
)
from gluon_init._layer_info import LayerInfo

# One for each argument.
VARIANTS = [
    *(TruncNorm(), TruncNorm(mean=1), TruncNorm(0, 0.5), TruncNorm(lower=-math.inf)),
    *(TruncNorm(upper=1), TruncNorm(exact_std=True)),
    *(FanIn(), FanIn("relu"), FanIn(distribution="uniform"), FanIn(fan_in=3)),
    FanIn(count_bias=False),
    *(HighwayBias(), HighwayBias(1), HighwayBias(0, -4), HighwayBias(weight_initializer="fanin")),
    HighwayBias(weight_initializer=mx.init.Normal(0.3)),
    *(VarianceScaling(), VarianceScaling(2), VarianceScaling(mode="fan_out")),
    VarianceScaling(distribution="uniform"),
    *(DeltaOrthogonal(), DeltaOrthogonal("tanh"), Recurrent(), Recurrent(50)),
    *(LooksLinear(), LooksLinear(first=True), LooksLinear(last=True)),
]
NAMES = {**vars(gluon_init), "inf": math.inf, "Normal": mx.init.Normal}


@pytest.mark.parametrize(
    "round_trip",
    [
        lambda init: mx.init.create(init.dumps()),
        lambda init: pickle.loads(pickle.dumps(init)),
        lambda init: eval(repr(init), NAMES),
        copy.deepcopy,
    ],
    ids=["dumps", "pickle", "repr", "deepcopy"],
)
def test_every_argument_survives(round_trip):
    for init in VARIANTS:
        assert [other for other in VARIANTS if other == round_trip(init)] == [init]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ('["truncnorm", {}]', TruncNorm(0, 0.01)),
        ('["highwaybias", {}]', HighwayBias(0, -2)),
        (
            '["trunc_norm", {"mean": 1.0, "stdev": 0.5, "lower": -Infinity, "upper": 2.0, '
            '"exact_std": true}]',
            TruncNorm(1, 0.5, lower=-math.inf, exact_std=True),
        ),
        (
            '["highway_bias", {"nonlinear_transform_bias": 0.0, "transform_gate_bias": -4.0, '
            '"weight_initializer": "[\\"fan_in\\", {\\"gain\\": 2.0, \\"distribution\\": '
            '\\"uniform\\", \\"fan_in\\": 3, \\"count_bias\\": false}]"}]',
            HighwayBias(
                0,
                -4,
                weight_initializer=FanIn(2, distribution="uniform", fan_in=3, count_bias=False),
            ),
        ),
    ],
)
def test_stored_strings_load(stored, expected):
    assert mx.init.create(stored) == expected


def test_a_registered_subclass_dumps_under_its_own_name():
    @mx.init.register
    class Wide(TruncNorm):
        pass

    assert mx.init.create(Wide(0, 2).dumps()) == Wide(0, 2)


def test_numpy_and_mxnet_scalars_are_numbers():
    init = TruncNorm(np.int64(1), np.float32(0.5), lower=np.array(-1), upper=mx.nd.array([3]))
    assert init.dumps() == TruncNorm(1, 0.5, lower=-1, upper=3).dumps()


@pytest.mark.parametrize(
    ("cls", "keyword", "meant"),
    [
        (TruncNorm, "std", "stdev"),
        (TruncNorm, "sigma", "stdev"),
        (TruncNorm, "STDEV", "stdev"),
        (TruncNorm, "low", "lower"),
        (HighwayBias, "gate_bias", "transform_gate_bias"),
        (FanIn, "fanin", "fan_in"),
        (FanIn, "scale", "gain"),
        (FanIn, "activation", "gain"),
        (VarianceScaling, "factor_type", "mode"),
        (VarianceScaling, "dist", "distribution"),
        (DeltaOrthogonal, "gian", "gain"),
        (LooksLinear, "is_first", "first"),
        (Recurrent, "t_max", "memory"),
    ],
)
def test_a_near_miss_is_an_error_that_names_the_argument(cls, keyword, meant):
    with pytest.raises(TypeError, match=f"{keyword}=.*Did you mean {meant}="):
        cls(**{keyword: 4})


def test_a_near_miss_through_an_alias():
    with pytest.raises(TypeError, match="mean scale="):
        mx.init.create("he", gain=2)


@pytest.mark.parametrize("keyword", ["seed", "name", "dtype", "verbose", "ctx"])
@pytest.mark.parametrize("cls", [TruncNorm, FanIn, HighwayBias, VarianceScaling])
def test_any_other_keyword_is_kept_with_a_warning(cls, keyword):
    with pytest.warns(UserWarning, match=f"ignores {keyword}=4") as caught:
        init = cls(**{keyword: 4})
    assert caught[0].filename == __file__
    assert init._kwargs[keyword] == 4


def test_a_string_that_was_stored_with_a_near_miss_opens():
    stored = TruncNorm().dumps().replace("}", ', "std": 0.5}')
    with pytest.warns(UserWarning, match="ignores std"):
        assert mx.init.create(stored).stdev == 0.01


@pytest.mark.parametrize(
    ("cls", "keyword", "value", "error"),
    [
        (TruncNorm, "stdev", -1, ValueError),
        (TruncNorm, "stdev", math.nan, ValueError),
        (TruncNorm, "stdev", math.inf, ValueError),
        (TruncNorm, "stdev", "0.02", TypeError),
        (TruncNorm, "mean", None, TypeError),
        (TruncNorm, "lower", 0.5, ValueError),
        (TruncNorm, "upper", -1, ValueError),
        (TruncNorm, "exact_std", "no", TypeError),
        (FanIn, "gain", "squish", ValueError),
        (FanIn, "gain", nn.GELU, TypeError),
        (VarianceScaling, "scale", 0, ValueError),
        (VarianceScaling, "mode", "out", ValueError),
        (VarianceScaling, "distribution", "gaussian", ValueError),
        (DeltaOrthogonal, "gain", -1, ValueError),
        (LooksLinear, "first", "yes", TypeError),
        (Recurrent, "memory", 1, ValueError),
        (FanIn, "gain", 0, ValueError),
        (FanIn, "distribution", "gaussian", ValueError),
        (FanIn, "fan_in", 0, ValueError),
        (FanIn, "fan_in", 2.5, ValueError),
        (FanIn, "fan_in", True, TypeError),
        (HighwayBias, "transform_gate_bias", math.nan, ValueError),
        (HighwayBias, "weight_initializer", "xaviar", ValueError),
        (HighwayBias, "weight_initializer", "highway_bias", ValueError),
        (HighwayBias, "weight_initializer", FanIn, TypeError),
    ],
)
def test_bad_argument_is_named_at_construction(cls, keyword, value, error):
    with pytest.raises(error, match=keyword) as caught:
        cls(**{keyword: value})
    assert str(value) in str(caught.value)


@pytest.mark.parametrize(
    ("cls", "value", "first", "meant"),
    [
        (TruncNorm, 0.02, "mean", "stdev"),
        (HighwayBias, -4, "nonlinear_transform_bias", "transform_gate_bias"),
    ],
)
def test_a_lone_number_that_looks_like_the_second_argument_warns(cls, value, first, meant):
    with pytest.warns(UserWarning, match=rf"Write {cls.__name__}\({meant}={value}\)") as caught:
        init = cls(value)
    assert caught[0].filename == __file__
    # Any warning from here on is an error.
    assert init == cls(**{first: value}) == mx.init.create(init.dumps()) == copy.deepcopy(init)
    assert cls(value, 1) == cls(value, **{meant: 1})
    assert cls(0) == cls()


def test_a_mode_points_to_variance_scaling():
    with pytest.raises(TypeError, match="VarianceScaling"):
        FanIn(mode="fan_out")


@pytest.mark.parametrize("cls", dict.fromkeys(map(type, VARIANTS)))
def test_aliases_and_type_hints(cls):
    assert mx.init.create(cls.__name__) == cls()
    assert typing.get_type_hints(cls)
    methods = [name for name in dir(cls) if not name.startswith("_") and name != "set_verbosity"]
    for name in ("__init__", "__call__", *methods):
        assert "return" in typing.get_type_hints(getattr(cls, name))


def test_a_copy_for_a_layer_keeps_that_layer_in_dumps():
    original = FanIn()
    layer = LayerInfo("convolution", "bias", 3, 5, inputs=3, biases=1, stride=(2,))
    restored = mx.init.create(original.for_layer(layer).dumps())
    assert drawn(restored, 50_000, name="bias").std() == pytest.approx(0.5, rel=0.01)
    assert not drawn(original, 5, name="bias").any()


@pytest.mark.parametrize("init", VARIANTS, ids=repr)
def test_whether_a_role_is_set_does_not_depend_on_the_fans(init):
    for role in ("weight", "bias"):
        deferred = init.for_layer(LayerInfo("dense", role, biases=1))
        known = init.for_layer(LayerInfo("dense", role, 4, 4, 4, biases=1))
        assert type(deferred) is type(known)
    assert init.for_layer(LayerInfo("norm", "scale")) is None
