"""The fault zoo: programs that really train, and the verdict that each must get.

Under msprobe, only the first case of each row runs here, at one level, and those that need a rule of their own.
`benchmarks/zoo.py` runs them all.
"""

import re
from itertools import cycle, product

import pytest

import dumpline
from tests.frameworks.zoo import golden, jobs, mindspore_answers
from tests.frameworks.zoo.cases import PROBED, RECORDED, all_cases, mistake

CASES = all_cases().values()
OWN_RULES = {
    "L0": ("F8-pipeline", "F12-small-weights"),
    "L1": ("F13-same-operator", "Q2-growing", "Q5-pipeline"),
    "mix": ("F14-backward",),
}
CANNOT_SHOW = {("F10-loop", "inputs"), ("I4-late", "outputs-no-graph")}
"""Dumps that lack the tensor at fault."""


def sample_for_msprobe():
    chosen, levels = {}, cycle(PROBED)
    for case in CASES:
        if case.row not in chosen and set(case.ways) & set(PROBED):
            chosen[case.row] = next(way for way in levels if way in case.ways), case
    return [*chosen.values(), *((way, all_cases()[name]) for way, names in OWN_RULES.items() for name in names)]


PAIRS = [(way, case) for case in CASES for way in case.ways if way in RECORDED] + sample_for_msprobe()
BEYOND_LIGHT = re.compile(r"F(8|9|10|11|12)-|F3-(running|target)|F1-(ignored|two)|F14-backward")
"""Only a detailed step shows these faults, or their operator."""
PAIRS += [("light", case) for case in CASES if "module" in case.ways and not BEYOND_LIGHT.match(case.id)]


def sample_for_the_device():
    chosen = {}
    for case in CASES:
        if "module" in case.ways:
            chosen.setdefault(case.row, case)
    return list(chosen.values())


@pytest.fixture(scope="module")
def dumps(tmp_path_factory, request):
    """Of the selected tests only, so that `-k` is quick."""
    selected = [getattr(item, "callspec", None) for item in request.session.items if item.module is request.module]
    asked = [each.params for each in selected if each]
    folder = tmp_path_factory.mktemp("zoo")
    jobs.dump(folder, [(each["way"], each["case"]) for each in asked if "case" in each])
    mindspore_answers.dump(folder, list(dict.fromkeys(each["program"] for each in asked if "program" in each)))
    return folder


def verdict_of(dump, store):
    verdict, name = dumpline.analyze(dump, store=store, concurrency=1).verdict, f"{dump.parent.name}/{dump.name}"
    golden.check(golden.VERDICTS, name, golden.of_verdict(name, verdict.to_dict()))
    return verdict


@pytest.mark.parametrize(("way", "case"), PAIRS, ids=[f"{case.id}-{way}" for way, case in PAIRS])
def test_a_pytorch_program_gets_the_right_verdict(dumps, tmp_path, way, case):
    assert mistake(case.answer_for(dumps, way), verdict_of(case.folder(dumps, way), tmp_path)) == ""


@pytest.fixture(scope="module")
def device_dumps(tmp_path_factory, request):
    """No tensor counts as small, so every one has only what an accelerator's reductions give."""
    selected = [getattr(item, "callspec", None) for item in request.session.items if item.module is request.module]
    cases = [spec.params["on_device"] for spec in selected if spec and "on_device" in spec.params]
    folder = tmp_path_factory.mktemp("device_zoo")
    jobs.dump(folder, [("module", case) for case in cases], small_bytes=0)
    return folder


@pytest.mark.parametrize("on_device", sample_for_the_device(), ids=lambda case: case.id)
def test_a_program_gets_the_right_verdict_through_the_device_path(device_dumps, tmp_path, on_device):
    verdict = dumpline.analyze(on_device.folder(device_dumps, "module"), store=tmp_path, concurrency=1).verdict
    assert mistake(on_device.answer_for(device_dumps, "module"), verdict) == ""


@pytest.mark.parametrize(("program", "way"), sorted(CANNOT_SHOW))
def test_a_dump_that_lacks_the_cause_gets_an_uncertain_fault(dumps, tmp_path, program, way):
    found = verdict_of(dumps / way / program, tmp_path).findings[0]
    assert (found.severity, found.step) == ("fault", mindspore_answers.ANSWERS[program].step)
    assert found.evidence["certain"] is False


@pytest.mark.parametrize(
    ("program", "way"),
    [each for each in product(mindspore_answers.ANSWERS, mindspore_answers.WAYS) if each not in CANNOT_SHOW],
)
def test_a_mindspore_program_gets_the_right_verdict(dumps, tmp_path, program, way):
    assert mistake(mindspore_answers.answer_for(program, way), verdict_of(dumps / way / program, tmp_path)) == ""


@pytest.mark.parametrize("program", mindspore_answers.ANSWERS)
def test_a_dump_compares_with_its_thinner_copies_as_it_did(dumps, tmp_path, program):
    full, *thinner = (
        dumpline.analyze(dumps / way / program, run=way, store=tmp_path, concurrency=1)
        for way in mindspore_answers.WAYS
    )
    for other in thinner:
        name = f"full/{program} | {other.name}/{program}"
        golden.check(golden.COMPARISONS, name, golden.of_comparison(name, dumpline.compare(full, other).to_dict()))
