"""Where the classes that stored pickles name have moved to.

A pickle names each class by its private module. A net whose shapes are deferred holds the
planner's classes too. tests/released has pickles that name them all.
"""

from __future__ import annotations

import sys
from types import ModuleType

from ._layer_info import Geometry
from ._mx import layers  # noqa: F401  (so that no stand-in replaces "_mx.layers")
from ._planning import filler, param_info, plan

_MOVED: dict[str, dict[str, type]] = {
    "_mx.layers": {"Geometry": Geometry},
    "_planning.records": {"Plan": plan.Plan, "Entry": plan.PlanEntry},
    "_planning.filling": {"Filler": filler.Filler},
    "_planning.seeding": {"Seed": filler.Seed},
    "_planning.slots": {
        "Slot": param_info.ParamInfo,
        "Layer": param_info.Terms,
        "Use": param_info.Use,
    },
}

for _old_name, _classes in _MOVED.items():
    _name = f"{__package__}.{_old_name}"
    vars(sys.modules.setdefault(_name, ModuleType(_name))).update(_classes)
