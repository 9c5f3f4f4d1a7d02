"""Dump a MindSpore job's tensors, and ship them while it trains."""

import atexit
import contextlib
import glob
import json
import logging
import math
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from dumpline.blobs.source import LocalSource
from dumpline.capture.mindspore_marks import CONFIG_VARIABLE
from dumpline.capture.mindspore_room import Room
from dumpline.capture.mindspore_selection import Marks
from dumpline.capture.mindspore_steps import StepCounter, callback_for
from dumpline.capture.mindspore_usage import default_reserve
from dumpline.capture.origins import origin_of
from dumpline.capture.shipping import Shipper, Target
from dumpline.config.choice import HOST_DEVICES, Choice
from dumpline.config.dump import DumpConfig, as_config
from dumpline.config.review import DIAGNOSTIC_PATH, review
from dumpline.errors import BadArgument
from dumpline.formats.mindspore.compiled_code import has_optimizer, kernels_without_backward
from dumpline.formats.mindspore.metadata import GRAPHS, ORDER, SETTINGS
from dumpline.formats.mindspore.undumped import BETWEEN_STEPS
from dumpline.graph.facts import USE_RECORDER
from dumpline.model.tags import GivenTags, checked_tags

T = TypeVar("T")
Location = str | os.PathLike[str]

POLL_SECONDS, GUARD_SECONDS = 0.2, 0.02
_GROUP_SIZES = ("MS_WORKER_NUM", "OMPI_COMM_WORLD_SIZE", "RANK_SIZE")

log = logging.getLogger("dumpline")


class Dumper:
    """Has MindSpore dump into `path`, and ships each finished step to the run `run`, by default named for the folder.

    Start it before the network is first called, and after any `set_dump`. `config` is a DumpConfig or its file; by
    default the one that `MINDSPORE_DUMP_CONFIG` names, else whatever is marked, else everything. `save_graphs` is a
    folder for the compiler's stages, or True for one beside `path`. `store`, `broker` and `ranks` are as for `watch`.

    It dumps no step that would leave less than `min_free_bytes` on the disk, by default a tenth of it, and deletes
    nothing. With `max_bytes`, each rank's oldest measured steps make room for new ones, except those around a fault.
    """

    _spent: ClassVar[str] = ""
    """This is the folder that an earlier Dumper of this process had MindSpore write to."""

    def __init__(
        self,
        path: Location | None = None,
        *,
        config: DumpConfig | Location | None = None,
        run: str | None = None,
        store: Location | None = None,
        broker: str | None = None,
        ranks: int | None = None,
        save_graphs: bool | Location = False,
        ship: bool = True,
        max_bytes: int | None = None,
        min_free_bytes: int | None = None,
        tags: GivenTags | None = None,
    ) -> None:
        for name, number, least in ("max_bytes", max_bytes, 1), ("min_free_bytes", min_free_bytes, 0):
            if number is not None and not (isinstance(number, int | float) and least <= number < math.inf):
                raise BadArgument(f"{name} must be a number of bytes, at least {least}, and not {number!r}.")
        given = config or os.environ.get(CONFIG_VARIABLE)
        self._given = as_config(given) if given else None
        self._path = _folder(path or (self._given.common_dump_settings.path if self._given else None))
        self._graphs = f"{self._path}_graphs" if save_graphs is True else save_graphs and os.path.abspath(save_graphs)
        self._target = Target(
            run, os.fspath(store) if store else None, broker, ranks, max_bytes and int(max_bytes), checked_tags(tags)
        )
        self._min_free_bytes, self._reserve = min_free_bytes, 0
        self._schedules = os.environ.get("MS_ROLE") == "MS_SCHED"
        self._ships = ship and not self._schedules
        self._grouped = any(os.environ.get(name, "1") not in ("", "1") for name in _GROUP_SIZES)
        self._described = self._resumes = self._is_mode_checked = False
        self._kernels: list[str] | None = None
        self._room: Room | None = None
        self._config: DumpConfig | None = None
        self._counter: StepCounter | None = None
        self._shipper: Shipper | None = None
        self._undo, self._closing, self._owner = contextlib.ExitStack(), threading.Event(), os.getpid()
        self._follower = threading.Thread(target=self._follow, name="dumpline-dumper", daemon=True)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> Self:
        """Raises `BadArgument` for a config that MindSpore would refuse. It closes by itself when the process ends."""
        if self._closing.is_set():
            raise BadArgument("This Dumper is closed.")
        if self._config:
            return self
        if Dumper._spent and "mindspore" in sys.modules:
            raise BadArgument(f"MindSpore takes one dump config for each process, and has one for {Dumper._spent}.")
        config = self._final_config()
        os.makedirs(self._path, exist_ok=True)
        self._resumes = self._has_tensors()
        with tempfile.NamedTemporaryFile("w", prefix="dumpline-", suffix=".json", delete=False) as file:
            file.write(config.to_json())
        self._undo.callback(Path(file.name).unlink, missing_ok=True)
        self._export(CONFIG_VARIABLE, file.name)
        if self._graphs:
            self._export("MS_DEV_SAVE_GRAPHS", os.environ.get("MS_DEV_SAVE_GRAPHS", "0").strip("0") or "1")
            self._export("MS_DEV_SAVE_GRAPHS_PATH", self._graphs)
        self._reserve = default_reserve(self._path) if self._min_free_bytes is None else int(self._min_free_bytes)
        self._room = Room(self._path, lambda: _group() or (0, 1), self._reserve, self._target.max_bytes, self._ships)
        self._config, self._counter = config, StepCounter(config, self._rank_folder, self._room)
        if not self._grouped:
            self._ship()
        self._follower.start()
        atexit.register(self.close)
        return self

    def callback(self) -> Any:
        """Return a callback for `Model.train` that numbers the dump by training steps and skips what runs between."""
        return callback_for(self._started_counter())

    def steps(self, batches: Iterable[T]) -> Iterator[T]:
        """Number the dump in a loop of your own: each iteration of `for batch in dumper.steps(batches)` is a step."""
        counter = self._started_counter()
        counter.pause()
        for batch in batches:
            counter.begin()
            try:
                yield batch
            finally:
                counter.end()

    def close(self) -> None:
        """Ends the dump, and waits up to a minute for its last steps to be shipped."""
        if not self._counter or self._closing.is_set() or os.getpid() != self._owner:
            return
        self._closing.set()
        atexit.unregister(self.close)
        self._follower.join()
        try:
            self._counter.warn_if_unmarked()
            if self._room:
                self._room.save()
            if "mindspore" in sys.modules and os.path.isdir(self._rank_folder()):
                Dumper._spent = self._path
                self._counter.pause()
        finally:
            self._undo.close()
            self._describe()
            self._check_mode(is_last=True)
            self._ship()
            if self._shipper:
                self._shipper.close()
        if not (self._has_tensors() or self._schedules or sys.exception()):
            log.warning(
                "Nothing was dumped into %s. MindSpore dumps only compiled code (GRAPH_MODE or jit) and only what the "
                "config selects, and it keeps the first config that it reads. For PyNative mode, use dumpline.Recorder",
                self._path,
            )

    def _final_config(self) -> DumpConfig:
        mindspore = sys.modules.get("mindspore")
        device = mindspore.get_context("device_target") if mindspore else None
        marks = Marks(mindspore) if mindspore else None
        default = DumpConfig.preset(dump_mode=2 if marks else 0, support_device=range(2 * HOST_DEVICES))
        config = (self._given or default).changed(path=self._path)
        if Choice(config).marked_only and not marks and device != "Ascend":
            raise BadArgument("The config has dump_mode 2, but nothing is marked. Call set_dump before starting.")
        if marks and not Choice(config).marked_only:
            log.warning("The marks of set_dump have no effect, since the config's dump_mode is not 2")
        elif marks and device != "Ascend":
            config = config.changed(dump_mode=1, kernels=marks.kernels())
        steps = str(config.common_dump_settings.iteration or "all").replace(" ", "").lower()
        config = config.changed(iteration=steps)
        remarks = review(config.to_dict(), device)[1]
        if errors := [str(remark) for remark in remarks if remark.severity == "error"]:
            raise BadArgument(f"MindSpore would refuse the dump config: {' '.join(errors)}")
        for remark in remarks:
            if remark.severity == "warning":
                log.warning("In the dump config, %s", remark)
        return config.changed(iteration=range(BETWEEN_STEPS)) if steps == "all" else config

    def _started_counter(self) -> StepCounter:
        if "mindspore" not in sys.modules:
            raise BadArgument("Steps can be marked only in the process that trains, once it has imported mindspore.")
        counter = self.start()._counter
        assert counter
        return counter

    def _export(self, name: str, value: str) -> None:
        if name in os.environ:
            self._undo.callback(os.environ.__setitem__, name, os.environ[name])
        else:
            self._undo.callback(os.environ.pop, name, None)
        os.environ[name] = value

    def _follow(self) -> None:
        """A process learns its rank only from `communication.init()`, which may come after the start."""
        assert self._counter
        polled = time.monotonic()
        while not self._closing.wait(GUARD_SECONDS):
            self._counter.cut_if_full()
            if time.monotonic() - polled < POLL_SECONDS:
                continue
            if not self._grouped or _group():
                self._ship()
                self._describe()
                self._check_mode(is_last=False)
            self._counter.warn_if_unmarked()
            polled = time.monotonic()

    def _rank_folder(self) -> str:
        return f"{self._path}/rank_{(_group() or (0, 1))[0]}"

    def _has_tensors(self) -> bool:
        return any(glob.iglob(f"{self._path}/rank_*/*/[0-9]*/[0-9]*"))

    def _describe(self) -> None:
        """Once a graph is compiled, the job's device and mode are settled.

        MindSpore saves the settings only in rank 0 of a CPU job, and only if it had the config from its start.
        """
        folder, mindspore = self._rank_folder(), sys.modules.get("mindspore")
        if self._described or not (mindspore and self._config and os.path.isdir(f"{folder}/{GRAPHS}")):
            return
        self._described = True
        facts = {"device_target": mindspore.get_context("device_target"), "ms_version": mindspore.__version__}
        with contextlib.suppress(OSError):  # they are there already, or the dump does without them
            os.mkdir(f"{folder}/{SETTINGS}")
            self._config.save(f"{folder}/{SETTINGS}/data_dump.json")
            with open(f"{folder}/{SETTINGS}/config.json", "w", encoding="utf-8") as file:
                json.dump(facts, file)

    def _check_mode(self, *, is_last: bool) -> None:
        """A job that has compiled its optimizer, and no backward pass before it, has run that pass eagerly."""
        if self._is_mode_checked or not self._described:
            return
        kernels = kernels_without_backward(LocalSource(), f"{self._rank_folder()}/{ORDER}")
        is_whole, self._kernels = is_last or kernels == self._kernels, kernels  # a list may be half written
        self._is_mode_checked = kernels is None or (is_whole and has_optimizer(kernels))
        mindspore = sys.modules["mindspore"]
        if kernels and self._is_mode_checked and mindspore.get_context("mode") == mindspore.PYNATIVE_MODE:
            log.warning("This job has compiled its optimizer, but no backward pass. %s", USE_RECORDER)

    def _ship(self) -> None:
        """In a group, each process ships its own rank. A process on its own may have launched the ranks."""
        if self._shipper or not self._ships or not self._config:
            return
        path, graphs, ranks = self._path, self._graphs, self._target.ranks
        if group := _group() if self._grouped else None:
            path, graphs = self._rank_folder(), graphs and f"{graphs}/rank_{group[0]}"
            ranks = ranks or (group[1] if all(map(Choice(self._config).selects_rank, range(group[1]))) else None)
        also = [graphs] if graphs else []
        first_step = self._config.common_dump_settings.initial_iteration or 0
        origin = origin_of(self._path, *(group or (0, 1)), first_step, resumes=self._resumes)
        target, name = replace(self._target, ranks=ranks), os.path.basename(self._path)
        self._shipper = Shipper(path, origin, target, name, also, self._reserve)
        self._shipper.start()


def _folder(path: Location | None) -> str:
    if path:
        return os.path.abspath(os.path.expanduser(path))
    if root := os.environ.get(DIAGNOSTIC_PATH):
        return os.path.abspath(f"{root}/debug_dump")
    raise BadArgument("Give the Dumper a path to dump into, or a config that has one.")


def _group() -> tuple[int, int] | None:
    """Return this process's rank and the number of ranks, once they are known."""
    module = sys.modules.get("mindspore.communication")
    if not getattr(getattr(module, "GlobalComm", None), "INITED", False):  # it may be half imported
        return None
    assert module
    return module.get_rank(), module.get_group_size()
