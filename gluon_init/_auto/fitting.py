"""Scale and centre the new layers on the batch."""

from __future__ import annotations

from typing import Any, Mapping

from .._analysis.progress import Progress
from .._analysis.scaling import Scaler
from .._analysis.trial import Trial
from .._graph.description import Description
from .._graph.layers import Layer
from .._mx.adjusting import Adjustment
from .places import Place
from .starts import Start


def fit(
    trial: Trial, net: Description, starts: Mapping[Place, Start], new: set[Any]
) -> dict[Any, Adjustment]:
    places = {place.layer: place for place in starts if place.layer.net_input in net.layer_at}
    scaler = Scaler(trial, net, watched={place.ends.fork for place in starts if place.ends})
    unused = set(new)

    def visit(layer: Layer) -> None:
        # A weight that is shared keeps the scale that its first use gave it.
        is_free = unused.issuperset(layer.weights)
        unused.difference_update(layer.weights)
        if not is_free or layer not in places:
            return
        start, branch = starts[places[layer]], places[layer].ends
        if start.target is None:
            return
        stream = None
        if start.is_relative and branch and not branch.is_projected:
            stream = scaler.mean_squares.get(branch.fork)
        has_free_bias = len(layer.biases) == 1 and layer.biases[0] in new and not layer.gates
        target = start.target * (stream or 1) / places[layer].amplification ** 2
        scaler.fit(layer, target, start.is_centred and has_free_bias)

    scaler.run(visit, Progress("auto_initialize"))
    return scaler.adjustments
