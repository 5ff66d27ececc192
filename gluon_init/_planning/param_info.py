"""Each parameter of a net once, with the layers that use it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from .._layer_info import BIAS_ROLES, WEIGHT_ROLES, Geometry, LayerInfo, LayerKind, LayerRole
from .._mx import parameters
from .._mx.protocols import Initializer, Parameter, Shape


@dataclass(eq=False)
class ParamInfo:
    """A parameter. A shared one has several names and several uses."""

    parameter: Parameter
    numpy_mode: bool
    own_initializer: Initializer | str | None
    # The alias of the constant at which MXNet starts a parameter of this name, if any.
    convention: str | None
    is_constant: bool
    recorded_shape: Shape | None = None
    names: list[str] = field(default_factory=list)
    block_types: set[type] = field(default_factory=set)
    uses: list[Use] = field(default_factory=list)
    role: LayerRole = "other"
    kind: LayerKind = "other"
    note: str = ""
    is_flat: bool = False  # all the weights and biases of a fused recurrent layer, on MXNet 2

    def __getstate__(self) -> dict[str, object]:
        # A deferred layer holds this, and may be pickled although the blocks around it cannot.
        return {**vars(self), "block_types": set()}

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def is_weight(self) -> bool:
        return self.role in WEIGHT_ROLES

    @property
    def is_bias(self) -> bool:
        return self.role in BIAS_ROLES

    @property
    def has_plain_start(self) -> bool:
        """Whether its layer asks for no more than Gluon's default, such as "zeros" for a bias."""
        own = self.own_initializer
        # MXNet 2 also spells the defaults "zero" and "one".
        return own is None or (
            isinstance(own, str) and self.convention in (own.lower(), f"{own.lower()}s")
        )

    def shape(self) -> tuple[int | None, ...] | None:
        """A size is None while it is deferred."""
        shape = self._stored_shape()
        return None if shape is None else tuple(size if size > 0 else None for size in shape)

    def known_shape(self) -> Shape | None:
        shape = self._stored_shape()
        return None if shape is None or min(shape, default=1) <= 0 else shape

    def _stored_shape(self) -> Shape | None:
        shape = parameters.shape_of(self.parameter)
        return self.recorded_shape if shape is None else shape

    def weights(self) -> list[ParamInfo]:
        """The weights of every layer that uses this parameter."""
        return [weight for use in self.uses for weight in use.terms.weights]

    def partners(self) -> list[ParamInfo]:
        """The other biases that are added to the same pre-activation as this bias."""
        return [bias for use in self.uses for bias in use.terms.biases if bias is not self]

    def awaited(self) -> list[ParamInfo]:
        """The weights whose deferred shapes hide this parameter's fans."""
        return [weight for weight in self.weights() if weight.known_shape() is None]

    def layer_info(self) -> LayerInfo:
        """What is known by now. Of the layers that share it, the one with the most terms."""
        if not self.uses:
            return LayerInfo(self.kind, self.role)
        infos = [use.layer_info(self.role) for use in self.uses]
        return max(infos, key=lambda info: info.inputs + info.biases if info.inputs else 0)


class Terms(NamedTuple):
    """The weights and biases whose terms are summed into one pre-activation."""

    geometry: Geometry
    weights: list[ParamInfo]
    biases: list[ParamInfo]


class Use(NamedTuple):
    terms: Terms
    weight: ParamInfo  # the parameter itself, or the weight that a bias goes with

    def layer_info(self, role: LayerRole) -> LayerInfo:
        geometry, weights, biases = self.terms
        shapes = {weight: weight.known_shape() or () for weight in weights}
        fans = {weight: geometry.fans(shape) for weight, shape in shapes.items() if len(shape) > 1}
        inputs = sum(fan_in for fan_in, _ in fans.values()) if len(fans) == len(shapes) else None
        return geometry.layer_info(role, fans.get(self.weight), inputs, len(biases))
