"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all. It exits with 1 if a target is missed."""

import compileall
import importlib
import sys

import dumpline

NAMES = (
    "kernel",
    "startup",
    "analyze",
    "graphs",
    "cluster",
    "small_steps",
    "live",
    "stalls",
    "growth",
    "watchpoints",
    "queries",
    "sweeps",
    "serving",
    "opening_page",
    "recorder",
    "pynative",
    "device",
    "msprobe",
    "zoo",
    "silent",
    "architectures",
    "soak",
)


def main() -> int:
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {min(unknown)}. Choose from {', '.join(NAMES)}.")
    compileall.compile_dir(dumpline.__path__[0], quiet=1)  # as an ordinary install is
    missed = False
    for name in sys.argv[1:] or NAMES:
        print(f"\n{name}", flush=True)
        for what, ratio, target, met in importlib.import_module(f"benchmarks.{name}").run():
            print(f"  {what:<72} {ratio:8.2f}x  {target:<16} {'met' if met else 'MISSED'}", flush=True)
            missed |= not met
    return int(missed)


sys.exit(main())
