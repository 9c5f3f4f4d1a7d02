"""One run's step as a network: its forward calls, and the weights that each of them reads."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

from dumpline.comparison.sides import Side
from dumpline.graph.layers import LayerFacts
from dumpline.graph.step import Call, Input
from dumpline.model.rows import Row

_PARTS = {
    "gamma": "weight",
    "beta": "bias",
    "embedding_table": "weight",
    "w": "weight",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_COUNTER = "num_batches_tracked"
_LAYOUT = frozenset(["expand", "expanddims", "permute", "squeeze", "t", "transpose", "transposeview", "unsqueeze"])


@dataclass(eq=False)
class Weight:
    """A weight or a buffer."""

    call: Call
    as_read: Row | None = None
    readers: list[Call] = field(default_factory=list)
    """The calls that apply it to the data, in order."""

    @property
    def name(self) -> str:
        return self.call.node

    @property
    def owner(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def part(self) -> str:
        """What it is to its layer, as PyTorch calls it."""
        own = self.name.rpartition(".")[2]
        return _PARTS.get(own, own)

    @property
    def row(self) -> Row:
        return self.as_read or self.call.rows[-1]

    @property
    def is_trained(self) -> bool:
        return self.call.role == "weight" and not self.call.facts.running_statistic


def dialect_of(side: Side) -> str:
    """Empty if the dump doesn't show its layers."""
    if not (layers := side.graph.coverage.layers):
        return ""
    return next(filter(None, (layers(call).dialect for call in side.calls if _is_forward(call))), "")


class Network:
    def __init__(self, side: Side) -> None:
        self.side, self.run = side, side.run
        self.facts: Callable[[Call], LayerFacts] = cache(side.graph.coverage.layers or (lambda call: LayerFacts()))
        self.weights = {call: Weight(call) for call in side.calls if _is_weight(call)}
        self.forward: list[Call] = []
        """The calls that work on the data, dumped or not. Each comes after those that it reads from."""
        self.reads: dict[Call, list[Weight]] = {}
        self.order: dict[Call, int] = {}
        self._trace([call for call in side.graph.calls if _is_forward(call)])

    def _trace(self, calls: list[Call]) -> None:
        """A weight that is transposed, cast or split first is read by the call that then meets the data."""
        derived: dict[Call | None, list[Weight]] = {call: [weight] for call, weight in self.weights.items()}
        for call in calls:
            sources = [given.value.call for given in call.inputs]
            for given in call.inputs:
                if (source := given.value.call) and (weight := self.weights.get(source)):
                    weight.as_read = weight.as_read or given.row
            read = list(dict.fromkeys(weight for source in sources for weight in derived.get(source, ())))
            if call.kind == "module" or any(map(self.is_data, call.inputs)):
                self.order[call], self.reads[call] = len(self.forward), read
                self.forward.append(call)
            else:
                derived[call] = read
        parents = {path.rsplit(".", cut)[0] for path in self.paths for cut in range(1, path.count(".") + 1)}
        for call in self.forward:
            facts = self.facts(call)
            if call.kind != "module" or not (facts.glue or (facts.path in parents and not facts.kind)):
                for weight in self.reads[call]:
                    # The outermost module's path is its class, so only its weights' names show that it has children.
                    if call.kind != "module" or weight.owner or len(self.paths) <= 2:
                        weight.readers.append(call)

    @cached_property
    def paths(self) -> set[str]:
        return {self.facts(call).path for call in self.forward}

    def is_data(self, given: Input) -> bool:
        source = given.value.call
        return source in self.order or bool(source and source.is_parameter and source.role == "input")

    def sources(self, call: Call) -> Iterator[Call]:
        """The forward calls that it reads from."""
        return (source for given in call.inputs if (source := given.value.call) and source in self.order)

    def behind(self, calls: Iterable[Call], stops: Callable[[Call], bool]) -> list[Call]:
        """These calls and all that lead to them, in order. One at which it `stops` is left out, with all behind it."""
        found, waiting, seen = [], list(calls), set[Call]()
        while waiting:
            if (call := waiting.pop()) not in seen:
                seen.add(call)
                if not stops(call):
                    found.append(call)
                    waiting += self.sources(call)
        return sorted(found, key=self.order.__getitem__)

    @cached_property
    def readers(self) -> dict[Call, list[Call]]:
        readers: dict[Call, list[Call]] = {}
        for call in self.forward:
            for source in self.sources(call):
                readers.setdefault(source, []).append(call)
        return readers

    @cached_property
    def ends(self) -> list[Call]:
        """The loss, or else what the forward pass returns."""
        dumped = [call for call in self.forward if output_of(call)]
        returned = [call for call in dumped if any(value.fate == "result" for value in call.outputs)]
        return [call for call in dumped if call.facts.loss] or returned

    @cached_property
    def inputs(self) -> list[Call]:
        return [call for call in self.side.calls if call.is_parameter and call.role == "input"]

    @cached_property
    def layers(self) -> dict[str, list[Weight]]:
        """The weights of each module, with the modules in the order in which they are first used."""
        layers: dict[str, list[Weight]] = {}
        first = {weight: self.order[call] for call in self.forward[::-1] for weight in self.reads[call]}
        for weight in sorted(self.weights.values(), key=lambda weight: first.get(weight, len(self.forward))):
            layers.setdefault(weight.owner, []).append(weight)
        return layers

    @cached_property
    def siblings(self) -> dict[str, set[str]]:
        """For each module, the children that have weights."""
        children: dict[str, set[str]] = {}
        for path in self.layers:
            children.setdefault(path.rpartition(".")[0], set()).add(path)
        return children


def output_of(call: Call) -> Row | None:
    return call.results.get(("output", 0))


def only_moves(call: Call) -> bool:
    """True if it changes no more than a tensor's type or layout."""
    return "passes_on" in call.traits or call.facts.operator.name in _LAYOUT


def _is_forward(call: Call) -> bool:
    is_work = call.kind in ("operator", "module", "collective") or call.facts.loss or call.op_type == "Assemble"
    return call.role == "activation" and is_work and not call.facts.detail and not call.original


def _is_weight(call: Call) -> bool:
    is_held = call.role == "weight" or call.facts.buffer
    return call.is_parameter and is_held and not call.facts.detail and not call.node.endswith(_COUNTER)
