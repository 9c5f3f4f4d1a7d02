"""A rank's `pulse.bin`: its step, phase, heartbeat and last collectives. The job writes it through a map."""

import struct
import zlib

from dumpline.model.halts import PHASES, Entered, Halt

MAGIC = b"dumpline-pulse\n\0"
STEP, STEP_AT = struct.Struct("<q"), 16
PHASE_AT = 24
BEAT, BEAT_AT = struct.Struct("<3d"), 32
"""The time, the seconds since the recorder started, and those for which the training thread has been still."""
HEAD_BYTES = 64
CHANNELS, DEPTH = 48, 8
"""So many groups and peers each have their last so many calls."""
_CALL = struct.Struct("<4qi20s40s32s12s156s")
SLOT_BYTES = 4 + _CALL.size
"""A CRC-32 comes first, since a kill may fall in the middle of a write."""
WHOLE_BYTES = HEAD_BYTES + CHANNELS * DEPTH * SLOT_BYTES


def encode_call(call: Entered) -> bytes:
    """A source that is too long keeps its end. So does a name, and members are then left out."""
    numbers = (-1 if number is None else number for number in (call.seq, call.order, call.step, call.count, call.peer))
    members = call.members if len(call.members) <= 32 else ""
    texts = call.op, call.group[-40:], members, call.dtype
    data = _CALL.pack(*numbers, *(text.encode() for text in texts), (call.source or "").encode()[-156:])
    return zlib.crc32(data).to_bytes(4, "little") + data


def decode_pulse(data: bytes) -> Halt:
    """Raises ValueError."""
    if not data.startswith(MAGIC) or len(data) < HEAD_BYTES or data[PHASE_AT] >= len(PHASES):
        raise ValueError
    [step], phase, beat = STEP.unpack_from(data, STEP_AT), PHASES[data[PHASE_AT]], BEAT.unpack_from(data, BEAT_AT)
    if not (0 <= step < 10**15 and all(0 <= seconds < 1e11 for seconds in beat)):
        raise ValueError
    slots = (data[at : at + SLOT_BYTES] for at in range(HEAD_BYTES, len(data) - SLOT_BYTES + 1, SLOT_BYTES))
    calls = [
        _call_in(slot) for slot in slots if any(slot[:8]) and zlib.crc32(slot[4:]).to_bytes(4, "little") == slot[:4]
    ]
    calls.sort(key=lambda call: call.order)
    return Halt("running", step, phase, calls=calls, time=beat[0], uptime=beat[1], still=beat[2])


def _call_in(slot: bytes) -> Entered:
    seq, order, *rest = _CALL.unpack_from(slot, 4)
    step, count, peer = (None if number < 0 else number for number in rest[:3])
    op, group, members, dtype, source = (text.rstrip(b"\0").decode(errors="ignore") for text in rest[3:])
    return Entered(op, group, members, seq, order, step, dtype, count, peer, source or None)
