"""What a replay found, and how much may be concluded from it."""

from dataclasses import asdict, dataclass
from typing import Any

from dumpline.model.phrases import non_finite_of, type_of


@dataclass(frozen=True, slots=True)
class Output:
    """The faulty output, from the job or from one run of the call. A job on an accelerator may lack counts."""

    dtype: str
    shape: list[int]
    nan_count: int | None
    pos_inf_count: int | None
    neg_inf_count: int | None
    largest: float | None
    """The largest finite magnitude."""

    @property
    def counts(self) -> tuple[int | None, ...]:
        return self.nan_count, self.pos_inf_count, self.neg_inf_count

    @property
    def text(self) -> str:
        found = non_finite_of(asdict(self)) or ("not finite" if None in self.counts else "finite")
        return f"{type_of(self.dtype, self.shape)}: {found}"


@dataclass(frozen=True, slots=True)
class Runs:
    """What came of running a call in both types."""

    own: Output
    float64: Output | None
    float64_error: str
    random: bool
    path: list[int]
    """These indexes lead from what the call returns to its faulty output."""


@dataclass(frozen=True, slots=True)
class Replay:
    """Comes from `Run.replay`: the faulty call, run again in its own type and in float64."""

    run: str
    rank: int
    step: int
    node: str
    source: str | None
    call: str
    """The call as Python, in which `t` is the list of its tensors."""
    inputs: list[str]
    """The type and shape of each of those."""
    recorded: Output
    own: Output
    float64: Output | None
    """None if PyTorch could not run the call in float64."""
    random: bool
    repeats: bool
    precision: bool | None
    """True if the output is non-finite in its own type and finite in float64. None if the replay cannot tell."""
    summary: str
    caveats: list[str]
    files: list[str]
    """The script and its tensors, if they were asked for."""

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return asdict(self)


def conclude(runs: Runs, recorded: Output) -> tuple[bool, bool | None, str]:
    """Return whether the fault repeats, whether precision is its cause, and the same in words."""
    own, wide, repeats = runs.own, runs.float64, any(runs.own.counts)
    lead = "The fault repeats" if repeats else "The fault does not repeat"
    if runs.random:
        why = "The call is random, and drew other numbers than in the job, so nothing follows about the cause"
        return repeats, None, f"{lead} with this draw. {why}."
    if own.dtype != recorded.dtype:
        why = f"the call gave {own.dtype} here and {recorded.dtype} in the job, so nothing follows about the cause"
        return repeats, None, f"{lead}, but {why}."
    if not repeats:
        why = "The job's kernel, its settings or its hardware gave another result"
        return False, None, f"{lead}: the same inputs give a finite output here. {why}."
    if wide is None:
        return True, None, f"{lead}. Whether precision is the cause is not known: {runs.float64_error}"
    if any(wide.counts):
        why = "the call is not finite in float64 either. Look at its inputs and at what made them"
        return True, False, f"{lead}, and this call's precision is not the cause: {why}."
    size = "" if wide.largest is None else f", where its largest magnitude is {wide.largest:.4g}"
    why = f"the call is not finite in {own.dtype}, and finite in float64{size}"
    return True, True, f"{lead}, and precision is the cause: {why}."


def caveats_of(runs: Runs, recorded: Output, device: str) -> list[str]:
    caveats = []
    if device != "cpu":
        caveats.append(f"The job ran this call on {device}, and the replay on the CPU, whose kernels differ.")
    if any(runs.own.counts) and None not in recorded.counts and runs.own.counts != recorded.counts and not runs.random:
        caveats.append("The replay's counts of non-finite values are not the job's.")
    return caveats
