"""Changing a run's watchpoints, before its steps arrive or afterwards."""

from collections.abc import Collection

from dumpline.api.engines import open_engine
from dumpline.api.progress import progress_bar
from dumpline.api.run import Run
from dumpline.api.stores import Location, open_store
from dumpline.model.jobs import Job
from dumpline.results.layout import Keys
from dumpline.submit.watchpoints import Watchlist, change_watchpoints


def check(
    run: str,
    watchpoints: Location | None = None,
    *,
    remove: str | Collection[str] = (),
    store: Location | None = None,
    broker: str | None = None,
    concurrency: int | None = None,
    progress: bool = False,
) -> Run:
    """Checks a stored run against more watchpoints, and returns it once that is done.

    `watchpoints` is a YAML or JSON file, or `"recommended"`. Each replaces any that the run has of the same name,
    except that the recommended set only adds those that are missing. A file's `ignore` replaces the run's.
    `remove` names those to drop, with their hits. The other arguments are those of `analyze`.
    """
    wanted, opened = read_watchpoints(watchpoints), open_store(store)
    entry = opened.find(run)
    with progress_bar(progress) as report, open_engine(opened, store, broker, concurrency) as engine:
        change_watchpoints(opened.blobs, Keys(entry.id), wanted, [remove] if isinstance(remove, str) else remove)
        engine.enqueue([Job(entry.id, "commit")])
        engine.drain(entry.id, report)
    return Run(opened, entry)


def read_watchpoints(source: Location | None) -> Watchlist:
    if source is None:
        return Watchlist()
    from dumpline.watchpoints.loading import load_file  # slow to import
    from dumpline.watchpoints.storing import to_watchlist

    return to_watchlist(load_file(source))
