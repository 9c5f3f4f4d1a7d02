"""From a finished tape to a step's files."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dumpline import kernel
from dumpline.capture.folder import RankFolder
from dumpline.capture.sites import NOWHERE, Sites
from dumpline.capture.tape import Call, Reading, Tape, Value
from dumpline.capture.value_files import ValueFiles
from dumpline.config.choice import Choice
from dumpline.formats.recorded import layout
from dumpline.formats.recorded.layout import INPUT, OUTPUT, GraphDocument, Node, StepDocument
from dumpline.formats.recorded.steps import Step, encode_step
from dumpline.kernel.record import COUNTS, VALUES
from dumpline.model.codec import encode

MAX_REMEMBERED = 1_000
MAX_PROBLEMS = 20

_Row = tuple[int, int, int, Value, Call]
"""Node, side and slot; what is there; and whose row it is."""


class StepWriter:
    def __init__(self, folder: RankFolder, choice: Choice, sites: Sites) -> None:
        self._folder, self._sites = folder, sites
        self._inputs, self._outputs = choice.selects_side("input"), choice.selects_side("output")
        self._overflow_only = choice.overflow_only
        self._graphs: dict[int, str] = {}

    def write(self, tape: Tape, values: ValueFiles, *, for_good: bool) -> None:
        """Raises OSError. The step's own file comes last, and makes the others count."""
        graph = self._graph(tape.calls) if tape.calls else ""
        step = self._tabulate(tape, values)
        shelf, data = self._folder.shelf(tape.step), encode_step(step)
        files = {shelf / layout.step_name(tape.step, graph): len(data)}
        self._folder.write(next(iter(files)), data)
        files |= {shelf / layout.values_name(tape.step, at): size for at, size in enumerate(step.document.files)}
        self._folder.note_written(tape.step, files, for_good=for_good)

    def _tabulate(self, tape: Tape, values: ValueFiles) -> Step:
        types: dict[tuple[str, tuple[int, ...]], int] = {}
        readings: dict[Reading, int] = {}
        details: dict[int, dict[str, Any]] = {}
        table: list[int] = []
        for node, side, slot, value, call in self._rows(tape):
            if (reading := value.reading) is None:
                continue
            if len(table) == layout.MAX_ROWS * len(layout.ROW_FIELDS):
                tape.problems[f"lacks its last rows: the limit is {layout.MAX_ROWS:,}"] = None
                break
            if value.details and side:
                details[len(table) // len(layout.ROW_FIELDS)] = {
                    key: _json(each) for key, each in value.details.items()
                }
            file = -1
            if reading.stored and not values.failure:
                file = reading.stored[0]
                values.name_row(reading.stored, call.name, value.dtype, value.shape)
            kind = types.setdefault((value.dtype, value.shape), len(types))
            table += (node, side, slot, kind, readings.setdefault(reading, len(readings)), file)
        rows, sizes = np.array(table, np.int32).reshape(-1, len(layout.ROW_FIELDS)), values.finish()
        if values.failure:
            rows[:, -1] = -1
            tape.problems[f"has statistics but no values, which could not be written: {values.failure.strerror}"] = None

        found = kernel.columns([each.packed for each in readings])
        arrays = {name: found[name] for name in ("histogram_bins", "histogram_counts")}
        arrays |= {"rows": rows, "histogram_ends": found["histogram_offsets"][1:]}
        arrays["counts"] = np.stack([found[name] for name in COUNTS], axis=1)
        arrays["statistics"] = np.stack([found[name] for name in VALUES], axis=1)
        arrays["fingerprints"] = found["fingerprint"] * np.array([each.ordered for each in readings], np.uint64)
        logged = [(each.call.name, each.call.role, each.call.turn) for each in tape.logged]
        problems = list(tape.problems)[:MAX_PROBLEMS]
        return Step(StepDocument(list(types), logged, details, sizes, problems, list(tape.caveats)), arrays)

    def _rows(self, tape: Tape) -> Iterator[_Row]:
        endings = set(tape.endings)
        for call in [*(each for each in tape.calls if each not in endings), *tape.endings]:
            if not call.wanted or (self._overflow_only and not _overflows(call)):
                continue
            node = call.position
            if call.source:
                yield from [(node, OUTPUT, 0, call.shown, call)] if call.shown else []
                continue
            if self._inputs:
                for slot, value in enumerate(call.inputs[: call.quiet]):
                    if not call.links or call.links.get(slot) != "written":
                        yield node, INPUT, slot, value, call
            if self._outputs or call.result:
                for value in call.outputs:
                    yield node, OUTPUT, value.slot, value, call
        for number, value in enumerate(tape.logged):
            yield -1 - number, OUTPUT, 0, value, value.call

    def _graph(self, calls: list[Call]) -> str:
        """Steps of one structure share a graph, which has the shapes and source lines of the first."""
        structure: list[object] = []
        for call in calls:
            structure += (call.name, call.kind, call.turn, call.result, len(call.outputs))
            structure += (*call.attributes.items(), *call.links)
            for value in call.inputs:
                structure += (value.call.position, value.slot)
        key = hash(tuple(structure))
        if key not in self._graphs:
            name = f"graph_{self._folder.graphs}"
            self._folder.write(self._folder.path / f"{name}.json", encode(self._document(calls)))
            self._folder.graphs += 1
            if len(self._graphs) == MAX_REMEMBERED:
                self._graphs.clear()
            self._graphs[key] = name
        return self._graphs[key]

    def _document(self, calls: list[Call]) -> GraphDocument:
        sites = dict.fromkeys(call.site for call in calls if call.site != NOWHERE)
        stacks = {site: number for number, site in enumerate(sites)}
        nodes = [
            Node(
                *(call.name, call.op_type, call.role, call.scope, call.source, call.turn),
                inputs=[(each.call.position, each.slot) for each in call.inputs],
                links=call.links,
                outputs=[(each.dtype, each.shape) for each in call.outputs],
                stack=stacks.get(call.site, -1),
                result=call.result,
                attributes={"kind": call.kind, **call.attributes} if call.kind else call.attributes,
            )
            for call in calls
        ]
        return GraphDocument(nodes, [[(*frame,) for frame in self._sites.frames(site)] for site in stacks])


def _overflows(call: Call) -> bool:
    values = [call.shown] if call.shown else [*call.inputs, *call.outputs]
    return call.result or "loss_scale" in call.attributes or any(each.kinds for each in values)


def _json(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_json(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
