"""Dumps that hold an optimizer and little else, as those of MindSpore's PyNative mode do."""

import numpy as np

from tests.diagnosis.tape import Tape
from tests.diagnosis.training import initial_state, sgd, train, verdict_of


def launch(state):
    tape = Tape(state)
    tape.scope = "Default"
    return tape, tape.input(np.ones((4, 4), np.float32))


def test_a_dump_of_updates_alone_says_what_was_seen(dump, way):
    tape, gradient = launch(initial_state() | {"learning_rate": np.float32(0.1)})
    tape.weight("learning_rate")
    sgd(tape, "fc1.weight", gradient)
    tape.write(dump, 0, **way)
    verdict = verdict_of(dump)
    assert verdict.status == "incomplete"
    [problem] = verdict.problems
    assert "no backward pass. Only these operators were seen: SGD." in problem.reason
    assert "dumpline.Recorder(network, optimizer)" in problem.reason


def test_a_selection_of_just_the_optimizers_graph_gets_only_a_caveat(dump):
    tape, gradient = launch(initial_state())
    sgd(tape, "fc1.weight", gradient)
    tape.write(dump, 0, kernels=["SGD"])
    verdict = verdict_of(dump)
    assert (verdict.status, ["no backward pass" in caveat for caveat in verdict.caveats]) == ("healthy", [True])


def test_a_layer_that_is_called_as_an_optimizers_state_is_no_optimizer(dump, way):
    tape, batch = launch({"linear.weight": np.ones((4, 4), np.float32)})
    tape("MatMul", batch, tape.weight("linear.weight"))
    tape.write(dump, 0, **way)
    verdict = verdict_of(dump)
    assert (verdict.status, verdict.caveats) == ("healthy", [])


def test_so_does_one_of_plain_arithmetic_in_several_launches(dump, way):
    state = initial_state() | {"learning_rate": np.float32(0.1)}
    tape, gradient = launch(state)
    tape("Tanh", gradient)
    tape.write(dump, 0, **way)
    tape, gradient = launch(state)
    tape.update("AssignSub", "fc1.weight", tape("Mul", gradient, tape.weight("learning_rate")), np.subtract)
    tape.write(dump, 1, graph=1, **way)
    assert ["were seen: AssignSub, Mul, Tanh." in each.reason for each in verdict_of(dump).problems] == [True]


def test_training_and_inference_are_healthy(dump, tmp_path, way):
    tape, batch = launch(initial_state())
    tape("MatMul", batch, tape.weight("fc1.weight"))
    tape.write(tmp_path / "inference", 0, **way)
    for verdict in verdict_of(train(dump, steps=1, **way)), verdict_of(tmp_path / "inference"):
        assert (verdict.status, verdict.caveats) == ("healthy", [])


def test_so_is_an_optimizer_that_was_selected_from_a_whole_graph(dump):
    assert verdict_of(train(dump, steps=1, kernels=["SGD"], inputs=False)).caveats == []
