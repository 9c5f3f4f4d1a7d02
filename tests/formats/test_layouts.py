"""Finding a MindSpore dump's ranks, steps and names."""

import shutil

import pytest

from dumpline.errors import DumpNotFound
from dumpline.formats import parts
from dumpline.formats.mindspore import scan
from tests.formats.dumps import Rank, causes, floats, put, rows_of

LONG = "Default/" + "block-Block/" * 25 + "Tanh-op0"


@pytest.mark.parametrize(
    ("path", "ranks", "steps"),
    [
        ("..", [0, 1], [0, 1, 2]),
        (".", [0, 1], [0, 1, 2]),
        ("rank_1", [1], [0, 1, 2]),
        ("rank_1/Net", [1], [0, 1, 2]),
        ("rank_1/Net/0", [1], [0, 1, 2]),
        ("rank_1/Net/0/2", [1], [2]),
    ],
)
def test_the_path_may_be_above_a_dump_or_anywhere_in_it(root, analyze, path, ranks, steps):
    for number in (0, 1):
        Rank(root, number).train(range(3))
    verdict = analyze(root / path).verdict
    assert (verdict.status, verdict.ranks, verdict.steps) == ("healthy", ranks, steps)
    assert verdict.tensors == 3 * len(ranks) * len(steps)


def test_ranks_may_lie_in_a_folder_for_each_host(root, analyze):
    for number in range(4):
        Rank(root / f"host{number // 2}", number).train([0])
    verdict = analyze().verdict
    assert (verdict.status, verdict.ranks) == ("healthy", [0, 1, 2, 3])


def test_two_jobs_under_one_path_are_refused(root, analyze):
    for name in ("monday", "tuesday"):
        Rank(root / name).train([0])
    with pytest.raises(DumpNotFound, match=r"(?s)holds 2 dumps.*monday.*tuesday"):
        analyze()


@pytest.mark.parametrize(("devices", "status"), [(list(range(8)), "incomplete"), ([0, 2], "healthy")])
def test_a_gap_in_the_ranks_is_a_problem_unless_that_device_was_left_out(root, analyze, devices, status):
    for number in (0, 2):
        Rank(root, number).settings("Ascend", support_device=devices).train([0])
    assert analyze().verdict.status == status


def test_a_step_that_was_copied_out_keeps_its_number(rank, analyze, tmp_path):
    rank.train([7])
    verdict = analyze(shutil.copytree(rank.folder, tmp_path / "mail/7")).verdict
    assert (verdict.status, verdict.steps, verdict.tensors) == ("healthy", [7], 3)


def test_names_lose_their_mangling_where_there_is_a_graph(rank, analyze):
    rank.launch(0).tensor("Default/_net-Net/0.1-Dense/Abs-op0", floats(1))
    rank.tensor("fc_1.weight", floats(1))
    assert [row["node"] for row in rows_of(analyze())] == ["Default__net-Net_0_1-Dense_Abs-op0", "fc_1_weight"]
    rank.graph(("Default/_net-Net/0.1-Dense/Abs-op0", "fc_1.weight"), parameters=["fc_1.weight"])
    assert [row["node"] for row in rows_of(analyze())] == ["Default/_net-Net/0.1-Dense/Abs-op0", "fc_1.weight"]


def test_a_parameter_of_an_older_release_may_have_dots_and_numbers_in_its_name(root, analyze):
    names = ["layers.0.1.2.output.0.weight", "metadata-proj.weight"]
    rank = Rank(root, style="2.0").launch(0)
    for name in names:
        rank.tensor(name, floats(1))
    assert [(row["node"], row["role"]) for row in rows_of(analyze())] == [(name, "weight") for name in names]


def test_constants_go_with_the_first_step_of_their_graph(root, analyze):
    rank = Rank(root, style="2.0")
    rank.train([3])
    rank.enter("constants").tensor("data-1", floats(0.5))
    rank.train([4])
    run = analyze()
    assert [(row["step"], row["role"], row["max"]) for row in rows_of(run, match="data-1")] == [(3, "constant", 0.5)]
    assert (run.verdict.status, run.verdict.steps) == ("healthy", [3, 4])


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n").replace(",", ";"),
        lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"'),
        lambda text: "File\tName\n" + text.replace(",", "\t").strip(),
    ],
    ids=["as written", "Windows", "semicolons and blank rows", "quoted", "tabs and a header"],
)
def test_long_names_come_from_the_mapping_file(rank, analyze, resave):
    rank.graph((LONG, "x"), parameters=["x"])
    rank.launch(0).operator(LONG, [floats(4)], floats(0.5))
    put(rank.folder / "mapping.csv", resave((rank.folder / "mapping.csv").read_text()))
    run = analyze()
    found = [(row["node"], row["side"], row["max"]) for row in rows_of(run)]
    assert (run.verdict.status, found) == ("healthy", [(LONG, "input", 4), (LONG, "output", 0.5)])


def test_a_step_in_which_every_name_is_long_is_still_known_as_mindspores(rank, analyze):
    rank.launch(4).tensor(LONG, floats(1), "input")
    assert [(row["step"], row["op_type"], row["side"]) for row in rows_of(analyze())] == [(4, "Tanh", "input")]


def test_a_mapped_file_with_no_row_and_a_row_with_no_file_are_problems(rank, analyze):
    [lost] = rank.launch(0).operator(LONG, [floats(1)], floats(1))
    unnamed = lost.rename(lost.with_name("5.npy"))
    run = analyze()
    assert "has no row in mapping.csv" in causes(run)[str(unnamed)]
    assert "is missing, though mapping.csv names it" in causes(run)[str(lost)]
    assert (run.verdict.status, run.verdict.tensors) == ("incomplete", 1)


def test_a_step_cut_into_parts_and_listed_twice_keeps_its_order(rank, analyze, monkeypatch):
    monkeypatch.setattr(parts, "PART_TENSORS", 4)
    monkeypatch.setattr(scan, "MAX_HELD_ENTRIES", 0)
    rank.launch(0)
    for position in range(11):
        rank.tensor(f"Default/Abs-op{position * 3 % 11}", floats(position))
    assert [(row["order"], row["max"]) for row in rows_of(analyze())] == [(each, each) for each in range(11)]


def test_a_graph_file_past_the_size_limit_is_a_problem(rank, analyze, monkeypatch):
    monkeypatch.setattr("dumpline.formats.graph_files.MAX_GRAPH_BYTES", 10)
    rank.train([0])
    graph = rank.graph(("Default/Abs-op0", "x"), parameters=["x"])
    assert "the limit is 10" in causes(analyze())[str(graph)]
