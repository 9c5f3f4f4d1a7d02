"""When a job's watcher is to hear of a warning."""

import pytest

from dumpline.model.verdict import Finding
from dumpline.results.attempts import Attempt
from dumpline.results.bulletins import Bulletin, first_warning
from dumpline.results.manifest import AttemptRef, Diagnosed, Manifest, PageRef, Tally


def manifest_of(findings, diagnosed=((0, 9),), attempts=1, light=False):
    coverage = [([(0, 0)], [(3 * light, 9)])]
    page = PageRef(0, "page", tally=Tally(coverage=coverage, light=coverage * light))
    refs = [AttemptRef(Attempt(str(number))) for number in range(attempts)]
    fields = {"pages": [page], "attempts": refs, "findings": findings, "diagnosed": Diagnosed(steps=[*diagnosed])}
    return Manifest("job", "/dump", **fields, format=2)


WARNING = Finding("stale_gradient", "warning", 0, 3, "fc.weight", None, "Not cleared", {"attempt": 0})


def test_a_warning_is_news():
    assert first_warning(manifest_of([WARNING], diagnosed=[(0, 3)])) == WARNING
    assert Bulletin.of(manifest_of([WARNING])) != Bulletin.of(manifest_of([]))


@pytest.mark.parametrize("how", [{"diagnosed": [(3, 9)]}, {"diagnosed": [(3, 9)], "light": True}, {"attempts": 2}])
def test_one_that_may_move_or_is_old_is_none(how):
    assert first_warning(manifest_of([WARNING], **how)) is None
