"""From measurements to problems, one for each cause."""

from __future__ import annotations

import math
import textwrap

import numpy as np

from .._graph.description import Description
from .._mx import parameters
from . import fixes
from .checkpoints import Checkpoints
from .faults import LOUD, Fault, Judge, first
from .figures import Problem
from .measuring import Measured
from .spread import Spread
from .trial import Trial

# Fan-in scaling assumes data with a mean square and a variance of 1.
LARGEST_DATA_MEAN_SQUARE = 10
SMALLEST_DATA_VARIANCE = 1e-3


def judge(
    trial: Trial, net: Description, layers: list[Measured], found: Checkpoints
) -> tuple[list[Problem], list[str]]:
    """The problems, and the cautions about a net that has none."""
    if nonfinite := _nonfinite(trial, net, layers, found):
        return [nonfinite], []
    of_the_net = Judge(net, layers, found)
    fault, problems = of_the_net.fault(), []
    if reader := first(layers, lambda m: _reads_unstandardized(net, found, m)):
        data = found.spreads[reader.layer.input]
        figure = (
            f"'{reader.name}' gets data with mean square {data.mean_square:.3g} and variance "
            f"{data.signal:.3g}, where fan-in scaling assumes 1 for both."
        )
        fix = fixes.standardize(trial, net, reader.layer)
        problems.append(_problem(Fault("unstandardized", reader, figure), fix))
        fault = None if fault and _follows_from(fault, data) else fault
    if fault:
        problems.append(_problem(fault, fixes.redraw(trial, net, fault)))
    return problems, [] if problems else of_the_net.cautions()


def _problem(fault: Fault, fix: fixes.Fix) -> Problem:
    message = f"{fault.figure} {fix.lead}:\n{textwrap.indent(fix.code, '    ')}"
    return Problem(fault.kind, fault.at.name, message, fix.code)


def _reads_unstandardized(net: Description, found: Checkpoints, measured: Measured) -> bool:
    value = measured.layer.input
    if measured.layer.kind == "embedding" or value not in net.raw or value in found.binary:
        return False
    data = found.spreads[value]
    # Joined to embeddings, which may start small, data shows only when it is large.
    is_alone = net.raw.issuperset(net.flow.ancestors(value) & net.flow.data)
    is_small = is_alone and data.signal < SMALLEST_DATA_VARIANCE
    return is_small or data.mean_square > LARGEST_DATA_MEAN_SQUARE


def _follows_from(fault: Fault, data: Spread) -> bool:
    """Whether the scale of the data could account for this fault."""
    if fault.kind == "vanishing":
        return data.signal < SMALLEST_DATA_VARIANCE
    too_large = data.mean_square > LARGEST_DATA_MEAN_SQUARE
    return too_large and fault.kind in ("exploding", "saturated", "dead")


def _nonfinite(
    trial: Trial, net: Description, layers: list[Measured], found: Checkpoints
) -> Problem | None:
    """NaN or inf that no explosion accounts for."""
    outputs = [found.spreads[value] for value in net.outputs if value in net.flow.data]
    if at := first(layers, lambda m: not math.isfinite(m.record.variance)):
        place, before = f"The net input of '{at.name}'", layers[: layers.index(at)]
        has_exploded = bool(before) and max(m.record.variance for m in before[-2:]) > LOUD
    elif not all(math.isfinite(output.variance) for output in outputs):
        at = layers[-1]
        place, has_exploded = f"The output, after '{at.name}',", at.record.variance > LOUD
    elif at := first(layers[::-1], lambda m: not math.isfinite(m.record.gradient or 0)):
        place, later = f"The gradient at '{at.name}'", layers[layers.index(at) + 1 :]
        has_exploded = any(max(m.record.gradient or 0, m.record.variance) > LOUD for m in later)
    else:
        return None

    def because(cause: str) -> Fault:
        return Fault("nonfinite", at, f"{place} holds NaN or inf{cause}.", since=at)

    if gaps := trial.batch().first_with_gaps():
        return _problem(because(", as does the batch"), fixes.fill_gaps(trial, *gaps))
    for parameter, name in trial.names.items():
        if parameters.is_ready(parameter) and not np.isfinite(parameters.values(parameter)).all():
            fault = because(f", as does the parameter '{name}'")._replace(insisted=(parameter,))
            return _problem(fault, fixes.redraw(trial, net, fault))
    if has_exploded:
        return None
    return _problem(because(", though the batch and the parameters are finite"), fixes.CLIP)
