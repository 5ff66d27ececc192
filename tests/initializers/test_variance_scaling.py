import re

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from support import drawn, normal, only_mxnet_1, started, values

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


def test_a_kernel_alone_does_not_show_its_fan_out():
    with pytest.warns(UserWarning, match=r"gluon_init\.initialize"):
        kernel = drawn(VarianceScaling(mode="fan_out"), (100, 200, 3, 3))
    assert np.var(kernel) == pytest.approx(1 / 900, rel=0.01)


def test_a_vector_is_refused():
    with pytest.raises(ValueError, match=r"'table', of shape \(4,\)"):
        drawn(VarianceScaling(), 4, name="table")


@pytest.mark.parametrize(
    ("name", "advice"),
    [("kaiming", "(2)"), ("HeNormal", "(2)"), ("glorot_uniform", "(1, 'fan_avg')")],
)
def test_another_librarys_name_points_here(name, advice):
    with pytest.raises(ValueError, match=re.escape(f"VarianceScaling{advice}")):
        initialize(nn.Dense(2), name)
