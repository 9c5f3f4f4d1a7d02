"""Data that is missing from a dump, or lies in it unread."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import dumpline
from tests.formats.dumps import Rank, causes, floats, npy, put


def analyze(root, *paths, bad=(), value=np.nan):
    for path in [*paths, *bad]:
        put(root / f"{path}.npy", npy(floats(1, value if path in bad else 2)))
    return dumpline.analyze(root, store=root / ".store")


def steps(name, numbers, rank=0):
    return [f"rank_{rank}/step_{number}/{name}" for number in numbers]


def test_a_step_that_lacks_a_usual_file_is_a_problem(tmp_path):
    run = analyze(tmp_path, *steps("x", range(4)), *steps("y", [0, 1, 3]))
    assert list(causes(run)) == [f"{tmp_path}/rank_0/step_2"]
    assert (run.verdict.status, "such as y" in run.verdict.problems[0].reason) == ("incomplete", True)


def test_other_ranks_show_what_a_short_one_lacks(tmp_path):
    run = analyze(tmp_path, *steps("x", [0, 1]), *steps("y", [0, 1]), *steps("x", [0, 1], 1), *steps("y", [0], 1))
    assert list(causes(run)) == [f"{tmp_path}/rank_1/step_1"]


@pytest.mark.parametrize("others", [steps("y", [0, 2, 4]), steps("y", range(1, 6)), steps("y", range(6), 1)])
def test_files_saved_now_and_then_or_later_or_on_another_rank_are_not_missed(tmp_path, others):
    assert analyze(tmp_path, *steps("x", range(6)), *others).verdict.status == "healthy"


def test_an_empty_step_and_a_missing_shard_are_problems(tmp_path):
    (tmp_path / "step_1").mkdir()
    (tmp_path / "notes").mkdir()
    save_file({"w": floats(1)}, tmp_path / "model-00001-of-00002.safetensors")
    found = causes(analyze(tmp_path))
    assert found.keys() == {str(tmp_path), f"{tmp_path}/step_1"}
    assert "1 of the 2 shards" in found[str(tmp_path)]


@pytest.mark.parametrize("archive", ["rank_1.tar.gz", "rank_1.zip", "rank_0/Net/0/2.tgz"])
def test_an_archived_rank_or_step_is_a_problem(tmp_path, archive):
    Rank(tmp_path).settings().train(range(2))
    for name in (archive, "rank_0.zip", "code.tar.gz"):
        put(tmp_path / name, b"archive")
    assert list(causes(analyze(tmp_path))) == [f"{tmp_path}/{archive}"]


def test_an_archived_step_of_a_plain_folder_is_a_problem(tmp_path):
    put(tmp_path / "step_1.tar.gz", b"archive")
    assert list(causes(analyze(tmp_path, "step_0/x"))) == [f"{tmp_path}/step_1.tar.gz"]


@pytest.mark.parametrize("restarts", [True, False])
def test_steps_are_counted_on_through_the_epochs(tmp_path, restarts):
    paths = [f"epoch_{at // 5}/step_{at % 5 if restarts else at}/x" for at in range(15)]
    run = analyze(tmp_path, *paths, bad=paths[4:])
    assert (run.verdict.findings[0].step, run.verdict.findings[0].node) == (4, "x")
    assert run.history("x")["path"].to_pylist() == [f"{tmp_path}/{path}.npy" for path in paths]


def test_an_epoch_with_no_steps_is_a_step_and_an_adapter_s_rank_is_no_rank(tmp_path):
    verdict = analyze(tmp_path, "lora_rank_8/epoch_1/x", "lora_rank_8/epoch_3/x").verdict
    assert (verdict.status, verdict.ranks, verdict.steps) == ("healthy", [0], [1, 3])


@pytest.mark.parametrize(("name", "status"), [("attn_mask", "healthy"), ("unmasked", "fault"), ("mask_loss", "fault")])
def test_not_every_name_with_mask_in_it_is_a_mask_s(tmp_path, name, status):
    assert analyze(tmp_path, bad=[name], value=-np.inf).verdict.status == status
