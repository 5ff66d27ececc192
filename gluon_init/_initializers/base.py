"""What the three initializers share: arguments, serialization, aliases and dispatch."""

from __future__ import annotations

import copy
import dataclasses
import difflib
import json
import warnings
from typing import Any, ClassVar, Sequence, TypeVar

import mxnet as mx
import numpy as np

from .. import _sampling
from .._layer_info import WEIGHT_ROLES, LayerInfo
from .._mx import arrays, streams
from . import naming

Class = TypeVar("Class", bound="type[BaseInitializer]")

_FLOATS = ("float16", "float32", "float64")
# Spellings of our arguments in other libraries, too unlike ours for difflib.
_SYNONYMS = {
    "a": "lower",
    "b": "upper",
    "loc": "mean",
    "mu": "mean",
    "nonlinearity": "gain",
    "p": "fan_in",
    "scale": "stdev",
    "sigma": "stdev",
}


class Target(mx.init.InitDesc):
    """A parameter's name, with what the layer-aware call knows about it."""

    key: Sequence[int] | None = None


class BaseInitializer(mx.init.Initializer):
    """MXNet calls ``__call__`` on a block's initializer and ``_init_weight`` on a parameter's."""

    _aliases: ClassVar[tuple[str, str]]
    _arguments: ClassVar[tuple[str, ...]]

    # Set on the copies that ``for_layer`` returns.
    _layer: LayerInfo | None = None

    def __init__(self, **kwargs: Any) -> None:
        if fields := kwargs.pop("_layer", None):  # from ``dumps()``, where tuples became lists
            self._layer = LayerInfo(
                **{key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
            )
        super().__init__(**kwargs)
        for keyword, value in kwargs.items():
            close = difflib.get_close_matches(keyword.lower(), self._arguments, 1, 0.5)
            meant = [name for name in (_SYNONYMS.get(keyword), *close) if name in self._arguments]
            advice = f"Did you mean {meant[0]}=?" if meant else f"It takes {self._arguments}."
            warnings.warn(
                f"{type(self).__name__} ignores {keyword}={value!r}. {advice}", stacklevel=3
            )

    def for_layer(self, layer: LayerInfo) -> mx.init.Initializer | None:
        """Return the initializer that fills one parameter of a layer, or None to leave it.

        :func:`gluon_init.initialize` calls this method on any initializer that has it, yours
        too. It calls it once to plan, when the fans may still be None because a shape is
        deferred, and again just before it fills the parameter. So whether the result is None
        must not depend on the fans.

        Parameters
        ----------
        layer
            The layer, and the role that the parameter has in it.

        Returns
        -------
        mxnet.init.Initializer or None
            An initializer that is configured for this parameter, or None if this initializer
            does not set parameters of that role. The original is never changed.
        """
        if not self._sets(layer):
            return None
        configured = copy.copy(self)
        configured._layer = layer
        return configured

    def _sets(self, layer: LayerInfo) -> bool:
        return layer.role in WEIGHT_ROLES

    def _std(self, shape: tuple[int, ...] | None) -> float | None:
        """The standard deviation of each value drawn; None while a deferred shape hides it."""
        raise NotImplementedError

    @property
    def _kwargs(self) -> dict[str, Any]:
        """What MXNet's ``==`` compares. It is live, since the arguments are public attributes."""
        return {**{name: getattr(self, name) for name in self._arguments}, **self._extra}

    @_kwargs.setter
    def _kwargs(self, extra: dict[str, Any]) -> None:
        self._extra = extra

    def dumps(self) -> str:
        # The underscore alias stays ours if gluonnlp takes the plain one. A subclass has its own.
        ours = "_aliases" in vars(type(self))
        name = self._aliases[1] if ours else type(self).__name__.lower()
        layer = {"_layer": dataclasses.asdict(self._layer)} if self._layer else {}
        return json.dumps([name, {**self._kwargs, **layer}], default=_jsonable)

    def __repr__(self) -> str:
        return describe(self)

    def __call__(self, desc: str, arr: Any) -> None:
        if not (isinstance(desc, str) and arrays.is_array(arr)):
            raise TypeError(
                f"{type(self).__name__} was called with {type(desc).__name__} and "
                f"{type(arr).__name__}. Call it as init('weight', array), with an MXNet array."
            )
        name = desc if isinstance(desc, mx.init.InitDesc) else mx.init.InitDesc(desc)
        if name.global_init is None:
            name.global_init = self
        own = name.attrs.get("__init__") or None
        # Gluon hands a block's initializer back to it for a parameter that has none.
        unclaimed = own is self or (isinstance(own, (str, dict)) and mx.init.create(own) == self)
        if self._layer:
            self._init_weight(name, arr)
        elif naming.is_bias(name) and self._takes_bias(name, None if unclaimed else own):
            self._init_weight(name, arr)
        elif chosen := not unclaimed and (own or naming.conventional_initializer(name)):
            mx.init.create(chosen)._init_weight(name, arr)
        else:
            self._init_unclaimed(name, arr)
        self._verbose_print(name, own or self, arr)

    def _takes_bias(self, name: str, own: Any) -> bool:
        """Whether, given to a whole block, this sets a bias whose own initializer is ``own``."""
        return False

    def _init_unclaimed(self, name: mx.init.InitDesc, arr: Any) -> None:
        self._init_weight(name, arr)

    def _check(self, name: str, shape: tuple[int, ...] | None, dtype: Any) -> None:
        """Raise if this cannot fill such a parameter. The shape is None while deferred."""
        if (found := arrays.dtype_name(dtype)) not in _FLOATS:
            raise TypeError(
                f"{type(self).__name__} cannot fill '{name}', whose dtype is {found}. "
                f"Use one of {', '.join(_FLOATS)}, and cast afterwards if you need to."
            )

    def _draw(self, name: str, arr: Any, distribution: _sampling.Distribution) -> None:
        if fault := distribution.fault(arr.dtype):
            raise ValueError(
                f"{self!r} cannot fill '{name}': {fault} in {np.dtype(arr.dtype)}. "
                "Use a wider dtype or another scale."
            )
        key = key_for(name)
        with arrays.overwriting(arr) as out:
            _sampling.fill(out, distribution, key)


def key_for(name: str) -> Sequence[int]:
    return getattr(name, "key", None) or streams.draw_key()


def is_default_bias(own: Any) -> bool:
    """Whether a bias has no initializer but Gluon's default, which MXNet 2 also spells "zero"."""
    return own is None or (isinstance(own, str) and own.lower() in ("zeros", "zero"))


def register(cls: Class) -> Class:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # gluonnlp may hold the plain alias already
        mx.init.alias(*cls._aliases)(cls)
    return cls


def resolve(argument: str, value: Any) -> mx.init.Initializer:
    """Turn an initializer, an alias or a ``dumps()`` string into an initializer."""
    if isinstance(value, (mx.init.Mixed, mx.init.Load)):
        raise TypeError(
            f"{argument} is a {type(value).__name__}, which Gluon cannot use. Pass rules= to "
            "gluon_init.initialize to choose by name, or call load_parameters to load values."
        )
    if not isinstance(value, (mx.init.Initializer, str, dict)):
        raise TypeError(
            f"{argument} is {value!r}. Pass an alias such as 'fanin', or an instance such as "
            "FanIn()."
        )
    try:
        return mx.init.create(value)
    except AssertionError:
        aliases = mx.registry.get_registry(mx.init.Initializer)
        nearest = difflib.get_close_matches(str(value).lower(), aliases, cutoff=0)
        raise ValueError(
            f"{argument} is {value!r}, which is no registered initializer. "
            f"The nearest aliases are {', '.join(map(repr, nearest))}."
        ) from None
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{argument} is {value!r}, which does not make an initializer: {error}. "
            "Pass an instance."
        ) from None


def describe(initializer: mx.init.Initializer) -> str:
    """Any initializer as the call that makes it; MXNet's own have no useful repr."""
    arguments = (
        f"{name}={describe(value) if isinstance(value, mx.init.Initializer) else repr(value)}"
        for name, value in getattr(initializer, "_kwargs", {}).items()
    )
    return f"{type(initializer).__name__}({', '.join(arguments)})"


def _jsonable(value: Any) -> Any:
    if isinstance(value, mx.init.Initializer):
        return value.dumps()
    return arrays.to_numpy(value).tolist() if hasattr(value, "shape") else repr(value)
