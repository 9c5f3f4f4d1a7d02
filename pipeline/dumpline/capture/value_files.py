"""Write one step's tensors to safetensors files as they come, so that none is held in memory."""

import contextlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dumpline.capture.folder import RankFolder
from dumpline.capture.step_record import StepRecord
from dumpline.formats.recorded import layout, safetensors
from dumpline.kernel import Buffer

HEADER_BYTES = 32 << 10
"""This much is left free at the start of each file, since a header comes first but is known last."""
FILE_BYTES = 1 << 30
_ENTRY_BYTES, _DIMENSION_BYTES = 96, 20


@dataclass(slots=True)
class _File:
    path: Path
    entries: dict[str, Any] = field(default_factory=dict)
    index: dict[str, list[tuple[str, str, tuple[int, ...]]]] = field(default_factory=dict)
    size: int = 0
    room: int = HEADER_BYTES - 2 * _ENTRY_BYTES


class ValueFiles:
    """After a failure it keeps nothing of the step, which leaves the room to the statistics."""

    def __init__(self, folder: RankFolder, step: int) -> None:
        self._folder, self._step = folder, step
        self._files: list[_File] = []
        self.failure: OSError | None = None
        self.evidence_bytes = 0
        """This much has been kept as evidence, by all who share the step's budget."""

    def add(self, dtype: str, shape: tuple[int, ...], size: int, chunks: Iterable[Buffer]) -> tuple[int, str] | None:
        """Returns the file's number and the tensor's name in it."""
        if self.failure:
            return None
        try:
            file = self._with_room(_ENTRY_BYTES + _DIMENSION_BYTES * len(shape))
            self._append(file, name := str(len(file.entries)), dtype, shape, size, chunks)
        except OSError as error:
            self._fail(error)
            return None
        return len(self._files) - 1, name

    def name_row(self, stored: tuple[int, str], node: str, dtype: str, shape: tuple[int, ...]) -> None:
        """Add a row to its file's index. Rows must be named in their order."""
        self._files[stored[0]].index.setdefault(node, []).append((stored[1], dtype, shape))

    def finish(self) -> list[int]:
        """Returns the files' sizes."""
        try:
            for number, file in enumerate(self._files):
                index = json.dumps(file.index, separators=(",", ":")).encode()
                self._append(file, layout.VALUES_INDEX, "uint8", (len(index),), len(index), [index])
                with file.path.open("r+b") as stream:
                    stream.write(safetensors.header(file.entries, HEADER_BYTES))
                file.path = file.path.replace(file.path.with_name(layout.values_name(self._step, number)))
        except OSError as error:
            self._fail(error)
        return [HEADER_BYTES + file.size for file in self._files]

    def discard(self) -> None:
        for file in self._files:
            with contextlib.suppress(OSError):
                file.path.unlink()
            self._folder.refund(HEADER_BYTES + file.size)
        self._files = []

    def _fail(self, error: OSError) -> None:
        self.failure = error.with_traceback(None)  # whose frames hold the tensor
        self.discard()

    def _with_room(self, needed: int) -> _File:
        if not self._files or self._files[-1].room < needed or self._files[-1].size >= FILE_BYTES:
            path = self._folder.shelf(self._step) / f".{layout.values_name(self._step, len(self._files))}.tmp"
            self._folder.claim(HEADER_BYTES)
            self._files.append(_File(path))
            path.write_bytes(b"")
        self._files[-1].room -= needed
        return self._files[-1]

    def _append(
        self, file: _File, name: str, dtype: str, shape: tuple[int, ...], size: int, chunks: Iterable[Buffer]
    ) -> None:
        self._folder.claim(size)
        start, file.size = file.size, file.size + size
        file.entries[name] = safetensors.entry(dtype, shape, start, file.size)
        with file.path.open("r+b") as stream:
            stream.seek(HEADER_BYTES + start)
            stream.writelines(chunks)


class HeldValues(ValueFiles):
    """Keeps copies in memory, until a thread that may wait for the disk writes them out."""

    def __init__(self, folder: RankFolder, step: int) -> None:
        super().__init__(folder, step)
        self._held: list[tuple[str, tuple[int, ...], int, list[Buffer]]] = []

    def add(self, dtype: str, shape: tuple[int, ...], size: int, chunks: Iterable[Buffer]) -> tuple[int, str] | None:
        self._held.append((dtype, shape, size, [bytes(chunk) for chunk in chunks]))
        return -1, str(len(self._held) - 1)

    def write_out(self, record: StepRecord) -> None:
        stored, self._held = [ValueFiles.add(self, *tensor) for tensor in self._held], []
        values = (value for call in record.calls if stored for value in (*call.inputs, *call.outputs, call.shown))
        for measurement in (value.measurement for value in (*values, *record.logged) if value):
            if measurement and measurement.stored and measurement.stored[0] < 0:
                measurement.stored = stored[int(measurement.stored[1])]
