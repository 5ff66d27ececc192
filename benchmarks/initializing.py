"""What ``initialize`` costs on many small layers, beside ``net.initialize`` and with many rules."""

from functools import partial
from unittest.mock import patch

import mxnet as mx
from mxnet.gluon import Block, nn

from gluon_init import FanIn, TruncNorm, initialize

from .harness import interleaved_medians, print_table, seconds

WIDTH = 16


def without_the_hook(net):
    """Gluon's call, with its methods as they are until gluon_init is imported."""
    ParameterDict = mx.gluon.ParameterDict  # which only MXNet 1 has
    block = {
        "collect_params": Block.collect_params.__wrapped__,
        "params": property(Block.params.fget.__wrapped__),
    }
    params = {name: getattr(ParameterDict, name).__wrapped__ for name in ("update", "initialize")}
    with patch.multiple(Block, **block), patch.multiple(ParameterDict, **params):
        net.initialize(mx.init.Normal())


STARTS = {
    "`net.initialize(mx.init.Normal())`, without gluon_init": without_the_hook,
    "`net.initialize(mx.init.Normal())`": lambda net: net.initialize(mx.init.Normal()),
    "`net.initialize(TruncNorm())`": lambda net: net.initialize(TruncNorm()),
    "`net.initialize(FanIn())`": lambda net: net.initialize(FanIn()),
    "`initialize(net)`": initialize,
    "`initialize(net, seed=0)`": partial(initialize, seed=0),
    '`initialize(net, "xavier")`': partial(initialize, init="xavier"),
    '`initialize(net, "xavier", seed=0)`': partial(initialize, init="xavier", seed=0),
}


def with_a_rule_for_each_layer(key):
    return lambda net: initialize(net, rules={key.format(i): "fanin" for i in range(len(net))})


RULES = {
    "none": initialize,
    'names of blocks, `"12"`': with_a_rule_for_each_layer("{}"),
    'globs, `"*12.[wb]*"`': with_a_rule_for_each_layer("*{}.[wb]*"),
}


def time_on_new_net(depth, start):
    net = nn.HybridSequential()
    net.add(*(nn.Dense(WIDTH, in_units=WIDTH) for _ in range(depth)))
    return seconds(lambda: (start(net), mx.nd.waitall()))


def compare(title, starts, depths, rounds):
    """Each time, and its ratio to that of the first start."""
    header, rows = [title], [[name] for name in starts]
    for depth in depths:
        timers = {name: partial(time_on_new_net, depth, start) for name, start in starts.items()}
        medians = list(interleaved_medians(timers, rounds).values())
        header += [f"{depth:,} layers, s", "Ratio"]
        for row, median in zip(rows, medians):
            row += [median, median / medians[0]]
    print_table(header, rows)


def run():
    compare("Start", STARTS, (100, 1000), rounds=5)
    compare("One rule for each layer", RULES, (100, 300, 1000, 3000), rounds=3)
