"""A callback for Hugging Face's `Trainer`, and so for TRL's trainers and PEFT's models."""

import sys
from functools import partial
from typing import Any

from transformers import Trainer, TrainerCallback

from dumpline.integrations.session import Report, Session

__all__ = ["DumplineCallback"]


class DumplineCallback(TrainerCallback):  # type: ignore[misc]
    """Records the training, with steps numbered from 1 as in the trainer's logs. It takes the recorder's keywords, and
    is light by default. With `stop_on_fault`, a harmful NaN or Inf raises StoppedOnFault on all ranks at its step's
    end.
    """

    def __init__(self, path: Any = None, *, stop_on_fault: bool = False, **options: Any) -> None:
        self.session = Session({"path": path, **options}, stop_on_fault=stop_on_fault, counts_from=1)
        self._trainer: Any = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._trainer = _running_trainer()
        model, reference = given["model"], getattr(self._trainer, "ref_model", None)
        self.session.begin(
            model, [given["optimizer"]], state.global_step + 1, None if reference is model else reference
        )

    def on_step_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if recorder := self.session.recorder:
            recorder.begin_step(state.global_step + 1)
            recorder.begin_micro_batch()

    def on_substep_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if recorder := self.session.recorder:
            recorder.begin_micro_batch()

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self.session.end_step(args.device, partial(self._log, args, state, control))

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self.session.finish(partial(self._log, args, state, control) if state.is_world_process_zero else None)
        self._trainer = None

    def _log(self, args: Any, state: Any, control: Any, report: Report) -> None:
        """This goes round `Trainer.log`, which would add to the history that checkpoints hold."""
        logs = {**report.numbers, "dumpline/findings": report.text}
        for callback in self._trainer.callback_handler.callbacks if self._trainer else ():
            if type(callback).on_log.__module__ != "transformers.trainer_callback":  # those only print
                callback.on_log(args, state, control, logs=dict(logs), model=self._trainer.model)


def _running_trainer() -> Any:
    """A callback is not given its trainer, which has the reference model and the loggers."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if isinstance(trainer := frame.f_locals.get("self"), Trainer):
            return trainer
    return None
