"""Wrap Gluon's own ``initialize``, which shows an initializer arrays but never their layers.

In Gluon 1 every call ends in ``ParameterDict.initialize``. A dict does not know the blocks that
it came from, so we note those as they hand it out. Gluon 2 has only ``Block.initialize``.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from typing import Any, Callable, NamedTuple

import mxnet as mx
from mxnet import gluon

from . import GLUON_2
from .protocols import Block, Parameter

Method = Callable[..., Any]

# Beside each dict and not in it, so that copies and pickles hold none of this.
_sources: weakref.WeakKeyDictionary[object, dict[int, weakref.ref[Block]]]
_sources = weakref.WeakKeyDictionary()


class Call(NamedTuple):
    """The arguments of one of Gluon's calls, and the parameters that it covers."""

    parameters: list[Parameter]
    find_nets: Callable[[], list[Block]]
    init: object
    ctx: object
    verbose: bool
    force_reinit: bool


def install(handler: Callable[[Call], bool]) -> None:
    """Offer each call to ``handler``, which returns whether it has dealt with it."""
    is_wrapped = hasattr(gluon, "_gluon_init_handler")
    gluon._gluon_init_handler = handler  # kept on MXNet, where a second import finds it
    if is_wrapped:
        return
    if GLUON_2:
        _wrap_in_every_block("initialize", _offering)
        return
    _wrap_in_every_block("collect_params", _noting)
    gluon.Block.params = property(_noting(gluon.Block.params.fget))
    gluon.ParameterDict.update = _merging(gluon.ParameterDict.update)
    gluon.ParameterDict.initialize = _offering(gluon.ParameterDict.initialize)


def _wrap_in_every_block(name: str, wrap: Callable[[Method], Method]) -> None:
    """``mx.util.use_np`` gives a class its own copy of each method that it inherits."""
    original = inspect.unwrap(getattr(gluon.Block, name))
    classes = [gluon.Block]
    for cls in classes:
        classes += cls.__subclasses__()
    for cls in set(classes):
        if name in vars(cls) and inspect.unwrap(vars(cls)[name]) is original:
            setattr(cls, name, wrap(vars(cls)[name]))


def _noting(collect: Method) -> Method:
    @functools.wraps(collect)
    def collect_and_note(self: Block, *args: object, **keywords: object) -> object:
        found = collect(self, *args, **keywords)
        _sources.setdefault(found, {})[id(self)] = weakref.ref(self)
        return found

    return collect_and_note


def _merging(update: Method) -> Method:
    @functools.wraps(update)
    def update_and_note(self: object, other: object) -> None:
        update(self, other)
        if other in _sources:
            _sources.setdefault(self, {}).update(_sources[other])

    return update_and_note


def _offering(original: Method) -> Method:
    default = inspect.signature(original).parameters["init"].default

    def offer(
        owner: Any,
        init: mx.init.Initializer | str = default,
        ctx: object = None,
        verbose: bool = False,
        force_reinit: bool = False,
        device: object = None,  # Gluon 2's word for ``ctx``
    ) -> object:
        covered = list(dict.fromkeys((owner.collect_params() if GLUON_2 else owner).values()))
        find_nets = functools.partial(_outermost_blocks, owner)
        call = Call(covered, find_nets, init, device or ctx, verbose, force_reinit)
        return gluon._gluon_init_handler(call)

    @functools.wraps(original)
    def initialize(self: object, *args: Any, **keywords: Any) -> None:
        if not offer(self, *args, **keywords):
            original(self, *args, **keywords)

    return initialize


def _outermost_blocks(owner: Any) -> list[Block]:
    """Several for dicts that were merged, or for a slice of a Sequential that is gone by now."""
    if GLUON_2:
        return [owner]
    noted = (reference() for reference in _sources.get(owner, {}).values())
    alive = [block for block in noted if block is not None]
    inner = {id(child) for block in alive for child in block._children.values()}
    return [block for block in alive if id(block) not in inner]
