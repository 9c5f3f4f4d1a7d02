"""Which findings a run's `ignore` entries turn off, and what the verdict says of that."""

from collections import Counter
from collections.abc import Sequence

from dumpline.diagnosis.ranking import Found
from dumpline.model.phrases import counted
from dumpline.model.verdict import Finding
from dumpline.results.ignoring import IgnoreEntry

MAX_REASONS = 3
"""Of one kind, in the caveat."""


def without_ignored(found: Found, entries: Sequence[IgnoreEntry]) -> tuple[Found, list[Finding]]:
    """What is left to rank, and what is turned off. Taken out so early, a finding absorbs none and crowds none out."""
    candidates = [candidate for of_rule in found.values() for candidate in of_rule]
    turns_off = _Matches(entries, [candidate.finding for candidate in candidates]).turns_off
    kept = {rule: [one for one in of_rule if not turns_off(one.finding)] for rule, of_rule in found.items()}
    return kept, [one.finding for one in candidates if turns_off(one.finding) and not one.only_as_cause]


def split_ignored(findings: Sequence[Finding], entries: Sequence[IgnoreEntry]) -> tuple[list[Finding], list[Finding]]:
    """Those that stay, and those that are turned off."""
    turns_off = _Matches(entries, findings).turns_off
    return [finding for finding in findings if not turns_off(finding)], list(filter(turns_off, findings))


def ignored_caveat(ignored: Sequence[Finding], entries: Sequence[IgnoreEntry], noun: str = "finding") -> list[str]:
    if not ignored:
        return []
    matches, kinds = _Matches(entries, ignored), sorted({finding.kind for finding in ignored})
    counts = "; ".join(_of_kind([finding for finding in ignored if finding.kind == kind], matches) for kind in kinds)
    text = f"The run's ignore list turned off {counted(len(ignored), noun)}: {counts}."
    if unlisted := sum(_unlisted(finding) for finding in ignored if finding.kind not in matches.whole_kinds):
        text += f" That takes {counted(unlisted, 'unlisted weight')} to fit the same patterns as those that are listed."
    return [f"{text} To turn all on again, give dumpline check a file with `ignore: []`."]


def kept_caveats(told: Sequence[Finding], entries: Sequence[IgnoreEntry]) -> list[str]:
    """One for each finding that is told although an entry fits its own node."""
    matches = _Matches(entries, told)
    return [
        f"The {finding.kind} finding at {finding.node} is not turned off: {why}."
        for finding in told
        if matches.globs(finding, finding.node) and (why := matches.why_it_stays(finding))
    ]


class _Matches:
    """The entries held against the names in some findings, with each glob compiled once."""

    def __init__(self, entries: Sequence[IgnoreEntry], findings: Sequence[Finding]) -> None:
        self._entries = entries
        self.whole_kinds = {entry.kind for entry in entries if not entry.nodes}
        self._globs: dict[tuple[str, str], set[str]] = {}
        for kind in {entry.kind for entry in entries} - self.whole_kinds:
            names = {name for finding in findings if finding.kind == kind for name in _names(finding)}
            globs = {glob for entry in entries if entry.kind == kind for glob in entry.nodes}
            for name, glob in _fitting(list(names), globs) if names else ():
                self._globs.setdefault((kind, name), set()).add(glob)

    def globs(self, finding: Finding, name: str) -> set[str]:
        """Those of the finding's kind that the name fits."""
        return self._globs.get((finding.kind, name), set())

    def turns_off(self, finding: Finding) -> bool:
        if finding.kind in self.whole_kinds:
            return True
        return bool(self.globs(finding, finding.node)) and not self.why_it_stays(finding)

    def why_it_stays(self, finding: Finding) -> str:
        """Empty if the globs cover its weights."""
        globs = {name: self.globs(finding, name) for name in _weights(finding)}
        if others := [name for name in globs if not globs[name]]:
            return f"it also lists {others[0]}, which no pattern for that kind fits"
        # A list follows the model's order, so its names can all lie in one part while the rest lie elsewhere.
        if _unlisted(finding) and not all(any(glob[0] == "*" for glob in fitting) for fitting in globs.values()):
            more = counted(_unlisted(finding), "more weight")
            return f"it has {more} than it lists, and only patterns that begin with * are taken to fit those"
        return ""

    def reasons(self, ignored: Sequence[Finding]) -> list[str]:
        """Those of the entries that turned these findings off, which are of one kind."""
        used = {glob for finding in ignored for name in _names(finding) for glob in self.globs(finding, name)}
        entries = (entry for entry in self._entries if entry.kind == ignored[0].kind and entry.reason)
        return list(dict.fromkeys(one.reason for one in entries if not one.nodes or used.intersection(one.nodes)))


def _of_kind(ignored: Sequence[Finding], matches: _Matches) -> str:
    severities = sorted(Counter(finding.severity for finding in ignored).items())
    counts = " and ".join(counted(count, severity) for severity, count in severities)
    reasons = "".join(f" ({reason})" for reason in matches.reasons(ignored)[:MAX_REASONS])
    return f"{counts} of the kind {ignored[0].kind}{reasons}"


def _weights(finding: Finding) -> list[str]:
    return list(finding.evidence.get("weights") or ())


def _names(finding: Finding) -> list[str]:
    return [finding.node, *_weights(finding)]


def _unlisted(finding: Finding) -> int:
    listed = len(_weights(finding))
    return max(0, int(finding.evidence.get("spread", {}).get("weights") or 0) - listed) if listed else 0


def _fitting(names: list[str], globs: set[str]) -> list[tuple[str, str]]:
    import pyarrow as pa
    import pyarrow.compute as pc  # slow to import, and most runs ignore nothing

    from dumpline.watchpoints.patterns import of_glob

    column = pa.array(names)
    fitting = ((glob, column.filter(pc.match_substring_regex(column, of_glob(glob)))) for glob in globs)
    return [(name, glob) for glob, fits in fitting for name in fits.to_pylist()]
