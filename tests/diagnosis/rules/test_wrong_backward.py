from dataclasses import replace

from dumpline.model.probe_results import WrongGradient
from tests.diagnosis.rules.test_sample_mixing import findings_of

WRONG = WrongGradient("Swish", "x", 0, 1.25, 2.5, "float64", "block.act", "swish.py:9")


def test_a_wrong_gradient_is_a_warning_with_both_slopes(tmp_path):
    [finding] = findings_of(tmp_path, (WRONG,))
    assert (finding.kind, finding.severity, finding.step) == ("wrong_backward", "warning", 0)
    assert (finding.node, finding.source) == ("Swish", "swish.py:9")
    assert finding.summary == (
        "Swish.backward gives a wrong gradient for its input x. Along a random direction it gives a slope of 1.25, "
        "where a finite difference in float64 gives 2.5. Correct its formula, and test it with torch.autograd.gradcheck"
    )


def test_each_class_is_one_finding_whatever_calls_it(tmp_path):
    other = replace(WRONG, function="Mish", source="mish.py:9")
    findings = findings_of(tmp_path, (WRONG, other), (replace(WRONG, module="head.act"),))
    assert [(one.node, one.evidence["spread"]["ranks"]) for one in findings] == [("Swish", [0, 1]), ("Mish", [0])]
