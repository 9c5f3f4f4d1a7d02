"""What a user calls a class changes no verdict."""

import json

import pytest
import torch
from torch import nn

import dumpline
from tests.frameworks.zoo import golden, jobs
from tests.frameworks.zoo.cases import all_cases
from tests.frameworks.zoo.hostile_names import NAMES

CASES = all_cases().values()
PAIRS = [("module", case) for case in CASES if "module" in case.ways]
PAIRS += [("L0", case) for case in CASES if "L0" in case.ways and case.ranks == 1]


@pytest.fixture(scope="module")
def dumps(tmp_path_factory, request):
    selected = [getattr(item, "callspec", None) for item in request.session.items if item.module is request.module]
    folder = tmp_path_factory.mktemp("renamed")
    jobs.dump(
        folder, [(one.params["way"], one.params["case"]) for one in selected if "case" in one.params], renamed=True
    )
    return folder


def without_names(entry):
    """A golden entry's status, and each fault's or warning's kind, place, line and explanation."""
    findings = [found for found in entry[1:] if found[0] != "note"]
    return [entry[0], *(found if isinstance(found, str) else [*found[:4], found[5], *found[7:]] for found in findings)]


@pytest.mark.parametrize(("way", "case"), PAIRS, ids=[f"{case.id}-{way}" for way, case in PAIRS])
def test_the_zoo_gets_its_golden_verdicts_under_other_names(dumps, tmp_path, way, case):
    name, verdict = f"{way}/{case.id}", dumpline.analyze(case.folder(dumps, way), store=tmp_path, concurrency=1).verdict
    expected = json.loads(golden.VERDICTS.read_text())[name]
    assert without_names(golden.of_verdict(name, verdict.to_dict())) == without_names(expected)


@pytest.mark.parametrize("name", [*NAMES, "Softmax", "ReLU", "Linear", "log"])
@pytest.mark.parametrize("rerun", [False, True])
def test_a_module_that_takes_the_log_of_a_negative_number_is_blamed_whatever_it_is_called(tmp_path, name, rerun):
    def forward(self, x):
        return torch.log(x - 100)

    model = nn.Sequential(nn.Linear(4, 4), type(name, (nn.Module,), {"forward": forward})(), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump", rerun=rerun):
        model(torch.randn(2, 4)).sum().backward()
        optimizer.step()
    [found] = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store", concurrency=1).verdict.findings
    module = found.evidence["within"] if rerun else found.node
    assert (module, found.evidence["origin"], found.evidence["certain"]) == (f"1/{name}-op0", "born", True)
    reason = "its input has a minimum" if rerun else "its inputs were finite"
    assert found.summary.startswith(f"{'Log' if rerun else name} produced 8 NaN in 8 values; {reason}")
