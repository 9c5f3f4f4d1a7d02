from dataclasses import replace

import pytest

from dumpline.diagnosis.rules.router_collapse import RouterCollapse
from dumpline.model.observations import Routing
from tests.diagnosis.rules.alone import told

SEEN = Routing("moe", 8, 1, 256, (3, 5), 0.97, "model.py:4")


@pytest.mark.parametrize(
    ("seen_at", "expected"),
    [
        (lambda step, _: [SEEN] * (step >= 5), [("warning", 0, 5)]),
        (lambda step, _: [SEEN] * (step >= 15), []),
        (lambda step, _: [SEEN] * (step < 28), []),
        (lambda step, _: [replace(SEEN, share=0.85)], []),
        (lambda step, _: [replace(SEEN, tokens=16)], []),
        (lambda step, rank: [replace(SEEN, favourites=(rank,))], []),
    ],
    ids=["lasting", "brief", "outgrown", "uneven", "few tokens", "a topic for each rank"],
)
def test_it_takes_the_same_favourites_for_twenty_steps(dump, seen_at, expected):
    assert told(RouterCollapse, dump, seen_at, 30, ranks=2) == expected
