"""What stored pickles name: our public classes, and private ones that have since moved or gone.

A net whose shapes are deferred holds the planner's classes. tests/released has pickles that name
them all.
"""

from __future__ import annotations

import math
import sys
import typing
from types import ModuleType
from typing import Any, Iterable, NamedTuple

import mxnet as mx

from ._analysis import figures
from ._initializers.fan_in import FanIn
from ._initializers.looks_linear import LooksLinear
from ._layer_info import Geometry, LayerInfo
from ._mx import parameters
from ._mx.protocols import Parameter, Tensor
from ._mx.statistic import Statistic
from ._planning import filler, param_info, plan, precedence


def publish(classes: Iterable[type]) -> None:
    """Have new pickles name these classes by the package alone, wherever they are defined."""
    for cls in classes:
        # ``typing`` looks an annotation's names up in the class's module, so it must do so first.
        own = vars(cls).get("__annotations__", {})
        own.update({name: hint for name, hint in typing.get_type_hints(cls).items() if name in own})
        cls.__module__ = __package__


def restore_old_names() -> None:
    """Call this once every real module is imported, so that no stand-in hides one."""
    for old_name, classes in _MOVED.items():
        name = f"{__package__}.{old_name}"
        module = sys.modules.setdefault(name, ModuleType(name))
        vars(module).update({**classes, **vars(module)})


class UnevenLooksLinear(LooksLinear):
    """The record, in a stored plan, of a start that ``auto_initialize`` no longer makes."""

    _arguments = (*LooksLinear._arguments, "outer", "units")


class _FirstChoice(NamedTuple):
    slot: Any
    initializer: Any
    source: str


class _FirstFan:
    weights: tuple[Parameter, ...]
    biases: int
    terms_per_input_channel: float | None

    def inputs(self) -> float:
        """0 while a shape is deferred."""
        shapes = [parameters.known_shape(weight) or () for weight in self.weights]
        if any(len(shape) < 2 for shape in shapes):
            return 0
        if self.terms_per_input_channel:
            return shapes[0][0] * self.terms_per_input_channel
        return sum(math.prod(shape[1:]) for shape in shapes) or 1


class _OldFiller(filler.Filler):
    """That of 0.2.0 has today's attributes. That of 0.1.0 is translated when it is called."""

    def __call__(self, desc: str, arr: Tensor, is_unused: bool = False) -> None:
        old = vars(self)
        if "_choice" not in old:
            super().__call__(desc, arr)
            return
        slot, initializer, source = old["_choice"]
        fan = max(slot.sums, key=lambda fan: fan.inputs() + fan.biases, default=None)
        layer = LayerInfo("other", "weight")
        if fan and isinstance(initializer, FanIn):
            layer = LayerInfo("other", "weight", inputs=fan.inputs(), biases=fan.biases)
            initializer = initializer.for_layer(layer)
        param = param_info.ParamInfo(slot.parameter, False, None, None, False, names=slot.names)
        choice = precedence.Choice(param, layer, source, initializer, initializer)
        seed = None if self._seed is None else filler.seeds(old["_seed"], [choice])[param]
        filler.Filler(choice, mx.init.Uniform(), seed)(desc, arr)
        for follower in old["followers"]:
            if all(fan.inputs() for fan in follower.slot.sums):
                parameters.finish(follower.slot.parameter)


_MOVED: dict[str, dict[str, type]] = {
    "_analysis.records": {
        "Gate": figures.Gate,
        "LayerRecord": figures.LayerRecord,
        "Problem": figures.Problem,
    },
    "_auto.mirroring": {"UnevenLooksLinear": UnevenLooksLinear},
    "_mx.layers": {"Geometry": Geometry},
    "_mx.parameters": {"Statistic": Statistic},
    "_planning.choosing": {"Choice": _FirstChoice},
    "_planning.fans": {"Fan": _FirstFan},
    "_planning.records": {"Plan": plan.Plan, "Entry": plan.PlanEntry},
    "_planning.filling": {"Filler": _OldFiller},
    "_planning.seeding": {"Seed": filler.Seed},
    "_planning.slots": {
        "Slot": param_info.ParamInfo,
        "Layer": param_info.Terms,
        "Use": param_info.Use,
    },
}
