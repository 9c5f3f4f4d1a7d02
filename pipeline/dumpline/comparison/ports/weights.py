"""Which weight of a model is which of its port's."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from dumpline.comparison.ports.name_map import NameMap
from dumpline.comparison.ports.network import Network, Weight
from dumpline.errors import BadArgument

Item = TypeVar("Item")


def pair_weights(ours: Network, theirs: Network, names: NameMap, *, checks: bool) -> dict[str, str]:
    """By name. Modules are paired first, from the surest evidence to the weakest, and then the weights in each.

    If it `checks`, an entry of the map that names nothing raises BadArgument.
    """
    if checks:
        known = ({weight.name for weight in side.weights.values()} | side.paths for side in (ours, theirs))
        names.check((ours.run, theirs.run), *known)
    paired, modules = _mapped(ours, theirs, names)
    taken = set(paired.values())
    layers = [
        {path: rest for path, weights in side.layers.items() if (rest := [w for w in weights if w.name not in done])}
        for side, done in ((ours, set(paired)), (theirs, taken))
    ]

    def has_same_siblings(path: str) -> bool:
        """A layer with no weights, added to a list, gives each later one its neighbour's name."""
        parent = path.rpartition(".")[0]
        return ours.siblings.get(parent) == theirs.siblings.get(parent)

    rounds: list[tuple[Callable[[str, list[Weight]], Hashable], bool]] = [
        (lambda path, weights: has_same_siblings(path) and (path,), False),
        (lambda path, weights: (path, _values_in(weights)), False),
        (lambda path, weights: _values_in(weights), False),
        (lambda path, weights: not path.rpartition(".")[2].isdecimal() and (path,), False),
        (lambda path, weights: (path.rpartition(".")[0], _sizes(weights)), True),
        (lambda path, weights: _sizes(weights), True),
        (lambda path, weights: (max(weight.row["count"] for weight in weights),), True),
        (lambda path, weights: (path,), False),
    ]
    for key, in_order in rounds:
        free = [
            [(key(path, weights), path) for path, weights in side.items() if path not in done]
            for side, done in zip(layers, (modules.keys(), set(modules.values())), strict=True)
        ]
        modules |= dict(_join(free[0], free[1], in_order))
    for path, other in modules.items():
        for key_of, in_order in ((_part, False), (_values, False), (_count, True)):
            paired |= _among(layers[0].get(path, []), layers[1].get(other, []), paired, taken, key_of, in_order)
    return paired | _among(ours.weights.values(), theirs.weights.values(), paired, taken, _values, False)


def _mapped(ours: Network, theirs: Network, names: NameMap) -> tuple[dict[str, str], dict[str, str]]:
    """The weights and the modules that the user has paired."""
    known = [{weight.name for weight in side.weights.values()} for side in (ours, theirs)]
    weights = {name: other for name in sorted(known[0]) if (other := names.translate(name)) and other in known[1]}
    modules = {path: other for path in ours.layers if (other := names.translate(path)) and other in theirs.layers}
    for pairs in (weights, modules):
        first: dict[str, str] = {}
        for name, other in pairs.items():
            if first.setdefault(other, name) != name:
                place = next(entry.place for entry in names.entries if entry.apply(name) == other)
                raise BadArgument(f"{place}: both {first[other]} and {name} are mapped to {other}.")
    return weights, modules


def _among(
    ours: Iterable[Weight],
    theirs: Iterable[Weight],
    paired: dict[str, str],
    taken: set[str],
    key: Callable[[Weight], Hashable],
    in_order: bool,
) -> dict[str, str]:
    """Adds the partners that it finds to `taken`."""
    mine = [(key(weight), weight.name) for weight in ours if weight.name not in paired]
    others = [(key(weight), weight.name) for weight in theirs if weight.name not in taken]
    found = dict(_join(mine, others, in_order))
    taken.update(found.values())
    return found


def _join(
    ours: list[tuple[Hashable, Item]], theirs: list[tuple[Hashable, Item]], in_order: bool
) -> Iterator[tuple[Item, Item]]:
    """Those that share a key are paired if each run has one or, `in_order`, if each has as many."""
    groups: dict[Hashable, tuple[list[Item], list[Item]]] = {}
    for number, side in enumerate((ours, theirs)):
        for key, item in side:
            groups.setdefault(key, ([], []))[number].append(item)
    for key, (mine, others) in groups.items():
        if key and len(mine) == len(others) and (in_order or len(mine) == 1):
            yield from zip(mine, others, strict=True)


def _part(weight: Weight) -> Hashable:
    return weight.part


def _count(weight: Weight) -> Hashable:
    return weight.row["count"], weight.is_trained


def _values(weight: Weight) -> Hashable:
    """None if they are too plain to tell weights apart."""
    row = weight.row
    if row["min"] is None or row["max"] is None or row["min"] == row["max"]:
        return None
    return row["count"], f"{row['min']:.4g} {row['max']:.4g}"


def _values_in(weights: list[Weight]) -> Hashable:
    return frozenset(filter(None, (_values(weight) for weight in weights if weight.is_trained)))


def _sizes(weights: list[Weight]) -> Hashable:
    return tuple(sorted(weight.row["count"] for weight in weights if weight.is_trained))
