from dataclasses import replace

import pytest

from dumpline.diagnosis.rules.no_gradient import NoGradient
from dumpline.model.observations import CutGradient, MendedGradient
from tests.diagnosis.rules.alone import findings_of, told, write_observed

SEEN = CutGradient(("body.weight",), 1, 0, "detach", "head.weight", "model.py:4")


@pytest.mark.parametrize(("how", "severity"), [("detach", "warning"), ("tensor", "warning"), ("no_grad", "note")])
def test_it_dates_from_the_first_step_with_no_gradient(dump, how, severity):
    assert told(NoGradient, dump, lambda step, _: [replace(SEEN, how=how)] * (step == 1)) == [(severity, 0, 0)]


def test_a_gradient_that_comes_later_takes_back_only_its_own(dump):
    other = replace(SEEN, weights=("side.weight",), source="model.py:7")
    seen = {1: [SEEN, other], 3: [MendedGradient("body.weight")]}
    found = findings_of(NoGradient, write_observed(dump, lambda step, _: seen.get(step, []), 4))
    assert [finding.node for finding in found] == ["side.weight"]
