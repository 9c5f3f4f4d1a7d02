"""The forward pass of a model and its port as a list of stages, each of which ends in a pair of outputs."""

from collections.abc import Iterator
from dataclasses import dataclass

from dumpline.comparison.judging import Pair
from dumpline.comparison.ports.layers import Layer, pair_layers
from dumpline.comparison.ports.matching import GROSS, Matcher
from dumpline.comparison.ports.network import Network, Weight, output_of
from dumpline.graph.step import Call

_Layers = tuple[Layer, Layer]


@dataclass(eq=False)
class Stage:
    """A pair of layers, and the code that leads up to them from the layers before."""

    layers: _Layers
    output: Pair
    calls: tuple[list[Call], list[Call]]
    """Those of that code, and the layers' own."""
    is_end: bool

    @property
    def firsts(self) -> tuple[Call, Call]:
        """The calls that stand for the layers. The first to read a weight does the work, and a later adds a bias."""
        return self.layers[0].calls[0], self.layers[1].calls[0]

    @property
    def path(self) -> str:
        return "the end of the forward pass" if self.is_end else self.layers[0].path


def find_stages(matcher: Matcher, networks: tuple[Network, Network], weights: dict[Weight, Weight]) -> list[Stage]:
    """In the first run's order."""
    pairs = pair_layers(*networks, weights)
    inside, seen = {call for layers in pairs for layer in layers for call in layer.calls}, set[Call]()

    def leading_to(layer: Layer) -> list[Call]:
        own = set(layer.calls)
        calls = layer.network.behind(own, lambda call: call in seen or (call in inside and call not in own))
        seen.update(calls)
        return calls

    found = [(layers, _output(matcher, *layers), False) for layers in pairs]
    found += [(layers, output, True) for layers, output in _ends(matcher, networks)]
    return [Stage(both, output, (leading_to(both[0]), leading_to(both[1])), is_end) for both, output, is_end in found]


def _output(matcher: Matcher, ours: Layer, theirs: Layer) -> Pair:
    """One run's layer may include what the other does next, as a `Dense` includes its activation."""
    a, b = output_of(ours.calls[-1]), output_of(theirs.calls[-1])
    assert a and b
    if (pair := matcher.pair(a, b)).agreement != "different" or 0 < pair.error <= GROSS:
        return pair
    later = [*((a, output_of(call)) for call in theirs.after()), *((output_of(call), b) for call in ours.after())]
    return matcher.find(later) or pair


def _ends(matcher: Matcher, networks: tuple[Network, Network]) -> Iterator[tuple[_Layers, Pair]]:
    """The losses or results. A run that goes further than the other, or scales its loss, must pass through its end."""
    losses = [[call for call in network.ends if _count(call) == 1] for network in networks]
    ends = [own or network.ends for own, network in zip(losses, networks, strict=True)]
    if not all(ends):
        return
    number = min((0, 1), key=lambda side: (bool(losses[side]), not ends[side][0].facts.loss, len(ends[side])))
    rivals = dict.fromkeys([*ends[1 - number], *(networks[1 - number].forward[::-1] if any(losses) else ())])
    for end in ends[number]:
        calls = [(call, end) if number else (end, call) for call in rivals if _count(call) == _count(end)]
        rows = [(a, b) for call, other in calls if (a := output_of(call)) and (b := output_of(other))]
        if rows:
            pair = matcher.find(rows) or matcher.pair(*rows[0])
            call, other = next(both for both, (a, b) in zip(calls, rows, strict=True) if a is pair.a and b is pair.b)
            yield (Layer(networks[0], [call]), Layer(networks[1], [other])), pair


def _count(call: Call) -> int | None:
    return row["count"] if (row := output_of(call)) else None
