"""Attach recorders to an unchanged job, as its frameworks are imported."""

import importlib
import logging
import multiprocessing.util
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from dumpline.capture.patches import Patch
from dumpline.integrations.launch import Launch

UNKNOWN_START = (
    "The job's optimizer keeps no count of steps, so the first step of this start is unknown, and is called 0"
)

log = logging.getLogger("dumpline")
_trainers: list[Any] = []
"""These are running, and their callbacks do the recording."""
_last: tuple[int, Launch] | None = None


@cache
def _launches() -> Iterator[Launch]:
    return Launch.of_this_process().each_model()


def attach(name: str) -> None:
    if name == "torch":
        from dumpline.integrations.torch_discovery import Discovery

        Discovery(is_free, start)
    elif name == "mindspore":
        from dumpline.integrations import mindspore_discovery

        mindspore_discovery.Discovery(is_free, start)
    elif name == "transformers.trainer":
        Patch(sys.modules[name].Trainer, "train", partial(_train, "transformers"))
    else:
        Patch(sys.modules[name].Trainer, "fit", partial(_train, "lightning"))


def is_free() -> bool:
    """False while a trainer runs, and where the job has a recorder of its own."""
    recorder = sys.modules.get("dumpline.capture.recorder")
    return not _trainers and all(one.start_of_job.gives_way for one in (recorder.Recorder.started if recorder else ()))


def start(model: Any, optimizer: Any, steps: int | None, *, has_state: bool) -> None:
    """`steps` is the optimizer's count, if it keeps one."""
    from dumpline.capture.origins import StartOfJob, is_restart
    from dumpline.capture.recorder import Recorder

    if not (launch := next(_launches(), None)):
        return
    try:
        recorder = Recorder(model, optimizer, first_step=steps or 0, **launch.options())
        is_unknown = steps is None and (has_state or is_restart())
        recorder.start_of_job = StartOfJob(caveat=UNKNOWN_START * is_unknown, gives_way=True)
        recorder.start()
        Patch(sys, "exit", partial(_exit, recorder))
        if multiprocessing.parent_process():  # a forked one ends without Python's exit handlers
            multiprocessing.util.Finalize(None, _close, [recorder], exitpriority=0)
    except Exception as error:
        log.warning("This job is not recorded: %s", error)


def _exit(recorder: Any, original: Callable[..., None], status: Any = None, /) -> None:
    """Launchers such as `mp.spawn` and Hydra catch the job's exception, print it and exit."""
    if status and isinstance(sys.exception(), Exception):
        _close(recorder)
    original(status)


def _close(recorder: Any) -> None:
    error = sys.exception()
    recorder.__exit__(type(error) if error else None, error, None)


def _train(framework: str, original: Callable[..., Any], trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The callback knows the framework's own steps. It is taken out again, so that the trainer is as it was."""
    callbacks = trainer.callback_handler.callbacks if framework == "transformers" else trainer.callbacks
    has_own = any(type(callback).__module__.startswith("dumpline.") for callback in callbacks)
    callback = None if has_own or not is_free() else _callback(framework, trainer)
    callbacks[:0] = filter(None, [callback])
    _trainers.append(trainer)
    try:
        return original(trainer, *args, **kwargs)
    except BaseException as error:
        if callback:
            callback.session.end(error)
        raise
    finally:
        _trainers.remove(trainer)
        callbacks = trainer.callback_handler.callbacks if framework == "transformers" else trainer.callbacks
        callbacks[:] = [one for one in callbacks if one is not callback]


def _callback(framework: str, trainer: Any) -> Any:
    """A trainer that is run again carries on in its own run."""
    global _last
    launch = _last[1] if _last and _last[0] == id(trainer) else next(_launches(), None)
    if not launch:
        return None
    _last = id(trainer), launch
    callback = importlib.import_module(f"dumpline.integrations.{framework}").DumplineCallback(**launch.options())
    callback.session.give_way()
    return callback
