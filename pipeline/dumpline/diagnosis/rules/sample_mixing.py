"""Outputs that depend on another sample's input, or on the future."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, note_sighting
from dumpline.model.probe_results import MixedSamples

_ADVICE = {
    "attention": "Check batch_first, and which dimension the attention takes for the sequence",
    "recurrence": "Check batch_first: the layer steps through the samples as if they were time",
    "softmax": "Give it the dim of the classes or of the keys",
    "normalization": "Normalize over each sample's own features",
    "reshape": "Move dimensions with transpose or permute, since view and reshape keep the order in memory",
}
_CAUSAL_BY = {"targets": "its targets are its input shifted by one", "mask": "another of its layers has a causal mask"}


@dataclass
class SampleMixing(Rule[None, None, None]):
    """One sample's output depends on another's input, or a causal model reads the future. This is a [probe](probes.md),
    which runs only if it is asked for.

    **Why it matters.** The loss still falls, but the model learns from data that it will not have when it is used.

    **Stays silent** for BatchNorm and other statistics of the batch, contrastive losses, graph batches, expert
    capacity, mixup and packed sequences. A model counts as causal only if its targets are its input shifted by one, or
    if a layer has a causal mask. Encoder-decoders and prefix language models may read ahead.

    **Try** `batch_first`, the `dim` of a softmax or a norm, `transpose` in place of `view`, or a causal mask in every
    layer.

    **Evidence.** `node` is the innermost module in which it begins, and `function` the call. `across` is `samples` or
    `time`, which is the `dimension` of an input of `input_shape`. `share` is the share of the outputs that changed and
    must not, and `change` the largest such change, over the output's root mean square.
    """

    name = "sample_mixing"
    kinds = ("sample_mixing",)
    version = 1
    needs = (LOOP,)
    sees_light_steps = True

    sightings: dict[str, Sighting[MixedSamples]] = field(default_factory=dict)

    def update(self, step: Step[None, None, None]) -> None:
        for rank, seen in step.observed(MixedSamples):
            note_sighting(self.sightings, f"{seen.across} {seen.module}", step.number, rank, seen)

    def findings(self) -> list[Candidate]:
        return [
            Candidate(sighting.finding("sample_mixing", sighting.first.module, _summary(sighting.first)))
            for sighting in self.sightings.values()
        ]


def _summary(seen: MixedSamples) -> str:
    place = f"{seen.module}, at its call of {seen.function}" if seen.function else seen.module
    dimension = f"dimension {seen.dimension} of the input {list(seen.input_shape)}"
    moved = f"moved {100 * seen.share:.3g}% of the outputs"
    size = f"by up to {100 * seen.change:.3g}% of their usual size"
    if seen.causal_by is None:
        return (
            f"Samples mix in {place}. Changing other samples, along {dimension}, {moved} {size}. {_ADVICE[seen.cause]}"
        )
    advice = "Make each position read only those before it: pad a convolution on the left, and pool over no later ones"
    if seen.cause == "attention":
        advice = "Give this attention a causal mask, and check the mask's direction and diagonal"
    return (
        f"The model reads the future in {place}, although {_CAUSAL_BY[seen.causal_by]}. "
        f"Changing the last positions, along {dimension}, {moved} before them {size}. {advice}"
    )
