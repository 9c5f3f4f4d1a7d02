"""Three hosts of a job, each with a watcher that sends its rank's reports only when it is asked to."""

import contextlib
import json
import time
from dataclasses import replace

import numpy as np

import dumpline
from dumpline.api.watch_link import Link
from dumpline.api.watch_scans import Scans
from dumpline.capture.earlier_starts import replace_file
from dumpline.capture.pulse import Pulse
from dumpline.formats.recorded import layout
from dumpline.model.codec import encode
from dumpline.submit.gate import SETTLE_SECONDS
from dumpline.submit.watchpoints import Watchlist
from tests.diagnosis.rules.halts import entered, overdue


class Host:
    """It has one rank, which has recorded that many steps and is in the next."""

    def __init__(self, root, rank, steps, broker):
        with dumpline.Recorder(path=root / "dump", rank=rank, ranks=3) as recorder:
            for step in range(steps):
                recorder.log("x", np.float32([rank, step]))
                recorder.step()
        self.folder, self.store = root / f"dump/rank_{rank}", root / "store"
        status = json.loads((self.folder / layout.STATUS).read_bytes())
        replace_file(self.folder / layout.STATUS, json.dumps(status | {"closed": False}).encode())
        self.pulse = Pulse(steps, has_peers=True)
        self.pulse.map_to(self.folder / layout.PULSE)
        self.pulse.note_call(entered(56, step=3))
        self.link = Link("job", self.store, broker, str(self.folder), Watchlist())
        self._scans = Scans(self.link, range(3), lambda jobs: self.link.engine.enqueue(jobs), upload=False)

    def waits(self, seconds, **others):
        self.pulse.note_call(entered(57))
        return self.stands(seconds, phase="waiting", **others)

    def stands(self, seconds, **others):
        halt = replace(overdue(still=seconds), **{"phase": "loading", "source": "/job/train.py:93"} | others)
        self.pulse.begin_step(halt.step, halt.phase)
        replace_file(self.folder / layout.HALT, encode(halt))
        return self

    def loses_contact(self):
        return self.waits(0, state="raised", is_lost_contact=True, error="Connection closed by peer")

    def raises(self):
        return self.stands(0, state="raised", error="KeyError: 'x'")

    def goes_on(self):
        self.pulse.begin_step(5, "loading")
        (self.folder / layout.HALT).unlink()
        return self

    def send(self):
        """Returns the run's findings after that."""
        self.pulse.beat(0.0)
        self._scans.send_whole(self.link.folders(), thorough=True)
        return self.findings()

    def findings(self):
        return [(one.kind, one.rank, one.step) for one in dumpline.open_run("job", store=self.store).verdict.findings]


@contextlib.contextmanager
def running_hosts(root, steps=(4, 4, 4), broker=None):
    hosts = [Host(root, rank, count, broker) for rank, count in enumerate(steps)]
    with contextlib.ExitStack() as stack:
        for host in hosts:
            stack.enter_context(host.link.stack)
            host.send()
        time.sleep(SETTLE_SECONDS)  # a step is sent at its second sight
        assert [host.send() for host in hosts] == [[], [], []]
        yield hosts
