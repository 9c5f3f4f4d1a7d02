"""Reading one part of a MindSpore step."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache, partial

from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.ascend import tensors as ascend
from dumpline.formats.ascend.layouts import Host, is_blocked, is_unpadded
from dumpline.formats.ascend.names import STATISTICS, WHOLE
from dumpline.formats.ascend.raw import raw_type
from dumpline.formats.contract import Item
from dumpline.formats.failures import KILLED, problem_of
from dumpline.formats.mindspore import statistic
from dumpline.formats.mindspore.entries import MAX_ROW_PROBLEMS, PARAMETER
from dumpline.formats.mindspore.matching import matcher_for
from dumpline.formats.mindspore.plan import Plan, numbered, running_name
from dumpline.formats.npy import peek_shape, read_npy
from dumpline.formats.selection import wants
from dumpline.graph.dataflow import Dataflow, operator_role, parameter_role
from dumpline.graph.model import structural_key
from dumpline.model.artifacts import Artifact
from dumpline.model.codec import decode
from dumpline.model.tensors import Caveat, Failures, Identity, Overflows, Record, Tensor
from dumpline.model.verdict import Problem

_SIDES = ("input", "output")
_PYTHON = "PyExecute"
"""It runs Python code inside a graph. Its output's file holds memory that was never written, and not the result."""
_CONSTANT = re.compile(r"(?:.*[-_/])?data-\d+|cst\d+")
_DOUBT = (
    "Only some operators were dumped, and MindSpore renumbers them after saving the graph, "
    "so an operator named {} may be another of the same scope, type and shape"
)
_OVERFLOWED = (
    "The device recorded overflows, which can leave values finite. The watchpoint operator_overflow lists them"
)
_SAMPLED = (
    "Values were sampled: with sample_mode 1, the dump holds at most {:,} values of each tensor. "
    "A NaN or Inf among the others is missed, and all statistics are those of the sample"
)
_PADDED = "The device took some statistics in its own layout, so their shapes and values include its padding"


def read_part(artifact: Artifact, source: Source, graphs: Mapping[str, Dataflow]) -> Iterator[Item]:
    part = _Part(artifact, source, graphs)
    yield from part.match()
    yield from part.lacks()
    yield from part.tensors()
    yield from part.overflows()
    yield from part.circumstances()


@lru_cache(maxsize=1 << 15)  # every step asks about the same operators
def _by_name(op_type: str, name: str, place: int) -> tuple[str, str]:
    """The key and role of an operator that no graph has."""
    if op_type == PARAMETER:
        return name, "constant" if _CONSTANT.fullmatch(name) else parameter_role(name)
    return structural_key(numbered(name)[0], place), operator_role(name)


class _Part:
    def __init__(self, artifact: Artifact, source: Source, graphs: Mapping[str, Dataflow]) -> None:
        self._plan = decode(Plan, artifact.plan)
        self._files, self._source, self._graphs = artifact.files, source, graphs
        self._selection = artifact.selection
        self._nodes: list[int | None] = []
        self._tables: dict[int, dict[int, statistic.Row | BadFile]] = {}
        self._counted_padding = False

    def match(self) -> Iterator[Caveat]:
        taken, doubted = set(), []
        for number, operator in enumerate(self._plan.operators):
            node = None
            if flow := self._graphs.get(operator[0]):
                node, doubt = matcher_for(flow).find(operator, partial(self._shapes, number))
                if (operator[0], node) in taken:
                    node = None
                taken.add((operator[0], node))
                doubted += [number] * doubt
            self._nodes.append(node)
        if names := [self._plan.operators[number][2] for number in doubted if any(self._wanted[number])]:
            yield Caveat(_DOUBT.format(min(names)))

    def lacks(self) -> Iterator[Problem]:
        lacking = []
        for number, output, slot in self._plan.absent:
            graph, _, name, _, _ = self._plan.operators[number]
            node = self._nodes[number]
            if not self._wanted[number][output]:
                continue
            if node is None or not matcher_for(self._graphs[graph]).may_be_empty(node, output, slot):
                lacking.append(f"those of {name}" if slot == WHOLE else f"{_SIDES[output]} {slot} of {name}")
        if lacking:
            reason = f"lacks {len(lacking):,} of the tensors that other steps have, such as {lacking[0]}"
            yield Problem(self._plan.folder, f"{reason}. {KILLED}")

    def tensors(self) -> Iterator[Record | Problem]:
        plan, paths, sizes, source = self._plan, self._files.paths, self._files.sizes, self._source
        known = [self._describe(number) for number in range(len(plan.operators))]
        new, bad_rows, wanted, padded = tuple.__new__, 0, self._wanted, self._padded
        for number, output, slot, occurrence, file, line in zip(
            plan.operator, plan.output, plan.slot, plan.occurrence, plan.file, plan.line, strict=True
        ):
            graph, name, key, op_type, role, flow, node = known[number]
            if slot == WHOLE:
                yield from self._binary(number, occurrence, file)
            if slot == WHOLE or not wanted[number][output] or (op_type == _PYTHON and output):
                continue
            if flow and not output:
                role = flow.input_role(node, slot)
            identity = new(Identity, (graph, name, key, op_type, _SIDES[output], slot, occurrence, role))
            if not line and (dtype := raw_type(paths[file])):
                yield from self._raw(identity, file, dtype, ascend.host_in_graph(flow, node, _SIDES[output], slot))
                continue
            try:
                try:
                    if file in padded:
                        host = ascend.host_in_graph(flow, node, _SIDES[output], slot)
                        tensor = ascend.read_device_npy(source, paths[file], sizes[file], padded[file], host)
                    else:
                        tensor = self._reported(file, line) if line else read_npy(source, paths[file], sizes[file])
                except BadFile:
                    # Half the bytes look the same as a cut, so only the graph can vouch for them.
                    if line or file in padded or not (flow and matcher_for(flow).ran_narrower(node, output, slot)):
                        raise
                    tensor = read_npy(source, paths[file], sizes[file], narrowed=True)
            except (BadFile, OSError) as error:
                bad_rows += line > 0
                if not line or bad_rows <= MAX_ROW_PROBLEMS:
                    yield problem_of(paths[file], error)
                continue
            yield new(Record, (identity, paths[file], tensor, None))
        if bad_rows > MAX_ROW_PROBLEMS:
            yield Problem(plan.folder, f"has {bad_rows - MAX_ROW_PROBLEMS:,} more rows that cannot be read")

    def overflows(self) -> Iterator[Overflows | Problem | Caveat]:
        if (numbers := self._plan.overflowed) is not None:
            yield Overflows(tuple(self._describe(number)[1] for number in numbers))
            yield from [Caveat(_OVERFLOWED)] if numbers else []
        yield from self._plan.strays

    def circumstances(self) -> Iterator[Failures | Caveat]:
        plan = self._plan
        if plan.failed:
            numbers = (number for number in dict.fromkeys(plan.operator) if plan.operators[number][1] != PARAMETER)
            yield Failures(tuple(self._describe(number)[1] for number in numbers))
        if plan.sample:
            yield Caveat(_SAMPLED.format(plan.sample))
        if self._counted_padding:
            yield Caveat(_PADDED)

    def _raw(self, identity: Identity, file: int, dtype: str, host: Host) -> Iterator[Record | Problem]:
        path, device_format = self._files.paths[file], self._plan.formats.get(file, "")
        try:
            for tensor in ascend.read_raw(self._source, path, self._files.sizes[file], dtype, device_format, host):
                yield Record(identity, path, tensor)
        except (BadFile, OSError) as error:
            yield problem_of(path, error)

    def _statistics(self, file: int, wanted: Mapping[str, bool]) -> Iterator[ascend.Found]:
        """The rows of CANN's file for one operator."""
        rows = list(statistic.read_rows(self._source, self._files.paths[file], self._files.sizes[file], named=False))
        if not rows:
            raise BadFile(f"has a header and no rows. {KILLED}")
        seen = set()
        for line, row in rows:
            if isinstance(row, BadFile):
                yield "", 0, row
                continue
            try:
                _, output, slot = statistic.place_in(row)
                if (output, slot) in seen:
                    raise BadFile(f"repeats {_SIDES[output]} {slot}")
                seen.add((output, slot))
                if wanted[_SIDES[output]]:
                    yield _SIDES[output], slot, self._tensor_in(row)
            except BadFile as error:
                yield "", 0, BadFile(f"line {line:,} {error}")

    def _tensor_in(self, row: statistic.Row) -> Tensor:
        self._counted_padding |= is_blocked(row.get("format", ""))
        return statistic.tensor_in(row)

    def _binary(self, number: int, occurrence: int, file: int) -> Iterator[Record | Problem]:
        graph, name, key, op_type, role, flow, node = self._describe(number)
        path, wanted = self._files.paths[file], dict(zip(_SIDES, self._wanted[number], strict=True))

        def host_of(side: str, slot: int) -> Host | None:
            return ascend.host_in_graph(flow, node, side, slot) if wanted[side] else None

        try:
            if path.endswith(STATISTICS):
                found = self._statistics(file, wanted)
            else:
                found = ascend.read_binary(self._source, path, self._files.sizes[file], host_of)
            for side, slot, tensor in found if any(wanted.values()) else ():
                own = flow.input_role(node, slot) if flow and side == "input" else role
                identity = Identity(graph, name, key, op_type, side, slot, occurrence, own)
                yield problem_of(path, tensor) if isinstance(tensor, BadFile) else Record(identity, path, tensor)
        except (BadFile, OSError) as error:
            yield problem_of(path, error)

    @cached_property
    def _padded(self) -> dict[int, str]:
        return {file: each for file, each in self._plan.formats.items() if not is_unpadded(each)}

    @cached_property
    def _wanted(self) -> list[tuple[bool, ...]]:
        """For each operator, whether its inputs and its outputs are selected."""
        if self._selection is None:
            return [(True, True)] * len(self._nodes)
        wanted = []
        for number, (_, op_type, dumped, _, _) in enumerate(self._plan.operators):
            name = running_name(self._describe(number)[1], dumped)
            wanted.append(tuple(wants(self._selection, name, op_type, side) for side in _SIDES))
        return wanted

    def _describe(self, number: int) -> tuple[str, str, str, str, str, Dataflow | None, int]:
        graph, op_type, name, place, _ = self._plan.operators[number]
        node = self._nodes[number]
        if node is not None:
            flow = self._graphs[graph]
            return graph, flow.graph.names[node], flow.graph.keys[node], op_type, flow.roles[node], flow, node
        key, role = _by_name(op_type, name, place)
        return graph, name, key, op_type, role, None, -1

    def _reported(self, file: int, line: int) -> Tensor:
        if file not in self._tables:
            self._tables[file] = {}
            rows = statistic.read_rows(self._source, self._files.paths[file], self._files.sizes[file])
            self._tables[file] = dict(rows)
        row = self._tables[file].get(line)
        try:
            if not isinstance(row, dict):
                raise BadFile("could not be read again: the file has changed or gone")
            return self._tensor_in(row)
        except BadFile as error:
            raise BadFile(f"line {line:,} {error}") from None

    @cached_property
    def _rows(self) -> dict[int, list[int]]:
        """The first occurrence of each operator's tensors, where their files show their shapes."""
        rows: dict[int, list[int]] = {}
        for row, number in enumerate(self._plan.operator):
            on_device = self._plan.slot[row] == WHOLE or self._plan.file[row] in self._padded
            if not self._plan.occurrence[row] and not on_device:
                rows.setdefault(number, []).append(row)
        return rows

    def _shapes(self, number: int) -> list[tuple[bool, int, tuple[int, ...]]]:
        plan, shapes = self._plan, []
        for row in self._rows.get(number, []):
            file, line = plan.file[row], plan.line[row]
            with contextlib.suppress(BadFile, OSError):  # reported when the tensor itself is read
                shape = self._reported(file, line).shape if line else peek_shape(self._source, self._files.paths[file])
                shapes.append((plan.output[row], plan.slot[row], shape))
        return shapes
