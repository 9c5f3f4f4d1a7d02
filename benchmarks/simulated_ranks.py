"""Ranks that write what one real light recording holds, with the recorder's own code for folders and windows."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from dumpline.capture.folder import RankFolder
from dumpline.capture.window_file import WindowFile
from dumpline.formats.recorded import layout
from dumpline.formats.recorded.windows import WINDOW_BYTES, encode_frame, frames_in
from dumpline.model.codec import decode
from dumpline.model.totals import Totals

_JOB = """
import sys, torch, dumpline
from recorder_job import Transformer, train
torch.manual_seed(0)
model = Transformer()
optimizer = torch.optim.AdamW(model.parameters())
with dumpline.Recorder(model, optimizer, path=sys.argv[1], level="light"):
    for step in range(20):
        if step == 19:
            model.blocks[1].mlp[1].forward = torch.log
        train(model, optimizer)
"""


class Template:
    """Twenty steps of the recorder benchmark's transformer. In the last, a logarithm makes NaN."""

    def __init__(self, path: Path) -> None:
        subprocess.run([sys.executable, "-c", _JOB, path], cwd=Path(__file__).parent, check=True)
        self.path = path / "rank_0"
        self.status = decode(layout.Status, (self.path / layout.STATUS).read_bytes())
        self.totals = [decode(Totals, frame.data) for frame in frames_in((self.path / "window_0.bin").read_bytes())]
        self.healthy = [[*self.path.glob(f"steps_0/step_{step}.*")] for step in (1, 2, 8, 16)]
        self.faulty = [*self.path.glob("steps_0/step_19.*")]


class SimulatedRank:
    def __init__(
        self, template: Template, root: Path, rank: int, ranks: int, attempt: int = 0, first_step: int = 0
    ) -> None:
        assert template.status.origin
        own = {
            "id": f"{attempt:08x}{rank:08x}",
            "rank": rank,
            "ranks": ranks,
            "folder": str(root),
            "host": f"host-{rank // 8}",
        }
        own |= {"token": f"{attempt:016x}", "first_step": first_step, "began": time.time_ns(), "afresh": not attempt}
        origin = replace(template.status.origin, **own)  # type: ignore[arg-type]
        status = replace(template.status, rank=rank, ranks=ranks, origin=origin, closed=False, steps=[], fault=None)
        self._template, self._folder = template, RankFolder(root / f"rank_{rank}", status, 1 << 40)
        self._folder.open()
        self._window, self._windows, self._detailed = WindowFile(self._folder, 0, WINDOW_BYTES), 1, 0

    def step(self, step: int, *, faulty: bool = False, planned: bool = True) -> None:
        """The steps of the recorder's plan are detailed, if they are to be `planned`."""
        is_due = step < 3 or (8 <= step < 1_024 and step.bit_count() == 1) or step % 1_024 == 0
        if faulty or (planned and is_due):
            self._link(step, self._template.faulty if faulty else self._template.healthy[self._detailed % 4])
            self._detailed += 1
            return
        totals = self._template.totals[step % len(self._template.totals)]
        frame = encode_frame(step, replace(totals, seconds=round(2 + os.urandom(2)[0] / 1e4, 6)))
        if not self._window.append(step, frame):
            self._window.seal()
            self._window, self._windows = WindowFile(self._folder, self._windows, WINDOW_BYTES), self._windows + 1
            self._window.append(step, frame)

    def close(self) -> None:
        self._window.seal()
        self._folder.status.closed = True
        self._folder.save_status()

    def _link(self, step: int, files: list[Path]) -> None:
        """The step's own file comes last."""
        for file in sorted(files, key=lambda file: ".graph_" in file.name):
            ending = file.name.partition(".")[2]
            graph = f"{ending.partition('.')[0]}.json"
            if ending.startswith("graph_") and not (self._folder.path / graph).exists():
                os.link(self._template.path / graph, self._folder.path / graph)
            os.link(file, self._folder.shelf(step) / f"step_{step}.{ending}")
        self._folder.note_written(step, {self._folder.shelf(step) / "linked": 0}, for_good=False)
