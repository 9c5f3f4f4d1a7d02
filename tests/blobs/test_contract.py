"""What the folder, Redis and S3 stores all promise."""

import multiprocessing
import random
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from dumpline.blobs.urls import open_blobs
from dumpline.errors import MissingObject

MIB = 1 << 20
BLOCK = random.Random(0).randbytes(MIB + 7)


@pytest.fixture(params=["folder", "redis", "s3"])
def url(request, tmp_path):
    return str(tmp_path / "store") if request.param == "folder" else request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def blobs(url):
    return open_blobs(url)


@pytest.mark.parametrize("data", [b"", b"\0\xff\r\n"])
def test_an_object_comes_back_as_it_was_last_put(blobs, data):
    blobs.put("a/b", b"an earlier and longer value")
    blobs.put("a/b", data)
    assert blobs.get("a/b") == data
    assert list(blobs.keys("a/")) == ["a/b"]


def test_a_missing_object_is_named_with_its_store(blobs):
    for read in (lambda: blobs.get("a/b"), lambda: blobs.get_range("a/b", 0, 4), lambda: blobs.get_range("a/b", 0, 0)):
        with pytest.raises(MissingObject) as caught:
            read()
        assert str(caught.value) == f"a/b is missing from the store {blobs.url}"


@pytest.mark.parametrize("data", [b"", b"0123456789"])
def test_a_range_is_short_only_where_the_object_ends(blobs, data):
    blobs.put("a", data)
    for start, length in [(0, 0), (0, 1), (3, 0), (3, 4), (0, 10), (9, 1), (9, 5), (10, 1), (99, 5)]:
        assert blobs.get_range("a", start, length) == data[start : start + length]


def test_a_large_stream_is_stored_in_bounded_memory(blobs):
    blobs.put("warm", b"")
    tracemalloc.start()
    try:
        blobs.put_stream("a/big", (BLOCK for _ in range(100)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 64 * MIB
    for block in (0, 3, 15, 31, 98):
        assert blobs.get_range("a/big", block * len(BLOCK), 2 * len(BLOCK)) == BLOCK * 2
    assert blobs.get_range("a/big", 100 * len(BLOCK) - 3, 10) == BLOCK[-3:]
    assert list(blobs.keys("a/")) == ["a/big"]
    blobs.delete(["a/big"])


def test_an_object_that_ends_exactly_where_a_part_does_is_whole(blobs):
    data = BLOCK[:MIB] * 16
    blobs.put("a", data)
    assert blobs.get("a") == data


@pytest.mark.parametrize("blocks", [1, 17])
def test_a_stream_that_raises_changes_nothing_and_keeps_its_error(blobs, blocks):
    def chunks():
        yield from [BLOCK] * blocks
        assert blobs.get("a/old") == b"old"
        raise PermissionError("the source's own")

    blobs.put("a/old", b"old")
    for key in ("a/old", "a/new"):
        with pytest.raises(PermissionError, match="the source's own"):
            blobs.put_stream(key, chunks())
    assert list(blobs.keys("a/")) == ["a/old"]
    assert blobs.get("a/old") == b"old"


def test_keys_come_in_byte_order_and_only_from_below_the_prefix(blobs):
    names = ["x/1", "x-1", "x.1", "x0", "X", "é", "层/😀", "a b+c%20&=?#", "*[1]", "~", "x/y/z"]
    for key in ["r", "ru/1", "run-2/1", "run0/1", *(f"run/{name}" for name in names)]:
        blobs.put(key, key.encode())
    listed = list(blobs.keys("run/"))
    assert listed == sorted((f"run/{name}" for name in names), key=str.encode)
    assert [blobs.get(key).decode() for key in listed] == listed
    assert list(blobs.keys("none/")) == []


def test_over_a_thousand_keys_are_put_from_threads_listed_and_deleted(blobs):
    keys = [f"many/{number:04}" for number in range(1010)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: blobs.put(key, b"x"), keys))
    assert list(blobs.keys("many/")) == keys
    blobs.delete(blobs.keys("many/"))
    assert list(blobs.keys("many/")) == []


def test_deleting_passes_over_absent_keys(blobs):
    blobs.put("a/1", b"1")
    blobs.put("a/2", b"2")
    blobs.delete([])
    blobs.delete(["a/0", "a/1", "b/1"])
    assert list(blobs.keys("a/")) == ["a/2"]
    with pytest.raises(MissingObject):
        blobs.get("a/1")


def test_a_swap_writes_only_over_what_it_expects(blobs):
    assert not blobs.swap("a/m", b"", b"1")
    assert not blobs.swap("a/m", b"0", b"1")
    assert list(blobs.keys("a/")) == []
    assert blobs.swap("a/m", None, b"")
    assert not blobs.swap("a/m", None, b"1")
    assert blobs.swap("a/m", b"", b"\0\xff")
    assert not blobs.swap("a/m", b"\0", b"2")
    assert blobs.get("a/m") == b"\0\xff"
    assert list(blobs.keys("a/")) == ["a/m"]
    blobs.delete(["a/m"])
    assert not blobs.swap("a/m", b"\0\xff", b"3")


def test_of_racing_swaps_exactly_one_wins(blobs):
    together = threading.Barrier(6)

    def race(key, old, new):
        together.wait(30)
        return blobs.swap(key, old, new)

    with ThreadPoolExecutor(6) as pool:
        for key in ("m0", "m1", "m2"):
            old = None
            for turn in range(3):
                values = [b"%d by %d" % (turn, writer) for writer in range(6)]
                won = list(pool.map(race, [key] * 6, [old] * 6, values))
                assert won.count(True) == 1
                old = blobs.get(key)
                assert old == values[won.index(True)]


def test_forked_children_that_count_by_swapping_lose_no_update(blobs):
    def count():
        for _ in range(8):
            while not blobs.swap("count", old := blobs.get("count"), b"%d" % (int(old) + 1)):
                pass

    blobs.put("count", b"0")
    children = [multiprocessing.get_context("fork").Process(target=count, daemon=True) for _ in range(2)]
    for child in children:
        child.start()
    count()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0]
    assert blobs.get("count") == b"24"


def test_a_store_is_opened_once_and_a_sound_one_has_no_warnings(url):
    assert open_blobs(url) is open_blobs(url)
    assert open_blobs(url).warnings() == []
