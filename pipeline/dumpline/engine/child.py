"""A child process of the local pool. It ends when its parent does, however that happens."""

import json
import os
import shutil
import sys
import threading
import time

from dumpline.blobs.urls import open_blobs
from dumpline.engine.runner import Runner
from dumpline.ledger.sqlite import SqliteLedger
from dumpline.processes import take_process
from dumpline.results.store import Store
from dumpline.stages.context import Context

MAX_IDLE_SECONDS = 0.05


def main() -> None:
    take_process()
    url, path = json.loads(sys.stdin.readline())
    threading.Thread(target=_follow_parent, args=(os.path.dirname(path),), daemon=True).start()
    runner, idle = Runner(Context(Store(open_blobs(url))), SqliteLedger(path), str(os.getpid())), 0.0
    while True:
        idle = 0.0 if runner.run_one() else min(idle + 0.005, MAX_IDLE_SECONDS)
        time.sleep(idle)


def _follow_parent(folder: str) -> None:
    while os.read(0, 1):
        pass
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
