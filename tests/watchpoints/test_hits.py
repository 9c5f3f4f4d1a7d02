"""Asking for hits."""

import pytest

import dumpline
from tests import shell
from tests.watchpoints.job import PLACES, places
from tests.watchpoints.tables import cells


def test_hits_are_filtered_by_watchpoint_node_rank_and_step(watched):
    run = watched[2]
    assert places(run.hits(watchpoint="odd")) == {"odd": PLACES["odd"]}
    assert places(run.hits(match="FC.W*")) == {"jump": PLACES["jump"]}
    assert places(run.hits(rank=2, step=2)) == {"still": [(2, 2, "fc.bias")], "tiny": PLACES["tiny"]}
    assert run.hits(step=4).num_rows == run.hits(rank=0, watchpoint="odd").num_rows == 0
    with pytest.raises(dumpline.BadArgument, match="spike"):
        run.hits(watchpoint="spkie")


@pytest.mark.parametrize("group", [False, True])
def test_pages_add_up_to_the_whole(watched, group):
    whole = watched[2].hits(group=group).to_pylist()
    pages = [watched[2].hits(group=group, offset=at, limit=4).to_pylist() for at in range(0, len(whole) + 4, 4)]
    assert [row for page in pages for row in page] == whole


def test_a_repeated_hit_is_one_line_with_its_first_and_last_step(watched):
    grouped = watched[2].hits(watchpoint="still", group=True)
    assert cells(grouped, "rank", "step", "last_step", "count") == [(rank, 1, 7, 6) for rank in range(3)]


def test_what_could_not_be_checked_is_kept_apart_with_its_reason(watched):
    unchecked = watched[2].hits(watchpoint="jump", rank=0, unchecked=True)
    assert set(cells(unchecked, "step", "reason")) == {(0, "it has no previous value in the dump")}


def test_hits_mark_tensors_in_history(watched):
    assert cells(watched[2].history("hidden", rank=1), "hits") == [[]] * 5 + [["large", "odd", "spike"], []]


def test_the_commands_list_hits_and_watchpoints_and_mark_a_node(tmp_path):
    def ask(*arguments, status=0):
        return shell.dumpline(*arguments, "--store", tmp_path, status=status).stdout

    ask("analyze", shell.EXAMPLE, "--watchpoints", "recommended", status=1)
    first = shell.strict_json(ask("hits", "sensors", "--watchpoint", "recommend_tensor_overflow_watchpoint", "--json"))[
        0
    ]
    assert (first["node"], first["step"], first["threshold"], first["actual"]) == (shell.CULPRIT, 2, 0, 8)
    assert "No row fits" in shell.dumpline("hits", "sensors", "--offset", "9999", "--store", tmp_path).stderr
    assert "2-3 (2x)" in ask("hits", "sensors")
    assert "recommend_tensor_overflow_watchpoint" in ask("node", "sensors", shell.CULPRIT)
    ask("check", "sensors", "--remove", "recommend_tensor_overflow_watchpoint", status=1)
    assert len(shell.strict_json(ask("watchpoints", "sensors", "--json"))) == 10
