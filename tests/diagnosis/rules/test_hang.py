from dataclasses import replace

import pytest

from tests.diagnosis.rules.halts import brief, entered, judged, lost, overdue

WAITER = overdue(entered(56), entered(57))
LOADING = overdue(entered(56), phase="loading", source="/job/train.py:93", code="next(loader)")


def test_the_answer_says_who_waits_where_and_where_the_missing_rank_is():
    [found] = judged(WAITER, LOADING, WAITER)
    assert (found.rank, found.step, found.source) == (1, 4, "/job/train.py:93")
    assert found.summary == (
        "Hang at step 4: ranks 0 and 2 have waited 31 s in all_reduce 57 at train.py:88. "
        "Rank 1 never entered it, and is at train.py:93, in `next(loader)`"
    )


def test_a_thousand_ranks_give_a_few_lines():
    """Rank 777 keeps its host's 7 others waiting, and they keep all the rest."""

    def halt_of(rank):
        host, world = entered(9, 8, group=f"host{rank // 8}", order=0), entered(56, 1_024, order=-1)
        if rank // 8 != 97:
            return overdue(host, replace(world, seq=57, order=1))
        return overdue(world, replace(host, seq=8)) if rank == 777 else overdue(world, host)

    [found] = judged(*map(halt_of, range(1_024)))
    assert (found.rank, [len(line["ranks"]) for line in found.evidence["waiting"]], len(found.summary) < 300) == (
        777,
        [7, 1_016],
        True,
    )


def test_the_hosts_clocks_change_nothing():
    assert judged(replace(WAITER, time=9e9), LOADING, WAITER) == judged(WAITER, LOADING, WAITER)


@pytest.mark.parametrize(
    ("waited", "change", "expected"),
    [
        (29, {}, 0),
        (31, {"still": 0.2}, 0),
        (500, {"work": "saving"}, 0),
        (500, {"work": "compiling"}, 0),
        (200, {"work": "computing"}, 0),
        (250, {"work": "computing"}, 1),
        (31, {"state": "running"}, 0),
        (31, {"state": "running", "step": 9}, 0),
    ],
)
def test_a_rank_that_is_at_work_is_given_time(waited, change, expected):
    waiter, loading = replace(WAITER, still=waited), replace(LOADING, **{"still": waited, "seconds": waited} | change)
    assert brief(waiter, loading, waiter) == [("hang", 1, 4)] * expected


def test_once_the_others_have_timed_out_it_is_a_hang_whatever_the_rank_did():
    waiter = lost(entered(57), still=600, has_timed_out=True)
    [found] = judged(waiter, replace(LOADING, work="saving", still=600, has_ended=True), waiter)
    assert (found.kind, "is saving or loading at train.py:93" in found.summary) == ("hang", True)


def test_two_ranks_that_differ_with_no_habit_to_go_by_give_an_uncertain_finding():
    [found] = judged(overdue(entered(1, 2, count=4)), overdue(entered(1, 2, count=8)))
    assert (found.evidence["reason"], found.evidence["certain"]) == ("mismatch", False)


def test_a_collective_that_all_have_entered_points_at_the_network():
    [found] = judged(WAITER, WAITER, WAITER)
    assert (found.evidence["blamed"], found.evidence["certain"], "network" in found.summary) == ([], False, True)


def test_ranks_that_are_all_slow_outside_any_collective_are_no_hang():
    assert judged(LOADING, LOADING, LOADING) == judged(LOADING) == []


def test_a_rank_that_enters_after_the_others_timed_out_is_named_with_where_it_stood():
    timed_out = lost(entered(9), still=8.0, has_timed_out=True)
    for late in (
        lost(entered(9), still=12.0, stood_at="/job/train.py:93"),
        lost(entered(9), still=8.0, seconds=20.0, has_timed_out=True, stood_at="/job/train.py:93"),
    ):
        [finding] = judged(timed_out, late, timed_out)
        assert (finding.rank, finding.source, finding.evidence["reason"]) == (1, "/job/train.py:93", "late")
        assert finding.summary == (
            "Hang at step 4: ranks 0 and 2 have waited 8 s in all_reduce 9 at train.py:88. "
            "Rank 1 entered it only after the timeout, and had stood at train.py:93"
        )


def test_a_rank_that_was_slower_but_waited_with_the_others_is_not_late():
    timed_out = lost(entered(9), still=8.0, has_timed_out=True)
    for other in (lost(entered(9), still=8.3), lost(entered(9), still=8.0, seconds=11.0, has_timed_out=True)):
        [finding] = judged(timed_out, other, timed_out)
        assert (finding.evidence["reason"], finding.evidence["blamed"]) == ("all entered", [])


def pipeline(first, middle_still=31):
    """Rank 2 waits for a message from rank 1, which waits for one from rank 0."""
    middle = overdue(entered(5, op="recv", peer=0), still=middle_still)
    return brief(first, middle, overdue(entered(5, op="recv", peer=1)))


@pytest.mark.parametrize(("still", "expected"), [(27, []), (31, [("hang", 0, 4)])])
def test_a_rank_that_waits_itself_is_not_blamed_before_its_own_patience_has_run_out(still, expected):
    assert pipeline(replace(LOADING, calls=[entered(4, op="send", peer=1)]), still) == expected


@pytest.mark.parametrize("change", [{"still": 0.1}, {"state": "running", "step": 5}])
def test_a_rank_whose_wait_has_just_ended_is_not_blamed_before_it_reports_again(change):
    assert pipeline(replace(LOADING, calls=[entered(5, op="send", peer=1)], **change)) == []


def test_a_rank_that_moves_in_another_group_hides_no_hang():
    actor = overdue(entered(3, group="actors", members=""), still=0.1)
    assert brief(WAITER, LOADING, WAITER, actor) == [("hang", 1, 4)]
