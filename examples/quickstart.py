"""Train six deep nets on digits. Within each pair, only the initialization differs."""

import mxnet as mx

import gluon_init
from examples import digits
from gluon_init import HighwayBias

mx.random.seed(0)

# Each net starts with gluon_init.Standardize, fitted on the training set.
default, fan_in = digits.plain_net(10), digits.plain_net(10)
default.initialize()
fan_in.initialize(init="fanin")

open_gates = digits.highway_net(50, HighwayBias(0, 0))
shut_gates = digits.highway_net(50, HighwayBias.for_depth(50))
open_gates.initialize(init="fanin")
shut_gates.initialize(init="fanin")

he, auto = (digits.plain_net(50, width=64, activation="relu") for _ in range(2))
he.initialize(init="he")
gluon_init.auto_initialize(auto, digits.x_train[:256])

nets = {
    "10 plain layers, Gluon's default": (default, 0.1),
    '10 plain layers, init="fanin"': (fan_in, 0.1),
    "50 highway layers, gate bias 0": (open_gates, 0.1),
    "50 highway layers, for_depth(50)": (shut_gates, 0.1),
    "50 ReLU layers, He's rule": (he, 0.003),
    "50 ReLU layers, auto_initialize": (auto, 0.003),
}


def show(loss):
    print(f" {loss:.2f}", end="", flush=True)


print("Training loss by epoch")
accuracy = {}
for name, (net, learning_rate) in nets.items():
    print(f"{name:34}", end="")
    result = digits.train(net, learning_rate, on_epoch=show)
    accuracy[name] = result.accuracy
    print()

print("\nHeld-out accuracy (chance is 0.10)")
for name, value in accuracy.items():
    print(f"{name:34} {value:.2f}")
