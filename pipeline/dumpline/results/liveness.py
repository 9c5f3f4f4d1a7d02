"""A watcher's signs of life. A run whose watcher has died would otherwise look healthy for ever."""

import contextlib
import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from dumpline.blobs.contract import Blobs
from dumpline.errors import AnotherJob, DumpNotFound, RunNotFound, Unavailable
from dumpline.model.spans import describe, to_numbers, to_spans
from dumpline.model.verdict import Problem
from dumpline.results.layout import Keys
from dumpline.results.manifest import Manifest

BEAT_SECONDS = 5.0
SILENT_SECONDS, SILENT_BEATS = 30.0, 3
"""A watcher is silent after the longer of these."""
KEPT_BEATS = 4
"""Older ones are deleted this many at a time."""
_BEAT = re.compile(r"(\w+)-(\d+)(?:-(\d+))?", re.ASCII)


@contextlib.contextmanager
def beating(blobs: Blobs, keys: Keys, watcher: str, pace: Callable[[], float]) -> Iterator[None]:
    """The time and the pause until the next are in the key, so one listing gives every watcher's.

    The last stays unless the watcher ends well. `pace` gives a longer pause, in a job with many watchers.
    """
    ended, beats = threading.Event(), list[str]()

    def beat() -> None:
        beats.append(f"{keys.alive}{watcher}-{int(time.time())}-{math.ceil(pace())}")
        blobs.put(beats[-1], b"")
        if len(beats) > KEPT_BEATS:
            blobs.delete(set(beats) - {beats[-1]})
            del beats[:-1]

    def keep_beating() -> None:
        while not ended.wait(max(BEAT_SECONDS, float(beats[-1].rpartition("-")[2]))):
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
    beats = filter(None, (_BEAT.fullmatch(key.removeprefix(keys.alive)) for key in blobs.keys(keys.alive)))
    heard = dict(sorted((beat[1], (float(beat[2]), int(beat[3] or 0))) for beat in beats))
    last, silent = {}, []
    for watcher in manifest.watchers:
        last[watcher], pause = heard.get(watcher, (manifest.updated, 0))
        silent += [watcher] * (time.time() - last[watcher] > max(SILENT_SECONDS, SILENT_BEATS * pause))
    if not silent:
        return []
    ranks = to_spans(rank for watcher in silent for rank in to_numbers(manifest.watchers[watcher]))
    since = datetime.fromtimestamp(min(last[watcher] for watcher in silent), UTC).isoformat(timespec="seconds")
    what = (
        f"may have steps that were never sent: the watcher of {describe('rank', ranks)} has been silent since {since}"
    )
    return [Problem(manifest.source, f"{what}. Run watch or push again")]
