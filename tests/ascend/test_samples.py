"""Dumps that hold only a sample of each tensor."""

import json

import pytest

from tests.formats.dumps import put


def sampled(rank, device, **e2e):
    file = rank.settings(device).path / ".dump_metadata/data_dump.json"
    put(file, json.dumps(json.loads(file.read_text()) | {"e2e_dump_settings": e2e}))
    rank.train([0])


@pytest.mark.parametrize(("e2e", "count"), [({}, "100"), ({"sample_num": 2_000}, "2,000")])
def test_a_sampled_dump_says_how_much_it_holds(rank, analyze, e2e, count):
    sampled(rank, "Ascend", sample_mode=1, **e2e)
    (caveat,) = analyze().verdict.caveats
    assert f"at most {count} values of each tensor" in caveat


@pytest.mark.parametrize(("device", "mode"), [("Ascend", 0), ("CPU", 1), ("GPU", 1)])
def test_only_ascend_samples_and_only_when_told_to(rank, analyze, device, mode):
    sampled(rank, device, sample_mode=mode, sample_num=5)
    assert analyze().verdict.caveats == []
