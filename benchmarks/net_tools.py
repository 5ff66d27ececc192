"""What ``diagnose`` and ``calibrate`` cost.

python benchmarks/net_tools.py
"""

from functools import partial

import mxnet as mx
from harness import interleaved_medians, print_table, seconds
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision

import gluon_init


def stack(depth, width):
    net = nn.HybridSequential()
    net.add(*(nn.Dense(width, activation="tanh", in_units=width) for _ in range(depth)))
    return net


def diagnosing():
    net = vision.resnet18_v1()
    gluon_init.initialize(net, gluon_init.FanIn("relu"))

    def step(batch):
        with mx.autograd.record():
            out = net(batch)
        out.backward()
        mx.nd.waitall()

    rows = []
    for shape in ((16, 3, 224, 224), (8, 3, 32, 32)):
        batch = mx.nd.random.normal(shape=shape)
        jobs = {"step": partial(step, batch), "diagnose": partial(gluon_init.diagnose, net, batch)}
        one, ours = interleaved_medians(
            {n: partial(seconds, j) for n, j in jobs.items()}, 5
        ).values()
        rows.append((" × ".join(map(str, shape)), one, ours, ours / one))
    print_table(("ResNet-18 batch", "Forward and backward, s", "`diagnose`, s", "Ratio"), rows)


def calibrating():
    batch = mx.nd.random.normal(shape=(128, 64))

    def calibrate(depth):
        net = stack(depth, 64)
        net.initialize()
        return seconds(partial(gluon_init.calibrate, net, batch))

    medians = interleaved_medians({depth: partial(calibrate, depth) for depth in (20, 200)}, 9)
    print_table(("Layers of 64 units", "`calibrate`, s"), medians.items())


if __name__ == "__main__":
    diagnosing()
    calibrating()
