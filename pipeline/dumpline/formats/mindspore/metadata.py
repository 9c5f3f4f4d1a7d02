"""The files beside a rank's tensors: the dump's settings, its graphs and their order of launch."""

import contextlib
import json
import os
import re
from dataclasses import dataclass, field, replace
from typing import Any

from dumpline.blobs.source import Source
from dumpline.formats.contract import FoundGraph
from dumpline.formats.failures import problem_of
from dumpline.formats.graph_files import find_graph
from dumpline.formats.mindspore.plan import FORMAT
from dumpline.model.verdict import Problem

SETTINGS, GRAPHS, ORDER = ".dump_metadata", "graphs", "execution_order"
STEP_ENDS, STEP_ENDS_HEADER = "dumpline_step_ends.csv", "step,microseconds"
"""The file in which a `Dumper` notes when each training step ended."""
GRAPH_FILE = re.compile(r"ms_output_trace_code_graph_(\d+)\.pb")
_ORDER_FILE = re.compile(r"ms_global_execution_order_graph_(\d+)\.csv")
# A line with no end may be cut in the middle of its number.
_ITERATION = re.compile(r'(?<![^\r\n])[ "]*(\d{1,15})(?:\.0+)?[ ",;\t]*[\r\n]')
_STEP_END = re.compile(r'(?<![^\r\n])[ "]*(\d{1,15})[ "]*[,;\t][ "]*(\d{1,18})[ "]*[\r\n]')
_FAILURES_MODE, _DEFAULT_SAMPLE = 4, 100
_UNUSABLE = (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)
_MAX_BYTES, _RECENT_BYTES = 64 << 20, 2 << 10


@dataclass(frozen=True, slots=True)
class Settings:
    """What the dump was asked for. The defaults assume nothing."""

    devices: list[int] | None = None
    """The only devices that dump, where that setting has an effect."""
    ends_with_parameters: bool = False
    sparse: bool = False
    """Whether only the operators that overflowed or failed were dumped."""
    counts_per_network: bool = False
    """Whether two networks' launches can get one iteration number. Older releases give it only to one step's graphs."""
    of_failures: bool = False
    """Whether an operator was dumped only if it failed."""
    sample: int = 0
    """How many values of each tensor were dumped, if not all."""


@dataclass(frozen=True, slots=True)
class Graphs:
    found: list[FoundGraph] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def read_settings(source: Source, rank_folder: str) -> Settings | None:
    """A dump is usable without its settings, but is then taken for an ordinary one."""

    def load(name: str) -> Any:
        return json.loads(source.read(f"{rank_folder}/{SETTINGS}/{name}", _MAX_BYTES))

    settings = None
    with contextlib.suppress(*_UNUSABLE):
        asked = load("data_dump.json")
        common = asked["common_dump_settings"]
        settings = _of_ascend(asked)  # this stands if no config.json says which device it was
        config = load("config.json")
        if config["device_target"] in ("CPU", "GPU"):
            settings = Settings()
        on_cpu = config["device_target"] == "CPU"
        release = [int(each) for each in re.findall(r"\d+", config.get("ms_version", ""))]
        return replace(
            settings,
            devices=None if on_cpu else [int(each) for each in common["support_device"]],
            ends_with_parameters=on_cpu and common["dump_mode"] == 0 and common["input_output"] != 1,
            sparse=not on_cpu and bool(common.get("op_debug_mode")),
            counts_per_network=on_cpu and release >= [2, 10],
        )
    return settings


def _of_ascend(asked: Any) -> Settings:
    """What the settings that only Ascend obeys have made of the dump. It samples only an ordinary one."""
    mode, e2e = asked["common_dump_settings"].get("op_debug_mode"), asked.get("e2e_dump_settings") or {}
    sample = int(e2e.get("sample_num", _DEFAULT_SAMPLE)) if e2e.get("sample_mode") and not mode else 0
    return Settings(sparse=mode == _FAILURES_MODE, of_failures=mode == _FAILURES_MODE, sample=sample)


def read_graphs(source: Source, folder: str) -> Graphs:
    graphs = Graphs()
    try:
        listing = source.list(folder)
    except OSError as error:
        return Graphs(problems=[problem_of(folder, error)])
    graphs.problems.extend(each for each in listing.unusable if each.path.endswith(".pb"))
    for name, size, time in sorted(listing.files):
        if match := GRAPH_FILE.fullmatch(name):
            found = find_graph(source, match[1], FORMAT, f"{folder}/{name}", size, time)
            if isinstance(found, Problem):
                graphs.problems.append(found)
            else:
                graphs.found.append(found)
    return graphs


def read_launches(source: Source, folder: str, only_recent: bool) -> dict[str, set[int]]:
    """For each graph with an order file, the iterations that it began."""
    begun: dict[str, set[int]] = {}
    with contextlib.suppress(OSError):
        for name, _, _ in source.list(folder).files:
            if match := _ORDER_FILE.fullmatch(name):
                begun[match[1]] = set()
                with contextlib.suppress(OSError):
                    text = _lines(source, f"{folder}/{name}", only_recent)
                    begun[match[1]] = set(map(int, _ITERATION.findall(text)))
    return begun


def read_step_ends(source: Source, folder: str, only_recent: bool) -> dict[int, list[int]] | None:
    """When each training step ended, in each job. None unless the folders are numbered by training steps."""
    try:
        text = _lines(source, f"{folder}/{STEP_ENDS}", only_recent)
    except OSError:
        return None
    ends: dict[int, list[int]] = {}
    for step, time in _STEP_END.findall(text):
        ends.setdefault(int(step), []).append(int(time))
    return ends


def _lines(source: Source, path: str, only_recent: bool) -> str:
    with source.open(path) as file:
        size = file.seek(0, os.SEEK_END)
        if file.seek(max(0, size - _RECENT_BYTES) if only_recent else 0):
            file.readline()  # it may have begun earlier
        return file.read(min(size, _MAX_BYTES)).decode("utf-8-sig", errors="replace")
