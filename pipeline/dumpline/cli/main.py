"""The `dumpline` command: its table of commands, and what every failure turns into."""

import functools
import gc
import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, ParamSpec

import typer

import dumpline
from dumpline.cli import (
    batch,
    comparing,
    configs,
    curves,
    graphs,
    history,
    housekeeping,
    launching,
    passes,
    pushing,
    replaying,
    reporting,
    runs,
    serving,
    tensors,
    values,
    verdicts,
    watchpoints,
    workers,
)
from dumpline.cli.output import say
from dumpline.errors import DumplineError
from dumpline.processes import take_process

INTERRUPTED = 130
PIPE_CLOSED = 141

P = ParamSpec("P")
COMMANDS: list[Callable[..., None]] = [
    launching.run,
    verdicts.analyze,
    verdicts.diagnose,
    comparing.compare,
    runs.runs,
    tensors.tensors,
    history.history,
    curves.curves,
    values.value,
    replaying.replay,
    watchpoints.check,
    watchpoints.watchpoints,
    watchpoints.hits,
    graphs.node,
    graphs.search,
    graphs.graph,
    passes.passes,
    serving.serve,
    reporting.report,
    batch.sql,
    batch.export,
    housekeeping.delete,
    housekeeping.prune,
    housekeeping.copy,
    housekeeping.verify,
    pushing.push,
    pushing.watch,
    pushing.finish,
    workers.worker,
    workers.status,
    workers.retry,
]


def _guarded(command: Callable[P, None]) -> Callable[P, None]:
    """Exit status 1 means a fault in the dump, so no failure may end with it."""

    @functools.wraps(command)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            try:
                command(*args, **kwargs)
            finally:
                sys.stdout.flush()
        except typer.Exit:
            raise
        except KeyboardInterrupt:
            say("Interrupted. What was done is kept, and the same command carries on from there.", err=True)
            raise typer.Exit(INTERRUPTED) from None
        except Exception as error:
            if isinstance(error, OSError):  # or Python would fail again on its way out, flushing the same text
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            if isinstance(error, BrokenPipeError):
                raise typer.Exit(PIPE_CLOSED) from None
            _explain(error)
            raise typer.Exit(verdicts.COULD_NOT_RUN) from None

    return guarded


def _explain(error: Exception) -> None:
    if os.environ.get("DUMPLINE_DEBUG"):
        sys.excepthook(type(error), error, error.__traceback__)
    if isinstance(error, DumplineError | OSError):
        say(f"Error: {error}", err=True)
    else:
        advice = "This is a bug in Dumpline. DUMPLINE_DEBUG=1 shows where it happened."
        say(f"Error: {type(error).__name__}: {error}\n{advice}", err=True)


class _Notice(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), color="yellow" if record.levelno >= logging.WARNING else None, err=True)


def _version(wanted: bool) -> None:
    if wanted:
        from dumpline.kernel import kernel_name

        slow = ": far slower than the C kernel, which installing with a C compiler builds" * (kernel_name() == "numpy")
        say(f"dumpline {dumpline.__version__}, kernel {kernel_name()}{slow}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version and the kernel.")
    ] = False,
) -> None:
    """Find the operator, rank and step at which a training job first went wrong."""


def application() -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in COMMANDS:
        app.command()(_guarded(command))
    group = typer.Typer(help="Write and check MindSpore's dump configs.", no_args_is_help=True, rich_markup_mode=None)
    for command in configs.COMMANDS:
        group.command()(_guarded(command))
    app.add_typer(group, name="config")
    return app


def main() -> None:
    take_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("dumpline").addHandler(_Notice())
    logging.getLogger("dumpline").setLevel(logging.INFO)
    try:
        application()(prog_name="dumpline")
    finally:
        gc.freeze()  # spares the interpreter a last search of every object
