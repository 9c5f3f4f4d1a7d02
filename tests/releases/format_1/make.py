"""How the files beside this one were made: `python -m tests.releases.format_1.make /demo`, with PyTorch installed.

They stand for what users have stored, so they are never made again. A new format gets a folder of its own.
"""

import shutil
import sys
from pathlib import Path

import torch

import dumpline
from tests.graph.test_stored_runs import write_stages
from tests.shell import EXAMPLE
from tests.watchpoints.job import write_job, write_watchpoints

TRAINING = """
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with dumpline.Recorder(model, optimizer, path=scratch / "recording"):
    for second in (2.0, 3.0, torch.nan):
        optimizer.zero_grad()
        model(torch.tensor([[1.0, 1.0], [1.0, second]])).sum().backward()
        optimizer.step()
"""

here, scratch = Path(__file__).parent, Path(sys.argv[1])
options = {"store": scratch / "store", "upload": True, "concurrency": 1}
dumpline.analyze(shutil.copytree(EXAMPLE, scratch / "sensors"), **options)
dumpline.analyze(write_job(scratch / "job"), watchpoints=write_watchpoints(here / "watchpoints.json"), **options)
dumpline.analyze(write_stages(scratch / "ir"), **options)
shutil.make_archive(here / "store", "xztar", scratch, "store")

torch.manual_seed(0)
exec(compile(TRAINING, scratch / "train.py", "exec"))  # so that its source lines name no checkout
shutil.make_archive(here / "recording", "xztar", scratch, "recording")
