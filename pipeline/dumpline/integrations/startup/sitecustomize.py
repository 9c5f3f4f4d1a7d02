"""`dumpline run` puts this folder first on PYTHONPATH, so each Python process of the job runs this as it starts.

That may be any Python, with or without Dumpline. So this imports nothing of Dumpline's until a framework is imported.
"""

import functools
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

FRAMEWORKS = (
    "torch",
    "mindspore",
    "transformers.trainer",
    "lightning.pytorch.trainer.trainer",
    "pytorch_lightning.trainer.trainer",
)


class AfterImport:
    """Leaves the finding and loading to the other finders, and then has Dumpline attach to the module."""

    def __init__(self) -> None:
        self._awaited = set(FRAMEWORKS)

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in self._awaited:
            return None
        self._awaited.remove(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._awaited.add(name)  # a library may only be asking whether it is installed
        if spec and isinstance(loader := spec.loader, importlib.machinery.SourceFileLoader):
            vars(loader)["exec_module"] = functools.partial(load_and_attach, loader.exec_module, name)
        return spec


def load_and_attach(load: Any, name: str, module: object) -> None:
    load(module)
    try:
        importlib.import_module("dumpline.integrations.attaching").attach(name)
    except Exception as error:
        advice = (
            "Install Dumpline in the job's own environment" if isinstance(error, ImportError) else "The job goes on"
        )
        print(f"Dumpline cannot record in {sys.executable}: {error!r}. {advice}", file=sys.stderr)


def run_the_job_s_own() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize")) and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if "DUMPLINE_LAUNCH" in os.environ:
    sys.meta_path.insert(0, AfterImport())  # type: ignore[arg-type]
run_the_job_s_own()
