"""The diagnose stage: run the rules over the pages that have changed, and leave their conclusions for a commit."""

from dataclasses import replace

from dumpline.diagnosis import restarts
from dumpline.diagnosis.runner import rules_digest
from dumpline.errors import MissingObject
from dumpline.model.codec import digest, encode
from dumpline.model.jobs import Job
from dumpline.model.spans import united
from dumpline.results import documents, inbox
from dumpline.results.layout import Keys
from dumpline.results.manifest import AttemptRef, Conclusion, Diagnosed, Manifest
from dumpline.results.notes import Diagnosis, Outcome
from dumpline.results.snapshot import Snapshot, consistently, read_page
from dumpline.stages.conclusions import Concluder
from dumpline.stages.context import Context
from dumpline.stages.replay import Replay
from dumpline.submit.jobs import MAX_STEP_JOBS, merge_job


def diagnose(context: Context, job: Job) -> list[Job]:
    merges = consistently(context.store.blobs, Keys(job.run), _diagnose)
    return [Job(job.run, "commit"), *merges]


def needs_diagnosis(manifest: Manifest) -> bool:
    return manifest.is_undiagnosed or manifest.diagnosed.rules != rules_digest()


def _diagnose(snapshot: Snapshot) -> list[Job]:
    """Returns the merge jobs. They wait for this, so that a step's fault is known before its rows are outdated."""
    blobs, keys, manifest = snapshot.blobs, snapshot.keys, snapshot.manifest
    if needs_diagnosis(manifest):
        diagnoser = _Diagnoser(snapshot)
        try:
            note = diagnoser.note()
        except MissingObject:
            blobs.delete(diagnoser.written)
            raise
        inbox.post(blobs, keys, Outcome(diagnosis=note))
        if note.conclusion is None:
            return []
    merges = (
        merge_job(keys.run, page.attempt, *version) for page in manifest.all_pages for version in page.tally.to_merge
    )
    return list(merges)[:MAX_STEP_JOBS]


class _Diagnoser:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._manifest = snapshot, snapshot.manifest
        for page in self._manifest.pages[-1:]:  # the next commit of a live run replaces it, so it is read first
            read_page(snapshot.blobs, page.key)
        self.written: list[str] = []
        self._concluder, self._replay = Concluder(snapshot), Replay(snapshot, self._write)
        self._concluded: list[AttemptRef] = []

    def note(self) -> Diagnosis:
        conclusion = self._conclusion()
        manifest, is_whole = self._manifest, conclusion is not None
        measured = united(span for page in manifest.pages for span in page.tally.reached[1])
        steps = measured if is_whole else manifest.diagnosed.steps
        diagnosed = Diagnosed(
            manifest.revision, rules_digest(), self._replay.made, is_whole, steps, self._replay.frontier
        )
        return Diagnosis(diagnosed, self.written, self._concluded, conclusion)

    def _conclusion(self) -> Conclusion | None:
        """None if pages are left for another job."""
        refs = list(self._manifest.attempts)
        for number in range(len(refs) - 1):
            if not (ref := self._earlier(number)):
                return None
            refs[number] = ref
        if (checkpoint := self._replay.after(self._manifest.pages)) is None:
            return None
        said = self._concluder.conclusion(max(0, len(refs) - 1), checkpoint)
        said = restarts.with_abandoned_faults(said, refs, self._snapshot.catalog.ignore.entries)
        return replace(said, caveats=said.caveats + restarts.caveats_of(refs))

    def _earlier(self, number: int) -> AttemptRef | None:
        """An earlier attempt, with what it ended on."""
        refs, pages, catalog = self._manifest.attempts, self._concluder.pages(number), self._snapshot.catalog
        ref, attempts = refs[number], [ref.attempt for ref in refs]
        read = attempts, [earlier.roster for earlier in refs[: number + 1]], catalog.graphs, catalog.active
        own = [page.tally for page in pages if page.tally.queued], ref.faults if ref.attempt.edition else None
        others = digest(rules_digest(), encode((*read, *own, catalog.ignore.entries)))
        if digest(others, str(self._replay.inputs(pages))) == ref.concluded_from:
            return ref
        if (checkpoint := self._replay.after(pages)) is None:
            return None
        inputs = digest(others, str(self._replay.inputs(pages)))
        said = self._concluder.conclusion(number, checkpoint)
        faults = [finding for finding in said.findings if finding.severity == "fault"] + said.ignored_faults
        unread = self._concluder.unread(number, checkpoint)
        ref = replace(
            ref, conclusion=self._write("conclusion", said), concluded_from=inputs, faults=faults, unread=unread
        )
        self._concluded.append(replace(ref, abandoned=[]))
        return ref

    def _write(self, kind: str, record: object) -> str:
        self.written.append(self._snapshot.keys.new_index(kind))
        documents.write(self._snapshot.blobs, self.written[-1], record)
        return self.written[-1]
