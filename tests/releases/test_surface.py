"""A program that follows a release's manual keeps working, or CHANGELOG.md gives the upgrade step."""

import re

from tests.releases.surface import RECORD, shown, surface
from tests.shell import ROOT

RELEASED, PRESENT = set(RECORD.read_text().splitlines()), surface()


def broken(present, changelog):
    """The released lines that have gone or changed, and whose names no upgrade step gives as code."""
    steps = re.search(r"^### Upgrading\n(.*?)(?=^##|\Z)", changelog, re.MULTILINE | re.DOTALL)[1]
    gone = RELEASED - present
    return sorted(gone - shown(gone, " ".join(re.findall(r"`(.*?)`", steps))))


def test_what_the_released_manual_shows_is_still_there_or_has_an_upgrade_step():
    assert broken(PRESENT, (ROOT / "CHANGELOG.md").read_text()) == []


def test_only_an_upgrade_step_excuses_a_name_that_has_gone():
    line = "command dumpline tensors --non-finite"
    changelog = "### Upgrading\n{}\n\n### New\n`--non-finite`"
    assert broken(RELEASED - {line}, changelog.format("Use --non-finite or `--other`")) == [line]
    assert broken(RELEASED - {line}, changelog.format("For `--non-finite`, write `--other`")) == []
