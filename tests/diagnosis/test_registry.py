"""What every rule must have."""

import re
from pathlib import Path

import numpy as np
import pytest
from radon.complexity import cc_visit

import dumpline.diagnosis
from dumpline.diagnosis.registry import RULES
from dumpline.diagnosis.summaries import codecs_of
from tests.diagnosis.findings_page import PAGE, page
from tests.diagnosis.rules.alone import findings_of, write_steps
from tests.shell import ROOT

MAX_COMPLEXITY = 20


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rule_has_its_test_file_its_explanations_and_comes_before_what_it_absorbs(rule):
    assert Path(__file__).with_name("rules").joinpath(f"test_{rule.name}.py").exists()
    assert all(heading in rule.__doc__ for heading in ("**Why it matters.**", "**Stays silent**", "**Try**"))
    assert set(rule.absorbs) <= {later.name for later in RULES[RULES.index(rule) + 1 :]}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rule_s_types_can_be_stored(rule):
    codecs = codecs_of(rule)
    assert all(codec.core_schema for codec in (codecs.summary, codecs.suspect, codecs.explanation))


def test_the_manual_s_page_of_findings_is_that_of_the_rules():
    assert PAGE.read_text() == page(), "Run python -m tests.diagnosis.findings_page"


def test_no_function_of_the_diagnosis_is_too_complex_to_follow():
    files = Path(dumpline.diagnosis.__file__).parent.rglob("*.py")
    blocks = [(file.name, block) for file in files for block in cc_visit(file.read_text())]
    assert len(blocks) > 100
    assert [(name, block.name, block.complexity) for name, block in blocks if block.complexity > MAX_COMPLEXITY] == []


def test_the_rule_that_the_manual_walks_through_works(dump):
    names = {}
    exec(
        re.search(r"## Adding a rule.*?```python\n(.*?)```", (ROOT / "docs/development.md").read_text(), re.DOTALL)[1],
        names,
    )
    write_steps(dump, lambda step, *_: {"fc.grad": np.full(4, float(step < 2))}, 5)
    assert [(found.kind, found.step) for found in findings_of(names["ZeroGradient"], dump)] == [("zero_gradient", 2)]
