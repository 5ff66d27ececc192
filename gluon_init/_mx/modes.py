"""MXNet's per-thread modes: the kind of array, and whether autograd records or trains."""

from __future__ import annotations

from typing import Any, Callable, TypeVar

import mxnet as mx
import numpy as np

from .. import _undo
from . import GLUON_2, arrays

T = TypeVar("T")


def numpy_blocks(net: Any) -> set[int]:
    """The ids of the blocks that Gluon would initialize in NumPy mode.

    ``mx.util.use_np`` wraps every method of a class, so ``apply`` runs in the block's own mode.
    """
    found = set()

    def note(block: Any) -> None:
        if mx.util.is_np_array():
            found.add(id(block))

    _restored_on_error(lambda: net.apply(note))
    return found


def run_as(numpy_mode: bool, job: Callable[[], T]) -> T:
    """Run a job in this array mode."""
    if numpy_mode == mx.util.is_np_array():
        return job()

    def switched() -> T:
        # NumPy arrays need NumPy shapes, and classic arrays work with either kind.
        with mx.util.np_shape(True), mx.util.np_array(numpy_mode):
            return job()

    return _restored_on_error(switched)


def _restored_on_error(job: Callable[[], T]) -> T:
    """MXNet's ``with`` scopes leave a mode switched if Ctrl-C lands on their first or last line."""
    return _undo.undone_on_error(job, snapshot())


def snapshot() -> Callable[[], None]:
    """Return a function that puts this thread's modes back as they are now."""
    recording, training = mx.autograd.is_recording(), mx.autograd.is_training()
    np_shape, np_array = mx.util.is_np_shape(), mx.util.is_np_array()

    def restore() -> None:
        mx.autograd.set_recording(recording)
        mx.autograd.set_training(training)
        if mx.util.is_np_array() != np_array:
            mx.util.np_array(np_array).__enter__()
        if mx.util.is_np_shape() != np_shape:
            mx.util.np_shape(np_shape).__enter__()

    return restore


def draw_in_any_dtype(initializer: Any, desc: Any, array: Any) -> None:
    """Call one of MXNet's initializers, which in version 1's NumPy mode draw only float32."""
    if GLUON_2 or array.dtype == np.float32 or isinstance(initializer, mx.init.Orthogonal):
        initializer(desc, array)
    else:
        run_as(False, lambda: initializer(desc, arrays.classic(array)))
