"""The names and documents that the recorder and its reader share."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from dumpline.model.origins import Origin
from dumpline.model.spans import Spans
from dumpline.model.tensors import Role
from dumpline.model.totals import Totals

FORMAT = "recorded"
SIGNATURE = "dumpline-recording"
VERSION = 2

STATUS = "recording.json"
PULSE = "pulse.bin"
HALT = "halt.json"
RESTART = re.compile(r"restart_(\d{1,9})", re.ASCII)
"""A rank's first start writes in the rank's own folder, and each later one in such a folder in that."""
GRAPH_FILE = re.compile(r"(graph_\d{1,9})\.json", re.ASCII)
SHELF = re.compile(r"steps_\d{1,15}", re.ASCII)
STEP_FILE = re.compile(r"step_(\d{1,15})(?:\.(graph_\d{1,9}))?\.safetensors", re.ASCII)
VALUES_FILE = re.compile(r"step_(\d{1,15})\.values_(\d{1,9})\.safetensors", re.ASCII)
WINDOW_FILE = re.compile(r"window_\d{1,9}\.bin", re.ASCII)
STEPS_PER_SHELF = 1_000
"""A watcher lists again only the folder that is growing."""
REMOVED = "removed to keep the recording within max_bytes"
"""The reason of a gap that was made on purpose."""

DID_NOT_REPEAT = "it came out finite"
"""One value of the attribute `rerun`. It is empty if the fault repeated, and otherwise says why the rerun failed."""

SETTINGS = ("lr", "eps", "weight_decay", "momentum", "beta1", "beta2")
"""The optimizer's, in an update's details."""
MAX_ROWS = 1_000_000
MAX_DOCUMENT_BYTES = 1 << 30

INPUT, OUTPUT = 0, 1
ROW_FIELDS = ("node", "side", "slot", "type", "measurement", "file")
VALUES_INDEX = "index"

Link = Literal["inferred", "control", "written"]
Kind = Literal["operator", "module", "collective", "update", "bookkeeping"]
"""The attribute `kind` of every node that is not a source."""


def restart_name(number: int) -> str:
    return f"restart_{number}"


def shelf_of(step: int) -> str:
    return f"steps_{step - step % STEPS_PER_SHELF}"


def step_name(step: int, graph: str) -> str:
    return f"step_{step}{'.' * bool(graph)}{graph}.safetensors"


def window_name(number: int) -> str:
    return f"window_{number}.bin"


def values_name(step: int, number: int) -> str:
    return f"step_{step}.values_{number}.safetensors"


@dataclass(slots=True)
class Gap:
    first: int
    last: int
    reason: str


@dataclass(slots=True)
class Status:
    """The `recording.json` of one start of a rank."""

    format: str
    version: int
    rank: int
    ranks: int
    level: str = ""
    framework: str = ""
    closed: bool = False
    steps: Spans = field(default_factory=list)
    """Those that were due when this was written."""
    gaps: list[Gap] = field(default_factory=list)
    origin: Origin | None = None
    fault: int | None = None
    """The first step at which a non-finite value did harm."""
    blocks: list[str] = field(default_factory=list)
    """The names of the groups of blocks whose norms a light step has."""
    tags: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Node:
    name: str
    type: str
    role: Role
    scope: str = ""
    source: bool = False
    """Whether it is a weight, an input or a constant, which nothing in the step computes."""
    micro_batch: int = 0
    inputs: list[tuple[int, int]] = field(default_factory=list)
    """Each is an earlier node and one of its output slots."""
    links: dict[int, Link] = field(default_factory=dict)
    outputs: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)
    stack: int = -1
    result: bool = False
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class GraphDocument:
    nodes: list[Node]
    stacks: list[list[tuple[str, int, str]]]


@dataclass(slots=True)
class StepDocument:
    """The metadata of a step's file."""

    types: list[tuple[str, tuple[int, ...]]]
    logged: list[tuple[str, Role, int]] = field(default_factory=list)
    """The name, role and occurrence of each array given to `log`. Node -1 is the first."""
    details: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By row."""
    files: list[int] = field(default_factory=list)
    """The size of each file of values."""
    problems: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    totals: Totals | None = None
