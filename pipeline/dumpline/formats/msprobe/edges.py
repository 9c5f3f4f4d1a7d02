"""An msprobe step's facts and edges. The dump records no edges, so they are matched by value."""

from collections.abc import Hashable, Mapping, Sequence

from dumpline.formats.dumped_calls import begin_graph
from dumpline.formats.follow_graph import Earlier
from dumpline.formats.match_by_value import Producers, mark_recomputed, view_key
from dumpline.formats.msprobe.call_tree import Record, records_of
from dumpline.formats.msprobe.facts import facts_of
from dumpline.formats.msprobe.wiring import wire_records
from dumpline.formats.plain.edges import advise_recorder
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.facts import Coverage, Facts
from dumpline.graph.step import Call, Input, StepGraph, Value
from dumpline.model.rows import Row

__all__ = ["COVERAGE", "facts_of", "step_graph"]


def _advise_detail(first: int, last: int) -> str:
    return f'{advise_recorder(first, last)}, or dump with msprobe at level "mix"'


COVERAGE = Coverage(_advise_detail, weights_as_read=True)


def step_graph(
    rows: Sequence[Row], facts: Sequence[Facts], graphs: Mapping[str, Dataflow], earlier: Earlier
) -> StepGraph:
    step = begin_graph(COVERAGE, rows, facts, graphs)
    if records := records_of(step.dumped):
        _match_arguments(records)
        wire_records(step, records, earlier.parameters)
    mark_recomputed(step.dumped)
    return step


def _match_arguments(records: list[Record]) -> None:
    producers: Producers[Call] = Producers()
    first_reads: dict[str, Call] = {}
    # The calls inside a module read its parameters before its own record lists them.
    for parameter in (parameter for record in records for parameter in record.parameters):
        if first_reads.setdefault(parameter.node, parameter) is parameter:
            producers.add_parameter(_key(parameter.rows[0]), parameter)
    for record in records:
        call = record.call
        for row in record.inputs:
            maker = producers.find(_key(row))
            value = Value((maker or call).node, row["role"], row["slot"], maker, is_argument=maker is None).show(row)
            call.arguments[row["slot"], 0] = Input(row["slot"], value, row)
        for slot, parameter in enumerate(record.parameters, record.inputs[-1]["slot"] + 1 if record.inputs else 0):
            first = first_reads[parameter.node]
            call.arguments[slot, 0] = Input(slot, Value(first.node, first.role, 0, first).show(first.rows[0]))
        for row in record.outputs:
            producers.add_output(_key(row), call, of_module=call.kind == "module")
        if "allocates" in call.traits:
            call.uninitialised = {row["slot"] for row in record.outputs}


def _key(row: Row) -> Hashable:
    low = float("-inf") if row["has_neg_inf"] else row["min"]
    return view_key(row["count"], low, row["max"], row["l2"])
