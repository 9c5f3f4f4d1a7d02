"""Why the outputs of a stage differ, when those of all earlier stages agree."""

from dumpline.comparison.answer import Departure
from dumpline.comparison.explanation import Reading
from dumpline.comparison.judging import Pair
from dumpline.comparison.ports.between import blame_code_before
from dumpline.comparison.ports.matching import Matcher
from dumpline.comparison.ports.network import Network, Weight
from dumpline.comparison.ports.settings import Slip
from dumpline.comparison.ports.stages import Stage
from dumpline.comparison.ports.wording import Wording
from dumpline.graph.step import Call


class Blame:
    """For one stage. `read` has each pair of weights as they were read, by the first run's."""

    def __init__(self, matcher: Matcher, stage: Stage, weights: dict[Weight, Weight], read: dict[Weight, Pair]) -> None:
        self._matcher, self._stage, self._weights, self._read = matcher, stage, weights, read
        self._networks = stage.layers[0].network, stage.layers[1].network
        readings = [] if stage.is_end else self._readings()
        self._inputs = [reading.pair for reading in readings if reading.pair]
        self._unequal = [pair for pair in self._inputs if pair.agreement == "different"]
        self._wording = Wording(matcher.judge, self._networks, readings)

    def on_settings(self, slips: list[Slip]) -> Departure:
        """A compiled operator's scope may be another layer's, but its weights' names are its own."""
        stage = self._stage
        is_own = slips[0].call in stage.layers[0].calls and not stage.is_end
        return self._wording.of_slips(slips, stage.output, stage.path if is_own else "")

    def on_loading(self, weight: Weight) -> Departure:
        return self._on_weight(weight, self._wording.unloaded(self._read[weight]))

    def on_training(self, weight: Weight) -> Departure:
        how = f"{self._wording.how(self._read[weight])}. The runs may have parted at an earlier step"
        return self._on_weight(weight, how)

    def on_drift(self) -> Departure:
        stage = self._stage
        summary = f"The errors of earlier steps have grown, and the result at {stage.path} "
        return self._wording.at(
            "drift", stage.path, stage.firsts, stage.output, summary + self._wording.how(stage.output)
        )

    def on_code(self, settled: set[Call]) -> Departure:
        """Or on the data. `settled` has the calls of the earlier layers."""
        if self._unequal or not self._inputs:
            shown_by = self._unequal[0] if self._unequal else self._stage.output
            before = self._on_data() or blame_code_before(self._matcher, self._wording, self._stage, settled, shown_by)
            if before:
                return before
        return self._on_layer()

    def _readings(self) -> list[Reading]:
        """Each input with the one that agrees with it, or else with one of its size."""
        readings: list[Reading] = []
        theirs = [given for given in self._stage.layers[1].inputs if given.row]
        for given in self._stage.layers[0].inputs:
            if (row := given.row) and theirs:
                alike = [other for other in theirs if other.row and other.row["count"] == row["count"]]
                pairs = [(other, self._matcher.pair(row, other.row)) for other in alike or theirs[:1] if other.row]
                other, pair = min(pairs, key=lambda each: each[1].agreement == "different")
                if alike or not readings:
                    readings.append(Reading(given.slot, given, other, pair))
        return readings

    def _on_weight(self, weight: Weight, how: str) -> Departure:
        stage, both = self._stage, (weight, self._weights[weight])
        calls, path = stage.firsts, stage.path
        if weight not in stage.layers[0].weights:
            ours, theirs = (
                next((call for call in own if read in network.reads[call]), first)
                for network, own, read, first in zip(self._networks, stage.calls, both, calls, strict=True)
            )
            calls, path = (ours, theirs), weight.owner or self._wording.path(ours, theirs)
        return self._wording.of_weight(path, calls, both, self._read[weight], how)

    def _on_data(self) -> Departure | None:
        """An input that this code reads, where the other run has inputs of its size and none that agrees."""
        stage, (ours, theirs) = self._stage, self._networks
        read = {given.value.call for call in stage.calls[0] for given in call.inputs}
        for source in (source for source in ours.inputs if source in read):
            row = source.rows[0]
            alike = [other.rows[0] for other in theirs.inputs if other.rows[0]["count"] == row["count"] > 1]
            pairs = [self._matcher.pair(row, other, given=True) for other in alike]
            if pairs and all(pair.agreement == "different" for pair in pairs):
                summary = f"The input {source.node} {self._wording.how(pairs[0])}. Give both runs the same data"
                return self._wording.at("input", stage.path, stage.firsts, pairs[0], summary)
        return None

    def _on_layer(self) -> Departure:
        wording, matcher, stage = self._wording, self._matcher, self._stage
        output, path, result = stage.output, stage.path, f"its output {wording.how(stage.output)}"
        if lone := lone_weight(stage, self._weights):
            summary = f"{path} has the weight {lone[1].name} only in {lone[0].run}, and {result}"
            return wording.at("structure", path, stage.firsts, output, summary)
        for weight in (weight for weight in stage.layers[0].weights if weight in self._weights):
            other = self._weights[weight]
            if weight in self._read:
                if matcher.is_reordered(self._read[weight]):
                    return self._on_weight(weight, "has the same values in another order. Was it transposed?")
            elif (left := matcher.pair(weight.call.rows[-1], other.call.rows[-1])).error >= output.error / 3 > 0:
                how = f"was not dumped as it was read, but at the step's end {wording.how(left)}"
                return wording.of_weight(path, stage.firsts, (weight, other), left, how)
        if any(map(matcher.is_reordered, self._inputs)):
            summary = f"{path} reads the same values in another order, and {result}. Compare the layouts before it"
            return wording.at("structure", path, stage.firsts, output, summary)
        summary = f"The result at {path} {wording.how(output)}, though every earlier layer agrees"
        if self._inputs and not self._unequal:
            summary = f"{path} has inputs and weights that agree, and {result}"
            if any(pair.distance.basis == "statistics" for pair in self._inputs):
                summary += ". Statistics don't show the order of elements, so compare the layouts too"
        return wording.at("operator", path, stage.firsts, output, summary)


def lone_weight(stage: Stage, weights: dict[Weight, Weight]) -> tuple[Network, Weight] | None:
    """One that only one of the layers has, and that is not all zeros."""
    paired = {*weights, *weights.values()}
    for layer in stage.layers:
        for weight in layer.weights:
            if weight not in paired and weight.is_trained and (weight.row["min"] or weight.row["max"]):
                return layer.network, weight
    return None
