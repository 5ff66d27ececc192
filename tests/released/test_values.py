"""Seeded values, dumps() strings and pickles of version 0.2.0. record.py says how they were made.

A failure here is a broken promise, not a stale test.
"""

import json
import pickle
import zipfile
from functools import partial

import mxnet as mx
import pytest
import released_cases as cases
from support import GLUON_2, drawn

RELEASED = json.loads(cases.VALUES.read_text())
STORED_INITIALIZERS = dict(cases.stored_initializers())


def unpickled(name):
    with zipfile.ZipFile(cases.PICKLES) as archive:
        return pickle.loads(archive.read(name))


def to_rounding(dumped):
    """An activation's gain is an integral, whose last digits differ between processors."""
    return json.loads(dumped, parse_float=lambda text: pytest.approx(float(text), rel=1e-12))


def assert_as_released(name, case):
    found = cases.fingerprints(case)
    assert len(found) == len(RELEASED[name])
    moved = {
        array: f"{now} was {then}"
        for (array, now), then in zip(found.items(), RELEASED[name])
        if now != pytest.approx(then, abs=1e-4 * (then[0] + 0.01))
    }
    assert not moved


@pytest.mark.parametrize("name", cases.DRAWS)
def test_a_seed_gives_an_initializer_the_same_values(name):
    if GLUON_2 and "MXNet's" in name:
        pytest.skip("MXNet 2's own initializers draw other values")
    assert_as_released(name, cases.DRAWS[name])


@pytest.mark.parametrize(("name", "init"), cases.INITIALIZERS.items())
def test_gluons_own_call_gives_the_released_values_of_ours(name, init):
    case = partial(cases.on_layers, init, lambda net, init: net.initialize(init))
    assert_as_released(f"{name} through initialize", case)


@pytest.mark.parametrize("name", STORED_INITIALIZERS)
def test_a_stored_initializer_draws_as_a_new_one(name):
    def draw(init):
        shape = (8,) if "highwaybias" in name or "recurrent" in name else (6, 4, 3, 3)
        return cases.fingerprints(lambda: {"": drawn(init, shape, name="x")})[""]

    new = STORED_INITIALIZERS[name]
    for stored in (unpickled(name), mx.init.create(RELEASED[f"dumps: {name}"])):
        assert type(stored) is type(new)
        assert json.loads(stored.dumps()) == to_rounding(new.dumps())
        if name not in ("pytorch", "keras", "recurrent", "recurrent, memory"):  # need a layer
            assert draw(stored) == pytest.approx(draw(new), abs=1e-6)


def test_a_pickled_layer_info():
    assert unpickled("LayerInfo") == cases.LAYER
