"""A stored run, and the questions that it answers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from dumpline.api.stores import Location, open_for_writing, open_store
from dumpline.errors import BadArgument, DumplineError
from dumpline.housekeeping.deleting import delete_run
from dumpline.model.tags import values_of
from dumpline.model.verdict import Verdict
from dumpline.query.verdicts import RunSummary, list_runs, verdict_of
from dumpline.results.layout import Keys
from dumpline.results.records import RunEntry
from dumpline.results.snapshot import Snapshot, consistently
from dumpline.results.store import Store

# The table queries are imported when first asked: pyarrow is slow to load, and a verdict doesn't need it.
if TYPE_CHECKING:
    import pyarrow as pa

    from dumpline.compat.mindinsight import GraphHandler
    from dumpline.graph.view import GraphView
    from dumpline.housekeeping.pruning import Pruning
    from dumpline.query.hits import WatchpointSummary
    from dumpline.query.nodes import NodeReport
    from dumpline.query.passes import Passes
    from dumpline.query.values import Value
    from dumpline.replay.answer import Replay
    from dumpline.results.ignoring import IgnoreEntry

T = TypeVar("T")


class Run:
    """Comes from `analyze` or `open_run`. Each question is answered from the store as it then stands."""

    def __init__(self, store: Store, entry: RunEntry, attempt: int | None = None) -> None:
        self._store, self._entry, self._attempt = store, entry, attempt

    def __repr__(self) -> str:
        narrowed = "" if self._attempt is None else f", attempt {self._attempt}"
        try:
            status = self.verdict.status_text
        except (DumplineError, OSError):
            status = "cannot be read"
        return f"<Run {self.name!r}{narrowed} ({status}) in {self._store.blobs.url}>"

    def _repr_html_(self) -> str:
        return self._html(whole_page=False)

    @property
    def name(self) -> str:
        return self._entry.name

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self._store, self._entry, self._attempt)

    @property
    def tags(self) -> dict[str, str]:
        """By key. They belong to the whole run."""
        return self._read(lambda snapshot: values_of(snapshot.manifest.tags))

    def attempt(self, number: int | None) -> "Run":
        """The steps of one start of the job, abandoned or not, and its verdict as that start left it.

        Attempts count from 0. With None it shows its history: the latest attempt, after the steps that it resumed.
        """
        return self if number is None else Run(self._store, self._entry, number)

    def tensors(
        self,
        *,
        step: int | None = None,
        rank: int | None = None,
        match: str | None = None,
        non_finite: bool = False,
        sort: str | None = None,
        offset: int = 0,
        limit: int | None = None,
        attempt: int | None = None,
    ) -> "pa.Table":
        """Statistics rows by step, rank and execution order.

        `match` is any part of the node's name, in any letter case, with `*` and `?` as wildcards. `non_finite` keeps
        the tensors that hold NaN or Inf. `sort` is a column, then `:asc` or `:desc` if needed; statistics sort largest
        first.
        """
        from dumpline.query.tensors import Filter, select_tensors

        wanted = Filter(step, rank, match, non_finite)
        return self.attempt(attempt)._read(lambda snapshot: select_tensors(snapshot, wanted, sort, limit, offset))

    def history(
        self,
        node: str | Sequence[str],
        *,
        rank: int | None = None,
        scope: bool = False,
        rollup: bool = False,
        points: int | None = None,
        attempt: int | None = None,
    ) -> "pa.Table":
        """The rows of one node or several, each named in full or by any part that fits no other. Raises NodeNotFound.

        `loss` means the run's loss, unless a node has that name.
        With `scope`, a name stands for all below it. `rollup` gives one row for all ranks of a step. `points` is the
        most rows for a tensor on a rank; spikes and non-finite steps are kept.
        """
        from dumpline.query.history import history_of

        return self.attempt(attempt)._read(lambda snapshot: history_of(snapshot, node, rank, scope, rollup, points))

    def curves(self, *, rank: int | None = None, points: int | None = None, attempt: int | None = None) -> "pa.Table":
        """The loss, the gradient norm before clipping, the learning rate and the times of each rank's step.

        With `points`, a row is of all ranks, and there are at most that many; spikes and non-finite steps are kept.
        """
        from dumpline.query.curves import curves_of, thinned_curves

        if points is None:
            return self.attempt(attempt)._read(lambda snapshot: curves_of(snapshot, rank))
        if rank is not None:
            raise BadArgument("A curve that is thinned to points is of all ranks, so it takes no rank.")
        return self.attempt(attempt)._read(lambda snapshot: thinned_curves(snapshot, points))

    def hits(
        self,
        *,
        watchpoint: str | None = None,
        match: str | None = None,
        rank: int | None = None,
        step: int | None = None,
        group: bool = False,
        unchecked: bool = False,
        offset: int = 0,
        limit: int | None = None,
        attempt: int | None = None,
    ) -> "pa.Table":
        """Watchpoint hits by step, rank and execution order. `match` is as for `tensors`.

        `group` gives a repeated hit once, with its `last_step`, `count` and `step_count`. `unchecked` gives, in place
        of hits, the tensors that could not be checked, with the reason.
        """
        from dumpline.query.hits import Wanted, select_hits

        wanted = Wanted(watchpoint, match, rank, step, unchecked)
        return self.attempt(attempt)._read(lambda snapshot: select_hits(snapshot, wanted, group, offset, limit))

    def watchpoints(self) -> "list[WatchpointSummary]":
        """By name."""
        from dumpline.query.hits import list_watchpoints

        return self._read(list_watchpoints)

    def ignore_list(self) -> "list[IgnoreEntry]":
        """The entries that turn findings off, in the order of their file."""
        from dumpline.query.hits import list_ignore_entries

        return self._read(list_ignore_entries)

    def value(
        self,
        tensor: "str | Value",
        *,
        step: int,
        rank: int | None = None,
        occurrence: int | None = None,
        attempt: int | None = None,
    ) -> "Value":
        """A tensor whose elements can be read, compared and saved. Raises NodeNotFound and ValuesUnavailable.

        `tensor` is a node's name, then `:SLOT` or `:input:SLOT` if needed. Given a Value, it finds the same tensor.
        """
        from dumpline.query.value_lookup import value_of

        return self.attempt(attempt)._read(lambda snapshot: value_of(snapshot, tensor, step, rank, occurrence))

    def replay(self, *, output: Location | None = None, attempt: int | None = None) -> "Replay":
        """Runs the first non-finite fault's call again, in its own type and in float64. Raises CannotReplay.

        `output` names a new `.py` file for a script that needs only PyTorch. Its tensors go beside it, in a `.pt` file.
        """
        from dumpline.replay.files import free_files
        from dumpline.replay.lookup import fault_of
        from dumpline.replay.replaying import replay_finding

        files, run = None if output is None else free_files(output), self.attempt(attempt)
        finding = fault_of(run.verdict)
        return run._read(lambda snapshot: replay_finding(snapshot, finding, files))

    def graph(self, *, rank: int | None = None) -> "GraphView":
        """A rank's graphs; by default, the lowest rank's. Raises NodeNotFound if the dump has none."""
        from dumpline.query.graphs import graph_of

        return self._read(lambda snapshot: graph_of(snapshot, rank))

    def node(
        self,
        node: str,
        *,
        rank: int | None = None,
        step: int | None = None,
        stage: str | None = None,
        attempt: int | None = None,
    ) -> "NodeReport":
        """A node with its own statistics and those of its inputs and consumers. Raises NodeNotFound.

        By default they are those at the rank and step of a finding on the node, else at the first that has any.
        """
        from dumpline.query.nodes import node_report

        return self.attempt(attempt)._read(lambda snapshot: node_report(snapshot, node, rank, step, stage))

    def passes(self, *, rank: int | None = None) -> "Passes":
        """The compiler stages that `save_graphs` wrote. Raises NodeNotFound if the run has none."""
        from dumpline.query.graphs import passes_of

        return self._read(lambda snapshot: passes_of(snapshot, rank))

    def graph_handler(self, *, rank: int | None = None) -> "GraphHandler":
        """A rank's graphs behind MindInsight's interface. Raises NodeNotFound if the dump has none."""
        from dumpline.compat.mindinsight.stored import handler_of
        from dumpline.query.graphs import graphs_of

        return handler_of(self._read(lambda snapshot: graphs_of(snapshot, rank)))

    def report(self) -> str:
        """One page of HTML, under 2 MB, with the verdict, a heat map and key histories. It needs no network."""
        return self._html(whole_page=True)

    def export(self, file: "Location | BinaryIO", *, table: str = "tensors", format: str | None = None) -> int:
        """Writes `tensors`, `steps`, `hits`, `findings` or `nodes` to a path or a binary file. Returns the row count.

        `format` is `parquet`, `csv` or `jsonl`; by default the path's ending, else `csv`. With `tensorboard` it writes
        curves, norms, histograms and findings into the folder `file`, and returns the number of values.
        """
        if format and format.strip().lower() == "tensorboard":
            if table != "tensors":
                raise BadArgument("An export for TensorBoard has the whole run, so it takes no table.")
            from dumpline.query.tensorboard import export_events

            return export_events(self._store.blobs, Keys(self._entry.id), file, self._attempt)
        from dumpline.query.export import export_table

        return export_table(self._store.blobs, Keys(self._entry.id), table, format, file, self._attempt)

    def prune(self, *, keep: int = 2, dry_run: bool = False) -> "Pruning":
        """Drops its uploaded tensors, but for a finding's step and `keep` dumped steps on each side of it."""
        from dumpline.housekeeping.pruning import prune_run

        self._require_whole("pruned")
        return prune_run(self._store.blobs, Keys(self._entry.id), self.name, keep, dry_run)

    def copy(self, to: Location) -> "Run":
        """Copies it to another store, where it appears once it is whole, and returns the copy."""
        from dumpline.housekeeping.copying import copy_run

        self._require_whole("copied")
        if not to:
            raise BadArgument("Name the store to copy to.")
        target = open_for_writing(to)
        copy_run(self._store, self._entry, target)
        return Run(target, self._entry)

    def delete(self) -> None:
        """Removes the run from its store. The dump itself is not touched."""
        self._require_whole("deleted")
        delete_run(self._store, self._entry)

    def _require_whole(self, done: str) -> None:
        if self._attempt is not None:
            raise BadArgument(f"Only a whole run can be {done}, and this is attempt {self._attempt} of {self.name!r}.")

    def _html(self, *, whole_page: bool) -> str:
        from dumpline.report.page import render

        return self._read(lambda snapshot: render(snapshot, self.verdict, whole_page=whole_page))

    def _read(self, read: Callable[[Snapshot], T]) -> T:
        return consistently(
            self._store.blobs, Keys(self._entry.id), lambda whole: read(whole.of_attempt(self._attempt))
        )


def open_run(name: str, *, store: Location | None = None) -> Run:
    """Raises RunNotFound. `store` is a folder or a URL; by default `DUMPLINE_STORE`, else `.dumpline`."""
    opened = open_store(store)
    return Run(opened, opened.find(name))


def runs(*, store: Location | None = None) -> list[RunSummary]:
    """The store's runs, by name."""
    return list_runs(open_store(store))
