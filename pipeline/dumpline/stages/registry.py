"""The function that runs each stage's jobs."""

from collections.abc import Callable

from dumpline.model.jobs import Job, Stage
from dumpline.stages.close import close
from dumpline.stages.commit import commit
from dumpline.stages.compact import compact
from dumpline.stages.context import Context
from dumpline.stages.diagnose import diagnose
from dumpline.stages.index import index
from dumpline.stages.link import link
from dumpline.stages.measure import measure
from dumpline.stages.merge import merge

STAGES: dict[Stage, Callable[[Context, Job], list[Job]]] = {
    "index": index,
    "measure": measure,
    "merge": merge,
    "link": link,
    "close": close,
    "commit": commit,
    "diagnose": diagnose,
    "compact": compact,
}
