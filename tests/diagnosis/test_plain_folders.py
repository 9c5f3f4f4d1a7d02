"""Folders of arrays, which record neither operators nor an order."""

import numpy as np
import pytest

from tests.diagnosis.training import CAUSAL, only_fault, verdict_of

NAMES = ("layer2.out", "layer10.out", "layer2.grad", "layer2.weight")


def write(dump, change=None, *, ranks=1, differing=(), extra=None):
    for rank, step in np.ndindex(ranks, 4):
        tensors = {
            name: np.random.default_rng([number, step, rank * (name in differing)]).normal(size=(4, 4))
            for number, name in enumerate(NAMES)
        }
        tensors |= {name: values.copy() for name, values in (extra or {}).items()}
        if change:
            change(rank, step, tensors)
        folder = dump / f"rank_{rank}/step_{step}"
        folder.mkdir(parents=True)
        for name, values in tensors.items():
            np.save(folder / f"{name}.npy", values)
    return dump


def spoil(value, names, *, rank=0, steps=(2, 3)):
    def change(at_rank, step, tensors):
        for name in names if at_rank == rank and step in steps else ():
            tensors[name][0, 0] = value

    return change


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_of_many_spoilt_tensors_the_first_activation_is_the_one_fault(dump, value):
    fault = only_fault(verdict_of(write(dump, spoil(value, NAMES))))
    assert (fault.step, fault.node, fault.source, fault.evidence["certain"]) == (2, "layer2.out", None, False)


def test_a_weight_that_is_nan_from_the_start_points_before_the_dump(dump):
    fault = only_fault(verdict_of(write(dump, spoil(np.nan, ["layer2.weight"], steps=range(4)))))
    assert (fault.step, fault.node) == (0, "layer2.weight")
    assert "before the dump" in fault.summary


@pytest.mark.parametrize("mask", ["attention_mask", "causal", "attention.bias"])
def test_a_mask_and_the_scores_that_it_was_added_to_are_notes(dump, mask):
    verdict = verdict_of(write(dump, extra={mask: CAUSAL, "attended_scores": CAUSAL + np.arange(4)}))
    assert (verdict.status, {each.severity for each in verdict.findings}) == ("healthy", {"note"})


def test_a_mask_is_not_blamed_for_a_later_nan(dump):
    fault = only_fault(verdict_of(write(dump, spoil(np.nan, ["layer10.out"]), extra={"attention_mask": CAUSAL})))
    assert (fault.step, fault.node) == (2, "layer10.out")


def test_a_mask_does_not_hide_a_loss_of_minus_infinity(dump):
    extra = {"attention_mask": CAUSAL, "loss": np.ones((1, 1))}
    fault = only_fault(verdict_of(write(dump, spoil(-np.inf, ["loss"]), extra=extra)))
    assert (fault.step, fault.node) == (2, "loss")


def test_activations_may_differ_between_ranks_but_a_shared_weight_may_not(dump):
    differing = NAMES[:3]
    assert verdict_of(write(dump / "same", ranks=3, differing=differing)).findings == []
    fault = only_fault(verdict_of(write(dump / "odd", spoil(9, NAMES[3:], rank=1), ranks=3, differing=differing)))
    assert (fault.kind, fault.rank, fault.step, fault.node) == ("divergence", 1, 2, "layer2.weight")
