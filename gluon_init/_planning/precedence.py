"""Who wins a parameter: the first rule that reaches it, then its layer, then the default."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal, Mapping, NamedTuple, cast

from .._initializers.highway_bias import highway_values
from .._initializers.porting import PyTorch
from .._initializers.registry import resolve
from .._layer_info import LayerInfo
from .._mx import parameters
from .._mx.protocols import Initializer, Parameter
from .._pretrained.initializer import Pretrained
from .._pretrained.loaded import Loaded
from . import schemes
from .param_info import ParamInfo
from .rules import AUTO, KEEP, Directive, InitializerOrKeep, Rule

Source = Literal["rule", "layer", "default"]


class Suggestion(NamedTuple):
    """A default for one parameter, from someone who has seen the net run."""

    layer: LayerInfo | None  # None where the block's own description serves
    initializer: InitializerOrKeep
    reason: str


class Choice(NamedTuple):
    param: ParamInfo
    layer: LayerInfo  # as known when the choice was made
    source: Source
    given: InitializerOrKeep | None  # what won; None for a constant
    configured: Initializer | None = None  # its answer to ``for_layer``, or else itself
    rule: Rule | None = None
    reason: str = ""
    has_old_values: bool = False  # which it keeps, for lack of ``force_reinit``

    @property
    def is_filled(self) -> bool:
        return self.configured is not None and not self.has_old_values

    @property
    def is_loaded(self) -> bool:
        return isinstance(self.configured, Loaded)

    @property
    def waits(self) -> bool:
        """Whether its values depend on fans that a deferred shape still hides."""
        if not (hasattr(self.given, "for_layer") and self.param.awaited()):
            return False
        std = schemes.std(self.configured, self.param.known_shape())
        return std is None or not schemes.is_ours(self.given)


def choose(
    params: list[ParamInfo],
    default: InitializerOrKeep,
    rules: list[Rule],
    force_reinit: bool,
    suggestions: Mapping[Parameter, Suggestion],
) -> list[Choice]:
    chooser = _Chooser(params, default, rules, suggestions)
    choices = [chooser.choice(param) for param in params]
    if force_reinit:
        return choices
    return [
        choice._replace(has_old_values=True)
        if choice.is_filled and parameters.has_values(choice.param.parameter)
        else choice
        for choice in choices
    ]


class _Chooser:
    def __init__(
        self,
        params: list[ParamInfo],
        default: InitializerOrKeep,
        rules: list[Rule],
        suggestions: Mapping[Parameter, Suggestion],
    ) -> None:
        self._params, self._default, self._suggestions = params, default, suggestions
        self._rules: dict[ParamInfo, list[Rule]] = defaultdict(list)
        for rule in rules:
            for param in (*rule.named, *rule.enclosed):
                self._rules[param].append(rule)
        self._choices: dict[ParamInfo, Choice] = {}
        self._sets_weights: dict[Rule, bool] = {}
        self._highway_biases: dict[Rule | None, set[ParamInfo]] = {}

    def choice(self, param: ParamInfo) -> Choice:
        if param not in self._choices:
            self._choices[param] = self._choose(param)
        return self._choices[param]

    def _choose(self, param: ParamInfo) -> Choice:
        """The order of precedence."""
        suggestion = self._suggestions.get(param.parameter)
        layer = (suggestion and suggestion.layer) or param.layer_info()
        if loading := self._pretrained(param, layer):
            return loading
        if param.is_constant:
            return Choice(param, layer, "layer", None)

        overrides_layer = False
        for rule in self._rules[param]:
            if rule.initializer is AUTO:
                overrides_layer = param in rule.named
                break
            if rule.initializer is KEEP:
                return Choice(param, layer, "rule", KEEP, rule=rule)
            if param in rule.named:
                return _imposed(param, layer, "rule", rule.initializer)._replace(rule=rule)
            if configured := self._offer(rule.initializer, param, layer, rule):
                return Choice(param, layer, "rule", rule.initializer, configured, rule)

        if self._default is KEEP:
            if not self._starts_afresh(param, self._rules[param]):
                return Choice(param, layer, "default", KEEP)
        elif suggestion:
            if suggestion.initializer is KEEP:
                return Choice(param, layer, "default", KEEP)
            # An alias, such as a highway layer's default, names no values of its own.
            has_alias = isinstance(param.own_initializer, str)
            is_open = not is_set_on_purpose(param) or (
                has_alias and _yields_to(param, suggestion.initializer)
            )
            if overrides_layer or (is_open and not self._partner_is_set(param)):
                choice = _imposed(param, layer, "default", suggestion.initializer)
                return choice._replace(reason=suggestion.reason)
        elif configured := self._offer(self._default, param, layer):
            return Choice(param, layer, "default", self._default, configured)

        if param.own_initializer is not None:
            return _imposed(param, layer, "layer", own_initializer(param))
        return _imposed(param, layer, "default", self._last_resort(param, layer))

    def _pretrained(self, param: ParamInfo, layer: LayerInfo) -> Choice | None:
        """It takes any parameter that the rules before it leave, and no part of their blocks."""
        rules = self._rules[param]
        offers = [*((rule, rule.initializer) for rule in rules), (None, self._default)]
        for place, (rule, given) in enumerate(offers):
            if isinstance(given, Pretrained):
                if self._is_taken(param, layer, rules[:place], rule):
                    return None
                return Choice(param, layer, "rule" if rule else "default", given, given, rule)
            if isinstance(given, Directive) or (rule and param in rule.named):
                return None
        return None

    def _is_taken(
        self, param: ParamInfo, layer: LayerInfo, earlier: list[Rule], rule: Rule | None
    ) -> bool:
        """Whether an earlier rule sets it, or redraws its block and this rule does not name it."""
        if any(self._offer(cast(Initializer, r.initializer), param, layer, r) for r in earlier):
            return True
        return not (rule and param in rule.named) and self._starts_afresh(param, earlier)

    def _offer(
        self, initializer: Initializer, param: ParamInfo, layer: LayerInfo, rule: Rule | None = None
    ) -> Initializer | None:
        """What a block rule or the default gives a parameter that it does not name, or None."""
        configured = schemes.for_layer(initializer, layer)
        if configured is None:
            return None
        if param.is_weight:
            return configured if rule or param.own_initializer is None else None
        if not param.is_bias:
            return configured if param.has_plain_start else None
        if highway_values(configured) and not self._is_highway_bias(param, rule):
            return None
        overrides_layer = rule is not None and _is_aimed_at(param, initializer)
        if not (overrides_layer or _yields_to(param, initializer)):
            return None
        if self._partner_is_set(param, rule, overrides_layer):
            return None
        if overrides_layer or schemes.is_fixed(configured):
            return configured
        return None if self._lost(param, initializer) else configured

    def _is_highway_bias(self, bias: ParamInfo, rule: Rule | None) -> bool:
        if rule not in self._highway_biases:
            self._highway_biases[rule] = _highway_biases(rule.enclosed if rule else self._params)
        return bias in self._highway_biases[rule]

    def _partner_is_set(
        self, bias: ParamInfo, before: Rule | None = None, overrides_layer: bool = False
    ) -> bool:
        """Whether the other of two summed biases is spoken for, so that this one must add 0."""
        if not bias.is_bias:
            return False
        for partner in bias.partners():
            if is_set_on_purpose(partner) and not overrides_layer:
                return True
            for rule in self._rules[partner]:
                if rule is before or rule.initializer is KEEP or rule.initializer is AUTO:
                    break
                if partner in rule.named:
                    return True
        return False

    def _lost(self, bias: ParamInfo, initializer: Initializer) -> bool:
        """Whether the initializer would set this bias's weights, but others won them all."""
        weights = [self.choice(weight) for weight in bias.weights()]
        if isinstance(initializer, PyTorch):
            # There a bias outlives a redraw of its weight. But a layer that was built to start
            # with fixed weights, such as a deformable convolution's offsets, wants no noise.
            return any(w.source == "layer" and is_set_on_purpose(w.param) for w in weights)
        if any(
            weight.given is initializer or _equal(weight.given, initializer) for weight in weights
        ):
            return False
        return any(schemes.for_layer(initializer, weight.layer) for weight in weights)

    def _starts_afresh(self, param: ParamInfo, rules: list[Rule]) -> bool:
        """Whether this is a bias or a norm's parameter in a block that one of these redraws."""
        if param.is_weight:
            return False
        if param.is_bias and param.uses:
            return any(self.choice(weight).rule in rules for weight in param.weights())
        return any(map(self._redraws, rules))

    def _redraws(self, rule: Rule) -> bool:
        if rule not in self._sets_weights:
            weights = (param for param in rule.enclosed if param.is_weight)
            self._sets_weights[rule] = any(self.choice(weight).rule is rule for weight in weights)
        return self._sets_weights[rule]

    def _last_resort(self, param: ParamInfo, layer: LayerInfo) -> Initializer:
        """For a parameter that has no initializer of its own, and that the default passed over."""
        if param.is_weight:
            return resolve("default", "uniform")  # Gluon's default
        # Gluon hands such a parameter to the default, whatever its name.
        default = self._default
        if default is not KEEP and not param.partners():
            needs_no_layer = not hasattr(default, "for_layer") or schemes.std(default, None)
            sets_weights = schemes.for_layer(default, LayerInfo("other", "weight"))
            if needs_no_layer and sets_weights and not schemes.for_layer(default, layer):
                return default
        return resolve("convention", param.convention or "zeros")


def own_initializer(param: ParamInfo) -> Initializer:
    return resolve(f"The initializer of '{param.name}'", param.own_initializer)


def is_set_on_purpose(param: ParamInfo) -> bool:
    """Whether its layer asks for particular values, as for a gate or a prior."""
    if param.has_plain_start:
        return False
    return not ((param.is_weight or param.is_bias) and schemes.is_generic(own_initializer(param)))


def _yields_to(param: ParamInfo, initializer: Initializer) -> bool:
    """Whether a parameter that is no weight lets a block rule or the default set it."""
    if param.has_plain_start:
        return True
    if param.is_bias and schemes.is_ours(initializer):
        return bool(initializer._takes_bias(param.own_initializer))
    return False


def _is_aimed_at(bias: ParamInfo, initializer: Initializer) -> bool:
    """Whether a block rule exists to set this bias, and does not merely draw it with the weight."""
    if schemes.is_for_gates(initializer):
        return True
    layers = [weight.layer_info() for weight in bias.weights()]
    return bool(layers) and not any(schemes.for_layer(initializer, layer) for layer in layers)


def _highway_biases(params: list[ParamInfo]) -> set[ParamInfo]:
    """Those of these that a highway bias is for, as far as the layers show without a batch."""
    biases = [param for param in params if param.is_bias and not param.is_constant]
    declared = set(filter(has_own_highway_bias, biases))
    lengths = {bias.shape() for bias in declared}
    shaped = {
        bias
        for bias in biases
        if doubles_its_inputs(bias) or (bias.awaited() and bias.shape() in lengths)
    }
    if declared:
        return declared | {bias for bias in shaped if bias.has_plain_start}
    return {bias for bias in biases if bias.has_plain_start} or shaped or set(biases)


def has_own_highway_bias(bias: ParamInfo) -> bool:
    return not bias.has_plain_start and highway_values(own_initializer(bias)) is not None


def doubles_its_inputs(bias: ParamInfo) -> bool:
    """A highway layer has one transform and one gate for each input."""
    layer = bias.layer_info()
    shapes = [weight.known_shape() for weight in bias.weights()]
    return any(s and s[layer.out_axis] == 2 * s[layer.in_axis] * layer.groups for s in shapes)


def _imposed(
    param: ParamInfo, layer: LayerInfo, source: Source, initializer: Initializer
) -> Choice:
    return Choice(param, layer, source, initializer, configure(initializer, layer))


def configure(initializer: Initializer, layer: LayerInfo) -> Initializer:
    """An initializer that is aimed at one parameter fills it, whatever that parameter's role."""
    if not hasattr(initializer, "for_layer"):
        return initializer
    return schemes.for_layer(initializer, layer) or initializer


def _equal(left: object, right: object) -> bool:
    return schemes.is_ours(left) and bool(left == right)
