"""Taking what the diagnose stage concluded into a manifest."""

from collections.abc import Sequence
from dataclasses import replace

from dumpline.model.kinds import STALLS
from dumpline.model.verdict import Finding
from dumpline.results.manifest import AttemptRef, Conclusion, Manifest
from dumpline.results.notes import Diagnosis

MAX_WITHDRAWN = 4


def with_diagnoses(manifest: Manifest, notes: Sequence[Diagnosis]) -> Manifest:
    """With the newest of them, unless the manifest has a later one."""
    note = max(notes, key=lambda note: note.diagnosed.revision, default=None)
    if not note or note.diagnosed.revision <= manifest.diagnosed.revision:
        return manifest
    # A page may have gone into a volume since the job read it.
    places = {page.place for page in manifest.all_pages}
    new = {place: ref for place, ref in note.diagnosed.checkpoints.items() if place in places}
    checkpoints = manifest.diagnosed.checkpoints | new
    concluded = {ref.attempt.name: ref for ref in note.concluded}
    attempts = [_with_conclusion(ref, concluded.get(ref.attempt.name)) for ref in manifest.attempts]
    manifest = replace(manifest, diagnosed=replace(note.diagnosed, checkpoints=checkpoints), attempts=attempts)
    if note.conclusion is None:
        return replace(manifest, changed=manifest.revision + 1)
    manifest = replace(manifest, withdrawn=_withdrawn(manifest, note.conclusion.findings))
    return replace(manifest, **{name: getattr(note.conclusion, name) for name in Conclusion.__slots__})


def _withdrawn(manifest: Manifest, findings: list[Finding]) -> list[Finding]:
    standing = {(finding.kind, finding.rank, finding.step) for finding in findings}
    stalls = (finding for finding in (*manifest.withdrawn, *manifest.findings) if finding.kind in STALLS)
    gone = {
        place: finding for finding in stalls if (place := (finding.kind, finding.rank, finding.step)) not in standing
    }
    return list(gone.values())[-MAX_WITHDRAWN:]


def _with_conclusion(ref: AttemptRef, new: AttemptRef | None) -> AttemptRef:
    if new is None:
        return ref
    faults = ref.faults if ref.attempt.edition else new.faults  # an edition may have gained some since
    return replace(ref, conclusion=new.conclusion, concluded_from=new.concluded_from, faults=faults, unread=new.unread)
