"""Tell every observer what the job does. One that fails is dropped, and the step's record stays whole."""

import logging
from collections.abc import Callable
from typing import Any

from torch import Tensor

from dumpline.capture.call_stacks import CallStacks
from dumpline.capture.pulse import Pulse
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.blocks import BlockGroups
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.observers.observer import FunctionCall, JobView, Observer
from dumpline.capture.pytorch.observers.registry import OBSERVERS
from dumpline.capture.pytorch.tally import Tally
from dumpline.capture.pytorch.weight_norms import WeightNorms
from dumpline.capture.pytorch.weights import Inventory
from dumpline.capture.step_record import StepRecord
from dumpline.capture.value_files import ValueFiles
from dumpline.model.codec import adapter_of
from dumpline.model.observations import Observation, Observations

_EVENTS = [name for name, method in vars(Observer).items() if callable(method) and not name.startswith("_")]

log = logging.getLogger("dumpline")


class Observers:
    def __init__(
        self,
        inventory: Inventory,
        groups: BlockGroups,
        call_stacks: CallStacks,
        weight_norms: WeightNorms,
        evidence_bytes: int,
        pulse: Pulse,
    ) -> None:
        self.job = JobView(
            inventory, groups, call_stacks, weight_norms, Tally(inventory, pulse), self._guard, evidence_bytes
        )
        self._observers = [kind(self.job) for kind in OBSERVERS]
        self._record: StepRecord | None = None
        self._handles: list[Any] = []
        self._failures: list[str] = []
        self._running: list[Any] = []
        self._followers: list[Any] = []
        self._subscribe()

    def add(self, observer: Observer) -> None:
        self._observers.append(observer)
        self._subscribe()

    def attach(self) -> None:
        self._handles = [handle for observer in self._observers for handle in observer.attach()]

    def detach(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def begin_step(self, record: StepRecord | None, values: ValueFiles | None, tally: Tally) -> None:
        self._record, job = record, self.job
        job.record, job.values = record, values
        job.modules.clear()
        self._running.clear()
        if record:
            job.step, job.is_detailed, job.tally = record.step, not record.is_light, tally
            self.tell("begin_step")
            self._followers = [one.note_function for one in self._observers if one.follows_all]

    def end_step(self) -> Observations:
        found: list[Observation] = []
        for method in self._listeners["end_step"]:
            self._guard(method, into=found)
        if self._record:
            self._record.caveats |= dict.fromkeys(self._failures)
            self._failures.clear()
        self._record = None
        return tuple(filter(_can_be_stored, found))

    def tell(self, event: str, *arguments: Any) -> None:
        if listeners := self._record and self._listeners[event]:
            with private.DisableTorchFunction(), private.DisableTorchDispatch(), private.DisableFuncTorch():
                for method in listeners:
                    try:
                        method(*arguments)
                    except Exception as error:
                        self._drop(method, error)

    def enter(self, entry: ModuleEntry, module: Any, args: Any, kwargs: dict[str, Any]) -> None:
        job = self.job
        if not job.modules and private.current_graph_task_id() == -1:
            job.watcher = None
            self.tell("call_model", entry, args, kwargs)
        job.modules.append(entry)
        self._running.append(module)
        if job.is_detailed:
            self.tell("enter", entry, args, kwargs)

    def leave(self, entry: ModuleEntry, module: Any, output: Any) -> None:
        if not any(module is running for running in self._running):
            return
        if self.job.is_detailed:
            self.tell("leave", entry, output)
        while self._running.pop() is not module:
            pass
        del self.job.modules[len(self._running) :]

    def note_function(self, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name = getattr(function, "__name__", "")
        if (listeners := self._by_function.get(name)) or self._followers:
            if name == "__get__":
                if not isinstance(result, Tensor):
                    return
                name = getattr(function.__self__, "__name__", name)
            for method in (*(listeners or ()), *self._followers):
                if self.job.is_detailed or method.__self__ is self.job.watcher:
                    self._guard(method, FunctionCall(name, args, kwargs, result))

    @property
    def is_watching(self) -> bool:
        """True while a light step's call of the model is to be shown to an observer."""
        return bool(self.job.watcher and self.job.modules)

    def _guard(self, method: Any, *arguments: Any, into: list[Observation] | None = None) -> None:
        if self._record and method.__self__ in self._observers:
            try:
                with private.DisableTorchFunction(), private.DisableTorchDispatch(), private.DisableFuncTorch():
                    result = method(*arguments)
                    if into is not None:
                        into.extend(result)
            except Exception as error:
                self._drop(method, error)

    def _drop(self, method: Any, error: Exception) -> None:
        log.debug("An observer failed", exc_info=True)
        what = type(method.__self__).__module__.rpartition(".")[2].replace("_", " ")
        failure = f"Some silent errors were not looked for: the recorder's watch on {what} failed with {error!r:.200}"
        self._failures.append(failure)
        self._observers = [one for one in self._observers if one is not method.__self__]
        self._subscribe()

    def _subscribe(self) -> None:
        self._listeners: dict[str, list[Callable[..., Any]]] = {
            event: [getattr(one, event) for one in self._observers if _overrides(one, event)] for event in _EVENTS
        }
        self._followers = []
        self._by_function: dict[str, list[Any]] = {}
        for observer in self._observers:
            for name in observer.functions:
                self._by_function.setdefault(name, []).append(observer.note_function)


private.hide_from_compiler(Observers.tell, Observers._guard)


def _overrides(observer: Observer, event: str) -> bool:
    return getattr(type(observer), event) is not getattr(Observer, event)


def _can_be_stored(observation: Observation) -> bool:
    """False if it has a number that is not finite, of which the step's rows tell."""
    adapter = adapter_of(Observations)
    try:
        adapter.validate_json(adapter.dump_json((observation,)))
    except ValueError:
        return False
    return True
