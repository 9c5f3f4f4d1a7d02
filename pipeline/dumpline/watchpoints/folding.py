"""Checking tensors against their own earlier steps, as a fold that can be saved and resumed after any step."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dumpline.watchpoints.hits import Collector, Results
from dumpline.watchpoints.judgement import Judgement
from dumpline.watchpoints.rows import Rows
from dumpline.watchpoints.watchpoint import OnHistory, Watchpoint


@dataclass(slots=True)
class Track:
    """What one watchpoint remembers of one rank."""

    step: int = -1
    tensors: list[str] = field(default_factory=list)
    memory: str = ""
    """A row of little-endian float64 for each tensor, in base64: JSON has no NaN, and lists of numbers are slow."""


@dataclass(slots=True)
class History:
    """Its size depends on the number of tensors and ranks, and not on that of steps."""

    tracks: dict[str, dict[int, Track]] = field(default_factory=dict)
    """By the watchpoint's digest, so that one which is changed starts afresh, and then by rank."""


@np.errstate(all="ignore")
def check_history(watchpoints: Sequence[Watchpoint], table: pa.Table, state: History) -> Results:
    """Changes `state`. The table holds whole steps of any ranks, all later than those already folded for that rank."""
    found = Collector(table)
    wanted = [each for each in watchpoints if isinstance(each, OnHistory)]
    state.tracks = {each.digest: state.tracks.get(each.digest, {}) for each in wanted}
    for watchpoint in wanted:
        for rows in found.select(watchpoint).split("step", "rank"):
            track = state.tracks[watchpoint.digest].setdefault(int(rows.integers("rank")[0]), Track())
            found.add(watchpoint, rows, _advance(watchpoint, rows, track))
    return found.results()


def _advance(watchpoint: OnHistory, rows: Rows, track: Track) -> Judgement:
    step = int(rows.integers("step")[0])
    if step <= track.step:
        raise ValueError(f"Step {step} cannot be folded after step {track.step}. Replay from an earlier state.")
    names, blank = rows.tensors(), watchpoint.blank_memory()
    known, places = pa.array(track.tensors, pa.string()), np.arange(len(names))
    if not names.equals(known):
        places = pc.index_in(names, value_set=known).fill_null(-1).to_numpy().astype(np.int64)
    new = np.flatnonzero(places < 0)
    places[new] = len(track.tensors) + np.arange(len(new))
    kept = np.frombuffer(base64.b64decode(track.memory), "<f8").reshape(-1, len(blank))
    memory = np.concatenate([kept, np.tile(blank, (len(new), 1))])
    ours = memory[places]
    judgement = watchpoint.judge(rows, ours)
    memory[places] = ours
    track.step, track.memory = step, base64.b64encode(memory.astype("<f8").tobytes()).decode()
    track.tensors += names.take(new).to_pylist()
    return judgement
