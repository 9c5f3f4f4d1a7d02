"""The upper half of a downloaded MiniLM is fine-tuned to tell clauses from their shuffled words."""

import random

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_linear_schedule_with_warmup

import dumpline
from benchmarks.programs.data import sentences
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.training import update

NAME = "sentence-transformers/all-MiniLM-L6-v2"

out, _ = start()
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForSequenceClassification.from_pretrained(NAME).train()
for part in (model.bert.embeddings, model.bert.encoder.layer[:3]):
    part.requires_grad_(False)
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-4, fused=True)
schedule = get_linear_schedule_with_warmup(optimizer, 30, 300)
clauses, losses = [words for each in sentences() if len(words := each.split()) > 4], []
with dumpline.Recorder(model, optimizer, path=out):
    for _ in range(300):
        labels = torch.randint(2, (8,))
        texts = [
            " ".join(random.sample(words, len(words)) if label else words)
            for words, label in zip(random.sample(clauses, 8), labels, strict=True)
        ]
        batch = tokenizer(texts, padding=True, truncation=True, max_length=12, return_tensors="pt")
        losses.append(update(optimizer, model(**batch, labels=labels).loss, clip=1.0))
        schedule.step()
assert_learnt(losses, 0.85)
