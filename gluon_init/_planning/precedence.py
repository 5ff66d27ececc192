"""Who wins a parameter: the first rule that reaches it, then its layer, then the default."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Mapping, NamedTuple

import mxnet as mx

from .._initializers.base import resolve
from .._layer_info import LayerInfo
from .._mx import parameters
from . import schemes
from .rules import AUTO, KEEP, Rule
from .slots import Slot


class Suggestion(NamedTuple):
    """A default for one parameter, from someone who has seen the net run."""

    layer: LayerInfo | None  # None where the block's own description serves
    initializer: Any  # or KEEP
    reason: str


class Choice(NamedTuple):
    slot: Slot
    layer: LayerInfo  # as known when the choice was made
    source: str
    given: Any  # the initializer that won, or KEEP; None for a constant
    configured: Any = None  # what ``given`` answered to ``for_layer``, or else ``given``
    rule: Rule | None = None
    reason: str = ""
    has_old_values: bool = False  # which it keeps, for lack of ``force_reinit``

    @property
    def is_filled(self) -> bool:
        return self.configured is not None and not self.has_old_values

    @property
    def waits(self) -> bool:
        """Whether its values depend on fans that a deferred shape still hides."""
        if not (hasattr(self.given, "for_layer") and self.slot.awaited()):
            return False
        std = schemes.std(self.configured, self.slot.known_shape())
        return std is None or not schemes.is_ours(self.given)


def choose(
    slots: list[Slot],
    default: Any,
    rules: list[Rule],
    force_reinit: bool,
    suggestions: Mapping[Any, Suggestion],
) -> list[Choice]:
    chooser = _Chooser(default, rules, suggestions)
    choices = [chooser.choice(slot) for slot in slots]
    if force_reinit:
        return choices
    return [
        choice._replace(has_old_values=True)
        if choice.is_filled and parameters.has_values(choice.slot.parameter)
        else choice
        for choice in choices
    ]


class _Chooser:
    def __init__(
        self, default: Any, rules: list[Rule], suggestions: Mapping[Any, Suggestion]
    ) -> None:
        self._default, self._suggestions = default, suggestions
        self._rules: dict[Slot, list[Rule]] = defaultdict(list)
        for rule in rules:
            for slot in (*rule.named, *rule.enclosed):
                self._rules[slot].append(rule)
        self._choices: dict[Slot, Choice] = {}
        self._sets_weights: dict[Rule, bool] = {}

    def choice(self, slot: Slot) -> Choice:
        if slot not in self._choices:
            self._choices[slot] = self._choose(slot)
        return self._choices[slot]

    def _choose(self, slot: Slot) -> Choice:
        """The order of precedence."""
        suggestion = self._suggestions.get(slot.parameter)
        layer = (suggestion and suggestion.layer) or slot.layer_info()
        if slot.is_constant:
            return Choice(slot, layer, "layer", None)

        overrides_layer = False
        for rule in self._rules[slot]:
            if rule.initializer is AUTO:
                overrides_layer = slot in rule.named
                break
            if rule.initializer is KEEP:
                return Choice(slot, layer, "rule", KEEP, rule=rule)
            if slot in rule.named:
                return _imposed(slot, layer, "rule", rule.initializer)._replace(rule=rule)
            if configured := self._offer(rule.initializer, slot, layer, rule):
                return Choice(slot, layer, "rule", rule.initializer, configured, rule)

        if self._default is KEEP:
            if not self._starts_afresh(slot):
                return Choice(slot, layer, "default", KEEP)
        elif suggestion and suggestion.initializer is KEEP:
            return Choice(slot, layer, "default", KEEP)
        elif suggestion:
            # An alias, such as a highway layer's default, names no values of its own.
            has_alias = isinstance(slot.own_initializer, str)
            is_open = not is_set_on_purpose(slot) or (
                has_alias and _yields_to(slot, suggestion.initializer)
            )
            if overrides_layer or (is_open and not self._partner_is_set(slot)):
                choice = _imposed(slot, layer, "default", suggestion.initializer)
                return choice._replace(reason=suggestion.reason)
        elif configured := self._offer(self._default, slot, layer):
            return Choice(slot, layer, "default", self._default, configured)

        if slot.own_initializer is not None:
            return _imposed(slot, layer, "layer", own_initializer(slot))
        return _imposed(slot, layer, "default", self._last_resort(slot, layer))

    def _offer(
        self, initializer: Any, slot: Slot, layer: LayerInfo, rule: Rule | None = None
    ) -> Any:
        """What a block rule or the default gives a parameter that it does not name, or None."""
        configured = schemes.for_layer(initializer, layer)
        if configured is None:
            return None
        if slot.is_weight:
            return configured if rule or slot.own_initializer is None else None
        if not _yields_to(slot, initializer):
            return None
        if slot.is_bias and self._partner_is_set(slot, rule):
            return None
        if slot.is_bias and not schemes.is_fixed(configured) and self._lost(slot, initializer):
            return None
        return configured

    def _partner_is_set(self, bias: Slot, before: Rule | None = None) -> bool:
        """Whether the other of two summed biases is spoken for, so that this one must add 0."""
        if not bias.is_bias:
            return False
        for partner in bias.partners():
            if is_set_on_purpose(partner):
                return True
            for rule in self._rules[partner]:
                if rule is before or rule.initializer is KEEP or rule.initializer is AUTO:
                    break
                if partner in rule.named:
                    return True
        return False

    def _lost(self, bias: Slot, initializer: Any) -> bool:
        """Whether the initializer would set this bias's weights, but others won them all."""
        weights = [self.choice(weight) for weight in bias.weights()]
        if any(
            weight.given is initializer or _equal(weight.given, initializer) for weight in weights
        ):
            return False
        return any(schemes.for_layer(initializer, weight.layer) for weight in weights)

    def _starts_afresh(self, slot: Slot) -> bool:
        """Whether this is a bias or a norm's parameter in a block that a rule redraws."""
        if slot.is_weight:
            return False
        rules = self._rules[slot]
        if slot.is_bias and slot.uses:
            return any(self.choice(weight).rule in rules for weight in slot.weights())
        return any(map(self._redraws, rules))

    def _redraws(self, rule: Rule) -> bool:
        if rule not in self._sets_weights:
            weights = (slot for slot in rule.enclosed if slot.is_weight)
            self._sets_weights[rule] = any(self.choice(weight).rule is rule for weight in weights)
        return self._sets_weights[rule]

    def _last_resort(self, slot: Slot, layer: LayerInfo) -> Any:
        """For a parameter that has no initializer of its own, and that the default passed over."""
        if slot.is_weight:
            return mx.init.Uniform()  # Gluon's default
        # Gluon hands such a parameter to the default, whatever its name.
        default = self._default
        if default is not KEEP and not slot.partners():
            needs_no_layer = not hasattr(default, "for_layer") or schemes.std(default, None)
            sets_weights = schemes.for_layer(default, LayerInfo("other", "weight"))
            if needs_no_layer and sets_weights and not schemes.for_layer(default, layer):
                return default
        return mx.init.create(slot.convention or "zeros")


def own_initializer(slot: Slot) -> Any:
    return resolve(f"The initializer of '{slot.name}'", slot.own_initializer)


def is_set_on_purpose(slot: Slot) -> bool:
    """Whether its layer asks for particular values, as for a gate or a prior."""
    if slot.has_plain_start:
        return False
    return not ((slot.is_weight or slot.is_bias) and schemes.is_generic(own_initializer(slot)))


def _yields_to(slot: Slot, initializer: Any) -> bool:
    """Whether a parameter that is no weight lets a block rule or the default set it."""
    if slot.has_plain_start:
        return True
    if slot.is_bias and schemes.is_ours(initializer):
        return bool(initializer._takes_bias(slot.name, slot.own_initializer))
    return False


def _imposed(slot: Slot, layer: LayerInfo, source: str, initializer: Any) -> Choice:
    return Choice(slot, layer, source, initializer, configure(initializer, layer))


def configure(initializer: Any, layer: LayerInfo) -> Any:
    """An initializer that is aimed at one parameter fills it, whatever that parameter's role."""
    if not hasattr(initializer, "for_layer"):
        return initializer
    return schemes.for_layer(initializer, layer) or initializer


def _equal(left: Any, right: Any) -> bool:
    return schemes.is_ours(left) and bool(left == right)
