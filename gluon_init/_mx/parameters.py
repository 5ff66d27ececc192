"""The state of a Gluon ``Parameter``: its shape, its values and its deferral."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Iterable, Iterator

import mxnet as mx

from . import arrays
from .statistic import Statistic as Statistic


def is_fixed(parameter: Any) -> bool:
    return isinstance(parameter, (mx.gluon.Constant, Statistic))


def known_shape(parameter: Any) -> tuple[int, ...] | None:
    shape: tuple[int, ...] = parameter.shape
    return shape if mx.gluon.utils.shape_is_known(shape) else None


def partial_shape(parameter: Any) -> tuple[int | None, ...] | None:
    shape = parameter.shape
    return None if shape is None else tuple(size if size > 0 else None for size in shape)


def is_ready(parameter: Any) -> bool:
    return parameter._data is not None


def is_deferred(parameter: Any) -> bool:
    return not is_ready(parameter) and bool(parameter._deferred_init)


def has_values(parameter: Any) -> bool:
    """Also true of values that ``set_data`` left for the first forward pass."""
    return is_ready(parameter) or (
        is_deferred(parameter) and parameter._deferred_init[3] is not None
    )


def contexts(parameter: Any) -> list[Any]:
    if is_ready(parameter):
        return [arrays.context_of(array) for array in parameter._data]
    return list(parameter._deferred_init[1])


def values(parameter: Any) -> Any:
    return parameter._data[0].asnumpy()


@contextmanager
def restored(parameters: Iterable[Any]) -> Iterator[None]:
    """Put back the values that these parameters have now, on each context."""
    saved = [(array, array.copy()) for p in parameters for array in p._data]
    try:
        yield
    finally:
        with mx.autograd.pause():
            for array, copy in saved:
                copy.copyto(array)


def assign(parameter: Any, new_values: Any) -> None:
    with mx.autograd.pause():
        parameter.set_data(arrays.to_mxnet(new_values, mx.cpu(), parameter.dtype))


def defer(parameter: Any, initializer: Any, contexts: list[Any]) -> None:
    """Leave a parameter for the first forward pass, although its own shape is known."""
    parameter._data = parameter._grad = None
    parameter._deferred_init = (initializer, contexts, initializer, None)


def place(fixed: Any, contexts: list[Any]) -> None:
    """Put a constant or a statistic on these contexts, with the values that it has."""
    if is_ready(fixed):
        fixed.reset_ctx(contexts)
    else:
        fixed.initialize(None, contexts)


def finish(parameter: Any) -> None:
    if is_deferred(parameter) and has_values(parameter):
        # Had we not deferred it, ``set_data`` would have taken any array and converted it.
        assign(parameter, parameter._deferred_init[3])
    parameter._finish_deferred_init()


@contextmanager
def undone_on_error(parameters: Iterable[Any]) -> Iterator[None]:
    """Initializing rebinds a parameter's attributes and never writes to its old arrays."""
    saved = [(parameter, dict(vars(parameter))) for parameter in parameters]
    try:
        yield
    except BaseException:
        for parameter, attributes in saved:
            vars(parameter).update(attributes)
        raise


def as_contexts(ctx: Any) -> list[Any]:
    current = mx.current_context()
    contexts = [current] if ctx is None else list(ctx) if isinstance(ctx, (list, tuple)) else [ctx]
    if not contexts or not all(isinstance(one, type(current)) for one in contexts):
        raise TypeError(f"ctx is {ctx!r}. Pass a context such as mx.cpu(), or a list of them.")
    return contexts
