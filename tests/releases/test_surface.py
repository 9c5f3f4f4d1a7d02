"""A program that follows a release's manual keeps working, or CHANGELOG.md gives the upgrade step."""

import re

from tests.releases.surface import RECORD, shown, surface
from tests.shell import ROOT

RELEASED = set(RECORD.read_text().splitlines())


def broken(present, changelog):
    """The released lines that have gone or changed, and whose names no upgrade step gives as code."""
    steps = re.search(r"^### Upgrading\n(.*?)(?=^##|\Z)", changelog, re.MULTILINE | re.DOTALL)[1]
    gone, code = RELEASED - present, " ".join(re.findall(r"`(.*?)`", steps))
    keys = {line for line in gone if line.startswith("evidence ")}
    return sorted(gone - shown(gone - keys, code) - {line for line in keys if names_key(code, line)})


def names_key(code, line):
    """Keys are common words, so a step has to write `evidence.KEY`. That covers all that the key holds, too."""
    key = line.split()[2].replace("[]", "")
    named = re.findall(r"\bevidence\.([\w.]+)", code.replace("[]", ""))
    return any(f"{key}.".startswith(f"{name}.") for name in named)


def test_what_the_released_manual_shows_is_still_there_or_has_an_upgrade_step():
    assert broken(surface(), (ROOT / "CHANGELOG.md").read_text()) == []


def test_only_an_upgrade_step_excuses_a_name_that_has_gone():
    line = "command dumpline tensors --non-finite"
    changelog = "### Upgrading\n{}\n\n### New\n`--non-finite`"
    assert broken(RELEASED - {line}, changelog.format("Use --non-finite or `--other`")) == [line]
    assert broken(RELEASED - {line}, changelog.format("For `--non-finite`, write `--other`")) == []


def test_an_evidence_key_that_has_gone_is_excused_only_by_its_path():
    line = "evidence non_finite spread.ranks"
    changelog = "### Upgrading\n{}"
    for step in ("Pass `ranks`", "For `evidence.spread.last_step`, read…", "For `evidence.spr`, read…"):
        assert broken(RELEASED - {line}, changelog.format(step)) == [line]
    for step in ("For `evidence.spread.ranks`, read…", "For `evidence.spread`, read…"):
        assert broken(RELEASED - {line}, changelog.format(step)) == []
