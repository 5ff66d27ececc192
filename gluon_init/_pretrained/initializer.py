from __future__ import annotations

import json
import os
from itertools import chain
from typing import Any, Callable, Mapping, Optional, Sequence, Union

import mxnet as mx
import numpy as np

from .. import _checks
from .._initializers.base import BaseInitializer
from .._initializers.registry import register
from .._layer_info import LayerInfo
from .._mx.protocols import Tensor
from . import sources
from .loaded import Loaded
from .names import Finder, Names

_MOST_SHOWN = 16  # of the rows or channels, in a repr


@register
class Pretrained(BaseInitializer):
    """Start a net from trained values. It loads all that it covers, or raises and loads nothing.

    Give it to ``net.initialize`` or :func:`initialize`, or use it in rules. It covers every
    parameter that no earlier rule takes, also those of norms and of layers that have an
    initializer of their own. :func:`auto_initialize` treats what it loads as trained. The
    :class:`Plan` says where each value came from, and what in the source went unused.

    Parameters
    ----------
    source
        A ``.params`` file from ``save_parameters``, ``export`` or a Module's checkpoint, a
        ``.safetensors`` or ``.npz`` file, a mapping of names to arrays, or another net. It is read
        when a net is initialized. Values are cast to the net's dtype, from bfloat16 too.
    rename
        Turns a name in the net, as ``save_parameters`` writes it, into the name in the source. A
        dict replaces the longest prefix that it has, as ``{"0.": ""}`` does for a wrapped body. A
        function returns the new name. ``gamma`` and ``beta`` also find ``weight`` and ``bias``.
    rows
        For each row of the net's weights and biases, the source's row. A −1 is a new row, which
        is drawn near the mean of the source's rows.
    channels
        For each input channel of the source's weight, the net's channel that feeds it. The weights
        of channels that are fed alike are summed, and a channel that feeds none starts at 0.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If the file is cut short, of another format, or a pickle such as PyTorch's ``.pt``.
    ValueError
        On initializing, if parameters are missing, have other shapes, or cannot hold the values.
        The message lists them all, with any ``rename`` or rule that would mend it. A size that is
        deferred is checked at the first forward pass, unless ``auto_initialize`` has a batch.

    Notes
    -----
    **Names.** A source without structural names is matched by Gluon's prefixed ones, which
    ``export`` writes, and ``rename`` is given those too. Their numbers, as in ``dense3_``, may
    differ if both nets built as many blocks of that kind, in order. A shared parameter needs only
    one of its names. Nothing is transposed, so a square matrix that needs it cannot be noticed.

    **Rows and channels.** Where it covers several layers, ``rows`` goes to the parameters that it
    gives their size, and ``channels`` to the one weight with that many inputs. If that leaves a
    doubt, it raises, and you give the layer a rule of its own.

    **Constants**, and the statistics of :class:`Standardize`, are loaded if the source has them.
    Like all parameters, those that have values need ``force_reinit=True``.

    **Storing.** ``dumps()`` holds a path, but not a mapping, a net or a function.

    Examples
    --------
    >>> old = {"fc.weight": [[1, 2], [3, 4], [5, 6]], "fc.bias": [10, 20, 30]}
    >>> head = nn.Dense(2, in_units=2)
    >>> head.initialize(Pretrained(old, rename={"": "fc."}, rows=[2, 0]))
    >>> head.weight.data().asnumpy().tolist(), head.bias.data().asnumpy().tolist()
    ([[5.0, 6.0], [1.0, 2.0]], [30.0, 10.0])
    """

    _aliases = ("pretrained",)
    _arguments = ("source", "rename", "rows", "channels")

    def __init__(
        self,
        source: Union[str, os.PathLike[str], Mapping[str, Any], mx.gluon.Block],
        *,
        rename: Union[Mapping[str, str], Callable[[str], Optional[str]], None] = None,
        rows: Optional[Sequence[int]] = None,
        channels: Optional[Sequence[int]] = None,
    ) -> None:
        super().__init__()
        if isinstance(source, (str, os.PathLike)):
            source = os.path.expanduser(source)
            sources.reader(source)
        elif not (isinstance(source, mx.gluon.Block) or hasattr(source, "items")):
            raise TypeError(
                f"source is a {type(source).__name__}. Pass the path of a file, a mapping of names "
                "to arrays, or a Block."
            )
        if isinstance(rename, Mapping) and all(isinstance(n, str) for n in chain(*rename.items())):
            rename = dict(rename)
        elif not (rename is None or callable(rename)):
            raise TypeError(
                f"rename is {rename!r}. Pass a function, or a dict of prefixes like {{'0.': ''}}."
            )
        self.source, self.rename = source, rename
        self.rows, self.channels = _indices("rows", rows, -1), _indices("channels", channels, 0)

    def _sets(self, layer: LayerInfo) -> bool:
        return False  # it goes by names, which the planner looks up

    def _std(self, shape: object) -> None:
        return None

    def __call__(self, desc: str, arr: Tensor) -> None:
        """Load the array of this name, as for a bare ``Parameter``. Each call reads the source."""
        self._init_weight(desc, arr)

    def _init_weight(self, name: str, arr: Tensor) -> None:
        source = sources.read(self.source)
        (keys,) = Finder([Names([name])], [0], source).find(self.rename)
        if not keys:
            raise ValueError(f"{self!r} cannot load '{name}': the source lacks it. Pass rename=.")
        loaded = Loaded(keys[0], sources.to_numpy(keys[0], source[keys[0]]))
        loaded.rows, loaded.channels = self.rows, self.channels if arr.ndim > 1 else None
        loaded._init_weight(name, arr)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pretrained):
            return False
        is_same_file = isinstance(self.source, str) and self.source == str(other.source)
        options = [(each.rename, each.rows, each.channels) for each in (self, other)]
        return (self.source is other.source or is_same_file) and options[0] == options[1]

    def dumps(self) -> str:
        # Gluon asks for this whenever it hybridizes a layer that has it, so it must not raise.
        source = self.source if isinstance(self.source, str) else None
        arguments = {**self._kwargs, "source": source}
        return json.dumps([self._aliases[0], arguments], default=lambda _: "a function")

    def __repr__(self) -> str:
        shown = [repr(self.source) if isinstance(self.source, str) else "source"]
        for name in self._arguments[1:]:
            value = getattr(self, name)
            if callable(value):
                function = getattr(value, "__name__", "")
                shown.append(f"{name}={function if function.isidentifier() else name}")
            elif value:
                is_long = isinstance(value, list) and len(value) > _MOST_SHOWN
                shown.append(f"{name}={name if is_long else value}")
        return f"Pretrained({', '.join(shown)})"


def _indices(name: str, value: object, least: int) -> list[int] | None:
    if value is None:
        return None
    found = _checks.numbers(name, value)
    if found.ndim != 1 or not found.size or found.dtype == np.bool_:
        raise ValueError(f"{name} is {value!r:.60}. Pass a list of indices, such as [2, 0].")
    return [
        _checks.integer(f"{name}[{i}]", n, at_least=least) for i, n in enumerate(found.tolist())
    ]
