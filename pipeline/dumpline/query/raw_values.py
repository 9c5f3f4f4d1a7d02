"""A measured tensor's elements, read again from its file and checked against what was measured."""

import contextlib
import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from dumpline import kernel
from dumpline.blobs.contract import Blobs
from dumpline.blobs.packs import Pruned
from dumpline.errors import BadFile, MissingObject, ValuesUnavailable
from dumpline.formats.gather import MAX_READ_BYTES, gather
from dumpline.formats.payload import from_stream
from dumpline.formats.placement import Measured, Placement, stream_of
from dumpline.formats.placing import place_tensor
from dumpline.model.tensors import Chunks
from dumpline.query.raw_files import RawFile, open_raw
from dumpline.query.selection import Selection
from dumpline.results.descriptors import Descriptor

BLOCK_ELEMENTS = 1 << 20
SMALL_BYTES = 64 << 10
"""A tensor up to this size is always read whole and checked, which costs no more requests than a part of it."""

Block = tuple[Selection, NDArray[Any]]
"""Some elements, and their values as a flat array."""


@dataclass(frozen=True, slots=True)
class RawValues:
    blobs: Blobs
    descriptor: Descriptor
    path: str
    node: str
    repeat: int
    """How many earlier tensors of the same file have this name."""
    side: str
    slot: int
    dtype: str
    shape: tuple[int, ...]
    fingerprint: int
    opened: RawFile | None = None
    """The file, from whoever reads many of its tensors and so keeps it open."""

    def blocks(self, selection: Selection) -> Iterator[Block]:
        """The selected elements in C order, a bounded number at a time. Raises ValuesUnavailable, even at the end."""
        whole = selection.ranges == tuple(map(range, self.shape))
        with self._explained(), contextlib.ExitStack() as stack:
            placement, remote, doubtful = self._open(stack, selection.count > BLOCK_ELEMENTS)
            # A pass over the whole tensor checks it on the way, unless that isn't the order in which it was measured.
            on_the_way = whole and not doubtful and not placement.layout.fortran
            if doubtful or (whole and not on_the_way):
                self._check_all(placement)
            accumulator = kernel.Accumulator(self.dtype, selection.count)
            for block in selection.blocks(BLOCK_ELEMENTS):
                values = gather(placement, block.ranges, remote=remote)
                if on_the_way:
                    accumulator.update(values.view("u1").data)
                yield block, values
            if on_the_way:
                self._check(accumulator)

    def check(self) -> None:
        """Raises ValuesUnavailable if the values could not be read."""
        with self._explained(), contextlib.ExitStack() as stack:
            placement, _, doubtful = self._open(stack, False)
            if doubtful:
                self._check_all(placement)

    def _open(self, stack: contextlib.ExitStack, many_blocks: bool) -> tuple[Placement, bool, bool]:
        """The values, whether they are remote, and whether to check them all before any is used."""
        artifact = self.descriptor.artifact
        file = artifact.files.paths.index(self.path)
        raw = self.opened or stack.enter_context(open_raw(self.blobs, self.descriptor, file))
        measured = Measured(self.side, self.slot, self.shape)
        placement = place_tensor(artifact, file, self.node, self.repeat, raw.read, raw.size, measured)
        layout = placement.layout
        if (layout.dtype, layout.shape) != (self.dtype, self.shape):
            raise BadFile(f"now holds {layout.dtype}{list(layout.shape)}, not {self.dtype}{list(self.shape)}")
        if layout.nbytes <= SMALL_BYTES:
            data = placement.read(0, layout.nbytes) if layout.nbytes else b""
            return Placement(layout, lambda start, length: data[start : start + length]), False, True
        if many_blocks and layout.fortran and (raw.remote or placement.compressed):
            # Every block has elements all over the file, so it is fetched once.
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            for start in range(0, layout.nbytes, MAX_READ_BYTES):
                copy.write(placement.read(start, min(MAX_READ_BYTES, layout.nbytes - start)))
            copy.flush()
            return Placement(layout, lambda start, length: os.pread(copy.fileno(), length, start)), False, True
        return placement, raw.remote, not raw.untouched

    def _check_all(self, placement: Placement) -> None:
        values = from_stream(placement.layout, stream_of(placement.read, placement.layout.nbytes)).values
        assert isinstance(values, Chunks | memoryview)
        chunks: Iterable[memoryview] = values.chunks if isinstance(values, Chunks) else [values]
        accumulator = kernel.Accumulator(self.dtype, math.prod(self.shape))
        for chunk in chunks:
            accumulator.update(chunk)
        self._check(accumulator)

    def _check(self, accumulator: kernel.Accumulator) -> None:
        if int(kernel.columns([accumulator.finish()])["fingerprint"][0]) != self.fingerprint:
            raise BadFile("holds other values")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        name = f"The uploaded copy of {self.path}" if self.descriptor.pack else self.path
        try:
            yield
        except (FileNotFoundError, NotADirectoryError, MissingObject):
            advice = "Push the dump again." if self.descriptor.pack else "Was it deleted, or is it on another host?"
            raise ValuesUnavailable(f"{name} is gone, and only its statistics are left. {advice}") from None
        except Pruned:
            raise ValuesUnavailable(f"{name} was pruned, and only its statistics are left.") from None
        except OSError as error:
            raise ValuesUnavailable(f"{name} cannot be read: {error.strerror or error}.") from None
        except BadFile as error:
            cause = str(error).partition(". ")[0]
            raise ValuesUnavailable(
                f"{name} has changed since it was measured: it {cause}. Analyze the dump again for its new values."
            ) from None
