"""Conditions across ranks."""

from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dumpline.model.tensors import Reported
from dumpline.watchpoints.checking import check_ranks
from dumpline.watchpoints.reasons import Reason
from tests.watchpoints.tables import Step, cells, joined, reported, watch


def across(condition, copies, **keys):
    return check_ranks(watch(condition, **keys), joined([Step({"w": x}, rank) for rank, x in enumerate(copies)]))


def test_an_outlier_is_far_above_or_below_the_median_rank():
    found = across("rank_outlier", [[2.0], [-100.0], [1.0], [0.1], [np.nan, 1e9], [3.0]])
    assert cells(found.hits, "rank", "actual") == [(1, 50), (3, 20)]
    assert cells(found.unchecked, "rank", "code") == [(4, Reason.NAN)]
    assert not across("rank_outlier", [[0.0]] * 3).hits


def test_too_few_ranks_are_said_to_be_so():
    assert cells(across("rank_outlier", [[1.0], [99.0]]).unchecked, "code") == [Reason.FEW_RANKS] * 2
    found = across("replicas_differ", [[1.0], Reported(1)])
    assert cells(found.unchecked, "code") == [Reason.FEW_RANKS, Reason.NO_STATISTIC]


def test_one_flipped_bit_or_two_swapped_values_single_out_a_replica():
    good = np.float32([1, 2, 3])
    flipped = (good.view(np.uint32) ^ np.uint32([0, 1, 0])).view(np.float32)
    assert cells(across("replicas_differ", [flipped, good, good, good]).hits, "rank", "actual") == [(0, 3)]
    assert cells(across("replicas_differ", [good, good[::-1]]).hits, "rank", "actual") == [(1, 1)]


def test_replicas_without_fingerprints_are_compared_by_their_statistics():
    usual = reported(min=-0.0, max=1.0, mean=0.5, l2=1.0)
    found = across("replicas_differ", [[0.0, 1.0], usual, reported(min=0.0, max=2.0), usual])
    assert (cells(found.hits, "rank"), len(found.unchecked)) == ([2], 0)


@settings(max_examples=60)
@given(st.data())
def test_the_majority_is_right_in_any_order_of_ranks_and_steps(data):
    tensors = st.dictionaries(st.sampled_from("abc"), st.sampled_from([1.0, 2.0, np.inf]), min_size=1)
    dumped = {(step, rank): data.draw(tensors) for step in (0, 1) for rank in range(5)}
    expected = []
    for (step, rank), own in dumped.items():
        for name, value in own.items():
            votes = Counter(dumped[step, each][name] for each in range(5) if name in dumped[step, each])
            expected += [(step, rank, name, votes.total() - votes[value])] * (value != votes.most_common(1)[0][0])
    order = data.draw(st.permutations(list(dumped)))
    table = joined([Step({name: [x] for name, x in dumped[at].items()}, at[1], at[0]) for at in order])
    found = check_ranks(watch("replicas_differ"), table)
    assert sorted(cells(found.hits, "step", "rank", "node", "actual")) == sorted(expected)
