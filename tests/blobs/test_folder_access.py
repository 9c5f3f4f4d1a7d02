"""Who can read what a folder store holds."""

import contextlib
import os
import stat
import tempfile
from pathlib import Path

import pytest

import dumpline
from dumpline.blobs.urls import open_blobs
from dumpline.blobs.whole_files import whole_file
from dumpline.errors import Unavailable
from tests.shell import EXAMPLE

PRODUCER, WORKER, STRANGER, TEAM = 60_001, 60_002, 60_003, 60_010
PACK = "data/run/raw/a.pack"


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@contextlib.contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


@contextlib.contextmanager
def as_user(user, *groups):
    own = os.getgid(), os.getgroups()
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(own[0])
        os.setgroups(own[1])


@pytest.fixture
def shared():
    """A folder of the producer's and the team's, which other users can reach as they cannot reach `tmp_path`."""
    if os.geteuid():
        pytest.skip("only root can act as other users")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, PRODUCER, TEAM)
        yield Path(folder)


@pytest.mark.parametrize(
    ("mask", "folder", "pack"), [(0, 0o777, 0o660), (0o022, 0o755, 0o640), (0o077, 0o770, 0o660), (0, 0o700, 0o600)]
)
def test_uploads_and_their_copies_follow_the_folders_group_and_shut_others_out(tmp_path, mask, folder, pack):
    stores = tmp_path / "store", tmp_path / "copy"
    for store in stores:
        store.mkdir()
        store.chmod(folder)
    with umask(mask):
        dumpline.analyze(EXAMPLE, store=stores[0], upload=True, concurrency=1).copy(stores[1])
    for store in stores:
        assert {mode_of(path) for path in store.glob("data/*/raw/*")} == {pack}
        assert {mode_of(path) & 0o070 for path in store.rglob("*") if path.is_dir()} == {folder & 0o070}
        assert {mode_of(path) & 0o070 for path in store.rglob("*") if path.is_file()} == {folder & 0o060}


def test_an_upload_is_not_readable_by_others_while_it_is_written(tmp_path):
    def chunks():
        yield b"values"
        assert [mode_of(path) & 0o007 for path in tmp_path.rglob("*") if path.is_file()] == [0]

    with umask(0):
        open_blobs(str(tmp_path)).put_stream(PACK, chunks())


@pytest.mark.parametrize("mask", [0o022, 0o077])
@pytest.mark.parametrize(("folder", "groups"), [(0o775, [TEAM]), (0o2775, [])], ids=["member", "setgid"])
def test_a_worker_in_the_folders_group_reads_writes_and_prunes(shared, mask, folder, groups):
    shared.chmod(folder)
    blobs = open_blobs(str(shared))
    with umask(mask):
        with as_user(PRODUCER, *groups):
            blobs.put(PACK, b"values")
            assert blobs.swap("data/run/manifest.json", None, b"1")
        with as_user(STRANGER), pytest.raises(Unavailable, match=r"Permission denied.* the store folder's group"):
            blobs.get(PACK)
        with as_user(WORKER, TEAM):
            assert blobs.get(PACK) == b"values"
            assert blobs.swap("data/run/manifest.json", b"1", b"2")
            blobs.put(f"{PACK}.pruned", b"")
            blobs.delete([PACK])
            assert list(blobs.keys("data/")) == ["data/run/manifest.json", f"{PACK}.pruned"]


def test_an_upload_that_cannot_get_the_folders_group_is_given_to_no_other(shared):
    shared.chmod(0o775)
    with umask(0), as_user(PRODUCER):
        open_blobs(str(shared)).put(PACK, b"values")
    assert ((shared / PACK).stat().st_gid, mode_of(shared / PACK)) == (PRODUCER, 0o600)


def test_a_saved_file_is_no_more_readable_than_asked_or_than_the_one_it_replaces(tmp_path):
    (tmp_path / "old").touch(0o600)
    with umask(0o022):
        for name, mode, expected in [("old", 0o666, 0o600), ("new", 0o666, 0o644), ("values", 0o660, 0o640)]:
            with whole_file(tmp_path / name, mode) as file:
                file.write(b"1")
            assert mode_of(tmp_path / name) == expected
