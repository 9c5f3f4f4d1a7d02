"""Observations that come again from step to step, and the findings that rules make of them."""

from dataclasses import asdict, dataclass, field
from typing import Any, Generic, TypeVar

from dumpline.model.observations import Names
from dumpline.model.phrases import counted
from dumpline.model.verdict import Finding, Severity

MAX_SIGHTINGS = 16

Seen = TypeVar("Seen")


@dataclass(slots=True)
class Sighting(Generic[Seen]):
    first: Seen
    rank: int
    step: int
    last_step: int
    steps: int = 1
    """At how many it was seen."""
    ranks: list[int] = field(default_factory=list)

    def finding(self, kind: str, node: str, summary: str, severity: Severity = "warning", step: int = -1) -> Finding:
        """Its evidence is the observation."""
        seen: Any = self.first
        evidence = {name: _as_json(value) for name, value in asdict(seen).items() if name not in _SHOWN_APART}
        spread = {"ranks": sorted(self.ranks), "last_step": self.last_step}
        spread |= {"weights": seen.count} if "weights" in evidence and hasattr(seen, "count") else {}
        first = self.step if step < 0 else step
        return Finding(kind, severity, self.rank, first, node, seen.source, summary, evidence | {"spread": spread})


def note_sighting(
    sightings: dict[str, Sighting[Seen]], key: str, step: int, rank: int, seen: Seen
) -> Sighting[Seen] | None:
    """Those with one key are of one cause. None if there are too many causes to follow."""
    if key not in sightings and len(sightings) >= MAX_SIGHTINGS:
        return None
    sighting = sightings.setdefault(key, Sighting(seen, rank, step, step))
    sighting.steps += step > sighting.last_step
    sighting.last_step = step
    if rank not in sighting.ranks:
        sighting.ranks.append(rank)
    return sighting


def and_others(names: Names, count: int, noun: str = "weight") -> str:
    """Such as "fc.weight and 3 other weights"."""
    if count <= 2:
        return " and ".join(names[:2])
    return f"{names[0]} and {counted(count - 1, f'other {noun}')}"


_SHOWN_APART = ("what", "source", "node", "since", "count")


def _as_json(value: object) -> object:
    return list(map(_as_json, value)) if isinstance(value, tuple) else value
