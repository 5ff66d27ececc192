"""What is wrong with a net's start. The limits come from the benchmark's tuning nets.

A start fails in one of four ways: units cannot be told apart, the output is far too large, the
net scrambles its input, or the signal does not arrive. Dead and saturated units are not faults in
themselves, but they name the cause of the last two.
"""

from __future__ import annotations

import math
from typing import Callable, Iterable, NamedTuple

from .._graph.description import Description
from .._mx import parameters
from .checkpoints import Checkpoints
from .measuring import Measured
from .spread import Spread

# The first loss, above that of a uniform guess. Beyond this no learning rate recovers.
HOPELESS_LOSS = 5e3
# The same for a net whose features should be of ordinary size, so that the excess is an accident.
EXCESSIVE_LOSS = 50
# A mean square or a signal variance beyond this factor from 1 is not of ordinary size.
ORDINARY = 30
# How many times more the output responds to noise than to an equally large change of the input.
CHAOS = 150
CHAOS_WITH_SKIPS = 5e3  # the skips still carry an orderly signal
CHAOS_IF_SATURATED = 5
# The share of units, or of the attention, from which they count as stuck.
STUCK_SHARE = 0.7
# The signal variance at the last layer. Under this, even Adam's steps cannot rebuild it.
LOST_SIGNAL = 1e-11
# The signal's share of the features. Under this, all the samples look alike.
LOST_SHARE = 1e-6
# The share of the stream's variance that lies across positions, under which they look alike.
LOST_POSITIONS = 0.02
# The share of a recurrent layer's signal that is left in the steps that are read.
FORGOTTEN = 3e-3
# In a long ReLU stack, this share of dead units shows that the samples are closing in.
DYING_SHARE, DYING_DEPTH = 0.4, 25
_SAMPLES_TO_COUNT_DEAD = 32

# These only choose which layer a message names.
FAINT, LOUD = 3e-5, 5e4


class Fault(NamedTuple):
    kind: str
    at: Measured
    figure: str
    # The first layer to redraw, with all that follows it. None means the whole net.
    since: Measured | None = None
    # Parameters to redraw even if their layer's own initializer chose their values.
    insisted: tuple[object, ...] = ()
    is_isolated: bool = False  # nothing but those needs redrawing


def first(layers: Iterable[Measured], test: Callable[[Measured], object]) -> Measured | None:
    return next(filter(test, layers), None)


class Judge:
    def __init__(self, net: Description, layers: list[Measured], found: Checkpoints) -> None:
        self._net, self._found = net, found
        self._layers = [m for m in layers if math.isfinite(m.record.variance)]
        self._overflowed = len(self._layers) < len(layers)
        # The layers that the signal cannot go round.
        self._trunk = [m for m in self._layers if m.layer not in net.bypassed] or self._layers
        self._heads = [m for m in self._layers if m.layer in net.heads]

    def fault(self) -> Fault | None:
        """Causes come before their effects: equal units, say, also lose the signal."""
        if not self._layers:
            return None
        checks = (self._symmetric, self._too_large, self._chaotic, self._attention_stuck)
        for check in (*checks, self._signal_lost, self._positions_alike, self._dying, self._stuck):
            if fault := check():
                return fault
        return None

    def cautions(self) -> list[str]:
        """Starts that train, but only with some care."""
        found = []
        if (loss := max(self._found.first_loss.values(), default=0)) > EXCESSIVE_LOSS:
            found.append(f"The first loss will be about {loss:.0f}, so use a small learning rate.")
        signals = [features.signal for _, features in self._features()]
        if self._net.depth > 2 and min(signals, default=1) < FAINT:
            found.append(
                f"The signal ends faint, at a variance of {min(signals):.2g}. Adam can rebuild "
                "it, but plain SGD may not."
            )
        return found

    def _spread(self, measured: Measured) -> Spread:
        return self._found.spreads[measured.value]

    def _features(self) -> list[tuple[Measured, Spread]]:
        """What each head reads, since a small or zero head learns its way out; else the outputs."""
        net, spreads = self._net, self._found.spreads
        heads = [m for m in self._heads if not m.layer.is_recurrent]
        found = [(m, spreads[m.layer.input]) for m in heads]
        after_head = net.flow.descendants([m.value for m in heads])
        after_quiet_head = net.flow.descendants(
            [m.value for m in heads if self._spread(m).signal < FAINT]
        )
        for value in (net.reached & net.flow.data).intersection(net.outputs):
            # What follows a sound head may still turn its result into a constant.
            is_lost_late = value not in after_quiet_head and spreads[value].is_rounding_noise
            if value not in after_head or is_lost_late:
                found.append((self._layers[-1], spreads[value]))
        return found

    def _symmetric(self) -> Fault | None:
        # Equal gradients show equal outgoing weights, unless there is no gradient at all.
        equal = [
            measured
            for measured, following in zip(self._layers, self._layers[1:])
            if measured.inseparable
            and not self._is_frozen(measured)
            and (measured.record.gradient or following.twins or measured.is_zero)
        ]
        at = first(equal, lambda m: m.layer not in self._net.bypassed or not m.is_zero)
        if not at:
            return None
        figure = (
            f"{at.inseparable} units of '{at.name}' have the same incoming and outgoing weights "
            "as another, so gradient descent cannot tell them apart."
        )
        return Fault("symmetric", at, figure, at, tuple(w for m in equal for w in m.layer.weights))

    def _stuck(self) -> Fault | None:
        """Two zeros in a row, as in an adapter: each one's gradient is a multiple of the other."""
        stuck = [
            m
            for m in self._layers
            if m.is_zero and m.record.gradient == 0 and m.value in self._net.reached
            if not self._spread(m).mean_square and not self._is_frozen(m)
        ]
        weights = [weight for measured in stuck for weight in measured.layer.weights]
        for pair in self._net.added_products:
            if not any(parameters.is_frozen(p) or parameters.values(p).any() for p in pair):
                stuck += [m for m in self._layers if pair[1] in m.layer.weights]
                weights.append(pair[1])
        if not stuck:
            return None
        figure = (
            f"In '{stuck[0].name}' a factor is 0, and so is what multiplies it, so that neither "
            "can ever get a gradient."
        )
        return Fault("symmetric", stuck[0], figure, insisted=tuple(weights), is_isolated=True)

    def _is_frozen(self, measured: Measured) -> bool:
        is_cut_off = measured.value in self._net.cut_off
        return is_cut_off or all(map(parameters.is_frozen, measured.layer.weights))

    def _too_large(self) -> Fault | None:
        for head in self._heads:
            loss, features = (
                self._found.first_loss[head.layer],
                self._found.spreads[head.layer.input],
            )
            figure = f"On any labels, the first loss will be about {loss:.3g}."
            if loss > EXCESSIVE_LOSS and features.mean_square < ORDINARY:
                return Fault("exploding", head, f"'{head.name}' is far too large. {figure}", head)
            if loss > (EXCESSIVE_LOSS if self._net.has_stored_statistics else HOPELESS_LOSS):
                return self._explosion(f" {figure}")
        sizes = [
            self._found.spreads[v].mean_square for v in self._net.outputs if v in self._net.reached
        ]
        if self._overflowed or any(size > HOPELESS_LOSS**2 for size in sizes):
            return self._explosion("")
        return None

    def _explosion(self, consequence: str) -> Fault:
        last = self._layers[-1]
        at = first(self._layers, lambda m: m.record.variance > LOUD) or last
        figure = f"The variance of the net input is {at.record.variance:.3g} at '{at.name}'"
        later = "" if at is last else f" and {last.record.variance:.3g} at '{last.name}'"
        since = self._start_of_drift(self._layers, at, lambda spread: spread.mean_square)
        return Fault("exploding", at, f"{figure}{later}.{consequence}", since)

    def _start_of_drift(
        self, layers: list[Measured], at: Measured, excess: Callable[[Spread], float]
    ) -> Measured | None:
        """Go back to the layer that begins the growth of ``excess``. None if all take part."""
        index = layers.index(at)
        while index and not layers[index - 1].layer.norm:
            here, before = (excess(self._spread(layers[i])) for i in (index, index - 1))
            is_jump = here > before * ORDINARY**2
            if is_jump and before < ORDINARY**2:
                return layers[index]
            if before < ORDINARY and layers[index - 1].layer not in self._net.bypassed:
                return None if self._is_gradual(layers, index, excess) else layers[index]
            index -= 1
        return None

    def _is_gradual(
        self, layers: list[Measured], index: int, excess: Callable[[Spread], float]
    ) -> bool:
        """Whether the layers before this one already lead the way."""
        return index < 2 or excess(self._spread(layers[index - 1])) > math.sqrt(ORDINARY)

    def _chaotic(self) -> Fault | None:
        if any(features.signal < LOST_SIGNAL for _, features in self._features()):
            return None
        # Philipp and Carbonell's nonlinearity coefficient, which is about 1 for a linear net.
        entry = first(self._trunk, lambda m: m.sensitivity)
        chaos = entry.sensitivity if entry else 0
        effect = f"A small change of the input is magnified {chaos:.3g}-fold against the signal"
        saturated = first(self._trunk, lambda m: (m.record.saturated or 0) > STUCK_SHARE)
        if saturated and chaos > CHAOS_IF_SATURATED:
            return Fault("saturated", saturated, f"{_saturation(saturated)} {effect}.", saturated)
        has_skips = len(self._trunk) < len(self._layers) and bool(self._net.branches)
        if chaos <= (CHAOS_WITH_SKIPS if has_skips else CHAOS):
            return None
        at = first(self._trunk[::-1], lambda m: (m.record.gradient or 0) > CHAOS) or self._trunk[0]
        figure = f"On its way back the gradient grows out of proportion. {effect}."
        return Fault("exploding", at, figure)

    def _attention_stuck(self) -> Fault | None:
        peaks = self._found.attention_peaks
        mean = sum(peaks.values()) / max(len(peaks), 1)
        if mean <= STUCK_SHARE:
            return None
        at = first(self._layers[::-1], lambda m: m.value < min(peaks)) or self._layers[0]
        figure = (
            f"From '{at.name}' on, attention puts {mean:.0%} of its weight on a single position, "
            "where the softmax passes almost no gradient."
        )
        return Fault("saturated", at, figure)

    def _signal_lost(self) -> Fault | None:
        # In a net of two layers, each regrows the other from however little.
        is_shallow = self._net.depth <= 2 and not any(m.layer.is_recurrent for m in self._layers)
        for head, features in self._features():
            is_faint = features.signal < LOST_SIGNAL and not is_shallow
            if is_faint or features.signal <= LOST_SHARE * features.mean_square:
                before = self._net.flow.ancestors(head.value)
                path = [m for m in self._trunk if m.value in before] or [head]
                return self._cause_of_loss(path, features)
            if forgetful := first(self._trunk, lambda m: self._forgets(m, head, features)):
                figure = (
                    f"'{forgetful.name}' forgets: the steps that are read keep only "
                    f"{features.signal / self._spread(forgetful).signal:.2g} of its signal."
                )
                return Fault("vanishing", forgetful, figure, forgetful)
        return None

    def _forgets(self, measured: Measured, head: Measured, features: Spread) -> bool:
        later = [m for m in self._trunk if measured.value < m.value < head.value]
        is_read_directly = measured.layer.is_fused_rnn and measured.value < head.value and not later
        return is_read_directly and features.signal < FORGOTTEN * self._spread(measured).signal

    def _cause_of_loss(self, path: list[Measured], features: Spread) -> Fault:
        hidden = [
            m for m in path if m.layer not in self._net.heads and self._spread(m).signal > FAINT
        ]
        if at := first(hidden, lambda m: (m.record.dead or 0) > STUCK_SHARE):
            return Fault("dead", at, _death(at, "and so pass no gradient"), at)
        if at := first(hidden, lambda m: (m.record.saturated or 0) > STUCK_SHARE):
            return Fault("saturated", at, _saturation(at), at)
        at = first(path, lambda m: self._spread(m).signal < FAINT and not m.layer.norm) or path[-1]
        figure = (
            f"The signal variance falls to {self._spread(at).signal:.2g} at '{at.name}' and ends "
            f"at {features.signal:.2g}: the output hardly depends on the input."
        )
        since = self._start_of_drift(path, at, lambda s: 1 / s.signal if s.signal else math.inf)
        return Fault("vanishing", at, figure, since)

    def _positions_alike(self) -> Fault | None:
        shares = self._found.position_shares
        if not shares or shares[max(shares)] >= LOST_POSITIONS * shares[min(shares)]:
            return None
        lost = min(
            value for value in shares if shares[value] < LOST_POSITIONS * shares[min(shares)]
        )
        at = first(self._layers[::-1], lambda m: m.value < lost) or self._layers[0]
        figure = (
            f"By '{at.name}' attention has made all positions alike: in the end only "
            f"{shares[max(shares)]:.2g} of the variance lies across them."
        )
        return Fault("vanishing", at, figure)

    def _dying(self) -> Fault | None:
        rectified = [m for m in self._trunk if m.record.dead is not None]
        at = first(rectified, lambda m: (m.record.dead or 0) >= DYING_SHARE)
        if not at or len(rectified) < DYING_DEPTH:
            return None
        if self._net.samples[at.value].count < _SAMPLES_TO_COUNT_DEAD:
            return None
        return Fault("dead", at, _death(at, "because so many layers make the samples look alike"))


def _saturation(at: Measured) -> str:
    record = at.record
    return (
        f"{record.saturated:.0%} of the outputs of '{at.name}' lie where {record.activation} is "
        f"flat; its net input has variance {record.variance:.3g}."
    )


def _death(at: Measured, clause: str) -> str:
    return (
        f"{at.record.dead:.0%} of the ReLU units of '{at.name}' are off for every sample, {clause}."
    )
