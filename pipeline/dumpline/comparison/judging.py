"""Whether two tensors agree, given how the runs have rounded so far."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dumpline.comparison import tolerances
from dumpline.comparison.answer import Agreement, Departure
from dumpline.comparison.distance import EQUAL, Distance, by_statistics, by_values, peak
from dumpline.comparison.ports.name_map import NameMap
from dumpline.comparison.sides import Side
from dumpline.errors import ValuesUnavailable
from dumpline.model.rows import Row
from dumpline.model.tensors import is_float
from dumpline.model.verdict import Problem

_PARALLEL = 0.99
"""The cosine above which two tiny tensors hold a signal, and not noise."""


@dataclass(frozen=True, slots=True)
class Options:
    tolerance: float | None = None
    statistics: bool = False
    names: NameMap | None = None
    """With a map, any two runs are compared layer by layer."""


@dataclass(slots=True)
class Drift:
    """What one rank's earlier tensors have shown."""

    steps: int = 0
    """Those that have agreed."""
    exact: bool = True
    rounding: float = 0.0
    """That of the coarsest type in which the runs have rounded differently."""
    worst: float = 0.0
    noisy: set[str] = field(default_factory=set)
    """The weights that an optimizer has moved by rounding error."""
    is_random: bool = False
    """True once two frameworks have drawn their own random numbers, after which no tensor can agree."""
    onset: "tuple[tuple[int, float], Departure] | None" = None
    """The latest place at which the error jumped while staying within the tolerance, and when."""


@dataclass(eq=False, slots=True)
class Pair:
    a: Row
    b: Row
    distance: Distance
    tolerance: float
    agreement: Agreement
    given: bool

    @property
    def error(self) -> float:
        return self.distance.error or 0.0

    def to_row(self) -> dict[str, Any]:
        row = {name: self.a[name] for name in ("order", "node", "op_type", "side", "slot", "occurrence", "role")}
        row |= {name: self.a[name] for name in ("dtype", "shape")}
        row |= {f"other_{name}": self.b[name] for name in ("node", "occurrence", "dtype", "shape")}
        row |= {"agreement": self.agreement, "mismatch": self.distance.mismatch or None, "tolerance": self.tolerance}
        measures = ("basis", "error", "max_abs_error", "max_rel_error", "cosine")
        return row | {name: getattr(self.distance, name) for name in measures}


@dataclass
class Judge:
    """For one rank's step."""

    ours: Side
    theirs: Side
    drift: Drift
    options: Options
    problems: list[Problem] = field(default_factory=list)
    _read: dict[Hashable, Distance] = field(default_factory=dict)

    def pair(self, a: Row, b: Row, given: bool = False) -> Pair:
        """A `given` tensor was not computed in the step, so earlier errors cannot excuse it."""
        distance, own = self._distance(a, b), tolerances.rounding_of(a["dtype"], b["dtype"])
        fresh = given or self.drift.exact
        limit = tolerances.tolerance_for(own if given else max(own, self.drift.rounding), not fresh)
        printed = a["measured"] != b["measured"] or (own and not a["measured"])
        if printed and distance.basis == "statistics":
            limit = limit._replace(mean=max(limit.mean, tolerances.PRINTED))
        if self.options.tolerance is not None and (own or not fresh):
            limit = tolerances.Tolerance(self.options.tolerance, self.options.tolerance * tolerances.LOOSER**2)
        agreement: Agreement = "different"
        if distance.identical or distance.basis is None:
            agreement = "identical" if distance.identical else "skipped"
        elif not distance.mismatch and limit.mean:
            if (distance.error or 0.0) <= limit.mean and distance.worst <= limit.worst:
                agreement = "close"
            elif not given and self._is_noise(a, b, distance, limit.mean):
                agreement = "noise"
        return Pair(a, b, distance, limit.mean, agreement, given)

    def _is_noise(self, a: Row, b: Row, distance: Distance, tolerance: float) -> bool:
        """A sum that should be zero, such as the gradient of a bias before a normalization, is all rounding error."""
        peaks = peak(a), peak(b)
        if peaks[0] is None or peaks[1] is None or not is_float(a["dtype"]):
            return False
        tiny = max(peaks[0], peaks[1]) <= self.ours.typical.get(a["role"], 0.0) * min(tolerance, 0.1) / 4
        signal = a["count"] > 1 and (distance.cosine or 0.0) > _PARALLEL
        return tiny and not signal and (not self.drift.exact or a["min"] < 0 < a["max"])

    def _distance(self, a: Row, b: Row) -> Distance:
        if a["count"] != b["count"]:
            return Distance("statistics", mismatch=f"the shape {a['shape']} against {b['shape']}")
        hashed = a["dtype"] == b["dtype"] and a["fingerprint"] is not None and b["fingerprint"] is not None
        if not a["count"] or (hashed and a["fingerprint"] == b["fingerprint"]):
            return EQUAL
        if a["kept"] and b["kept"] and not self.options.statistics:
            # A tensor is dumped again by each operator that reads it.
            which = (a["dtype"], a["fingerprint"], b["dtype"], b["fingerprint"])
            if which not in self._read:
                try:
                    self._read[which] = by_values(a, b, self.ours.values(a), self.theirs.values(b))
                except ValuesUnavailable as error:
                    reason = f"was compared by statistics alone, which --statistics would accept: {error}"
                    self.problems.append(Problem(a["path"], reason.removesuffix(".")))
                    self._read[which] = by_statistics(a, b, hashed)
            return self._read[which]
        alike = a["measured"] == b["measured"] and (a["measured"] or self._hashed_alike)
        return by_statistics(a, b, hashed and alike)

    @cached_property
    def _hashed_alike(self) -> bool:
        """Frameworks offer several hashes. Two dumps that share any value used the same one."""
        ours, theirs = ({row["fingerprint"] for row in side.rows} - {None} for side in (self.ours, self.theirs))
        return not ours.isdisjoint(theirs)
