"""Which calls of a model and of its port are one layer: those that read the same weights, at the same turn.

So a `Linear` is paired with a `Dense`, or with a `MatMul` and a `BiasAdd`, whatever their names and scopes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from dumpline.comparison.ports.network import Network, Weight, only_moves, output_of
from dumpline.graph.step import Call, Input

_MAX_AFTER = 16


@dataclass(eq=False)
class Layer:
    """One run's part in a pair of layers, or the call that ends its forward pass."""

    network: Network
    calls: list[Call]

    @property
    def weights(self) -> list[Weight]:
        return list(dict.fromkeys(weight for call in self.calls for weight in self.network.reads[call]))

    @property
    def path(self) -> str:
        facts = self.network.facts(self.calls[0])
        levels = zip(*(weight.owner.split(".") for weight in self.weights), strict=False)
        shared = ".".join(names[0] for names in takewhile(lambda names: len({*names}) == 1, levels))
        return (shared if facts.guessed or self.calls[0].kind != "module" else "") or facts.path

    @property
    def inputs(self) -> list[Input]:
        """The data that come in, and not what passes from one of its calls to the next."""
        network, first = self.network, self.network.order[self.calls[0]]
        given = [given for call in self.calls for given in call.inputs if network.is_data(given)]
        return [each for each in given if not each.value.call or network.order.get(each.value.call, -1) < first]

    def after(self) -> Iterator[Call]:
        """The calls with no weights that follow it. Where a layer ends is a matter of how the code was divided."""
        found = [self.calls[-1]]
        for call in found:
            for reader in self.network.readers.get(call, ()):
                if reader not in found and not self.network.reads[reader] and len(found) <= _MAX_AFTER:
                    found.append(reader)
                    yield reader


def pair_layers(ours: Network, theirs: Network, weights: dict[Weight, Weight]) -> list[tuple[Layer, Layer]]:
    """In the first run's order."""
    groups: dict[Call, list[Call]] = {}

    def join(call: Call, other: Call) -> None:
        if (group := groups.setdefault(call, [call])) is not (joined := groups.get(other, [other])):
            group += joined
            groups.update(dict.fromkeys(joined, group))

    for weight, partner in weights.items():
        if len(weight.readers) == len(partner.readers):
            for call, other in zip(weight.readers, partner.readers, strict=True):
                join(call, other)
    for network in (ours, theirs):
        for call in network.forward:
            if (earlier := _continued_by(network, call)) and (earlier in groups or call in groups):
                join(earlier, call)
    pairs = []
    for group in {id(group): group for group in groups.values()}.values():
        mine, others = (
            Layer(network, sorted((call for call in group if call in network.order), key=network.order.__getitem__))
            for network in (ours, theirs)
        )
        if output_of(mine.calls[-1]) and output_of(others.calls[-1]):
            pairs.append((mine, others))
    return sorted(pairs, key=lambda pair: ours.order[pair[0].calls[-1]])


def _continued_by(network: Network, call: Call) -> Call | None:
    """The operator whose result this one goes on with, with another weight of the same module."""
    read = network.reads[call]
    if call.kind == "module" or not read or not read[0].owner:
        return None
    earlier = next(network.sources(call), None)
    while earlier and only_moves(earlier):
        earlier = next(network.sources(earlier), None)
    before = network.reads[earlier] if earlier else []
    return earlier if before and before[0].owner == read[0].owner and not {*before} & {*read} else None
