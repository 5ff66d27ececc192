"""Warnings that point at the user's own line, however deep in a call they arise."""

from __future__ import annotations

import inspect
import warnings

_LIBRARIES = ("gluon_init", "mxnet")


def warn(message: str) -> None:
    """Issue a UserWarning from the nearest caller outside this package and MXNet."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
