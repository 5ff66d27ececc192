"""Find the name under which a source holds each parameter, or a ``rename`` that would."""

from __future__ import annotations

import re
from collections import defaultdict
from contextlib import suppress
from typing import Callable, Collection, Mapping, NamedTuple, Optional, Sequence, Union

Rename = Union[Mapping[str, str], Callable[[str], Optional[str]], None]

# What PyTorch, and MXNet's symbols, call the parameters of a norm.
_SYNONYMS = {
    "gamma": "weight",
    "beta": "bias",
    "running_mean": "moving_mean",
    "running_var": "moving_var",
}
_HAS_SYNONYM = re.compile(rf"(?<![^._])({'|'.join(_SYNONYMS)})$")
_COUNTED = re.compile(r"([a-z]+)(\d+)_(.+)")  # as in "dense3_weight"
_MOST_LOOK_UPS = 60_000  # in the search for a rename, which bounds the time that an error takes


class Names(NamedTuple):
    """What one parameter is called."""

    structural: Sequence[str]  # as ``save_parameters`` writes them; a shared one has several
    prefixed: str = ""  # as ``export`` writes it in Gluon 1
    classes: Collection[str] = ()  # of the blocks round it, in lower case


def renamed(name: str, rename: Rename) -> str | None:
    if callable(rename):
        found = rename(name)
        if not isinstance(found, (str, type(None))):
            raise TypeError(f"rename gave {found!r} for '{name}'. Return a name in the source.")
        return found
    prefix = _longest_prefix(name, rename or {})
    return name if prefix is None or not rename else rename[prefix] + name[len(prefix) :]


def _longest_prefix(name: str, prefixes: Collection[str]) -> str | None:
    """No prefix ends inside a number, so "layer.1" is none of "layer.10"."""
    fitting = (p for p in prefixes if name.startswith(p))
    whole = (p for p in fitting if not (p[-1:].isdigit() and name[len(p) :][:1].isdigit()))
    return max(whole, key=len, default=None)


class Finder:
    """Looks for the ``covered`` parameters of a net among the ``keys`` of a source."""

    def __init__(self, net: Sequence[Names], covered: Sequence[int], keys: Collection[str]) -> None:
        self._keys = keys
        self._structural = [net[i].structural for i in covered]
        self._prefixed = [net[i].prefixed for i in covered]
        self._renumbered = _renumbered(net, keys)

    def find(self, rename: Rename) -> list[list[str]]:
        """For each parameter, the keys that hold it. A source spells all its names one way."""
        found = self._look_up(self._structural, rename)
        if any(found):
            return found
        with suppress(Exception):  # a function may know only structural names
            is_renamed = any(renamed(name, rename) != name for name in self._prefixed if name)
            own = [n if is_renamed else self._renumbered.get(n, n) for n in self._prefixed]
            # The model zoo's older files leave out the prefix of the net itself.
            inner = [re.sub(r"^[a-z]+\d+_(?=[a-z]+\d+_)", "", name) for name in self._prefixed]
            for names in (own, inner) if len(set(inner)) == len(inner) else (own,):
                if any(other := self._look_up([[n] if n else [] for n in names], rename)):
                    return other
        return found

    def _look_up(self, names: Sequence[Sequence[str]], rename: Rename) -> list[list[str]]:
        targets = {name: renamed(name, rename) or "" for each in names for name in each}
        taken = set(targets.values())
        # A new layer can have the name that an old one had before it was wrapped or moved along.
        vacated = {
            target
            for name, target in targets.items()
            if name != target and (name.endswith(target) or re.search(r"\d\.[^.]+$", target))
        }

        def key_of(name: str) -> str | None:
            target = targets[name]
            is_by_chance = isinstance(rename, Mapping) and _longest_prefix(name, rename) is None
            if is_by_chance and target in vacated:
                return None
            if target in self._keys:
                return target
            synonym = _HAS_SYNONYM.sub(lambda found: _SYNONYMS[found[1]], target)
            return synonym if synonym in self._keys and synonym not in taken else None

        return [list(dict.fromkeys(filter(None, map(key_of, each)))) for each in names]

    def mended(self, rename: Mapping[str, str], fits: Callable[[int, str], bool]) -> dict[str, str]:
        """``rename`` with further prefixes, each the one best way to load more of the source."""

        def loaded(trial: Mapping[str, str]) -> dict[int, str]:
            found = enumerate(self.find(trial))
            return {i: keys[0] for i, keys in found if keys and fits(i, keys[0])}

        best, done, trials = dict(rename), loaded(rename), 0
        most = max(_MOST_LOOK_UPS // len(self._structural), 2)
        for index, (name, *_) in enumerate(self._structural):
            if index in done or trials > most:
                continue
            spellings = filter(None, (name, self._prefixed[index]))
            pairs = {_prefixes(n, key) for n in spellings for key in self._keys if fits(index, key)}
            # By how many arrays they load, and then by how structural they are.
            scores = defaultdict(list)
            for old, new in sorted(filter(None, pairs), key=lambda p: (*map(len, p), p))[:most]:
                trial, trials = {**best, old: new}, trials + 1
                if done.keys() <= (found := loaded(trial)).keys() or not any(best):
                    scores[len(set(found.values())), name.startswith(old)].append((trial, found))
            if scores and max(scores)[0] > len(set(done.values())):
                winners = scores[max(scores)]
                if all(found == winners[0][1] for _, found in winners):
                    best, done = winners[0]
        return best


def _prefixes(name: str, key: str) -> tuple[str, str] | None:
    """What is left of each without the words that both end in, if there are any."""
    for spelling in (name, _HAS_SYNONYM.sub(lambda found: _SYNONYMS[found[1]], name)):
        for start in (0, *(found.end() for found in re.finditer("[._]", name))):
            ending = spelling[start:]
            if ending and f".{key}".endswith((f".{ending}", f"_{ending}")):
                return name[:start], key[: -len(ending)]
    return None


def _renumbered(net: Sequence[Names], keys: Collection[str]) -> dict[str, str]:
    """Gluon counts blocks for each process, so a net's "dense3_" may be its export's "dense0_".

    A kind of block is matched only if both sides have the same ones, built in the net's order.
    """

    def by_kind(names: Collection[str]) -> dict[str, dict[int, set[str]]]:
        kinds: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for found in filter(None, map(_COUNTED.fullmatch, names)):
            kinds[found[1]][int(found[2])].add(found[3])
        return kinds

    classes = {name for names in net for name in names.classes}
    theirs, new_names = by_kind(keys), {}
    for kind, ours in by_kind([names.prefixed for names in net]).items():
        is_gluons = any(name.startswith(kind) for name in classes) and [*ours] == sorted(ours)
        if is_gluons and len(ours) == len(theirs[kind]):
            for (number, endings), old_number in zip(ours.items(), sorted(theirs[kind])):
                new_names.update(
                    {f"{kind}{number}_{e}": f"{kind}{old_number}_{e}" for e in endings}
                )
    return new_names
