"""A watcher's quick scans, which look only at the newest steps, end with the run that one whole scan gives."""

import os
import shutil
import time

import numpy as np
import pytest

import dumpline
from dumpline.api import watch_scans
from dumpline.api.watch_link import Link
from dumpline.api.watch_scans import Scans
from dumpline.blobs.source import LocalSource
from dumpline.submit.watchpoints import Watchlist
from tests.formats.dumps import Rank
from tests.light import LightRank
from tests.msprobe import probes

RANKS = 2


@pytest.fixture(autouse=True)
def _only_quick_scans(monkeypatch):
    monkeypatch.setattr("dumpline.submit.horizon.MANY_STEPS", 6)
    monkeypatch.setattr("dumpline.submit.gate.SETTLE_SECONDS", 0)
    monkeypatch.setattr(watch_scans, "QUICK_SHARE", 1e9)
    monkeypatch.setattr(watch_scans, "IDLE_SHARE", 1e9)


class Watch:
    def __init__(self, folder, monkeypatch):
        self.dump, self.store, self.listed = folder / "job", folder / "store", 0
        self.link = Link("job", self.store, None, str(self.dump), Watchlist())
        self.scans = Scans(self.link, range(0), lambda jobs: self.link.engine.enqueue(jobs), upload=False)
        real = LocalSource.list

        def counted(source, path):
            listing = real(source, path)
            self.listed += len(listing.folders)
            return listing

        monkeypatch.setattr(LocalSource, "list", counted)

    def scan(self):
        """Returns how many folders it had listed for it."""
        self.listed = 0
        self.scans.send_whole(self.link.folders())
        return self.listed

    @property
    def run(self):
        return dumpline.open_run("job", store=self.store)

    def assert_as_if_analyzed(self):
        clean = dumpline.analyze(self.dump, store=self.store.with_name("clean"), concurrency=1)
        assert self.run.tensors() == clean.tensors() and self.run.curves() == clean.curves()
        assert (self.run.verdict.steps, self.run.verdict.findings) == (clean.verdict.steps, clean.verdict.findings)


@pytest.fixture
def watch(tmp_path, monkeypatch):
    watching = Watch(tmp_path, monkeypatch)
    with watching.link.stack:
        yield watching


def mindspore(dump):
    ranks = [Rank(dump, rank).settings() for rank in range(RANKS)]
    return lambda step: [rank.train([step]) for rank in ranks]


def plain(dump, value=0.0):
    def write(step):
        for rank in range(RANKS):
            (folder := dump / f"rank_{rank}/step_{step}").mkdir(parents=True, exist_ok=True)
            for name in "ab":
                np.save(folder / f"{name}.npy", np.float32([step, value]))

    return write


def msprobe(dump):
    return lambda step: [probes.write(dump / f"step{step}/rank{rank}", probes.chain()) for rank in range(RANKS)]


def recording(dump):
    ranks = [LightRank(dump, rank, RANKS) for rank in range(RANKS)]
    return lambda step: [rank.detail(step * 100).train(range(step * 100 + 1, step * 100 + 100)) for rank in ranks]


@pytest.mark.parametrize("stride", [1, 10])
@pytest.mark.parametrize("job", [mindspore, plain, msprobe])
def test_a_new_step_lists_no_old_one(watch, job, stride):
    write, listed = job(watch.dump), []
    for step in range(24):
        write(step * stride)
        listed.append(watch.scan())
    assert max(listed[12:]) < RANKS * 12 and listed[5] >= RANKS * 6
    watch.assert_as_if_analyzed()


def test_a_recording_s_old_windows_and_steps_are_not_looked_at_again(watch, monkeypatch):
    write = recording(watch.dump)
    for step in range(24):
        write(step)
        watch.scan()
        if step == 5:
            monkeypatch.setattr(watch.scans, "_scan_whole", None)
    watch.assert_as_if_analyzed()


def test_a_step_out_of_turn_and_a_new_rank_are_found(watch):
    write = plain(watch.dump)
    for step in [*range(12), 15, 16]:
        write(step)
        watch.scan()
    shutil.copytree(watch.dump / "rank_0", watch.dump / "rank_2")
    watch.scan()
    watch.assert_as_if_analyzed()


def test_a_job_that_writes_over_its_old_steps_is_seen_once_no_new_one_comes(watch, monkeypatch):
    for step in range(12):
        plain(watch.dump)(step)
        watch.scan()
    time.sleep(0.02)
    for step in range(2):
        plain(watch.dump, 1.0)(step)
        os.utime(watch.dump / f"rank_0/step_{step}")
        os.utime(watch.dump / f"rank_1/step_{step}")
    watch.scan()
    assert len(watch.run.verdict.attempts) == 1
    monkeypatch.setattr(watch_scans, "IDLE_SHARE", 0)
    watch.scan()
    assert (len(watch.run.verdict.attempts), watch.run.verdict.steps) == (2, [0, 1])


def test_among_many_hosts_light_steps_wait_for_the_pace_or_for_a_detailed_step(watch, monkeypatch):
    monkeypatch.setattr(Link, "note_share", lambda link, own, ranks: setattr(link, "pace", 1e9))
    rank = LightRank(watch.dump, 0, 1).detail(0)
    watch.scan()
    rank.train([1, 2])
    watch.scan()
    assert watch.run.verdict.steps == [0]
    time.sleep(0.02)
    rank.detail(3, np.nan)
    watch.scan()
    assert (watch.run.verdict.steps, watch.run.verdict.status) == ([0, 1, 2, 3], "fault")
