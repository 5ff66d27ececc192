"""The work of describing a net grows as the net does. It is counted in lines run, and not timed."""

import functools
import operator

import pytest
from mxnet.gluon import nn, rnn
from support import F, Wired, array, joined, lines_run_by, normal, stack, started

from gluon_init._graph.model import describe
from gluon_init._trace.run import TracedRun


def total(*terms):
    return functools.reduce(operator.add, terms)


def tables(join, count):
    def wiring(net, x):
        return net.head(join(*(table(x[:, i]) for i, table in enumerate(net.parts))))

    parts = stack(*(nn.Embedding(3, 2) for _ in range(count)))
    return Wired(wiring=wiring, parts=parts, head=nn.Dense(1)), array([[0] * count, [1] * count])


def towers(join, count):
    def wiring(net, x):
        return join(x, *(tower(x) for tower in net.parts))

    parts = stack(*(stack(nn.Dense(2, "relu"), nn.Dense(2)) for _ in range(count)))
    return Wired(wiring=wiring, parts=parts), normal(4, 2)


def residual(count):
    def wiring(net, x):
        for layer in net.parts:
            x = x + F().relu(layer(x))
        return x

    return Wired(wiring=wiring, parts=stack(*(nn.Dense(2) for _ in range(count)))), normal(4, 2)


def twins(count):
    body = stack(*(nn.Dense(2, "tanh") for _ in range(count)))
    return Wired(wiring=lambda net, x: net.body(x) - net.body(-x), body=body), normal(4, 2)


def unrolled(count):
    def wiring(net, x):
        return net.cell.unroll(count, x, merge_outputs=True)[0]

    return Wired(wiring=wiring, cell=rnn.LSTMCell(2, input_size=2)), normal(4, count, 2)


NETS = {
    "joined tables": functools.partial(tables, joined),
    "summed tables": functools.partial(tables, total),
    "joined towers": functools.partial(towers, joined),
    "summed towers": functools.partial(towers, total),
    "residual": residual,
    "twins": twins,
    "unrolled": unrolled,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NETS)
def test_five_times_the_net_takes_five_times_the_work(name):
    def work(count):
        net, batch = NETS[name](count)
        graph = TracedRun(started(net), (batch,), {}, True).study(lambda model: model.flow.graph)
        return lines_run_by(lambda: describe(graph))

    assert work(100) < 6 * work(20)
