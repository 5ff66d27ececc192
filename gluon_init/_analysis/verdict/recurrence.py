"""What a recurrent layer remembers. One batch cannot tell how much the task needs."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from ..measurements import Measured
from .evidence import Evidence

_REMEMBERED = 1e-4  # of the largest squared gradient, so 1% of its size
_MOST_FORGOTTEN_STEPS, _MOST_FORGOTTEN_SHARE = 10, 0.75


def short_memory(evidence: Evidence) -> list[str]:
    """A caution."""
    steps_of: dict[object, list[tuple[Measured, float]]] = defaultdict(list)
    for measured in evidence.layers:
        steps_of[measured.layer.weights] += [(measured, step.squares) for step in measured.steps]
    for steps in filter(None, steps_of.values()):
        squares = np.array([one for _, one in steps])
        remembered = np.count_nonzero(squares >= _REMEMBERED * squares.max())
        if len(steps) - remembered > max(_MOST_FORGOTTEN_STEPS, _MOST_FORGOTTEN_SHARE * len(steps)):
            return [
                f"'{steps[0][0].name}' remembers only about {remembered} of the {len(steps)} time "
                "steps. One batch cannot tell whether your task needs the others. If it does, use "
                "an LSTM or a GRU with the start that gluon_init.auto_initialize gives it."
            ]
    return []
