"""Loops with several networks, calls under `no_grad`, and several updates in a step."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import dumpline
from tests.frameworks.recorded import LEVELS, Gate, Recording, faults, line_of

levels = pytest.mark.parametrize("level", LEVELS)
blends = pytest.mark.parametrize("blend", [lambda fake: fake, lambda fake: 0.5 * fake + 1], ids=["as_it_is", "blended"])
CRITIC_UPDATES = 3


class Gan:
    """`before(step, turn)` is called ahead of each of the critic's updates, and `after(step)` ends a step."""

    def __init__(self):
        torch.manual_seed(0)
        self.maker = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), Gate())
        self.critic = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), Gate(), nn.Linear(4, 1))
        self.optimizers = [torch.optim.Adam(each.parameters()) for each in (self.critic, self.maker)]
        self.blend = lambda fake: fake

    def train(self, folder, level, before=lambda step, turn: None, after=lambda step: None, **options):
        models = nn.ModuleDict({"maker": self.maker, "critic": self.critic})
        with dumpline.Recorder(models, self.optimizers, path=folder / "job", level=level):
            for step in range(3):
                for turn in range(CRITIC_UPDATES):
                    before(step, turn)
                    with torch.no_grad():
                        fake = self.maker(torch.randn(6, 4))
                    self.update(0, self.critic(self.blend(fake)).mean() - self.critic(torch.randn(6, 4)).mean())
                before(step, CRITIC_UPDATES)
                self.update(1, -self.critic(self.maker(torch.randn(6, 4))).mean())
                after(step)
        return dumpline.analyze(folder / "job", store=folder / "store", concurrency=1, **options)

    def update(self, which, loss):
        self.optimizers[which].zero_grad()
        loss.backward()
        self.optimizers[which].step()

    def sample(self, times, fault=""):
        self.maker[2].fault = fault
        with torch.no_grad():
            for _ in range(times):
                self.maker(torch.randn(2, 4))
        self.maker[2].fault = ""


def strike(gate, fault, at=(1, 1)):
    return lambda *now: setattr(gate, "fault", fault if now == at else "")


@levels
def test_a_healthy_gan_is_healthy(tmp_path, level):
    verdict = Gan().train(tmp_path, level).verdict
    assert (verdict.status, verdict.steps, verdict.findings) == ("healthy", [0, 1, 2], [])


@levels
def test_an_update_before_the_fault_is_not_blamed_for_how_the_step_left_the_weight(tmp_path, level):
    gan = Gan()
    run = gan.train(tmp_path, level, strike(gan.critic[2], "backward"))
    [finding] = faults(run)
    assert finding.node.startswith("Gradients/critic.2/")
    assert (finding.step, finding.evidence["occurrence"], finding.evidence["certain"]) == (1, 1, True)
    assert finding.summary.startswith("Div produced")
    links = [finding.evidence["tensor"], *finding.evidence["inputs"], *finding.evidence["chain"]]
    assert not [each["node"] for each in links if "@" in (each["node"] or "")]
    for slot in range(2):  # the gradient, and what the forward call read
        assert np.isfinite(run.value(f"{finding.node}:input:{slot}", step=1, occurrence=1).read()).all()


@levels
def test_a_later_update_that_makes_nan_is_the_cause(tmp_path, level):
    gan = Gan()
    group = gan.optimizers[0].param_groups[0]
    run = gan.train(tmp_path, level, lambda *now: group.update(lr=math.inf if now == (1, 1) else 1e-3))
    [finding] = faults(run)
    assert (finding.step, finding.node) == (1, "Optimizer/critic.0.weight/Adam-op1")


@levels
def test_compare_does_not_blame_an_earlier_update_either(tmp_path, level):
    gan = Gan()
    group = gan.optimizers[0].param_groups[0]
    changed = gan.train(tmp_path / "a", level, lambda *now: group.update(lr=0.1 if now == (1, 1) else 1e-3))
    first = dumpline.compare(Gan().train(tmp_path / "b", level), changed).first
    assert (first.step, first.node) == (1, "Optimizer/critic.0.weight/Adam-op1")


@blends
@levels
def test_nan_that_is_born_under_no_grad_is_named_there(tmp_path, level, blend):
    gan = Gan()
    gan.blend = blend
    [finding] = faults(gan.train(tmp_path, level, strike(gan.maker[2], "forward")))
    node = "maker.2/log-op0" if level == "module" else "maker.2/log_no_grad-op0"
    assert (finding.step, finding.node, finding.source) == (1, node, line_of(Gate, "torch.log"))
    assert finding.evidence["occurrence"] == 1


@blends
@levels
def test_nan_from_a_call_that_was_taken_for_evaluation_is_not_put_down_to_the_data(tmp_path, level, blend):
    gan = Gan()
    gan.blend = blend
    gan.maker.eval()
    [finding] = faults(gan.train(tmp_path, level, strike(gan.maker[2], "forward")))
    assert (finding.evidence["certain"], finding.evidence["no_grad"]) == (False, "maker")
    assert "outside no_grad" in finding.evidence["to_settle"]
    assert "advice" not in finding.evidence


@levels
def test_sampling_now_and_then_is_no_part_of_training(tmp_path, level):
    gan = Gan()
    run = gan.train(tmp_path, level, after=lambda step: gan.sample(10 * (step == 0), "forward"))
    assert (run.verdict.status, run.verdict.findings) == ("healthy", [])
    assert len(Recording(tmp_path / "job").flows) == 1


@levels
def test_a_watchpoint_names_the_micro_batch_that_it_hit(tmp_path, level):
    gan, file = Gan(), tmp_path / "watch.json"
    file.write_text('{"watchpoints": [{"condition": "tensor_overflow", "select": {"glob": "critic.2/*"}}]}')
    findings = gan.train(tmp_path, level, strike(gan.critic[2], "forward"), watchpoints=file).verdict.findings
    [hit] = [each for each in findings if each.kind == "watchpoint"]
    assert (hit.step, hit.evidence["occurrence"], hit.source.rpartition(":")[0]) == (1, 1, line_of(Gate, "class")[:-3])


def distil(folder, level, loss_of, before=lambda step, x: None, after=lambda step, models: None):
    """`loss_of(step, student's output, teacher's output)`. Returns the run."""
    torch.manual_seed(0)
    student, teacher = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), nn.Linear(4, 4).requires_grad_(False).eval()
    models, optimizer = nn.ModuleDict({"student": student, "teacher": teacher}), torch.optim.SGD(student.parameters())
    with dumpline.Recorder(models, optimizer, path=folder / "job", level=level):
        for step in range(4):
            before(step, x := torch.randn(6, 4))
            with torch.no_grad():
                taught = teacher(x)
            optimizer.zero_grad()
            loss_of(step, student(x), taught).backward()
            optimizer.step()
            with torch.no_grad():
                after(step, models)
    return dumpline.analyze(folder / "job", store=folder / "store", concurrency=1)


def squared(step, output, taught):
    return (output - taught).square().mean()


def ones(spoilt):
    values = torch.ones(6, 4)
    values[2, 1] = math.nan if spoilt else 2
    return values


@levels
def test_nan_in_validation_alone_is_no_fault_and_makes_no_step(tmp_path, level):
    run = distil(tmp_path, level, squared, after=lambda step, models: models.teacher(ones(step > 1)).argmax(1).sum())
    assert (run.verdict.status, run.verdict.steps) == ("healthy", [0, 1, 2, 3])
    assert [(each.severity, "by Loss" in each.summary) for each in run.verdict.findings] == [("note", False)]


def test_nan_that_becomes_the_labels_is_a_fault(tmp_path):
    def loss_of(step, output, taught):
        return nn.functional.cross_entropy(output, (taught - (step == 2) * 100 + 10).sqrt().argmax(1))

    [finding] = faults(distil(tmp_path, "operator", loss_of))
    assert (finding.step, finding.node) == (2, "loop/sqrt-op0")
    assert finding.summary.endswith("turned into integers, which hide it")


@levels
def test_one_bad_batch_is_one_fault_however_many_networks_read_it(tmp_path, level):
    [finding] = faults(distil(tmp_path, level, squared, before=lambda step, x: x.mul_(ones(step == 2))))
    assert (finding.step, finding.evidence["origin"], finding.evidence["row"]) == (2, "input", 2)


@levels
def test_nan_that_enters_the_loss_from_outside_is_not_the_loss_s_doing(tmp_path, level):
    [finding] = faults(distil(tmp_path, level, lambda step, output, _: (output * ones(step == 2)).exp().mean()))
    assert (finding.step, finding.node, finding.evidence["row"]) == (2, "Input/tensor", 2)
    assert not finding.evidence["certain"]


def test_a_loss_that_may_have_read_something_unseen_says_so(tmp_path):
    [finding] = faults(distil(tmp_path, "module", lambda step, output, _: (output + ones(step == 2)).mean()))
    assert (finding.node, finding.evidence["certain"]) == ("loop/Loss-op0", False)
    assert "may also have read a tensor that has no gradient" in finding.summary


@levels
def test_running_statistics_that_validation_spoilt_are_one_fault_with_the_remedy(tmp_path, level):
    run = distil(tmp_path, level, squared, after=lambda step, models: step == 2 and models.student(ones(True)))
    [finding] = faults(run)
    assert (finding.step, finding.node) == (3, "student.1.running_mean")
    assert "finite at step 2" in finding.summary
    assert "model.eval()" in finding.evidence["advice"]


@levels
def test_calls_under_no_grad_shift_no_name_of_the_training_calls(tmp_path, level):
    distil(
        tmp_path, level, squared, after=lambda step, models: [models.student(ones(False)[:3]) for _ in range(step + 1)]
    )
    found = Recording(tmp_path / "job")
    node = "student.0/Linear-op0" if level == "module" else "student.0/addmm-op0"
    assert [found.row(step, node)["shape"] for step in range(4)] == [[6, 4]] * 4
    assert found.row(3, node.replace("-op0", "_no_grad-op2"))["shape"] == [3, 4]
