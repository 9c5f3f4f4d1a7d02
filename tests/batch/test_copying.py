import itertools

import pytest

import dumpline
from dumpline import BadArgument, StoreError, Unavailable, ValuesUnavailable
from dumpline.api.stores import open_store
from dumpline.blobs.folder import FolderBlobs
from dumpline.results import inbox
from dumpline.results.layout import Keys
from dumpline.results.notes import Announcement
from tests import shell
from tests.watchpoints.job import tensors


def contents(store):
    blobs = open_store(store).blobs
    return {key: blobs.get(key) for folder in ("runs/", "data/", "deleted/") for key in blobs.keys(folder)}


def test_a_run_goes_through_every_kind_of_store_unchanged(uploaded, tmp_path, redis_url, s3_url, monkeypatch):
    monkeypatch.setattr("dumpline.results.inventory.PIECE_BYTES", 500)
    run = uploaded(tmp_path / "first")
    assert run.prune(keep=0).pruned_steps == [0, 3]
    answers, stored = (run.verdict, run.tensors(), run.hits()), contents(tmp_path / "first")
    for url in (redis_url, s3_url, tmp_path / "last"):
        source, run = run, run.copy(url)
        source.delete()
        assert (run.verdict, run.tensors(), run.hits()) == answers
        assert run.value("hidden", step=6, rank=1).read().tolist() == tensors(1, 6)["hidden"].tolist()
        with pytest.raises(ValuesUnavailable, match="was pruned"):
            run.value("hidden", step=3).read()
    assert contents(tmp_path / "last") == stored


def test_an_interrupted_copy_shows_nothing_and_the_next_carries_on(uploaded, tmp_path, monkeypatch):
    run, target = uploaded(tmp_path / "store"), tmp_path / "copy"
    put, count, written = FolderBlobs.put_stream, itertools.count(), []

    def put_until_full(self, key, chunks):
        if 30 <= next(count) < 1_000:
            raise Unavailable("full")
        written.append(key)
        put(self, key, chunks)

    monkeypatch.setattr(FolderBlobs, "put_stream", put_until_full)
    with pytest.raises(Unavailable):
        run.copy(target)
    assert dumpline.runs(store=target) == []
    spoilt, count = next(key for key in written if "/index/page" not in key), itertools.count(1_000)
    (target / spoilt).write_bytes(b"")
    (target / spoilt).with_name("superseded").write_bytes(b"")
    run.copy(target)
    assert contents(target) == contents(tmp_path / "store")
    assert sorted(written) == sorted([spoilt, *(key for key in contents(target) if key.startswith("data/"))])


def test_what_cannot_be_copied_is_refused(uploaded, tmp_path):
    store, target = tmp_path / "store", tmp_path / "copy"
    run = uploaded(store)
    assert "Copied job" in shell.dumpline("copy", "job", "--store", store, "--to", target).stdout
    assert run.copy(target).verdict == run.verdict
    open_store(tmp_path / "taken").join("job", "/elsewhere")
    dumpline.check("job", remove="odd", store=store, concurrency=1)
    for to, words in ((store, "already"), (tmp_path / "taken", "another run"), (target, "another state"), ("", "Name")):
        with pytest.raises(BadArgument, match=words):
            run.copy(to)
    for pattern in ("raw/*.pack", "segments/**/*.parquet"):
        path = next(store.glob(f"data/*/{pattern}"))
        sound = path.read_bytes()
        path.write_bytes(b"?" + sound[1:-1] + b"?")
        with pytest.raises(StoreError, match=path.name):
            run.copy(tmp_path / path.parent.name)
        path.write_bytes(sound)
    opened = open_store(store)
    inbox.post(opened.blobs, Keys(opened.find("job").id), Announcement(1))
    with pytest.raises(BadArgument, match="queued work"):
        run.copy(tmp_path / "new")
    assert dumpline.runs(store=tmp_path / "new") == []
