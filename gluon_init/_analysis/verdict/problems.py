"""From measurements to problems, one for each cause."""

from __future__ import annotations

import textwrap

from ..figures import Problem
from . import attention, chaos, excess, fixes, inputs, lost_signal, recurrence, symmetry
from .evidence import Evidence, Fault

# Causes come before their effects: equal units, say, also lose the signal.
CHECKS = (
    symmetry.symmetric,
    excess.too_large,
    lost_signal.samples_alike,
    chaos.chaotic,
    attention.collapsed,
    lost_signal.dying,
)
_CAUTIONS = (excess.large_output, lost_signal.faint, recurrence.short_memory)


def judge(evidence: Evidence) -> tuple[list[Problem], list[str]]:
    """At most one problem of the data and one of the start, and else the cautions."""
    if fault := inputs.constant_batch(evidence) or inputs.nonfinite(evidence):
        return [_problem(evidence, fault)], []
    data = inputs.unstandardized(evidence)
    fault = next(filter(None, (check(evidence) for check in (*CHECKS, symmetry.stuck))), None)
    is_explained = data and fault and inputs.explains(evidence, data.at, fault)
    cautions = [] if fault else [text for find in _CAUTIONS for text in find(evidence)]
    # A net that prepares its data or takes several inputs, as a forecaster does, may want them so.
    if data and data.fix and data.fix.code.startswith("#") and not is_explained:
        cautions.insert(0, data.figure)
        data = None
    faults = filter(None, [data, None if is_explained else fault])
    problems = [_problem(evidence, one, is_wrapped=bool(data)) for one in faults]
    return problems, [] if problems else cautions


def _problem(evidence: Evidence, fault: Fault, is_wrapped: bool = False) -> Problem:
    fix = fault.fix or fixes.redraw(evidence, fault, is_wrapped)
    message = f"{fault.figure} {fix.lead}:\n{textwrap.indent(fix.code, '    ')}"
    return Problem(fault.kind, fault.at.name, message, fix.code)
