"""Hugging Face's Trainer on a tiny Llama, with padded sentences, accumulation and evaluation."""

import tempfile

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import dumpline
from benchmarks.programs.data import LETTERS, padded, sentences
from benchmarks.programs.launch import start


def collate(rows):
    letters = padded(rows)
    return {"input_ids": letters, "attention_mask": letters != 0, "labels": letters.masked_fill(letters == 0, -100)}


out, _ = start()
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
model = LlamaForCausalLM(LlamaConfig(vocab_size=LETTERS, num_key_value_heads=2, pad_token_id=0, **sizes))
texts = sentences()
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        max_steps=300,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        learning_rate=4e-3,
        warmup_steps=20,
        eval_strategy="steps",
        eval_steps=75,
        logging_steps=150,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
        remove_unused_columns=False,
    )
    trainer = Trainer(model, arguments, data_collator=collate, train_dataset=texts[32:], eval_dataset=texts[:32])
    with dumpline.Recorder(model, trainer.optimizer, path=out):
        trainer.train()
    assert trainer.evaluate()["eval_loss"] < 3.0
