"""Helpers that read the same on MXNet 1 and 2."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn

import gluon_init

GLUON_2 = not mx.__version__.startswith("1.")
only_mxnet_1 = pytest.mark.skipif(GLUON_2, reason="documented as MXNet 1 only")


def array(values, dtype="float32", ctx=None):
    made = mx.nd.array(np.asarray(values), dtype=dtype, ctx=ctx)
    return made.as_np_ndarray() if mx.util.is_np_array() else made


def normal(*shape, seed=0):
    return array(np.random.default_rng(seed).standard_normal(shape))


def drawn(initializer, shape=(1000, 200), dtype="float32", name="weight"):
    out = mx.nd.zeros(shape, dtype=dtype)
    initializer(mx.init.InitDesc(name), out)
    return out.asnumpy()


def values(parameter):
    return parameter.list_data()[0].asnumpy()


def all_values(net):
    return {name: values(p) for name, p in net._collect_params_with_prefix().items()}


def assert_same_values(left, right):
    assert left.keys() == right.keys()
    for name in left:
        np.testing.assert_array_equal(left[name], right[name], err_msg=name)


def stack(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


class Holder(nn.Block):
    """A block that holds whatever children it is given, and parameters added with ``own``."""

    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            setattr(self, name, child)

    def own(self, name, **options):
        make = mx.gluon.Parameter if GLUON_2 else self.params.get
        setattr(self, name, make(name, **options))
        return self


def tied_dense(units, weight_owner, **options):
    """A Dense layer that shares the weight of another layer."""
    if GLUON_2:
        return nn.Dense(units, **options).share_parameters({"weight": weight_owner.weight})
    shared = mx.gluon.ParameterDict(weight_owner.prefix)
    shared.update({weight_owner.weight.name: weight_owner.weight})
    return nn.Dense(units, params=shared, **options)


def run_python(code, *options, cwd=Path(__file__).parent, **environment):
    return subprocess.run(
        [sys.executable, *options, "-c", textwrap.dedent(code)],
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )


def printed_by(code, *options, **keywords):
    done = run_python(code, *options, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def export(net, batch, folder):
    """Returns the paths of the symbol and of the parameters."""
    net.hybridize()
    net(batch)
    net.export(str(folder / "net"))
    return str(folder / "net-symbol.json"), str(folder / "net-0000.params")


class Wired(Holder):
    """A net whose forward pass is ``wiring(net, *inputs)``."""

    def forward(self, *inputs, **keywords):
        return self.wiring(self, *inputs, **keywords)


def started(net, init="fanin", **options):
    gluon_init.initialize(net, init, seed=0, **options)
    return net
