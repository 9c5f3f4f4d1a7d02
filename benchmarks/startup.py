"""The time to start, against that of importing NumPy."""

import sys

from benchmarks.measuring import DUMPLINE, Row, at_most, cost_of, note

ROUNDS = 15


def run() -> list[Row]:
    commands = [(sys.executable, "-c", "import numpy"), (DUMPLINE, "--help"), (sys.executable, "-c", "import dumpline")]
    rounds = [[cost_of(*command).seconds for command in commands] for _ in range(ROUNDS)]
    numpy, helping, importing = map(min, zip(*rounds, strict=True))
    note(f"import numpy {numpy:.3f} s, --help {helping:.3f} s, import dumpline {importing:.3f} s")
    return [
        at_most("Time of dumpline --help, against import numpy", helping / numpy, 3),
        at_most("Time of import dumpline, against import numpy", importing / numpy, 1.5),
    ]
