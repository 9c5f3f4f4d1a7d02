"""Programs with NaN or Inf, harmful and harmless."""

from dataclasses import replace
from functools import partial

import torch
from torch import nn

from tests.frameworks.zoo import mistakes as m
from tests.frameworks.zoo.cases import PROBED, RECORDED, Answer, Case
from tests.frameworks.zoo.networks import CLASSES, Training

SGD = partial(torch.optim.SGD, lr=0.01, momentum=0.9)
HEALTHY = Answer("healthy")


def fault(node, module, code="", words="", *, step=2, rank=0, **evidence):
    return Answer("fault", "non_finite", rank, step, node, module, code, words, evidence)


def site(block):
    return rf"^(?!Gradients).*blocks\.{block}\.site\b(?!.*backward)"


def site_backward(block):
    return rf"blocks\.{block}\.site\b.*backward"


def forward(operator):
    return rf"^(?!Gradients).*[/.]_*{operator}_*[-.](?!.*backward)"


def backward(operator):
    return rf"[/.]_*{operator}.*backward"


def spoil(value, micro_batch, row):
    def change(number, features):
        features[row, 1, 2] = value if number == micro_batch else 0

    return change


def spoilt_target(job):
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    optimizer, criterion = SGD(model.parameters()), nn.MSELoss()
    features, targets = torch.randn(3, 3, 5, 4), torch.randn(3, 3, 5, 2)
    targets[1, 1, 4, 0] = torch.nan
    batches = [list(zip(*each, strict=True)) for each in zip(features, targets, strict=True)]
    for step in job.steps(model, optimizer, 3):
        optimizer.zero_grad()
        for x, y in batches[step]:
            criterion(model(x), y).backward()
        optimizer.step()


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.attention = nn.Embedding(9, 8), nn.MultiheadAttention(8, 2, batch_first=True)
        self.head = nn.Linear(8, 9)

    def forward(self, tokens, padding):
        x = self.embed(tokens)
        return self.head(x + self.attention(x, x, x, attn_mask=m.FUTURE, key_padding_mask=padding)[0])


def padded_sample(job, struck):
    model = Encoder()
    optimizer = torch.optim.Adam(model.parameters())
    paddings = [m.LAST.repeat(3, 1) for _ in range(3)]
    paddings[1][2] |= struck
    for step in job.steps(model, optimizer, 3):
        tokens = torch.randint(9, (3, 5))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens, paddings[step]).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()


class Policy(nn.Module):
    """It returns logits in which the forbidden action is masked."""

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 5)

    def forward(self, x):
        return self.fc(x).masked_fill(m.LAST, -m.INF)


def masked_logits(job):
    model = Policy()
    optimizer = SGD(model.parameters())
    for _ in job.steps(model, optimizer, 3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(torch.randn(6, 4)), torch.randint(4, (6,))).backward()
        optimizer.step()


def autocast_input(job):
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    optimizer = SGD(model.parameters())
    batches = [torch.rand(5, 4) * (2e5 if step == 1 else 1) for step in range(3)]
    for step in job.steps(model, optimizer, 3):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            outputs = model(batches[step])
        outputs.float().square().mean().backward()
        optimizer.step()


def in_float16(job, optimizer):
    """A feature that is always zero gives its weights no gradient."""
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, CLASSES)).half()
    optimizer = optimizer(model.parameters())
    features = (torch.randn(8, 4) * torch.tensor([1, 1, 0, 1])).half()
    for _ in job.steps(model, optimizer, 3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(features), torch.randint(CLASSES, (8,))).backward()
        optimizer.step()


def too_fast(job, rate, depth):
    model = nn.Sequential(*(nn.Linear(6, 6, bias=False) for _ in range(depth)))
    optimizer, features = torch.optim.SGD(model.parameters(), rate), torch.randn(16, 6)
    kept = []
    for _ in job.steps(model, optimizer, 40):
        optimizer.zero_grad()
        kept.append(nn.functional.mse_loss(model(features), features))
        kept[-1].backward()
        optimizer.step()
    job.note(step=next(step for step, loss in enumerate(kept) if not loss.isfinite()))


def forward_overflow(x, struck):
    return torch.mul(x.half().abs() + 2, 6e4 if struck else 0.1)


LOG = Training((None, m.logarithm), rank=1)
ADDED = Training((m.added_masks,))
SCALED = Training((None, m.causal), struck=(), scale=2.0**16, optimizer=SGD)
BEFORE = fault("weight|bias|linear", "", words="before the dump.*steps", step=4, origin="state")
_UPDATE = fault("Optimizer/", "", "optimizer.step()", "eps", step=0)
_UNSEEN_UPDATE = {
    "L1": {"node": "div", "words": ""},
    "L0 mix": {"node": "weight", "step": 1, "code": "", "words": "optimizer's update"},
}
_UNSEEN_CAST = {"L1 mix": {"node": forward("mul"), "code": "torch.mul(narrow", "words": "cast.*float16 ends at 65504"}}


def normalised(job, value):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 8), nn.BatchNorm1d(8))
    optimizer, batches = SGD(model.parameters()), torch.randn(4, 6, 4)
    batches[2, 3, 1] = value
    for step in job.steps(model, optimizer, 4):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batches[step]), torch.arange(6)).backward()
        optimizer.step()


def ignored_labels(job):
    model = nn.Linear(4, 3)
    optimizer, labels = SGD(model.parameters()), [torch.full((5,), each) for each in (0, 1, -100)]
    for step in job.steps(model, optimizer, 3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(torch.randn(5, 4)), labels[step]).backward()
        optimizer.step()


def two_optimizers(job):
    """The first spoils a weight from which a buffer is then computed, all in one step."""
    first, second = nn.Linear(4, 4), nn.utils.spectral_norm(nn.Linear(4, 1))
    optimizers = [SGD(second.parameters()), SGD(first.parameters())]
    for step in job.steps(nn.ModuleList([first, second]), optimizers, 3):
        for optimizer in optimizers:
            optimizer.zero_grad()
            scores = second(first(torch.randn(5, 4))).abs() + (-9 if step == 2 else 1)
            torch.log(scores).square().mean().backward()
            optimizer.step()


CASES = [
    Case(
        "F1",
        "ignored-labels",
        ignored_labels,
        fault("nll_?loss|cross_entropy", "Loss", "cross_entropy(", "every label"),
        ways=(*RECORDED, "L1", "mix"),
    ),
    Case("F1", "two-optimizers", two_optimizers, fault("log-op", "Loss", "torch.log(", "minimum of -"), ways=RECORDED),
    Case("F3", "batch-norm", partial(normalised, value=torch.nan), fault("", "", words="input.*NaN", origin="input")),
    Case(
        "F3",
        "running-variance",
        partial(normalised, value=1e25),
        fault("^1/RunningStatistics", "", words="overflowed"),
        ways=RECORDED,
    ),
    Case("F1", "log", LOG, fault(forward("log"), site(1), "torch.log(", "minimum of -0", rank=1), 2),
    Case(
        "F1",
        "root-clipped-masked",
        Training((m.causal, m.root, m.causal), (1,), clip=True, steps=3, width=12),
        fault(forward("sqrt"), site(1), ".sqrt()", "minimum of -0", step=1),
        3,
    ),
    Case(
        "F1",
        "division-by-hand",
        Training((m.normalise, None), (0,), 1, 2, by_hand=True, optimizer=SGD),
        fault(forward("(true)?div"), site(0), "kept / length", "divisor holds", step=0, rank=1),
        2,
    ),
    Case(
        "F1",
        "power-checkpointed",
        Training((m.power, None), checkpointed=True),
        fault(forward("pow"), site(0), "** 1.5", "minimum of -0"),
    ),
    Case(
        "F1", "exp", Training((m.exponential,), (3,)), fault(forward("exp"), site(0), "torch.exp(", "maximum", step=3)
    ),
    Case(
        "F2",
        "sqrt",
        Training((None, m.distance), rank=2),
        fault(backward("sqrt"), site_backward(1), "torch.sqrt(", "zero|minimum of 0", rank=2),
        4,
    ),
    Case(
        "F2",
        "acos-clipped",
        Training((m.angle, m.causal), (1,), clip=True, steps=3),
        fault(backward("acos"), site_backward(0), "torch.acos(", step=1),
    ),
    Case(
        "F2",
        "own-function",
        Training((m.own_backward, None), optimizer=SGD),
        fault("div", site_backward(0), words="divisor is zero"),
    ),
    Case(
        "F3",
        "nan",
        Training((None,), (1,), steps=3, micro_batches=4, spoil=spoil(torch.nan, 2, 3)),
        fault("", "", words="input.*NaN.*micro-batch 2.*row 3", step=1, origin="input", micro_batch=2, row=3),
        unlike={"L0 L1 mix": {"words": "input.*NaN", "evidence": {"origin": "input", "micro_batch": 2}}},
    ),
    Case(
        "F3",
        "inf-on-a-rank",
        Training((m.causal,), (1,), 1, 3, micro_batches=2, spoil=spoil(-m.INF, 1, 5)),
        fault("", "", words="input.*Inf", step=1, rank=1, origin="input", micro_batch=1, row=5),
        2,
        unlike={"L0 L1 mix": {"evidence": {"origin": "input", "micro_batch": 1}}},
    ),
    Case(
        "F3",
        "target",
        spoilt_target,
        fault("", "", words="input.*NaN", step=1, origin="input", micro_batch=1, row=4),
        ways=(*RECORDED, "L1", "mix"),
        unlike={"L1 mix": {"node": "mse_loss", "words": "NaN", "evidence": {"micro_batch": 1}}},
    ),
    Case("F4", "added", ADDED, fault(forward("softmax"), site(0), "torch.softmax(", "mask")),
    Case(
        "F4",
        "filled",
        Training((m.causal, m.filled_masks), (0,), steps=2),
        fault(forward("softmax"), site(1), ".softmax(", "mask", step=0),
    ),
    Case("F4", "by-hand", Training((m.softmax_by_hand,)), fault(forward("sub"), site(0), "scores - scores", "mask")),
    Case(
        "F4",
        "multihead",
        partial(padded_sample, struck=True),
        fault("softmax|attention_forward", "attention", "self.attention(", "mask", step=1),
    ),
    Case(
        "F5",
        "half",
        Training((m.half, None)),
        fault(forward("to_copy"), site(0), ".half()", r"reaches \S+e\+0[56], and float16 ends at 65504"),
        unlike=_UNSEEN_CAST,
    ),
    Case(
        "F5",
        "to-negative",
        Training((m.causal, m.to_float16), (1,), steps=3),
        fault(forward("to(_copy)?"), site(1), "torch.float16", "reaches -.*float16 ends at 65504", step=1),
        unlike=_UNSEEN_CAST,
    ),
    Case(
        "F5",
        "autocast",
        autocast_input,
        fault("to_copy|linear", "", "model(batches", "reaches 1.*float16 ends at 65504", step=1),
    ),
    Case("F6", "exp", Training((m.elu,)), fault(forward("exp"), r"blocks\.0\.site", "torch.exp(a)", "maximum of 10")),
    Case(
        "F6",
        "sqrt",
        Training((m.causal, m.guarded_root), (1,), steps=3),
        fault(forward("sqrt"), r"blocks\.1\.site", "torch.sqrt(a)", "minimum of -0", step=1),
    ),
    Case(
        "F6",
        "division",
        Training((m.guarded_division, None)),
        fault(forward("(true)?div"), r"blocks\.0\.site", "x / divisor", "divisor holds"),
    ),
    Case("F7", "adam", partial(in_float16, optimizer=torch.optim.Adam), _UPDATE, unlike=_UNSEEN_UPDATE),
    Case(
        "F7",
        "rmsprop",
        partial(in_float16, optimizer=partial(torch.optim.RMSprop, eps=1e-10)),
        _UPDATE,
        unlike=_UNSEEN_UPDATE,
    ),
    Case("F10", "overflow", partial(too_fast, rate=20, depth=1), fault("", ""), ways=(*RECORDED, "L1", "mix")),
    Case(
        "F13",
        "where-then-root",
        Training((m.dropped_by_where, m.root), (3,), steps=5),
        fault(forward("sqrt"), site(1), ".sqrt()", step=3),
    ),
    Case(
        "F13",
        "same-operator",
        Training((m.logarithm, m.dropped_by_index, m.unused)),
        fault(forward("log"), site(0), "torch.log(x + "),
    ),
    Case(
        "F13",
        "fill-then-backward",
        Training((m.dropped_by_fill, m.distance)),
        fault(backward("sqrt"), site_backward(1), "torch.sqrt(squares"),
    ),
    Case(
        "F14",
        "forward",
        replace(SCALED, functions=(m.logarithm,), struck=range(2, 9), steps=9, scale=2.0**10),
        fault(forward("log"), site(0), "torch.log(", "skipped"),
    ),
    Case(
        "F14",
        "backward",
        replace(SCALED, functions=(m.distance,), struck=range(3, 10), rank=1, steps=10, scale=2.0**10, clip=True),
        fault(backward("sqrt"), site_backward(0), "torch.sqrt(", "skipped", step=3, rank=1),
        2,
    ),
    Case(
        "F14",
        "overflow",
        replace(SCALED, functions=(forward_overflow,), struck=range(1, 7), steps=7, scale=2.0**8),
        fault(forward("mul"), site(0), "torch.mul(", "skipped", step=1),
    ),
    *(
        Case("Q1", each.__name__.replace("_", "-"), Training((each, each), (), steps=2), HEALTHY)
        for each in (
            m.added_masks,
            m.filled_masks,
            m.softmax_by_hand,
            m.fused_attention,
            m.two_finite_masks,
            m.masked_log_softmax,
            m.masked_maximum,
        )
    ),
    Case("Q1", "multihead", partial(padded_sample, struck=False), HEALTHY),
    Case("Q1", "logits", masked_logits, HEALTHY),
    Case("Q2", "warm-up", replace(SCALED, scale=2.0**22, steps=9), Answer("healthy", words="skipped")),
    Case(
        "Q2",
        "growing",
        replace(SCALED, steps=12, growth_interval=2, clip=True),
        Answer("healthy", words="skipped"),
        2,
    ),
    Case(
        "Q2",
        "fused",
        replace(SCALED, scale=2.0**19, steps=6, optimizer=partial(torch.optim.AdamW, fused=True)),
        Answer("healthy", words="skipped"),
    ),
    Case(
        "Q2",
        "forward",
        replace(SCALED, functions=(forward_overflow,), struck=(1,), scale=2.0**8),
        Answer("healthy", words="skipped"),
    ),
    Case(
        "Q2",
        "again-at-the-end",
        replace(SCALED, functions=(forward_overflow,), struck=(1, 4), steps=5, scale=2.0**8),
        Answer("healthy", words="2 updates up to step 4 .* resumed in between, and the dump ends on the last of"),
        ways=RECORDED,
    ),
    Case("Q2", "still-falling", replace(SCALED, scale=2.0**30, steps=5), Answer("healthy", words="skipped")),
    *(
        Case(row, each.__name__.replace("_", "-"), Training((each, None), (), steps=2), HEALTHY)
        for row, functions in {
            "Q3": (m.overwritten, m.overwritten_in_parts, m.unused),
            "Q4": (m.dropped_by_where, m.dropped_by_fill, m.dropped_by_index, m.dropped_by_nan_to_num),
            "Q8": (m.large_halves,),
        }.items()
        for each in functions
    ),
    Case("I4", "late", replace(LOG, rank=0, steps=6, dumped=(4, 5)), BEFORE),
    Case("I4", "late-on-ranks", replace(LOG, functions=(m.causal, m.root), steps=5, dumped=(4,)), BEFORE, 2),
    Case(
        "I4",
        "between",
        replace(LOG, rank=0, steps=6, dumped=(0, 5)),
        replace(BEFORE, step=5, words="steps 1-4"),
        unlike={" ".join(PROBED): {"words": "steps [01]-4"}},
    ),
]
