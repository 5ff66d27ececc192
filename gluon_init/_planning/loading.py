"""Give each parameter that ``Pretrained`` won its array, or raise one error for all that misfit."""

from __future__ import annotations

import copy
import difflib
from typing import Callable, Iterator, Mapping, TypeVar

import numpy as np

from .. import _undo
from .._mx import GLUON_2, parameters
from .._mx.protocols import Block
from .._pretrained import sources
from .._pretrained.initializer import Pretrained
from .._pretrained.loaded import Loaded
from .._pretrained.names import Finder, Names, renamed
from . import filler, inventory, precedence
from .param_info import ParamInfo
from .precedence import Choice
from .rules import KEEP, Rules, as_dict, parse

T = TypeVar("T")

_FEW_RULES = 8


def bind(choices: list[Choice], net: list[ParamInfo], force_reinit: bool) -> list[Choice]:
    """The same choices, in which each ``Pretrained`` has become one ``Loaded``."""
    loaded = _found(choices, net)

    def bound(choice: Choice) -> Choice:
        if one := loaded.get(choice.param):
            return choice._replace(given=one, configured=one)
        if isinstance(choice.given, Pretrained) and choice.param.is_constant:
            return choice._replace(given=None, configured=None, has_old_values=False)
        is_kept = choice.given is KEEP or not force_reinit
        if is_kept and (one := filler.waiting_load(choice.param.parameter)):
            one._check(choice.param.name, choice.param.known_shape(), choice.param.parameter.dtype)
            one = one.twin()  # if this call fails, the earlier one must still hold its values
            return Choice(choice.param, choice.layer, choice.source, one, one, choice.rule)
        return choice

    return [*map(bound, choices)]


def with_constants(net: Block, rules: Rules | None, job: Callable[[], T]) -> T:
    """Run a job while the constants that the rules are to load have those values."""
    if not any(isinstance(given, Pretrained) for given in as_dict(rules).values()):
        return job()
    params = inventory.read(net)
    blank = {p for p in params if p.is_constant and not parameters.has_values(p.parameter)}
    if not blank:
        return job()
    choices = precedence.choose(params, KEEP, parse(rules, params, takes_auto=True), True, {})
    loads = [c for c in bind(choices, params, True) if c.is_loaded and c.param in blank]

    def filled() -> T:
        filler.fill(loads, KEEP, None, None)
        return job()

    return _undo.always_undone(filled, filler.snapshot(loads, None))


def _found(choices: list[Choice], net: list[ParamInfo]) -> dict[ParamInfo, Loaded]:
    groups: dict[tuple[int, object], list[Choice]] = {}
    for choice in choices:
        if isinstance(choice.given, Pretrained) and choice.is_filled:
            groups.setdefault((id(choice.given), choice.rule), []).append(choice)
    opened: dict[object, sources.Arrays] = {}  # rules that share a file read it once
    loads: list[_Load] = []
    for group in groups.values():
        pretrained = group[0].given
        assert isinstance(pretrained, Pretrained)
        handle = pretrained.source if isinstance(pretrained.source, str) else id(pretrained.source)
        if handle not in opened:
            opened[handle] = sources.read(pretrained.source)
        loads.append(_Load(pretrained, opened[handle], [choice.param for choice in group], net))
    _refuse_half_layers(choices)
    if errors := [load.error() for load in loads if load.faults or load.doubts]:
        raise ValueError("\n\n".join(errors))

    used = {(id(load.source), key) for load in loads for key in load.used}
    unused = tuple(key for one in opened.values() for key in one if (id(one), key) not in used)
    loaded = {param: one for load in loads for param, one in load.loaded.items()}
    for one in loaded.values():
        one.unused = unused
    return loaded


def _refuse_half_layers(choices: list[Choice]) -> None:
    """A left-over ``initialize`` gives values to biases, but not yet to deferred weights."""
    covered = [c for c in choices if isinstance(c.given, Pretrained) and not c.param.is_constant]
    filled = {choice.param for choice in covered if choice.is_filled}
    for param in (choice.param for choice in covered if choice.has_old_values):
        if param.is_bias and filled.intersection(param.weights()):
            raise ValueError(
                f"'{param.name}' has values already, so Pretrained would load only half of its "
                "layer. Remove the earlier call of initialize, or pass force_reinit=True."
            )


class _Load:
    """What one ``Pretrained`` finds for the parameters that it covers."""

    def __init__(
        self,
        given: Pretrained,
        source: sources.Arrays,
        params: list[ParamInfo],
        net: list[ParamInfo],
    ) -> None:
        self.source, self._given, self._params, self._net = source, given, params, net
        places = {param: index for index, param in enumerate(net)}
        self._finder = Finder([*map(_names, net)], [places[param] for param in params], source)
        self.used: set[str] = set()
        self.loaded: dict[ParamInfo, Loaded] = {}
        self.faults: dict[ParamInfo, str] = {}  # in words that follow the parameter's name
        self.doubts: list[str] = []  # about ``rows`` and ``channels``
        for param, keys in zip(params, self._finder.find(given.rename)):
            if keys:
                self._take(param, keys)
            elif not param.is_constant:
                self.faults[param] = f"is {param.shape() or 'deferred'}, but {self._lack(param)}"
        if given.rows:
            self._aim_rows(given.rows)
        if given.channels:
            self._aim_channels(given.channels)
        for param, one in self.loaded.items():
            if misfit := one.misfit(param.shape(), param.parameter.dtype):
                self.faults[param] = misfit

    def _take(self, param: ParamInfo, keys: list[str]) -> None:
        values, *others = (sources.to_numpy(key, self.source[key]) for key in keys)
        if not all(np.array_equal(values, other) for other in others):
            self.faults[param] = f"is shared, but the source's {keys} differ"
        if param.shape() == (1,):  # Gluon 1's spelling of a scalar
            values = np.atleast_1d(values)
        if not (isinstance(self._given.source, str) or parameters.known_shape(param.parameter)):
            values = values.copy()  # their owner may change them before the first forward pass
        self.loaded[param] = Loaded(keys[0], values, param.layer_info().in_axis, self._given)
        self.used.update(keys)

    def _lack(self, param: ParamInfo) -> str:
        wanted = renamed(param.name, self._given.rename)
        if wanted in self.source:
            return (
                f"a renamed layer takes the source's '{wanted}' (to load it here too, add "
                f"{param.name!r}: {param.name!r} to rename)"
            )
        return f"{'it' if wanted in (None, param.name) else repr(wanted)} is not in the source"

    def _aim_rows(self, rows: list[int]) -> None:
        old = {p: len(one.values) for p, one in self.loaded.items() if one.values.ndim}
        new = {param: (param.shape() or [None])[0] for param in old}
        aimed = [param for param in old if new[param] in (None, len(rows))]
        if resized := {old[param] for param in aimed if new[param] not in (None, old[param])}:
            aimed = [param for param in aimed if old[param] in resized]
        is_clear = resized or len(aimed) == len(old) or len({*map(_block_of, aimed)}) == 1
        self._check_aim("rows", f"{len(rows)} rows", aimed, bool(is_clear))
        for param in aimed:
            self.loaded[param].rows = rows

    def _aim_channels(self, channels: list[int]) -> None:
        def has_such_inputs(param: ParamInfo, one: Loaded) -> bool:
            layer, inputs = param.layer_info(), one.values.shape[one.in_axis : one.in_axis + 1]
            is_plain = param.is_weight and layer.kind != "embedding" and layer.groups == 1
            return is_plain and one.values.ndim > 1 and inputs == (len(channels),)

        aimed = [param for param, one in self.loaded.items() if has_such_inputs(param, one)]
        what = f"{len(channels)} input channels in the source, and no groups"
        self._check_aim("channels", what, aimed, len(aimed) == 1)
        for param in aimed:
            self.loaded[param].channels = channels

    def _check_aim(self, option: str, what: str, aimed: list[ParamInfo], is_clear: bool) -> None:
        layers = list(dict.fromkeys(map(_block_of, aimed)))
        if not layers:
            self.doubts.append(f"{option}= fits nothing: no layer that it has found has {what}.")
        elif not is_clear:
            self.doubts.append(
                f"{option}= could mean any of the layers {layers}. Give it to one layer, in a "
                f"rule such as {{{layers[0]!r}: {self._given!r}}}."
            )
            aimed.clear()

    def error(self) -> str:
        count = f"{len(self.faults)} of its {len(self._params)} " if self.faults else "its "
        lines = [f"{self._given!r} cannot load {count}parameters:"]
        lines += [f"  '{p.name}' {self.faults[p]}." for p in self._params if p in self.faults]
        lines += self.doubts
        mended = self._mended()
        if mended is not self:
            lines.append(f"Other names in the source fit. Pass rename={mended._given.rename}")
        return "\n".join([*lines, *mended._advice()])

    def _mended(self) -> _Load:
        """The same with a better ``rename``, if one is found."""
        given = copy.copy(self._given)
        if not self.faults or callable(given.rename):
            return self
        given.rename = self._finder.mended(given.rename or {}, self._fits)
        is_same = given.rename == (self._given.rename or {})
        return self if is_same else _Load(given, self.source, self._params, self._net)

    def _advice(self) -> Iterator[str]:
        faults = [param for param in self._params if param in self.faults]
        missing = [param.name for param in faults if param not in self.loaded]
        if missing and (spare := self.source.keys() - self.used):
            wanted = renamed(missing[0], self._given.rename) or missing[0]
            nearest = difflib.get_close_matches(wanted, spare, cutoff=0)
            yield f"Of the source's unused names, {nearest} are nearest to '{wanted}'."
        rules, kept = _fresh_starts(faults), len(self._params) - len(faults)
        if not kept or len(rules) > max(kept, _FEW_RULES):  # hardly a matter of new layers
            if missing:
                yield "For other names, pass rename= a function from the net's to the source's."
        elif rules:
            yield "If these layers are new, start them by rules, ahead of any that you have:"
            yield f"    gluon_init.initialize(net, {self._given!r}, rules={rules})"

    def _fits(self, index: int, key: str) -> bool:
        param, value = self._params[index], self.source[key]
        if (one := self.loaded.get(param)) and one.key == key:
            return param not in self.faults
        shape = value.shape if hasattr(value, "shape") else np.shape(value)
        like = Loaded(key, np.broadcast_to(0, [max(size, 0) for size in shape or ()]))
        return like.fits(param.shape())


def _names(param: ParamInfo) -> Names:
    prefixed = "" if GLUON_2 or "_" not in param.parameter.name else param.parameter.name
    return Names(param.names, prefixed, {cls.__name__.lower() for cls in param.block_types})


def _block_of(param: ParamInfo) -> str:
    return param.name.rpartition(".")[0]


def _fresh_starts(params: list[ParamInfo]) -> Mapping[str, str]:
    """Rules for the layers of these parameters. A rule for a whole block needs a weight in it."""
    rules = {}
    for param in (param for param in params if not param.is_constant):
        if param.uses and param.layer_info().kind != "other" and _block_of(param):
            rules[_block_of(param)] = "fanin"
        else:
            for each in (*param.weights(), param):
                own = each.own_initializer
                rules[each.name] = own if isinstance(own, str) else each.convention or "fanin"
    return rules
