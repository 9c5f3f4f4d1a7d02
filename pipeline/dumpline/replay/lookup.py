"""From a verdict to its faulty call and that call's kept inputs, or to the reason why there is nothing to replay."""

import json
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

from dumpline.errors import CannotReplay, NodeNotFound, ValuesUnavailable
from dumpline.formats.recorded import layout
from dumpline.model.phrases import type_of
from dumpline.model.verdict import Finding, Verdict
from dumpline.query.objects import read_rows
from dumpline.query.step_facts import format_of
from dumpline.query.value_lookup import value_of
from dumpline.query.values import Value
from dumpline.replay.answer import Output
from dumpline.replay.call import Call, TensorType, parse_call
from dumpline.results.snapshot import Snapshot

_COUNTS = ("nan_count", "pos_inf_count", "neg_inf_count")
_NOTHING = "There is nothing to replay"
_OPERATOR_LEVEL = 'record the job again with level="operator"'
_NO_CALL = {
    "input": "was not finite when the model was given it. Look at the data, or at the code that loads it",
    "constant": "was not finite before any recorded call read it. Look at the code that makes it",
    "state": "is a weight or state that was not finite when its step began. Record the steps before it",
    "received": "received the value from another rank. Record that rank too",
    "gap": f"is where the value first shows, but no recorded call made it. To see more, {_OPERATOR_LEVEL}",
}


@dataclass(frozen=True, slots=True)
class KeptCall:
    document: Any
    slot: int
    call: Call
    inputs: dict[int, Value]
    """These are the tensors that the call reads, by their number."""
    recorded: Output


def fault_of(verdict: Verdict) -> Finding:
    """Return the first non-finite fault. Raises CannotReplay."""
    found = [finding for finding in verdict.findings if finding.kind == "non_finite"]
    if fault := next((finding for finding in found if finding.severity == "fault"), None):
        return fault
    if earlier := next((finding for finding in found if finding.evidence.get("abandoned")), None):
        attempt = earlier.evidence["attempt"]
        raise CannotReplay(f"The fault is in a step that a restart abandoned. To replay it, give --attempt {attempt}.")
    raise CannotReplay(
        f"{_NOTHING}: no NaN or Inf did harm in {verdict.run!r} ({verdict.status_text}). "
        "`dumpline diagnose` shows what was found."
    )


def kept_call(snapshot: Snapshot, finding: Finding) -> KeptCall:
    """Raises CannotReplay."""
    outputs = _outputs(snapshot, finding)
    details = next((found for row in outputs.values() if "call" in (found := json.loads(row["details"] or "{}"))), None)
    slot = finding.evidence.get("tensor", {}).get("slot")
    if details is None or slot not in outputs:
        raise CannotReplay(_why_no_arguments(finding))
    call, row = parse_call(details["call"], slot), outputs[slot]
    inputs, missing = {}, []
    for number, kind in enumerate(call.tensors):
        node = str(details.get("forward")) if kind.of_forward else finding.node
        if kind.slot is None or not kind.nbytes:
            continue
        if value := _input(snapshot, finding, node, kind):
            inputs[number] = value
        else:
            missing.append((node, number))
    if missing:
        raise CannotReplay(_why_missing(call, missing, details["call"]["outputs"]))
    largest = max((abs(row[name]) for name in ("min", "max") if row[name] is not None), default=None)
    nan, positive, negative = (row[name] for name in _COUNTS)
    recorded = Output(row["dtype"], row["shape"], nan, positive, negative, largest)
    return KeptCall(details["call"], slot, call, inputs, recorded)


def _outputs(snapshot: Snapshot, finding: Finding) -> dict[int, dict[str, Any]]:
    """Return the rows of the call's outputs, by slot."""
    entry = next((entry for entry in snapshot.ranks_at(finding.step) if entry.rank == finding.rank), None)
    if entry is None or not entry.parts:
        raise CannotReplay(f"{_NOTHING}: the run has no tensors at rank {finding.rank}, step {finding.step}.")
    if format_of(snapshot.blobs, snapshot.keys, entry) != layout.FORMAT:
        raise CannotReplay(
            f"{_NOTHING}: this dump doesn't hold its calls' arguments, as a PyTorch job's dumpline.Recorder does. "
            "`dumpline value` shows the tensors that it has."
        )
    if reason := _NO_CALL.get(finding.evidence.get("origin", "")):
        raise CannotReplay(f"{_NOTHING}: {finding.node} {reason}.")
    columns = ["node", "side", "slot", "occurrence", "dtype", "shape", "min", "max", "details", *_COUNTS]
    rows = read_rows(snapshot.blobs, snapshot.keys, entry, columns)
    own = rows.filter(pc.equal(rows["node"], finding.node)).to_pylist()
    return {row["slot"]: row for row in own if (row["side"], row["occurrence"]) == ("output", _occurrence(finding))}


def _occurrence(finding: Finding) -> int:
    return int(finding.evidence.get("occurrence") or 0)


def _input(snapshot: Snapshot, finding: Finding, node: str, kind: TensorType) -> Value | None:
    try:
        value = value_of(snapshot, f"{node}:input:{kind.slot}", finding.step, finding.rank, _occurrence(finding))
    except (NodeNotFound, ValuesUnavailable):
        return None
    if (value.dtype, value.shape) != (kind.dtype, kind.shape):
        raise CannotReplay(
            f"The call took {type_of(kind.dtype, kind.shape)} as input {kind.slot}, but the recording holds "
            f"{type_of(value.dtype, value.shape)}. That is one rank's shard, or else the recording is damaged."
        )
    return value


def _why_no_arguments(finding: Finding) -> str:
    lead = f"{_NOTHING}: {finding.node} is a whole module or update, or a call whose arguments were not kept."
    rerun = finding.evidence.get("rerun")
    if rerun and rerun != "repeated":
        lead += f" The recorder's rerun {'was ' * rerun.startswith('abandoned')}{rerun}."
    return f"{lead} To get a single operator and its arguments, {_OPERATOR_LEVEL}."


def _why_missing(call: Call, missing: list[tuple[str, int]], outputs: list[Any]) -> str:
    node, number = missing[0]
    kind = call.tensors[number]
    more = f" and {len(missing) - 1} more" * (len(missing) > 1)
    if kind.of_forward:
        why = f"A forward call's input is gone by the backward pass unless autograd saves it, so {_OPERATOR_LEVEL}"
    elif ["written", number] in outputs:
        why = (
            "The call overwrote it. Write the call out of place and record the job again. Inside the model, the "
            'rerun of level="module" keeps such inputs'
        )
    else:
        why = "Record the job again with a larger evidence_bytes, or with the sync preset for this step"
    return (
        f"The call cannot be replayed without input {kind.slot} of {node} ({type_of(kind.dtype, kind.shape)}){more}, "
        f"whose values were not kept. {why}."
    )
