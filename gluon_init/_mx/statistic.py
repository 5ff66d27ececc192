"""The kind of parameter that holds what was measured on data."""

from __future__ import annotations

from typing import Any

import mxnet as mx
import numpy as np

from . import arrays


class Statistic(mx.gluon.Parameter):
    """A parameter that gets its values from data or a file, and never from an initializer."""

    def __init__(self, name: str) -> None:
        super().__init__(name, shape=(0,), differentiable=False, allow_deferred_init=True)

    def initialize(self, init: Any = None, ctx: Any = None, *_: Any, **options: Any) -> None:
        ctx = options.get("device", ctx)
        if self._data is None:
            super().initialize(None, ctx)  # only notes the contexts, as the shape is unknown
        else:
            self.reset_ctx(ctx)

    def assign(self, values: Any) -> None:
        self._load_init(arrays.to_mxnet(values, mx.cpu(), self.dtype), None)

    def require_values(self) -> None:
        if self._data is None and not (self._deferred_init and self._deferred_init[3] is not None):
            raise RuntimeError(
                f"Standardize has no statistics yet ('{self.name}' is empty). Call "
                "fit(training_data) on it, or load saved parameters, before using it."
            )

    def cast(self, dtype: Any) -> None:
        if self._data is not None:
            with np.errstate(over="ignore"):
                lost = np.flatnonzero(np.isinf(self._data[0].asnumpy().astype(dtype)))
            if lost.size:
                raise ValueError(
                    f"'{self.name}' overflows {arrays.dtype_name(dtype)} in column {lost[0]}. "
                    "Standardize the data before it enters a net of that dtype."
                )
        super().cast(dtype)

    def _load_init(self, data: Any, ctx: Any, *args: Any, **options: Any) -> None:
        if ctx is not None and self._data is not None:
            self.reset_ctx(ctx)  # ``fit`` chose the CPU; the user did not
        # MXNet 1 ignores NumPy mode when it loads a block that has no children.
        super()._load_init(arrays.in_current_mode(data), ctx, *args, **options)

    def _check_and_get(self, *args: Any) -> Any:
        self.require_values()
        return super()._check_and_get(*args)

    def _finish_deferred_init(self) -> None:
        self.require_values()
        super()._finish_deferred_init()
