"""How the files beside this one were made: `python -m tests.releases.format_2.make /demo`, with PyTorch installed.

They stand for what users have stored, so they are never made again. A new format gets a folder of its own.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import dumpline
from tests.light import LightRank
from tests.shell import EXAMPLE

RESTARTED = """
import sys, torch, dumpline

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(16, 8), torch.nn.Linear(8, 16)

    def forward(self, tokens, level):
        return self.head(self.embed(tokens)) + level.log()

torch.manual_seed(0)
model, first = Net(), int(sys.argv[1])
optimizer = torch.optim.AdamW(model.parameters(), 0.05)
if first:
    for part, state in zip((model, optimizer), torch.load("checkpoint")):
        part.load_state_dict(state)
options = {"path": "recordings/restarted", "level": "light", "first_step": first, "tags": {"team": "vision"}}
with dumpline.Recorder(model, optimizer, **options):
    for step in range(first, 60 if first else 46):
        if step == 40 and not first:
            torch.save([model.state_dict(), optimizer.state_dict()], "checkpoint")
        tokens, level = torch.randint(16, (32,)), torch.tensor(-1.0 if (first, step) == (0, 45) else 1.0)
        torch.nn.functional.cross_entropy(model(tokens, level), tokens.roll(1) if step == 30 else tokens).backward()
        optimizer.step()
        optimizer.zero_grad()
"""
HUNG = """
import contextlib, datetime, sys, time, torch, dumpline

rank, wait = int(sys.argv[1]), datetime.timedelta(seconds=8)
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", wait, 2, rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
torch.manual_seed(rank)
with contextlib.suppress(RuntimeError), dumpline.Recorder(model, optimizer, path="recordings/hung"):
    for step in range(4):
        time.sleep(12 * ((rank, step) == (1, 3)))
        model(torch.randn(4, 2)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
"""

here, scratch = Path(__file__).parent, Path(sys.argv[1])
scratch.mkdir(exist_ok=True)
(scratch / "restarted.py").write_text(RESTARTED)
(scratch / "hung.py").write_text(HUNG)
for first in ("0", "40"):
    subprocess.run([sys.executable, "restarted.py", first], cwd=scratch, check=True)
for job in [subprocess.Popen([sys.executable, "hung.py", rank, scratch / "group"], cwd=scratch) for rank in "01"]:
    job.wait()
LightRank(scratch / "long", 0, 1).train(range(26_000), loss=0.5).close()  # long enough for a volume

options = {"store": scratch / "store", "upload": True, "concurrency": 1}
dumpline.analyze(shutil.copytree(EXAMPLE, scratch / "sensors"), watchpoints=here / "watchpoints.json", **options)
for dump in ("recordings/restarted", "recordings/hung", "long"):
    dumpline.analyze(scratch / dump, tags={"sweep": "a"}, **options)
for name in ("store", "recordings"):
    shutil.make_archive(here / name, "xztar", scratch, name)
