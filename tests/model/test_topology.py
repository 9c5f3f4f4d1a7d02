from itertools import combinations

import numpy as np
import pytest

from dumpline.model.topology import Group


@pytest.mark.parametrize(("axes", "spelling"), [((0,), "2x12"), ((1,), "3x4"), ((0, 2), "2x12,4x1"), ((1, 2), "12x1")])
def test_all_groups_along_some_dimensions_of_a_mesh_have_one_spelling(axes, spelling):
    mesh = np.arange(24).reshape(2, 3, 4)
    groups = np.moveaxis(mesh, axes, range(len(axes))).reshape(np.prod([mesh.shape[axis] for axis in axes]), -1).T
    for ranks in groups.tolist():
        assert str(Group.of(ranks)) == spelling
        assert all(Group.parse(spelling).members(rank) == ranks for rank in ranks)


def test_any_set_of_ranks_comes_back_from_its_spelling():
    for ranks in (list(ranks) for size in range(1, 7) for ranks in combinations(range(9), size)):
        group = Group.parse(str(Group.of(ranks)))
        assert [group.members(rank) for rank in ranks] == [ranks] * len(ranks)
        assert [rank for rank in range(9) if group.first(rank) == ranks[0]] == ranks


@pytest.mark.parametrize("text", [None, 4, "", "0x1", "2x0", "2x", "=", "=1,,2", "all"])
def test_other_text_is_no_group(text):
    assert Group.parse(text) is None
