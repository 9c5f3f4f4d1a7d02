"""Healthy training of GPT-2, BERT and a ResNet from `transformers`, under the recorder."""

import itertools
import tempfile
from collections.abc import Iterator

import torch
import transformers

import dumpline
from benchmarks.measuring import Row, at_most, note

STEPS, WORDS, LENGTH = 40, 200, 24
Batch = dict[str, torch.Tensor]


def _sentences() -> tuple[torch.Tensor, torch.Tensor]:
    """Counting from a random word, which can be learnt, and padding after a random length."""
    words = (torch.randint(WORDS, (4, 1)) + torch.arange(LENGTH)) % (WORDS - 2) + 2
    return words, torch.arange(LENGTH) < torch.randint(LENGTH // 2, LENGTH + 1, (4, 1))


def _gpt2() -> tuple[torch.nn.Module, Iterator[Batch]]:
    config = transformers.GPT2Config(vocab_size=WORDS, n_embd=64, n_layer=3, n_head=4, bos_token_id=0, eos_token_id=0)
    batches = (
        {"input_ids": words, "attention_mask": kept.long(), "labels": words.masked_fill(~kept, -100)}
        for words, kept in iter(_sentences, None)
    )
    return transformers.GPT2LMHeadModel(config), batches


def _bert() -> tuple[torch.nn.Module, Iterator[Batch]]:
    sizes = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 128}
    hidden = torch.arange(LENGTH) % 5 == 2
    batches = (
        {
            "input_ids": words.masked_fill(hidden, 1) * kept,
            "attention_mask": kept.long(),
            "labels": words.masked_fill(~(hidden & kept), -100),
        }
        for words, kept in iter(_sentences, None)
    )
    return transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=WORDS, **sizes)), batches


def _resnet() -> tuple[torch.nn.Module, Iterator[Batch]]:
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64, 128], depths=[2, 2, 2], num_labels=5)
    patterns = torch.randn(5, 3, 32, 32)
    batches = (
        {"pixel_values": patterns[labels] + 2 * torch.randn(8, 3, 32, 32), "labels": labels}
        for labels in (torch.randint(5, (8,)) for _ in itertools.count())
    )
    return transformers.ResNetForImageClassification(config), batches


def run() -> Iterator[Row]:
    models = {"GPT-2": _gpt2, "BERT": _bert, "ResNet": _resnet}
    trials = list(itertools.product(models, (torch.bfloat16, torch.float16), ("module", "operator")))
    alarmed = 0
    for name, dtype, level in trials:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            first, last = _train(*models[name](), dtype, level, f"{folder}/dump")
            verdict = dumpline.analyze(f"{folder}/dump", store=f"{folder}/store").verdict
        alarms = [f"{each.node}: {each.summary}" for each in verdict.findings if each.severity != "note"]
        alarmed += bool(alarms) or verdict.status != "healthy"
        trained = f"loss {first:.2f} to {last:.2f}, {verdict.tensors:,} tensors"
        note(f"{name}, {dtype}, {level}: {trained}, {verdict.status}, {alarms or 'no alarm'}")
    yield at_most(f"Share of {len(trials)} healthy runs with a fault or a warning", alarmed / len(trials), 0)


def _train(
    model: torch.nn.Module, batches: Iterator[Batch], dtype: torch.dtype, level: str, path: str
) -> tuple[float, float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 5, STEPS)
    scaler, losses = torch.amp.GradScaler("cpu", enabled=dtype == torch.float16), []
    with dumpline.Recorder(model.train(), optimizer, path=path, level=level):
        for batch in itertools.islice(batches, STEPS):
            optimizer.zero_grad()
            with torch.autocast("cpu", dtype):
                loss = model(**batch).loss
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
            losses.append(loss.item())
    return losses[0], losses[-1]
