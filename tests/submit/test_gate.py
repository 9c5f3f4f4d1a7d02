"""What a watcher lets through, and which folders it lists, on a clock that the test moves."""

import os
import time

import pytest

from dumpline.blobs.source import LocalSource
from dumpline.formats.discovery import find_dump
from dumpline.submit.gate import QUIET_SECONDS, Gate
from dumpline.submit.memo import FolderMemo
from tests.formats.dumps import Rank, floats, npy


class Scanner(LocalSource):
    def __init__(self, path, monkeypatch):
        self.path, self.now, self.listed = str(path), 0.0, []
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        self.memo = FolderMemo()
        self.gate = Gate(self.memo)

    def list(self, folder):
        self.listed.append(folder)
        return super().list(folder)

    def after(self, seconds, scans=4, **options):
        for _ in range(scans):
            self.now += seconds / scans
            (found,) = [self.gate.filter(rank, **options) for rank in find_dump(self, self.path, self.memo).scan()]
        return found


@pytest.fixture
def rank(tmp_path):
    return Rank(tmp_path).settings()


@pytest.fixture
def scanner(tmp_path, monkeypatch):
    return Scanner(tmp_path, monkeypatch)


def outcome(found):
    return [step.step for step in found.steps], [problem.reason for problem in found.problems]


def test_a_step_passes_only_once_its_last_byte_is_written(rank, scanner):
    rank.train(range(2))
    rank.launch(2)
    assert outcome(scanner.after(2)) == ([0, 1], [])
    rank.operator("Default/Abs-op0", [floats(2, 1)], floats(2, 1))
    assert outcome(scanner.after(2)) == ([0, 1], [])
    last = rank.tensor("weight", npy(floats(2, 2))[:-1])
    assert outcome(scanner.after(10)) == ([0, 1], [])
    last.write_bytes(npy(floats(2, 2)))
    assert outcome(scanner.after(1)) == ([0, 1, 2], [])


def test_the_step_at_which_a_job_hangs_passes_in_the_end_with_a_problem(rank, scanner):
    rank.train(range(2))
    rank.launch(2).operator("Default/Abs-op0", [floats(2, 1)])
    assert outcome(scanner.after(1, leaving=True))[0] == [0, 1]
    assert "may be unfinished" in outcome(scanner.after(1, leaving=True))[1][0]
    steps, (reason,) = outcome(scanner.after(QUIET_SECONDS))
    assert (steps, "may be unfinished" in reason) == ([0, 1, 2], True)


def test_a_foreign_file_in_a_whole_step_is_a_problem_at_once(rank, scanner):
    (rank.train(range(3))[0].parent / "foreign.dat").write_bytes(b"?")
    assert [os.path.basename(each.path) for each in scanner.after(1).problems] == ["foreign.dat"]


def test_a_late_file_changes_its_step_at_the_next_scans(rank, scanner):
    files = rank.train(range(4))
    files[1].rename(aside := rank.path.parent / ".aside")
    before = scanner.after(10_000, scans=40).steps
    aside.rename(files[1])
    after = scanner.after(1).steps
    assert [old.digest == new.digest for old, new in zip(before, after, strict=True)] == [True, False, True, True]


def test_a_change_that_the_folder_s_time_hides_is_found_all_the_same(rank, scanner):
    files = rank.train(range(4))
    before = scanner.after(10, scans=40).steps[1].digest
    files[1].write_bytes(npy(floats(5, 5)))
    assert scanner.after(40, scans=160).steps[1].digest != before


def test_a_still_folder_is_listed_ever_more_rarely(rank, scanner):
    old = str(rank.train(range(3))[0].parent)
    scanner.after(100, scans=400)
    assert 2 <= scanner.listed.count(old) <= 10
    scanner.listed.clear()
    rank.train([3])
    assert outcome(scanner.after(1))[0] == [0, 1, 2, 3]
    assert scanner.listed.count(old) <= 1
