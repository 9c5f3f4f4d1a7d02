"""Find a MindSpore job's network and optimizers as it first differentiates, in PyNative mode."""

import gc
import logging
from collections.abc import Callable
from typing import Any

from mindspore import nn

from dumpline.capture.mindspore import private
from dumpline.capture.mindspore.optimizers import count_of, is_optimizer
from dumpline.capture.patches import Patch
from dumpline.integrations.outermost import Candidate, by_name, outermost

MAX_SEARCHES = 8
"""A job that takes so many gradients with no optimizer is taken to have none."""
_WRAPPERS = ("mindspore.nn.wrap", "mindspore.train", "mindspore.boost")

log = logging.getLogger("dumpline")


class Discovery:
    def __init__(self, is_free: Callable[[], bool], start: Callable[..., None]) -> None:
        self._is_free, self._start, self._searches = is_free, start, 0
        self._patch = Patch(private.Executor, "new_graph", self._begin_graph)

    def _begin_graph(self, original: Callable[..., Any], executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The recorder wraps this too."""
        cells = [one for one in gc.get_objects() if issubclass(type(one), nn.Cell)]
        optimizers, self._searches = [cell for cell in cells if is_optimizer(cell)], self._searches + 1
        if not optimizers and self._searches < MAX_SEARCHES:
            return original(executor, *args, **kwargs)
        self._patch.remove()
        try:
            if optimizers and self._is_free():
                self._record(cells, optimizers)
        except Exception as error:
            log.warning("This job is not recorded: %r", error)
        return executor.new_graph(*args, **kwargs)

    def _record(self, cells: list[Any], optimizers: list[Any]) -> None:
        held, candidates = {id(weight) for optimizer in optimizers for weight in optimizer.parameters}, []
        for cell in cells:
            parts = [inner for _, inner in cell.cells_and_names()]
            if not (type(cell).__module__.startswith(_WRAPPERS) or any(map(is_optimizer, parts))):
                weights = frozenset(held.intersection(map(id, cell.get_parameters())))
                candidates.append(Candidate(cell, weights, frozenset(map(id, parts))))
        networks = outermost(candidates, None)
        steps = min(map(count_of, optimizers))
        self._start(networks[0] if len(networks) == 1 else by_name(networks), optimizers, steps, has_state=bool(steps))
