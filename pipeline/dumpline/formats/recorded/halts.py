"""Where a recording's ranks stand, from their pulses and from what those that are stuck or have raised wrote down."""

import time
from dataclasses import replace
from typing import NamedTuple

from dumpline.blobs.source import Source
from dumpline.formats.contract import Memo
from dumpline.formats.failures import problem_of
from dumpline.formats.recorded import layout, pulse
from dumpline.model.codec import decode
from dumpline.model.halts import Halt
from dumpline.model.verdict import Problem

MAX_HALT_BYTES = 1 << 16
SECOND_LOOK_SECONDS, WATCHED_SECONDS = 0.7, 3.0
"""A heartbeat has stopped if it stands still for so long on the reader's own clock: in one scan, or under a watcher."""


class Start(NamedTuple):
    folder: str
    names: set[str]
    """Those of its files."""
    is_closed: bool
    is_over: bool
    """True if the rank has been started again."""


def halts_of(source: Source, memo: Memo, starts: list[Start]) -> dict[str, Halt | Problem]:
    """By folder. A watcher leaves out the ranks that run as usual while all do, or each step would be news."""
    told = {start.folder: _told(source, start.folder) for start in starts if layout.HALT in start.names}
    is_troubled = any(start.folder in told and not start.is_over for start in starts)
    beating = [start for start in starts if layout.PULSE in start.names]
    wanted = [start for start in beating if start.is_closed or start.is_over or is_troubled or not memo.watching]
    pulses = {start.folder: _pulse(source, memo, start) for start in wanted}
    is_open = [start for start in wanted if not (start.is_closed or start.is_over)]
    if is_open and not memo.watching:
        time.sleep(SECOND_LOOK_SECONDS)
    alive = {start.folder for start in is_open if _is_alive(source, memo, start, pulses[start.folder])}
    halts = {}
    for start in starts:
        own, report = pulses.get(start.folder), told.get(start.folder)
        resumed = _resumed(memo, start, report)
        if halt := _joined(own, report, is_alive=start.folder in alive) or resumed:
            halts[start.folder] = halt
    return halts


def _resumed(memo: Memo, start: Start, report: Halt | Problem | None) -> Halt | None:
    """What is left of a rank's last report once it has gone on. Other hosts may yet say that they wait for it."""
    if isinstance(report, Halt):
        memo.shared[start.folder, "resumed"] = Halt("resumed", report.step, seconds=report.seconds)
    return None if start.is_closed else memo.shared.get((start.folder, "resumed"))


def _joined(own: Halt | Problem | None, report: Halt | Problem | None, *, is_alive: bool) -> Halt | Problem | None:
    if isinstance(report, Problem) or not isinstance(own, Halt):
        return report or own
    if report and (report.state == "raised" or (report.step == own.step and own.phase != "closed")):
        if report.state == "raised":
            return replace(report, calls=own.calls)
        if is_alive:  # its heartbeat would make each scan's record another
            has_moved = report.last_call is not None and any(call.order > report.last_call for call in own.calls)
            return replace(report, calls=own.calls, still=0.0 if has_moved else report.still)
        still = {"still": own.still, "uptime": own.uptime, "time": own.time, "phase": own.phase}
        return replace(report, calls=own.calls, has_ended=True, **still)  # type: ignore[arg-type]
    if own.phase == "closed":
        last = {(call.group, call.peer, call.op * (call.peer is not None)): call for call in own.calls}
        calls = sorted(last.values(), key=lambda call: call.order)
        return replace(own, state="closed", has_ended=True, calls=calls)
    return replace(own, uptime=0.0, time=0.0, still=0.0) if is_alive else replace(own, has_ended=True)


def _is_alive(source: Source, memo: Memo, start: Start, before: Halt | Problem | None) -> bool:
    if not isinstance(before, Halt):
        return False
    if not memo.watching:
        return not isinstance(now := _pulse(source, memo, start), Halt) or now.uptime != before.uptime
    uptime, since = memo.shared.get((start.folder, "beat"), (None, 0.0))
    if uptime != before.uptime:
        memo.shared[start.folder, "beat"] = before.uptime, time.monotonic()
    return bool(uptime != before.uptime or time.monotonic() - since < WATCHED_SECONDS)


def _pulse(source: Source, memo: Memo, start: Start) -> Halt | Problem | None:
    path = f"{start.folder}/{layout.PULSE}"
    if start.is_closed and (known := memo.shared.get(path)):
        halt: Halt = known
        return halt
    try:
        halt = pulse.decode_pulse(source.read(path, pulse.WHOLE_BYTES))
    except OSError as error:
        return None if isinstance(error, FileNotFoundError) else problem_of(path, error)
    except ValueError:
        return Problem(path, "is damaged, so nothing shows where its rank stopped")
    if memo.watching and halt.phase == "closed":
        memo.shared[path] = halt
    return halt


def _told(source: Source, folder: str) -> Halt | Problem | None:
    path = f"{folder}/{layout.HALT}"
    try:
        halt = decode(Halt, source.read(path, MAX_HALT_BYTES).decode("utf-8-sig"))
    except OSError as error:
        return None if isinstance(error, FileNotFoundError) else problem_of(path, error)  # it has moved on
    except ValueError:
        return Problem(path, "is damaged, so nothing shows why its rank stopped")
    return replace(halt, has_ended=halt.state == "raised")
