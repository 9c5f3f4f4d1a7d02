"""The local pool's ledger: a disposable SQLite file that its processes share."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence

from dumpline.errors import Unavailable
from dumpline.ledger.contract import COALESCE_SECONDS, LEASE_LOST, Claim, DeadLetter, Progress, storable
from dumpline.model.codec import decode, encode
from dumpline.model.jobs import Job

# `due` is when a running job's lease ends, when a delayed job is ready, or since when a ready one has been.
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS jobs (
    run TEXT, id TEXT, body BLOB, serial INT, state TEXT, due REAL,
    attempts INT DEFAULT 0, again INT DEFAULT 0, cause TEXT DEFAULT '', token TEXT, worker TEXT,
    UNIQUE (run, id));
CREATE INDEX IF NOT EXISTS by_state ON jobs (state, run, serial);
CREATE TABLE IF NOT EXISTS waits (run TEXT, job TEXT, blocker TEXT, PRIMARY KEY (run, job, blocker));
CREATE INDEX IF NOT EXISTS by_blocker ON waits (run, blocker);
CREATE TABLE IF NOT EXISTS runs (
    run TEXT PRIMARY KEY, turn INT DEFAULT 0, open INT DEFAULT 0, done INT DEFAULT 0);
"""
_TAKE_BACK = "UPDATE jobs SET state = 'ready', token = NULL, due = 0, cause = ? WHERE state = 'running' AND"


class SqliteLedger:
    def __init__(self, path: str) -> None:
        self._path, self._lock = path, threading.Lock()
        with self._failures():
            self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
            self._db.executescript(_SCHEMA)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def add(self, jobs: Sequence[Job]) -> None:
        with self._transaction():
            self._add(jobs)

    def claim(self, worker: str, lease: float) -> Claim | None:
        with self._transaction() as db:
            now = time.time()
            db.execute("UPDATE jobs SET state = 'ready' WHERE state = 'delayed' AND due <= ?", (now,))
            db.execute(f"{_TAKE_BACK} due <= ?", (LEASE_LOST, now))
            first = (
                "SELECT rowid, due FROM jobs WHERE state = 'ready' AND run = ? AND serial = ? ORDER BY rowid LIMIT 1"
            )
            for (run,) in db.execute("SELECT run FROM runs WHERE open ORDER BY turn, rowid").fetchall():
                plain, serial = (db.execute(first, (run, each)).fetchone() for each in (0, 1))
                if chosen := serial if serial and (not plain or serial[1] <= now - COALESCE_SECONDS) else plain:
                    token = os.urandom(8).hex()
                    db.execute("UPDATE runs SET turn = (SELECT max(turn) + 1 FROM runs) WHERE run = ?", (run,))
                    db.execute(
                        "UPDATE jobs SET state = 'running', due = ?, token = ?, worker = ?, again = 0, "
                        "attempts = attempts + 1 WHERE rowid = ?",
                        (now + lease, token, worker, chosen[0]),
                    )
                    row = db.execute("SELECT body, attempts, cause FROM jobs WHERE rowid = ?", chosen[:1]).fetchone()
                    return Claim(decode(Job, row[0]), token, *row[1:])
        return None

    def heartbeat(self, claim: Claim, lease: float) -> bool:
        with self._transaction():
            return self._change(claim, "due = ?", time.time() + lease)

    def finish(self, claim: Claim, following: Sequence[Job]) -> None:
        self._end(claim, None, following)

    def bury(self, claim: Claim, cause: str, following: Sequence[Job]) -> None:
        self._end(claim, storable(cause), following)

    def release(self, claim: Claim, cause: str, delay: float, *, counts: bool) -> None:
        with self._transaction():
            changes = "state = 'delayed', token = NULL, due = ?, cause = ?, attempts = attempts - ?"
            self._change(claim, changes, time.time() + delay, storable(cause), not counts)

    def expire(self, worker: str, cause: str = LEASE_LOST) -> None:
        with self._transaction() as db:
            db.execute(f"{_TAKE_BACK} worker = ?", (storable(cause), worker))

    def progress(self) -> dict[str, Progress]:
        count = "(SELECT count(*) FROM jobs WHERE state = '{}' AND jobs.run = runs.run)".format
        with self._lock, self._failures():
            rows = self._db.execute(f"SELECT run, open, {count('running')}, done, {count('dead')} FROM runs").fetchall()
        return {run: Progress(opened - running, running, done, dead) for run, opened, running, done, dead in rows}

    def progress_of(self, run: str) -> Progress:
        return self.progress().get(run, Progress())

    def job_ids(self, run: str) -> set[str]:
        with self._lock, self._failures():
            return {job for (job,) in self._db.execute("SELECT id FROM jobs WHERE run = ?", (run,))}

    def dead_letters(self, run: str) -> list[DeadLetter]:
        with self._transaction() as db:
            rows = db.execute("SELECT body, cause FROM jobs WHERE state = 'dead' AND run = ? ORDER BY id", (run,))
            return [DeadLetter(decode(Job, body), cause) for body, cause in rows]

    def forget(self, run: str) -> None:
        with self._transaction() as db:
            for table in ("jobs", "waits", "runs"):
                db.execute(f"DELETE FROM {table} WHERE run = ?", (run,))

    def _add(self, jobs: Sequence[Job]) -> None:
        db = self._db
        for job in jobs:
            key = (job.run, job.id)
            db.execute("DELETE FROM jobs WHERE run = ? AND id = ? AND state = 'dead'", key)
            if db.execute("UPDATE jobs SET again = serial WHERE run = ? AND id = ?", key).rowcount:
                continue
            wait = (
                "INSERT OR IGNORE INTO waits SELECT run, ?, id FROM jobs WHERE run = ? AND id = ? AND state != 'dead'"
            )
            blockers = sum(db.execute(wait, (job.id, job.run, each)).rowcount for each in job.after)
            db.execute(
                "INSERT INTO jobs (run, id, body, serial, state, due) VALUES (?, ?, ?, ?, ?, ?)",
                (*key, encode(job), job.serial, "blocked" if blockers else "ready", time.time()),
            )
            db.execute(
                "INSERT INTO runs (run, open) VALUES (?, 1) ON CONFLICT (run) DO UPDATE SET open = open + 1", key[:1]
            )

    def _end(self, claim: Claim, cause: str | None, following: Sequence[Job]) -> None:
        key = (claim.job.run, claim.job.id)
        with self._transaction() as db:
            if not self._change(claim, "state = 'dead', token = NULL, cause = ?", cause):
                return
            (again,) = db.execute("SELECT again FROM jobs WHERE run = ? AND id = ?", key).fetchone()
            if cause is None:
                db.execute("DELETE FROM jobs WHERE run = ? AND id = ?", key)
            db.execute("UPDATE runs SET open = open - 1, done = done + ? WHERE run = ?", (cause is None, key[0]))
            freed = db.execute("SELECT run, job FROM waits WHERE run = ? AND blocker = ?", key).fetchall()
            db.execute("DELETE FROM waits WHERE run = ? AND blocker = ?", key)
            db.executemany(
                "UPDATE jobs SET state = 'ready' WHERE run = ? AND id = ? "
                "AND NOT EXISTS (SELECT 1 FROM waits WHERE waits.run = jobs.run AND job = jobs.id)",
                freed,
            )
            self._add([*following, *[claim.job] * again])

    def _change(self, claim: Claim, changes: str, *values: object) -> bool:
        held = (claim.job.run, claim.job.id, claim.token)
        statement = f"UPDATE jobs SET {changes} WHERE run = ? AND id = ? AND token = ?"
        return self._db.execute(statement, (*values, *held)).rowcount > 0

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._failures(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise Unavailable(f"The list of jobs at {self._path} cannot be used: {error}") from error
