"""What a dump's format states of the layer that a call belongs to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dumpline.graph.step import Call


@dataclass(frozen=True, slots=True)
class LayerFacts:
    dialect: str = ""
    """The framework and mode that the call shows, if it shows one. Operators of two dialects don't line up."""
    path: str = ""
    """That of its module, such as `blocks.0.norm`."""
    guessed: bool = False
    """True if the path may be another layer's, since a compiler shares code among layers that are alike."""
    kind: str = ""
    """The framework's own layer that it is, or is a part of, as `model.layers` spells it."""
    label: str = ""
    """For an operator, the class of its module, if that is one of the framework's activations."""
    glue: bool = False
    """True for the code between a module's children. It is said to read all of that module's weights."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The layer's, by PyTorch's names and in its sense. An update has its optimizer's."""


Layers = Callable[[Call], LayerFacts]
