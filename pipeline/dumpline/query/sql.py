"""SQL over the runs of a store. DuckDB pulls each table from the store as it scans, and nothing is copied first."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from dumpline.errors import BadArgument, DumplineError, MissingObject, RunNotFound
from dumpline.query.narrowing import Request
from dumpline.query.parallel import in_parallel, in_parallel_if_remote
from dumpline.query.tables import RUNS, SCHEMAS, Piece, pieces_of
from dumpline.query.verdicts import summary_of
from dumpline.results.holding import Held, hold
from dumpline.results.layout import Keys
from dumpline.results.retrying import Tries
from dumpline.results.snapshot import Snapshot, consistently
from dumpline.results.store import Store

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

T = TypeVar("T")
_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


def run_sql(
    store: Store, query: str, runs: Sequence[str] | None, attempt: int | None, take: Callable[["DuckDBPyRelation"], T]
) -> T:
    """`take` of the last statement's result. If a run drops an object that the query needs, all of it is done again."""
    try:
        import duckdb
    except ImportError:
        raise DumplineError("SQL needs DuckDB, which is Dumpline's sql extra. Run: pip install duckdb") from None
    if not query.strip():
        raise BadArgument("The query is empty.")
    for name in runs or ():
        keys = Keys(store.find(name).id)
        if attempt is not None:
            consistently(store.blobs, keys, lambda snapshot: snapshot.of_attempt(attempt))
    moving, tries = set[str](), Tries(store.blobs, "query runs that keep changing")
    while True:
        reading = _Reading(store, store.names() if runs is None else runs, attempt, moving)
        try:
            with (
                tempfile.TemporaryDirectory(prefix="dumpline-") as spill,
                contextlib.closing(reading),
                duckdb.connect(config={**_SETTINGS, "temp_directory": spill}) as connection,
            ):
                connection.execute("SET enable_progress_bar = false")  # it would draw on standard output
                for name, schema in (SCHEMAS | {"runs": RUNS}).items():
                    connection.register(name, _Table(schema, partial(reading.scan, name)))
                result = connection.sql(query)
                return take(connection.sql("SELECT NULL AS result LIMIT 0") if result is None else result)
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            if reading.failure is None:
                raise BadArgument(f"The query failed. {error}") from None
        except RuntimeError as error:
            if isinstance(error.__cause__, KeyboardInterrupt):
                raise error.__cause__ from None
            raise
        name, failure = reading.failure
        if not isinstance(failure, MissingObject | RunNotFound) or not reading.has_moved(name):
            raise failure
        moving.add(name)
        tries.failed()


class _Table(ds.InMemoryDataset):  # type: ignore[misc]
    """DuckDB asks a dataset for a scanner at each scan, and hands it the columns and the conditions that it can."""

    def __init__(self, schema: pa.Schema, scan: Callable[[Request], Iterator[pa.RecordBatch]]) -> None:
        super().__init__(schema.empty_table())
        self._scan = scan

    def scanner(self, columns: list[str] | None = None, filter: pc.Expression | None = None) -> object:
        request = Request(self.schema, columns, filter)
        # Arrow's own scanner would read ahead without a bound.
        return SimpleNamespace(to_reader=lambda: pa.RecordBatchReader.from_batches(request.schema, self._scan(request)))


class _Reading:
    """One try at a query. A run is opened when a scan first needs it, and every scan sees that revision."""

    def __init__(self, store: Store, names: Sequence[str], attempt: int | None, moving: set[str]) -> None:
        self._store, self._names, self._attempt, self._moving = store, names, attempt, moving
        self._snapshots: dict[str, Snapshot] = {}
        self._summaries: dict[str, pa.Table] = {}
        self._scans: list[Generator[pa.RecordBatch]] = []
        self._locks = {name: threading.Lock() for name in names}
        self.failure: tuple[str, BaseException] | None = None
        """The first, with its run. DuckDB passes on only its text."""

    def scan(self, table: str, request: Request) -> Iterator[pa.RecordBatch]:
        self._scans.append(scan := self._batches(table, request))
        return scan

    def close(self) -> None:
        """Ends the threads of scans that were not read to the end."""
        for scan in self._scans:
            scan.close()

    def has_moved(self, name: str) -> bool:
        entry, snapshot = self._store.lookup(name), self._snapshots.get(name)
        if entry is None:
            return name not in self._moving  # a run that was asked for by name fails the next try too
        return snapshot is not None and Snapshot(self._store.blobs, Keys(entry.id)).stored != snapshot.stored

    def _batches(self, table: str, request: Request) -> Generator[pa.RecordBatch]:
        def read(run: str, piece: Piece) -> pa.Table:
            return request.fit(run, piece.read())

        name = ""
        try:
            names = sorted(request.possible("run", self._names))
            for name in in_parallel_if_remote(self._store.blobs, partial(self._fetched, table), names):
                if table == "runs":
                    yield from request.fit(name, self._summary(name)).to_batches()
                    continue
                snapshot = self._open(name)
                if self._attempt and snapshot.attempt is None:
                    continue  # it has no such attempt
                pieces = pieces_of(snapshot, table, request, tiled=not isinstance(snapshot, Held))
                for rows in in_parallel(partial(read, name), pieces):
                    yield from rows.to_batches()
        except (Exception, KeyboardInterrupt) as error:
            self.failure = self.failure or (name, error)
            raise

    def _fetched(self, table: str, name: str) -> str:
        """Opens the run ahead of the scan, so that a server's answers for many runs are awaited together."""
        with contextlib.suppress(DumplineError):  # the scan meets it again, and knows its run
            if table == "runs":
                self._summary(name)
            else:
                self._open(name)
        return name

    def _summary(self, name: str) -> pa.Table:
        """The run's row of `runs`. It needs no snapshot, so a damaged run is listed with its error."""
        with self._locks[name]:
            if name not in self._summaries:
                entry = self._store.find(name)
                try:
                    rows = [asdict(summary_of(self._store, entry, self._attempt))]
                except BadArgument:  # it has no such attempt
                    rows = []
                self._summaries[name] = pa.Table.from_pylist(rows, RUNS).drop_columns("run")
            return self._summaries[name]

    def _open(self, name: str) -> Snapshot:
        """A run that is still changing replaces its tiles faster than a scan could read them, so segments serve it."""
        with self._locks[name]:
            if name not in self._snapshots:
                blobs, keys = self._store.blobs, Keys(self._store.find(name).id)
                snapshot = Snapshot(blobs, keys)
                changing = name in self._moving or not snapshot.manifest.finished or snapshot.manifest.waiting
                attempt = self._attempt if (self._attempt or 0) < len(snapshot.whole.attempts) else None
                self._snapshots[name] = hold(blobs, keys, attempt) if changing or attempt is not None else snapshot
            return self._snapshots[name]
