"""Values that grow from step to step, and where that began."""

import math
import re
import statistics
from dataclasses import dataclass, field
from operator import itemgetter

from dumpline.diagnosis.evidence import statistics_of
from dumpline.diagnosis.flow import Row, extreme_of
from dumpline.diagnosis.trends.tensors import ROLES
from dumpline.diagnosis.trends.view import View
from dumpline.diagnosis.weight_names import layer_of
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep

MEMORY = 8
# Levels and their differences are in powers of two.
CALM = 0.25
"""A level no further above the recent median is not growing."""
RISE = 0.5
GENTLE = 2.0
"""A smaller climb that ends in a leap was ordinary learning, and the leap is where the growth began."""
ALARMING = {"weight": 6.6, "activation": 10.0, "gradient": 6.6}
"""Above the highest level from before the climb."""
TELLING = 3.3
"""A climb that is worth telling of once something has overflowed. No climb counts that ends below this level."""
_IDENTITY = itemgetter("key", "side", "slot", "occurrence")
_SCALE = re.compile(r"loss_scale|scale_sense|scaling_sens")


@dataclass(slots=True)
class Climb:
    """The largest value of one role, since it was last calm."""

    recent: list[float] = field(default_factory=list)
    record: float = 0.0
    """The highest level before this climb."""
    base: float = 0.0
    mark: float = 0.0
    """The level at the last rise."""
    rises: int = 0
    entries: list[RankStep] = field(default_factory=list)
    """The last calm step, the first after it, the one at which the level had doubled, and the latest."""
    judged: int = 0
    """1 once it has been looked into as telling, and 2 as alarming."""

    def fold(self, level: float, entry: RankStep) -> None:
        if not self.recent or level <= statistics.median(self.recent) + CALM:
            self.record = max(self.record, self.mark, level) if self.recent else level
            self.base, self.mark, self.rises, self.entries, self.judged = level, level, 0, [entry], 0
        else:
            climbed = self.recent[-1] - self.base
            if climbed < GENTLE and level - self.recent[-1] > 2 * max(climbed, RISE):
                self.record = max(self.record, self.recent[-1])
                self.base, self.mark, self.rises, self.entries = self.recent[-1], self.recent[-1], 0, self.entries[-1:]
            if len(self.entries) == 1:
                self.entries += [entry] * 3
            if self.mark < self.base + 1:
                self.entries[2] = entry
            self.entries[3] = entry
            if level > self.mark + RISE:
                self.mark, self.rises = level, self.rises + 1
        self.recent = [*self.recent, level][-MEMORY:]

    @property
    def is_telling(self) -> bool:
        return self.rises >= 2 and self.mark >= max(self.base + TELLING, self.record + 1, TELLING)

    def is_alarming(self, role: str) -> bool:
        return self.rises >= 3 and self.mark >= max(self.record + ALARMING[role], TELLING)


def exploding(calm: View, early: View, late: View, since: int) -> Finding | None:
    """At the weight that led the growth or, if none did, at the first tensor in execution order that took part."""
    old, middle, new = _sizes(calm), _sizes(early), _sizes(late)
    for role, floor in zip(ROLES, _floors(old), strict=True):  # a bias that began at zero has not exploded
        old[role] = {key: (max(size, floor), row) for key, (size, row) in old[role].items()}

    def grown(role: str, soon: float, in_all: float) -> list[tuple[float, tuple[object, ...]]]:
        # What led the growth may have no finite value left.
        ends = {**dict.fromkeys(middle[role] if soon else (), (math.inf, None)), **new[role]}
        keys = (key for key, (size, _) in ends.items() if key in old[role] and size >= in_all * old[role][key][0])
        factors = ((middle[role].get(key, (0.0,))[0] / old[role][key][0], key) for key in keys)
        return [each for each in factors if each[0] >= soon]

    for role, soon, in_all in (
        ("weight", 1.5, 4),
        ("activation", 2, 8),
        ("weight", 0, 4),
        ("activation", 0, 8),
        ("gradient", 0, 8),
    ):
        if found := grown(role, soon, in_all):
            _, key = max(found, key=lambda each: each[0]) if role == "weight" else found[0]
            view, sizes = (late, new) if key in new[role] else (early, middle)
            (_, row), (_, first) = sizes[role][key], old[role][key]
            start, end = abs(extreme_of(first)), abs(extreme_of(row))
            summary = f"{row['node']} began to grow at step {since}: its largest value went from {start:.3g}"
            summary += f" to {end:.3g} by step {view.entry.step}"
            layer = layer_of(row["node"]) if role == "weight" else row["node"].rpartition("/")[0] or row["node"]
            evidence = {"layer": layer, "role": role, "from": start, "to": end, "tensor": statistics_of(row)}
            return view.warning("exploding", since, row, summary, evidence)
    return None


_Sizes = dict[str, dict[tuple[object, ...], tuple[float, Row]]]


def _sizes(view: View) -> _Sizes:
    """The largest value of each tensor, with gradients unscaled."""
    scales = (row["max"] for row in view.rows if row["count"] == 1 and _SCALE.search(row["node"]))
    scale = next(scales, None) or 1.0
    sizes: _Sizes = {}
    for role, places in zip(ROLES, view.sizes.growable(view.selection), strict=True):
        rows = (view.rows[at] for at in places if view.rows[at]["max"] is not None)
        # A gradient as the optimizer gets it may have been unscaled already.
        rows = (row for row in rows if row["op_type"] != "Gradient")
        divisor = scale if role == "gradient" else 1.0
        sizes[role] = {_IDENTITY(row): (abs(extreme_of(row)) / divisor, row) for row in rows}
    return sizes


def _floors(sizes: _Sizes) -> list[float]:
    return [statistics.median_low([size for size, _ in sizes[role].values() if size] or [1.0]) for role in ROLES]
