"""Find the operator and line behind a step's harmful non-finite values, before an update spoils the weights."""

from collections.abc import Callable
from typing import Any

from dumpline.capture import details, evidence
from dumpline.capture.pytorch.held_calls import HeldCall
from dumpline.capture.pytorch.loop_calls import LoopCalls
from dumpline.capture.pytorch.rerun import Outcome, rerun
from dumpline.capture.pytorch.step import Step
from dumpline.capture.pytorch.step_context import StepContext
from dumpline.capture.step_record import RecordedNode
from dumpline.capture.value_files import ValueFiles
from dumpline.formats.recorded.layout import DID_NOT_REPEAT
from dumpline.model.tensors import NEG_INF

MAX_RERUNS = 3
"""A recorder runs calls again in at most this many steps."""
MAX_CALLS = 16
"""At most this many calls of one step are run again."""
LACKED_STATE = "it lacked state that the call itself changes"
FINITE_WITHOUT_STATE = f"{LACKED_STATE}, and without that it was finite"


class CloserLook:
    def __init__(self, new_context: Callable[[], StepContext]) -> None:
        """`new_context` makes a context whose record is apart from the step's."""
        self._new_context, self._reruns = new_context, 0

    @property
    def may_rerun(self) -> bool:
        return self._reruns < MAX_RERUNS

    def find_suspects(self, step: Step, *, scaled: bool) -> list[RecordedNode]:
        """Return the modules' nodes in which harm began. Under a loss scaler, only harm to the loss counts."""
        step.end_backward()
        step.context.tracker.fetch()
        found = evidence.offenders(step.harmed_so_far(scaled=scaled))
        found = [call for call in found if call.kind == "module" and "rerun" not in call.attributes]
        return [call for call in found if "loop" not in call.attributes or _may_hide_model_code(call, step)]

    def rerun(self, step: Step, suspects: list[RecordedNode], values: ValueFiles) -> None:
        """Each suspect gets the attribute `rerun`, which says how it went unless the fault repeated."""
        self._reruns += 1
        assert step.held
        for suspect in suspects:
            suspect.attributes["rerun"] = "its arguments were no longer held"
        pairs = [(call, [one for one in suspects if _is_in(one, call)]) for call in step.held.calls]
        settled: set[RecordedNode] = set()
        doubts: dict[RecordedNode, str] = {}
        for call, inside in [pair for pair in pairs if pair[1]][:MAX_CALLS]:
            context = self._new_context()
            try:
                outcome = rerun(call, step.root, context)
                births = [birth for birth in evidence.offenders(outcome.ends) if not birth.source]
                if births:
                    self._add(step, context, outcome, births, inside, values)
            finally:
                context.evidence_buffer.release()
                context.tracker.release()
            for suspect in (suspect for suspect in inside if suspect not in settled):
                suspect.attributes |= _attributes(suspect, call, outcome, births)
                if any(suspect.name in birth.attributes.get("part_of", ()) for birth in births):
                    settled.add(suspect)
                elif suspect.attributes["rerun"] != DID_NOT_REPEAT:  # which holds only if it is so for every call
                    doubts[suspect] = suspect.attributes["rerun"]
        for suspect in (suspect for suspect in suspects if suspect not in settled):
            suspect.attributes["rerun"] = doubts.get(suspect, suspect.attributes["rerun"])
            if "loop" in suspect.attributes and suspect.attributes["rerun"] == DID_NOT_REPEAT:
                suspect.attributes["rerun"] = ""  # the model's code is cleared, which leaves the loop's own

    def add_followed(self, step: Step, loop: LoopCalls, offenders: list[RecordedNode], values: ValueFiles) -> None:
        outside = [
            call for call in offenders if call.role == "input" or call.kind == "update" or "loop" in call.attributes
        ]
        if outside and loop.calls:
            loop.context.tracker.fetch()
            added = details.add_followed(step.context.record, loop.calls, loop.forwards, outside)
            births = [call for call in added if any(evidence.is_birth(value, call.inputs) for value in call.outputs)]
            loop.context.evidence_buffer.keep(births, values)

    def _add(
        self,
        step: Step,
        context: StepContext,
        outcome: Outcome,
        births: list[RecordedNode],
        suspects: list[RecordedNode],
        values: ValueFiles,
    ) -> None:
        for end in outcome.ends:
            end.attributes["returned"] = True
        context.evidence_buffer.keep(births, values, with_batch=False)
        idle = {end for end in outcome.ends if not end.outputs[0].kinds}
        details.add_rerun(step.context.record, [call for call in context.record.calls if call not in idle], suspects)


def _may_hide_model_code(node: RecordedNode, step: Step) -> bool:
    """A node of the loop stands for some of the model's code too, if the loop has read more than a call returned.

    A light step also cannot tell what an output's gradient has from the loop, and what from another output.
    """
    assert step.held
    for call in (call for call in step.held.calls if call.micro_batch == node.micro_batch):
        if call.has_side_exit or (step.began_light and node.role == "gradient" and len(call.seeds) > 1):
            node.attributes["somewhere_in"] = call.entry.scope
            return True
    return False


def _is_in(suspect: RecordedNode, call: HeldCall) -> bool:
    scope = suspect.scope.removeprefix("Gradients/" * (suspect.role == "gradient"))
    scope = suspect.attributes["somewhere_in"] if "loop" in suspect.attributes else scope
    return suspect.micro_batch == call.micro_batch and f"{scope}/".startswith(call.entry.scope + "/")


def _attributes(suspect: RecordedNode, call: HeldCall, outcome: Outcome, births: list[RecordedNode]) -> dict[str, Any]:
    if outcome.abandoned:
        return {"rerun": outcome.abandoned}
    if any(suspect.name in birth.attributes.get("part_of", ()) for birth in births):
        return {"rerun": LACKED_STATE * outcome.lacked_state}
    if any(end.outputs[0].kinds > NEG_INF for end in outcome.ends):
        return {"rerun": "its NaN or Inf did not begin in that module"}
    if call.has_hidden_exit and ("loop" in suspect.attributes or suspect.role == "gradient"):
        return {"rerun": "the loss reads a tensor that the call did not return"}
    if suspect.role == "gradient" and not outcome.has_backward and "loop" not in suspect.attributes:
        return {"rerun": "its backward pass could not be repeated in full"}
    if outcome.lacked_state:
        return {"rerun": FINITE_WITHOUT_STATE}
    return {"rerun": DID_NOT_REPEAT, "rerun_lacked": outcome.differences}
