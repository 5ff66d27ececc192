"""One process of a dist_sync cluster. For a scheduler or a server, importing MXNet is the job."""

import json

import mxnet as mx
import pytest
from support import all_values, normal, stack

import gluon_init


def started(seed, batch):
    net = stack(mx.gluon.nn.Dense(4, activation="tanh"), mx.gluon.nn.Dense(2))
    gluon_init.initialize(net, rules={"1.weight": "xavier"}, seed=seed)
    net(batch)
    return net


def listed(net):
    return {name: found.tolist() for name, found in all_values(net).items()}


store = mx.kv.create("dist_sync")
mx.random.seed(store.rank + 1)
batch = normal(8, 3, seed=store.rank)
net = started(7, batch)
report = {"unseeded": listed(started(None, batch)), "before": listed(net)}
trainer = mx.gluon.Trainer(net.collect_params(), "sgd", kvstore=store)
with mx.autograd.record():
    loss = net(batch).square()
loss.backward()
trainer.step(16)
with pytest.raises(RuntimeError, match="distributed kvstore holds"):
    gluon_init.initialize(net, force_reinit=True)
print(json.dumps({**report, "after": listed(net)}))
