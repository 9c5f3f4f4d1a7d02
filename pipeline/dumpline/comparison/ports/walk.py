"""Going through one rank's step layer by layer, to the first at which a port parts from its model.

Outputs decide whether there is a difference. Inputs and most settings only say where it comes from, because a
faithful port may pad, transpose or scale in another place than the model does.
"""

from collections.abc import Iterator

from dumpline.comparison.answer import Departure
from dumpline.comparison.judging import Judge, Pair
from dumpline.comparison.ports.blame import Blame, lone_weight
from dumpline.comparison.ports.matching import GROSS, Matcher
from dumpline.comparison.ports.network import Network, Weight, output_of
from dumpline.comparison.ports.settings import drops_at_random, slips_among
from dumpline.comparison.ports.stages import Stage, find_stages
from dumpline.comparison.ports.training import Training
from dumpline.comparison.ports.wording import Wording
from dumpline.comparison.tolerances import rounding_of
from dumpline.comparison.walk import When
from dumpline.graph.step import Call
from dumpline.model.rows import Row
from dumpline.model.verdict import Problem


class PortWalk:
    """`pairs` is in the first run's order, and `first` is where the runs part, if they do."""

    def __init__(self, judge: Judge, networks: tuple[Network, Network], names: dict[str, str], searching: bool) -> None:
        self._judge, self._drift, self._networks = judge, judge.drift, networks
        theirs = {weight.name: weight for weight in networks[1].weights.values()}
        used = (weight for weights in networks[0].layers.values() for weight in weights)
        self._weights = {weight: theirs[names[weight.name]] for weight in used if weight.name in names}
        self._step = judge.ours.entry.step

        # Two frameworks never round alike, and what one of them computes in a coarse type reaches all that follows.
        types = {row["dtype"] for network in networks for call in network.forward if (row := output_of(call))}
        self._drift.exact, self._drift.rounding = False, max(self._drift.rounding, rounding_of(*types))
        self._matcher, self._wording = Matcher(judge), Wording(judge, networks, [])
        self._read = {
            weight: self._matcher.pair(weight.as_read, other.as_read, given=not self._step)
            for weight, other in self._weights.items()
            if weight.as_read and other.as_read
        }
        self._stages = find_stages(self._matcher, networks, self._weights)
        self._in_layers = {call: stage for stage in self._stages for layer in stage.layers for call in layer.calls}
        self.first: tuple[When, Departure] | None = None
        self.pairs: list[Pair] = []
        self._forward(searching)
        if not self._drift.is_random:
            self._backward(searching)
        if searching and not self.first:
            self._conclude()

    def unmatched(self, number: int) -> Iterator[tuple[Row, bool]]:
        """The weights that have no partner. What passes within a layer is not expected to have one."""
        paired = {*self._weights, *self._weights.values()}
        lone = (weight for weight in self._networks[number].weights.values() if weight not in paired)
        return ((weight.call.rows[-1], False) for weight in lone)

    def _forward(self, searching: bool) -> None:
        listed = set[Weight]()
        for at, stage in enumerate(self._stages):
            read = dict.fromkeys(weight for call in stage.calls[0] for weight in self._networks[0].reads[call])
            weights = [weight for weight in read if weight in self._read]
            self.pairs += [*(self._read[weight] for weight in weights if weight not in listed), stage.output]
            listed.update(weights)
            if searching and not self.first and (departure := self._search(at, weights)):
                self.first = (self._step, at / len(self._stages)), departure

    def _backward(self, searching: bool) -> None:
        """A weight that already differed as it was read says nothing of this step's update."""
        apart = {weight for weight, pair in self._read.items() if pair.agreement == "different"}
        weights = {weight: other for weight, other in self._weights.items() if self.first or weight not in apart}
        training = Training(self._matcher, self._wording, self._networks)
        if (departures := list(training.departures(weights))) and searching and not self.first:
            self.first = (self._step, 1.0), departures[0]
        self.pairs += training.pairs

    def _conclude(self) -> None:
        for pair in self.pairs:
            if pair.agreement == "different":
                pair.agreement = "skipped"
        errors = (stage.output.error for stage in self._stages if stage.output.error <= GROSS)
        self._drift.worst = max([self._drift.worst, *errors])
        # A few weights that were fused or split are no problem, since the layers after them are compared.
        if max(map(self._share_compared, self._networks)) < 0.5:
            self._problem(f"has too few layers that line up with {self._networks[1].run}'s. Pair them with --map")

    def _share_compared(self, network: Network) -> float:
        read = {weight for weights in network.reads.values() for weight in weights}
        met = {weight for call in network.forward if call in self._in_layers for weight in network.reads[call]}
        return len(met) / len(read) if read else float(bool(self._stages))

    def _problem(self, reason: str) -> None:
        self._judge.problems.append(Problem(self._judge.ours.entry.location, reason))

    def _search(self, at: int, weights: list[Weight]) -> Departure | None:
        stage, drift = self._stages[at], self._drift
        output, slips = stage.output, list(slips_among(self._networks, *stage.calls))
        apart = [weight for weight in weights if self._read[weight].agreement == "different"]
        if not self._step and (loaded := [weight for weight in apart if self._is_loaded(weight)]):
            return self._blame(stage).on_loading(loaded[0])
        if slight := [slip for slip in slips if slip.counts_alone]:
            return self._blame(stage).on_settings(slight)
        if output.agreement != "different" or drift.is_random:
            return None
        if not any(slip.name == "p" for slip in slips) and self._meets_dropout(stage):
            return None
        if not output.distance.mismatch and any(weight.name in drift.noisy for weight in apart):
            output.agreement = "noise"
            return None
        if (apart or output.distance.mismatch or output.error > GROSS) and self._is_made_up_for(stage):
            output.agreement = "skipped"
            return None
        blame = self._blame(stage)
        if slips:
            return blame.on_settings(slips)
        if output.error <= self._matcher.grown and not output.distance.mismatch:
            return blame.on_drift()
        if apart:
            return blame.on_training(apart[0]) if self._step else blame.on_loading(apart[0])
        return blame.on_code({call for each in self._stages[:at] for layer in each.layers for call in layer.calls})

    def _is_loaded(self, weight: Weight) -> bool:
        """Any other buffer, such as a mask, may be spelt differently to the same effect."""
        return weight.call.facts.running_statistic or (weight.is_trained and self._weights[weight].is_trained)

    def _blame(self, stage: Stage) -> Blame:
        return Blame(self._matcher, stage, self._weights, self._read)

    def _meets_dropout(self, stage: Stage) -> bool:
        """No seed makes two frameworks drop the same elements. A module's own code can drop some unseen."""
        found, may_drop = [], []
        for network, calls in zip(self._networks, stage.calls, strict=True):
            found.append(next((call for call in calls if drops_at_random(network, call)), None))
            is_opaque = any(call.kind == "module" and not network.facts(call).kind for call in calls)
            may_drop.append(found[-1] or (is_opaque and not any("p" in network.facts(call).settings for call in calls)))
        if any(found) and all(may_drop):
            where = self._wording.path(*found)
            self._problem(f"drops elements at random in {where}, so no later output was compared. Set its p to 0")
            self._drift.is_random = True
        return self._drift.is_random

    def _is_made_up_for(self, stage: Stage) -> bool:
        """True if the layers that come next agree, so that the runs only divide the work differently."""
        later, waiting, seen = [], [stage.layers[0].calls[-1]], set[Call]()
        while waiting:
            for reader in self._networks[0].readers.get(waiting.pop(), ()):
                if reader not in seen:
                    seen.add(reader)
                    if (met := self._in_layers.get(reader, stage)) is stage:
                        waiting.append(reader)
                    else:
                        later.append(met.output.agreement)
        return bool(later) and "different" not in later and not lone_weight(stage, self._weights)
