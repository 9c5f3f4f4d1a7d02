"""Write a finished step's record to its files."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dumpline import kernel
from dumpline.capture.call_stacks import NOWHERE, CallStacks
from dumpline.capture.folder import RankFolder
from dumpline.capture.step_record import Measurement, RecordedNode, RecordedTensor, StepRecord
from dumpline.capture.value_files import ValueFiles
from dumpline.config.choice import Choice
from dumpline.formats.recorded import layout
from dumpline.formats.recorded.layout import INPUT, OUTPUT, GraphDocument, Node, StepDocument
from dumpline.formats.recorded.steps import Step, encode_step
from dumpline.kernel.record import COUNTS, VALUES
from dumpline.model.codec import encode
from dumpline.model.totals import spelt

MAX_REMEMBERED = 1_000
MAX_PROBLEMS = 20

_Row = tuple[int, int, int, RecordedTensor, RecordedNode]
"""A row is a node's number, a side and a slot, with the tensor there and the node itself."""


class StepWriter:
    def __init__(self, folder: RankFolder, choice: Choice, call_stacks: CallStacks) -> None:
        self._folder, self._call_stacks = folder, call_stacks
        self._inputs, self._outputs = choice.selects_side("input"), choice.selects_side("output")
        self._overflow_only = choice.overflow_only
        self._graphs: dict[int, str] = {}

    def write(self, record: StepRecord, values: ValueFiles, *, for_good: bool) -> None:
        """Raises OSError. The step's own file comes last, and makes the others count."""
        graph = self._graph(record.calls) if record.calls else ""
        step = self._tabulate(record, values)
        shelf, data = self._folder.shelf(record.step), encode_step(step)
        files = {shelf / layout.step_name(record.step, graph): len(data)}
        self._folder.write(next(iter(files)), data)
        files |= {shelf / layout.values_name(record.step, at): size for at, size in enumerate(step.document.files)}
        self._folder.note_written(record.step, files, for_good=for_good)

    def _tabulate(self, record: StepRecord, values: ValueFiles) -> Step:
        types: dict[tuple[str, tuple[int, ...]], int] = {}
        measurements: dict[Measurement, int] = {}
        details: dict[int, dict[str, Any]] = {}
        table: list[int] = []
        for node, side, slot, value, call in self._rows(record):
            if (measurement := value.measurement) is None or not measurement.packed:
                continue
            if len(table) == layout.MAX_ROWS * len(layout.ROW_FIELDS):
                record.problems[f"lacks its last rows: the limit is {layout.MAX_ROWS:,}"] = None
                break
            if value.details and side:
                details[len(table) // len(layout.ROW_FIELDS)] = {
                    key: _json(detail) for key, detail in value.details.items()
                }
            file = -1
            if measurement.stored and not values.failure:
                file = measurement.stored[0]
                values.name_row(measurement.stored, call.name, value.dtype, value.shape)
            kind = types.setdefault((value.dtype, value.shape), len(types))
            table += (node, side, slot, kind, measurements.setdefault(measurement, len(measurements)), file)
        rows, sizes = np.array(table, np.int32).reshape(-1, len(layout.ROW_FIELDS)), values.finish()
        if values.failure:
            rows[:, -1] = -1
            record.problems[f"has statistics but no values, which could not be written: {values.failure.strerror}"] = (
                None
            )

        found = kernel.columns([measurement.packed for measurement in measurements])
        arrays = {name: found[name] for name in ("histogram_bins", "histogram_counts")}
        arrays |= {"rows": rows, "histogram_ends": found["histogram_offsets"][1:]}
        arrays["counts"] = np.stack([found[name] for name in COUNTS], axis=1)
        arrays["statistics"] = np.stack([found[name] for name in VALUES], axis=1)
        arrays["fingerprints"] = found["fingerprint"] * np.array(
            [measurement.ordered for measurement in measurements], np.uint64
        )
        logged = [(recorded.call.name, recorded.call.role, recorded.call.micro_batch) for recorded in record.logged]
        problems = list(record.problems)[:MAX_PROBLEMS]
        document = StepDocument(list(types), logged, details, sizes, problems, list(record.caveats), record.totals)
        return Step(document, arrays)

    def _rows(self, record: StepRecord) -> Iterator[_Row]:
        endings = set(record.endings)
        for call in [*(call for call in record.calls if call not in endings), *record.endings]:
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
        for number, value in enumerate(record.logged):
            yield -1 - number, OUTPUT, 0, value, value.call

    def _graph(self, calls: list[RecordedNode]) -> str:
        """Steps of one structure share a graph, which has the shapes and source lines of the first."""
        structure: list[object] = []
        for call in calls:
            structure += (call.name, call.kind, call.micro_batch, call.result, len(call.outputs))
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

    def _document(self, calls: list[RecordedNode]) -> GraphDocument:
        call_stacks = dict.fromkeys(call.stack for call in calls if call.stack != NOWHERE)
        stacks = {stack: number for number, stack in enumerate(call_stacks)}
        nodes = [
            Node(
                *(call.name, call.op_type, call.role, call.scope, call.source, call.micro_batch),
                inputs=[(source.call.position, source.slot) for source in call.inputs],
                links=call.links,
                outputs=[(output.dtype, output.shape) for output in call.outputs],
                stack=stacks.get(call.stack, -1),
                result=call.result,
                attributes={"kind": call.kind, **call.attributes} if call.kind else call.attributes,
            )
            for call in calls
        ]
        return GraphDocument(nodes, [[(*frame,) for frame in self._call_stacks.frames(stack)] for stack in stacks])


def _overflows(call: RecordedNode) -> bool:
    values = [call.shown] if call.shown else [*call.inputs, *call.outputs]
    return call.result or "loss_scale" in call.attributes or any(recorded.kinds for recorded in values)


def _json(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return spelt(value)
    return value
