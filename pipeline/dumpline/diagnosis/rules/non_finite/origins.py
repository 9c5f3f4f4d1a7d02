"""A place where non-finite values began, and what became of them."""

from dataclasses import dataclass, field
from typing import Literal

from dumpline.graph.masks import makes_mask
from dumpline.graph.step import Call, Value

How = Literal["born", "masked", "received", "input", "constant", "state", "gap"]


@dataclass(eq=False, slots=True)
class Origin:
    how: How
    value: Value
    call: Call | None
    """What produced the value or, for one that came from elsewhere, what first read it."""
    certain: bool = True
    """True if everything that the call read is known to have been finite."""
    mask: "Origin | None" = None
    """The mask of which the call made it."""
    harm: str = ""
    """How it left the step, as in `Value.fate`, or `integers`. Empty if it didn't."""
    absorbed_by: Call | None = None
    overtaken: bool = False
    """True if it met a more telling origin, which then answers for both."""
    worsened: bool = False
    """True if it is seen to have led to NaN or +Inf."""
    misused: bool = False
    """True for a mask that a call turned into an origin of its own."""
    taken_for_mask: bool = False
    """True if it is harmless only in that it looks like a mask."""
    spared: bool = False
    """True if it is harmless only in that the gradients stayed finite."""
    returned: bool = False
    """True for a mask that the graph returns, as in masked logits."""
    reached_loss: bool = False
    came_back: bool = False
    """True if a backward call read it after a forward call had absorbed it."""
    made_integers: bool = False
    """True if its NaN was turned into integers, which hide it."""
    follows: "Origin | None" = None
    """One that decided, through a comparison or an index, what the call was given."""
    calls: set[Call] = field(default_factory=set)
    """Those whose outputs it made non-finite."""
    weights: dict[str, str] = field(default_factory=dict)
    """The state that it reached, in order, with the role of each."""

    @property
    def non_finite(self) -> int:
        return self.value.non_finite or 0

    @property
    def own_call(self) -> Call | None:
        """None if its call only read it."""
        return None if self.how in ("input", "constant", "state") else self.call

    @property
    def is_filled(self) -> bool:
        """True if it is a constant, or was made as masks are."""
        if self.how in ("born", "gap") and self.call:
            return makes_mask(self.call, self.value)
        return self.how == "constant"

    @property
    def only_in_gradients(self) -> bool:
        """True if the forward pass dropped it, and the backward pass brought it back."""
        return self.came_back and not self.reached_loss

    @property
    def has_unseen_past(self) -> bool:
        if self.how == "input":
            return self.value.facts.unseen_past
        return bool(self.how == "born" and self.call and self.call.facts.unseen_past)

    @property
    def may_be_received(self) -> bool:
        """True if it came out of a module that exchanges values with other ranks."""
        return bool(self.how == "born" and self.call and self.call.facts.collectives)
