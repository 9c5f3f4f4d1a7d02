"""Routers that send nearly all tokens to a few experts."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, note_sighting
from dumpline.model.observations import Routing
from dumpline.model.phrases import counted
from dumpline.model.spans import describe, to_spans
from dumpline.model.verdict import Finding

COLLAPSED = 0.9
TOKENS_PER_EXPERT = 4
LEAST_SPAN, LEAST_STEPS = 20, 3
LASTING_SPAN = 200
"""A collapse that has lasted for this many steps stays a warning once it is over, unless the run began with it."""


@dataclass
class RouterCollapse(Rule[None, None, None]):
    """For 20 steps or more, on every rank, a router gives 90% of its choices to the same quarter of its experts, or to
    as few as each token chooses.

    **Why it matters.** The other experts don't learn, and the job pays for a large model to train a small one.

    **Stays silent** for a collapse that ends within 200 steps or that the run began with and outgrew, for fewer than 4
    tokens to an expert, for favourites that change from batch to batch, and for shared experts. It knows a router as a
    `topk`, `max` or `argmax` over as many scores as there are experts beside it, in a list or along a weight's first
    axis.

    **Try** a load-balancing loss, or a larger weight for it. Make sure that it is added to the loss with its gradient.

    **Evidence.** Of the router's `experts`, the `favourites` got that `share` of the choices of so many `tokens`, each
    of which has `chosen` some.
    """

    name = "router_collapse"
    kinds = ("router_collapse",)
    version = 1
    needs = (LOOP, "weights")
    absorbs = ("dead_activation", "vanishing_gradients", "frozen_weight")

    current: dict[str, Sighting[Routing]] = field(default_factory=dict)
    ended: Sighting[Routing] | None = None
    first_step: int | None = None

    def update(self, step: Step[None, None, None]) -> None:
        self.first_step = step.number if self.first_step is None else self.first_step
        by_module: dict[str, list[tuple[int, Routing]]] = {}
        for rank, seen in step.observed(Routing):
            if seen.share >= COLLAPSED and seen.tokens * seen.chosen >= TOKENS_PER_EXPERT * seen.experts:
                by_module.setdefault(seen.module, []).append((rank, seen))
        if all(rank.is_whole and not rank.has_nan for rank in step.ranks):
            self._drop_ended(by_module, {rank.rank for rank in step.ranks})
        for module, routings in by_module.items():
            if len({seen.favourites[0] for _, seen in routings}) <= len(routings[0][1].favourites):
                for rank, seen in routings:
                    note_sighting(self.current, module, step.number, rank, seen)

    def findings(self) -> list[Candidate]:
        lasting = [
            one for one in self.current.values() if one.steps >= LEAST_STEPS and one.last_step - one.step >= LEAST_SPAN
        ]
        found = [*filter(None, [self.ended]), *lasting]
        return [Candidate(_finding(found[0], len(found) - 1))] if found else []

    def _drop_ended(self, by_module: dict[str, list[tuple[int, Routing]]], ranks: set[int]) -> None:
        for module, sighting in list(self.current.items()):
            same = {rank for rank, seen in by_module.get(module, ()) if seen.favourites[0] in sighting.first.favourites}
            if ranks.intersection(sighting.ranks) - same:
                del self.current[module]
                if sighting.last_step - sighting.step >= LASTING_SPAN and sighting.step != self.first_step:
                    self.ended = self.ended or sighting


def _finding(sighting: Sighting[Routing], others: int) -> Finding:
    seen = sighting.first
    summary = (
        f"The router of {seen.module} gives {seen.share:.0%} of its choices to "
        f"{describe('expert', to_spans(seen.favourites))} "
        f"of {seen.experts}, from step {sighting.step} to step {sighting.last_step}"
    )
    summary += f", and {counted(others, 'other router')} collapsed too" if others else ""
    return sighting.finding(
        "router_collapse", seen.module, f"{summary}. Add a load-balancing loss, or raise its weight"
    )
