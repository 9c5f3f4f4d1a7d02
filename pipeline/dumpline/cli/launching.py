"""The command that records an unchanged job."""

import contextlib
import os
import signal
import sys
from enum import StrEnum
from typing import Annotated

import typer

from dumpline.cli.options import Broker, Store, Tags
from dumpline.cli.output import say
from dumpline.cli.verdicts import say_verdict
from dumpline.errors import DumplineError
from dumpline.integrations.launch import Launch
from dumpline.integrations.launcher import default_name, run_command, starts_of
from dumpline.model.tags import parse_tags
from dumpline.processes import given_environment

NOTHING_RECORDED = (
    "Dumpline recorded nothing. Unless a line above gives another reason, no process of this job was seen to "
    "train a PyTorch module, or a MindSpore cell in "
    "PyNative mode, with an optimizer. A job that has a recorder of its own keeps that. For MindSpore's compiled "
    "steps, "
    "use dumpline.Dumper."
)
_TASK_NUMBERS = ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "RANK", "NODE_RANK")


class Level(StrEnum):
    LIGHT = "light"
    MODULE = "module"
    OPERATOR = "operator"


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The job, as you would start it.")],
    path: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where the recording goes. [default: dumps/NAME]")
    ] = None,
    run: Annotated[
        str | None, typer.Option(metavar="NAME", help="The run's name. [default: the folder's, or the script's]")
    ] = None,
    level: Annotated[
        Level, typer.Option(envvar="DUMPLINE_LEVEL", case_sensitive=False, help="How much to record.")
    ] = Level.LIGHT,
    tags: Tags = None,
    store: Store = None,
    broker: Broker = None,
) -> None:
    """Record a training job that is not changed, and print its verdict.

    The verdict goes to standard error. Exits with the job's own status.
    """
    from dumpline.api.stores import store_url
    from dumpline.results.store import check_name

    if run is not None:
        check_name(run)
    places = {"DUMPLINE_STORE": store_url(store)} | ({"DUMPLINE_BROKER": broker} if broker else {})
    name = (run or default_name(command)).replace(os.sep, "-")
    folder = os.path.realpath(os.path.expanduser(path or os.path.join("dumps", name)))
    launch = Launch(folder, run, level.value, parse_tags(tags or ()))
    before = starts_of(launch)
    status = run_command(command, given_environment() | places | launch.variables())
    recorded = [model for model, starts in starts_of(launch).items() if starts - before.get(model, set())]
    is_first_task = all(os.environ.get(name, "0") == "0" for name in _TASK_NUMBERS)
    with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(KeyboardInterrupt):
        from dumpline.api.launching import verdict_of

        if not recorded:
            say(NOTHING_RECORDED)
        for model in recorded if is_first_task else ():
            try:
                say()
                say_verdict(verdict_of(model.path, model.run, places["DUMPLINE_STORE"], broker))
            except (DumplineError, OSError) as error:
                say(f"There is no verdict: {error}\nThe recording is in {model.path}, for dumpline analyze.")
        if recorded and status:
            say(f"\nThe job ended with {f'status {status}' if status > 0 else signal.Signals(-status).name}.")
    if status < 0 and -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    if status < 0:
        os.kill(os.getpid(), -status)
    raise typer.Exit(status)
