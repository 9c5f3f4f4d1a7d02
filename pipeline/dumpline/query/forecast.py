"""What a dump config would write, judged by the tensors of an earlier run."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dumpline.config.choice import Choice
from dumpline.config.dump import COMMON, DumpConfig
from dumpline.config.iterations import count_steps
from dumpline.config.kernels import Kernels, cleaned, is_full_name
from dumpline.config.review import Remark, entry_fault
from dumpline.errors import BadArgument
from dumpline.formats.mindspore.entries import FILE_NAME, PARAMETER
from dumpline.formats.mindspore.plan import running_name
from dumpline.kernel.dtypes import ITEMSIZE
from dumpline.query.objects import read_flows, read_rows
from dumpline.results.records import RankStep
from dumpline.results.snapshot import Snapshot

NPY_HEADER_BYTES = 128
ROW_BYTES, STATISTIC_BYTES = 60, 9
"""Roughly what a row of `statistic.csv` takes beside its operator's name, and what each statistic in it does."""
MAX_SAMPLES = 32

_COLUMNS = ("node", "op_type", "side", "dtype", "shape", "path")
_KERNELS = f"{COMMON}.kernels"


@dataclass(slots=True)
class Chosen:
    """An operator or a parameter, and what one step writes for it."""

    node: str
    op_type: str
    tensors: int = 0
    bytes: int = 0


@dataclass(frozen=True, slots=True)
class Forecast:
    """For one rank. Where the run's steps differ, it is of the step that would write the most."""

    rank: int
    step: int
    operators: list[Chosen]
    """The largest first."""
    of_operators: int
    tensors_per_step: int
    bytes_per_step: int
    steps: int | None
    """How many the config selects, or None for all."""
    ranks: int


def forecast(snapshot: Snapshot, config: DumpConfig) -> tuple[Forecast, list[Remark]]:
    entries = [each for each in snapshot.rank_steps() if any(summary.rows for summary in each.summaries)]
    if not entries:
        raise BadArgument("The run has no tensors to predict from.")
    ranks = sorted({each.rank for each in entries})
    choice = Choice(config)
    dumping = list(filter(choice.selects_rank, ranks))
    samples = _samples([each for each in entries if each.rank == (dumping or ranks)[0]])
    steps = [(each, read_rows(snapshot.blobs, snapshot.keys, each, _COLUMNS).to_pylist()) for each in samples]
    kernels = [each for each in choice.listed_kernels if cleaned(each)]
    working = Kernels(each for each in kernels if not entry_fault(each)) if kernels else None
    chosen = [(entry, rows, _choose(rows, config, working)) for entry, rows in steps]
    entry, rows, operators = max(chosen, key=lambda each: sum(operator.bytes for operator in each[2]))
    count = count_steps(config.common_dump_settings.iteration)
    made = Forecast(
        entry.rank,
        entry.step,
        sorted(operators, key=lambda each: -each.bytes),
        len({row["node"] for row in rows}),
        sum(each.tensors for each in operators),
        sum(each.bytes for each in operators),
        None if count == sys.maxsize else count,
        len(dumping),
    )
    every = [row for _, rows in steps for row in rows]
    return made, [*_idle_entries(snapshot, samples, every, kernels), *_limits(config, every)]


def _samples(entries: list[RankStep]) -> list[RankStep]:
    """One step of each kind, by its graphs and its number of tensors."""
    kinds = {(sum(one.rows for one in each.summaries), tuple(sorted(each.graphs))): each for each in reversed(entries)}
    return sorted((kinds[each] for each in sorted(kinds)[-MAX_SAMPLES:]), key=lambda each: each.step)


def _running_name(row: dict[str, Any]) -> str:
    file = FILE_NAME.fullmatch((row["path"] or "").rpartition("/")[2])
    name: str = row["node"]
    return running_name(name, file[2]) if file and row["op_type"] != PARAMETER else name


def _choose(rows: list[dict[str, Any]], config: DumpConfig, kernels: Kernels | None) -> list[Chosen]:
    common, choice, chosen = config.common_dump_settings, Choice(config), dict[str, Chosen]()
    row_bytes = ROW_BYTES + STATISTIC_BYTES * len(common.statistic_category or ("max", "min", "l2norm"))
    for row in rows:
        if choice.selects_side(row["side"]) and (not kernels or kernels.match(_running_name(row), row["op_type"])):
            operator = chosen.setdefault(row["node"], Chosen(row["node"], row["op_type"]))
            operator.tensors += 1
            if choice.keeps_tensors:
                operator.bytes += NPY_HEADER_BYTES + math.prod(row["shape"] or ()) * ITEMSIZE.get(row["dtype"], 4)
            if common.saved_data in ("statistic", "full"):
                operator.bytes += row_bytes + len(row["node"]) + len(row["op_type"])
    return list(chosen.values())


def _idle_entries(
    snapshot: Snapshot, samples: list[RankStep], rows: list[dict[str, Any]], entries: list[str]
) -> Iterator[Remark]:
    """The entries of `kernels` that select none of the run's tensors."""
    running = {(_running_name(row), row["op_type"]): row["node"] for row in rows}
    renamed = {node: name for (name, _), node in running.items()}
    folded = {name.lower(): name for name, _ in running}
    hashes = {each: each for entry in samples for each in entry.graphs.values()} if entries else {}
    undumped = {
        (flow.graph.names[node], flow.graph.op_types[node])
        for flow in read_flows(snapshot.blobs, snapshot.keys, hashes).values()
        for node in range(len(flow.graph))
        if flow.graph.names[node] not in renamed and (flow.computes(node) or flow.roles[node] == "weight")
    }
    for entry in map(cleaned, entries):
        kernels, shown = Kernels([entry]), f"has {entry!r:.200}, which"
        if entry_fault(entry) or any(kernels.match(*each) for each in running):
            continue
        if is_full_name(entry) and entry in renamed:
            text = f"{shown} is a name in the saved graph. MindSpore renumbers it afterwards: write {renamed[entry]}."
            yield Remark("warning", _KERNELS, text)
        elif any(kernels.match(*each) for each in undumped):
            yield Remark("note", _KERNELS, f"{shown} selects operators that the run didn't dump. They aren't counted.")
        elif spelled := folded.get(entry.lower()):
            yield Remark("warning", _KERNELS, f"{shown} matches nothing: letter case counts. Write {spelled}.")
        else:
            yield Remark("warning", _KERNELS, f"{shown} matches nothing in the run.")


def _limits(config: DumpConfig, rows: list[dict[str, Any]]) -> Iterator[Remark]:
    choice = Choice(config)
    sides = {row["side"] for row in rows if row["op_type"] != PARAMETER}
    for side in ("input", "output"):
        if choice.selects_side(side) and side not in sides:
            yield Remark("note", f"{COMMON}.input_output", f"selects {side}s, but the run has none to count.")
    if choice.marked_only:
        yield Remark("note", f"{COMMON}.dump_mode", "is 2. Marks are in the job's code, so every operator is counted.")
    if config.common_dump_settings.op_debug_mode:
        yield Remark("note", f"{COMMON}.op_debug_mode", "is set. The figures are those if every operator went wrong.")
