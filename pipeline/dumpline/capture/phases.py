"""Time a step's phases by the host's clock, and tell the pulse which is under way."""

import time
from typing import Literal

from dumpline.capture.pulse import Pulse
from dumpline.model.totals import Totals

Timed = Literal["forward", "backward", "update"]


class Phases:
    def __init__(self, pulse: Pulse) -> None:
        self._began = self._since = time.perf_counter()
        self._seconds = dict.fromkeys(("loading", "forward", "backward", "update", "waiting"), 0.0)
        self._pulse, self._is_loading = pulse, True

    def start(self, phase: Timed) -> None:
        """What lies between a step's start or a backward pass and the next forward pass counts as loading."""
        now = time.perf_counter()
        if phase == "forward" and self._is_loading:
            self._seconds["loading"] += now - self._since
        self._since, self._is_loading = now, False
        self._pulse.enter(phase)

    def end(self, phase: Timed) -> None:
        now = time.perf_counter()
        self._seconds[phase] += now - self._since
        self._since, self._is_loading = now, phase != "forward"
        self._pulse.enter("loss" if phase == "forward" else "between")

    def add_wait(self, seconds: float) -> None:
        self._seconds["waiting"] += seconds

    def totals(self) -> Totals:
        """Return totals that have only the times."""
        loading, forward, backward, update, waiting = (round(seconds, 6) for seconds in self._seconds.values())
        whole = round(time.perf_counter() - self._began, 6)
        return Totals(whole, forward, backward, update, loading=loading, waiting=waiting)
