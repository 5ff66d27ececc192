"""One forward pass as plain data, and the means to run any of its operations again."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass, field
from typing import Any, Callable, Mapping, Sequence

import numpy as np

from .._mx import arrays
from .._mx.protocols import Block, Parameter, Shape, Tensor
from .._mx.symbols import invoke
from .operators import Kind, Operator, Role, row_of

# Each array of a pass has a number, and a later array has a higher one.
Value = int


@dataclass(frozen=True, eq=False)
class Operation:
    """One call of an MXNet operator."""

    name: str
    settings: Mapping[str, str]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    block: Block | None = None  # the innermost block with parameters that was running
    paused: bool = False  # the net had stopped recording, so no gradient goes through
    training: bool = False
    call: Callable[..., object] | None = None  # runs it where its name and settings are not enough
    casts: tuple[tuple[Operation, ...], ...] = ()  # what each input goes through first
    row: Operator = field(init=False, repr=False)  # in the table of operators
    kind: Kind = field(init=False)
    operands: tuple[Value, ...] = field(init=False)  # the inputs whose values make up the result

    def __post_init__(self) -> None:
        row = row_of(self)
        vars(self).update(row=row, kind=row.kind, operands=self.inputs[: row.operands])

    @property
    def affine(self) -> tuple[float, float] | None:
        """The factor and the shift, if it applies nothing else."""
        return self.row.affine(float(self.setting("scalar", 1))) if self.row.affine else None

    def inputs_as(self, role: Role) -> list[Value]:
        return [value for value, its in zip(self.inputs[1:], self.row.roles) if its == role]

    def setting(self, key: str, default: Any = None) -> Any:
        value = _parsed(self.settings.get(key, "None"))
        return default if value is None else value

    def sequence(self, key: str) -> tuple[Any, ...]:
        """A setting such as a stride, which MXNet also takes as a single number."""
        value = self.setting(key, ())
        return tuple(value) if isinstance(value, (list, tuple)) else (value,)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        inputs = list(inputs)
        for index, casts in enumerate(self.casts):
            for cast in casts:
                (inputs[index],) = cast.run([inputs[index]])
        if self.call is None:
            return invoke(self.name, self.settings, inputs)
        return [arrays.classic(output) for output in arrays.flatten(self.call(*inputs))]


@dataclass(frozen=True, eq=False)
class Graph:
    """The operations of a pass, in the order in which they ran."""

    operations: tuple[Operation, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    shapes: Mapping[Value, Shape]
    dtypes: Mapping[Value, np.dtype[Any]]
    parameters: Mapping[Value, tuple[Parameter, int]]  # each with the index of its context
    given: Mapping[Value, Tensor]  # the arrays of the inputs and the constants
    numpy_mode: bool

    def is_float(self, value: Value) -> bool:
        return self.dtypes[value].kind == "f"


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return {"true": True, "false": False}.get(text, text)
