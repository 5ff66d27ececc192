"""Units that gradient descent cannot tell apart, or cannot move."""

from __future__ import annotations

from ..._mx import parameters
from . import fixes
from .evidence import Evidence, Fault


def symmetric(evidence: Evidence) -> Fault | None:
    for at in evidence.layers:
        if (
            not at.inseparable
            or at in evidence.last
            or all(map(parameters.is_frozen, at.layer.weights))
        ):
            continue
        # Zeros may wait for a gradient that parts them, and ``stuck`` finds those that get none.
        is_zero = not any(parameters.values(weight).any() for weight in at.layer.weights)
        if is_zero and (at not in evidence.trunk or at.value not in evidence.never_reached):
            continue
        figure = (
            f"{at.inseparable} units of '{at.name}' have the same incoming and outgoing weights as "
            "another, so gradient descent cannot tell them apart."
        )
        return Fault("symmetric", at, figure)
    return None


def stuck(evidence: Evidence) -> Fault | None:
    """A zero before a ReLU or before another zero, as in an adapter, where it gets no gradient."""
    leaves = evidence.net.flow.graph.parameters
    zeros = {leaves[value][0] for value in evidence.never_reached if value in leaves}
    found = {}
    for measured in evidence.layers:
        layer = measured.layer
        # One new factor of a product frees the other, as does the first of two layers in a row.
        if len(layer.weights) > 1 or measured.value in evidence.never_reached:
            scales = layer.norm.inputs_as("scale") if layer.norm else []
            own = [*layer.weights, *(leaves[value][0] for value in scales if value in leaves)]
            found.update(dict.fromkeys([p for p in own if p in zeros][-1:], measured))
    if not found:
        return None
    weight, at = next(iter(found.items()))
    figure = (
        f"'{evidence.run.names[weight]}' is 0 and gets no gradient, so it can never learn. That "
        "happens to a weight of 0 that feeds a ReLU, or that is multiplied by another weight of 0."
    )
    return Fault("symmetric", at, figure, fixes.redraw_only(evidence, list(found)))
