"""Arrays that take the place of a net's own during a pass, so that the pass cannot change those."""

from __future__ import annotations

import math
from typing import Any, Iterable, Mapping

import mxnet as mx
import numpy as np

from . import arrays, parameters

# A pass writes to small parameters, such as running statistics. Large ones are only shared.
_VALUES_COPIED = 1 << 22
_NOISE = np.random.default_rng(0).standard_normal(10_007, np.float32)


class Placeholder(mx.init.Initializer):
    """Cheap values of a plausible scale, for a pass that only finds shapes and structure."""

    def __init__(self, parameter: Any, shapes: dict[Any, tuple[int, ...]]) -> None:
        super().__init__()
        self._parameter, self._shapes = parameter, shapes

    def __call__(self, _: str, array: Any) -> None:
        self._shapes[self._parameter] = array.shape
        with arrays.overwriting(array) as out:
            scale = math.prod(out.shape[1:]) ** -0.5
            out.flat[:] = _NOISE[: out.size] * scale if out.ndim > 1 else 1  # repeats it


def install(
    all_parameters: Iterable[Any], blank: Mapping[Any, list[Any]]
) -> dict[Any, tuple[int, ...]]:
    """Rebind each parameter's arrays. Blank ones get placeholders, on their contexts.

    Returns a dict that gets their shapes, in the order in which Gluon finishes them.
    """
    shapes: dict[Any, tuple[int, ...]] = {}
    ready = []
    for parameter in all_parameters:
        if parameter in blank:
            placeholder = Placeholder(parameter, shapes)
            parameter._grad_req = "null"  # spares the memory for a gradient
            parameters.defer(parameter, placeholder, blank[parameter])
            if parameters.known_shape(parameter):
                parameters.finish(parameter)
        elif parameters.is_ready(parameter):
            ready.append(parameter)
        if is_sparse(parameter):
            _serve_all_rows(parameter)
    room = _VALUES_COPIED
    for parameter in sorted(ready, key=_size):
        room -= _size(parameter)
        parameter._data = [x.copy() if room >= 0 else x for x in shared(parameter)]
    for parameter in all_parameters:
        parameter._trainer = None
    return shapes


def _size(parameter: Any) -> int:
    return math.prod(parameter._data[0].shape)


def shared(parameter: Any) -> list[Any]:
    """A parameter's whole value on each context, in arrays that belong to no recorded graph."""
    if is_sparse(parameter) and kvstore_trainer(parameter):
        # Its own arrays hold only the rows that the last batch asked for.
        whole = parameter._reduce()
        return [whole.as_in_context(ctx) for ctx in parameters.contexts(parameter)]
    return [array.detach() for array in parameter._data]


def is_sparse(parameter: Any) -> bool:
    return bool(parameter._stype != "default")


def kvstore_trainer(parameter: Any) -> Any:
    """The parameter's Trainer, if that has taken the values into its key-value store."""
    trainer = parameter._trainer
    trainer = trainer() if callable(trainer) else trainer  # Gluon 2 holds it by weak reference
    stored = trainer and trainer._kv_initialized and trainer._update_on_kvstore
    return trainer if stored and parameter not in trainer._params_to_init else None


def _serve_all_rows(parameter: Any) -> None:
    def on_every_context(_: Any) -> Any:
        return parameter._check_and_get(parameter._data, list)

    def beside(rows: Any) -> Any:
        return parameter._check_and_get(parameter._data, rows.context)

    parameter.row_sparse_data, parameter.list_row_sparse_data = beside, on_every_context
