"""A call of an operator, as MXNet records it."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass
from typing import Any, Mapping

# Each array of a pass has a number, and a later array has a higher one.
Value = int


@dataclass(frozen=True, eq=False)
class Call:
    name: str
    settings: Mapping[str, str]  # only those that the caller gave, so each reader names a default
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    def setting(self, key: str, default: Any = None) -> Any:
        value = _parsed(self.settings.get(key, "None"))
        return default if value is None else value

    def sequence(self, key: str) -> tuple[Any, ...]:
        """A setting such as a stride, which MXNet also takes as a single number."""
        value = self.setting(key, ())
        return tuple(value) if isinstance(value, (list, tuple)) else (value,)


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return {"true": True, "false": False}.get(text, text)
