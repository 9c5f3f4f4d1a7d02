"""Giving a link job's checks their results."""

import contextlib
import itertools
from collections import Counter
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from dumpline.errors import StoreError
from dumpline.model.jobs import Job
from dumpline.model.verdict import Problem
from dumpline.query.objects import read_rows
from dumpline.results import documents
from dumpline.results.checks import Check, Checked, Counts, Linked, Memory
from dumpline.results.hits import encode_hits
from dumpline.results.records import RankStep
from dumpline.results.snapshot import Snapshot
from dumpline.stages import rereading
from dumpline.stages.context import Context
from dumpline.submit.jobs import checks_of
from dumpline.watchpoints.checking import COLUMNS, check_ranks, check_tensors
from dumpline.watchpoints.folding import History, check_history
from dumpline.watchpoints.hits import Results, merged
from dumpline.watchpoints.linking import check_change
from dumpline.watchpoints.rows import Rows
from dumpline.watchpoints.storing import from_stored

HISTORY_STEPS = 256
"""The most steps that one job folds."""


class Checker:
    def __init__(self, context: Context, snapshot: Snapshot, job: Job) -> None:
        self._context, self._snapshot, self._job = context, snapshot, job
        members = [each for each in snapshot.catalog.watchpoints.values() if each.group == job.digest]
        self._reach, self._watchpoints = members[0].reach, _decoded(tuple(members))

    def run(self, checks: list[Check]) -> Linked:
        if self._reach == "history":
            return self._history(checks[0].step)
        return Linked([self._ranks(each) if self._reach == "ranks" else self._step(each) for each in checks])

    def _step(self, check: Check) -> Check:
        entry, raw = self._snapshot.entry(check.step, check.rank), self._reach == "values"
        table = self._table(entry, raw)
        records = [each.overflows for each in entry.summaries if each.overflows is not None]
        overflowed = {(entry.rank, entry.step): set().union(*records)} if records else None
        with contextlib.ExitStack() as stack:
            now = before = stack.enter_context(self._rereader(entry, table))
            results = [check_tensors(self._watchpoints, table, now.read, overflowed)]
            if changes := [each for each in self._watchpoints if each.need == "change"]:
                previous = None
                if check.previous is not None:
                    earlier = self._snapshot.entry(check.previous, check.rank)
                    previous = self._table(earlier, raw)
                    before = stack.enter_context(self._rereader(earlier, previous))
                results.append(check_change(changes, table, previous, now.read, before.read))
            lost, snapshot = now.lost or before.lost, self._snapshot
            if lost and check not in checks_of(Snapshot(snapshot.blobs, snapshot.keys), self._job):
                return check  # another try at this job gave its result, and the files may since have been pruned
            return self._stored(check, merged(results), lost)

    def _ranks(self, check: Check) -> Check:
        def selected(table: pa.Table) -> pa.Table:
            rows = Rows(table)
            return table.filter(np.logical_or.reduce([each.selection.mask(rows) for each in self._watchpoints]))

        tables = [selected(self._table(entry)) for entry in self._snapshot.ranks_at(check.step)]
        return self._stored(check, check_ranks(self._watchpoints, pa.concat_tables(tables)))

    def _history(self, first_open: int) -> Linked:
        """Carries on from the memory, unless a step up to it has changed. Then it begins at the rank's first step."""
        snapshot, place = self._snapshot, (self._job.digest, self._job.rank)
        owner = (*place, self._job.attempt)
        held = next((each for each in snapshot.catalog.memories if each.owner == owner), None)
        state, start = History(), 0
        if held and held.step < first_open:
            at = next((each for each in snapshot.checks(held.step) if each.place == place), None)
            if at and (at.step, at.digest) == (held.step, held.digest):
                with contextlib.suppress(StoreError):
                    kept = documents.read(snapshot.blobs, held.key, History)
                    # Another release may give the same watchpoint another digest.
                    if all(each.digest in kept.tracks for each in self._watchpoints):
                        state, start = kept, held.step + 1
        checks = list(itertools.islice((each for each in snapshot.checks(start) if each.place == place), HISTORY_STEPS))
        done = []
        for check in checks:
            entry = snapshot.entry(check.step, check.rank)
            results = check_history(self._watchpoints, self._table(entry), state)
            done += [self._stored(check, results)] if check.is_open and entry.attempt == self._job.attempt else []
        memory = Memory(*place, checks[-1].step, checks[-1].digest, snapshot.keys.new_index("memory"), owner[2])
        documents.write(snapshot.blobs, memory.key, state)
        return Linked(done, memory, held.key if held else "")

    def _rereader(self, entry: RankStep, table: pa.Table) -> contextlib.closing[rereading.Rereader]:
        return contextlib.closing(rereading.Rereader(self._context, self._job.run, entry, table))

    def _table(self, entry: RankStep, raw: bool = False) -> pa.Table:
        return read_rows(self._snapshot.blobs, self._snapshot.keys, entry, [*COLUMNS, *rereading.COLUMNS * raw])

    def _stored(self, check: Check, results: Results, lost: Problem | None = None) -> Check:
        hits, unchecked, reasons = Counter(results.hits["watchpoint"].to_pylist()), Counter[str](), Counter[str]()
        names, codes = (results.unchecked[name].to_pylist() for name in ("watchpoint", "code"))
        for (name, code), count in Counter(zip(names, codes, strict=True)).items():
            unchecked[name] += count
            reasons[name] |= code
        selected = {name: count for name, count in results.selected.items() if count}
        counts = {name: Counts(count, hits[name], unchecked[name], reasons[name]) for name, count in selected.items()}
        checked = Checked(counts, (lost.path, lost.reason) if lost else None)
        if checked.has_rows:
            self._snapshot.blobs.put(self._snapshot.keys.hits(check), encode_hits(results.hits, results.unchecked))
        return replace(check, result=checked)


_decoded = lru_cache(maxsize=16)(from_stored)
