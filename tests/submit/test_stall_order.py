"""Each host has its own watcher, so the ranks' reports reach the run in any order. None may blame a rank that lives."""

import contextlib
import itertools

import pytest

from dumpline.capture.pulse import Pulse
from dumpline.capture.watchdog import Watchdog
from tests.diagnosis.rules.halts import entered, overdue
from tests.submit.hosts import running_hosts

ORDERS = pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
HANG, DEAD = [("hang", 1, 4)], [("dead_rank", 1, 4)]


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(running_hosts(tmp_path, **options))


@ORDERS
@pytest.mark.parametrize(("usual", "patience"), [(0.1, 2), (100, 300)])
def test_a_rank_whose_first_report_is_due_only_now_is_not_dead(start, order, usual, patience):
    hosts = start()
    for rank, host in enumerate(hosts):
        (host.stands if rank == 1 else host.waits)(patience, usual=usual, patience=patience)
    assert [hosts[rank].send() for rank in order] == [[], [], HANG]


@ORDERS
@pytest.mark.parametrize(("work", "before"), [("saving", []), ("", HANG)])
def test_a_rank_that_goes_on_after_a_long_wait_is_not_dead(start, order, work, before):
    hosts = start()
    hosts[1].stands(45, work=work).send()
    hosts[0].waits(3).send()
    hosts[2].waits(45).send()
    assert hosts[0].waits(45).send() == before
    assert [hosts[rank].goes_on().send() for rank in order] == [[], [], []]


def test_a_rank_that_enters_a_collective_after_all_have_paused_has_not_waited_in_it(start):
    hosts = start()
    for seconds in (3, 30, 45):
        assert [host.stands(seconds, last_call=56).send() for host in hosts] == [[], [], []]
    hosts[0].pulse.note_call(entered(57))
    assert (hosts[0].send(), hosts[0].waits(31, last_call=57).send()) == ([], HANG)


def test_a_report_says_which_call_was_the_last_when_the_rank_last_moved():
    watchdog = Watchdog(pulse := Pulse(4, has_peers=True), 30, lambda: None)
    pulse.note_call(entered(56))
    watchdog._look(False)
    pulse.note_call(entered(57))
    assert watchdog._halt().last_call == 56


def test_a_rank_that_keeps_sending_steps_is_not_dead(start):
    first, _, last = start(steps=(4, 9, 4))
    assert [host.waits(45).send() for host in (first, last)][-1] == []


@pytest.mark.parametrize(("usual", "patience", "seconds"), [(0.1, 30, 30), (0.1, 2, 23), (100, 300, 420)])
def test_a_rank_that_stays_silent_is_dead(start, usual, patience, seconds):
    first, _, last = start()
    for host in (first, last):
        host.waits(seconds - 1, usual=usual, patience=patience).send()
    assert (last.send(), first.waits(seconds, usual=usual, patience=patience).send()) == ([], DEAD)


@pytest.mark.parametrize(("step", "seconds"), [(5, 125), (6, 31)], ids=["at once", "later"])
def test_a_rank_that_goes_on_and_then_dies_is_dead(start, step, seconds):
    first, dying, last = start()
    dying.stands(45, work="saving").send()
    dying.goes_on().send()
    assert [host.waits(seconds, step=step).send() for host in (first, last)][-1] == DEAD


def test_a_waiting_rank_reports_as_soon_as_silence_means_death():
    """Its next regular report would come only at 450 s."""
    watchdog = Watchdog(Pulse(4, has_peers=True), 30, lambda: None)
    watchdog._written = overdue(still=300, usual=100, patience=300)
    assert [watchdog._is_news(overdue(still=still, usual=100, patience=300)) for still in (419, 420)] == [False, True]
