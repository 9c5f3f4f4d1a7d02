"""docs/findings.md, made from the rules' docstrings. `python -m tests.diagnosis.findings_page` writes it."""

import inspect

from dumpline.diagnosis.registry import RULES
from dumpline.diagnosis.rule import LOOP
from tests.shell import ROOT

PAGE = ROOT / "docs/findings.md"
INTRODUCTION = """# Findings

Every [verdict](verdicts.md) runs these rules, with nothing to set up. To set your own thresholds, use
[watchpoints](watchpoints.md).

NaN, Inf, an overflow, a divergence, a corrupt transfer, a crash, a dead rank and a hang are faults. The other findings
are warnings, which leave the status `healthy`: the run then shows as "no fault, 1 warning". To fail CI on one, give
`--fail-on warning`. A kind can be [turned off](watchpoints.md#turning-a-finding-off). There are overviews of
[silent errors and spikes](silent-errors.md), and of [hangs, crashes and slow ranks](stalls.md).

There is one finding for each cause, and no warning for what begins at or after a non-finite fault. A warning's `step`
is where it began. Its evidence has `spread`, with the `ranks` and `last_step` on which it shows, and `tensor` if it is
about one. A warning about tensors whose sign goes away within 20 steps is withdrawn, so a running job can show one for
a while.

Steps are those that were dumped, so a dump of every hundredth step takes 300 steps to show a dead layer. A rule whose
facts are in no step is listed in the verdict as `unchecked`: msprobe's level `L1` has no weights, for example.
"""


def page():
    return INTRODUCTION + "".join(map(_section, RULES))


def _section(rule):
    kinds = " or ".join(f"`{kind}`" for kind in rule.kinds)
    needs = " and ".join(rule.needs).replace(LOOP, "the PyTorch recorder")
    facts = [f"Its kind is {kinds}." if kinds else "", f"It needs {needs}." if needs else ""]
    paragraphs = [f"\n## `{rule.name}`", inspect.cleandoc(rule.__doc__), " ".join(facts).strip()]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
