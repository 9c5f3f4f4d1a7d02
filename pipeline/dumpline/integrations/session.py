"""What the callbacks share: one training's recorder, its findings for the loggers, and stopping on a fault."""

import inspect
import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from dumpline.capture.origins import StartOfJob
from dumpline.capture.recorder import Recorder
from dumpline.capture.shipping import Target
from dumpline.errors import BadArgument, StoppedOnFault

VERDICT_SECONDS = 60
_NO_FAULT = 2**62


class Report(NamedTuple):
    numbers: dict[str, float]
    text: str


class Session:
    def __init__(self, options: dict[str, Any], *, stop_on_fault: bool, counts_from: int) -> None:
        try:
            inspect.signature(Recorder).bind(None, None, **options)
        except TypeError as error:
            raise BadArgument(f"The callback {error}. It takes the recorder's keywords, and stop_on_fault.") from None
        is_light = "level" not in options and "config" not in options and not os.environ.get("DUMPLINE_LEVEL")
        self.options: dict[str, Any] = options | ({"level": "light"} if is_light else {})
        self.start_of_job, self._stops = StartOfJob(counts_from), stop_on_fault
        self.recorder: Recorder | None = None
        self._told = 0

    @property
    def has_begun(self) -> bool:
        return self.recorder is not None

    def begin(self, model: Any, optimizers: list[Any], first_step: int, reference: Any = None) -> None:
        self.end()
        known: dict[str, Any] = {"first_step": first_step, "reference": reference}
        self.recorder, self._told = Recorder(model, optimizers, **known | self.options), 0
        self.recorder.start_of_job = self.start_of_job
        self.recorder.begin_step()
        self.recorder.begin_evaluation()

    def end_step(self, device: Any, report: Callable[[Report], None]) -> None:
        """Raises StoppedOnFault on every rank, so that no code after the loop saves the weights either."""
        if not (recorder := self.recorder):
            return
        recorder.begin_evaluation()
        recorder.step()
        if recorder.shipper and (news := recorder.shipper.news[self._told :]):
            self._told += len(news)
            report(Report({}, "\n\n".join(news)))
        if self._stops and (step := _first_on_any_rank(recorder.fault_step, device)) is not None:
            self.finish(report)
            raise StoppedOnFault(
                f"Training was stopped, because step {step} has a NaN or Inf that does harm. "
                f"Run dumpline analyze {self.options.get('path') or 'on its recording'} to see where it began."
            )

    def finish(self, report: Callable[[Report], None] | None) -> None:
        """The rank that logs gives a `report`. With no store, the recorder itself knows only of non-finite values."""
        if not (recorder := self.recorder):
            return
        self.end()
        findings = _findings(recorder.shipper.target) if report and recorder.shipper else []
        if report and findings:
            counts = {
                f"dumpline/{kind}s": sum(one["severity"] == kind for one in findings) for kind in ("fault", "warning")
            }
            lines = (
                f"{one['severity'].capitalize()} at rank {one['rank']}, step {one['step']}: {one['summary']}"
                for one in findings
            )
            report(Report(counts | {"dumpline/first_step": findings[0]["step"]}, "\n\n".join(lines)))
        elif report and (step := recorder.fault_step) is not None:
            report(Report({"dumpline/faults": 1, "dumpline/first_step": step}, f"Fault at step {step}: a NaN or Inf"))

    def end(self, error: BaseException | None = None) -> None:
        recorder, self.recorder = self.recorder, None
        if recorder:
            recorder.__exit__(type(error) if error else None, error, None)

    def give_way(self) -> None:
        self.start_of_job = replace(self.start_of_job, gives_way=True)


def _first_on_any_rank(step: int | None, device: Any) -> int | None:
    torch = sys.modules["torch"]
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        steps = torch.tensor([_NO_FAULT if step is None else step], device=device)
        torch.distributed.all_reduce(steps, torch.distributed.ReduceOp.MIN)
        return None if (first := int(steps)) == _NO_FAULT else first
    return step


def _findings(target: Target) -> list[dict[str, Any]]:
    """Another process reads the store, since a job may have pinned the libraries that it takes."""
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))} | (
        {"DUMPLINE_STORE": target.store} if target.store else {}
    )
    command = [sys.executable, "-P", "-m", "dumpline", "diagnose", "--json", "--", str(target.run)]
    try:
        answer = subprocess.run(command, capture_output=True, env=os.environ | variables, timeout=VERDICT_SECONDS)
        return [found for found in json.loads(answer.stdout)["findings"] if found["severity"] != "note"]
    except (OSError, ValueError, subprocess.TimeoutExpired):  # the shipper has said why the store has no run
        return []
