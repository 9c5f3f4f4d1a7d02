"""Number a MindSpore dump's folders by the job's true steps, and note when each step has ended."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from dumpline.capture.mindspore_room import Room
from dumpline.config.choice import Choice
from dumpline.config.dump import DumpConfig
from dumpline.formats.mindspore.metadata import ORDER, STEP_ENDS, STEP_ENDS_HEADER
from dumpline.formats.mindspore.undumped import BETWEEN_STEPS

log = logging.getLogger("dumpline")


class StepCounter:
    """Left alone, MindSpore counts launches of graphs. A step can have several, and evaluation has more."""

    def __init__(self, config: DumpConfig, rank_folder: Callable[[], str], room: Room) -> None:
        self._choice, self._rank_folder, self._room = Choice(config), rank_folder, room
        self._step = config.common_dump_settings.initial_iteration or 0
        self._works, self._noting, self._headed = True, True, False
        self._is_marking = self._is_dumping = self._is_cut = False
        self._lock = threading.Lock()

    def pause(self) -> None:
        self._number(BETWEEN_STEPS)

    def begin(self) -> None:
        if not (self._choice.selects_step(self._step) and self._number(BETWEEN_STEPS)):
            return
        if not self._headed:
            self._headed = True
            self._note(STEP_ENDS_HEADER)
        if self._room.admits(self._step):
            self._is_dumping = self._number(self._step)

    def end(self) -> None:
        if self._is_dumping and self._number(BETWEEN_STEPS):
            with self._lock:
                self._is_dumping = self._is_cut = False
            self._note(f"{self._step},{time.time_ns() // 1_000}")
            self._room.note_dumped(self._step)
        self._step += 1

    def cut_if_full(self) -> None:
        """Called from another thread, since a step's size is unknown until one has been dumped, and can grow."""
        with self._lock:
            if self._is_dumping and not self._is_cut and self._room.is_disk_full():
                self._is_cut = True
                sys.modules["mindspore._c_expression"]._set_init_iter(BETWEEN_STEPS)
                self._room.skip(self._step, "disk")

    def warn_if_unmarked(self) -> None:
        if not (self._is_marking and self._works):
            self._room.warn_if_filling()

    def give_up(self, reason: str) -> None:
        if self._works:
            log.warning("%s, so the dump's steps are MindSpore's launches of graphs", reason)
        self._works = False

    def _number(self, iteration: int) -> bool:
        native = sys.modules["mindspore._c_expression"]
        if not hasattr(native, "_set_init_iter"):
            self.give_up("This release of MindSpore cannot be told a step's number")
        if self._works:
            self._is_marking = True
            # A call returns before its graph has run, and the number is read as each tensor is written.
            native.PyNativeExecutor_.get_instance().sync()
            native._set_init_iter(iteration)
        return self._works

    def _note(self, line: str) -> None:
        folder = f"{self._rank_folder()}/{ORDER}"
        try:
            os.makedirs(folder, exist_ok=True)
            with open(f"{folder}/{STEP_ENDS}", "a", encoding="ascii") as file:
                file.write(line + "\n")
        except OSError as error:
            if self._noting:
                log.warning("The end of step %d could not be noted: %s. Training goes on", self._step, error)
            self._noting = False


def callback_for(counter: StepCounter) -> Any:
    def begin_epoch(context: Any) -> None:
        if context.original_args().get("dataset_sink_mode"):
            counter.give_up("With dataset_sink_mode, a callback doesn't see each step")
        counter.pause()

    return sys.modules["mindspore"].train.LambdaCallback(
        on_train_epoch_begin=begin_epoch,
        on_train_step_begin=lambda context: counter.begin(),
        on_train_step_end=lambda context: counter.end(),
    )
