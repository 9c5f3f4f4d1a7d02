"""Light recordings with no framework, written by the recorder's own code for folders and windows."""

import time

import numpy as np

import dumpline
from dumpline.capture.folder import RankFolder
from dumpline.capture.window_file import WindowFile
from dumpline.formats.recorded import layout
from dumpline.formats.recorded.windows import encode_frame
from dumpline.model.origins import Origin
from dumpline.model.totals import Totals, spelt

WINDOW_BYTES = 4_096


def loss_of(step, rank, attempt=0):
    return 1 / (1 + step) + rank + 100 * attempt


class LightRank:
    def __init__(self, root, rank, ranks, attempt=0, first_step=0, blocks=("Net",)):
        name, token = f"{attempt:08x}{rank:08x}", f"{attempt:016x}"
        origin = Origin(name, rank, ranks, first_step, time.time_ns(), "host", str(root), token)
        status = layout.Status(layout.SIGNATURE, layout.VERSION, rank, ranks, "light", origin=origin, blocks=[*blocks])
        self.folder, self._attempt = RankFolder(root / f"rank_{rank}", status, 1 << 30), attempt
        self.folder.open()
        self._window, self._windows = WindowFile(self.folder, 0, WINDOW_BYTES), 1

    def train(self, steps, **totals):
        for step in steps:
            loss = spelt(totals.get("loss", loss_of(step, self.folder.status.rank, self._attempt)))
            frame = encode_frame(step, Totals(**{"seconds": 2.0, "grad_norm": 3.0, "lr": 0.1, **totals, "loss": loss}))
            if not self._window.append(step, frame):
                self._window.seal()
                self._window, self._windows = WindowFile(self.folder, self._windows, WINDOW_BYTES), self._windows + 1
                self._window.append(step, frame)
        return self

    def detail(self, step, value=1.0):
        """A step with a tensor."""
        aside = self.folder.rank_path.parent.with_name("aside") / str(time.time_ns())
        with dumpline.Recorder(path=aside, first_step=step) as recorder:
            recorder.log("out", np.float32([value]))
        [file] = aside.rglob("step_*.safetensors")
        self.folder.note_written(step, {file.rename(self.folder.shelf(step) / file.name): 0}, for_good=False)
        return self

    def close(self):
        self._window.seal()
        self.folder.status.closed = True
        self.folder.save_status()
