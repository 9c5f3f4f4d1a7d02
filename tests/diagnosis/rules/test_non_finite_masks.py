"""Non-finite values that do no harm, and the same ones when they do."""

from functools import partial

import numpy as np
import pytest

from tests.diagnosis import training
from tests.diagnosis.tape import KERNELS, Tape
from tests.diagnosis.training import BARE, CAUSAL, FORWARD, FULL, NO_GRAPH, named, only_fault, put, train, verdict_of

WHOLE_ROW = put(-np.inf, "k", 1)


def notes_of(verdict):
    assert (verdict.status, {each.severity for each in verdict.findings} - {"note"}) == ("healthy", set()), verdict
    return [each.summary for each in verdict.findings]


def with_constant(t, h, k):
    return training.attention(t, h, t.constant(CAUSAL))


def with_parameter(t, h, k):
    t.state.setdefault("attention.bias", CAUSAL)
    return training.attention(t, h, t.weight("attention.bias"))


def cpu_softmax(scores):
    """For a row with nothing in it, MindSpore's CPU kernel gives -Inf."""
    return np.nan_to_num(KERNELS["Softmax"](scores), nan=-np.inf, neginf=-np.inf)


@pytest.mark.parametrize(
    ("middle", "absorber"),
    [
        (training.attention, "Softmax"),
        (with_constant, "Softmax"),
        (with_parameter, "Softmax"),
        (training.attention_by_hand, "Exp"),
    ],
)
def test_an_attention_mask_is_one_note(dump, way, middle, absorber):
    [note] = notes_of(verdict_of(train(dump, middle, k=CAUSAL if "with" not in middle.__name__ else 0, **way)))
    assert note.endswith(f"6 -Inf in 16 values, absorbed by {absorber}")


@pytest.mark.parametrize("with_graph", [True, False])
def test_a_mask_is_no_fault_when_the_softmax_was_not_selected(dump, with_graph):
    train(dump, training.attention, k=CAUSAL, kernels={"Add"}, with_graph=with_graph)
    assert len(notes_of(verdict_of(dump))) == 1


@pytest.mark.parametrize("softmax", [None, cpu_softmax])
def test_a_fully_masked_row_is_blamed_on_the_softmax(dump, way, softmax):
    verdict = verdict_of(train(dump, partial(training.attention, softmax=softmax), k=CAUSAL, plant=WHOLE_ROW, **way))
    fault = only_fault(verdict)
    assert (fault.step, fault.node) == (2, named(f"{FORWARD}/Softmax-op0", way))
    assert fault.evidence["mask"] == "inputs1"
    assert [each.step for each in verdict.findings[1:]] == [0]


def test_a_fully_masked_row_in_a_softmax_made_by_hand_is_blamed_on_its_subtraction(dump, way):
    fault = only_fault(verdict_of(train(dump, training.attention_by_hand, k=CAUSAL, plant=WHOLE_ROW, **way)))
    assert (fault.step, fault.node) == (2, named(f"{FORWARD}/Sub-op0", way))


@pytest.mark.parametrize("way", [FULL, NO_GRAPH])
def test_a_mask_that_is_multiplied_by_zero_is_blamed_on_the_product(dump, way):
    tape = Tape({})
    scores = tape("Add", tape.input(np.ones((4, 4), np.float32)), tape("Triu", kernel=lambda: CAUSAL))
    penalty = tape("Sub", tape.constant(0), tape("ReduceMean", scores))
    tape.returns(tape("Mul", penalty, tape.constant(0)))
    tape.write(dump, 0, **way)
    fault = only_fault(verdict_of(dump))
    assert (fault.node, fault.evidence["mask"]) == (named(f"{FORWARD}/Mul-op0", way), named(f"{FORWARD}/Triu-op0", way))


def test_the_logarithm_of_masked_probabilities_is_not_taken_for_a_mask(dump, way):
    def middle(t, h, k):
        weights, _ = training.attention(t, h, k)
        return training.logarithm(t, weights, weights)

    verdict = verdict_of(train(dump, middle, k=0, plant=put(-np.inf), **way))
    assert only_fault(verdict).node == named(f"{FORWARD}/Log-op0", way)


def test_a_mask_is_not_blamed_for_a_fault_elsewhere(dump, way):
    def middle(t, h, k):
        return training.logarithm(t, with_constant(t, h, k)[0], k)

    fault = only_fault(verdict_of(train(dump, middle, k=2, plant=put(-1), **way)))
    assert (fault.step, fault.node) == (2, named(f"{FORWARD}/Log-op0", way))


def test_nan_that_a_select_drops_is_a_note(dump, way):
    [note] = notes_of(verdict_of(train(dump, training.guarded_logarithm, k=2, plant=put(-1), **way)))
    assert note.endswith("1 NaN in 16 values, absorbed by Select")


def test_a_real_fault_comes_before_the_harmless_nan_of_every_step(dump, way):
    def middle(t, h, k):
        kept, _ = training.guarded_logarithm(t, h, t.constant([[-1, 2, 2, 2]] * 4))
        return training.divide(t, kept, k)

    verdict = verdict_of(train(dump, middle, plant=put(0), **way))
    assert [(each.severity, each.step, each.node) for each in verdict.findings] == [
        ("fault", 2, named(f"{FORWARD}/Div-op0", way)),
        ("note", 0, named(f"{FORWARD}/Log-op0", way)),
    ]


def test_an_output_that_nothing_reads_is_a_note(dump):
    def middle(t, h, k):
        return training.scale(t, t("BatchNorm", h, kernel=lambda x: (x - x.mean(0), np.float32([np.nan, 0]))), k)

    assert notes_of(verdict_of(train(dump, middle))) == ["BatchNorm produced 1 NaN in 2 values, never used"]


def test_leftovers_in_an_optimizers_outputs_are_no_finding(dump, way):
    train(dump, **way)
    for path in dump.rglob("SGD.*.output.*"):
        np.save(path, np.full((4, 4), np.nan, np.float32))
    assert notes_of(verdict_of(dump)) == []


def test_a_loss_of_minus_infinity_is_not_taken_for_a_mask(dump, way):
    tape = Tape({})
    weights, _ = training.attention(tape, tape.input(np.ones((4, 4), np.float32)), tape.input(CAUSAL))
    tape.returns(tape("Log", tape("ReduceMean", tape("Mul", weights, tape.constant(0)))))
    tape.write(dump, 0, **way)
    fault = only_fault(verdict_of(dump))
    assert (fault.node, fault.evidence["certain"]) == (named(f"{FORWARD}/Log-op0", way), way != BARE)
