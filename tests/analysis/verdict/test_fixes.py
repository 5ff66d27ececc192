"""A fix redraws the part at fault, and keeps what the user chose or froze."""

import mxnet as mx
import nets
import numpy as np
import pytest
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision
from support import (
    F,
    Wired,
    all_values,
    array,
    changed,
    dot,
    fixed,
    imported,
    mlp,
    normal,
    only_mxnet_1,
    stack,
    started,
    tied_dense,
    values,
    verdict,
)

import gluon_init
from gluon_init import FanIn, Highway, diagnose

X = normal(64, 20).asnumpy()


def redrawn_by_the_fix(net, *batch):
    diagnose(net, *batch)
    before = all_values(net)
    assert verdict(*fixed(net, *batch)) == []
    return changed(net, before)


def test_the_contexts_stay():
    net, _ = fixed(mlp(10, "tanh", "truncnorm", ctx=[mx.cpu(1), mx.cpu(2)]), X)
    assert {str(p.list_ctx()) for p in net.collect_params().values()} == {"[cpu(1), cpu(2)]"}


@pytest.mark.slow
@pytest.mark.parametrize("way", [{"grad_req": "null"}, {"lr_mult": 0}])
def test_a_frozen_weight_stays_and_the_rest_is_repaired(way):
    net = stack(nn.Dense(20, in_units=20), Highway(20, 60), nn.Dense(2))
    started(net, "truncnorm", rules={"0": "fanin", "1.*.bias": 0})
    setattr(net[0].weight, *next(iter(way.items())))
    assert "except what is frozen" in diagnose(net, X).problems[0].message
    assert not redrawn_by_the_fix(net, X) & {"0.weight", "0.bias"}
    assert values(net[1].hnet[9].bias)[-1] == pytest.approx(-1 - np.log(60))


def test_a_prior_is_no_problem_and_survives_a_fix():
    def make(init):
        head = nn.Dense(1, "sigmoid", bias_initializer=mx.init.Constant(-4.595))
        return started(stack(*(nn.Dense(20, "tanh") for _ in range(8)), head), init)

    assert verdict(make("xavier"), X) == []
    net, _ = fixed(make("truncnorm"), X)
    assert values(net[-1].bias) == pytest.approx(-4.595)


@pytest.mark.slow
@pytest.mark.parametrize("gain", [300, 1e5])
@pytest.mark.parametrize("reimport", [False, True])
def test_a_badly_scaled_head_is_redrawn_alone(gain, reimport, tmp_path):
    net = started(vision.resnet18_v1(classes=10), FanIn("relu"), rules={"output": FanIn(gain)})
    x = normal(4, 3, 32, 32)
    net = imported(net, x, tmp_path) if reimport else net
    assert "redraws only" in diagnose(net, x).problems[0].message
    assert len(redrawn := redrawn_by_the_fix(net, x)) == 2
    assert all("output" in name or "dense" in name for name in redrawn)


def test_a_signal_that_is_lost_before_the_head_needs_more_than_a_new_head():
    net = stack(nn.Dense(16), nn.LayerNorm(), nn.Dense(2))
    started(net, rules={"1.gamma": 1e-5, "1.beta": 1})
    assert "1.gamma" in redrawn_by_the_fix(net, X)


def test_the_layers_before_a_tiny_one_are_kept():
    net = mlp(4, "tanh", rules={"2": FanIn(1e-7)})
    assert {name[0] for name in redrawn_by_the_fix(net, X)} == {"2", "3", "4"}


@pytest.mark.parametrize("rank", [1, 4])
def test_an_adapter_of_two_zeros_gets_one_factor_and_keeps_the_output(rank):
    def wiring(net, x):
        return net.head(F().relu(net.base(x) + 2 * net.up(net.down(x))))

    zeros = {"use_bias": False, "weight_initializer": "zeros"}
    adapter = {"down": nn.Dense(rank, **zeros), "up": nn.Dense(8, **zeros)}
    net = started(Wired(wiring=wiring, base=nn.Dense(8), head=nn.Dense(2), **adapter))
    net.base.weight.grad_req = "null"
    output = net(array(X)).asnumpy()
    assert redrawn_by_the_fix(net, X) == {"down.weight"}
    np.testing.assert_array_equal(net(array(X)).asnumpy(), output)


def test_the_same_for_an_adapter_that_is_merged_into_the_weight():
    def wiring(net, x):
        return dot(x, net.w.data() + dot(net.left.data(), net.right.data()))

    net = Wired(wiring=wiring).own("w", shape=(20, 8), grad_req="null")
    net.own("left", shape=(20, 2), init="zeros").own("right", shape=(2, 8), init="zeros")
    assert redrawn_by_the_fix(started(net), X) == {"right"}


def test_an_output_layer_tied_to_a_unit_embedding():
    table = nn.Embedding(500, 256)
    net = stack(table, nn.LayerNorm(), tied_dense(500, table, in_units=256, flatten=False))
    started(net, rules={"0.weight": mx.init.Normal(1)})
    tokens = np.random.randint(500, size=(16, 4))
    assert "The output is too large" in diagnose(net, tokens).problems[0].message
    assert "0.weight" in redrawn_by_the_fix(net, tokens)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_fresh_statistics_in_a_resnet(seed):
    net = vision.resnet50_v1()
    net.apply(lambda b: isinstance(b, nn.BatchNorm) and setattr(b, "_use_global_stats", True))
    net.apply(lambda b: isinstance(b, nn.BatchNorm) and b._kwargs.update(use_global_stats=True))
    gluon_init.initialize(net, FanIn("relu"), seed=seed)
    x = normal(2, 3, 32, 32)
    assert [kind for kind, _ in verdict(net, x)] == ["exploding"]
    assert verdict(*fixed(net, x)) == []


def test_a_net_with_a_fused_rnn():
    net = stack(mx.gluon.rnn.GRU(8, layout="NTC"), *(nn.Dense(8, "tanh") for _ in range(9)))
    net.initialize()
    assert verdict(*fixed(net, normal(32, 3, 4))) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("init", "ok"), [(gluon_init.TruncNorm(stdev=0.02), True), ("xavier", False), ("fanin", False)]
)
def test_a_deep_post_norm_transformer(init, ok):
    net, tokens = started(nets.Transformer(24, 50), init), np.random.randint(50, size=(16, 24))
    assert diagnose(net, tokens).ok == ok
    assert ok or verdict(*fixed(net, tokens)) == []


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: nn.Dense(9, "relu", bias_initializer=mx.init.Constant(-20)), "1.bias"),
        (lambda: stack(nn.Dense(9), nn.BatchNorm(gamma_initializer="zeros")), "1.1.gamma"),
        (lambda: nn.Dense(9, "tanh", weight_initializer=mx.init.Constant(1e-9)), "1.weight"),
    ],
)
def test_a_layers_own_value_is_overridden_only_if_it_is_the_fault(make, name):
    harmless = nn.Dense(9, "tanh", bias_initializer=mx.init.Constant(0.1))
    net = started(stack(nn.Dense(9), make(), harmless, nn.Dense(2)))
    assert f"overrides the initializer of '{name}'" in diagnose(net, X).problems[0].message
    assert "2.bias" not in redrawn_by_the_fix(net, X)


@only_mxnet_1
@pytest.mark.parametrize(
    ("make", "init", "batch"),
    [
        (
            lambda: nets.recurrent_language_model("gru", 9),
            "zeros",
            np.arange(80).reshape(16, 5) % 9,
        ),
        (
            lambda: nets.Recurrent("relu"),
            mx.init.Normal(2),
            np.random.default_rng(0).normal(size=(16, 90, 2)),
        ),
        (
            lambda: nets.cnn(3, "tanh"),
            mx.init.Normal(1.5),
            np.random.default_rng(0).normal(size=(16, 1, 14, 14)),
        ),
    ],
    ids=["zero embedding", "overflowing state", "saturated features"],
)
def test_the_part_at_fault_reaches_back_to_the_cause(make, init, batch):
    assert verdict(*fixed(started(make(), init), batch)) == []
