"""``seed=`` makes values depend only on the seed and the parameter's name."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from support import all_values, assert_same_values, normal, only_mxnet_1, stack

from gluon_init import FanIn, initialize

RANDOM = ["fanin", "truncnorm", "xavier", "orthogonal", FanIn(distribution="orthogonal")]


def weights(init, seed, depth=2, in_units=0, hybridize=False):
    net = stack(*(nn.Dense(8, in_units=in_units) for _ in range(depth)))
    initialize(net, init, seed=seed)
    mx.nd.random.normal(shape=depth)
    net.hybridize(hybridize)
    net(normal(2, 8))
    return all_values(net)


@pytest.mark.parametrize("init", RANDOM)
def test_deferral_hybridizing_and_other_layers_do_not_matter(init, array_mode):
    expected = weights(init, 7)
    mx.random.seed(99)
    assert_same_values(weights(init, np.int64(7), in_units=8), expected)
    assert_same_values(weights(init, 7, hybridize=True), expected)
    longer = weights(init, 7, depth=3)
    assert_same_values({name: longer[name] for name in expected}, expected)


@pytest.mark.parametrize("init", RANDOM)
def test_seed_and_name_both_matter(init):
    first, second = weights(init, 0), weights(init, 1)
    assert (first["0.weight"] != second["0.weight"]).all()
    assert (first["0.weight"] != first["1.weight"]).all()


@pytest.mark.parametrize("init", RANDOM)
def test_the_users_stream_is_untouched(init):
    mx.random.seed(5)
    expected = mx.nd.random.uniform(shape=4).asnumpy()
    mx.random.seed(5)
    initialize(nn.Dense(4, in_units=4), init, seed=1)
    np.testing.assert_array_equal(mx.nd.random.uniform(shape=4).asnumpy(), expected)


def test_an_initializer_that_draws_from_numpy(nlp):
    state = np.random.get_state()[1:3]
    first = weights(nlp.initializer.TruncNorm(), 7)
    np.testing.assert_equal(np.random.get_state()[1:3], state)
    np.random.seed(2)
    assert_same_values(weights(nlp.initializer.TruncNorm(), 7), first)


@only_mxnet_1
def test_distributed_workers_start_and_stay_together():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    cluster = {
        **os.environ,
        "DMLC_NODE_HOST": "127.0.0.1",
        "DMLC_PS_ROOT_URI": "127.0.0.1",
        "DMLC_PS_ROOT_PORT": str(port),
        "DMLC_NUM_SERVER": "1",
        "DMLC_NUM_WORKER": "2",
    }
    processes = [
        subprocess.Popen(
            [sys.executable, Path(__file__).with_name("kvstore_node.py")],
            env={**cluster, "DMLC_ROLE": role},
            stdout=subprocess.PIPE,
        )
        for role in ("worker", "worker", "server", "scheduler")
    ]
    try:
        first, second = (json.loads(p.communicate(timeout=120)[0]) for p in processes[:2])
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    assert first["unseeded"] != second["unseeded"]
    assert first["before"] == second["before"]
    assert first["after"] == second["after"] != first["before"]
