"""Keeping passwords out of the process list, where any user of the machine can read a command's arguments."""

import os
import sys

_VARIABLE = "_DUMPLINE_ARGUMENT_"


def hide_passwords() -> None:
    """If an argument holds a password, starts the command again with that argument in its environment instead.

    The new process takes it back, so `sys.argv` is as the user wrote it. Call this before any slow import.
    """
    arguments = sys.argv[1:]
    if passed := [place for place in range(len(arguments)) if f"{_VARIABLE}{place}" in os.environ]:
        for place in passed:
            sys.argv[place + 1] = os.environ.pop(f"{_VARIABLE}{place}")
        return
    # A caller that has set `sys.argv` has another command line, which must not be run again.
    if sys.orig_argv[-len(arguments) :] != arguments:
        return
    shown = [_without_password(argument) for argument in arguments]
    if hidden := {f"{_VARIABLE}{place}": text for place, text in enumerate(arguments) if text != shown[place]}:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1 : -len(arguments)], *shown], os.environ | hidden)


def _without_password(argument: str) -> str:
    if "@" not in argument and "password=" not in argument.lower():
        return argument
    from dumpline.blobs.redaction import redact

    return redact(argument)
