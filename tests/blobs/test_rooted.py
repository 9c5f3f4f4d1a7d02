import os

import pytest

from dumpline.blobs.rooted import RootedSource
from dumpline.blobs.source import LocalSource
from dumpline.blobs.urls import open_blobs, open_source


@pytest.fixture
def tree(tmp_path):
    for name in ("root/step/a", "root-2/a", "private/a"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    links = {"root/file": "private/a", "root/folder": "private", "root/inner": "root/step/a", "alias": "root"}
    for name, target in {**links, "root/loop": "root/loop"}.items():
        (tmp_path / name).symlink_to(tmp_path / target)
    return tmp_path


def assert_refused(source, path):
    for call in (source.resolve, source.is_file, source.list, source.open, lambda path: source.read(path, 99)):
        with pytest.raises(PermissionError, match="outside the worker's source roots") as caught:
            call(path)
        assert caught.value.filename == path


@pytest.mark.parametrize("root", ["root", "root/", "alias"])
@pytest.mark.parametrize("path", ["root/step/a", "root/inner", "alias/step/a", "private/../root/./step//a"])
def test_a_path_that_ends_up_below_a_root_is_read(tree, root, path):
    source = RootedSource(LocalSource(), ["s3://bucket", f"{tree}/{root}"])
    assert source.read(f"{tree}/{path}", 99) == b"root/step/a"
    assert "step" in source.list(f"{tree}/root").folders


@pytest.mark.parametrize(
    "path",
    [
        *("private/a", "private/none", "root-2/a", "root/..", "root/../private/a"),
        *("root/file", "root/folder", "root/folder/a", "root/folder/../root-2/a"),
    ],
)
def test_a_path_that_ends_up_elsewhere_is_refused(tree, path):
    source = RootedSource(LocalSource(), [f"{tree}/root"])
    source.read(f"{tree}/root/inner", 1)
    assert_refused(source, f"{tree}/{path}")


@pytest.mark.parametrize("path", ["root/loop/../folder/a", "root/loop/../file", "root/loop/../file/."])
def test_a_link_that_loops_does_not_hide_the_links_after_it(tree, path):
    with pytest.raises(OSError, match=r"outside the worker's source roots|symbolic links"):
        RootedSource(LocalSource(), [f"{tree}/root"]).read(f"{tree}/{path}", 99)


@pytest.mark.parametrize("roots", [[], [""], ["s3://bucket"]])
def test_without_a_local_root_no_local_file_is_read(tree, roots, monkeypatch):
    monkeypatch.chdir(tree)
    assert_refused(RootedSource(LocalSource(), roots), f"{tree}/root/step/a")


def test_the_top_folder_as_a_root_allows_everything(tree):
    assert RootedSource(LocalSource(), ["/"]).read(f"{tree}/root/file", 99) == b"private/a"


def test_a_file_costs_one_look_at_the_disk_however_deep_it_lies(tree, monkeypatch):
    source = RootedSource(LocalSource(), [f"{tree}/root"])
    source.resolve(f"{tree}/root/step/a")
    looks, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path: looks.append(path) or lstat(path))
    source.resolve(f"{tree}/root/step/b")
    assert len(looks) == 1


def test_s3_roots_hold_whole_names(s3_url, tmp_path):
    for key in ("root/a", "root-2/a"):
        open_blobs(s3_url).put(key, key.encode())
    source = RootedSource(open_source(s3_url), [str(tmp_path), f"{s3_url}/root/"])
    assert source.read(f"{s3_url}/root/a", 99) == b"root/a"
    for path in (f"{s3_url}/root-2/a", f"{s3_url}/root/../root-2/a", s3_url, "s3://other/root/a"):
        assert_refused(source, path)
