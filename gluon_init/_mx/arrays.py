"""Move values between NumPy and either kind of MXNet array."""

from __future__ import annotations

import ctypes
import math
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import TYPE_CHECKING, Callable, ContextManager, Iterator

import mxnet as mx
import numpy as np
from numpy.typing import DTypeLike

from .protocols import Array, Context, Tensor

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

_QUICKER_TO_COPY = 1 << 16  # values, than to wait until MXNet lets go of them


def is_array(value: object) -> TypeGuard[Tensor]:
    """Whether this is an MXNet array; ``mx.np.ndarray`` is a subclass of ``NDArray``."""
    return isinstance(value, mx.nd.NDArray)


def classic(array: Tensor) -> Tensor:
    return array.as_nd_ndarray() if isinstance(array, mx.np.ndarray) else array


def alias(array: Tensor) -> Tensor:
    """The same memory, in no recorded graph, as from a ``detach`` that no tracer has replaced."""
    handle = mx.base.NDArrayHandle()
    mx.base.check_call(mx.base._LIB.MXNDArrayDetach(array.handle, ctypes.byref(handle)))
    make: Callable[..., Tensor] = type(array)
    return make(handle)


def in_current_mode(array: Tensor) -> Tensor:
    """The same memory, as the kind of array that Gluon uses now."""
    return classic(array).as_np_ndarray() if mx.util.is_np_array() else classic(array)


def context_of(array: Tensor) -> Context:
    return classic(array).context


def flatten(nested: object) -> list[Tensor]:
    """The MXNet arrays in nested lists, tuples and dicts."""
    if isinstance(nested, dict):
        nested = list(nested.values())
    if isinstance(nested, (list, tuple)):
        return [array for item in nested for array in flatten(item)]
    return [nested] if is_array(nested) else []


def to_numpy(value: object) -> Array:
    return np.asarray(value.asnumpy() if is_array(value) else value)


def to_mxnet(value: object, ctx: Context, dtype: DTypeLike) -> Tensor:
    return in_current_mode(mx.nd.array(to_numpy(value), ctx=ctx, dtype=dtype))


def dtype_name(dtype: DTypeLike) -> str:
    """MXNet spells bfloat16 as a structured dtype with one field of that name."""
    dtype = np.dtype(dtype)
    return str(dtype.names[0] if dtype.names else dtype.name)


def overwriting(array: Tensor, is_unused: bool = False) -> ContextManager[Array]:
    """Give a NumPy array whose values become the MXNet array's; on a CPU it is the same memory."""
    storage = _storage(array)
    if storage == "csr" or not _is_on_cpu(array) or 0 in array.shape:
        return staged(array)
    if storage == "row_sparse":
        array[:] = 1  # allocates every row, which then lie in memory as a dense array's do
    return nullcontext(memory_of(array, is_unused))


@contextmanager
def staged(array: Tensor) -> Iterator[Array]:
    """Give a NumPy array that is afterwards copied to the MXNet array, wherever that lives."""
    values = np.empty(array.shape, array.dtype)
    yield values
    if values.size:
        mx.nd.array(values, mx.cpu(), values.dtype).copyto(classic(array))


def wait_until_idle(array: Tensor) -> None:
    """Wait for the operators that read an array too: MKL-DNN reorders a weight as it reads it."""
    mx.base.check_call(mx.base._LIB.MXNDArrayWaitToWrite(array.handle))


def address_of(array: Tensor, is_unused: bool = False) -> int:
    """Where an array's values lie, once MXNet has finished its work on that array.

    Whoever first asks for the memory allocates it, without a lock. If an operator asked at the
    same moment, its result would go to memory that the array no longer has.
    """
    if not is_unused:  # the wait is also for whatever MXNet has queued for other arrays
        wait_until_idle(array)
    address = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(address)))
    return address.value or 0


def memory_of(array: Tensor, is_unused: bool = False) -> Array:
    """A NumPy view of a dense CPU array."""
    layout = {"shape": array.shape, "typestr": np.dtype(array.dtype).str, "version": 3}
    interface = {"data": (address_of(array, is_unused), False), **layout}
    # The view holds on to its owner, so the memory is never freed under it.
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def for_reading(array: Tensor) -> Array:
    """The values, until MXNet next uses the array. A large one on a CPU is not copied."""
    is_large = math.prod(array.shape) > _QUICKER_TO_COPY
    is_shared = is_large and _storage(array) == "default" and _is_on_cpu(array)
    return memory_of(array) if is_shared else array.asnumpy()


def _is_on_cpu(array: Tensor) -> bool:
    return context_of(array).device_type.startswith("cpu")


def _storage(array: Tensor) -> str:
    return "default" if isinstance(array, mx.np.ndarray) else str(array.stype)
