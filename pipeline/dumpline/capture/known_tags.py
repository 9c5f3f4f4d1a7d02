"""The tags that the recorder adds of its own accord. Each framework's adapter gathers its part."""

import logging
import platform
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence

from dumpline.formats.recorded.layout import Status
from dumpline.model.tags import fitting_tags

MAX_OPTIMIZERS, MAX_SETTINGS, MAX_TEXT = 3, 16, 60

Settings = Mapping[str, object]


def tags_of(status: Status, of_job: Callable[[], Settings] | None) -> dict[str, str]:
    """Return those that the status has, which are the user's, over what the recorder knows."""
    known: dict[str, object] = {"ranks": status.ranks, "level": status.level}
    known |= {"dumpline": sys.modules["dumpline"].__version__, "python": platform.python_version()}
    try:
        known |= of_job() if of_job else {}
    except Exception:  # an optimizer of the job's own may be of any make
        logging.getLogger("dumpline").debug("The job's tags could not be read", exc_info=True)
    return fitting_tags(known) | status.tags


def optimizer_tags(optimizers: Sequence[tuple[str, Settings]]) -> dict[str, object]:
    """Each has its class and its first group's settings. The keys of the second begin with `optimizer_2`."""
    tags: dict[str, object] = {}
    for number, (name, settings) in enumerate(optimizers[:MAX_OPTIMIZERS], 1):
        prefix = f"optimizer_{number}." if number > 1 else ""
        plain = [(key, value) for key, value in settings.items() if _is_plain(value)]
        tags |= {f"{prefix}{key}": value for key, value in plain[:MAX_SETTINGS]}
        tags[prefix.rstrip(".") or "optimizer"] = name
    return tags


def model_tags(name: str, dtypes: Iterable[str]) -> dict[str, object]:
    """`dtypes` has that of each weight."""
    listed = ",".join(sorted(set(dtypes)))
    return {"model": name} | ({"dtype": listed} if listed else {})


def _is_plain(value: object) -> bool:
    """A switch that is off is left out, since an optimizer has many."""
    return value is not False and isinstance(value, int | float | str) and len(str(value)) <= MAX_TEXT
