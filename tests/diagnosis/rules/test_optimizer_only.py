"""Dumps that hold an optimizer and little else, as those of MindSpore's PyNative mode do."""

import numpy as np

from tests.diagnosis.tape import Tape
from tests.diagnosis.training import initial_state, sgd, train, verdict_of


def launch(state):
    tape = Tape(state)
    tape.scope = "Default"
    return tape, tape.input(np.ones((4, 4), np.float32))


def test_a_dump_of_updates_alone_says_what_was_seen(dump, way):
    tape, gradient = launch(initial_state())
    sgd(tape, "fc1.weight", gradient)
    tape.write(dump, 0, **way)
    verdict = verdict_of(dump)
    assert verdict.status == "healthy"
    assert ["no backward pass. Only these operators were seen: SGD." in each for each in verdict.caveats] == [True]


def test_so_does_one_of_plain_arithmetic_in_several_launches(dump, way):
    state = initial_state() | {"learning_rate": np.float32(0.1)}
    tape, gradient = launch(state)
    tape("Tanh", gradient)
    tape.write(dump, 0, **way)
    tape, gradient = launch(state)
    tape.update("AssignSub", "fc1.weight", tape("Mul", gradient, tape.weight("learning_rate")), np.subtract)
    tape.write(dump, 1, graph=1, **way)
    assert ["were seen: AssignSub, Mul, Tanh." in each for each in verdict_of(dump).caveats] == [True]


def test_training_and_inference_get_no_such_caveat(dump, tmp_path, way):
    tape, batch = launch(initial_state())
    tape("MatMul", batch, tape.weight("fc1.weight"))
    tape.write(tmp_path / "inference", 0, **way)
    assert verdict_of(train(dump, steps=1, **way)).caveats == verdict_of(tmp_path / "inference").caveats == []


def test_nor_does_an_optimizer_that_was_selected_from_a_whole_graph(dump):
    assert verdict_of(train(dump, steps=1, kernels=["SGD"], inputs=False)).caveats == []
