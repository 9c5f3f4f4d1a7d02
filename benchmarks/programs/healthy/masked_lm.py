"""BERT's masked language modelling, on padded sentences."""

import random

import torch
from transformers import BertConfig, BertForMaskedLM

import dumpline
from benchmarks.programs.data import LETTERS, padded, sentences
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.training import update, warm_cosine

MASK = LETTERS

out, _ = start()
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
model = BertForMaskedLM(BertConfig(vocab_size=LETTERS + 1, max_position_embeddings=64, **sizes))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, eps=1e-6, weight_decay=0.01)
schedule = warm_cosine(optimizer, 30, 320)
texts, losses = sentences(), []
with dumpline.Recorder(model, optimizer, path=out):
    for _ in range(320):
        letters = padded(random.sample(texts, 8))
        asked, luck = (torch.rand(letters.shape) < 0.15) & (letters != 0), torch.rand(letters.shape)
        shown = torch.where(asked & (luck > 0.9), torch.randint_like(letters, 1, LETTERS), letters)
        shown[asked & (luck < 0.8)] = MASK
        loss = model(shown, attention_mask=letters != 0, labels=letters.masked_fill(~asked, -100)).loss
        losses.append(update(optimizer, loss, clip=1.0))
        schedule.step()
assert_learnt(losses, 0.8)
