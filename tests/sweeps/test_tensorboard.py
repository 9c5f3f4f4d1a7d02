"""TensorBoard's own reader loads the export. It checks each record's checksums."""

import math

import numpy as np
import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

import dumpline
from tests.light import LightRank, loss_of
from tests.shell import CULPRIT, EXAMPLE, strict_json
from tests.sweeps.dumps import command


def loaded(folder):
    return event_accumulator.EventAccumulator(str(folder), event_accumulator.STORE_EVERYTHING_SIZE_GUIDANCE).Reload()


def values(events, tag):
    return [(event.step, event.value) for event in events.Scalars(tag)]


def test_a_fault_shows_in_the_curves_the_norms_and_the_text(tmp_path):
    run = dumpline.analyze(EXAMPLE, tags={"note": "<b>*x*</b>"}, concurrency=1)
    for _ in range(2):
        done = command("export", "sensors", "--format", "tensorboard", "-o", tmp_path / "logs/a", "--json")
    events = loaded(tmp_path / "logs/a")
    np.testing.assert_allclose(values(events, "loss"), list(enumerate(run.curves()["loss"].to_pylist())), 1e-6)
    assert [math.isnan(norm) for _, norm in values(events, f"activation_norm/{CULPRIT}")[:3]] == [False, False, True]
    [finding] = events.Tensors("findings/0_non_finite")
    assert finding.step == 2 and run.verdict.findings[0].summary.encode() in finding.tensor_proto.string_val[0]
    assert events.Tensors("tags")[0].tensor_proto.string_val == [b"    note=<b>*x*</b>"]
    served = plugin_event_accumulator.EventAccumulator(str(tmp_path / "logs/a")).Reload()
    assert set(served.ActivePlugins()) == {"scalars", "histograms", "text"}
    assert sum(len(served.Tensors(tag)) for tag in served.Tags()["tensors"]) == strict_json(done.stdout)["rows"]


def test_a_histogram_counts_the_values_as_numpy_does(tmp_path, monkeypatch):
    monkeypatch.setattr("dumpline.query.event_files.BATCH_BYTES", 500)
    weights = np.append(np.random.default_rng(0).normal(size=999), [300.0])
    for rank, name, array in ((0, "a.weight", weights), (1, "a.weight", 2 * weights), (1, "b.weight", 3 * weights)):
        (folder := tmp_path / f"job/rank_{rank}/step_5").mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{name}.npy", array)
    dumpline.analyze(tmp_path / "job", concurrency=1).export(tmp_path / "logs", format="tensorboard")
    events, norm = loaded(tmp_path / "logs"), np.linalg.norm(weights)
    assert values(events, "weight_norm/a.weight") == [(5, pytest.approx(norm))]
    assert values(events, "weight_norm/b.weight") == [(5, pytest.approx(3 * norm))]
    histogram = events.Histograms("weight/a.weight")[0].histogram_value
    assert histogram.bucket == np.histogram(weights, [weights.min(), *histogram.bucket_limit])[0].tolist()
    assert histogram.bucket_limit[-2:] == [256, 300]
    moments = histogram.min, histogram.max, histogram.num, histogram.sum, histogram.sum_squares
    assert moments == pytest.approx((weights.min(), 300, 1_000, weights.sum(), norm**2))


def test_light_steps_give_curves_and_the_norms_of_blocks(tmp_path):
    for rank in range(2):
        LightRank(tmp_path / "job", rank, 2).train(range(50), gradient_norms=(rank + 4.0,), weight_norms=(7.0,)).close()
    run = dumpline.analyze(tmp_path / "job", concurrency=1)
    run.export(tmp_path / "my.tfevents", format="tensorboard")
    events = loaded(tmp_path / "my.tfevents")
    assert values(events, "loss") == [(step, pytest.approx(loss_of(step, 0.5))) for step in range(50)]
    assert values(events, "block_gradient_norm/Net") == [(step, 4) for step in range(50)]
    assert values(events, "block_weight_norm/Net")[-1] == (49, 7)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(dumpline.BadArgument, match=r"notes\.txt is a file"):
        run.export(tmp_path / "notes.txt", format="tensorboard")
