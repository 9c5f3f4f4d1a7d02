"""Count the tokens that each router of a mixture of experts sends to each expert."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.observers.observer import FunctionCall, JobView, Observer, plain
from dumpline.model.observations import MAX_NAMES, Observation, Routing

SAMPLED = 4_096
NOTICED = 0.8
"""A router is noted only if its favourites have this share."""
MAX_NOTED = 4


@dataclass(eq=False, slots=True)
class _Router:
    chosen: int
    stack: int
    members: set[ModuleEntry]
    """These are its experts. There are none if the experts are the first axis of a weight."""
    loads: Any = 0
    tokens: int = 0
    has_routed: bool = False


class Routers(Observer):
    """A router chooses among as many scores as there are experts beside it, and then one of those runs."""

    functions = ("topk", "max", "argmax")

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._experts: dict[tuple[ModuleEntry, int], set[ModuleEntry] | None] = {}
        self._routers: dict[tuple[ModuleEntry, int], _Router] = {}
        self._latest: _Router | None = None

    def note_function(self, call: FunctionCall) -> None:
        scores, modules = plain(call.argument(0, "input")), self.job.modules
        if scores is None or not modules or not modules[-1].module.training or not scores.is_floating_point():
            return
        axis = call.argument(2, "dim", -1) if call.name == "topk" else call.argument(1, "dim")
        if scores.dim() < 2 or not isinstance(axis, int) or axis not in (-1, scores.dim() - 1):
            return
        experts, chosen = scores.shape[-1], call.argument(1, "k") if call.name == "topk" else 1
        if (key := (modules[-1], experts)) not in self._experts:
            found = (_experts_of(entry, experts) for entry in reversed(modules[-2:]))
            self._experts[key] = next((members for members in found if members is not None), None)
        if (members := self._experts[key]) is None or 2 * chosen > experts:
            return
        router = self._latest = self._routers.setdefault(key, _Router(chosen, self.job.stack(), members))
        choices = (call.result if call.name == "argmax" else call.result[1]).reshape(-1, chosen)
        sample = choices[:: len(choices) // SAMPLED + 1].reshape(-1, 1)
        router.loads = router.loads + (sample == torch.arange(experts, device=sample.device)).sum(0)
        router.tokens += len(choices)
        router.has_routed |= not members

    def enter(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any]) -> None:
        if self._latest and entry in self._latest.members:
            self._latest.has_routed = True

    def leave(self, entry: ModuleEntry, output: Any) -> None:
        if len(self.job.modules) == 1:
            self._latest = None

    def end_step(self) -> list[Observation]:
        routers, self._routers, found = self._routers, {}, list[Observation]()
        for (entry, experts), router in routers.items():
            loads = router.loads.tolist()
            busiest = sorted(range(experts), key=lambda at: -loads[at])[: max(router.chosen, experts // 4)]
            if router.has_routed and (share := sum(loads[at] for at in busiest) / sum(loads)) >= NOTICED:
                favourites, source = tuple(at for at in busiest if loads[at])[:MAX_NAMES], self.job.source(router.stack)
                found.append(
                    Routing(entry.name, experts, router.chosen, router.tokens, favourites, round(share, 3), source)
                )
        return found[:MAX_NOTED]


def _experts_of(entry: ModuleEntry, count: int) -> set[ModuleEntry] | None:
    for part in (entry, *entry.children):
        is_list = isinstance(part.module, nn.ModuleList | nn.ModuleDict) and len(part.children) == count
        if is_list and all(next(child.module.parameters(), None) is not None for child in part.children):
            return set(part.children)
        own = () if part.builtin else part.module.parameters(recurse=False)
        if any(weight.dim() == 3 and len(weight) == count for weight in own):
            return set()
    return None
