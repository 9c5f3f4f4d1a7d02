"""Keeping a second job out of a run that producers add to."""

from collections.abc import Mapping

from dumpline.errors import BadArgument
from dumpline.formats.contract import FoundRank
from dumpline.results.records import RankStep
from dumpline.submit.jobs import digest_of

_ADVICE = "Choose another name, or delete that run first."

Known = Mapping[int, RankStep]
"""What the run has of one rank, by step."""


def refuse_another_dump(run: str, known: Known, found: FoundRank) -> None:
    for step in found.steps:
        if (old := known.get(step.step)) and old.parts and old.location != step.location:
            raise BadArgument(
                f"The run {run!r} has rank {found.rank}, step {step.step} from {old.location}, "
                f"so it cannot take {step.location}. {_ADVICE}"
            )


def refuse_another_job(run: str, known: Known, found: FoundRank, path: str) -> None:
    """The dump now ends sooner than the run, and every step that both have has been rewritten."""
    same = [known[each.step].digest == digest_of(each) for each in found.steps if each.step in known]
    if same and not any(same) and max(steps_gone(known, found, path), default=0) > found.steps[-1].step:
        raise BadArgument(f"{found.location} holds another job than the run {run!r} does. {_ADVICE}")


def steps_gone(known: Known, found: FoundRank, path: str) -> set[int]:
    """Those that the run has from below `path`, and that are no longer there."""
    here = {each.step for each in known.values() if each.parts and f"{each.location}/".startswith(f"{path}/")}
    return here - {each.step for each in found.steps}
