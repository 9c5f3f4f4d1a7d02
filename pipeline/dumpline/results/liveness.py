"""A watcher's signs of life. A run whose watcher has died would otherwise look healthy for ever."""

import contextlib
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from dumpline.blobs.contract import Blobs
from dumpline.errors import AnotherJob, DumpNotFound, RunNotFound, Unavailable
from dumpline.model.spans import describe, to_numbers, to_spans
from dumpline.model.verdict import Problem
from dumpline.results.layout import Keys
from dumpline.results.records import Manifest

BEAT_SECONDS = 5.0
SILENT_SECONDS = 30.0


@contextlib.contextmanager
def beating(blobs: Blobs, keys: Keys, watcher: str) -> Iterator[None]:
    """The time is in the key, so one listing gives every watcher's. The last stays unless the watcher ends well."""
    ended, beats = threading.Event(), list[str]()

    def beat() -> None:
        beats.append(f"{keys.alive}{watcher}-{int(time.time())}")
        blobs.put(beats[-1], b"")
        blobs.delete(set(beats) - {beats[-1]})
        del beats[:-1]

    def keep_beating() -> None:
        while not ended.wait(BEAT_SECONDS):
            with contextlib.suppress(Unavailable):  # the watcher reports it
                beat()

    beat()
    thread = threading.Thread(target=keep_beating, name="dumpline-signs-of-life", daemon=True)
    thread.start()

    def end() -> None:
        ended.set()
        thread.join()
        with contextlib.suppress(Unavailable):
            blobs.delete(beats)

    try:
        yield
    except (AnotherJob, DumpNotFound, RunNotFound):  # it has no ranks in this run
        end()
        raise
    else:
        end()
    finally:
        ended.set()


def silence(blobs: Blobs, keys: Keys, manifest: Manifest) -> list[Problem]:
    if manifest.finished or not manifest.watchers:
        return []
    beats = (key.removeprefix(keys.alive).partition("-") for key in blobs.keys(keys.alive))
    heard = dict(sorted((watcher, int(when)) for watcher, _, when in beats if when.isdecimal()))
    last = {watcher: heard.get(watcher, manifest.updated) for watcher in manifest.watchers}
    if not (silent := [watcher for watcher, when in last.items() if time.time() - when > SILENT_SECONDS]):
        return []
    ranks = to_spans(rank for watcher in silent for rank in to_numbers(manifest.watchers[watcher]))
    since = datetime.fromtimestamp(min(last[watcher] for watcher in silent), UTC).isoformat(timespec="seconds")
    what = (
        f"may have steps that were never sent: the watcher of {describe('rank', ranks)} has been silent since {since}"
    )
    return [Problem(manifest.source, f"{what}. Run watch or push again")]
