"""What to say of the place at which a port parts from its model."""

from dataclasses import replace
from typing import Any

from dumpline.comparison.answer import Departure, Kind
from dumpline.comparison.explanation import Explainer, Meeting, Reading
from dumpline.comparison.judging import Judge, Pair
from dumpline.comparison.ports.network import Network, Weight
from dumpline.comparison.ports.settings import Slip
from dumpline.graph.step import Call


class Wording:
    def __init__(self, judge: Judge, networks: tuple[Network, Network], readings: list[Reading]) -> None:
        """`readings` has the inputs of the layer that is being looked at."""
        self._explainer, self._networks, self._readings = Explainer(judge, {}), networks, readings
        self.how, self.each = self._explainer.how, self._explainer.each

    def at(self, kind: Kind, layer: str, calls: tuple[Call, Call], pair: Pair, summary: str, **more: Any) -> Departure:
        departure = self._explainer.at(kind, Meeting(*calls, self._readings, [pair]), pair, summary)
        return replace(departure, evidence=departure.evidence | {"layer": layer} | more)

    def path(self, call: Call | None, other: Call | None) -> str:
        """That of the call whose path is surer, or of the one that is a layer and not the code between layers."""
        known = [network.facts(each) for network, each in zip(self._networks, (call, other), strict=True) if each]
        best = max(known, key=lambda facts: (not facts.guessed, not facts.glue), default=None)
        return best.path if best and best.path else "the network"

    def title(self, number: int, call: Call, path: str) -> str:
        """What a call runs, as the user wrote it where the dump shows that."""
        facts = self._networks[number].facts(call)
        if call.kind == "module" and not facts.kind:
            return ", ".join(name for name, _ in call.facts.inside[:3]) or "code of its own"
        written = facts.label if facts.path == path else ""
        return call.op_type if call.kind == "module" else facts.kind or written or call.op_type

    def of_slips(self, slips: list[Slip], pair: Pair, path: str = "") -> Departure:
        """Those of the first layer that has any."""
        first = slips[0]
        own = [slip for slip in slips if slip.call is first.call]
        path = path or self.path(first.call, first.other)
        told = ", and its ".join(f"{slip.name} is {self.each(*slip.shown)}" for slip in own)
        summary = ". ".join([f"{path} ({first.kind}): its {told}", *(slip.note for slip in own if slip.note)])
        settings = {slip.name: list(slip.values) for slip in own}
        return self.at("constant", path, (first.call, first.other), pair, summary, settings=settings)

    def of_weight(
        self, path: str, calls: tuple[Call, Call], weights: tuple[Weight, Weight], pair: Pair, how: str
    ) -> Departure:
        names = [weight.name for weight in weights]
        named = names[0] if names[0] == names[1] else f"{names[0]} ({names[1]} in {self._networks[1].run})"
        return self.at("input", path, calls, pair, f"{path} reads the weight {named}, which {how}", weights=names)

    def unloaded(self, pair: Pair) -> str:
        """How two weights differ as training begins."""
        for network, row in zip(self._networks[::-1], (pair.b, pair.a), strict=True):
            if row["count"] > 1 and row["min"] is not None and row["min"] == row["max"] and not pair.distance.mismatch:
                return f"is all {row['min']:.7g} in {network.run}. Was it loaded?"
        return self.how(pair) + ". Was it loaded?" * (not pair.distance.mismatch)
