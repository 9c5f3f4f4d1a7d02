"""The zoo's verdicts and comparisons as they were last reviewed. With UPDATE_GOLDEN set, a test rewrites its entry.

An entry leaves out the numbers, which differ from one processor to another.
"""

import json
import os
import re
from pathlib import Path

from tests.frameworks.zoo.cases import code_at

VERDICTS, COMPARISONS = (Path(__file__).with_name(f"golden_{name}.json") for name in ("verdicts", "comparisons"))
ROUNDING_DECIDES = re.compile(r"\b(?:F7|F10|F12|F14|Q2|Q8)-|half|float16")
"""In these, rounding can decide the step, the tensor and the kind of value, so only the kinds of finding are held."""
_NUMBER = re.compile(r"(?<![\w.\-/])-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]\d+)?(?![\w/]|\.\w)")
_COUNTED = re.compile(r"(# (?:other )?(?:value|zero|weight))s")


def of_verdict(name, verdict):
    """`verdict` is its JSON document."""
    findings = verdict["findings"]
    if ROUNDING_DECIDES.search(name):
        return [verdict["status"], *(found["kind"] for found in findings if found["severity"] != "note")]
    return [verdict["status"], *map(_of_finding, findings)]


def of_comparison(name, comparison):
    if not (first := comparison["first"]) or ROUNDING_DECIDES.search(name):
        return [comparison["status"]]
    return [comparison["status"], first["kind"], first["rank"], first["step"], first["node"], first["other_node"]]


def check(file, name, entry):
    golden = json.loads(file.read_text())
    if os.environ.get("UPDATE_GOLDEN"):
        write(file, golden := golden | {name: entry})
    assert entry == golden.get(name), "If this is right, run the test again with UPDATE_GOLDEN=1"


def write(file, golden):
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(golden.items()))
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _of_finding(found):
    place = [found[name] for name in ("severity", "kind", "rank", "step", "node")]
    told = [found["evidence"].get(name) for name in ("origin", "reason", "certain")]
    return [*place, code_at(found["source"]), _COUNTED.sub(r"\1", _NUMBER.sub("#", found["summary"])), *told]
