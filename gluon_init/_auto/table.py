"""The table from a layer's place to its start. The first row that applies wins."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np

from .._graph.description import Description
from .._initializers.delta_orthogonal import DeltaOrthogonal
from .._initializers.fan_in import FanIn
from .._initializers.highway_bias import HighwayBias
from .._initializers.looks_linear import LooksLinear
from .._initializers.recurrent import Recurrent
from .places import Place

# Mean squares of net inputs.
_ORDINARY = 1.0
_GENTLE = 0.2  # keeps tanh and sigmoid nearly linear, and the first gradient steps small
_HEAD = 0.2
_NORMED = 1.0
# All the residual branches together add this share to the stream that they join.
_ALL_BRANCHES = 0.1
# With this σ·√width, a word's own score stays moderate in an output layer tied to its embedding.
_TIED_TABLE = 0.5
_TABLE = 1.0


class Start(NamedTuple):
    weights: Any
    reason: str
    target: float | None = None  # the mean square to which the batch scales the net input
    is_centred: bool = False  # the bias cancels each unit's mean on the batch
    is_relative: bool = False  # the target is a share of what the branch is added to


class Totals(NamedTuple):
    """Counts over the whole net."""

    branches: int
    highway_layers: int
    table_std: float

    @classmethod
    def of(cls, net: Description) -> Totals:
        tables = {w for layer in net.layers if layer.kind == "embedding" for w in layer.weights}
        tied = [head for head in net.heads if tables.intersection(head.weights)]
        widths = [net.flow.shapes[head.weight][head.weight_axes[0]] for head in tied]
        mixes = {gate.mix for layer in net.layers if layer.is_highway for gate in layer.gates}
        return cls(
            len({branch.join for branch in net.branches if branch.is_residual}),
            len(mixes),
            _TIED_TABLE / math.sqrt(max(widths)) if tied else _TABLE,
        )

    @property
    def branch_share(self) -> float:
        return _ALL_BRANCHES / max(self.branches, 1)


def start_of(place: Place, totals: Totals, steps: int) -> Start:
    layer = place.layer
    is_centred = place.reads_offset and not layer.norm and (place.is_deep or _is_sigmoid(place))
    if layer.kind == "embedding":
        return table_start(totals)
    if layer.is_recurrent and has_gluons_gates(place):
        memory = steps if steps > 2 else None
        return Start(Recurrent(memory), f"recurrent over {steps} steps")
    if layer.is_recurrent:
        return Start(FanIn(distribution="orthogonal"), f"recurrent over {steps} steps")
    if place.ends and not place.end_scale and place.adapts:
        return Start(mx.init.Zero(), "ends a new branch on kept layers, so their output stays")
    if place.ends and not place.end_scale:
        return Start(FanIn(), "ends a residual branch", totals.branch_share, is_relative=True)
    if place.mirrors_inputs or place.mirrors_outputs:
        mirrored = LooksLinear(first=not place.mirrors_inputs, last=not place.mirrors_outputs)
        reason = "in a deep stack of rectifiers, which mirrored weights start as a linear map"
        return Start(mirrored, reason, _GENTLE)
    if place.is_head:
        return Start(FanIn(), "makes the output", _HEAD, is_centred)
    if layer.is_only_gates:
        return Start(FanIn(), "a highway gate")
    if place.is_deep and not layer.norm and layer.axes:
        return Start(DeltaOrthogonal(), "in a deep stack without skips", _GENTLE, is_centred)
    if layer.norm:
        return Start(FanIn(), "followed by a norm", _NORMED)
    follower = f"followed by {layer.activation.name}" if layer.activation else "a linear layer"
    return Start(FanIn(), follower, _ORDINARY, is_centred)


def table_start(totals: Totals) -> Start:
    tied = "" if totals.table_std == _TABLE else ", small because the output layer shares one"
    return Start(FanIn(totals.table_std, fan_in=1, count_bias=False), f"an embedding table{tied}")


def bias_of(place: Place, start: Start, totals: Totals, units: int, steps: int) -> tuple[Any, str]:
    layer = place.layer
    if isinstance(start.weights, Recurrent):
        return start.weights, f"gates set to remember up to {steps} steps"
    if layer.is_highway:
        reason = f"starts {totals.highway_layers} highway layers near the identity"
        shut = HighwayBias.for_depth(totals.highway_layers)
        if [(gate.units, gate.keeps_when_open) for gate in layer.gates] == [
            (slice(units // 2, units), False)
        ]:
            return shut, reason
        return _gate_bias(place, units, lambda _: -shut.transform_gate_bias), reason
    if layer.gates and not (layer.reads_state and layer.partner):
        memories = _gate_bias(place, units, lambda n: np.log(np.linspace(1, max(steps - 1, 1), n)))
        return memories, f"gates set to remember up to {steps} steps"
    return mx.init.Zero(), "centres its unit on the batch" if start.is_centred else "a bias"


def end_scale_of(place: Place, totals: Totals) -> tuple[Any, str]:
    size = 0.0 if place.adapts else math.sqrt(totals.branch_share)
    return mx.init.Constant(size), "ends a residual branch"


def has_gluons_gates(place: Place) -> bool:
    names = (weight.name for weight in place.layer.weights)
    return place.layer.is_fused_rnn or all(name.endswith("2h_weight") for name in names)


def _is_sigmoid(place: Place) -> bool:
    return place.is_head or bool(
        place.layer.activation and place.layer.activation.name == "sigmoid"
    )


def _gate_bias(place: Place, units: int, keeping: Any) -> Any:
    """``keeping(n)`` gives the biases of n gates that keep the earlier value when open."""
    bias = np.zeros(units, np.float32)
    for gate in place.layer.gates:
        sign = 1 if gate.keeps_when_open else -1
        bias[gate.units] = sign * keeping(len(bias[gate.units]))
    return mx.init.Constant(bias)
