"""Many hosts' shippers as threads of one process: `python -m benchmarks.simulated_hosts ROOT RANKS FIRST LAST`.

They follow the hosts from FIRST to LAST of the recording at ROOT into the run `job`, until standard input closes.
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from dumpline.api.watch_link import Followed, Link, RunningJob
from dumpline.api.watching import MAX_BACKLOG, follow
from dumpline.model.origins import Origin
from dumpline.processes import take_process
from dumpline.submit.watchpoints import Watchlist

RANKS_PER_HOST = 8


def ship(root: Path, ranks: int, ended: threading.Event, host: int) -> None:
    paths = [root / f"rank_{rank}" for rank in range(host * RANKS_PER_HOST, (host + 1) * RANKS_PER_HOST)]
    origins = (Origin(**json.loads((path / "recording.json").read_text())["origin"]) for path in paths)
    folders = [Followed(str(path), origin) for path, origin in zip(paths, origins, strict=True)]
    job = RunningJob(folders.copy, lambda sent: None, True, lambda name: None)
    follow(Link("job", None, None, str(root), Watchlist(), job), range(ranks), None, None, ended.is_set, MAX_BACKLOG)


if __name__ == "__main__":
    take_process()
    root, ranks, first, last = Path(sys.argv[1]), *map(int, sys.argv[2:])
    ended = threading.Event()
    with ThreadPoolExecutor(last + 1 - first) as pool:
        shippers = pool.map(partial(ship, root, ranks, ended), range(first, last + 1))
        sys.stdin.read()
        ended.set()
        list(shippers)
