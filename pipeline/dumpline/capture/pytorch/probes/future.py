"""Find where a causal model's output comes to depend on later positions of its input."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dumpline.capture.pytorch.fence import Abandoned
from dumpline.capture.pytorch.probes import functions
from dumpline.capture.pytorch.probes.causality import Sequence
from dumpline.capture.pytorch.probes.passes import Passes, Pick, operand, output, result
from dumpline.capture.pytorch.probes.trace import Call, Excerpt
from dumpline.model.probe_results import MixedSamples

CHANGED_SHARE = 1 / 8
"""Only the very end of each sample is changed, which a prefix language model's prefix doesn't reach."""
MAX_SEQUENCES = 2


class Leak(NamedTuple):
    share: float
    """Of the elements at earlier positions, those that changed."""
    change: float
    samples: float
    """This is the share of the samples in which any did."""


def find_future_reads(passes: Passes, sequences: list[Sequence]) -> MixedSamples | None:
    """An encoder's input may pass for the decoder's, so every sequence that has an effect must leak."""
    cuts = [cut for sequence in sequences[:MAX_SEQUENCES] if (cut := _Cut(passes, sequence)).leaks]
    if not cuts and any(sequence.shown_by == "targets" for sequence in sequences):
        raise Abandoned("none of its outputs showed a change at the last positions, so it may yet read the future")
    is_leaky = all(leak.samples > 0.5 for cut in cuts for leak in cut.leaks)
    return cuts[0].finding() if cuts and is_leaky else None


class _Cut:
    """Holds a pass in which the end of each sample was changed."""

    def __init__(self, passes: Passes, sequence: Sequence) -> None:
        self._passes, self._sequence, data = passes, sequence, sequence.data
        is_real = (data.values != data.padding).reshape(*data.values.shape[:2], -1).any(2).cpu()
        is_real = is_real if sequence.time else is_real.T
        usable = is_real & (sequence.trained | sequence.trained.roll(1, 1))
        to_come = usable.flip(1).cumsum(1).flip(1)
        is_late = to_come <= (usable.sum(1, keepdim=True) * CHANGED_SHARE).clamp(min=2)
        where = is_late if sequence.time else is_late.T
        self._trace = passes.with_change(data, where.reshape(*where.shape, *[1] * (data.values.ndim - 2)))
        self._early = torch.logical_and(sequence.trained, ~is_late).numpy()
        leaks = (self._leak(output(at)) for at in range(len(passes.base.outputs)))
        self.leaks = [leak for leak in leaks if leak]

    def finding(self) -> MixedSamples | None:
        sequence, before, first = self._sequence, list[Call](), None
        for key, call in self._passes.base.calls.items():
            if not self._may_be_scores(call) and (leak := self._leak(result(key))) and leak.share:
                first = call
                break
            before += [call] * self._is_reached(result(key))
        cause = functions.cause_of(first.function) if first else "other"
        if self._has_encoder() or (sequence.shown_by == "mask" and cause != "attention"):
            return None
        if chooser := next((call for call in before if call.function in functions.CHOICES), None):
            raise Abandoned(f"{chooser.function} in {chooser.module} may choose among positions on purpose")
        held, leak = self._passes.call, self.leaks[0]
        module, function, stack = first[:3] if first else (held.entry.name, "", held.stack)
        layout, source = (tuple(sequence.data.values.shape), sequence.time), self._passes.job.source(stack)
        return MixedSamples(
            "time", module, function, cause, *layout, leak.share, leak.change, sequence.shown_by, source
        )

    def _has_encoder(self) -> bool:
        """True if one part of the model reads the whole sequence for another part, which is the causal one."""
        calls = self._passes.base.calls
        if sum(self._is_reached(result(key)) for key, call in calls.items() if call.function == "embedding") > 1:
            return True
        if any(call.function in functions.GAUSSIAN_DRAWS for call in calls.values()):  # as for a latent variable
            return True
        causal = next((key for key, call in calls.items() if call.causal_length), None)
        if self._sequence.shown_by == "mask" and causal and not self._is_reached(result(causal)):
            return True
        attentions = (key for key, call in calls.items() if functions.cause_of(call.function) == "attention")
        pairs = ((self._leak(operand(key, 0)), self._leak(operand(key, 1))) for key in attentions)
        return any(query and keys and keys.share and not query.share for query, keys in pairs)

    def _may_be_scores(self, call: Call) -> bool:
        """An attention's scores pair each position with all others, until it masks them."""
        shape, length = call.result.shape if call.result else (), self._early.shape[1]
        return call.function not in functions.ATTENTION and shape[-2:] in ((length,) * 2, (length - 1,) * 2)

    def _is_reached(self, pick: Pick) -> bool:
        changes = self._passes.changes(self._trace, pick)
        return changes is not None and bool(changes.any())

    def _leak(self, pick: Pick) -> Leak | None:
        """Return the least that any reading of its shape gives. None if it has no such reading, or did not change."""
        excerpt, changes = pick(self._passes.base), self._passes.changes(self._trace, pick)
        if not excerpt or changes is None or not changes.any():
            return None
        leaks = []
        for samples, positions in self._readings(excerpt):
            if (is_early := self._early[samples, positions]).any():
                early, owners = changes[is_early], samples[is_early]
                spread = len(np.unique(owners[early > 0])) / len(np.unique(owners))
                leaks.append(Leak(float(np.mean(early > 0)), float(early.max()), spread))
        return min(leaks, default=None)

    def _readings(self, excerpt: Excerpt) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """Yield each element's sample and position, for each way in which the shape can hold the two."""
        (samples, whole), shape = self._early.shape, excerpt.shape
        for length in (whole, whole - 1):
            for batch in (at for at, size in enumerate(shape[:2]) if size == samples and len(shape) > 2):
                for time in (at for at, size in enumerate(shape) if size == length and at != batch):
                    yield excerpt.indices(batch), excerpt.indices(time)
            if shape[0] == samples * length and len(shape) == 2:
                rows = excerpt.indices(0)
                yield rows // length, rows % length
                yield rows % samples, rows // samples
