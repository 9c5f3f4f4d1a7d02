"""From a dump to its verdict in one call, and from many dumps to theirs."""

import contextlib
import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dumpline.api.checking import read_watchpoints
from dumpline.api.engines import open_engine
from dumpline.api.ingestion import Ingestion, Options
from dumpline.api.progress import progress_bar
from dumpline.api.run import Run
from dumpline.api.stores import Location, open_for_writing
from dumpline.blobs.source import Source
from dumpline.blobs.urls import open_source
from dumpline.errors import BadArgument, DumplineError, Unavailable
from dumpline.formats.discovery import find_dump
from dumpline.formats.sweeps import Found, find_dumps
from dumpline.ledger.contract import Progress
from dumpline.model.tags import GivenTags, checked_tags
from dumpline.results.records import RunEntry
from dumpline.submit.naming import distinct_names

if TYPE_CHECKING:
    from dumpline.config.dump import DumpConfig

MAX_UNDER_WAY = 32
"""So many dumps keep the workers busy. With more, each would wait longer for its verdict."""


@dataclass(slots=True)
class Analysis:
    """What became of one dump. It has either a `run` or an `error`."""

    path: str
    run: Run | None = None
    error: Exception | None = None


def analyze(
    path: Location,
    *,
    run: str | None = None,
    watchpoints: Location | None = None,
    config: "DumpConfig | Location | None" = None,
    store: Location | None = None,
    broker: str | None = None,
    upload: bool | None = None,
    concurrency: int | None = None,
    progress: bool = False,
    replace: bool = False,
    tags: GivenTags | None = None,
) -> Run:
    """Reads the dump at `path`, or whatever is new in it since the last time, and returns its run.

    The run is named after the folder unless `run` is given. `store` is a folder or a URL; by default
    `DUMPLINE_STORE`, else `.dumpline`. With a `broker`, or `DUMPLINE_BROKER`, it waits for the cluster's workers, and
    `upload` is as for `push`. Otherwise it uses up to `concurrency` processes; by default, one for each core.
    `watchpoints` is as for `check`. With a dump `config`, or its file, only what that selects is read.
    `progress` shows a bar on a terminal. The run keeps all that it has measured, unless `replace` begins it anew.
    `tags` are added to the run's, as text.
    """
    options = Options(read_watchpoints(watchpoints), _config(config), upload, replace, checked_tags(tags))
    source = open_source(os.fspath(path))
    location = source.resolve(os.fspath(path))
    with progress_bar(progress) as report:
        dump, opened = find_dump(source, location), open_for_writing(store)
        with open_engine(opened, store, broker, concurrency) as engine:
            entry = Ingestion(opened, engine, options).send(source, location, dump, name=run)
            engine.drain(entry.id, report)
    return Run(opened, entry)


def analyze_all(
    paths: Location | Iterable[Location],
    *,
    run: str | None = None,
    watchpoints: Location | None = None,
    config: "DumpConfig | Location | None" = None,
    store: Location | None = None,
    broker: str | None = None,
    upload: bool | None = None,
    concurrency: int | None = None,
    progress: bool = False,
    replace: bool = False,
    tags: GivenTags | None = None,
) -> list[Analysis]:
    """Reads each dump in `paths` into a run of its own, in one pool. A path may be a folder of dumps.

    A dump that cannot be read has its `error`, and doesn't stop the others. The arguments are those of `analyze`, but
    `run` serves only where there is just one dump.
    """
    options = Options(read_watchpoints(watchpoints), _config(config), upload, replace, checked_tags(tags))
    with progress_bar(progress) as report:
        dumps = _dumps_in([paths] if isinstance(paths, str | os.PathLike) else paths)
        if run is not None and len(dumps) > 1:
            raise BadArgument(
                f"There are {len(dumps):,} dumps, so no one name can serve. Each is named for its folder."
            )
        analyses = [Analysis(found.path) for _, found in dumps]
        for analysis, (_, found) in zip(analyses, dumps, strict=True):
            analysis.error = found.dump if isinstance(found.dump, Exception) else None
        if all(analysis.error for analysis in analyses):
            return analyses
        opened, names = open_for_writing(store), distinct_names([analysis.path for analysis in analyses])
        with open_engine(opened, store, broker, concurrency) as engine:
            ingestion, under_way = Ingestion(opened, engine, options), deque[tuple[int, RunEntry]]()

            def wait() -> None:
                done, entry = under_way.popleft()
                of_sweep = Progress(waiting=len(dumps) - done, done=done)
                with _noting_failure(analyses[done]):
                    engine.drain(entry.id, report if len(dumps) == 1 else lambda _: report(of_sweep))
                    analyses[done].run = Run(opened, entry)

            for at, (source, (path, dump)) in enumerate(dumps):
                if source and not isinstance(dump, Exception):
                    with _noting_failure(analyses[at]):
                        under_way.append((at, ingestion.send(source, path, dump, name=run, long_name=names[at])))
                if len(under_way) >= MAX_UNDER_WAY:
                    wait()
            while under_way:
                wait()
    return analyses


def _dumps_in(paths: Iterable[Location]) -> Sequence[tuple[Source | None, Found]]:
    """A dump that several of the paths lead to comes once."""
    dumps: dict[str, tuple[Source | None, Found]] = {}
    for path in (os.fspath(given) for given in paths):
        with _noting_failure(failed := Analysis(path)):
            source = open_source(path)
            dumps |= {found.path: (source, found) for found in find_dumps(source, source.resolve(path))}
        if failed.error:
            dumps[path] = None, Found(path, failed.error)
    return list(dumps.values())


@contextlib.contextmanager
def _noting_failure(analysis: Analysis) -> Iterator[None]:
    """A server that is down would fail every other dump too, so that ends the sweep."""
    try:
        yield
    except Unavailable:
        raise
    except Exception as error:
        if not isinstance(error, DumplineError | OSError):
            logging.getLogger("dumpline").debug("%s could not be analyzed", analysis.path, exc_info=True)
        analysis.error = error


def _config(config: "DumpConfig | Location | None") -> "DumpConfig | None":
    if config is None:
        return None
    from dumpline.config.dump import as_config  # slow to import

    return as_config(config)
