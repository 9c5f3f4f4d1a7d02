"""What both ledgers promise. A lease or delay of 0 has ended at once, so that few tests need to wait."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dumpline.ledger import redis, sqlite
from dumpline.ledger.contract import LEASE_LOST, DeadLetter, Progress
from dumpline.model.jobs import Job

LONG = 600
GRAPH, OTHER_GRAPH = Job("a", "index", "g"), Job("a", "index", "h")
DIAGNOSE = Job("a", "diagnose")


def step(number, run="a", after=()):
    return Job(run, "measure", "d", 1_700_000_000_123_456_789, number, 3, tuple(job.id for job in after))


def drain(ledger):
    order = []
    while claim := ledger.claim("w", LONG):
        order.append(claim.job)
        ledger.finish(claim, [])
    return order


@pytest.fixture
def coalesce(monkeypatch):
    def use(seconds):
        for module in (redis, sqlite):
            monkeypatch.setattr(module, "COALESCE_SECONDS", seconds)

    use(LONG)
    return use


@pytest.fixture(params=["sqlite", "redis"])
def connect(request, tmp_path, coalesce):
    """Opens the same ledger again, as another process would."""
    if request.param == "redis":
        url = request.getfixturevalue("redis_url")
        return lambda: redis.RedisLedger(url)

    def opened():
        ledger = sqlite.SqliteLedger(str(tmp_path / "jobs.sqlite"))
        request.addfinalizer(ledger.close)
        return ledger

    return opened


@pytest.fixture
def ledger(connect):
    return connect()


def test_an_empty_ledger_offers_nothing(ledger):
    ledger.add([])
    assert (ledger.claim("w", LONG), ledger.progress(), ledger.dead_letters("a")) == (None, {}, [])


def test_jobs_come_back_whole_and_in_the_order_added(ledger):
    jobs = [step(number) for number in (10, 2, 33, 1)]
    ledger.add(jobs[:2])
    ledger.add(jobs[2:])
    assert drain(ledger) == jobs


def test_progress_counts_each_state(ledger):
    ledger.add([step(number) for number in range(10)])
    claims = [ledger.claim("w", LONG) for _ in range(7)]
    for claim in claims[:3]:
        ledger.finish(claim, [])
    ledger.bury(claims[3], "bad", [])
    ledger.release(claims[4], "later", LONG, counts=True)
    ledger.add([step(0, "b")])
    assert ledger.progress() == {"a": Progress(waiting=4, running=2, done=3, dead=1), "b": Progress(waiting=1)}
    assert [ledger.progress_of(run) for run in "abc"] == [*map(ledger.progress().get, "ab"), Progress()]
    assert (ledger.job_ids("a"), ledger.job_ids("c")) == ({step(number).id for number in range(3, 10)}, set())


def test_adding_an_open_job_again_changes_nothing(ledger):
    ledger.add([step(0), step(1), step(0)])
    claim = ledger.claim("w", LONG)
    ledger.add([step(1), step(0)])
    ledger.finish(claim, [])
    assert drain(ledger) == [step(1)]


def test_a_finished_job_can_be_added_again(ledger):
    for _ in range(2):
        ledger.add([step(0)])
        assert drain(ledger) == [step(0)]


def test_finishing_adds_the_jobs_that_follow_once(ledger):
    ledger.add([step(0)])
    claim = ledger.claim("w", LONG)
    ledger.finish(claim, [step(1)])
    ledger.finish(claim, [step(2)])
    assert drain(ledger) == [step(1)]
    assert ledger.progress() == {"a": Progress(done=2)}


def test_a_job_waits_until_all_before_it_are_done_or_dead(ledger):
    waiter = step(0, after=[GRAPH, OTHER_GRAPH, GRAPH])
    ledger.add([GRAPH, OTHER_GRAPH, waiter])
    ledger.finish(ledger.claim("w", LONG), [])
    ledger.release(ledger.claim("w", LONG), "again", 0, counts=True)
    last = ledger.claim("w", LONG)
    assert (last.job, ledger.claim("w", LONG)) == (OTHER_GRAPH, None)
    ledger.bury(last, "bad", [])
    assert drain(ledger) == [waiter]


def test_a_job_waits_for_none_that_is_dead_unknown_or_of_another_run(ledger):
    ledger.add([GRAPH, Job("b", "index", "h")])
    for claim in [ledger.claim("w", LONG), ledger.claim("w", LONG)]:
        if claim.job == GRAPH:
            ledger.bury(claim, "bad", [])
    waiter = step(0, after=[GRAPH, OTHER_GRAPH])
    ledger.add([waiter])
    assert drain(ledger) == [waiter]


def test_a_job_frees_only_its_own_waiters(ledger):
    short, long = Job("a", "index", "g", 1), Job("a", "index", "g", 12)
    ledger.add([short, long, step(0, after=[long]), step(1, after=[short])])
    first, _ = ledger.claim("w", LONG), ledger.claim("w", LONG)
    ledger.finish(first, [])
    assert [job.step for job in drain(ledger)] == [1]


def test_a_small_run_is_not_stuck_behind_a_huge_one(ledger):
    ledger.add([step(number, "huge") for number in range(200)])
    ledger.claim("w", LONG)
    ledger.add([step(number, "small") for number in range(3)])
    assert [job.run for job in drain(ledger)[:7]] == ["small", "huge"] * 3 + ["huge"]


def test_a_run_that_keeps_adding_one_job_starves_no_other(ledger):
    ledger.add([step(number, "long") for number in range(5)])
    ledger.add([step(0)])
    runs = []
    for number in range(1, 9):
        claim = ledger.claim("w", LONG)
        runs.append(claim.job.run)
        ledger.finish(claim, [step(number)] * (claim.job.run == "a"))
    assert runs.count("long") == 4


def test_a_job_whose_lease_ends_is_offered_again_and_its_old_claim_changes_nothing(ledger):
    ledger.add([step(0), step(1)])
    old = ledger.claim("w", 0)
    new = ledger.claim("w", LONG)
    assert (old.attempt, old.cause) == (1, "")
    assert (new.job, new.attempt, new.cause) == (step(0), 2, LEASE_LOST)
    assert not ledger.heartbeat(old, LONG)
    ledger.release(old, "stale", 0, counts=True)
    ledger.bury(old, "stale", [step(7)])
    ledger.finish(old, [step(8)])
    assert ledger.progress() == {"a": Progress(waiting=1, running=1)}
    assert ledger.heartbeat(new, LONG)


def test_a_heartbeat_sets_when_the_lease_ends(ledger):
    ledger.add([step(0)])
    claim = ledger.claim("w", 0)
    assert ledger.heartbeat(claim, LONG)
    assert ledger.claim("v", LONG) is None
    assert ledger.heartbeat(claim, 0)
    assert ledger.claim("v", LONG).attempt == 2


def test_leases_and_delays_are_in_seconds(ledger):
    ledger.add([step(0), step(1)])
    ledger.release(ledger.claim("w", LONG), "later", 0.1, counts=True)
    ledger.claim("w", 0.1)
    time.sleep(0.2)
    assert drain(ledger) == [step(0), step(1)]


def test_a_released_job_waits_out_its_delay(ledger):
    ledger.add([step(0), step(1)])
    ledger.release(ledger.claim("w", LONG), "later", LONG, counts=True)
    ledger.add([step(0)])
    assert drain(ledger) == [step(1)]


def test_only_attempts_that_count_are_counted(ledger):
    ledger.add([step(0)])
    seen = []
    for counts in (True, False, False, True, True):
        claim = ledger.claim("w", LONG)
        seen.append((claim.attempt, claim.cause))
        ledger.release(claim, f"counts={counts}", 0, counts=counts)
    assert seen == [(1, ""), (2, "counts=True"), (2, "counts=False"), (2, "counts=False"), (3, "counts=True")]


def test_expiring_a_worker_ends_its_leases_and_no_others(ledger):
    ledger.add([step(0), step(1), step(2)])
    mine, theirs, _ = ledger.claim("w", LONG), ledger.claim("w2", LONG), ledger.claim("x", LONG)
    ledger.expire("w")
    ledger.expire("x", "it hung")
    assert (ledger.heartbeat(mine, LONG), ledger.heartbeat(theirs, LONG)) == (False, True)
    again = [ledger.claim("v", LONG) for _ in range(2)]
    assert [(claim.job, claim.cause) for claim in again] == [(step(0), LEASE_LOST), (step(2), "it hung")]


def test_a_dead_letter_keeps_its_cause_until_it_is_added_again(ledger):
    ledger.add([step(2), step(1)])
    ledger.bury(ledger.claim("w", LONG), 'a "/" in 步\n', [])
    ledger.bury(ledger.claim("w", LONG), "no file \udcff.npy", [DIAGNOSE])
    letters = [DeadLetter(step(1), r"no file \udcff.npy"), DeadLetter(step(2), 'a "/" in 步\n')]
    assert (ledger.dead_letters("a"), ledger.dead_letters("b"), drain(ledger)) == (letters, [], [DIAGNOSE])
    ledger.add([step(1)])
    claim = ledger.claim("w", LONG)
    assert (claim.job, claim.attempt, claim.cause) == (step(1), 1, "")
    assert ledger.dead_letters("a") == letters[1:]


def test_a_serial_job_lets_others_go_first_but_not_for_ever(ledger, coalesce):
    ledger.add([DIAGNOSE, step(0), DIAGNOSE, step(1)])
    assert drain(ledger) == [step(0), step(1), DIAGNOSE]
    coalesce(0)
    ledger.add([step(0), DIAGNOSE])
    assert drain(ledger) == [DIAGNOSE, step(0)]


@pytest.mark.parametrize("buried", [False, True])
def test_a_serial_job_asked_for_while_running_runs_once_more_and_never_beside_itself(ledger, buried):
    ledger.add([DIAGNOSE])
    claim = ledger.claim("w", LONG)
    ledger.add([DIAGNOSE, DIAGNOSE])
    assert ledger.claim("v", LONG) is None
    if buried:
        ledger.bury(claim, "bad", [])
    else:
        ledger.finish(claim, [])
    assert (drain(ledger), ledger.dead_letters("a")) == ([DIAGNOSE], [])


def test_a_serial_job_can_follow_itself(ledger):
    ledger.add([DIAGNOSE])
    ledger.finish(ledger.claim("w", LONG), [DIAGNOSE])
    assert drain(ledger) == [DIAGNOSE]


def test_forgetting_a_run_drops_its_jobs_in_every_state(ledger):
    ledger.add([GRAPH, step(0), step(1), step(2), step(3, after=[GRAPH])])
    running = ledger.claim("w", LONG)
    ledger.bury(ledger.claim("w", LONG), "bad", [])
    ledger.release(ledger.claim("w", LONG), "later", 0, counts=True)
    ledger.add([step(0, "ab")])
    ledger.forget("a")
    ledger.finish(running, [DIAGNOSE])
    assert (ledger.progress(), ledger.dead_letters("a")) == ({"ab": Progress(waiting=1)}, [])
    assert drain(ledger) == [step(0, "ab")]


def test_workers_at_once_never_share_a_job(connect):
    jobs = [step(number, run) for run in "ab" for number in range(150)]
    ledgers = [connect() for _ in range(4)]
    ledgers[0].add(jobs)
    with ThreadPoolExecutor(4) as pool:
        done = [job for part in pool.map(drain, ledgers) for job in part]
    assert sorted(done, key=lambda job: (job.run, job.step)) == jobs
