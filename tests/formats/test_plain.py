"""Folders of `.npy`, `.npz` and `.safetensors` files, from the real writers."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save, save_file

import dumpline
from dumpline.formats import payload
from tests.formats.dumps import assert_describes, floats, npy, put, rows_of

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMMON = ["bool", "float16", "float32", "float64", "complex64", "bfloat16", "float8_e5m2", *INTEGERS]


def samples(dtypes):
    """One of each type that is read whole, and one that is read in chunks."""
    random = np.random.default_rng(0)
    arrays = {}
    for dtype in dtypes:
        for shape in [(3, 5), (3, payload.CHUNK_BYTES // 2 + 1)]:
            values = random.integers(0 if dtype[0] == "u" else -100, 100, shape) / (1 if "int" in dtype else 8)
            if "complex" in dtype:
                values = values + 1j * values[::-1]
            arrays[f"{dtype}_{shape[1]}"] = values.astype(getattr(ml_dtypes, dtype, dtype))
    return arrays | {"scalar": np.array(2.5), "empty": np.zeros((0, 3), np.float32)}


def assert_holds(run, arrays, prefix=""):
    rows = {row["node"].removeprefix(prefix): row for row in rows_of(run)}
    assert (run.verdict.problems, sorted(rows)) == ([], sorted(arrays))
    for name, values in arrays.items():
        assert rows[name]["dtype"] == values.dtype.name
        assert_describes(rows[name], values)


def test_npy_files_of_every_type_are_read(root, analyze):
    arrays = samples([*COMMON, "complex128"])
    for name, values in arrays.items():
        np.save(root / name, values)
    assert_holds(analyze(), arrays)


@pytest.mark.parametrize(
    ("write", "dtypes"), [(np.savez, [*COMMON, "complex128"]), (np.savez_compressed, ["int8", "bfloat16"])]
)
def test_npz_members_of_every_type_are_read(root, analyze, write, dtypes):
    arrays = samples(dtypes)
    write(root / "all.npz", **arrays)
    assert_holds(analyze(), arrays, "all/")


def test_safetensors_of_every_type_are_read(root, analyze):
    arrays = samples([*COMMON, "float8_e4m3fn"])
    save_file(arrays, root / "model.safetensors", metadata={"format": "np"})
    assert_holds(analyze(), arrays, "model/")


@pytest.mark.parametrize("dtype", ["float32", "int16", "complex64"])
def test_byte_order_memory_order_and_header_version_change_nothing(root, analyze, dtype):
    arrays = samples([dtype])
    for name, values in arrays.items():
        put(root / f"step_0/{name}.npy", npy(values.astype(values.dtype.newbyteorder(">"))))
        put(root / f"step_1/{name}.npy", npy(values.copy(order="F")))
        for major in (2, 3):
            with put(root / f"step_{major}/{name}.npy", b"").open("wb") as stream:
                np.lib.format.write_array(stream, values, (major, 0))
    rows = rows_of(analyze())
    assert len(rows) == 4 * len(arrays)
    for row in rows:
        assert_describes(row, arrays[row["node"]])
        assert int(row["fingerprint"], 16) == int(str(dumpline.stats(arrays[row["node"]]).fingerprint), 16)


def test_a_fortran_array_too_large_to_transpose_still_has_its_statistics(root, analyze, monkeypatch):
    monkeypatch.setattr(payload, "MAX_TRANSPOSED_BYTES", 16)
    values = np.asfortranarray(np.arange(-3, 9, dtype=np.float32).reshape(3, 4))
    np.save(root / "x", values)
    assert_holds(analyze(), {"x": values})


@pytest.mark.parametrize(
    ("file", "given", "place"),
    [
        ("x.npy", ".", (0, 0, "x")),
        ("rank_1/step_20/layer.0/x.npy", ".", (1, 20, "layer.0/x")),
        ("Step-3/RANK2/x.npy", ".", (2, 3, "x")),
        ("rank=1/iter_000007/x.npy", ".", (1, 7, "x")),
        ("rank1_step4/x.npy", ".", (1, 4, "x")),
        ("rank_1/12/x.npy", ".", (1, 12, "x")),
        ("step_2/layers/5/x.npy", ".", (0, 2, "layers/5/x")),
        ("crank_3/timestep_9/x.npy", ".", (0, 0, "crank_3/timestep_9/x")),
        ("checkpoint-500/model.safetensors", ".", (0, 500, "model/w")),
        ("rank_2/step_9.safetensors", ".", (2, 9, "w")),
        ("rank_2/step_9/x.npy", "rank_2", (2, 9, "x")),
        ("rank_2/step_9/x.npy", "rank_2/step_9", (2, 9, "x")),
        ("rank_2/9/x.npy", "rank_2/9", (2, 9, "x")),
        ("20260101/x.npy", "20260101", (0, 0, "x")),
        ("rank_2/step_9/X.NPY", "rank_2/step_9/X.NPY", (2, 9, "X")),
    ],
)
def test_the_rank_and_step_come_from_the_path(root, analyze, file, given, place):
    put(root / file, save({"w": floats(1)}) if "safetensors" in file else npy(floats(1)))
    assert [(row["rank"], row["step"], row["node"]) for row in rows_of(analyze(root / given))] == [place]


def test_numbers_in_names_set_the_order_and_words_set_the_role(root, analyze):
    roles = {"exp_avg.w": "optimizer", "layer2.weight": "weight", "layer2.weight.grad": "gradient"}
    roles |= {"layer10.upgrade": "activation"}
    for name in roles:
        put(root / f"{name}.npy", npy(floats(1)))
    assert [(row["node"], row["role"]) for row in rows_of(analyze())] == list(roles.items())


def test_the_first_nan_of_a_plain_folder_is_found(root, analyze):
    for rank in range(2):
        for step in range(3):
            put(root / f"rank_{rank}/step_{step}/loss.npy", npy(floats(np.nan if rank and step else step)))
    [finding] = analyze().verdict.findings
    assert (finding.kind, finding.rank, finding.step, finding.node) == ("non_finite", 1, 1, "loss")


def test_tensors_that_share_a_name_are_all_kept_apart(root, analyze):
    for rank in range(2):
        put(root / f"rank_{rank}/step_0/x.npy", npy(floats(1)))
        put(root / f"rank_{rank}/step_00/x.npy", npy(floats(2)))
        np.savez(root / f"rank_{rank}/step_0.npz", x=floats(3))
    run = analyze()
    rows = rows_of(run, rank=1)
    assert (run.verdict.status, sorted(row["max"] for row in rows)) == ("healthy", [1, 2, 3])
    assert len({(row["node"], row["occurrence"]) for row in rows}) == 3
