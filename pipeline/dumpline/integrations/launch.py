"""What `dumpline run` tells each process of its job, through the environment."""

import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

VARIABLE = "DUMPLINE_LAUNCH"
MAX_MODELS = 100


@dataclass(frozen=True, slots=True)
class Launch:
    path: str
    run: str | None
    level: str
    tags: dict[str, str] = field(hash=False)

    @staticmethod
    def of_this_process() -> "Launch":
        return Launch(**json.loads(os.environ[VARIABLE]))

    def variables(self) -> dict[str, str]:
        startup = os.path.join(os.path.dirname(__file__), "startup")
        paths = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
        return {VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": paths}

    def each_model(self) -> Iterator["Launch"]:
        """A process may train one model after another, as for folds. Each has a folder and a run of its own."""
        later = (f"-{number}" for number in range(2, MAX_MODELS + 1))
        for suffix in itertools.chain([""], later):
            yield Launch(self.path + suffix, self.run and self.run + suffix, self.level, self.tags)

    def options(self) -> dict[str, Any]:
        """Return the recorder's keywords. The launcher has set the variables of the store and the broker."""
        return asdict(self) | {"store": os.environ["DUMPLINE_STORE"]}
