"""The ways in which a MindSpore dump misleads a reader that takes it at its word."""

import ml_dtypes
import numpy as np
import pytest

from tests.formats.dumps import Rank, assert_describes, causes, floats, labelled, rows_of
from tests.graph.sketch import sketch, tensor

ONE = floats(1, 1)
FLOAT32, FLOAT64 = 11, 12


def outputs(run, **query):
    return [(row["node"], row["max"]) for row in rows_of(run, **query) if row["side"] == "output"]


@pytest.mark.parametrize(
    ("in_graph", "in_files", "other"),
    [((1, 0), (0, 1), 0), ((4, 5), (9, 10), 4), ((1, 2), (0, 1), 0), ((3, 4), (4, 5), 0)],
    ids=["swapped", "carried on", "one lower", "one higher"],
)
def test_renumbered_operators_are_matched_by_position(rank, analyze, in_graph, in_files, other):
    first, second = (f"Default/Mul-op{number}" for number in in_graph)
    rank.graph((first, "x"), (second, 1), (f"Default/Add-op{other}", 2), parameters=["x"])
    rank.launch(0)
    rank.tensor(f"Default/Mul-op{in_files[0]}", floats(10))
    rank.tensor(f"Default/Mul-op{in_files[1]}", floats(20))
    assert outputs(analyze()) == [(first, 10), (second, 20)]


@pytest.mark.parametrize("style", ["2.0", "between"])
def test_the_numbers_of_older_releases_are_taken_as_they_are(root, analyze, style):
    rank = Rank(root, style=style)
    rank.graph(("Default/a/Mul-op76", "x"), ("Default/a/Mul-op12", 1), ("Default/Add-op40", 2), parameters=["x"])
    rank.launch(0).tensor("Default/a/Mul-op76", floats(10))
    rank.tensor("Default/a/Mul-op12", floats(20))
    assert outputs(analyze()) == [("Default/a/Mul-op76", 10), ("Default/a/Mul-op12", 20)]


@pytest.mark.parametrize(("second_shape", "doubts"), [((3,), 0), ((2, 4), 1)])
def test_a_selected_operator_is_told_by_its_shape_or_else_doubted(rank, analyze, second_shape, doubts):
    proto = sketch(("Default/Mul-op1", "x"), ("Default/Mul-op0", 1), ("Default/Add-op0", 2), parameters=["x"])
    proto.node[1].output_type.CopyFrom(type(proto.node[1].output_type)(**tensor(*second_shape)))
    rank.graph(proto=proto)
    rank.launch(0).tensor("Default/Mul-op0", np.ones((2, 4), np.float32))
    run = analyze()
    assert (outputs(run), len(run.verdict.caveats)) == ([("Default/Mul-op1", 1)], doubts)


@pytest.mark.parametrize("size", [256, 200_000])
def test_float32_that_is_labelled_float16_is_read_as_float32(rank, analyze, size):
    values = np.linspace(0.1, 3, size, dtype=np.float32) ** 2
    file = rank.launch(0).tensor("Default/Square-op0", labelled("<f2", (size,), values.tobytes()))
    assert np.isnan(np.load(file)).any()
    run = analyze()
    [row] = rows_of(run)
    assert (run.verdict.status, row["dtype"]) == ("healthy", "float32")
    assert_describes(row, values)


def test_int64_that_is_labelled_int32_is_read_as_int64(rank, analyze):
    values = np.array([1, 2, 3], np.int64)
    rank.launch(0).tensor("Default/Unique-op0", labelled("<i4", (3,), values.tobytes()), slot=1)
    assert_describes(rows_of(analyze())[0], values)


@pytest.mark.parametrize(("cast_to", "rows", "problems"), [(FLOAT32, 2, 0), (FLOAT64, 0, 2)])
def test_half_of_a_float64_file_is_float32_only_behind_a_cast_to_it(rank, analyze, cast_to, rows, problems):
    proto = sketch(("Default/Abs-op0",), ("Default/Cast-op0", 1), ("Default/Softplus-op0", 2), ("Default/Cast-op1", 3))
    for node, dtype in zip(proto.node, [FLOAT64, cast_to, FLOAT64, FLOAT64], strict=True):
        node.output_type.tensor_type.elem_type = dtype
    rank.graph(proto=proto)
    values = np.linspace(1, 2, 8, dtype=np.float32).reshape(2, 4)
    half = labelled("<f8", values.shape, values.tobytes())
    rank.launch(0).tensor("Default/Cast-op0", values)
    rank.tensor("Default/Softplus-op0", half)
    rank.tensor("Default/Cast-op1", half, "input")
    run = analyze()
    assert (run.verdict.tensors - 1, len(run.verdict.problems)) == (rows, problems)
    for row in rows_of(run):
        assert_describes(row, values)


def test_the_unwritten_output_of_python_code_in_a_graph_is_left_out(rank, analyze):
    rank.launch(0).operator("Default/PyExecute-op0", [ONE], floats(np.nan))
    rank.tensor("Default/PyExecute-op1", labelled("<f4", (1,), bytes(8)))
    run = analyze()
    assert (run.verdict.status, [row["side"] for row in rows_of(run)]) == ("healthy", ["input"])


def test_bfloat16_is_read_though_numpy_refuses_its_header(rank, analyze):
    values = floats(1.5, -2, 0, 70144, 3e38).astype(ml_dtypes.bfloat16)
    rank.launch(0).tensor("Default/Cast-op0", labelled("<E2", (5,), values.tobytes()))
    [row] = rows_of(analyze())
    assert row["dtype"] == "bfloat16"
    assert_describes(row, values)


# The graph and folder of each call, as MindSpore 2.10 numbered them in real jobs.
CALLS = {
    "a recompile": [(0, 0), (0, 1), (1, 2), (0, 1), (1, 3), (1, 2), (0, 3)],
    "evaluation": [(0, 0), (0, 1), (0, 2), (1, 3), (1, 1), (0, 2), (0, 4), (0, 5), (1, 6), (1, 3), (0, 4)],
    "two networks": [(0, 0), (1, 1), (0, 1), (1, 2), (0, 2), (0, 3), (1, 4), (0, 3), (0, 5), (1, 6)],
}


@pytest.mark.parametrize("with_parameters", [True, False])
@pytest.mark.parametrize("job", CALLS)
def test_steps_follow_the_order_of_the_calls_and_not_the_folders(rank, analyze, job, with_parameters):
    rank.settings(dump_mode=int(not with_parameters))
    for call, (graph, folder) in enumerate(CALLS[job]):
        rank.launch(folder, graph).operator(f"Default/Abs-op{graph}", [floats(call)], floats(call))
        if with_parameters:
            rank.tensor("weight", floats(call))
    run = analyze()
    assert (run.verdict.status, run.verdict.steps) == ("healthy", list(range(len(CALLS[job]))))
    assert all(row["max"] == row["step"] for row in rows_of(run))


def test_in_an_older_release_graphs_with_one_iteration_number_are_one_step(rank, analyze):
    rank.settings(release="2.0.0", dump_mode=1)
    for step in range(2):
        for graph in range(2):
            rank.launch(step, graph).tensor(f"Default/Abs-op{graph}", floats(step))
    assert [(row["step"], row["max"]) for row in rows_of(analyze())] == [(0, 0), (0, 0), (1, 1), (1, 1)]


def test_steps_that_were_not_selected_are_not_missed(rank, analyze):
    rank.train([5, 6, 40])
    verdict = analyze().verdict
    assert (verdict.status, verdict.steps) == ("healthy", [5, 6, 40])


def test_a_second_job_in_the_same_folder_is_a_second_attempt(rank, analyze):
    rank.train([0, 1, 2, 0, 1])
    steps = [[row["step"] for row in rows_of(analyze(), match="weight", attempt=at)] for at in (None, 0, 1)]
    assert steps == [[0, 1], [0, 1, 2], [0, 1]]


@pytest.mark.parametrize("body_graph", [0, 1], ids=["in the same graph", "in a subgraph"])
@pytest.mark.parametrize("preamble", [True, False])
def test_each_turn_of_a_loop_is_kept_within_its_step(rank, analyze, body_graph, preamble):
    turns = [3, 1, 2]
    for step, count in enumerate(turns):
        rank.launch(step)
        if preamble:
            rank.tensor("Default/Abs-op0", ONE)
        for turn in range(count):
            rank.enter(step, body_graph).operator("Default/Mul-op0", [ONE], floats(turn))
        rank.enter(step).tensor("Default/Neg-op0", ONE)
        rank.tensor("weight", ONE)
    run = analyze()
    found = [
        (row["step"], row["occurrence"], row["max"]) for row in rows_of(run, match="Mul") if row["side"] != "input"
    ]
    assert found == [(step, turn, turn) for step, count in enumerate(turns) for turn in range(count)]
    assert run.verdict.status == "healthy"


def test_a_step_that_stops_between_two_files_is_incomplete(rank, analyze):
    rank.train([0, 1])
    rank.launch(2).tensor("Default/Abs-op0", ONE, "input")
    run = analyze()
    assert (run.verdict.status, run.verdict.tensors) == ("incomplete", 7)
    assert "lacks 2 of the tensors that other steps have" in causes(run)[str(rank.folder)]

    rank.tensor("Default/Abs-op0", ONE)
    rank.tensor("weight", ONE)
    assert analyze().verdict.status == "healthy"


def test_a_first_step_that_stops_before_its_parameters_is_incomplete(rank, analyze):
    rank.settings().launch(0).operator("Default/Abs-op0", [ONE], ONE)
    assert "lacks the Parameter files" in causes(analyze())[str(rank.folder)]


@pytest.mark.parametrize("graph", [0, 1])
def test_a_step_that_began_and_left_no_folder_is_missed(rank, analyze, graph):
    rank.settings().train([0, 1])
    rank.launch(2, graph).folder.rmdir()
    if graph:
        rank.folder.parent.rmdir()
    assert causes(analyze()) == {str(rank.folder.parent): "has no folder for iteration 2, which the job began\n"}


@pytest.mark.parametrize("text", ["1\n0\n", "\ufeff1\r\n0\r\n", "0\r1\r", '"0",\n\n"1",\n', "0\n1\n2"])
def test_an_order_file_is_read_however_it_was_saved_but_for_a_cut_line(rank, analyze, text):
    rank.train([0])
    next(rank.path.glob("execution_order/*")).write_bytes(text.encode())
    assert list(causes(analyze()).values()) == ["has no folder for iteration 1, which the job began\n"]


def test_a_tensor_that_is_empty_in_some_steps_is_not_missed(rank, analyze):
    proto = sketch(("Default/Abs-op0", "x"), ("Default/MaskedSelect-op0", 1), parameters=["x"])
    proto.node[1].output_type.CopyFrom(type(proto.node[1].output_type)(**tensor(-1)))
    rank.graph(proto=proto)
    rank.launch(0).tensor("Default/Abs-op0", ONE)
    rank.tensor("Default/MaskedSelect-op0", ONE)
    rank.launch(1).tensor("Default/Abs-op0", ONE)
    assert analyze().verdict.status == "healthy"


def test_an_operator_in_another_layers_scope_is_tied_to_its_own_weight(rank, analyze):
    name = "Gradients/Default/fc2-Dense/MatMul-op{}".format
    loads = [("Default/Load-op0", "fc2.weight"), ("Default/Load-op1", "fc1.weight")]
    rank.graph(*loads, (name(0), "x", 1), (name(1), 3, 2), parameters=["x", "fc1.weight", "fc2.weight"])
    rank.launch(0).operator(name(0), [ONE, floats(2)], ONE)
    rank.operator(name(1), [ONE, floats(np.inf)], floats(np.inf))
    rank.tensor("fc1.weight", floats(np.inf))
    rank.tensor("fc2.weight", floats(2))
    [finding] = analyze().verdict.findings
    assert "fc1.weight" in finding.node + finding.summary and "fc2.weight" not in finding.node + finding.summary


def test_a_weight_that_an_update_ruins_is_not_blamed_for_being_its_input(rank, analyze):
    update = "Default/optimizer-Momentum/ApplyMomentum-op0"
    operators = [("Default/Load-op0", "w"), ("Default/Mul-op0", 1, "x"), ("Default/UpdateState-op0", 2)]
    rank.graph(*operators, (update, "w", 2, 3), parameters=["w", "x"])
    for step, after in enumerate([floats(3e38), floats(np.inf)]):
        rank.launch(step).operator("Default/Mul-op0", [floats(3e38), floats(-1)], floats(-3e38))
        rank.operator(update, [after, floats(-3e38)], after)
        rank.tensor("w", after)
    [finding] = analyze().verdict.findings
    assert (finding.node, finding.step, finding.severity) == (update, 1, "fault")


@pytest.mark.parametrize(("used_slot", "status"), [(0, "healthy"), (1, "fault")])
def test_leftovers_in_an_output_are_a_fault_only_if_something_reads_it(rank, analyze, used_slot, status):
    operators = [("Default/BatchNorm-op0", "x"), ("Default/TupleGetItem-op0", 1, "cst1"), ("Default/Abs-op0", 2)]
    proto = sketch(*operators, parameters=["x"], constants={"cst1": used_slot})
    pair = {"data_type": 31, "sequence_type": {"elem_types": [tensor(2), tensor(2)]}}
    proto.node[0].output_type.CopyFrom(type(proto.node[0].output_type)(**pair))
    proto.outputs.add(name="3")
    rank.graph(proto=proto)
    results = [ONE, floats(np.nan, 0)]
    rank.launch(0).operator("Default/BatchNorm-op0", [ONE], *results)
    rank.operator("Default/Abs-op0", [results[used_slot]], results[used_slot])
    assert analyze().verdict.status == status


def test_leftovers_past_the_end_of_a_dynamic_output_are_no_fault(rank, analyze):
    proto = sketch(("Default/MaskedSelect-op0", "x"), ("Default/Abs-op0", 1), parameters=["x"])
    proto.outputs.add(name="2")
    rank.graph(proto=proto)
    rank.launch(0).operator("Default/MaskedSelect-op0", [floats(1, 1, -1)], floats(1, 1, np.nan))
    rank.operator("Default/Abs-op0", [ONE], ONE)
    assert analyze().verdict.status == "healthy"
