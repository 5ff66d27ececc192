"""One array of a source, on its way into one parameter."""

from __future__ import annotations

from typing import Optional, Sequence

import numpy as np
from numpy.typing import DTypeLike

from .._initializers.base import BaseInitializer
from .._layer_info import LayerInfo
from .._mx import arrays
from .._mx.protocols import Array, Shape
from .._sampling.independent import generator
from .sources import widened

Sizes = Optional[Sequence[Optional[int]]]  # a shape, of which all or part may be deferred

_NEW_ROW_SPREAD = 0.01  # in standard deviations of the old rows; enough to tell new ones apart


class Loaded(BaseInitializer):
    """``rows`` and ``channels`` are those of ``Pretrained``, if they apply to this parameter."""

    _arguments = ("key",)
    rows: Sequence[int] | None = None
    channels: Sequence[int] | None = None
    unused: tuple[str, ...] = ()  # the names in the source that the same call left over

    def __init__(
        self, key: str, values: Array, in_axis: int = 1, origin: BaseInitializer | None = None
    ) -> None:
        super().__init__()
        self.key, self.values, self.in_axis, self.origin = key, values, in_axis, origin

    def __getstate__(self) -> dict[str, object]:
        """A net with deferred shapes holds this, and a source or a lambda may not be copied."""
        return {**vars(self), "origin": None}

    def _sets(self, layer: LayerInfo) -> bool:
        return False  # no layer has anything to configure

    def note(self) -> str:
        parts = " and ".join(part for part in ("rows", "channels") if getattr(self, part))
        return f"{parts} from '{self.key}'".lstrip()

    def twin(self) -> Loaded:
        """One that shares the values, and can release them by itself."""
        twin = Loaded(self.key, self.values)
        twin.__dict__ = {**vars(self)}
        return twin

    def release(self) -> None:
        """Once the parameter has its values, so that a source shrinks as the net fills."""
        del self.values

    def misfit(self, shape: Sizes, dtype: DTypeLike) -> str | None:
        """Why it cannot fill such a parameter, in words that follow the parameter's name."""
        theirs = f"the source's '{self.key}' is {self.values.shape}"
        if self.rows and max(self.rows) >= len(self.values):
            return f"needs row {max(self.rows)}, but {theirs}"
        if shape is not None and not self.fits(shape):
            return f"is {tuple(shape)}, but {theirs}{self._hint(shape)}"
        name = arrays.dtype_name(dtype)
        if name == "bfloat16":
            return "is bfloat16, which NumPy cannot write; cast the net after loading"
        if (value := self._lost_in(dtype)) is not None:
            return f"is {name}, which cannot hold the value {value:g} of the source's '{self.key}'"
        return None

    def fits(self, shape: Sizes) -> bool:
        if shape is None:
            return True
        sizes = list(self.values.shape)
        if len(shape) != len(sizes):
            return False
        if self.rows:
            sizes[0] = len(self.rows)
        if self.channels:
            sizes[self.in_axis] = max(max(self.channels) + 1, shape[self.in_axis] or 0)
        return all(size in (None, needed) for size, needed in zip(shape, sizes))

    def _hint(self, shape: Sequence[int | None]) -> str:
        theirs = self.values.shape
        if self.channels:
            return f", and channels needs channel {max(self.channels)}"
        if len(shape) != len(theirs):
            return ""
        differing = [i for i, size in enumerate(shape) if size not in (None, theirs[i])]
        if len(shape) == 2 and shape[0] == theirs[1] and shape[1] in (None, theirs[0]):
            return "; if that is its transpose, pass a mapping that holds the array's .T"
        if differing == [0]:
            return "; rows= picks some of its rows"
        return "; channels= rewires its inputs" if differing == [self.in_axis] else ""

    def _lost_in(self, dtype: DTypeLike) -> float | None:
        """A value that overflows the dtype or, in an integer type, changes at all."""
        if np.can_cast(self.values.dtype, dtype) and not self.channels:
            return None
        values = self.adapted(max(self.channels or [0]) + 1)
        with np.errstate(all="ignore"):
            cast = values.astype(dtype, copy=False)
        if cast is values and not self.channels:  # from bfloat16
            return None
        lost = np.isinf(cast) & np.isfinite(values) if cast.dtype.kind == "f" else cast != values
        return float(values[lost][0]) if lost.any() else None

    def adapted(self, inputs: int = 0, key: Sequence[int] = (0,)) -> Array:
        """The values for a parameter that has this many input channels."""
        values = widened(self.values)
        if self.rows:
            old, values = values, values[list(self.rows)]
            if (is_new := np.less(self.rows, 0)).any():
                noise = generator(key, 0).standard_normal((is_new.sum(), *old.shape[1:]))
                precise = np.promote_types(old.dtype, np.float32)
                spread = _NEW_ROW_SPREAD * old.std(axis=0, dtype=precise)
                values = values.astype(precise, copy=False)
                values[is_new] = old.mean(axis=0, dtype=np.float64) + spread * noise
        if self.channels:
            old = np.moveaxis(values, self.in_axis, 0)
            summed = np.zeros((inputs, *old.shape[1:]))
            np.add.at(summed, list(self.channels), old)
            values = np.moveaxis(summed, 0, self.in_axis)
        return values

    def _check(self, name: str, shape: Shape | None, dtype: DTypeLike) -> None:
        if misfit := self.misfit(shape, dtype):
            raise ValueError(
                f"Pretrained cannot load '{name}': it {misfit}. Give it a rule of its own, and "
                "initialize again with force_reinit=True."
            )

    def _is_random(self) -> bool:
        return min(self.rows or [0]) < 0

    def _std(self, shape: Shape | None) -> float | None:
        return None if self._is_random() else 0.0

    def _fill(self, out: Array, key: Sequence[int]) -> None:
        out[...] = self.adapted(out.shape[self.in_axis] if self.channels else 0, key)
