"""Keep a rank's step, phase and last collectives in a mapped file, where they outlive a kill."""

import mmap
import time
from collections import deque
from pathlib import Path

from dumpline.capture.earlier_starts import replace_file
from dumpline.formats.recorded import pulse
from dumpline.model.halts import PHASES, Entered, Phase

KEPT_STEPS = 16

_NUMBERS = {phase: number for number, phase in enumerate(PHASES)}


class Pulse:
    """The training thread only copies into memory. That is a plain buffer until another thread makes the file."""

    def __init__(self, step: int, *, has_peers: bool) -> None:
        self.has_peers = has_peers
        self.size = pulse.WHOLE_BYTES if has_peers else pulse.HEAD_BYTES
        self._memory: bytearray | mmap.mmap = bytearray(pulse.MAGIC.ljust(self.size, b"\0"))
        self.ticks = 0
        """This rises with each sign that the training thread is getting on."""
        self.last_call = -1
        self.phase: Phase = "loading"
        self.step, self.step_began = step, time.monotonic()
        self.durations: deque[float] = deque(maxlen=KEPT_STEPS)
        self.longest = 0.0
        """This is the longest step but the first."""
        self._began = self.step_began
        self._channels: dict[object, int] = {}
        pulse.STEP.pack_into(self._memory, pulse.STEP_AT, step)

    def begin_step(self, step: int, phase: Phase) -> None:
        now = time.monotonic()
        if step != self.step:
            self.longest = max(self.longest, now - self.step_began) if self.durations else 0.0
            self.durations.append(now - self.step_began)
        self.step, self.step_began = step, now
        self.enter(phase)
        pulse.STEP.pack_into(self._memory, pulse.STEP_AT, step)

    def enter(self, phase: Phase) -> None:
        self.phase, self._memory[pulse.PHASE_AT] = phase, _NUMBERS[phase]
        self.ticks += 1

    def note_call(self, call: Entered) -> None:
        """A group or a peer beyond the file's room is left out."""
        self.last_call = call.order  # first, since the watchdog reads it once the ticks have changed
        self.ticks += 1
        key = call.group, call.peer, call.peer is not None and call.op
        channel = self._channels.setdefault(key, len(self._channels))
        at = pulse.HEAD_BYTES + (channel * pulse.DEPTH + call.seq % pulse.DEPTH) * pulse.SLOT_BYTES
        if at < self.size:
            self._memory[at : at + pulse.SLOT_BYTES] = pulse.encode_call(call)

    def beat(self, still: float) -> tuple[float, float]:
        """Return the time and the uptime."""
        times = time.time(), time.monotonic() - self._began
        pulse.BEAT.pack_into(self._memory, pulse.BEAT_AT, *times, still)
        return times

    def map_to(self, path: Path) -> None:
        """Raises OSError. The file is filled first, because a full disk would kill a process that wrote to its map."""
        replace_file(path, bytes(self._memory))
        with path.open("r+b") as file:
            mapped = mmap.mmap(file.fileno(), self.size)
        mapped[:] = self._memory
        self._memory = mapped

    def unmap(self) -> None:
        mapped, self._memory = self._memory, bytearray(self._memory[:])
        if isinstance(mapped, mmap.mmap):
            mapped.close()
