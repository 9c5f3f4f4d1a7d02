"""A checkpoint holds the weights and the optimizer but not the schedule, so the resumed job warms up again."""

import io

import torch

import dumpline
from benchmarks.programs.data import passages
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import GPT
from benchmarks.programs.training import letter_loss, update, warm_cosine


def attempt(first, last, saved=None):
    model = GPT()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    parts = {"model": model, "optimizer": optimizer, "schedule": warm_cosine(optimizer, 20, 90)}
    for name, state in (torch.load(io.BytesIO(saved)) if saved else {}).items():
        parts[name].load_state_dict(state)
    with dumpline.Recorder(model, optimizer, path=out, first_step=first):
        for letters, targets in (passages(8) for _ in range(first, last)):
            rates.append(optimizer.param_groups[0]["lr"])
            update(optimizer, letter_loss(model(letters), targets), clip=1.0)
            parts["schedule"].step()
    file = io.BytesIO()
    torch.save({name: parts[name].state_dict() for name in (parts if fixed else ("model", "optimizer"))}, file)  # FAULT
    return file.getvalue()


out, fixed = start()
rates = []
attempt(50, 90, attempt(0, 50))
show(rates, at_49_to_52=[round(each, 5) for each in rates[49:53]])
