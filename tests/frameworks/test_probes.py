"""The probes on real models: each fault, each look-alike, and that the job cannot tell that they ran."""

import contextlib
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint

import dumpline
from dumpline.capture.pytorch import private
from dumpline.errors import BadArgument
from tests.frameworks import probed_functions as functions
from tests.frameworks import probed_models as models
from tests.frameworks.probed_functions import elementwise
from tests.frameworks.probed_models import BATCH, LENGTH, VOCABULARY, WIDTH, Around, decoder, floats, future, ids
from tests.frameworks.recorded import line_of
from tests.frameworks.zoo.jobs import run_ranks

CAUSAL = {"is_causal": True}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def squares(output):
    return output.float().square().mean()


def next_ids(tokens, time=1):
    """The loss of a language model."""
    inner, wanted = tokens.shape[time] - 1, tokens.narrow(time, 1, tokens.shape[time] - 1)
    return lambda logits: F.cross_entropy(logits.narrow(time, 0, inner).flatten(0, 1), wanted.flatten())


def train(model, inputs, loss=squares, steps=1, rates=(), modes=contextlib.nullcontext, **options):
    def run():
        with modes():
            return model(**inputs) if isinstance(inputs, dict) else model(*inputs)

    if any(map(nn.parameter.is_lazy, model.parameters())):
        run()
    optimizer = torch.optim.SGD(model.parameters())
    with dumpline.Recorder(model, optimizer, **options) if options else contextlib.nullcontext():
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = rates[step] if rates else 0.01
            optimizer.zero_grad()
            loss(run()).backward()
            optimizer.step()


def told(tmp_path):
    """The probes' findings and caveats."""
    verdict = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store", concurrency=1).verdict
    assert verdict.problems == []
    findings = [finding for finding in verdict.findings if finding.kind in ("sample_mixing", "wrong_backward")]
    return findings, [caveat for caveat in verdict.caveats if "probe" in caveat or "watch on" in caveat]


@pytest.fixture
def probed(tmp_path):
    def run(model, *inputs, **options):
        given = inputs[0] if isinstance(inputs[0], dict) else inputs
        train(model, given, **{"path": tmp_path / "dump", "probe": True, **options})
        return told(tmp_path)

    return run


def misplaced_attention(**options):
    return Around(models.attend, models.attention(False), pool=1, **options)


@pytest.mark.parametrize("level", ["light", "module", "operator"])
def test_attention_across_the_batch_is_named_with_its_line(probed, level):
    [finding], caveats = probed(misplaced_attention(), floats(), level=level, steps=3)
    assert (finding.kind, finding.severity, finding.step, caveats) == ("sample_mixing", "warning", 0, [])
    assert (finding.node, finding.source) == ("middle.layer", line_of(models.attend, "layer(x"))
    assert finding.evidence["share"] > 0.9
    assert finding.evidence["spread"]["last_step"] == 0


def seq_first():
    return floats(LENGTH, BATCH, WIDTH)


def rows():
    return floats(BATCH, WIDTH)


MIXING = {
    "ids": (lambda: misplaced_attention(tokens=True), ids, "attention", 0),
    "sequence first": (lambda: Around(models.attend, models.attention(True), pool=0), seq_first, "attention", 1),
    "attention by hand": (
        lambda: Around(lambda x: models.attend_by_hand(x.transpose(0, 1)), pool=0),
        floats,
        "attention",
        0,
    ),
    "recurrence": (lambda: Around(lambda x, lstm: lstm(x)[0][:, -1], nn.LSTM(WIDTH, 8)), floats, "recurrence", 0),
    "view for transpose": (lambda: Around(models.view_for_transpose, nn.LSTM(WIDTH, 8)), floats, "reshape", 0),
    "view of two directions": (
        lambda: Around(models.flatten_directions, nn.GRU(WIDTH, 8, batch_first=True, bidirectional=True)),
        floats,
        "reshape",
        0,
    ),
    "view after recurrence": (
        lambda: Around(lambda x, gru: gru(x.transpose(0, 1))[0].view(x.shape), nn.GRU(WIDTH, WIDTH)),
        floats,
        "reshape",
        0,
    ),
    "softmax": (lambda: Around(lambda x: x.softmax(0)), rows, "softmax", 0),
    "softmax beside attention": (lambda: Around(lambda x: models.attend_by_hand(x).softmax(0)), floats, "softmax", 0),
    "softmax after BatchNorm": (
        lambda: Around(lambda x, norm: F.log_softmax(norm(x), dim=0), nn.BatchNorm1d(WIDTH)),
        rows,
        "softmax",
        0,
    ),
    "normalize": (lambda: Around(lambda x: F.normalize(x, dim=0)), rows, "normalization", 0),
    "norm": (lambda: Around(lambda x: x / x.norm(dim=0)), rows, "normalization", 0),
    "layer norm": (lambda: Around(lambda x: F.layer_norm(x, x.shape)), rows, "normalization", 0),
}


@pytest.mark.parametrize("case", MIXING)
def test_a_way_of_mixing_samples_has_its_cause(probed, case):
    build, batch, cause, dimension = MIXING[case]
    findings, caveats = probed(build(), batch())
    assert caveats == []
    [finding] = findings
    assert finding.node.startswith("middle")
    assert [finding.evidence[key] for key in ("across", "cause", "dimension")] == ["samples", cause, dimension]


def test_a_scrambling_view_is_blamed_and_not_the_layer_that_reads_it(probed):
    [finding], _ = probed(Around(models.view_for_transpose, nn.LSTM(WIDTH, 8)), floats())
    assert (finding.node, finding.source) == ("middle", line_of(models.view_for_transpose, "x.view"))


def test_the_targets_show_which_dimension_of_a_language_model_is_the_batch(probed):
    model, tokens = Around(models.recur, nn.GRU(WIDTH, WIDTH), tokens=True), ids()
    [finding], _ = probed(model, tokens, loss=next_ids(tokens))
    assert (finding.node, finding.evidence["across"]) == ("middle.layer", "samples")


def with_positions(shape, batch_first):
    table = floats(*shape)
    return Around(lambda x, layer: models.attend(x + table, layer), models.attention(batch_first))


@pytest.mark.parametrize("is_right", [False, True])
@pytest.mark.parametrize("time", [0, 1])
def test_a_table_of_positions_shows_which_dimension_is_the_batch(probed, time, is_right):
    model = with_positions((LENGTH, WIDTH) if time else (LENGTH, 1, WIDTH), bool(time) == is_right)
    findings, caveats = probed(model, floats() if time else seq_first())
    assert caveats == []
    assert [(one.node, one.evidence["dimension"]) for one in findings] == [("middle.layer", 1 - time)] * (not is_right)


def test_what_is_added_for_each_sample_is_no_table_of_positions(probed):
    class Conditioned(Around):
        def forward(self, x, condition):
            return super().forward(x + condition)

    assert probed(Conditioned(models.attend, models.attention(False)), seq_first(), rows()) == ([], [])


def test_mixing_is_found_under_autocast(probed):
    [finding], _ = probed(misplaced_attention(), floats(), modes=lambda: torch.autocast("cpu", torch.bfloat16))
    assert finding.node == "middle.layer"


def padded():
    return ids() * (torch.arange(LENGTH) < torch.tensor([9, 3, 7, 5, 10, 4])[:, None])


def jitter(x):
    return x * (1 + 1e-7 * torch.from_numpy(np.random.default_rng().normal(size=x.shape)).float())


APART = {
    "batch first": (lambda: Around(models.attend, models.attention(True), pool=1), floats),
    "sequence first": (lambda: Around(models.attend, models.attention(False), pool=0), seq_first),
    "sequence first, for each token": (lambda: Around(models.attend, models.attention(False)), seq_first),
    "square": (lambda: Around(models.attend, models.attention(False), pool=0), lambda: floats(WIDTH, WIDTH, WIDTH)),
    "BatchNorm": (lambda: Around(lambda x, norm: norm(x), nn.BatchNorm1d(WIDTH)), rows),
    "functional BatchNorm": (lambda: Around(lambda x: F.batch_norm(x, None, None, training=True)), rows),
    "packed": (lambda: Around(models.attend_packed), floats),
    "padding": (models.Unpadded, padded),
    "rounding": (lambda: Around(lambda x: F.layer_norm(jitter(x), [WIDTH])), floats),
    "a view that is undone": (lambda: Around(lambda x: x.view(LENGTH, BATCH, -1).tanh().view(x.shape)), floats),
    "an input that is written to": (lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Linear(WIDTH, 3)), rows),
}


@pytest.mark.parametrize("case", APART)
def test_a_model_that_keeps_its_samples_apart_passes(probed, case):
    build, batch = APART[case]
    assert probed(build(), batch()) == ([], [])


def experts():
    return nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(4))


ON_PURPOSE = {
    "statistics by hand": (lambda: Around(lambda x: F.normalize((x - x.mean(0)) / x.std(0))), lambda: [rows()]),
    "minibatch deviation": (lambda: Around(models.minibatch_deviation), lambda: [rows()]),
    "contrastive loss": (lambda: Around(models.contrast), lambda: [rows()]),
    "mixup": (lambda: Around(models.mix_up), lambda: [floats(16, WIDTH)]),
    "mixup, sequence first": (
        lambda: Around(lambda x, layer: models.attend(0.7 * x + 0.3 * x.flip(1), layer), models.attention(False)),
        lambda: [seq_first()],
    ),
    "graph": (models.GraphNet, lambda: [floats(20, WIDTH), torch.randint(20, (2, 60))]),
    "one sequence": (lambda: Around(models.attend, models.attention(False)), lambda: [rows()]),
    "one sample": (lambda: Around(models.attend, models.attention(True)), lambda: [floats(1, LENGTH, WIDTH)]),
    "one sample, sequence first": (
        lambda: Around(models.attend, models.attention(False)),
        lambda: [floats(LENGTH, 1, WIDTH)],
    ),
    "a bag of instances": (lambda: Around(lambda x: (x * x.softmax(0)).sum(0, True)), lambda: [rows()]),
}


@pytest.mark.parametrize("case", ON_PURPOSE)
def test_mixing_that_may_be_on_purpose_is_only_a_caveat(probed, case):
    build, batch = ON_PURPOSE[case]
    findings, [caveat] = probed(build(), *batch())
    assert findings == []
    assert caveat.startswith("The sample_mixing probe could not check")
    assert "on purpose" in caveat or "one sample" in caveat


def test_expert_capacity_is_neither_mixing_nor_reading_ahead(probed):
    tokens = ids()
    findings, [caveat] = probed(
        Around(models.route_with_capacity, experts(), tokens=True), tokens, loss=next_ids(tokens)
    )
    assert (findings, "on purpose" in caveat) == ([], True)


def convolve(x, layer):
    return layer(x.mT).mT


READING_AHEAD = {
    "no mask": (lambda: decoder({}, {}), "1"),
    "one layer lacks it": (lambda: decoder(CAUSAL, {}, CAUSAL), "2"),
    "a mask that is inverted": (lambda: decoder({"attn_mask": future(diagonal=0)}), "1"),
    "a mask that is off by one": (lambda: decoder({"attn_mask": ~future(diagonal=2)}), "1"),
    "attention by hand": (lambda: Around(models.attend_by_hand, tokens=True), "middle"),
    "a centred convolution": (
        lambda: Around(convolve, nn.Conv1d(WIDTH, WIDTH, 3, padding=1), tokens=True),
        "middle.layer",
    ),
    "two directions": (
        lambda: Around(models.recur, nn.GRU(WIDTH, 8, batch_first=True, bidirectional=True), tokens=True),
        "middle.layer",
    ),
}


@pytest.mark.parametrize("case", READING_AHEAD)
def test_a_language_model_that_reads_the_future_has_its_layer(probed, case):
    (build, node), tokens = READING_AHEAD[case], ids()
    [finding], caveats = probed(build(), tokens, loss=next_ids(tokens))
    assert (finding.node, caveats) == (node, [])
    assert [finding.evidence[key] for key in ("across", "dimension", "causal_by")] == ["time", 1, "targets"]


def test_targets_may_be_shifted_by_the_loop_and_sequence_first(probed):
    text = ids(LENGTH + 1, BATCH)
    model = Around(models.attend, models.attention(False), tokens=True)
    [finding], _ = probed(model, text[:-1], loss=lambda out: F.cross_entropy(out.flatten(0, 1), text[1:].flatten()))
    assert (finding.node, finding.evidence["across"], finding.evidence["dimension"]) == ("middle.layer", "time", 0)


def test_a_model_that_returns_only_its_loss_is_checked_too(probed):
    tokens = ids()
    [finding], _ = probed(models.WithLoss(decoder(CAUSAL, {})), {"labels": tokens.clone(), "tokens": tokens})
    assert (finding.node, finding.source) == ("body.2", line_of(models.Attention, "scaled_dot"))


def test_a_batch_of_one_can_still_read_the_future(probed):
    tokens = ids(1, 2 * LENGTH)
    [finding], [caveat] = probed(decoder({}), tokens, loss=next_ids(tokens))
    assert (finding.node, "one sample" in caveat) == ("1", True)


@pytest.mark.parametrize(("layers", "node"), [((CAUSAL, {}), "2"), (({}, CAUSAL), "1")])
def test_a_mask_in_one_layer_shows_that_the_others_need_one(probed, layers, node):
    [finding], _ = probed(decoder(*layers, tokens=False), floats())
    assert (finding.node, finding.evidence["causal_by"]) == (node, "mask")


CAUSAL_MODELS = {
    "fused": lambda: decoder(CAUSAL, {"attn_mask": ~future()}),
    "by hand": lambda: Around(lambda x: models.attend_by_hand(x, future()), tokens=True),
    "recurrent": lambda: Around(models.recur, nn.LSTM(WIDTH, 8, batch_first=True), tokens=True),
    "a prefix that sees itself": lambda: decoder({"attn_mask": ~future() | (torch.arange(LENGTH) < 8)}),
    "a convolution by FFT": lambda: Around(
        lambda x: torch.fft.irfft(torch.fft.rfft(x, 2 * LENGTH, 1) ** 2, dim=1)[:, :LENGTH], tokens=True
    ),
}


@pytest.mark.parametrize("case", CAUSAL_MODELS)
def test_a_causal_language_model_passes(probed, case):
    tokens = ids()
    assert probed(CAUSAL_MODELS[case](), tokens, loss=next_ids(tokens)) == ([], [])


def test_the_rounding_of_a_convolution_by_fft_is_no_leak_in_bfloat16(probed):
    model, tokens = CAUSAL_MODELS["a convolution by FFT"](), ids()
    assert probed(model, tokens, loss=next_ids(tokens), modes=lambda: torch.autocast("cpu", torch.bfloat16)) == ([], [])


def test_a_masked_language_model_may_read_ahead(probed):
    tokens, is_masked = ids(), torch.rand(BATCH, LENGTH) < 0.3
    labels = tokens.where(is_masked, -100).flatten()
    given = tokens.masked_fill(is_masked, 0)
    assert probed(decoder({}, {}), given, loss=lambda out: F.cross_entropy(out.flatten(0, 1), labels)) == ([], [])


@pytest.mark.parametrize("copies", [False, True])
def test_an_encoder_may_read_ahead_for_its_decoder(probed, copies):
    tokens = ids()
    assert probed(models.EncoderDecoder(), tokens if copies else ids(), tokens, loss=next_ids(tokens)) == ([], [])


def test_a_forecaster_may_give_one_series_to_its_encoder_and_its_decoder(probed):
    series = floats()
    assert probed(models.EncoderDecoder(tokens=False), series, series) == ([], [])


def transformer(name):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {} if name == "gpt2" else {"intermediate_size": 32, "num_key_value_heads": 2}
    kind = transformers.AutoModelForMaskedLM if name == "bert" else transformers.AutoModelForCausalLM
    return kind.from_config(transformers.AutoConfig.for_model(name, **sizes)).train()


@pytest.mark.parametrize("name", ["gpt2", "llama", "bert", "mixtral"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_models_of_transformers_pass(probed, name, dtype):
    tokens = padded()
    batch = {"labels": tokens.where(tokens > 0, -100), "attention_mask": (tokens > 0).long(), "input_ids": tokens}
    assert probed(transformer(name).to(dtype), batch, loss=lambda output: output.loss) == ([], [])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_labels_inside_the_forward_of_transformers_show_that_it_is_causal(probed, dtype):
    model, tokens = transformer("llama").to(dtype), ids()
    model.model.layers[1].self_attn.is_causal = False
    [finding], _ = probed(model, {"input_ids": tokens, "labels": tokens}, loss=lambda output: output.loss)
    assert (finding.node, finding.evidence["causal_by"]) == ("model.layers.1.self_attn", "targets")


@pytest.mark.parametrize("level", ["light", "module", "operator"])
def test_a_wrong_backward_has_its_class_input_and_line(probed, level):
    [finding], caveats = probed(Around(functions.swish), rows(), level=level, steps=2)
    assert (finding.kind, finding.step, finding.node, caveats) == ("wrong_backward", 0, "Swish", [])
    assert finding.source == line_of(functions.Swish, "def backward")
    assert [finding.evidence[key] for key in ("input", "dtype", "module")] == ["x", "float64", "middle"]


def test_only_the_input_whose_gradient_is_wrong_is_named(probed):
    model = Around(lambda x, norm: functions.Scale.apply(x, 3, norm.weight), nn.LayerNorm(WIDTH))
    [finding], _ = probed(model, rows())
    assert (finding.evidence["input"], finding.evidence["position"]) == ("gain", 2)
    assert finding.evidence["backward"] == pytest.approx(2 * finding.evidence["finite_difference"])


def test_a_wrong_backward_in_the_loss_is_found(probed):
    loss = elementwise(lambda x: x.square().mean(), lambda x, seed: seed * x / x.numel())
    [finding], _ = probed(Around(torch.tanh), rows(), loss=loss)
    assert finding.evidence["backward"] == pytest.approx(finding.evidence["finite_difference"] / 2)


WRONG = {
    "a sign": (torch.cos, lambda x, seed: seed * x.sin(), "float64"),
    "a mask": (torch.relu, lambda x, seed: seed * (x < 0), "float64"),
    "the chain rule": (torch.sin, lambda x, seed: x.cos(), "float64"),
    "a term": (lambda x: x.softmax(1), lambda x, seed: seed * x.softmax(1) * (1 - x.softmax(1)), "float64"),
    "float32 inside": (lambda x: x.float().sin().to(x), lambda x, seed: -seed * x.cos(), "float64"),
    "float32 only": (functions.only_float32, lambda x, seed: -seed * x.cos(), "float32"),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_kind_of_wrong_gradient_is_found(probed, case):
    *formulas, dtype = WRONG[case]
    [finding], caveats = probed(Around(elementwise(*formulas)), rows())
    assert (finding.node, finding.evidence["dtype"], caveats) == ("Custom", dtype, [])


def test_a_wrong_backward_in_a_bfloat16_model_is_found_in_float64(probed):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), models.Middle(functions.swish, None)).bfloat16()
    [finding], _ = probed(model, rows().bfloat16())
    assert finding.evidence["dtype"] == "float64"


def test_a_function_inside_compiled_code_is_checked(probed):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), models.Middle(functions.swish, None))
    [finding], caveats = probed(torch.compile(model, backend="aot_eager"), rows())
    assert (finding.node, caveats) == ("Swish", [])


RIGHT_OR_MEANT = {
    "right": elementwise(torch.sin, lambda x, seed: seed * x.cos()),
    "right in float32": elementwise(functions.only_float32, lambda x, seed: seed * x.cos()),
    "nearly right": elementwise(
        lambda x: F.gelu(x, approximate="tanh"), lambda x, seed: torch.ops.aten.gelu_backward(seed, x)
    ),
    "rounding, straight through": elementwise(torch.round, lambda x, seed: seed),
    "a clamp, straight through": elementwise(lambda x: x.clamp(-0.5, 0.5), lambda x, seed: seed),
    "a scaled sign": elementwise(lambda x: x.sign() * x.abs().mean(1, True), lambda x, seed: seed * (x.abs() < 1)),
    "a spike": elementwise(lambda x: (x > 0).to(x), lambda x, seed: seed / (1 + x.abs()) ** 2),
    "reversal": elementwise(lambda x: x.view_as(x), lambda x, seed: -0.3 * seed),
    "clipping": elementwise(torch.clone, lambda x, seed: seed.clamp(-0.1, 0.1)),
    "clipping after the derivative": elementwise(torch.sin, lambda x, seed: (seed * x.cos()).clamp(-0.1, 0.1)),
    "a stopped gradient": elementwise(torch.sin, lambda x, seed: None),
    "a kink at dropout's zeros": elementwise(torch.relu, lambda x, seed: seed * (x >= 0)),
    "an output that is not trained on": lambda x: functions.WithStatistic.apply(x)[0],
    "in place": lambda x: functions.InPlace.apply(x * 2),
    "a checkpoint": lambda x: checkpoint(torch.tanh, x, use_reentrant=True),
}


@pytest.mark.parametrize("case", RIGHT_OR_MEANT)
def test_a_gradient_that_is_right_or_made_up_on_purpose_passes(probed, case):
    assert probed(Around(RIGHT_OR_MEANT[case]), rows()) == ([], [])


def to_the_first_largest(x, seed):
    return torch.zeros_like(x).scatter(1, x.argmax(1, True), seed)


largest = elementwise(lambda x: x.amax(1, True), to_the_first_largest)


UNCHECKABLE = {
    "random": (elementwise(lambda x: x * torch.rand_like(x), lambda x, seed: seed / 2), "other values each time"),
    "a random backward": (elementwise(torch.sin, lambda x, seed: F.dropout(seed * x.cos())), "other values each time"),
    "state": (functions.Stateful.apply, "other values each time"),
    "16 bits": (elementwise(lambda x: x + x.half().sin(), lambda x, seed: seed * (1 + x.cos())), "16 bits"),
    "kinks": (lambda x: largest(x.clamp(max=0.1)), "not smooth enough in x"),
}


@pytest.mark.parametrize("case", UNCHECKABLE)
def test_a_function_that_has_no_finite_difference_is_only_a_caveat(probed, case):
    function, reason = UNCHECKABLE[case]
    findings, caveats = probed(Around(function), rows())
    [caveat] = [caveat for caveat in caveats if caveat.startswith("The wrong_backward probe could not check")]
    assert (findings, reason in caveat) == ([], True)


class Restless(nn.Module):
    """It changes every kind of state that it can reach."""

    def __init__(self):
        super().__init__()
        self.body, self.norm = misplaced_attention(), nn.BatchNorm1d(VOCABULARY)
        self.calls, self.seen, self.generator = 0, [], torch.Generator().manual_seed(1)
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.seen.append(random.random() + np.random.rand() + torch.rand((), generator=self.generator).item())
        self.total += x.sum()
        return functions.Stateful.apply(functions.swish(self.norm(self.body(x) * self.seen[-1])))


def state_after(**options):
    for module in (torch.manual_seed, random.seed, np.random.seed):
        module(0)
    functions.CALLS, functions.Stateful.sizes, functions.Stateful.gain = 0, [], 1.0
    model, hooked = Restless(), []
    model.norm.register_forward_hook(lambda *_: hooked.append(1))
    train(model, [floats()], steps=3, **options)
    tensors = [*model.state_dict().values(), *(weight.grad for weight in model.parameters())]
    tensors += [torch.get_rng_state(), model.generator.get_state()]
    shared = functions.CALLS, functions.Stateful.sizes, functions.Stateful.gain
    return (
        [tensor.tolist() for tensor in tensors],
        model.calls,
        model.seen,
        hooked,
        shared,
        random.random(),
        np.random.rand(),
    )


@pytest.mark.parametrize("level", ["light", "module", "operator"])
def test_a_probed_job_is_bit_equal_to_an_unrecorded_one(tmp_path, level):
    assert state_after(path=tmp_path / "dump", probe=True, level=level) == state_after()
    assert {finding.node for finding in told(tmp_path)[0]} == {"body.middle.layer", "Swish"}
    assert "apply" not in vars(private.SingleLevelFunction)


def test_a_compiled_job_is_bit_equal_and_is_compiled_once(tmp_path):
    def weights_after(**options):
        torch.manual_seed(0)
        torch.compiler.reset()
        model, graphs = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(), models.Middle(functions.swish, None)), []
        compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
        train(compiled, [rows()], steps=3, **options)
        return [weight.tolist() for weight in model.parameters()], len(graphs)

    assert weights_after(path=tmp_path, probe=True) == weights_after()


@pytest.mark.parametrize(
    ("setting", "probe", "count"), [("", None, 0), ("1", None, 1), ("1", False, 0), ("0", True, 1)]
)
def test_the_probes_are_off_unless_asked_for_and_the_code_wins(probed, monkeypatch, setting, probe, count):
    monkeypatch.setenv("DUMPLINE_PROBE", setting)
    assert len(probed(Around(functions.swish), rows(), probe=probe)[0]) == count


def test_a_wrong_setting_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DUMPLINE_PROBE", "please")
    with pytest.raises(BadArgument, match="DUMPLINE_PROBE must be 0 or 1, not 'please'"):
        dumpline.Recorder(nn.Linear(1, 1), path=tmp_path)


def test_a_model_that_raises_in_a_probe_gives_a_caveat_and_trains_on(probed):
    batch = rows()

    class Picky(nn.Linear):
        def forward(self, x):
            assert torch.equal(x, batch)
            return super().forward(x)

    caveat = "The sample_mixing probe could not check Picky at step 0: it raised AssertionError"
    assert probed(Picky(WIDTH, 2), batch, steps=3) == ([], [caveat])


def test_a_head_that_starts_at_zero_is_probed_again_once_it_has_learnt(probed):
    model = nn.Sequential(nn.Softmax(0), nn.Linear(WIDTH, 2))
    nn.init.zeros_(model[1].weight)
    [finding], [caveat] = probed(model, rows(), steps=3, rates=(0, 1, 1))
    assert (finding.node, finding.step) == ("0", 1)
    assert caveat.endswith("at step 0: its output did not follow changes to its input")


def test_an_output_that_barely_follows_its_input_is_no_pass(probed):
    findings, [caveat] = probed(nn.Sequential(nn.Linear(WIDTH, 4), nn.Softmax(0)), rows() * 2e-4)
    assert (findings, caveat.endswith("did not follow changes to its input")) == ([], True)


@pytest.mark.parametrize("loop", ["scaler", "closure", "by hand"])
def test_other_loops_are_probed_and_keep_their_gradients(tmp_path, loop):
    model, batch = nn.Sequential(nn.Linear(WIDTH, 4), nn.Softmax(0), models.Middle(functions.swish, None)), rows()
    scaler = torch.amp.GradScaler("cpu", enabled=loop == "scaler")
    weights = model.parameters()
    optimizer = torch.optim.LBFGS(weights, max_iter=2) if loop == "closure" else torch.optim.SGD(weights)
    gradients = []

    def learn():
        optimizer.zero_grad()
        for _ in range(2):
            scaler.scale(loss := squares(model(batch))).backward()
        gradients.append(model[0].weight.grad)
        return loss

    with dumpline.Recorder(
        model, None if loop == "by hand" else optimizer, path=tmp_path / "dump", probe=True
    ) as recorder:
        if loop == "closure":
            optimizer.step(learn)
        else:
            learn()
            scaler.step(optimizer) if loop == "scaler" else recorder.step()
    findings, caveats = told(tmp_path)
    assert ([finding.node for finding in findings], caveats) == (["1", "Swish"], [])
    assert model[0].weight.grad is gradients[-1]


def distributed_job(job):
    torch.manual_seed(0)
    middle = functions.Summed.apply if job.way == "collective" else lambda x: x.softmax(0)
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), models.Middle(middle, None))
    model = fully_shard(model) if job.way == "fsdp" else nn.parallel.DistributedDataParallel(model)
    torch.manual_seed(job.rank)
    train(model, [rows()], steps=2, path=job._path, probe=job.rank == 0)


@pytest.mark.parametrize(("way", "nodes", "count"), [("ddp", ["1"], 0), ("fsdp", [], 1), ("collective", [], 2)])
def test_one_rank_can_probe_alone_since_no_probe_runs_a_collective(tmp_path, monkeypatch, way, nodes, count):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert run_ranks(distributed_job, way, tmp_path / "dump", 2)
    findings, caveats = told(tmp_path)
    assert [finding.node for finding in findings] == nodes
    assert [caveat.rpartition(": ")[2] for caveat in caveats] == ["it would have needed a collective"] * count
