"""Find what a rank's earlier starts have left in its folder, and decide what is removed first to make room."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from dumpline.formats.recorded import layout
from dumpline.formats.recorded.layout import Gap, Status
from dumpline.formats.recorded.windows import frames_in
from dumpline.model.codec import decode, encode
from dumpline.model.spans import to_numbers, to_spans

Files = dict[Path, int]
"""This maps each file to its size."""


@dataclass(slots=True)
class EarlierStart:
    folder: Path
    status: Status | None
    fixed_bytes: int = 0
    """This is the size of the start's status file."""
    ordinary: list[Files] = field(default_factory=list)
    """These are the start's steps, oldest first."""
    evidence: Files = field(default_factory=dict)
    """These are the step of its fault and the one before, which the diagnosis reads too."""
    steps: list[int] = field(default_factory=list)

    def note_removal(self) -> None:
        """Note the removal once. A step whose file is still there counts, whatever the gaps say."""
        if self.status and self.steps:
            gap, self.steps = Gap(self.steps[0], self.steps[-1], layout.REMOVED), []
            self.status.gaps.append(gap)
            with contextlib.suppress(OSError):
                replace_file(self.folder / layout.STATUS, encode(self.status))


def earlier_starts(rank_folder: Path) -> tuple[list[EarlierStart], Path]:
    """Return the earlier starts, oldest first, and the folder for the next. Raises OSError."""
    matches = (layout.RESTART.fullmatch(folder.name) for folder in rank_folder.iterdir())
    numbers = sorted(int(match[1]) for match in matches if match)
    starts = [_read(folder) for folder in (rank_folder, *(rank_folder / layout.restart_name(n) for n in numbers))]
    if not numbers and not (starts[0].steps or starts[0].fixed_bytes):
        return [], rank_folder
    _free_statuses(starts)
    return starts, rank_folder / layout.restart_name(max(numbers, default=0) + 1)


def replace_file(path: Path, data: bytes) -> None:
    """Write a file so that it appears whole or not at all."""
    draft = path.with_name(f".{path.name}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


def _free_statuses(starts: list[EarlierStart]) -> None:
    """A status goes with its start's last step, unless it tells of a fault or shows that one was abandoned."""
    faults: list[int] = []
    for start in starts:
        status = start.status
        first_step = status.origin.first_step if status and status.origin else 0
        abandons = any(first_step <= fault for fault in faults)
        faults = [fault for fault in faults if fault < first_step]
        if status and status.fault is not None:
            faults.append(status.fault)
        elif status and not abandons and not start.evidence:
            start.ordinary.append({start.folder / layout.STATUS: start.fixed_bytes})
            start.fixed_bytes = 0


def _read(folder: Path) -> EarlierStart:
    steps: dict[int, Files] = {}
    with_values: list[int] = []
    for path in folder.glob("steps_*/*"):
        if match := layout.STEP_FILE.fullmatch(path.name) or layout.VALUES_FILE.fullmatch(path.name):
            steps.setdefault(int(match[1]), {})[path] = path.stat().st_size
            with_values += [int(match[1])] if match.re is layout.VALUES_FILE else []
        elif path.name.startswith(".step_") and path.name.endswith(".tmp"):
            path.unlink()
    windows, light = list[tuple[int, Files]](), list[int]()
    for path in (path for path in folder.glob("window_*") if layout.WINDOW_FILE.fullmatch(path.name)):
        data = path.read_bytes()
        light += [frame.step for frame in frames_in(data)]
        windows.append((light[-1] if light else 0, {path: len(data)}))
    start = EarlierStart(folder, None, steps=sorted({*steps, *light}))
    with contextlib.suppress(OSError, ValueError):
        start.fixed_bytes = len(text := (folder / layout.STATUS).read_bytes())
        start.status = decode(Status, text)
        start.status.steps = to_spans(
            {*to_numbers(start.status.steps), *start.steps}
        )  # if it was killed, it lists too few
        if text.endswith(b" "):  # the padding served only while it ran
            replace_file(folder / layout.STATUS, text.rstrip())
            start.fixed_bytes = len(text.rstrip())
        start.fixed_bytes += 2 * len(layout.REMOVED) + 100  # for the note of a removal
    # Where the status names no fault because it cannot, the evidence is known by its values.
    fault = start.status.fault if start.status and start.status.origin else min(with_values, default=None)
    for step in [earlier for earlier in start.steps if fault is not None and earlier <= fault][-2:]:
        start.evidence |= steps.pop(step, {})
    start.ordinary = [files for _, files in sorted([*steps.items(), *windows], key=lambda pair: pair[0])]
    graphs = {path: path.stat().st_size for path in folder.glob("graph_*.json")}
    graphs |= {path: path.stat().st_size for name in (layout.PULSE, layout.HALT) for path in folder.glob(name)}
    if start.evidence:
        start.evidence |= graphs
    elif graphs:
        start.ordinary.append(graphs)
    return start
