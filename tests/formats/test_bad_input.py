"""What cannot be read is a problem with a cause, and never stops the rest."""

import errno
import io
import json
import os
import pickle
import random
import struct
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save

from dumpline.blobs.source import LocalSource
from dumpline.errors import DumpNotFound
from dumpline.formats.discovery import MAX_DEPTH
from dumpline.formats.mindspore import entries
from tests.formats.dumps import Rank, causes, floats, labelled, npy, put, rows_of

GOOD = npy(floats(*range(64)))
BAD_NPY = {
    "empty": (b"", "is empty"),
    "cut in the mark": (GOOD[:4], "is cut short"),
    "cut in the header": (GOOD[:50], "is cut short"),
    "cut in the values": (GOOD[:-1], "is cut short: 383 of 384 bytes"),
    "a large one cut": (npy(np.zeros(100_000))[:500_000], "is cut short: 500,000 of 800,128 bytes"),
    "a petabyte": (labelled("<f4", (1 << 24, 1 << 24), bytes(64)), "of 1,125,899,906,842,752 bytes"),
    "a negative size": (labelled("<f4", (-1,), bytes(4)), "impossible shape"),
    "too many dimensions": (labelled("<f4", (1,) * 65, bytes(4)), "impossible shape"),
    "a huge header": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff" + bytes(99), "the limit is 65,536"),
    "a future version": (b"\x93NUMPY\x09" + GOOD[7:], "unknown .npy version 9"),
    "a damaged header": (GOOD.replace(b"shape", b"sh\0pe"), "damaged header"),
    "zeros": (bytes(400), "is not a .npy file"),
    "a web page": (b"<html>404 Not Found</html>", "is not a .npy file"),
    "text": (npy(np.array(["a"])), "not numbers"),
    "records": (npy(np.zeros(2, [("a", "f4")])), "not numbers"),
    "two arrays": (GOOD + GOOD, "describes only 256"),
    "a wider type": (labelled("<f4", (2,), np.array([1, np.nan]).tobytes()), "describes only 8"),
    "more values": (GOOD + floats(*[np.nan] * 16).tobytes(), "describes only 256"),
    "mislabelled and cut": (labelled("<f2", (8,), bytes(24)), "cut short if they are float32"),
}


def npz(write=np.savez, **arrays):
    stream = io.BytesIO()
    write(stream, **arrays)
    return stream.getvalue()


def zipped(data, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        archive.writestr("x.npy", data)
    return stream.getvalue()


def relisted(data, offset, replacement):
    """Overwrites a field of the first entry in the zip directory."""
    at = data.index(b"PK\x01\x02") + offset
    return data[:at] + replacement + data[at + len(replacement) :]


def indexed(payload=bytes(8), **changes):
    index = json.dumps({"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8], **changes}}).encode()
    return struct.pack("<Q", len(index)) + index + payload


SEVEN = floats(7).tobytes()
BAD_CONTAINERS = {
    "empty.npz": (b"", "is empty"),
    "cut.npz": (npz(x=floats(1))[:-30], "is cut short"),
    "foreign.npz": (GOOD, "is not a .npz file"),
    "flipped.npz": (npz(x=floats(7)).replace(SEVEN, bytes(4)), "is damaged"),
    "flipped_large.npz": (npz(x=np.append(np.zeros(99_999, "f4"), floats(7))).replace(SEVEN, bytes(4)), "is damaged"),
    "petabyte.npz": (zipped(BAD_NPY["a petabyte"][0]), "is cut short"),
    "bomb.npz": (relisted(zipped(GOOD), 24, struct.pack("<I", 0xFFFFFFF0)), "claims to unpack to over"),
    "nameless.npz": (relisted(zipped(GOOD), 46, b"\0"), "is damaged"),
    "long_comment.npz": (relisted(npz(a=floats(1), b=floats(2)), 32, b"\xff"), "doesn't lead to all of its members"),
    "bzip.npz": (zipped(GOOD, zipfile.ZIP_BZIP2), "a method that NumPy doesn't use"),
    "empty.safetensors": (b"", "is empty"),
    "cut.safetensors": (save({"x": floats(1, 2)})[:-1], "is cut short"),
    "cut_header.safetensors": (save({"x": floats(1, 2)})[:20], "is cut short"),
    "pointer.safetensors": (b"version https://git-lfs.github.com/spec/v1\n", "is not a .safetensors file"),
    "nested.safetensors": (struct.pack("<Q", 99_999) + b"[" * 99_999, "is not an index"),
    "petabyte.safetensors": (indexed(shape=[1 << 48], data_offsets=[0, 1 << 50]), "is cut short"),
    "offsets.safetensors": (indexed(data_offsets=[4, 8]), "don't fit its shape"),
    "type.safetensors": (indexed(dtype="F4"), "has the type 'F4'"),
    "shape.safetensors": (indexed(shape="2"), "has no valid shape"),
    "unindexed.safetensors": (struct.pack("<Q", 2) + b"{}" + bytes(8), "belong to no tensor"),
    "weights.pt": (b"PK", "may hold tensors"),
    "x.npy.gz": (b"\x1f\x8b", "may hold tensors"),
}


def assert_only_problem(run, path, cause, tensors):
    assert list(causes(run)) == [str(path)] and cause in causes(run)[str(path)]
    assert (run.verdict.status, run.verdict.tensors) == ("incomplete", tensors)


@pytest.mark.parametrize("damage", BAD_NPY)
def test_a_bad_tensor_file_is_the_only_problem_of_its_dump(rank, analyze, damage):
    data, cause = BAD_NPY[damage]
    file = put(rank.train(range(3))[1], data)
    assert_only_problem(analyze(), file, cause, tensors=8)


@pytest.mark.parametrize("name", BAD_CONTAINERS)
def test_a_bad_container_is_the_only_problem_of_its_folder(root, analyze, name):
    data, cause = BAD_CONTAINERS[name]
    put(root / "good.npy", GOOD)
    file = put(root / name, data)
    assert_only_problem(analyze(), file, cause, tensors=1)


def test_a_little_padding_after_the_values_is_allowed(root, analyze):
    put(root / "x.npy", GOOD + b"\xff" * 32)
    run = analyze()
    assert (run.verdict.status, [row["max"] for row in rows_of(run)]) == ("healthy", [63])


def test_a_fault_is_still_found_beside_a_bad_file(rank, analyze):
    files = rank.train(range(3))
    put(files[0], b"")
    put(files[2], npy(floats(np.nan, 1)))
    verdict = analyze().verdict
    assert (verdict.status, verdict.findings[0].step, len(verdict.problems)) == ("fault", 2, 1)


def test_the_tensors_before_a_cut_in_a_safetensors_file_are_read(root, analyze):
    file = put(root / "m.safetensors", save({"a": floats(1), "b": floats(2)})[:-1])
    assert_only_problem(analyze(), file, "'b' is cut short", tensors=1)


class Marks:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self._path = str(path)

    def __reduce__(self):
        return os.mkdir, (self._path,)


def test_nothing_is_ever_unpickled(root, analyze, tmp_path):
    objects = np.array([Marks(tmp_path / "mark")])
    files = [put(root / "a.npy", npy(objects)), put(root / "b.npz", npz(meta=objects, x=floats(1)))]
    bare = put(root / "c.npy", pickle.dumps(objects))
    run = analyze()
    assert all("pickled" in causes(run)[str(file)] for file in files) and str(bare) in causes(run)
    assert (run.verdict.tensors, (tmp_path / "mark").exists()) == (1, False)


def test_a_highly_compressed_member_is_read_in_bounded_memory(root, analyze, tmp_path):
    analyze(put(tmp_path / "imports/x.npy", GOOD))
    put(root / "zeros.npz", npz(np.savez_compressed, x=np.zeros(64 << 20, np.int8)))
    tracemalloc.start()
    try:
        run = analyze()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert rows_of(run)[0]["zero_count"] == 64 << 20 and peak < 16 << 20


def test_every_randomly_damaged_file_gives_rows_or_a_problem(root, analyze):
    chance, arrays = random.Random(0), {"a": floats(1, 2), "b": np.arange(6).reshape(2, 3)}
    originals = [
        ("npy", npy(arrays["b"])),
        ("npz", npz(**arrays)),
        ("npz", npz(np.savez_compressed, **arrays)),
        ("safetensors", save(arrays)),
    ]
    files = set()
    for number in range(1000):
        suffix, original = chance.choice(originals)
        data = bytearray(original)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.choice([0, 255, ord("9"), ord("-"), chance.randrange(256)])
        files.add(str(put(root / f"step_{number // 250}/file{number}.{suffix}", bytes(data))))
    run = analyze()
    assert {row["path"] for row in rows_of(run)} | set(causes(run)) == files


@pytest.fixture
def forbid(monkeypatch):
    """File modes don't bind root, so the refusal is made here."""
    forbidden = set()

    def guarded(method):
        def call(self, path, *more):
            if any(f"{path}/".startswith(f"{each}/") for each in forbidden):
                raise PermissionError(errno.EACCES, "Permission denied", path)
            return method(self, path, *more)

        return call

    for name in ("list", "read", "open"):
        monkeypatch.setattr(LocalSource, name, guarded(getattr(LocalSource, name)))
    return forbidden


@pytest.mark.parametrize(("levels_up", "lost"), [(0, 1), (1, 3), (2, 6), (3, 6), (4, 6), (5, 6)])
def test_an_unreadable_file_or_folder_is_named_and_read_once_it_can_be(root, analyze, forbid, levels_up, lost):
    Rank(root / "host0", 0).train(range(2))
    file = Rank(root / "host1", 1).settings().train(range(2))[0]
    path = [file, *file.parents][levels_up]
    forbid.add(path)
    run = analyze()
    assert "Permission denied" in causes(run)[str(path)] and "chmod" in causes(run)[str(path)]
    assert (run.verdict.status, run.verdict.tensors) == ("incomplete", 12 - lost)
    forbid.clear()
    verdict = analyze().verdict
    assert (verdict.status, verdict.tensors) == ("healthy", 12)


def test_an_unreadable_path_is_refused(rank, root, analyze, forbid):
    rank.train([0])
    forbid.add(root)
    with pytest.raises(DumpNotFound, match="Permission denied"):
        analyze()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Net/0/1/core.1234", "is not named as a MindSpore tensor file"),
        ("Net/0/1/mine.npy", "is not named as a MindSpore tensor file"),
        ("Net/0/mine.npy", "is outside the iteration folders"),
        ("Net/0/1/old/", "is a folder"),
        ("Net/0/1 copy/", "doesn't fit the layout"),
        ("Net/old/", "doesn't fit the layout"),
        ("Net/0/2/", "holds no tensors"),
    ],
)
def test_a_foreign_file_or_folder_in_a_dump_is_a_problem(rank, analyze, name, cause):
    rank.train(range(2))
    path = rank.path / name
    path.mkdir() if name.endswith("/") else put(path, GOOD)
    assert_only_problem(analyze(), path, cause, tensors=6)


def test_a_copy_of_a_tensor_file_does_not_shift_the_steps(rank, analyze):
    file = rank.train(range(3))[0]
    copy = put(file.with_name(f"{file.stem} (1).npy"), file.read_bytes())
    run = analyze()
    assert_only_problem(run, copy, "is not named as", tensors=9)
    assert run.verdict.steps == [0, 1, 2]


def test_an_oversized_mapping_file_is_refused(rank, analyze, monkeypatch):
    monkeypatch.setattr(entries, "MAX_MAPPING_BYTES", 10)
    rank.train([0])
    file = put(rank.folder / "mapping.csv", "x" * 11)
    assert_only_problem(analyze(), file, "the limit is 10", tensors=3)


def test_a_cut_off_graph_is_a_problem_and_its_tensors_are_read(rank, analyze):
    file = rank.graph(("Default/Abs-op0", "weight"), parameters=["weight"])
    put(file, file.read_bytes()[:-9])
    rank.train(range(2))
    assert_only_problem(analyze(), file, "is cut short", tensors=6)


@pytest.mark.parametrize("data", [b"", b"[]", b'{"common_dump_settings": 3}', b"\xff\xfe{"])
def test_damaged_settings_cost_no_tensor(rank, analyze, data):
    rank.settings().train([0])
    put(rank.path / ".dump_metadata/data_dump.json", data)
    verdict = analyze().verdict
    assert (verdict.status, verdict.tensors) == ("healthy", 3)


@pytest.fixture(params=["MindSpore", "plain"])
def step(request, rank):
    """The folder of the one step of a dump with three tensors."""
    if request.param == "MindSpore":
        rank.train([0])
        return rank.folder
    for name in "abc":
        put(rank.path / f"step_0/{name}.npy", GOOD)
    return rank.path / "step_0"


def test_litter_is_ignored_at_every_level(root, step, analyze):
    for folder in [step, *(each for each in step.parents if each.is_relative_to(root))]:
        for name in (".DS_Store", "._a.npy", "Thumbs.db", "notes.txt", "a.npy~", "__MACOSX/a.npy", ".git/b.npy"):
            put(folder / name, b"litter")
        (folder / ".#notes.txt").symlink_to("an editor's lock")
    verdict = analyze().verdict
    assert (verdict.problems, verdict.status, verdict.tensors) == ([], "healthy", 3)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.symlink_to("gone"), "No such file"),
        (lambda path: path.symlink_to(path.name), "symbolic links"),
        (os.mkfifo, "is not a regular file"),
    ],
    ids=["a broken link", "a link to itself", "a pipe"],
)
def test_what_is_no_file_is_a_problem(step, analyze, make, cause):
    make(step / "x.npy")
    assert_only_problem(analyze(), step / "x.npy", cause, tensors=3)


def test_a_name_that_is_not_utf8_is_a_problem(step, analyze):
    put(step / os.fsdecode(b"caf\xe9.npy"), GOOD)
    assert_only_problem(analyze(), step / "caf\ufffd.npy", "not UTF-8", tensors=3)


def test_links_that_lead_back_up_count_nothing_twice(root, step, analyze):
    (root / "again").symlink_to(root)
    (root / "up").symlink_to(root.parent)
    verdict = analyze().verdict
    assert (verdict.status, verdict.tensors) == ("healthy", 3)


def test_a_rank_on_a_disk_that_is_gone_is_a_problem(root, step, analyze):
    (root / "rank_1").symlink_to(root / "unmounted/rank_1")
    assert_only_problem(analyze(), root / "rank_1", "No such file", tensors=3)


def test_folders_past_the_depth_limit_are_a_problem(root, step, analyze):
    deep = root.joinpath(*["a"] * MAX_DEPTH)
    put(deep / "x.npy", GOOD)
    assert_only_problem(analyze(), deep, f"the limit is {MAX_DEPTH} folders deep", tensors=3)


def test_a_rank_past_the_limit_is_refused(root, analyze):
    Rank(root, 999_999_999).train([0])
    with pytest.raises(DumpNotFound, match="the limit is 65,535"):
        analyze()


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("nowhere", "doesn't exist"),
        ("rank_0/Net/0/99", "doesn't exist"),
        ("notes", "holds no MindSpore dump.*no .npy, .npz or .safetensors file"),
        ("notes/todo.txt", "is not a .npy, .npz, .safetensors"),
    ],
)
def test_a_path_with_no_dump_is_refused_and_leaves_no_store(root, rank, analyze, tmp_path, path, message):
    rank.train([0])
    put(root / "notes/todo.txt", "train")
    with pytest.raises(DumpNotFound, match=message):
        analyze(root / path)
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(("files", "status", "words"), [([], 2, "holds no MindSpore dump"), (["x.npy"], 3, "is empty")])
def test_the_command_explains_bad_input_with_no_traceback(root, tmp_path, files, status, words):
    for name in files:
        put(root / name, b"")
    command = [sys.executable, "-m", "dumpline", "analyze", root, "--store", tmp_path / "store"]
    done = subprocess.run(command, capture_output=True, text=True)
    said = " ".join((done.stdout + done.stderr).split())
    assert (done.returncode, words in said, "Traceback" in said) == (status, True, False)
