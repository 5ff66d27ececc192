import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from scipy import stats
from support import GLUON_2, array

from gluon_init import FanIn

BLOCKS = {
    "relu": lambda: nn.Activation("relu"),
    "softrelu": lambda: nn.Activation("softrelu"),
    "softsign": lambda: nn.Activation("softsign"),
    "leaky_relu": lambda: nn.LeakyReLU(0.25),
    "prelu": nn.PReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "swish": nn.Swish,
}
if GLUON_2:
    BLOCKS["silu"] = nn.SiLU
    BLOCKS["mish"] = lambda: nn.Activation("mish")
    BLOCKS["log_sigmoid"] = lambda: nn.Activation("log_sigmoid")
WITH_SETTINGS = [
    lambda: nn.LeakyReLU(0.7),
    lambda: nn.PReLU(mx.init.Constant(0.6)),
    lambda: nn.ELU(2),
    lambda: nn.Swish(3),
]
NORMAL_QUANTILES = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)


@pytest.mark.parametrize("make", [*BLOCKS.values(), *WITH_SETTINGS])
def test_the_gain_restores_the_mean_square_behind_the_real_block(make):
    block = make()
    gain = FanIn(block).gain
    block.initialize()
    output = block(array(NORMAL_QUANTILES[:, None])).asnumpy()
    assert np.mean(np.square(gain * output), dtype=float) == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("name", BLOCKS)
def test_a_name_gives_the_gain_of_its_block(name):
    assert FanIn(name.upper()) == FanIn(BLOCKS[name]())


def test_tanh_and_sigmoid_blocks_follow_the_conventions():
    assert [FanIn(nn.Activation(name)).gain for name in ("tanh", "sigmoid")] == [5 / 3, 1]


def test_a_prelu_with_random_slopes_needs_its_values():
    block = nn.PReLU(mx.init.Uniform(1), in_channels=2)
    with pytest.raises(ValueError, match="Initialize that block first"):
        FanIn(block)
    block.initialize()
    block.alpha.set_data(array([0, 1]))
    assert FanIn(block).gain == pytest.approx((2 / 1.5) ** 0.5)
