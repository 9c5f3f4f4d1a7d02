from tests.releases.surface import RECORD, surface

RECORDED, PRESENT = set(RECORD.read_text().splitlines()), surface()


def test_nothing_that_was_public_has_gone_or_changed():
    assert sorted(RECORDED - PRESENT) == []


def test_nothing_became_public_by_accident():
    assert sorted(PRESENT - RECORDED) == [], "If these are meant: python -m tests.releases.surface"
