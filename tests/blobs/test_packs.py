import errno
import io
import random
import tracemalloc

import pytest

from dumpline.blobs.folder import FolderBlobs
from dumpline.blobs.packs import PackIndex, PackSource, write_pack
from dumpline.blobs.source import LocalSource
from dumpline.blobs.urls import open_blobs
from dumpline.errors import MissingObject, StoreError, Unavailable
from dumpline.model.codec import decode, encode

MIB = 1 << 20


class Counted(FolderBlobs):
    def __init__(self, path):
        super().__init__(path)
        self.ranges = []

    def get_range(self, key, start, length):
        self.ranges.append((start, length))
        return super().get_range(key, start, length)


class InMemory(dict):
    """Enough of a source to pack from."""

    def read(self, path, limit):
        return self.open(path).read(limit)

    def open(self, path):
        if isinstance(self[path], Exception):
            raise self[path]
        return io.BytesIO(self[path])


@pytest.fixture
def blobs(tmp_path):
    return Counted(str(tmp_path / "store"))


def packed(blobs, count, size):
    generator = random.Random(0)
    files = InMemory({f"/dump/{number}": generator.randbytes(size) for number in range(count)})
    index = write_pack(blobs, "pack", files, list(files), [size] * count)
    return files, PackSource(blobs, index, list(files))


@pytest.mark.parametrize("store", ["redis_url", "s3_url"])
def test_files_come_back_from_a_pack_in_a_server(request, store):
    files, source = packed(open_blobs(request.getfixturevalue(store)), 60, 300_001)
    assert {path: source.read(path, MIB) for path in files} == files


def test_a_pack_is_its_files_end_to_end_each_up_to_its_listed_size(blobs):
    files = InMemory({"/short": b"ab", "/grown": b"cdef", "/empty": b"", "/large": b"g" * 3 * MIB, "/cut": b"h"})
    index = write_pack(blobs, "pack", files, list(files), [5, 3, 0, 2 * MIB, 2 * MIB])
    assert index == PackIndex("pack", [0, 2, 5, 5, 5 + 2 * MIB], [2, 3, 0, 2 * MIB, 1])
    assert blobs.get("pack") == b"abcde" + b"g" * 2 * MIB + b"h"


def test_a_pack_may_hold_no_files(blobs):
    assert not PackSource(blobs, write_pack(blobs, "pack", LocalSource(), [], []), []).is_file("/a")


def test_an_unreadable_file_fails_for_the_worker_as_it_did_for_the_producer(blobs):
    files = InMemory({"/a": b"a", "/locked": PermissionError(errno.EACCES, "Permission denied"), "/b": b"b"})
    index = decode(PackIndex, encode(write_pack(blobs, "pack", files, list(files), [1, 1, 1])))
    source = PackSource(blobs, index, list(files))
    assert (source.read("/a", 9), source.read("/b", 9)) == (b"a", b"b")
    for call in (source.open, lambda path: source.read(path, 1)):
        with pytest.raises(PermissionError, match=r"\[Errno 13\] Permission denied: '/locked'"):
            call("/locked")


def test_a_file_that_fails_halfway_does_not_shift_the_next(blobs):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError("the disk gave up")
            return super().read(size)

    files = InMemory({"/b": b"b"})
    files.open = lambda path: Failing(bytes(3 * MIB)) if path == "/a" else io.BytesIO(files[path])
    source = PackSource(blobs, write_pack(blobs, "pack", files, ["/a", "/b"], [3 * MIB, 1]), ["/a", "/b"])
    assert source.read("/b", 9) == b"b"
    with pytest.raises(OSError, match="the disk gave up"):
        source.open("/a")


def test_a_source_that_is_down_leaves_no_pack(blobs):
    with pytest.raises(Unavailable):
        write_pack(blobs, "pack", InMemory({"/a": b"a", "/b": Unavailable("down")}), ["/a", "/b"], [1, 1])
    with pytest.raises(MissingObject):
        blobs.get("pack")


def test_ten_thousand_small_files_in_order_take_a_few_requests(blobs):
    files, source = packed(blobs, 10_000, 3000)
    assert {path: source.read(path, 3000) for path in files} == files
    assert len(blobs.ranges) <= 5
    assert sum(length for _, length in blobs.ranges) == 30_000_000


def test_a_small_pack_takes_one_request_in_any_order(blobs):
    files, source = packed(blobs, 5000, 1000)
    assert {path: source.read(path, 1000) for path in reversed(files)} == files
    assert len(blobs.ranges) == 1


def test_scattered_reads_of_a_large_pack_fetch_little_each(blobs):
    files, source = packed(blobs, 3000, 10_000)
    for path in random.Random(1).sample(list(files), 100):
        assert source.read(path, 10_000) == files[path]
    assert sum(length for _, length in blobs.ranges) < 100 * MIB


def test_a_huge_file_is_packed_and_streamed_in_bounded_memory(blobs, tmp_path):
    path, size = str(tmp_path / "huge"), 150 * MIB
    with open(path, "wb") as file:
        file.truncate(size)
    buffer = bytearray(256 << 10)
    tracemalloc.start()
    try:
        with PackSource(blobs, write_pack(blobs, "pack", LocalSource(), [path], [size]), [path]).open(path) as stream:
            assert sum(iter(lambda: stream.readinto(buffer), 0)) == size
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40 * MIB
    blobs.delete(["pack"])


def test_a_damaged_pack_is_blamed_on_the_store_and_not_on_the_dump(blobs):
    _, source = packed(blobs, 2, 10)
    blobs.put("pack", bytes(15))
    with pytest.raises(StoreError, match=r"pack in the store .* is cut short"):
        source.read("/dump/1", 10)


def test_an_index_that_does_not_fit_its_paths_is_refused(blobs):
    with pytest.raises(StoreError, match="does not fit its 2 files"):
        PackSource(blobs, PackIndex("pack", [0], [1]), ["/a", "/b"])
