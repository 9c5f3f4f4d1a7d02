"""Light recordings of jobs that went wrong, with no framework."""

import math

import numpy as np

from dumpline.capture.pulse import Pulse
from dumpline.formats.recorded import layout
from dumpline.model.codec import encode
from tests.light import LightRank

BLOCKS = ("embed", "blocks.0", "blocks.1", "head")


def spiking(root, steps=300, at=180):
    """The weights of `blocks.1` double two steps before the loss leaps from 0.09 to 4.5, with every gradient."""
    rank, random = LightRank(root, 0, 1, blocks=BLOCKS), np.random.default_rng(0)
    for step in range(steps):
        is_high = at <= step < at + 3
        loss = 4.5 if is_high else 0.09 + 4 * math.exp(-step / 10) + random.uniform(0, 0.001)
        weights = (50.0, 8.0, 8.0 * (2 if step >= at - 2 else 1), 5.0)
        gradients = tuple((random.uniform(0.8, 1.2, 4) * (30 if is_high else 1)).tolist())
        rank.train([step], loss=loss, lr=0.001, weight_norms=weights, gradient_norms=gradients)
    rank.close()
    return root


def straggling(root, ranks, slow):
    """From step 5 on, that rank spends 3 s more in its loader."""
    for number in range(ranks):
        rank = LightRank(root, number, ranks).train(range(5), seconds=1.0, forward=0.25, backward=0.75)
        times = {"loading": 3.0, "backward": 0.75} if number == slow else {"backward": 3.75, "waiting": 3.0}
        rank.train(range(5, 12), seconds=4.0, forward=0.25, **times).close()
    return root


def halted(root, halts):
    """Each rank has taken four steps, and is then as its halt says. Returns their pulses, which don't beat."""
    pulses = []
    for number, halt in enumerate(halts):
        folder = LightRank(root, number, len(halts)).train(range(4)).folder.rank_path
        pulses.append(pulse := Pulse(halt.step, has_peers=True))
        pulse.map_to(folder / layout.PULSE)
        for call in halt.calls:
            pulse.note_call(call)
        pulse.enter(halt.phase)
        pulse.beat(halt.still)
        (folder / layout.HALT).write_bytes(encode(halt))
    return pulses
