"""A callback for Lightning's `Trainer`, under either of the package's names."""

import importlib
import importlib.util
import sys
from functools import partial
from typing import Any

from dumpline.integrations.session import Report, Session

__all__ = ["DumplineCallback"]


def _base() -> Any:
    """A trainer takes only its own package's callbacks, so the one that the job has imported counts."""
    names = ("lightning.pytorch", "pytorch_lightning")
    used = [name for name in names if name in sys.modules]
    used = used or [names[0] if importlib.util.find_spec("lightning") else names[1]]
    return type("Callback", tuple(importlib.import_module(name).Callback for name in used), {})


class DumplineCallback(_base()):  # type: ignore[misc]
    """Records `fit`, with steps numbered as in the loggers. It takes the recorder's keywords, and is light by default.

    With `stop_on_fault`, a harmful NaN or Inf raises StoppedOnFault on all ranks at its step's end.
    """

    def __init__(self, path: Any = None, *, stop_on_fault: bool = False, **options: Any) -> None:
        self.session = Session({"path": path, **options}, stop_on_fault=stop_on_fault, counts_from=0)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, number: int) -> None:
        """After a resume, Lightning has its count of steps right only by the first batch."""
        if not self.session.has_begun:
            self.session.begin(module, list(trainer.optimizers), _logged_step(trainer))
        if recorder := self.session.recorder:
            recorder.begin_step(_logged_step(trainer))
            recorder.begin_micro_batch()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, number: int) -> None:
        if not trainer.fit_loop._should_accumulate():
            self.session.end_step(module.device, partial(_log, trainer))
        elif recorder := self.session.recorder:
            recorder.begin_evaluation()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self.session.finish(partial(_log, trainer) if trainer.is_global_zero else None)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self.session.end(exception)


def _logged_step(trainer: Any) -> int:
    """`global_step` counts each optimizer's update, and the loggers count this."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


def _log(trainer: Any, report: Report) -> None:
    step = _logged_step(trainer)
    for logger in trainer.loggers if trainer.is_global_zero else ():
        if report.numbers:
            logger.log_metrics(report.numbers, step)
        if hasattr(logger, "log_text"):
            logger.log_text("dumpline/findings", columns=["finding"], data=[[report.text]], step=step)
        elif hasattr(experiment := getattr(logger, "experiment", None), "add_text"):
            experiment.add_text("dumpline/findings", report.text, step)  # type: ignore[union-attr]
