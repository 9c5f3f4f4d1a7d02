"""A store that is damaged, or newer than this release."""

import json
import re

import pytest

import dumpline
from dumpline.errors import StoreError
from dumpline.results.layout import FORMAT_VERSION
from tests.diagnosis.training import logarithm, put, train

DAMAGES = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "overwritten": lambda data: data[:4] + bytes(len(data) - 8) + data[-4:],
}


@pytest.fixture
def dump(tmp_path):
    return train(tmp_path / "job", logarithm, k=2, plant=put(-1, step=1), steps=2, kernels={"Log"})


@pytest.fixture
def store(tmp_path, dump):
    """Moved after it is written, so that this process has nothing of it in a cache."""
    dumpline.analyze(dump, store=tmp_path / "written", concurrency=1)
    return (tmp_path / "written").rename(tmp_path / "store")


def ask_everything(store):
    run = dumpline.open_run("job", store=store)
    return run.verdict, run.tensors(), run.graph().node("Log-op0"), run.watchpoints()


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
@pytest.mark.parametrize(
    "pattern",
    ["dumpline.json", "job.json", "manifest.json", "page-*", "roster-*", "catalog-*", "segments/*", "graphs/*"],
)
def test_a_damaged_object_is_named(store, pattern, damage):
    [path] = store.rglob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(StoreError, match=re.escape(str(path.relative_to(store))) + ".* damaged"):
        ask_everything(store)


def test_one_changed_byte_among_a_segments_values_is_noticed(store):
    [path] = store.rglob("segments/*")
    data = bytearray(path.read_bytes())
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    data[footer - 5] ^= 1
    path.write_bytes(data)
    with pytest.raises(StoreError, match=path.name):
        ask_everything(store)


def test_a_missing_object_is_named(store):
    [path] = store.rglob("segments/*")
    path.unlink()
    with pytest.raises(StoreError, match=f"{path.name} is missing"):
        ask_everything(store)


def test_a_damaged_checkpoint_is_made_again(dump, store):
    before = dumpline.open_run("job", store=store).verdict
    [path] = store.rglob("checkpoint-*")
    path.write_bytes(b"noise")
    next(dump.glob("rank_0/Net/0/0/*.output.*")).touch()
    assert dumpline.analyze(dump, store=store, concurrency=1).verdict == before
    assert not path.exists()


def test_a_newer_format_is_refused_by_its_number_and_left_untouched(dump, store):
    (store / "dumpline.json").write_text(json.dumps({"format": FORMAT_VERSION + 1, "more": "to come"}))
    files = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    for attempt in (lambda: ask_everything(store), lambda: dumpline.analyze(dump, run="other", store=store)):
        with pytest.raises(StoreError, match=f"has format version {FORMAT_VERSION + 1}.* Upgrade Dumpline"):
            attempt()
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == files


def test_a_field_that_a_later_release_added_is_passed_over(store):
    before = dumpline.open_run("job", store=store).verdict
    [path] = store.rglob("manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tiles": ["a"]}))
    assert dumpline.open_run("job", store=store).verdict == before


def test_a_value_that_a_later_release_added_is_no_reason_to_delete_the_run(store):
    [path] = store.rglob("manifest.json")
    path.write_text(path.read_text().replace('"severity":"fault"', '"severity":"stalled"'))
    with pytest.raises(StoreError, match=r"has the value 'stalled'.* Upgrade Dumpline"):
        ask_everything(store)


def test_a_run_of_a_newer_format_is_refused_alone_and_not_rewritten(dump, store):
    [path] = store.rglob("manifest.json")
    path.write_text(
        newer := json.dumps(json.loads(path.read_text()) | {"format": FORMAT_VERSION + 1, "pages": "elsewhere"})
    )
    for attempt in (lambda: ask_everything(store), lambda: dumpline.analyze(dump, store=store)):
        with pytest.raises(StoreError, match=rf"has the value {FORMAT_VERSION + 1}.* Upgrade Dumpline"):
            attempt()
    assert path.read_text() == newer
    assert dumpline.analyze(dump, run="other", store=store, concurrency=1).verdict.status == "fault"
    assert dumpline.delete("job", store=store) == ["job"]
