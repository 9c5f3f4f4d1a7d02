"""Whether a model and its port, whose forward passes agree, have the same gradients and make the same updates."""

import math
from collections.abc import Iterator
from functools import cached_property

from dumpline.comparison.amplification import AMPLIFIED
from dumpline.comparison.answer import Departure
from dumpline.comparison.judging import Pair
from dumpline.comparison.ports.matching import GROSS, Matcher
from dumpline.comparison.ports.network import Network, Weight, output_of
from dumpline.comparison.ports.settings import differ
from dumpline.comparison.ports.wording import Wording
from dumpline.comparison.tolerances import LOOSER
from dumpline.graph.step import Call
from dumpline.model.rows import Row

_SMOOTH = 1e-3
"""The error allowed in a gradient, whose terms cancel. With a ReLU, one sign that flips can move it further."""
_MAX_BEFORE = 8
_PLAIN = ("sgd", "momentum", "applymomentum", "applygradientdescent")
"""These don't divide a gradient by its own size."""
_TINY = 1e-4
"""MindSpore's Adam adds its epsilon before the bias correction and PyTorch's after, which shows in smaller elements."""


class _Trainer:
    """One run's gradients and updates."""

    def __init__(self, network: Network) -> None:
        self.network, graph = network, network.side.graph
        self.updates = graph.updates
        self._gradients = {call.facts.weight: call for call in graph.dumped if call.facts.final_gradient}

    def gradients(self, weight: Weight) -> list[Call]:
        """Where only the update's argument shows it, what that was made from follows, as it may include the decay."""
        if stated := self._gradients.get(weight.name):
            return [stated]
        update = self.updates.get(weight.name)
        found = [update] if update and update.kind == "update" else []
        for call in found:
            for source in (given.origin for given in call.inputs if len(found) <= _MAX_BEFORE):
                row = output_of(source) if source and not source.is_parameter and source.role != "activation" else None
                if source and row and row["count"] == weight.row["count"] and source not in found:
                    found.append(source)
        return found[1:]

    def gradient_rows(self, weight: Weight) -> list[Row]:
        """A backward operator can give several gradients, so the slot is the one that its reader took."""
        calls = self.gradients(weight)
        if weight.name in self._gradients:
            return [row for call in calls if (row := output_of(call))]
        read = (given for call in (self.updates[weight.name], *calls) for given in call.inputs) if calls else ()
        rows = (given.value.row or given.row for given in read if given.origin in calls)
        return [row for row in rows if row and row["count"] == weight.row["count"]]

    def change(self, weight: Weight) -> Row | None:
        update = self.updates.get(weight.name)
        return output_of(update) if update and update.facts.weight else None


class Training:
    def __init__(self, matcher: Matcher, wording: Wording, networks: tuple[Network, Network]) -> None:
        self._matcher, self._wording, self._networks = matcher, wording, networks
        self._trainers = _Trainer(networks[0]), _Trainer(networks[1])
        self._gradients: dict[Weight, Pair] = {}
        self.pairs: list[Pair] = []

    def departures(self, weights: dict[Weight, Weight]) -> Iterator[Departure]:
        """`weights` agreed as they were read, and are in the order of the forward pass."""
        trained = [pair for pair in weights.items() if pair[0].is_trained and pair[1].is_trained]
        for weight, other in trained[::-1]:
            yield from self._gradient(weight, other)
        if all(trainer.updates for trainer in self._trainers):
            for weight, other in trained:
                yield from self._update(weight, other)

    @cached_property
    def _allowed(self) -> float:
        is_stepwise = any(
            "stepwise" in operator.traits
            for network in self._networks
            for call in network.forward
            for operator in (call.facts.operator, *(inside for _, inside in call.facts.inside))
            if operator.name != "reducemax"  # a softmax that was written out has one, which cancels
        )
        rounding = self._matcher.judge.drift.rounding
        return max(GROSS if is_stepwise else _SMOOTH, LOOSER * self._matcher.grown, 2 * LOOSER * rounding)

    def _gradient(self, weight: Weight, other: Weight) -> Iterator[Departure]:
        ours, theirs = self._trainers[0].gradient_rows(weight), self._trainers[1].gradient_rows(other)
        if not ours or not theirs:
            return
        pair = self._matcher.pair(ours[0], theirs[0], allowed=self._allowed)
        if pair.agreement == "different":
            pair = self._matcher.find(((a, b) for a in ours for b in theirs), self._allowed) or pair
        if pair.agreement == "different" and self._is_rounding_error(pair):
            pair.agreement = "noise"
        self.pairs.append(pair)
        self._gradients[weight] = pair
        if pair.agreement == "different":
            calls = self._trainers[0].gradients(weight)[0], self._trainers[1].gradients(other)[0]
            summary = f"The forward passes agree, but the gradient of {weight.name} {self._wording.how(pair)}"
            yield self._wording.at("operator", weight.owner, calls, pair, summary, weights=[weight.name, other.name])

    def _is_rounding_error(self, pair: Pair) -> bool:
        """A gradient that should be zero, such as that of a bias before a normalization, is far below the others."""
        judge = self._matcher.judge
        bound = judge.ours.typical.get("gradient", 0.0) * min(LOOSER * judge.drift.rounding, GROSS)
        sizes = [row[name] for row in (pair.a, pair.b) for name in ("min", "max")]
        return not pair.distance.mismatch and all(size is not None and abs(size) <= bound for size in sizes)

    def _update(self, weight: Weight, other: Weight) -> Iterator[Departure]:
        matcher, wording, drift = self._matcher, self._wording, self._matcher.judge.drift
        ours, theirs = self._trainers[0].updates.get(weight.name), self._trainers[1].updates.get(other.name)
        if not ours and not theirs:
            return
        calls, names = (ours or weight.call, theirs or other.call), [weight.name, other.name]
        pair = matcher.pair(weight.call.rows[-1], other.call.rows[-1])
        may_be_noise = pair.agreement == "different" and matcher.is_automatic and not pair.distance.mismatch
        is_noisy = weight.name in drift.noisy
        if may_be_noise and ours and theirs and (is_noisy or pair.error <= self._room(weight, other, pair)):
            pair.agreement = "noise"
            drift.noisy.add(weight.name)
            drift.rounding = max(drift.rounding, AMPLIFIED)
        self.pairs.append(pair)
        stated = [network.facts(call).settings for network, call in zip(self._networks, calls, strict=True)]
        shared = {name: [value, stated[1][name]] for name, value in stated[0].items() if name in stated[1]}
        changed = {name: values for name, values in shared.items() if None not in values and differ(*values)}
        # MindSpore leaves a normalization's weights undecayed, so that counts only once it has had an effect.
        if changed.keys() - {"weight_decay"} or (changed and pair.agreement == "different"):
            told = (f"{name} is {wording.each(f'{a:.7g}', f'{b:.7g}')}" for name, (a, b) in changed.items())
            summary = f"The update of {weight.name}: its {', and its '.join(told)}"
            yield wording.at("constant", weight.owner, calls, pair, summary, weights=names, settings=changed)
        elif pair.agreement == "different":
            summary = (
                f"The passes agree, but after its update {weight.name} {wording.how(pair)}. Compare the optimizers"
            )
            if not (ours and theirs):
                summary = f"Only {self._networks[not ours].run} updates {weight.name}"
            yield wording.at("operator", weight.owner, calls, pair, summary, weights=names)

    def _room(self, weight: Weight, other: Weight, pair: Pair) -> float:
        """The error that the gradients' own rounding can leave in the updated weight."""
        judge, gradient = self._matcher.judge, self._gradients.get(weight)
        if gradient and gradient.agreement == "different":
            return 0.0
        if gradient and self._is_rounding_error(gradient) and gradient.error > GROSS:
            return math.inf
        number = 0 if self._trainers[0].change(weight) else 1
        trainer, own = self._trainers[number], (weight, other)[number]
        if not (change := trainer.change(own)) or not pair.a["abs_mean"] or not change["abs_mean"]:
            return 0.0
        share = LOOSER * gradient.error if gradient else 0.0
        if trainer.updates[own.name].op_type.lower() not in _PLAIN:
            side = trainer.network.side
            for row in trainer.gradient_rows(own):
                small = side.share_below(row, max(_TINY, (row["abs_mean"] or 0.0) * LOOSER * judge.drift.rounding))
                # Statistics follow the largest element, and one whose sign has flipped is off by two steps.
                share += GROSS / 2 + (4 * small if pair.distance.basis == "values" else 4 * bool(small))
        return float(share * change["abs_mean"] / pair.a["abs_mean"])
