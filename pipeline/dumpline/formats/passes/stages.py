"""Which stage of the compiler each saved file belongs to, and the order of the stages. Names alone decide."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from dumpline.graph.checks import separate_names

GRAPH_KINDS = ("ir", "pb")
"""The kinds of file that are parsed. The others, `dot` and `dat`, are only listed."""
ACTORS = "actor_set"
INNER_FOLDERS = (ACTORS, "verbose_ir_files", "om")

_KINDS = re.compile(r".+\.(ir)|ms_output_.+\.(pb)|.+_\d{4,}\.(dot|dat)|trace_code_graph(?:_\d+)+")
# The memory planner also saves the graph that it was given, and that one is a stage.
_MEMORY_REPORT = re.compile(r"(?:[A-Za-z]+_)?somas_(?!input_graph_).+\.ir")
_FAILURE_REPORT = re.compile(r"analyze_fail.*\.(?:ir|dat)")
_SEQUENCE = re.compile(r"(.+)_(\d{4,9})")
_SNAPSHOT = re.compile(r"ms_output_(optimize|before_opt|after_opt|vm_build)(?:_(\d+))?")
# A .pb has no sequence number. It is written after (or with -, before) the first of these stages that was saved.
_NEIGHBOURS = {
    "optimize": ["optimize"],
    "before_opt": [
        "hwopt_cpu_custom_optimization_after_graph_{}",
        "hwopt_d_after_optimization_without_backend_graph_{}",
        "hwopt_common_after_graph_{}",
        "-graph_build_{}",
    ],
    "after_opt": ["-graph_before_reset_id_{}", "-graph_build_{}", "hwopt_common_final_graph_{}"],
    "vm_build": ["graph_build_{}"],
}


@dataclass(frozen=True, slots=True)
class SavedStage:
    name: str
    files: dict[str, str]
    """The path of each kind."""


def kind_of(path: str) -> str | None:
    name = posixpath.basename(path)
    match = _KINDS.fullmatch(name) if not name.startswith(".") else None
    return match and (match[1] or match[2] or match[3] or "ir")


def is_numbered_stage(name: str) -> bool:
    """Whether a file has the sequence number of `save_graphs`, which a dump's own graphs lack."""
    return kind_of(name) is not None and bool(_label(name)[1])


def why_skipped(path: str) -> str | None:
    if path.lower().endswith(".mindir"):
        return "is a MindIR export, which is not read"
    if path.endswith(".ir") and posixpath.dirname(path).endswith(f"/{ACTORS}"):
        return "describes the runtime's actors and not a graph"
    if _MEMORY_REPORT.fullmatch(posixpath.basename(path)):
        return "is a report of the memory planner and not a graph"
    if _FAILURE_REPORT.fullmatch(posixpath.basename(path)):
        return "is the report of a compilation that failed. Open it as text, and look for the last arrow"
    return None


def arrange(paths: Iterable[str]) -> list[SavedStage]:
    """In the order in which they were written. A name keeps its sequence number only where the stage recurs."""
    files = [(*_label(path), kind, path) for path in paths if (kind := kind_of(path)) and not why_skipped(path)]
    numbered = sorted((int(number), label) for label, number, _, _ in files if number)
    last = {re.sub(r"^\d+_", "", label): number for number, label in numbered}
    groups: list[tuple[str, str, dict[str, str]]] = []
    for label, number, kind, path in sorted(files, key=lambda file: (_place(file[0], file[1], last), file)):
        if not groups or groups[-1][0] != label or kind in groups[-1][2] or (kind == "ir" and number):
            groups.append((label, number, {}))
        groups[-1][2][kind] = path
    counts = Counter(label for label, _, _ in groups)
    names = [f"{label}_{number}" if counts[label] > 1 and number else label for label, number, _ in groups]
    separate_names(names)
    return [SavedStage(name, group[2]) for name, group in zip(names, groups, strict=True)]


def begins_compilation(stage: str) -> bool:
    return stage.startswith("00_")


def _label(path: str) -> tuple[str, str]:
    """The stage, and the sequence number if there is one."""
    stem = posixpath.splitext(posixpath.basename(path))[0]
    match = None if stem.startswith("ms_output_") else _SEQUENCE.fullmatch(stem)
    return (match[1], match[2]) if match else (stem, "")


def _place(label: str, number: str, last: dict[str, int]) -> float:
    """`last` has each stage's last sequence number: a later compilation overwrites a .pb."""
    if number:
        return int(number)
    if match := _SNAPSHOT.fullmatch(label):
        for distance, neighbour in enumerate(_NEIGHBOURS[match[1]]):
            if (place := last.get(neighbour.removeprefix("-").format(match[2]))) is not None:
                return place + (-1 if neighbour[0] == "-" else 1) * (distance + 1) / 10
    return math.inf
