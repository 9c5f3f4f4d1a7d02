"""Right answers on programs with a silent mistake, and false alarms on correct ones.

`python -m benchmarks.silent [--level light|module] [--keep FOLDER] [healthy|faulty|NAME ...]` runs a part.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measuring import Row, at_least, at_most, note

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = ROOT / "benchmarks" / "programs"
LEVELS = ("module", "light")
PATIENCE_SECONDS = 900

Json = dict[str, Any]


class Failed(Exception):
    """A program or its analysis gave no verdict."""


class Trial(NamedTuple):
    program: Path
    answer: Json
    fixed: bool = False

    @property
    def name(self) -> str:
        return self.program.stem + "-fixed" * self.fixed

    @property
    def faulty(self) -> bool:
        return bool(self.answer) and not self.fixed


def run(levels: Collection[str] = LEVELS, names: Collection[str] = (), keep: Path | None = None) -> Iterator[Row]:
    trials = [each for each in _trials() if not names or {each.program.stem, each.program.parent.name} & set(names)]
    for level in levels:
        found, alarms = [], []
        with ThreadPoolExecutor(2) as pool:
            for trial, wrong in zip(trials, pool.map(partial(_mistake, level, keep), trials), strict=True):
                note(f"{level} {trial.name}: {wrong or ('right' if trial.faulty else 'quiet')}")
                if trial.faulty:
                    found.append(not wrong)
                else:
                    alarms.append(bool(wrong))
        if found:
            yield at_least(f"Share of {len(found)} faults that are named, {level} level", sum(found) / len(found), 0.8)
        yield at_most(f"False alarms on {len(alarms)} correct programs, {level} level", sum(alarms), 0)


def _trials() -> Iterator[Trial]:
    answers = json.loads((PROGRAMS / "faulty" / "expected.json").read_text())
    for program in sorted(PROGRAMS.glob("healthy/*.py")):
        yield Trial(program, {})
    for program in sorted(PROGRAMS.glob("faulty/*.py")):
        yield Trial(program, answers[program.stem])
        yield Trial(program, answers[program.stem], fixed=True)


def _mistake(level: str, keep: Path | None, trial: Trial) -> str | None:
    """What is wrong with the verdict on a program, if anything."""
    try:
        verdict = _verdict(level, keep, trial)
    except Failed as failure:
        return f"FAILED, {failure}"
    first = next((each for each in verdict["findings"] if each["severity"] != "note"), None)
    if first is None:
        if trial.faulty:
            return f"MISSED, {verdict['status']}"
        return None if verdict["status"] == "healthy" else f"FALSE ALARM, {verdict['status']}"
    said = f"{first['kind']} at rank {first['rank']}, step {first['step']}, {first['node']}"
    if not trial.faulty:
        return f"FALSE ALARM, {said}"
    answer, text = trial.answer, f"{first['node']} {first['summary']}"
    low, high = answer["steps"]
    checks = {
        "kind": first["kind"] in answer["kinds"],
        "step": first["step"] is not None and low <= first["step"] <= high,
        "rank": "ranks" not in answer or first["rank"] in answer["ranks"],
        "place": "says" not in answer or any(word in text for word in answer["says"]),
    }
    wrong = [name for name, held in checks.items() if not held]
    return f"WRONG {' and '.join(wrong)}, {said}" if wrong else None


def _verdict(level: str, keep: Path | None, trial: Trial) -> Json:
    with tempfile.TemporaryDirectory() as scratch:
        env = {name: value for name, value in os.environ.items() if not name.startswith("DUMPLINE_")}
        paths = [os.path.abspath(each) for each in env.get("PYTHONPATH", "").split(os.pathsep) if each]
        env |= {
            "PYTHONPATH": os.pathsep.join([str(ROOT), *paths]),
            "OMP_NUM_THREADS": "1",
            "DUMPLINE_LEVEL": level,
            "DUMPLINE_STORE": f"{scratch}/store",
        }
        if trial.answer.get("probe"):
            env["DUMPLINE_PROBE"] = "1"
        out = Path(keep or scratch, level, trial.name).resolve()
        if not out.exists():
            out.parent.mkdir(parents=True, exist_ok=True)
            job = _python([trial.program, out, *["--fixed"] * trial.fixed], scratch, env)
            if job.returncode:
                shutil.rmtree(out, ignore_errors=True)  # or it would be taken for a whole recording next time
                raise Failed(f"the program ended with {job.returncode}: {job.stderr.strip()[-200:]}")
        analysis = _python(["-m", "dumpline", "analyze", out, "--json", "--concurrency", "1"], scratch, env)
    try:
        verdict = json.loads(analysis.stdout)
    except ValueError:
        verdict = {}
    if "findings" not in verdict:
        raise Failed(f"no verdict: {(analysis.stderr or analysis.stdout).strip()[-200:]}")
    return verdict


def _python(arguments: list[str | Path], folder: str, env: dict[str, str]) -> subprocess.CompletedProcess[str]:
    """Runs in a group of its own, so that a job that hangs is ended with its ranks."""
    pipe, command = subprocess.PIPE, [sys.executable, *arguments]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=pipe, stderr=pipe, text=True, process_group=0) as job:
        try:
            output, errors = job.communicate(timeout=PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGKILL)
            output, errors = "", f"still running after {PATIENCE_SECONDS} s"
    return subprocess.CompletedProcess(command, job.returncode, output, errors)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.silent", description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="healthy|faulty|NAME")
    parser.add_argument("--level", choices=LEVELS, help="by default, both")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep recordings here, and reuse those it has")
    args = parser.parse_args()
    if unknown := set(args.names) - {"healthy", "faulty", *(each.program.stem for each in _trials())}:
        parser.error(f"there is no program {min(unknown)}")
    missed = False
    for what, figure, target, met in run([args.level] if args.level else LEVELS, args.names, args.keep):
        print(f"  {what:<72} {figure:8.2f}  {target:<16} {'met' if met else 'MISSED'}", flush=True)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
