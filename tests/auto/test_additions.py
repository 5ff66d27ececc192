"""Whatever is added to a loaded model leaves its output as it was, or the plan says why not."""

import re

import numpy as np
import pytest
from mxnet.gluon import nn
from support import (
    F,
    M,
    Wired,
    array,
    dot,
    gradients,
    joined,
    normal,
    stack,
    started,
    values,
    verdict,
)

from gluon_init import FanIn, auto_initialize

X, EXTRA = normal(64, 6).asnumpy(), normal(64, 3, seed=1).asnumpy()
SAYS_SO = "no start was found that leaves the loaded model's output as it was"


def extended(change, **new):
    """A loaded model whose hidden signal goes through ``change``, and its output without that."""
    first = started(nn.Dense(8, "relu", in_units=6))
    last = started(nn.Dense(2, in_units=8))

    def wiring(net, x, extra):
        return net.last(change(net, net.first(x), extra))

    layers = {"down": nn.Dense(4, "relu"), "up": nn.Dense(8), "side": nn.Dense(8), **new}
    return Wired(wiring=wiring, first=first, last=last, **layers), last(first(array(X))).asnumpy()


def moved(entries):
    (figure,) = {found for e in entries for found in re.findall(r"moved by (\S+)", e.note)}
    return float(figure)


CHANGES = {
    "from a second input": lambda n, h, extra: h + n.up(n.down(extra)),
    "subtracted": lambda n, h, extra: h - 0.5 * n.up(extra),
    "ending in tanh": lambda n, h, _: h + M().tanh(n.up(n.down(h))),
    "ending in relu": lambda n, h, _: h + F().relu(n.up(n.down(h))),
    "ending in swish": lambda n, h, _: h + (u := n.up(h)) * F().sigmoid(u),
    "ending in a product": lambda n, h, _: h + n.up(h) * F().relu(n.side(h)),
    "behind a sigmoid gate": lambda n, h, extra: h + F().sigmoid(n.side(h)) * n.up(extra),
    "behind a gate that steers": lambda n, h, extra: h + n.up(extra) * n.side(h),
    "two at once": lambda n, h, extra: h + (n.up(h) + n.side(extra)),
    "a factor": lambda n, h, extra: h * n.up(extra),
    "a factor from the signal itself": lambda n, h, _: h * n.up(n.down(h)),
    "twice a sigmoid": lambda n, h, _: h * 2 * F().sigmoid(n.up(n.down(h))),
    "a layer in between": lambda n, h, _: F().relu(n.up(h)),
    "a layer that also reads a second input": lambda n, h, extra: n.up(joined(n.down(extra), h)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_output_stays_and_the_addition_can_learn(change, array_mode):
    net, before = extended(change)
    entries = auto_initialize(net, X, EXTRA, seed=0)
    np.testing.assert_allclose(net(array(X), array(EXTRA)).asnumpy(), before, atol=1e-5)
    assert moved(entries) < 1e-4
    found = gradients(net, array(X), array(EXTRA))
    assert max(abs(found.get(f"{name}.weight", np.zeros(1))).max() for name in ("up", "side")) > 0.1
    assert verdict(net, X, EXTRA) == []


def test_a_zero_in_the_middle_of_a_branch_is_its_only_zero():
    net, before = extended(lambda n, h, _: h + n.up(n.down(h) * n.sizes.data()))
    net.own("sizes", shape=(1, 4), init="zeros")
    auto_initialize(net, X, EXTRA, seed=0)
    np.testing.assert_allclose(net(array(X), array(EXTRA)).asnumpy(), before, atol=1e-5)
    assert gradients(net, array(X), array(EXTRA))["sizes"].all()
    net.up.weight.data()[:] = 0
    assert verdict(net, X, EXTRA) == [("symmetric", "up")]


@pytest.mark.parametrize("then", [lambda u: u, lambda u: F().relu(u)], ids=["linear", "relu"])
def test_a_branch_that_ends_in_a_norm(then):
    net, before = extended(lambda n, h, extra: h + then(n.norm(n.up(extra))), norm=nn.LayerNorm())
    auto_initialize(net, X, EXTRA, seed=0)
    np.testing.assert_allclose(net(array(X), array(EXTRA)).asnumpy(), before, atol=1e-5)
    assert gradients(net, array(X), array(EXTRA))["norm.gamma"].all()


@pytest.mark.parametrize(
    "change",
    [
        lambda n, h, _: h * n.vector.data(),
        lambda n, h, _: h * (1 + n.vector.data()),
        lambda n, h, extra: h + M().tanh(n.vector.data()) * n.up(extra),
    ],
)
def test_a_new_vector(change):
    net, before = extended(change)
    auto_initialize(net.own("vector", shape=(1, 8)), X, EXTRA, seed=0)
    np.testing.assert_array_equal(net(array(X), array(EXTRA)).asnumpy(), before)
    assert gradients(net, array(X), array(EXTRA))["vector"].all()


@pytest.mark.parametrize(
    ("change", "least", "most"),
    [
        (lambda n, h, _: h * F().sigmoid(n.up(n.down(h))), 0.005, 0.03),
        (lambda n, h, _: h + F().sigmoid(n.up(h)), 0.1, 9),
        (lambda n, h, _: 0.8 * h + 0.2 * n.up(h), 0.05, 0.3),
    ],
    ids=["a squeeze-and-excite gate", "a branch that cannot be 0", "a mix"],
)
def test_the_plan_says_how_far_the_output_moved(change, least, most):
    net, before = extended(change)
    said = moved(auto_initialize(net, X, EXTRA, seed=0))
    after = net(array(X), array(EXTRA)).asnumpy()
    assert said == pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(before), rel=0.05)
    assert least < said < most
    assert gradients(net, array(X), array(EXTRA))["up.weight"].any()


def test_the_plan_says_so_where_new_layers_stand_in_the_models_way():
    net, _ = extended(lambda n, h, _: n.up(n.down(h)))
    notes = {entry.name: entry.note for entry in auto_initialize(net, X, EXTRA)}
    assert SAYS_SO in notes["up.weight"]
    assert values(net.up.weight).all()


def test_a_new_head_is_not_loud_on_large_features():
    net = stack(started(nn.Dense(8, in_units=6), FanIn(30)), nn.Dense(5))
    auto_initialize(net, X)
    assert np.square(net(array(X)).asnumpy()).mean() == pytest.approx(1, rel=0.01)


def test_a_square_layer_in_front_of_the_model():
    loaded = started(stack(nn.Dense(8, "relu"), nn.Dense(2)))
    before, net = loaded(array(X)).asnumpy(), stack(nn.Dense(6), loaded)
    auto_initialize(net, X)
    np.testing.assert_allclose(net(array(X)).asnumpy(), before, atol=1e-6)


@pytest.mark.parametrize(("axis", "is_possible"), [(1, True), (0, False)])
def test_a_new_length_for_the_rows_of_a_normalized_weight(axis, is_possible):
    def wiring(net, x):
        weight = net.loaded.weight.data() + dot(net.b.data(), net.a.data())
        direction = weight / (weight**2).sum(axis=axis, keepdims=True) ** 0.5
        return net.head(dot(x, (net.length.data() * direction).T))

    net = Wired(wiring=wiring, loaded=started(nn.Dense(4, in_units=6, use_bias=False)))
    net.own("a", shape=(2, 6)).own("b", shape=(4, 2)).own("length", shape=(4, 1))
    net.head = nn.Dense(3)
    notes = {entry.name: entry.note for entry in auto_initialize(net, X, seed=0)}
    output, expected = net(array(X)).asnumpy(), net.head(net.loaded(array(X))).asnumpy()
    assert np.allclose(output, expected, atol=1e-5) == is_possible
    assert (SAYS_SO not in notes["length"]) == is_possible


@pytest.mark.parametrize(
    "update",
    [
        lambda n: dot(n.b.data(), n.a.data()).astype("float64").astype("float32"),
        lambda n: -0.5 * dot(n.a.data().T, n.b.data().T).T,
    ],
    ids=["cast", "transposed"],
)
def test_a_product_that_is_added_to_a_loaded_weight(update, array_mode):
    net = Wired(wiring=lambda n, x: dot(x, n.w.data() + update(n)))
    started(net.own("w", shape=(6, 5)))
    auto_initialize(net.own("b", shape=(6, 2)).own("a", shape=(2, 5)), X)
    np.testing.assert_allclose(net(array(X)).asnumpy(), X @ values(net.w), atol=1e-5)
    assert values(net.a).any() != values(net.b).any()
    net.a.data()[:] = net.b.data()[:] = 0
    assert [kind for kind, _ in verdict(net, X)] == ["symmetric"]


def test_a_factor_that_is_zero_already_gets_no_second_zero():
    net, before = extended(
        lambda n, h, _: h + n.up(n.side(h)), up=nn.Dense(8, weight_initializer="zeros")
    )
    auto_initialize(net, X, EXTRA)
    np.testing.assert_array_equal(net(array(X), array(EXTRA)).asnumpy(), before)
    assert values(net.side.weight).all()


@pytest.mark.parametrize(("new", "is_zero"), [("kinds", True), ("words", False)])
def test_a_table_for_a_further_input_joins_but_one_for_the_first_replaces(new, is_zero):
    def wiring(net, words, kinds):
        return net.body(net.words(words) + net.kinds(kinds))

    tables = {name: nn.Embedding(5, 4) for name in ("words", "kinds")}
    started(stack(*(table for name, table in tables.items() if name != new)))
    net = Wired(wiring=wiring, body=started(nn.Dense(2, in_units=4)), **tables)
    auto_initialize(net, np.arange(20) % 5, np.arange(20) % 2)
    assert values(tables[new].weight).any() != is_zero


def test_a_new_tower_beside_a_loaded_one_is_no_addition():
    def wiring(net, x, extra):
        return (net.loaded(x) * net.new(extra)).sum(axis=1)

    net = Wired(wiring=wiring, loaded=started(nn.Dense(8, in_units=6)), new=nn.Dense(8))
    auto_initialize(net, X, EXTRA)
    assert values(net.new.weight).all()


def test_a_loss_does_not_move_the_bias_of_an_addition():
    body = started(nn.Dense(2, in_units=6))
    net = Wired(wiring=lambda n, x: n.body(x) + n.side(x), body=body, side=nn.Dense(2))
    auto_initialize(net, X, loss=lambda output: (output - 5) ** 2)
    np.testing.assert_array_equal(net(array(X)).asnumpy(), body(array(X)).asnumpy())
