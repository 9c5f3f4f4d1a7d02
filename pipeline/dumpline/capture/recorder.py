"""Record a training job from inside it."""

import atexit
import contextlib
import logging
import os
import sys
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import TracebackType
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from dumpline import kernel
from dumpline.capture.boundaries import Boundaries
from dumpline.capture.call_stacks import NOWHERE, CallStacks
from dumpline.capture.folder import RankFolder
from dumpline.capture.job import Job, JobOptions
from dumpline.capture.known_tags import tags_of
from dumpline.capture.light_output import LightOutput
from dumpline.capture.origins import StartOfJob, is_restart, origin_of
from dumpline.capture.output import Output
from dumpline.capture.pulse import Pulse
from dumpline.capture.ranks import declared_rank
from dumpline.capture.schedule import Schedule
from dumpline.capture.shipping import Shipper, Target
from dumpline.capture.step_record import MAX_CALLS, Measurement, RecordedNode, StepRecord
from dumpline.capture.watchdog import PATIENCE_SECONDS, Watchdog
from dumpline.capture.writing import StepWriter
from dumpline.config.choice import Choice
from dumpline.config.dump import DumpConfig, as_config
from dumpline.errors import BadArgument
from dumpline.formats.places import MAX_RANK
from dumpline.formats.recorded import layout
from dumpline.kernel.arrays import chunks_of
from dumpline.model.tags import GivenTags, checked_tags
from dumpline.model.tensors import NEG_INF, Role
from dumpline.model.verdict import CUT_SHORT

MAX_NAME = 1_000
OLDEST_TORCH = "2.9"
"""PyTorch's version compares with this by its numbers. Before it, a dispatch mode turns off `torch.compile`."""
Level = Literal["light", "module", "operator"]

log = logging.getLogger("dumpline")


class Recorder:
    """Records the training of a PyTorch module or a MindSpore cell, and any array given to `log`, for `analyze`, `push`
    and `watch`.

    `model` is a module or a cell, or a list of this rank's pipeline stages or of their modules. `level` is by default
    `DUMPLINE_LEVEL`, or else "module".

    A step ends with `optimizer.step()`, with that of the last of several optimizers, or with `step()`. With no
    `config` it keeps the statistics of every step. Given a `run`, `store` or `broker`, it also ships each step.
    Unless `rerun` is False, it finds the operator and line of the first harmful NaN or Inf at any level.
    With `probe`, or by default `DUMPLINE_PROBE=1`, extra passes at the first step look for samples that mix and for a
    wrong custom `backward`. `reference` is a model that the loss also reads and that is not trained.
    Once it has started, no failure of its own reaches the job: it warns once, and the recording shows the gap.
    """

    started: ClassVar[list["Recorder"]] = []
    """These are the recorders of this process that have not been closed."""

    def __init__(
        self,
        model: Any = None,
        optimizer: Any = None,
        *,
        path: str | os.PathLike[str] | None = None,
        config: DumpConfig | str | os.PathLike[str] | None = None,
        level: Level | None = None,
        rerun: bool = True,
        probe: bool | None = None,
        first_step: int = 0,
        rank: int | None = None,
        ranks: int | None = None,
        max_bytes: int = 16 << 30,
        evidence_bytes: int = 128 << 20,
        run: str | None = None,
        store: str | os.PathLike[str] | None = None,
        broker: str | None = None,
        patience: float | None = None,
        reference: Any = None,
        tags: GivenTags | None = None,
    ) -> None:
        self._boundaries, self._reference = Boundaries(), reference
        self._config = DumpConfig.preset("statistics") if config is None else as_config(config)
        self._choice = Choice(self._config)
        if not (path := path or self._config.common_dump_settings.path):
            raise BadArgument("Give the recorder a path, or a config that has one.")
        chosen = _level_of(level, self._choice)
        for name, number in ("first_step", first_step), ("max_bytes", max_bytes), ("evidence_bytes", evidence_bytes):
            if not 0 <= number < 10**15:
                raise BadArgument(f"{name} must be from 0 to 10^15, not {number!r}.")
        rank, self._declared_ranks = _rank_and_size(rank, ranks)
        ranks = self._declared_ranks or rank + 1
        self._step, self._call_stacks = int(first_step), CallStacks()
        self._job: Job | None = None
        self._pulse, floor = Pulse(self._step, has_peers=ranks > 1), _patience_of(patience)
        status = layout.Status(layout.SIGNATURE, layout.VERSION, rank, ranks, chosen, tags=checked_tags(tags))
        if model is not None or optimizer is not None:
            self._job = self._job_of(model, optimizer, chosen, evidence_bytes, rerun, _probe_of(probe))
            self._call_stacks, status.framework = self._job.call_stacks, self._job.framework

        self._root = Path(path).expanduser().absolute()
        self._folder = RankFolder(self._root / f"rank_{rank}", status, max_bytes)
        self._folder.reserve(self._pulse.size)
        self._watchdog = Watchdog(self._pulse, floor, lambda: self._folder.path if self._folder.is_open else None)
        self._error: BaseException | None = None
        writing = self._folder, StepWriter(self._folder, self._choice, self._call_stacks), self._warn
        self._schedule = Schedule() if chosen == "light" else None
        status.blocks = self._job.blocks if self._job and self._schedule else []
        self._output = LightOutput(*writing, bool(self._job)) if self._schedule else Output(*writing)
        self._shipper: Shipper | None = None
        self._target = (
            Target(run or None, os.fspath(store) if store else None, broker, ranks) if run or store or broker else None
        )
        self._listed = lru_cache(maxsize=MAX_CALLS)(self._choice.selects_node) if self._choice.listed_kernels else None
        self._marked_only, self._obeys_marks = self._choice.marked_only, config is None or self._choice.marked_only
        self._record: StepRecord | None = None
        self._values = self._output.values(self._step)
        self._logged: dict[str, int] = {}
        self._earlier_error: BaseException | None = None
        self._state, self._owner, self._warned = "new", os.getpid(), False
        self.fault_step: int | None = None
        """This is the first step at which a non-finite value did harm on this rank."""
        self.start_of_job = StartOfJob()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._record and kind and not issubclass(kind, SystemExit | GeneratorExit) and self._has_begun(self._record):
            self._record.problems[f"{CUT_SHORT} {kind.__name__}"] = None
        self._error = error
        self.close()

    def start(self) -> Self:
        """Start recording without `with`. The recorder is then closed when the process exits."""
        if self._state == "closed":
            raise BadArgument("This recorder has been closed. Make another, with first_step to carry on from it.")
        if self._state == "new" and os.environ.get("MS_ROLE") == "MS_SCHED":
            self._state = "idle"  # msrun's scheduler runs the job's script too, and is no rank
        if self._state == "new":
            for other in [other for other in Recorder.started if other.start_of_job.gives_way]:
                other.close()
            self._state = "started"
            Recorder.started.append(self)
            status, resumes = self._folder.status, bool(self._job and self._job.optimizers.has_state)
            status.origin = origin_of(str(self._root), status.rank, self._declared_ranks, self._step, resumes=resumes)
            if self._step == self.start_of_job.counts_from and not is_restart() and not resumes:
                status.origin = replace(status.origin, afresh=True)
            status.tags = tags_of(status, self._job.tags if self._job else None)
            self._output.open()
            self._watchdog.start()
            if not self._choice.selects_rank(self._folder.status.rank):
                self._job = None
            if self._job:
                self._consult_marks(self._job.attach())
            if self._target:
                self._shipper = Shipper(self._folder.rank_path, status.origin, self._target, self._root.name).start()
            self._earlier_error = getattr(sys, "last_value", None)
            atexit.register(self._close_at_exit)
            self._begin()
            if self._record and self.start_of_job.caveat:
                self._record.caveats[self.start_of_job.caveat] = None
        return self

    def begin_step(self, number: int | None = None) -> None:
        """Says that training goes on, with the step that the framework calls `number`. Only `step` now ends a step."""
        self._boundaries.ends_steps = True
        self._note_evaluation(False)
        is_later = self._state == "started" and number is not None and number > self._step
        if is_later and self._record and self._has_begun(self._record):
            self._end()
        if is_later and number is not None:
            self._step, self._record = number, None
            self._begin()

    def begin_micro_batch(self) -> None:
        """Says that the step's next micro-batch begins. However often the model is called, it lasts until the next."""
        self._note_evaluation(False)
        self._boundaries.micro_batch = 0 if (last := self._boundaries.micro_batch) is None else last + 1

    def begin_evaluation(self) -> None:
        """Says that the model's calls are no training, until the next step or micro-batch begins."""
        self._note_evaluation(True)

    @property
    def shipper(self) -> Shipper | None:
        return self._shipper

    def log(self, name: str, array: Any, *, role: Role = "activation") -> None:
        """Records a tensor, a number or anything that NumPy takes, as part of the step that is under way."""
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise BadArgument(f"The name must be printable text of 1 to {MAX_NAME:,} characters, not {name!r:.80}.")
        if role not in get_args(Role):
            raise BadArgument(f"There is no role {role!r}. Choose from: {', '.join(get_args(Role))}.")
        if not (record := self.start()._record) or (self._listed and not self._listed(name, "")):
            return
        if len(record.logged) >= MAX_CALLS:
            record.problems[f"lacks some logged arrays: the limit is {MAX_CALLS:,} for a step"] = None
            return
        if _is_being_captured(array):
            record.problems["lacks some logged arrays, because a device graph was being captured"] = None
            return
        with self._job.paused() if self._job else contextlib.nullcontext():
            values = _as_numpy(array)
        dtype = kernel.dtype_name(values.dtype)
        self._logged[name] = self._logged.get(name, -1) + 1
        value = RecordedNode(name, "", role, "", self._logged[name], NOWHERE, True).give(dtype, values.shape)
        value.measurement = Measurement(kernel.measure_array(values))
        if self._choice.keeps_tensors and (value.kinds or not self._choice.overflow_only):
            value.measurement.stored = self._values.add(dtype, values.shape, values.nbytes, chunks_of(values))
        record.logged.append(value)

    def step(self) -> None:
        """Ends a step. Call it only where no optimizer that the recorder was given does."""
        if job := self.start()._job:
            job.optimizers.note_explicit_step()
        if self._state == "started":
            self._next_step()

    def close(self) -> None:
        """Writes the step that was under way, takes the hooks off, and waits for the last steps to be shipped."""
        if self._state != "started" or os.getpid() != self._owner:  # a data loader's fork doesn't end the job
            return
        self._state = "closed"
        Recorder.started.remove(self)
        atexit.unregister(self._close_at_exit)
        self._watchdog.close(self._error)
        if self._record and self._has_begun(self._record):
            self._end()
        elif self._record:
            self._values.discard()
        self._record = None
        if self._job:
            self._job.detach()
        self._output.close()
        if self._shipper:
            self._shipper.close()

    def _close_at_exit(self) -> None:
        """With no `with`, the interpreter has the exception that ended the job. A prompt's is not the job's."""
        error = getattr(sys, "last_value", None)
        error = None if error is self._earlier_error or hasattr(sys, "ps1") else error
        self.__exit__(type(error) if error else None, error, None)

    def _note_evaluation(self, is_evaluating: bool) -> None:
        if self.start()._boundaries.is_evaluating != is_evaluating:
            self._boundaries.is_evaluating = is_evaluating
            if self._job:
                self._job.note_boundary()

    def _next_step(self) -> None:
        self._end()
        self._step += 1
        self._begin()

    def _job_of(self, model: Any, optimizer: Any, level: str, evidence_bytes: int, rerun: bool, probe: bool) -> Job:
        optimizers = list(optimizer) if isinstance(optimizer, list | tuple) else [optimizer] * (optimizer is not None)
        options = JobOptions(
            level,
            self._config,
            evidence_bytes,
            rerun,
            self._next_step,
            self._warn,
            self._pulse,
            probe,
            self._boundaries,
            self._reference,
        )
        parts = list(model.values()) if isinstance(model, dict) and model else [model]
        if (mindspore := sys.modules.get("mindspore")) and all(isinstance(part, mindspore.nn.Cell) for part in parts):
            from dumpline.capture.mindspore.job import Job as MindSporeJob

            return MindSporeJob(model, optimizers, options)
        if "torch" not in sys.modules:
            raise BadArgument(f"The model must be a PyTorch Module or a MindSpore Cell, not a {type(model).__name__}.")
        if (version := sys.modules["torch"].__version__) < f"{OLDEST_TORCH}.dev0":
            raise BadArgument(f"Recording a model needs PyTorch {OLDEST_TORCH} or later, and this is {version}.")
        from dumpline.capture.pytorch.job import Job as PyTorchJob

        return PyTorchJob(model, optimizers, options)

    def _consult_marks(self, marks: set[bool | None]) -> None:
        if self._obeys_marks:
            self._marked_only |= True in marks
        elif marks - {None}:
            log.warning("The set_dump marks have no effect, because the recorder's config doesn't have dump_mode 2")
        if self._marked_only and True not in marks:
            log.warning("The config has dump_mode 2, but set_dump has marked no module: only the loss is recorded")

    def _wants(self, name: str, op_type: str, mark: bool | None) -> bool:
        if self._obeys_marks and (mark is False or (self._marked_only and not mark)):
            return False
        return not self._listed or self._listed(name, op_type)

    def _has_begun(self, record: StepRecord) -> bool:
        return bool(record.logged or record.problems or (self._job and self._job.busy))

    def _begin(self) -> None:
        self._boundaries.micro_batch = None
        if self._choice.selects_step(self._step) and self._choice.selects_rank(self._folder.status.rank):
            self._record, self._values = StepRecord(self._step, self._wants), self._output.values(self._step)
            self._record.is_light = bool(self._schedule and not (self._job and self._schedule.is_detailed))
            self._logged.clear()
        self._pulse.begin_step(self._step, "loading" if self._record and self._job else "unrecorded")
        if self._job:
            self._job.begin(self._record, self._values)

    def _end(self) -> None:
        record, self._record, status = self._record, None, self._folder.status
        if self._job and self._job.optimizers.resumed and status.origin and status.origin.afresh:
            status.origin = replace(status.origin, afresh=False)  # the state was loaded after the recorder started
            self._output.save_status()
        if not record:
            return
        try:
            for_good = self._job.finish() if self._job else any(recorded.kinds > NEG_INF for recorded in record.logged)
            if for_good and self.fault_step is None:
                self.fault_step = record.step
            if self._schedule:
                self._schedule.advance(record.totals)
            self._output.write(record, self._values, for_good=for_good)
        except Exception as error:
            self._output.lose(record, self._values, error)

    def _warn(self, trouble: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning("%s. Training goes on, and the recording will show this gap and any later ones", trouble)


def _patience_of(given: float | None) -> float:
    text = os.environ.get("DUMPLINE_PATIENCE", "").strip() or PATIENCE_SECONDS if given is None else given
    with contextlib.suppress(ValueError, TypeError):
        if 1 <= float(text) <= 1e6:
            return float(text)
    raise BadArgument(
        f"{'DUMPLINE_PATIENCE' if given is None else 'patience'} must be from 1 to 1,000,000 seconds, not {text!r:.80}."
    )


def _level_of(given: str | None, choice: Choice) -> str:
    level = os.environ.get("DUMPLINE_LEVEL", "").strip().lower() or "module" if given is None else given
    if level not in get_args(Level):
        name = "DUMPLINE_LEVEL" if given is None else "level"
        raise BadArgument(f"{name} must be 'light', 'module' or 'operator', not {level!r}.")
    if level == "light" and choice.keeps_tensors:
        raise BadArgument("The light level keeps no whole tensors. Use the 'statistics' preset, or level='module'.")
    return level


def _probe_of(given: bool | None) -> bool:
    if given is not None:
        return bool(given)
    if (setting := os.environ.get("DUMPLINE_PROBE", "").strip()) not in ("", "0", "1"):
        raise BadArgument(f"DUMPLINE_PROBE must be 0 or 1, not {setting!r}.")
    return setting == "1"


def _rank_and_size(rank: int | None, ranks: int | None) -> tuple[int, int]:
    """Read the arguments, else what the job says. The size is 0 if none gives it."""
    told = declared_rank(is_given=rank is not None)
    try:
        rank = int(told[0]) if rank is None else rank
        size = int(told[1]) if ranks is None else ranks
    except ValueError:
        raise BadArgument("RANK or WORLD_SIZE is not a number. Give the recorder rank and ranks.") from None
    ranks = max(rank + 1, size) if ranks is None else ranks
    if not 0 <= rank < ranks <= MAX_RANK + 1:
        raise BadArgument(f"Rank {rank} of {ranks} cannot be: ranks go from 0 to at most {MAX_RANK:,}.")
    return rank, size if size == ranks else 0


def _is_being_captured(array: Any) -> bool:
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        from dumpline.capture.pytorch.streams import is_capturing

        return is_capturing(array.device)
    return False


def _as_numpy(array: Any) -> NDArray[Any]:
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        from dumpline.capture.pytorch.tensors import as_numpy

        return as_numpy(array)
    if (mindspore := sys.modules.get("mindspore")) and isinstance(array, mindspore.Tensor):
        from dumpline.capture.mindspore.tensors import as_array

        return as_array(array)
    return np.asarray(array)
