"""Where a non-finite value was born."""

from functools import partial

import numpy as np
import pytest

import dumpline
from tests.diagnosis import training
from tests.diagnosis.tape import SCRIPT, Tape
from tests.diagnosis.training import (
    BACKWARD,
    BARE,
    FORWARD,
    FULL,
    LINE,
    NO_GRAPH,
    OPTIMIZER,
    OUTPUTS,
    named,
    only_fault,
    put,
    train,
    verdict_of,
)

BIRTHS = {
    "log of a negative": (training.logarithm, put(-1), f"{FORWARD}/Log-op0", "its input has a minimum of -1"),
    "log of zero": (training.logarithm, put(0), f"{FORWARD}/Log-op0", "its input has a minimum of 0"),
    "division by zero": (training.divide, put(0), f"{FORWARD}/Div-op0", "its divisor holds 1 zero"),
    "float16 overflow": (training.half, put(1e9), f"{FORWARD}/Cast-op0", "float16 ends at 65504"),
    "gradient of sqrt at zero": (training.root, put(0), f"{BACKWARD}/SqrtGrad-op0", "its divisor holds 1 zero"),
    "exp in the branch not taken": (training.elu, put(200), f"{FORWARD}/Exp-op0", "its input has a maximum of"),
}


def test_a_healthy_run_has_no_findings(dump, way):
    verdict = verdict_of(train(dump, **way))
    assert (verdict.status, verdict.findings, verdict.problems) == ("healthy", [], [])
    assert (verdict.steps, verdict.tensors) == ([0, 1, 2, 3], len(list(dump.rglob("*.npy"))))


@pytest.mark.parametrize(("middle", "plant", "node", "reason"), BIRTHS.values(), ids=BIRTHS)
def test_the_operator_that_made_the_value_is_the_one_fault(dump, way, middle, plant, node, reason):
    fault = only_fault(verdict_of(train(dump, middle, k=2, plant=plant, **way)))
    assert (fault.kind, fault.rank, fault.step, fault.node) == ("non_finite", 0, 2, named(node, way))
    assert fault.source == (f"{SCRIPT}:{LINE}" if way in (FULL, OUTPUTS) else None)
    assert fault.evidence["certain"] == (way != BARE)
    assert ("the cause may lie before it" if way == BARE else reason) in fault.summary


def test_the_evidence_has_the_inputs_and_the_spread(dump):
    fault = only_fault(verdict_of(train(dump, training.logarithm, k=2, plant=put(-1), steps=5)))
    assert fault.summary == "Log produced 1 NaN in 16 values; its input has a minimum of -1"
    [given] = fault.evidence["inputs"]
    assert (given["node"], given["min"], given["max"], given["mean"]) == ("inputs1", -1, 2, 29 / 16)
    spoilt = [path.name for path in dump.glob("rank_0/Net/0/2/*") if not np.isfinite(np.load(path)).all()]
    operators = [name for name in spoilt if ".output." in name and not name.startswith("Parameter")]
    spread = {"tensors": len(spoilt), "operators": len(operators), "weights": 2, "ranks": [0], "last_step": 4}
    assert fault.evidence["spread"] == spread
    assert fault.evidence["weights"] == ["fc1.weight", "fc2.weight"]


def test_nan_in_the_batch_is_blamed_on_the_input(dump, way):
    fault = only_fault(verdict_of(train(dump, plant=put(np.nan, "x"), **way)))
    assert (fault.step, fault.node, fault.summary) == (2, "inputs0", "The input inputs0 holds 1 NaN in 16 values")


def test_a_learning_rate_that_is_too_high_is_reported_at_the_first_overflow(dump, way):
    verdict = verdict_of(train(dump, update=partial(training.sgd, rate=50), steps=6, **way))
    files = sorted(dump.rglob("*.output.*"), key=lambda path: path.name.split(".")[4])
    first = next(path for path in files if not np.isfinite(np.load(path)).all())
    fault = only_fault(verdict)
    assert (fault.step, fault.node.replace("/", "_")) == (int(first.parent.name), first.name.split(".")[1])


def normalised(t, name, gradient):
    """Adam's first step with no epsilon: a gradient of zero gives 0 / 0."""
    t.update("Adam", name, gradient, lambda weight, grad: weight - grad / np.abs(grad) / 100)


@pytest.mark.parametrize("way", [FULL, OUTPUTS, NO_GRAPH])
@pytest.mark.parametrize("step", [0, 2])
def test_nan_from_finite_gradients_is_blamed_on_the_update(dump, way, step):
    train(dump, plant=put(0, "x", np.s_[:, 1], step=step), update=normalised, **way)
    fault = only_fault(verdict_of(dump))
    assert (fault.step, fault.node) == (step, named(f"{OPTIMIZER}/Adam-op0", way))
    assert fault.evidence["certain"] == (way != OUTPUTS or step > 0)
    assert "4 NaN in 16 values" in fault.summary


def test_a_weight_that_ends_the_first_step_as_nan_is_not_said_to_have_begun_so(dump):
    fault = only_fault(verdict_of(train(dump, plant=put(0, "x", np.s_[:, 1], step=0), update=normalised, **BARE)))
    assert (fault.step, fault.node) == (0, "fc1_weight")
    assert "from its update, or from before it" in fault.summary


def test_weights_that_were_nan_before_the_first_dumped_step_point_before_the_dump(dump):
    fault = only_fault(verdict_of(train(dump, training.logarithm, k=2, plant=put(-1), steps=5, dumped={3, 4})))
    assert (fault.step, fault.node) == (3, "fc1.weight")
    assert fault.summary.endswith("the cause lies before the dump. Dump the steps before step 3")


def test_a_birth_between_dumped_steps_names_the_steps_to_dump(dump):
    fault = only_fault(verdict_of(train(dump, training.logarithm, k=2, plant=put(-1), steps=6, dumped={0, 4, 5})))
    assert (fault.step, fault.node) == (4, "fc1.weight")
    assert fault.summary.endswith("Dump steps 1-3")


def test_a_birth_in_an_operator_that_was_not_selected_is_one_uncertain_fault(dump):
    train(dump, training.divide, plant=put(0), kernels={"MatMul"})
    fault = only_fault(verdict_of(dump))
    assert (fault.step, fault.node, fault.evidence["certain"]) == (2, f"{FORWARD}/Div-op0", False)
    assert fault.summary.startswith("The output of Div holds")


def test_two_independent_births_are_two_faults_in_order(dump):
    def both(t, h, k):
        return training.divide(t, t("Mul", h, t("Log", t("Sub", t.constant(5), k))), t("Sqrt", k))

    def plant(step, rank, batch, state):
        if step == 2:
            batch["k"][0, :2] = 9, -1

    findings = verdict_of(train(dump, both, plant=plant)).findings
    assert [(each.step, each.node) for each in findings] == [(2, f"{FORWARD}/Log-op0"), (2, f"{FORWARD}/Sqrt-op0")]


def test_nan_that_becomes_an_integer_is_a_fault(dump):
    tape = Tape({})
    tape.returns(tape("Argmax", tape("Log", tape.input(np.float32([1, -1])))))
    tape.write(dump, 0)
    assert only_fault(verdict_of(dump)).node == f"{FORWARD}/Log-op0"


def test_an_overflow_in_a_loop_names_its_turn(dump, way):
    values = np.ones(4, np.float32)
    for _ in range(5):
        tape = Tape({})
        product = tape("Mul", tape.input(values), tape.constant(1e15))
        tape.returns(product)
        tape.write(dump, 0, parameters=False, **way)
        values = product.values
    fault = only_fault(verdict_of(dump))
    assert (fault.node, fault.evidence["occurrence"]) == (named(f"{FORWARD}/Mul-op0", way), 2)


def test_an_operator_with_an_unrecorded_input_is_not_a_second_birth(dump):
    train(dump, training.divide, plant=put(0), **NO_GRAPH)
    for path in dump.rglob("MatMul.Default_net-Net_MatMul-op1.*.input.0.*"):
        path.unlink()
    assert only_fault(verdict_of(dump)).node == "Default_net-Net_Div-op0"


def test_a_weight_that_another_graph_spoils_is_not_said_to_have_been_read_so(dump):
    state = {"fc.weight": np.ones(4, np.float32)}
    for step, divisor in enumerate([1, 0]):
        forward, update = Tape(state), Tape(state)
        forward.returns(forward("Tanh", forward.weight("fc.weight")))
        update.scope = OPTIMIZER
        training.sgd(
            update, "fc.weight", update("Div", update.constant(np.zeros(4)), update.input(np.float32(divisor)))
        )
        forward.write(dump, step, parameters=False, **OUTPUTS)
        update.write(dump, step, graph=1, **OUTPUTS)
        ending = Tape(state)
        ending.weight("fc.weight")
        ending.write(dump, step)
    assert [(each.step, each.node) for each in verdict_of(dump).findings] == [(1, f"{OPTIMIZER}/Div-op0")]


def test_an_expanded_operator_that_reads_a_gradient_is_a_gradient(dump):
    tape = Tape({})
    given = tape.input(np.float32([1, 2]))
    tape.scope = BACKWARD
    gradient = tape("Tanh", given)
    tape.scope = "Expand/_Muls"
    tape.returns(tape("Mul", given, given), tape("Mul", gradient, given))
    tape.write(dump, 0, parameters=False, **OUTPUTS)
    rows = dumpline.analyze(dump, store=dump.parent / "store").tensors(match="Expand")
    assert rows["role"].to_pylist() == ["activation", "gradient"]


def test_a_test_for_inf_is_not_said_to_have_dropped_what_reached_the_loss(dump):
    def tested(t, h, k):
        logarithm = t("Log", k, line=LINE)
        t("IsPosInf", logarithm, kernel=np.isposinf)
        return training.scale(t, h, logarithm)

    fault = only_fault(verdict_of(train(dump, tested, k=2, plant=put(-1))))
    assert fault.summary == "Log produced 1 NaN in 16 values; its input has a minimum of -1"
