"""A dumped tensor's elements, wherever they lie."""

import os
import shutil
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import dumpline
from dumpline.blobs import s3, s3_client
from dumpline.query import raw_values
from tests.formats.dumps import Rank, floats, labelled, put
from tests.formats.test_statistic_csv import DEFAULT, table
from tests.shell import CULPRIT, EXAMPLE, strict_json
from tests.shell import dumpline as shell

CUBE = np.random.default_rng(0).normal(size=(12, 50, 70)).astype(np.float32)
HALVES = CUBE.astype(ml_dtypes.bfloat16)
KINDS = {"c": CUBE, "fortran": CUBE, "big": CUBE + 2j, "stored/x": CUBE, "zipped/x": CUBE, "safe/x": HALVES}


def analyzed(folder, *steps):
    for step, values in enumerate(steps):
        (folder / f"dump/step_{step}").mkdir(parents=True)
        np.save(folder / f"dump/step_{step}/x.npy", values)
    return dumpline.analyze(folder / "dump", store=folder / "store")


@pytest.fixture(scope="module", params=[False, True], ids=["in place", "uploaded"])
def kinds(request, tmp_path_factory):
    dump = tmp_path_factory.mktemp("kinds")
    np.save(dump / "c.npy", CUBE)
    np.save(dump / "fortran.npy", np.asfortranarray(CUBE))
    np.save(dump / "big.npy", KINDS["big"].astype(">c8"))
    np.savez(dump / "stored.npz", a=CUBE[0], x=CUBE)
    np.savez_compressed(dump / "zipped.npz", a=CUBE[0], x=np.asfortranarray(CUBE))
    save_file({"a": CUBE[0], "x": HALVES}, dump / "safe.safetensors")
    run = dumpline.analyze(dump, store=tmp_path_factory.mktemp("store"), upload=request.param)
    if request.param:
        shutil.rmtree(dump)
    return run


@pytest.mark.parametrize("name", KINDS)
@settings(max_examples=20)
@given(index=basic_indices(CUBE.shape), block=st.sampled_from([3000, 2**20]))
def test_a_slice_is_what_numpy_selects(kinds, name, index, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(raw_values, "BLOCK_ELEMENTS", block)
        found = kinds.value(name, step=0).read(index)
    expected = np.asarray(KINDS[name][index])
    assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize("name", KINDS)
def test_numpy_loads_what_is_saved(kinds, name, tmp_path):
    kinds.value(name, step=0).save(tmp_path / "x.npy")
    assert_array_equal(np.load(tmp_path / "x.npy"), HALVES.astype("f4") if name == "safe/x" else KINDS[name])


def test_a_slice_can_be_text(kinds):
    value = kinds.value("c", step=0)
    assert_array_equal(value.read("[-1, 9:2:-3, :2]"), CUBE[-1, 9:2:-3, :2])
    assert_array_equal(value.read(" ..., 3"), CUBE[..., 3])
    for bad in ("[12]", "0,0,0,0", "::0", "1.5", "x", "0,,1", "..., ...", "[0", "1:2:3:4", [0, 1], True):
        with pytest.raises(dumpline.BadArgument):
            value.read(bad)


@pytest.mark.parametrize("values", [np.float16(2), np.zeros((3, 0)), np.array([True, False]), np.uint64([2**64 - 1])])
def test_scalars_empty_tensors_and_integers_come_back_exactly(tmp_path, values):
    value = analyzed(tmp_path, values).value("x", step=0)
    assert_array_equal(value.read(), values, strict=True)
    assert (value.diff(value).changed_count, value.non_finite().count) == (0, 0)


def test_non_finite_elements_and_differences_are_found_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(raw_values, "BLOCK_ELEMENTS", 5000)
    later = CUBE.copy()
    later[0, 1, 2] += 1
    later[7, 0, 0] -= 5
    later[3, 4, 5], later[11, 2, 0] = np.inf, np.nan
    run = analyzed(tmp_path, CUBE, later)
    value = run.value("x", step=1)
    assert [at for at, _ in value.non_finite().first] == [(3, 4, 5), (11, 2, 0)]
    assert (value.non_finite(limit=1).count, value.non_finite(":5").first) == (2, (((3, 4, 5), np.inf),))
    found = value.diff(run.value(value, step=0), atol=2, limit=3)
    assert (found.count, found.changed_count, found.non_finite_count, found.outside_count) == (CUBE.size, 4, 2, 1)
    assert [pair.position for pair in found.largest] == [(3, 4, 5), (11, 2, 0), (7, 0, 0)]
    assert found.max_abs_diff == pytest.approx(5)
    assert_array_equal(found.values, later.astype(float) - CUBE)


def test_a_large_tensor_is_compared_and_saved_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(raw_values, "BLOCK_ELEMENTS", 2**16)
    run = analyzed(tmp_path, np.zeros(2**22, "f4"), np.ones(2**22, "f4"))
    value, other = run.value("x", step=1), run.value("x", step=0)
    tracemalloc.start()
    found = value.diff(other)
    value.save(tmp_path / "x.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.abs_mean_diff, found.values, peak < 2**23) == (1, None, True)


def test_a_file_that_is_gone_or_changed_is_said_to_be(tmp_path):
    value = analyzed(tmp_path, CUBE).value("x", step=0)
    with pytest.raises(dumpline.BadArgument, match="the dump's own file"):
        value.save(value.path)
    with pytest.raises(dumpline.BadArgument, match="names a folder"):
        value.save(f"{tmp_path}/saved/")
    listed = os.stat(value.path).st_mtime_ns
    os.utime(value.path, ns=(1, 1))
    assert value.read("0, 0, 0") == CUBE[0, 0, 0]
    for other, words in ((CUBE[0], r"now holds float32\[50, 70\]"), (-CUBE, "holds other values")):
        np.save(value.path, other)
        with pytest.raises(dumpline.ValuesUnavailable, match=f"has changed since it was measured: it {words}"):
            value.read("0, 0")
    os.utime(value.path, ns=(listed, listed))
    with pytest.raises(dumpline.ValuesUnavailable, match="holds other values"):
        value.save(tmp_path / "x.npy")
    assert sorted(os.listdir(tmp_path)) == ["dump", "store"]
    os.remove(value.path)
    with pytest.raises(dumpline.ValuesUnavailable, match="is gone"):
        value.non_finite()


def test_a_dump_of_statistics_has_no_values(tmp_path):
    put(Rank(tmp_path / "dump").enter(0).folder / "statistic.csv", table(DEFAULT, "1,1,1,"))
    with pytest.raises(dumpline.ValuesUnavailable, match="holds only the statistics"):
        dumpline.analyze(tmp_path / "dump", store=tmp_path / "store").value("Abs", step=0)


def test_a_tensor_is_named_by_side_and_slot_and_found_again_at_another_step(tmp_path):
    rank = Rank(tmp_path / "dump")
    rank.launch(0).operator("Default/Abs-op0", [floats(1)], floats(2), labelled("<f2", (1,), floats(3).tobytes()))
    rank.launch(1).operator("Default/Abs-op0", [floats(4)], floats(5), floats(6))
    run = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store")
    assert [run.value(name, step=0).read()[0] for name in ("Abs:input:0", "Abs", "Abs:1")] == [1, 2, 3]
    assert run.value(run.value("Abs:1", step=0), step=1).read()[0] == 6
    for name, place, words in (
        ("Abs:2", {}, "output:1"),
        ("Abs", {"step": 9}, "steps 0-1"),
        ("Abs", {"rank": 1}, "rank 0"),
    ):
        with pytest.raises(dumpline.NodeNotFound, match=words):
            run.value(name, **{"step": 0} | place)


@pytest.mark.parametrize("upload", [False, True])
def test_only_the_bytes_needed_come_from_s3(tmp_path, s3_server, s3_url, monkeypatch, upload):
    values = np.arange(2**21, dtype="f4").reshape(32, -1)
    np.save(tmp_path / "x.npy", values)
    place = {"Bucket": s3_server.bucket, "Key": f"{s3_url.rpartition('/')[2]}/dump/x.npy"}
    s3_server.client().put_object(**place, Body=(tmp_path / "x.npy").read_bytes())
    value = dumpline.analyze(f"{s3_url}/dump", store=f"{s3_url}/store", upload=upload, concurrency=1).value("x", step=0)
    sizes, fetch = [], s3_client.fetch

    def counting(*arguments, **conditions):
        fetched = fetch(*arguments, **conditions)
        sizes.append(len(fetched.data))
        return fetched

    for module in (s3, s3_client):
        monkeypatch.setattr(module, "fetch", counting)
    assert_array_equal(value.read(":, 5:8"), values[:, 5:8])
    assert sum(sizes) == 128 + values[:, 5:8].nbytes
    if not upload:
        s3_server.client().put_object(**place, Body=(tmp_path / "x.npy").read_bytes()[:-4] + bytes(4))
        with pytest.raises(dumpline.ValuesUnavailable, match="has changed"):
            value.read("0, 0")
    s3_server.client().delete_object(**place)
    if upload:
        assert value.read("1, 1") == values[1, 1]
        dumpline.open_run("dump", store=f"{s3_url}/store").delete()
    with pytest.raises(dumpline.ValuesUnavailable, match="is gone"):
        value.read("0, 0")


def test_the_command_shows_the_non_finite_values_of_a_real_dump(tmp_path):
    run = dumpline.analyze(EXAMPLE, store=tmp_path)
    step = run.verdict.findings[0].step
    arguments = ("value", "sensors", CULPRIT, "--step", step, "--store", tmp_path)
    document = strict_json(shell(*arguments, "--json").stdout)
    expected = np.load(document["path"])
    assert_array_equal(np.array(document["values"], object).astype(float), expected)
    positions = np.argwhere(~np.isfinite(expected)).tolist()
    found = strict_json(shell(*arguments, "--non-finite", "--limit", 1000, "--json").stdout)["non_finite"]
    assert [each["position"] for each in found["first"]] == positions
    assert f"Not finite: {len(positions)} of" in shell(*arguments, "--non-finite").stdout


def test_the_command_compares_ranks_and_runs_and_limits_its_output(tmp_path):
    for name, rank, fill in (("a", 0, 0), ("a", 1, 3), ("b", 0, 255)):
        (tmp_path / f"{name}/rank_{rank}/step_0").mkdir(parents=True)
        np.save(tmp_path / f"{name}/rank_{rank}/step_0/x.npy", np.full((400, 400), fill, np.uint8))
    for name in "ab":
        dumpline.analyze(tmp_path / name, store=tmp_path / "store")
    arguments = ("value", "a", "x", "--step", 0, "--store", tmp_path / "store")
    document = strict_json(shell(*arguments, "--other-run", "b", "--slice", "0, :2", "--json").stdout)
    assert (document["other"]["run"], document["difference"]["values"]) == ("b", [-255, -255])
    assert "Changed: 160,000 of 160,000" in shell(*arguments, "--other-rank", 1).stdout
    assert "of 160,000 elements" in shell(*arguments).stderr
    assert "at most 100,000" in shell(*arguments, "--json", status=2).stderr
    shell(*arguments, "--rank", 1, "--slice", "0", "--save", tmp_path / "row.npy")
    assert np.load(tmp_path / "row.npy").tolist() == [3] * 400
