"""Tiny language models under Hugging Face's trainers. `python -m ...trainer_jobs FOLDER NAME:WAY...` runs them.

A way is a level, `plain` for no recording, or one of those with `+fault` or `+stop`.
"""

import json
import os
import sys
from pathlib import Path

import accelerate
import torch
import transformers
from torch.distributed.tensor import DTensor

STEPS, STRUCK, WORDS = 6, 4, 32
VARIANTS = {
    "accumulating": {"gradient_accumulation_steps": 3, "max_grad_norm": 0.1, "eval_strategy": "steps", "eval_steps": 2},
    "bfloat16": {"bf16": True, "gradient_checkpointing": True},
    "compiled": {"torch_compile": True, "torch_compile_backend": "aot_eager"},
    "logged": {"report_to": ["tensorboard"]},
    "fsdp": {"ddp_backend": "gloo", "save_strategy": "no"},
    "ddp": {"gradient_accumulation_steps": 2, "ddp_backend": "gloo", "ddp_find_unused_parameters": False},
}


class Gate(torch.nn.Module):
    """It takes a bad logarithm at one step, on the last rank."""

    def __init__(self):
        super().__init__()
        self.shift = torch.ones(())

    def forward(self, x):
        return x * torch.log(x * x + self.shift)  # the logarithm


class Strike(transformers.TrainerCallback):
    def __init__(self, gate):
        self.gate = gate

    def on_step_begin(self, args, state, control, **_):
        if state.global_step + 1 == STRUCK and args.process_index == args.world_size - 1:
            self.gate.shift.fill_(-100)


def language_model():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=WORDS, attention_dropout=0.1, **sizes))
    model.model.layers[1].mlp.act_fn = Gate()
    return model


def texts(count):
    tokens = torch.randint(2, WORDS, (count, 8), generator=torch.Generator().manual_seed(count))
    return [{"input_ids": row, "labels": row} for row in tokens]


def preference_trainer(model, settings, callbacks):
    import datasets
    import tokenizers
    import trl

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(word): word for word in range(WORDS)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", eos_token="1")
    rows = [[f" {word}" for word in text["labels"].tolist()] for text in texts(48)]
    pairs = [{"prompt": "".join(row[:2]), "chosen": "".join(row[2:5]), "rejected": "".join(row[5:])} for row in rows]
    return trl.DPOTrainer(
        model,
        language_model(),
        trl.DPOConfig(**settings, bf16=False, gradient_checkpointing=False),
        train_dataset=datasets.Dataset.from_list(pairs),
        processing_class=tokenizer,
        callbacks=callbacks,
    )


def train(folder, name, way, resume=None):
    level, _, extra = way.partition("+")
    place, _ = Path(folder, f"{name}-{way}"), transformers.set_seed(0)
    model = language_model()
    callbacks = [Strike(model.model.layers[1].mlp.act_fn)] if extra else []
    if level != "plain":
        from dumpline.integrations.transformers import DumplineCallback

        ships = {"store": Path(folder, "shipped")} if name == "logged" else {}
        callbacks.append(DumplineCallback(path=place, level=level, stop_on_fault=extra == "stop", **ships))
    settings = {
        "output_dir": f"{place}.output",
        "max_steps": STEPS,
        "per_device_train_batch_size": 4,
        "learning_rate": 0.01,
        "warmup_steps": 2,
        "logging_steps": 1,
        "save_steps": 2,
        "use_cpu": True,
        "disable_tqdm": True,
        "report_to": [],
    } | VARIANTS.get(name, {})
    if name == "lora":
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["q_proj", "up_proj"]))
    if name == "fsdp":
        shard(model)
    if name == "dpo":
        trainer = preference_trainer(model, settings, callbacks)
    else:
        arguments = transformers.TrainingArguments(**settings)
        trainer = transformers.Trainer(model, arguments, None, texts(96), texts(8), callbacks=callbacks)
    error = None
    try:
        trainer.train(resume)
    except Exception as raised:
        if extra != "stop":
            raise
        error = type(raised).__name__
    if name == "resumed" and not resume:
        return train(folder, name, way, f"{place}.output/checkpoint-4")
    weights = [(one.to_local() if isinstance(one, DTensor) else one).flatten().tolist() for one in model.parameters()]
    logs = [log for log in trainer.state.log_history if "loss" in log]
    truth = {"weights": weights, "logs": logs, "error": error, "step": trainer.state.global_step}
    return Path(f"{place}.{os.environ.get('RANK', 0)}.json").write_text(json.dumps(truth))


def shard(model):
    """Accelerate refuses FSDP on the CPU, so the model is sharded here, and the trainer is kept from wrapping it."""
    from torch.distributed.fsdp import fully_shard

    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo")
    accelerate.Accelerator.prepare_model = lambda self, model, *_, **__: model
    mesh = torch.distributed.init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    for part in (*model.model.layers, model):
        fully_shard(part, mesh=mesh)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for asked in sys.argv[2:]:
        train(sys.argv[1], *asked.split(":"))
