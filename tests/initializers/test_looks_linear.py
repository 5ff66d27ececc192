import numpy as np
import pytest
from mxnet.gluon import nn
from support import normal, only_mxnet_1, stack, started, values

from gluon_init import LooksLinear

LAYERS = {
    "dense": lambda units: nn.Dense(units),
    "convolution": lambda units: nn.Conv2D(units, 3, padding=1),
    "transposed": lambda units: nn.Conv2DTranspose(units, 3, padding=1),
}


@pytest.mark.parametrize(
    "activation", [lambda: nn.Activation("relu"), nn.Swish, lambda: nn.Activation("softrelu")]
)
@pytest.mark.parametrize("kind", LAYERS)
def test_a_deep_stack_is_a_rotation(kind, activation):
    hidden = [
        block for units in [6] * 5 + [10] * 5 for block in (LAYERS[kind](units), activation())
    ]
    net = stack(*hidden, LAYERS[kind](5))
    started(net, LooksLinear(), rules={"0": LooksLinear(first=True), "20": LooksLinear(last=True)})
    inputs = normal(7, 3) if kind == "dense" else normal(7, 3, 4, 4)
    before, after = (x.asnumpy().reshape(7, -1) for x in (inputs, net(inputs)))
    np.testing.assert_allclose(after @ after.T, before @ before.T, atol=1e-3)


@only_mxnet_1
def test_a_large_channel_last_kernel_is_mirrored_at_its_centre():
    layer = started(nn.Conv2D(240, (3, 1), layout="NHWC", in_channels=300), LooksLinear())
    weight = values(layer.weight)[:, :, 0]
    w = weight[:120, 1, :150]
    np.testing.assert_array_equal(weight[:, 1], np.block([[w, -w], [-w, w]]))
    np.testing.assert_allclose(w @ w.T, np.eye(120), atol=1e-5)
    assert not weight[:, [0, 2]].any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Dense(4, in_units=3), "3 inputs.*first=True"),
        (lambda: nn.Dense(5, in_units=4), "5 outputs.*last=True"),
        (lambda: nn.Conv2DTranspose(4, 1, in_channels=3), "3 inputs"),
        (lambda: nn.Conv2D(4, 1, groups=2), "2 groups"),
    ],
)
def test_what_cannot_be_mirrored_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        started(make(), LooksLinear())(normal(1, 3, 1, 1))  # MXNet 2 defers any convolution
