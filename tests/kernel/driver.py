"""A kernel whose work is done by `driver.c` in another process, which may be an emulator."""

import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

from dumpline.kernel import change_sums
from dumpline.kernel.dtypes import elements
from dumpline.kernel.paths import KernelPath


@contextmanager
def driven_kernel(command: list[str]) -> Iterator[KernelPath]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(fields, answers):
            for field in map(bytes, fields):
                process.stdin.write(struct.pack("<Q", len(field)) + field)
            process.stdin.flush()
            return [process.stdout.read(*struct.unpack("<Q", process.stdout.read(8))) for _ in range(answers)]

        def measure(dtype, data):
            return ask([dtype.encode(), data, b"", b"", b""], 1)[0]

        def accumulator(dtype, count):
            data = bytearray()
            return SimpleNamespace(update=data.extend, finish=lambda: measure(dtype, data))

        def sum_pairs(dtype, current, previous_dtype, previous, tolerances):
            # The driver trusts its input, which the extension's Python face would have checked.
            sizes = elements(dtype, current).size, elements(previous_dtype, previous).size
            if sizes[0] != sizes[1]:
                raise ValueError(f"Can't compare {sizes[0]} elements with {sizes[1]}.")
            request = [dtype.encode(), current, previous_dtype.encode(), previous, tolerances]
            counts, sums, nonzero, outside = ask(request, 4)
            return struct.unpack("<6q", counts), struct.unpack("<7d", sums), any(nonzero), outside

        yield KernelPath("driver", measure, accumulator, partial(change_sums.compare, sum_pairs))
