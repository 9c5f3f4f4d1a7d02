"""What a dump looks like through every source, and what is particular to S3."""

import io
import os
import random
import time
import zipfile

import pytest

from dumpline.blobs import s3_source
from dumpline.blobs.packs import PackSource, write_pack
from dumpline.blobs.rooted import RootedSource
from dumpline.blobs.source import LocalSource
from dumpline.blobs.urls import open_blobs, open_source

LARGE = random.Random(0).randbytes(1_500_000)


def archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr("member", LARGE[:700_000])
    return buffer.getvalue()


FILES = {"a b+é.npy": b"0123456789", "empty": b"", "step/large": LARGE, "step/deep/x.npz": archive()}


@pytest.fixture(params=["local", "s3", "rooted", "pack"])
def dump(request, tmp_path):
    root = request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "dump")
    for name, data in FILES.items():
        open_blobs(root).put(f"job/{name}", data)
    source, root = open_source(root), f"{root}/job"
    if request.param == "rooted":
        source = RootedSource(source, [root])
    if request.param == "pack":
        blobs, paths = open_blobs(str(tmp_path / "store")), [f"{root}/{name}" for name in FILES]
        index = write_pack(blobs, "pack", LocalSource(), paths, [len(data) for data in FILES.values()])
        source = PackSource(blobs, index, paths)
    return source, root


def test_a_listing_holds_a_folders_direct_contents(dump):
    source, root = dump
    listing = source.list(root)
    assert listing.folders == ["step"]
    assert sorted(file[:2] for file in listing.files) == [("a b+é.npy", 10), ("empty", 0)]
    assert listing.unusable == []
    is_file = [source.is_file(f"{root}/{name}") for name in ("empty", "step/large", "step", "none")]
    assert is_file == [True, True, False, False]


def test_a_read_stops_at_its_limit_or_at_the_end(dump):
    source, root = dump
    for name, data in FILES.items():
        for limit in (0, 4, len(data) + 9):
            assert source.read(f"{root}/{name}", limit) == data[:limit]
        with source.open(f"{root}/{name}") as stream:
            assert stream.read() == data


def test_a_stream_seeks_and_fills_buffers_like_a_file(dump):
    source, root = dump
    with source.open(f"{root}/step/large") as stream:
        buffer = memoryview(bytearray(900_000))
        assert stream.read(12) == LARGE[:12]
        assert stream.readinto(buffer) == 900_000
        assert buffer == LARGE[12:900_012]
        assert stream.seek(-900_000, os.SEEK_CUR) == stream.tell() == 12
        assert stream.read(5) == LARGE[12:17]
        stream.seek(-5, os.SEEK_END)
        assert stream.readinto(buffer) == 5
        stream.seek(len(LARGE) + 9)
        assert stream.read(1) == b""
    with source.open(f"{root}/step/deep/x.npz") as stream:
        assert zipfile.ZipFile(stream).read("member") == LARGE[:700_000]
    with source.open(f"{root}/empty") as stream, pytest.raises(zipfile.BadZipFile):
        zipfile.ZipFile(stream)


def test_a_missing_path_is_not_found(dump):
    source, root = dump
    for call in (source.list, source.open, lambda path: source.read(path, 1)):
        with pytest.raises(FileNotFoundError, match="No such file"):
            call(f"{root}/ste")


def test_all_spellings_of_an_s3_path_resolve_alike():
    source = open_source("s3://bucket")
    assert {source.resolve(f"s3://bucket/{path}") for path in ("a/b", "a//b/", "./a/x/../b", "../a/b")} == {
        "s3://bucket/a/b"
    }
    assert source.resolve("s3://bucket/") == "s3://bucket"
    assert not source.is_file("s3://bucket")


def test_an_s3_listing_gives_times_and_passes_over_folder_markers(s3_url, s3_server):
    s3_server.client().put_object(Bucket=s3_server.bucket, Key=s3_url.rpartition("/")[2] + "/", Body=b"")
    assert open_source(s3_url).list(s3_url).files == []
    open_blobs(s3_url).put("a", b"1")
    ((name, size, changed),) = open_source(s3_url).list(s3_url).files
    assert (name, size) == ("a", 1)
    assert changed == pytest.approx(time.time_ns(), rel=1e-3)


def test_a_large_s3_object_streams_in_a_few_requests(s3_url, monkeypatch):
    open_blobs(s3_url).put("a", LARGE * 20)
    requests, fetch = [], s3_source.fetch
    monkeypatch.setattr(s3_source, "fetch", lambda *args, **more: requests.append(args) or fetch(*args, **more))
    with open_source(s3_url).open(f"{s3_url}/a") as stream:
        assert b"".join(iter(lambda: stream.read(256 << 10), b"")) == LARGE * 20
    assert len(requests) <= 5


@pytest.mark.parametrize("new", [b"short", LARGE[::-1]], ids=["shorter", "as long"])
def test_an_s3_object_replaced_during_a_read_is_not_mixed_with_its_successor(s3_url, new):
    open_blobs(s3_url).put("a", LARGE)
    with open_source(s3_url).open(f"{s3_url}/a") as stream:
        open_blobs(s3_url).put("a", new)
        with pytest.raises(OSError, match="Replaced while it was being read"):
            stream.read()
