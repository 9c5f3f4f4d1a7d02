"""What an accelerator's reductions find in one tensor, held against the kernel, and what they cost."""

import itertools
import math

import pytest
import torch

from benchmarks.device import LAUNCHES, READS, Work, samples, work_in_a_step, work_on
from dumpline.capture.pytorch import device
from dumpline.capture.pytorch.tensors import as_numpy, unexpanded
from dumpline.capture.step_record import Measurement
from dumpline.formats.recorded.steps import SOME, UNKNOWN
from dumpline.kernel import measure_array
from dumpline.kernel.record import COUNTS, VALUES, unpack

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e5m2]
SPECIAL = {"nan_count": math.nan, "pos_inf_count": math.inf, "neg_inf_count": -math.inf}
MIXTURES = [names for size in range(4) for names in itertools.combinations(SPECIAL, size)]


@pytest.fixture(autouse=True)
def _nothing_is_small(monkeypatch):
    monkeypatch.setattr(device, "SMALL_BYTES", 0)
    torch.manual_seed(0)


def measured(tensor, fingerprints_all=False, **known):
    """Return the fields that are not null, having checked each of them against the kernel's."""
    measurer, measurement = device.DeviceMeasurer(fingerprints_all=fingerprints_all), Measurement()
    measurer.measure(measurement, tensor, **known)
    assert measurer.fetch()
    head, truth = unpack(measurement.packed)[0], unpack(measure_array(as_numpy(tensor)))[0]
    counts = {name: head[name] for name in COUNTS if head[name] != UNKNOWN}
    values = {name: head[name] for name in VALUES if not math.isnan(head[name])}
    for name, count in counts.items():
        assert truth[name] > 0 if count == SOME else count == truth[name], name
    for name, value in values.items():
        assert value == pytest.approx(truth[name], rel=1e-5 if name == "l2" else 0, abs=0), name
    return counts | values | ({"fingerprint": head["fingerprint"]} if head["fingerprint"] else {})


def holding(names, shift=0.0):
    values = torch.randn(30, 41) + shift
    for row, name in enumerate(names):
        values[9 * row + 3, 5] = SPECIAL[name]
    return values


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("known", [{}, {"batch": True}, {"compared": True, "fingerprints_all": True}], ids=str)
def test_each_kind_of_non_finite_value_is_seen_beside_any_other(dtype, known, monkeypatch):
    monkeypatch.setattr(device, "PIECE_BYTES", 1_000)
    for names in MIXTURES:
        found = measured(holding(names).to(dtype), **known)
        assert {name for name in SPECIAL if found[name]} == set(names)
        assert ("min" in found, "max" in found) == ("neg_inf_count" not in names, "pos_inf_count" not in names)
        assert ("l2" in found) == (not names)


def test_a_weight_with_nan_leaves_its_infinities_unknown():
    for names in MIXTURES:
        found = measured(holding(names), compared=True)
        assert {name for name in SPECIAL if found.get(name)} == ({"nan_count"} & set(names) or set(names))
        assert ("pos_inf_count" in found) == ("nan_count" not in names)


def test_a_nan_is_not_taken_for_a_zero():
    assert {"min", "max"} & measured(holding(["nan_count"], shift=9)).keys() == {"max"}
    assert not {"min", "max"} & measured(torch.full((9,), math.nan)).keys()
    assert measured(torch.zeros(9)).items() >= {"min": 0, "max": 0, "l2": 0}.items()


@pytest.mark.parametrize(
    ("dtype", "size", "has_norm"),
    [
        (torch.float16, 1e4, True),
        (torch.float16, 1e-7, True),
        (torch.bfloat16, 1e15, True),
        (torch.bfloat16, 1e30, False),
        (torch.float32, 1e-12, True),
        (torch.float32, 1e-22, False),
        (torch.float32, 1e-30, False),
        (torch.float64, 1e200, False),
    ],
)
def test_a_norm_out_of_range_is_null_and_no_false_inf_or_zero(dtype, size, has_norm):
    found = measured((torch.randn(5_000, dtype=torch.float64) * size).to(dtype))
    assert ("l2" in found) == has_norm
    assert [found[name] for name in SPECIAL] == [0, 0, 0]
    assert found["min"] < 0 < found["max"]


def test_other_types_and_layouts_give_nothing_wrong():
    numbers, waves = torch.randint(100, (6, 7)), torch.randn(6, 7, dtype=torch.complex64)
    for tensor in (numbers, numbers.T, numbers > 50, numbers.to(torch.int8), numbers[0].expand(3, 7), numbers[0, 0]):
        assert "max" in measured(tensor)
    assert "fingerprint" in measured(numbers.to(torch.uint16))
    assert "l2" in measured(waves.conj())
    assert "l2" in measured(waves.conj().imag)
    assert "l2" in measured(torch.randn(5, 1).expand(2, 5, 3), batch=True)
    assert measured(torch.zeros(0, 3))["count"] == 0
    waves[0, 0] = complex(1, -math.inf)
    assert measured(waves)["pos_inf_count"] == SOME


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_weights_fingerprint_shows_one_bit_and_ignores_the_layout(dtype):
    weight = (torch.randn(64, 48) + 1).to(dtype)
    flipped = weight.clone()
    flipped.view(torch.uint8)[7, 8] ^= 1
    same = (weight, weight.T.contiguous().T)
    others = (flipped, weight.float().neg().to(dtype), weight.float().flip(0).to(dtype))
    prints = [measured(tensor, compared=True)["fingerprint"] for tensor in (*same, *others)]
    assert prints[0] == prints[1]
    assert len(set(prints)) == 4
    assert "fingerprint" not in measured(weight)
    assert measured(weight, fingerprints_all=True)["fingerprint"] == prints[0]


def test_small_tensors_share_one_copy_and_keep_every_field(monkeypatch):
    monkeypatch.setattr(device, "SMALL_BYTES", 8_000)
    tensors = [holding(names) for names in MIXTURES] + [torch.randn(1)[0], torch.randn(2)[::2]]
    expected = [measure_array(as_numpy(tensor)) for tensor in tensors]
    measurer, measurements = device.DeviceMeasurer(), [Measurement() for _ in tensors]
    with Work() as work, measurer.grouped():
        for measurement, tensor in zip(measurements, tensors, strict=True):
            measurer.measure(measurement, tensor)
    for tensor in tensors:
        tensor.zero_()
    measurer.fetch()
    assert len(work.launches) == 1
    assert [measurement.packed for measurement in measurements] == expected


@pytest.mark.parametrize("name", samples())
def test_a_tensor_takes_at_most_four_launches_and_three_reads(name):
    tensor, known = samples()[name]
    work = work_on(tensor, **known)
    assert 0 < len(work.launches) <= LAUNCHES
    assert work.bytes_read <= READS * unexpanded(tensor).nbytes
    assert work.largest_result <= unexpanded(tensor).nbytes
    assert torch.float64 not in work.dtypes


def test_a_whole_step_groups_its_weights_and_uses_no_float64(monkeypatch):
    monkeypatch.setattr(device, "SMALL_BYTES", 16 << 10)
    work, sizes = work_in_a_step()
    names = [name for name, _ in work.launches]
    assert len(names) < 2 * len(sizes)
    assert [names.count(name) for name in ("_foreach_neg", "_foreach_add_", "_foreach_norm")] == [1, 1, 4]
    assert torch.float64 not in work.dtypes
