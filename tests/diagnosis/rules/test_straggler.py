import pytest

from dumpline.diagnosis.rules.straggler import Straggler
from dumpline.model.observations import Transfer
from dumpline.model.totals import Totals
from tests.diagnosis.rules.alone import told

SEND = Transfer("Send", "3x1", 1, "float32", 1, 0, None, "loop", None)


def job(usual, extra_at, *, waits=True, observations=()):
    """Rank 2 takes `extra_at(step)` seconds more than the others."""

    def totals_at(step, rank):
        extra = extra_at(step)
        seconds, waiting = usual + extra * (waits or rank == 2), extra * (waits and rank != 2)
        return Totals(seconds, loading=extra * (rank == 2), waiting=waiting, observations=observations)

    return totals_at


@pytest.mark.parametrize(
    ("totals_at", "since"),
    [
        (job(0.1, lambda step: 0.5 * (20 <= step < 23)), 20),
        (job(0.02, lambda step: 0.05 * (step >= 20)), 20),
        (job(2.0, lambda step: 1.2 * (step >= 5)), 5),
        (job(0.1, lambda step: 0.2 + (step >= 20), observations=(SEND,)), 20),
        (job(0.1, lambda step: 9 * (step % 10 < 2)), None),
        (job(0.001, lambda step: 0.02), None),
        (job(0.2, lambda step: 0.2), None),
        (job(0.1, lambda step: 1.0, waits=False), None),
        (job(0.1, lambda step: 1.0, observations=(SEND,)), None),
    ],
    ids=[
        "much",
        "little",
        "a share",
        "a stage that slows",
        "pauses",
        "jitter",
        "a shared core",
        "unawaited",
        "a stage",
    ],
)
def test_the_smaller_the_delay_the_longer_it_must_last(dump, totals_at, since):
    assert told(Straggler, dump, totals_at, 36, ranks=3) == [("warning", 2, since)] * bool(since)
