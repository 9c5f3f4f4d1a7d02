"""An entry of a watchpoint file's `ignore`."""

from typing import Annotated

from pydantic import Field

from dumpline.model.kinds import Kind
from dumpline.watchpoints.fields import AnyCase, Model
from dumpline.watchpoints.selection import Choice, Text

MAX_ENTRIES = 100
MAX_REASON = 1_000


class Ignore(Model):
    """Turns a kind of finding off. The verdict says how many it has left out."""

    kind: Annotated[Kind, AnyCase] = Field(description="The finding's kind.")
    nodes: Choice[Text] | None = Field(
        default=None, description="Globs of whole names. * is any text and ? any character. By default every node."
    )
    reason: str | None = Field(default=None, max_length=MAX_REASON, description="Why, for whoever reads the verdict.")
