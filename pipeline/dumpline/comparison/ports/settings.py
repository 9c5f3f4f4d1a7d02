"""Where the settings of a model's layers and of its port's differ."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dumpline.comparison.ports.network import Network
from dumpline.graph.step import Call

_SLIGHT = ("eps", "momentum", "approximate")
"""Their effect can be too small or too late to show in a step's tensors, so they count by themselves."""
_SIZES = ("kernel_size", "stride", "dilation", "output_padding")
_NOTES = {
    ("BatchNorm", "momentum"): "Both are in PyTorch's sense: MindSpore's nn.BatchNorm takes 1 minus that",
    ("BatchNorm", "training"): "A MindSpore cell trains only after set_train()",
    ("GELU", "approximate"): "MindSpore's nn.GELU is approximate by default, and its ops.gelu is exact",
}


@dataclass(frozen=True, slots=True)
class Slip:
    call: Call
    other: Call
    kind: str
    name: str
    values: tuple[Any, Any]
    shown: tuple[str, str]

    @property
    def counts_alone(self) -> bool:
        """Any other may be made up for by the code around it, as padding is by a `Pad` before the layer."""
        return self.name in _SLIGHT

    @property
    def note(self) -> str:
        return _NOTES.get((self.kind, self.name), "")


def slips_among(networks: tuple[Network, Network], ours: Sequence[Call], theirs: Sequence[Call]) -> Iterator[Slip]:
    """Layers of one kind are paired in order, once those with equal settings are set aside."""
    kinds, other_kinds = _by_kind(networks[0], ours), _by_kind(networks[1], theirs)
    for kind, calls in kinds.items():
        others = other_kinds.get(kind, [])
        twins = {call: [other for other in others if not any(_slips(networks, kind, call, other))] for call in calls}
        if len(calls) == len(others):
            for call, alike in twins.items():
                twins[call] = [other for other in alike if other in others][:1]
                others = [other for other in others if other not in twins[call]]
        else:
            others = [other for other in others if not any(other in alike for alike in twins.values())]
        for call, other in zip((call for call in calls if not twins[call]), others, strict=False):
            yield from _slips(networks, kind, call, other)


def differ(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list) and isinstance(theirs, list):
        # MindSpore runs a layer with fewer dimensions as one with more, which it puts first.
        count = max(len(ours), len(theirs)) if 1 in (len(ours), len(theirs)) else min(len(ours), len(theirs))
        return (ours * count)[-count:] != (theirs * count)[-count:]
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        return not math.isclose(ours, theirs, rel_tol=1e-5)
    return bool(ours != theirs)


def drops_at_random(network: Network, call: Call) -> bool:
    rate = network.facts(call).settings.get("p")
    return bool(rate) if rate is not None else call.facts.operator.name in ("bernoulli", "dropout", "nativedropout")


def _by_kind(network: Network, calls: Sequence[Call]) -> dict[str, list[Call]]:
    """A layer that ran as several operators is there once."""
    kinds: dict[str, list[Call]] = {}
    for call in calls:
        facts = network.facts(call)
        is_part = call.kind == "operator" and not facts.guessed
        is_later_part = is_part and facts in map(network.facts, network.sources(call))
        if facts.settings and not is_later_part:
            kinds.setdefault(facts.kind, []).append(call)
    return kinds


def _slips(networks: tuple[Network, Network], kind: str, call: Call, other: Call) -> Iterator[Slip]:
    stated = networks[0].facts(call).settings, networks[1].facts(other).settings
    ours, theirs = _normal(stated[0], _shape(call, other)), _normal(stated[1], _shape(other, call))
    for name in ours:
        if name in theirs and differ(ours[name], theirs[name]):
            shown = _shown(stated[0][name], ours[name]), _shown(stated[1][name], theirs[name])
            yield Slip(call, other, kind, name, (stated[0][name], stated[1][name]), shown)


def _shape(*calls: Call) -> list[int]:
    """That of the input. A dump can show a reshaped tensor as it was before, so either run's will do."""
    rows = (call.inputs[0].row for call in calls if call.inputs)
    return next((row["shape"] for row in rows if row and len(row["shape"] or ()) > 2), [])


def _normal(stated: Mapping[str, Any], shape: list[int]) -> dict[str, Any]:
    """Sizes become lists, and padding a list of what comes before and after each dimension."""
    settings = {name: _listed(value) if name in _SIZES else value for name, value in stated.items()}
    if (padding := settings.get("padding")) == "same":
        settings["padding"] = _same_padding(settings, shape[2:]) or padding
    elif padding is not None:
        sides = _listed(0 if padding == "valid" else padding)
        settings["padding"] = [each if isinstance(each, list) else [each, each] for each in sides]
    if isinstance(dim := stated.get("dim"), int) and shape:
        settings["dim"] = dim % len(shape)
    if len(shape) == 3:
        settings |= {name: value[-1:] for name, value in settings.items() if isinstance(value, list)}
    return settings


def _same_padding(settings: Mapping[str, Any], lengths: list[int]) -> list[list[int]]:
    sizes = ((settings.get(name, [1]) * len(lengths))[-len(lengths) :] for name in _SIZES[:3])
    totals = [
        max(0, (-(-length // stride) - 1) * stride + (kernel - 1) * dilation + 1 - length)
        for length, kernel, stride, dilation in zip(lengths, *sizes, strict=False)
        if stride
    ]
    return [[total // 2, total - total // 2] for total in totals]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _shown(stated: Any, normal: Any) -> str:
    if not isinstance(normal, list):
        return f"{normal:.7g}" if isinstance(normal, float) else repr(normal)
    texts = [_sides(each) if isinstance(each, list) else str(each) for each in normal]
    text = texts[0] if len({*texts}) == 1 else f"({', '.join(texts)})"
    return f"{stated!r} ({text})" if isinstance(stated, str) else text


def _sides(padding: list[int]) -> str:
    return str(padding[0]) if len({*padding}) == 1 else f"{padding[0]} before and {padding[-1]} after"
