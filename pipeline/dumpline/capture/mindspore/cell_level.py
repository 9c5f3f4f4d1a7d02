"""Record a node for each call of a cell. Edges come from the autograd graph, and are inferred where there is none."""

from typing import Any

from dumpline.capture.evidence import is_birth
from dumpline.capture.mindspore import private
from dumpline.capture.mindspore.step_context import StepContext, Visit
from dumpline.capture.mindspore.tensor_tracker import Seen
from dumpline.capture.step_record import RecordedNode, RecordedTensor

MAX_LOOSE = 16
MAX_OPERATORS = 24


class CellLevel:
    def __init__(self, context: StepContext, *, has_autograd: bool) -> None:
        self._context, self._has_autograd = context, has_autograd
        self.owners: dict[int, RecordedNode] = {}
        """By an autograd node's number, this is the first call whose code was found to include it."""
        self._values: dict[tuple[int, int], RecordedTensor] = {}

    def forget_autograd(self) -> None:
        """The next graph may number its nodes from the start."""
        self.owners, self._values = {}, {}

    def enter(self, visit: Visit, parent: Visit, tensors: list[Any]) -> None:
        assert visit.entry
        visit.arguments = [self.value_of(tensor, parent, visit.stack) for tensor in tensors]
        visit.weights = [self._context.as_read(weight) for weight in visit.entry.weights]
        pairs = zip(visit.arguments, tensors, strict=True)
        visit.loose = [value for value, tensor in pairs if not self._place_of(tensor)]

    def leave(self, visit: Visit, parent: Visit, tensors: list[Any]) -> list[RecordedTensor]:
        context, entry = self._context, visit.entry
        assert entry
        call = context.draft(visit, entry.label, "module", context.call_stacks.inside(entry.code, visit.stack))
        if entry.builtin:
            call.attributes["builtin"] = entry.builtin
        for value in visit.arguments:
            call.read(value, "control" if visit.has_children else None)
        unseen = [] if visit.has_children else [weight for inner in list(entry.walk())[1:] for weight in inner.weights]
        for value in (*visit.weights, *map(context.as_read, unseen)):
            call.read(value, "inferred" if visit.has_children else None)
        call.quiet = len(call.inputs)
        outputs = self._conclude(call, tensors, visit)
        parent.loose += [value for value, tensor in zip(outputs, tensors, strict=True) if not self._place_of(tensor)]
        return outputs

    def value_of(self, tensor: Any, visit: Visit, stack: int) -> RecordedTensor:
        """Return the value that a tensor is known as, or else add a node for the code that made it."""
        return self._known(tensor) or self._code(visit, "Functional", stack, tensor)

    def loss_of(self, tensor: Any, stack: int) -> RecordedTensor:
        return self._code(self._context.visits[0], "Loss", stack, tensor)

    def _code(self, visit: Visit, op_type: str, stack: int, tensor: Any) -> RecordedTensor:
        call = self._context.draft(visit, op_type, "module", stack)
        call.quiet, call.wanted = 0, call.wanted or op_type == "Loss"
        if visit.entry is None:
            call.attributes["loop"] = True
        for value in visit.weights:
            call.read(value, "inferred")
        (value,) = self._conclude(call, [tensor], visit)
        visit.loose += [] if self._place_of(tensor) else [value]
        return value

    def _conclude(self, call: RecordedNode, tensors: list[Any], visit: Visit) -> list[RecordedTensor]:
        context, known = self._context, [self._known(tensor) for tensor in tensors]
        for value in filter(None, known):
            call.connect(value)
        if made := [tensor for tensor, value in zip(tensors, known, strict=True) if not value]:
            self._trace(call, made, visit)
        all_seen = [context.tracker.see(tensor, wanted=call.wanted) for tensor in tensors]
        for seen in (seen for seen in all_seen if seen.kinds):
            if operator := self._operator_behind(call, seen):
                call.connect(operator)
        context.record.place(call)
        for tensor, seen in zip(tensors, all_seen, strict=True):
            value = context.tracker.remember(seen, seen.given_by(call))
            if place := self._place_of(tensor):
                self._values[place] = value
            if is_birth(value, call.inputs):
                context.tracker.hold(value.measurement, tensor)
        return call.outputs

    def _operator_behind(self, call: RecordedNode, seen: Seen) -> RecordedTensor | None:
        """With no dropout a rerun's values differ, so the last of that shape within the cell stands for the output."""
        context = self._context
        if (known := context.tracker.find(seen)) and known.call in context.details:
            return known
        inside = (value for value in context.rerun[::-1] if f"{value.call.scope}/".startswith(f"{call.scope}/"))
        return next((value for value in inside if value.shape == seen.shape and value.kinds & seen.kinds), None)

    def _known(self, tensor: Any) -> RecordedTensor | None:
        context = self._context
        if place := self._place_of(tensor):
            return self._values.get(place)
        if weight := context.tree.weights.get(id(tensor)):
            return context.as_read(weight)
        value = context.tracker.find(context.tracker.see(tensor))
        return None if value is None or value.call in context.details else value

    def _place_of(self, tensor: Any) -> tuple[int, int] | None:
        if not self._has_autograd or (node := private.node_of(tensor)) is None:
            return None
        return private.number_of(node) or 0, private.slot_of(tensor)

    def _trace(self, call: RecordedNode, tensors: list[Any], visit: Visit) -> None:
        """Add the edges that autograd shows, and inferred ones from the tensors that it doesn't track."""
        waiting = [private.node_of(tensor) for tensor in tensors if self._place_of(tensor)]
        is_tracked, met, names = len(waiting) == len(tensors), set[int](), dict[str, None]()
        while waiting:
            node = waiting.pop()
            self.owners.setdefault(private.number_of(node) or 0, call)
            if (name := node.name()) == "CellCustomBackward":
                call.attributes["functions"] = ("bprop",)
            elif name.isidentifier() and name != "Contiguous":  # a compiled graph's has numbers
                names[f"mindspore.{name}"] = None
            for earlier, slot in node.next_functions:
                if earlier is None or (number := private.number_of(earlier)) is None:
                    continue
                if value := self._values.get((number, slot)):
                    call.connect(value)
                elif number not in met:
                    met.add(number)
                    waiting.append(earlier)
        if names:
            call.attributes["operators"] = tuple(names)[:MAX_OPERATORS]
        loose = visit.loose if len(visit.loose) <= MAX_LOOSE else visit.loose[:4] + visit.loose[4 - MAX_LOOSE :]
        for value in loose if is_tracked else (*visit.arguments, *loose):
            call.connect(value, "inferred")
