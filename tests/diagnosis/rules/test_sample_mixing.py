from dataclasses import replace

import dumpline
from dumpline.model.probe_results import MixedSamples
from tests.light import LightRank

MIXED = MixedSamples("samples", "encoder.lstm", "lstm", "recurrence", (8, 20, 4), 0, 0.875, 0.5, None, "net.py:12")


def findings_of(tmp_path, *seen):
    """Each rank makes the observations that it is given, at step 0."""
    for rank, own in enumerate(seen):
        LightRank(tmp_path / "dump", rank, len(seen)).train([0], observations=own).train([1, 2]).close()
    return dumpline.analyze(tmp_path / "dump", store=tmp_path / "store", concurrency=1).verdict.findings


def test_samples_that_mix_are_a_warning_that_ends_with_what_to_do(tmp_path):
    [finding] = findings_of(tmp_path, (MIXED,))
    assert (finding.kind, finding.severity, finding.step) == ("sample_mixing", "warning", 0)
    assert (finding.node, finding.source) == ("encoder.lstm", "net.py:12")
    assert finding.summary == (
        "Samples mix in encoder.lstm, at its call of lstm. Changing other samples, along dimension 0 of the input "
        "[8, 20, 4], moved 87.5% of the outputs by up to 50% of their usual size. "
        "Check batch_first: the layer steps through the samples as if they were time"
    )


def test_reading_the_future_says_why_the_model_counts_as_causal(tmp_path):
    [finding] = findings_of(tmp_path, (replace(MIXED, across="time", cause="attention", causal_by="targets"),))
    assert finding.summary.startswith("The model reads the future in encoder.lstm")
    assert "its targets are its input shifted by one" in finding.summary
    assert finding.summary.endswith("check the mask's direction and diagonal")


def test_ranks_that_see_one_cause_give_one_finding(tmp_path):
    [finding] = findings_of(tmp_path, (), (MIXED,), (replace(MIXED, share=0.5),))
    assert (finding.rank, finding.evidence["share"], finding.evidence["spread"]["ranks"]) == (1, 0.875, [1, 2])


def test_a_job_with_no_observation_has_no_finding(tmp_path):
    assert findings_of(tmp_path, ()) == []
