"""PEFT's LoRA, with gradient checkpointing, teaches a briefly pretrained GPT-2 to read backwards."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel, get_linear_schedule_with_warmup

import dumpline
from benchmarks.programs.data import LETTERS, windows
from benchmarks.programs.launch import show, start
from benchmarks.programs.training import update

out, _ = start()
config = GPT2Config(
    vocab_size=LETTERS, n_positions=32, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0, use_cache=False
)
base = GPT2LMHeadModel(config)
pretraining = torch.optim.AdamW(base.parameters(), lr=6e-3)
for _ in range(120):
    letters = windows(8)
    update(pretraining, base(letters, labels=letters).loss, clip=1.0)
pretraining.zero_grad()

base.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": True})
base.enable_input_require_grads()
lora = LoraConfig(
    task_type="CAUSAL_LM", r=4, lora_alpha=8, lora_dropout=0.05, target_modules=["c_attn", "c_fc"], fan_in_fan_out=True
)
model = get_peft_model(base, lora).train()
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=5e-3)
schedule = get_linear_schedule_with_warmup(optimizer, 15, 300)
held_out, losses = windows(128, 24).flip(1), []
before = model(input_ids=held_out, labels=held_out).loss.item()
with dumpline.Recorder(model, optimizer, path=out):
    for _ in range(300):
        letters = windows(6, 24).flip(1)
        losses.append(update(optimizer, model(input_ids=letters, labels=letters).loss, clip=0.3))
        schedule.step()
after = model(input_ids=held_out, labels=held_out).loss.item()
show(losses, before=before, after=after)
assert after < before - 0.08
