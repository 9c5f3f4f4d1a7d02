"""Reading one part of a plain folder's step."""

import re
from collections.abc import Iterator, Mapping

from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.failures import problem_of
from dumpline.formats.npy import read_npy
from dumpline.formats.plain.containers import npz_members, safetensors_members
from dumpline.formats.plain.scan import Plan
from dumpline.graph.dataflow import Dataflow
from dumpline.model.artifacts import Artifact
from dumpline.model.codec import decode
from dumpline.model.tensors import Identity, Record
from dumpline.model.verdict import Problem

_ROLE = re.compile(
    r"(?<![a-z])(?:(?P<gradient>grad(?:ient)?s?)|(?P<optimizer>optim(?:izer)?|exp_avg|moments?)|"
    r"(?P<weight>weights?|bias|gamma|beta|params?|parameters?))(?![a-z])"
)


def read_part(artifact: Artifact, source: Source, graphs: Mapping[str, Dataflow]) -> Iterator[Record | Problem]:
    plan = decode(Plan, artifact.plan)
    taken: dict[str, int] = {}

    def identity(name: str, occurrence: int) -> Identity:
        """A container's member can have the name of another file, which the scan cannot see."""
        taken[name] = max(occurrence, taken.get(name, -1) + 1)
        return _identity(name, taken[name])

    for position, (name, path, size) in enumerate(
        zip(plan.names, artifact.files.paths, artifact.files.sizes, strict=True)
    ):
        occurrence = plan.occurrences.get(position, 0)
        suffix = path[-4:].lower()
        try:
            if suffix == ".npy":
                yield Record(identity(name, occurrence), path, read_npy(source, path, size))
                continue
            if not size:
                raise BadFile("is empty")
            with source.open(path) as stream:
                for member, tensor in (npz_members if suffix == ".npz" else safetensors_members)(stream, size):
                    if isinstance(tensor, BadFile):
                        yield Problem(path, f"{member!r} {tensor}")
                    else:
                        yield Record(identity(f"{name}/{member}" if name else member, occurrence), path, tensor)
        except (BadFile, OSError) as error:
            yield problem_of(path, error)


def _identity(name: str, occurrence: int) -> Identity:
    roles = {match.lastgroup for match in _ROLE.finditer(name.lower())}
    role = next(each for each in ("gradient", "optimizer", "weight") if each in roles) if roles else "activation"
    return Identity("", name, name, "", "output", 0, occurrence, role)
