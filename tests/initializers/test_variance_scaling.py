import pickle

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from support import drawn, normal, only_mxnet_1, printed_by, started, values

from gluon_init import VarianceScaling, initialize

# On 12 × 12 images of 128 channels. Only the middle is measured, which no border reaches.
LAYERS = {
    "plain": lambda: nn.Conv2D(64, 3, padding=1, in_channels=128),
    "grouped": lambda: nn.Conv2D(256, 3, padding=1, groups=4),
    "depthwise": lambda: nn.Conv2D(128 * 16, 3, padding=1, groups=128),
    "strided": lambda: nn.Conv2D(64, 4, 2, padding=1),
    "transposed": lambda: nn.Conv2DTranspose(64, 4, 2, padding=1, groups=2, in_channels=128),
}


def middle_variance(images):
    return images.asnumpy()[:, :, 2:-2, 2:-2].var()


@pytest.mark.parametrize("kind", LAYERS)
def test_fan_in_keeps_the_signal(kind):
    layer = started(LAYERS[kind](), VarianceScaling(2))
    assert middle_variance(layer(normal(8, 128, 12, 12))) == pytest.approx(2, rel=0.03)
    assert not values(layer.bias).any()


@pytest.mark.parametrize("kind", LAYERS)
def test_fan_out_keeps_the_gradient(kind):
    layer, images = started(LAYERS[kind](), VarianceScaling(2, "fan_out")), normal(8, 128, 12, 12)
    images.attach_grad()
    with mx.autograd.record():
        output = layer(images)
    output.backward(normal(*output.shape, seed=1))
    assert middle_variance(images.grad) == pytest.approx(2, rel=0.03)


@only_mxnet_1
def test_channel_last_fan_out():
    layer = nn.Conv2D(50, 3, layout="NHWC", in_channels=200)
    started(layer, VarianceScaling(mode="fan_out"))
    assert values(layer.weight).var() == pytest.approx(1 / 450, rel=0.02)


@pytest.mark.parametrize("distribution", ["normal", "truncnorm", "uniform", "orthogonal"])
@pytest.mark.parametrize(("mode", "fan"), [("fan_in", 200), ("FAN_OUT", 1000), ("fan_avg", 600)])
def test_each_mode_on_a_matrix(mode, fan, distribution):
    assert drawn(VarianceScaling(3, mode, distribution)).var() == pytest.approx(3 / fan, rel=0.01)


def test_a_kernel_alone_has_the_fan_out_of_a_plain_convolution():
    kernel = drawn(VarianceScaling(mode="fan_out"), (100, 200, 3, 3))
    assert np.var(kernel) == pytest.approx(1 / 900, rel=0.01)


def test_a_vector_is_refused():
    with pytest.raises(ValueError, match=r"'table', of shape \(4,\)"):
        drawn(VarianceScaling(), 4, name="table")


# The largest value in standard deviations; an untruncated normal passes 4 in so many draws.
NORMAL, TRUNCATED, UNIFORM = None, 2 / 0.87962566, 3**0.5
HE, GLOROT, LECUN = (2 / 100) ** 0.5, (2 / 2100) ** 0.5, (1 / 100) ** 0.5
NAMED = {
    **{"he": (HE, NORMAL), "he_normal": (HE, TRUNCATED), "he_uniform": (HE, UNIFORM)},
    **{"kaiming": (HE, NORMAL), "kaiming_normal": (HE, NORMAL), "kaiming_uniform": (HE, UNIFORM)},
    **{"glorot": (GLOROT, NORMAL), "glorot_normal": (GLOROT, TRUNCATED)},
    **{"glorot_uniform": (GLOROT, UNIFORM), "xavier_uniform": (GLOROT, UNIFORM)},
    **{"xavier_normal": (GLOROT, NORMAL), "lecun": (LECUN, NORMAL)},
    **{"lecun_normal": (LECUN, TRUNCATED), "lecun_uniform": (LECUN, UNIFORM)},
}


@pytest.mark.parametrize("name", NAMED)
def test_other_libraries_names(name):
    std, reach = NAMED[name]
    layers = [nn.Dense(2000, in_units=100, weight_initializer=own) for own in (None, None, name)]
    layers[0].initialize(name.upper())
    initialize(layers[1], name.title())
    layers[2].initialize()
    for layer in layers:
        weight = values(layer.weight) / std
        assert weight.std() == pytest.approx(1, rel=0.01)
        largest = abs(weight).max()
        assert largest == pytest.approx(reach, rel=1e-3) if reach else largest > 4
        assert not values(layer.bias).any()
    init = mx.init.create(name)
    assert type(init) is VarianceScaling
    assert mx.init.create(init.dumps()) == pickle.loads(pickle.dumps(init)) == init


def test_a_name_takes_keywords():
    assert mx.init.create("kaiming", mode="fan_out") == VarianceScaling(2, "fan_out")


def test_a_near_miss_points_to_the_name():
    with pytest.raises(ValueError, match="nearest aliases are 'he_normal'"):
        initialize(nn.Dense(2), "HeNormal")


@pytest.mark.slow
def test_no_alias_of_mxnets_or_of_the_programs_is_replaced():
    code = """
        import mxnet as mx

        @mx.init.register
        class He(mx.init.Initializer):
            pass

        before = mx.registry.get_registry(mx.init.Initializer)
        import gluon_init
        print(before.items() <= mx.registry.get_registry(mx.init.Initializer).items())
    """
    assert printed_by(code).strip() == "True"
