"""Run a job's command such that it seems to have been run directly: its signals and its exit status pass through."""

import os
import signal
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from dumpline.errors import BadArgument
from dumpline.integrations.launch import Launch

FORWARDED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}


def run_command(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Return its exit status, or the negated signal that ended it. A terminal's signals reach it by themselves."""
    awaited = {*FORWARDED, signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        defaults = [signal.SIGPIPE, signal.SIGXFSZ]  # which Python ignores
        try:
            child = os.posix_spawnp(command[0], list(command), environment, setsigmask=before, setsigdef=defaults)
        except OSError as error:
            raise BadArgument(f"{command[0]} cannot be run: {error.strerror}.") from None
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            received = signal.sigtimedwait(awaited, 1.0)
            if received and received.si_signo != signal.SIGCHLD and received.si_pid:
                os.kill(child, received.si_signo)
        while signal.sigtimedwait(awaited, 0):  # those were the job's
            pass
        return os.waitstatus_to_exitcode(ended[1])
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def default_name(command: Sequence[str]) -> str:
    """Return the name of the first script or module, or else of the program."""
    scripts = (Path(word).stem for word in command if word.endswith((".py", ".sh")))
    modules = (word for flag, word in pairwise(command) if flag == "-m" and "torch" not in word)
    return next(scripts, None) or next(modules, None) or Path(command[0]).name


def starts_of(launch: Launch) -> dict[Launch, set[Path]]:
    """For each model that has a recording, return the status files of its ranks' starts."""
    found = {}
    for model in launch.each_model():
        if files := {
            *Path(model.path).glob("rank_*/recording.json"),
            *Path(model.path).glob("rank_*/*/recording.json"),
        }:
            found[model] = files
    return found
