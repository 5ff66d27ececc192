"""Blocks and parameters that run, although ``collect_params`` misses them."""

from types import SimpleNamespace

import mxnet as mx
import pytest
from mxnet.gluon import nn
from support import Wired, all_values, array, changed, normal, only_mxnet_1, stack, started

from gluon_init import auto_initialize, calibrate, diagnose
from gluon_init._trace.run import TracedRun

X = normal(16, 4).asnumpy()
GLOBAL_LAYERS = {}

pytestmark = pytest.mark.filterwarnings("ignore:.*unregistered container")


def in_a_global(layer):
    GLOBAL_LAYERS["one"] = layer
    return None, lambda _: GLOBAL_LAYERS["one"]


# By the attribute to be named: what the net holds, and the way from there to the layer.
HOLDERS = {
    "body.held[0]": lambda layer: ([layer], lambda held: held[0]),
    "body.held[1]": lambda layer: ((None, layer), lambda held: held[1]),
    "body.held['a'][0][0]": lambda layer: ({"a": [[layer]]}, lambda held: held["a"][0][0]),
    "body.held.inner": lambda layer: (SimpleNamespace(inner=layer), lambda held: held.inner),
    "layer": lambda layer: (None, lambda _: layer),
    "GLOBAL_LAYERS['one']": in_a_global,
}


def holding(layer, attribute="body.held[0]"):
    held, find = HOLDERS[attribute](layer)
    body = Wired(wiring=lambda body, x: find(body.held)(x), held=held)
    return Wired(wiring=lambda net, x: net.head(net.body(x)), body=body, head=nn.Dense(2))


def missed(net):
    run = TracedRun(net, (X,), {}, True)
    run.study(lambda _: None)
    return {(one.attribute, one.is_harmless) for one in run.unregistered}


@pytest.mark.parametrize("attribute", HOLDERS)
def test_the_holder_is_named(attribute, hybridize):
    layer = started(stack(nn.Dense(4, in_units=4)))
    layer.hybridize(hybridize)
    layer(array(X))
    assert missed(started(holding(layer, attribute))) == {(attribute, False)}


@pytest.mark.parametrize("call", [diagnose, calibrate, auto_initialize])
@pytest.mark.parametrize("is_deferred", [False, True])
def test_a_block_without_values_is_refused_and_left_as_it_was(call, is_deferred, array_mode):
    layer = nn.Dense(4)
    if is_deferred:
        layer.initialize()
    net = started(holding(layer))
    with pytest.raises(ValueError, match=r"block in 'body.held\[0\]' runs.*register_child"):
        call(net, X)
    assert layer.weight._data is None


@pytest.mark.parametrize("call", [diagnose, auto_initialize])
def test_a_net_whose_every_layer_is_missed(call):
    layers = [started(nn.Dense(4, in_units=4)) for _ in range(3)]
    net = Wired(wiring=lambda net, x: sum(layer(x) for layer in net.layers), layers=layers)
    with pytest.raises(ValueError, match=r"'layers\[0\]' runs.* and 2 more"):
        call(net, X)


def test_auto_initialize_refuses_a_missed_block_that_has_values():
    layer = started(nn.Dense(4, in_units=4))
    net, before = holding(layer), all_values(layer)
    with pytest.raises(ValueError, match=r"'body.held\[0\]'"):
        auto_initialize(net, X)
    assert (changed(layer, before), net.head.weight._data) == (set(), None)


def test_a_block_that_is_made_anew_in_each_pass():
    def wiring(net, x):
        layer = nn.Dense(4)
        layer.initialize()
        return net.head(layer(x))

    with pytest.raises(ValueError, match=r"no attribute of the net holds.*In __init__"):
        diagnose(started(Wired(wiring=wiring, head=nn.Dense(2))), X)


@only_mxnet_1
@pytest.mark.parametrize("call", [diagnose, auto_initialize])
def test_a_parameter_that_only_an_attribute_holds(call):
    net = Wired(wiring=lambda net, x: net.head(x * net.scale.data()), head=nn.Dense(2))
    net.scale = mx.gluon.Parameter("scale", shape=(4,))
    net.initialize()
    with pytest.raises(ValueError, match=r"parameter in 'scale' runs.*self.params.get"):
        call(net, X)


def test_a_frozen_block_may_stay_outside():
    teacher = started(stack(nn.Dense(4, in_units=4), nn.BatchNorm(in_channels=4)))
    for parameter in teacher.collect_params().values():
        parameter.grad_req = "null"
    net, before = holding(teacher), all_values(teacher)
    assert [entry.name for entry in auto_initialize(net, X)] == ["head.weight", "head.bias"]
    assert missed(net) == {("body.held[0]", True)}
    assert not changed(teacher, before)


def test_a_block_in_a_list_may_be_registered_too():
    layer = nn.Dense(4)
    net = holding(layer)
    net.body.register_child(layer)
    assert missed(started(net)) == set()
