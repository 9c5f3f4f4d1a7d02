"""Taking what the diagnose stage concluded into a manifest."""

from collections.abc import Sequence
from dataclasses import replace

from dumpline.results.manifest import AttemptRef, Conclusion, Manifest
from dumpline.results.notes import Diagnosis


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
    return replace(manifest, **{name: getattr(note.conclusion, name) for name in Conclusion.__slots__})


def _with_conclusion(ref: AttemptRef, new: AttemptRef | None) -> AttemptRef:
    if new is None:
        return ref
    faults = ref.faults if ref.attempt.edition else new.faults  # an edition may have gained some since
    return replace(ref, conclusion=new.conclusion, concluded_from=new.concluded_from, faults=faults, unread=new.unread)
