"""The child process that ships a training job's steps. `capture.shipping` starts it and reads what it prints."""

import contextlib
import json
import logging
import os
import sys
import threading
import time
from functools import partial

from dumpline.api.pushing import all_ranks
from dumpline.api.watch_link import Link, RunningJob
from dumpline.api.watching import MAX_BACKLOG, follow
from dumpline.capture.shipping import DONE, NEWS, RUN, TROUBLE
from dumpline.errors import DumplineError, DumpNotFound, Unavailable
from dumpline.model.origins import Origin
from dumpline.processes import take_process

ORPHAN_SECONDS = 600.0
"""How long it goes on sending after the job has died."""
NICENESS = 5


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(TROUBLE if isinstance(sys.exc_info()[1], Unavailable) else NEWS, record.getMessage())


def main() -> None:
    take_process()
    orders, ended = json.loads(sys.stdin.readline()), threading.Event()
    os.nice(NICENESS)
    logging.getLogger("dumpline").addHandler(_Relay(logging.WARNING))
    threading.Thread(target=_await_end, args=(ended,), daemon=True).start()
    threading.Thread(target=_follow_job, args=(orders["job"], ended), daemon=True).start()
    try:
        target, job = orders["target"], RunningJob(Origin(**orders["origin"]), orders["chosen"], partial(_say, RUN))
        for path in orders["paths"]:
            with contextlib.suppress(DumpNotFound):  # the job wrote nothing there
                link = Link(target["run"], target["store"], target["broker"], path, [], job)
                follow(link, all_ranks(target["ranks"]), None, None, ended.is_set, MAX_BACKLOG)
    except (DumplineError, OSError) as error:
        _say(TROUBLE, f"Shipping stopped: {error}")
    else:
        _say(DONE, "")
    os._exit(0)  # a thread may still be reading standard input


def _await_end(ended: threading.Event) -> None:
    sys.stdin.readline()
    ended.set()


def _follow_job(job: int, ended: threading.Event) -> None:
    """The job's forks hold the pipe open, so only the parent's id shows that it has died."""
    while os.getppid() == job:
        time.sleep(0.25)
    ended.set()
    time.sleep(ORPHAN_SECONDS)
    os._exit(1)


def _say(kind: str, text: str) -> None:
    with contextlib.suppress(OSError):  # nobody reads once the job has died
        os.write(1, f"{kind} {' '.join(text.split())}\n".encode(errors="replace"))


if __name__ == "__main__":
    main()
