"""The folders that Ascend's own runtime writes, in place of MindSpore's `rank_N`."""

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from dumpline.blobs.source import Listing
from dumpline.errors import DumpNotFound

_RUNTIME = re.compile(r"(.*)/\d{14}/(\d{1,5})(?:(?:/[^/]+)?/(\d{1,15})/(\d{1,15}))?", re.ASCII | re.DOTALL)
"""A root, the time, a device, and then a model's name if it has one, its number and an iteration."""
_ACL_SETTINGS = re.compile(r"acl_dump_\d+\.json")
_OLD_BINARY = re.compile(r".+_(?:in|out)put_\d+_shape_.+\.bin")


class RuntimeFolder(NamedTuple):
    device: int
    root: str
    model: str
    step: int


def runtime_folder(path: str, listings: Mapping[str, Listing]) -> RuntimeFolder | None:
    """GE writes `TIME/DEVICE/NAME/MODEL/ITERATION`. ACL puts `STEP/` before that, and its settings beside the steps."""
    if not (match := _RUNTIME.fullmatch(path)):
        return None
    root, device, model, iteration = match.groups()
    top, step = posixpath.split(root)
    beside = [name for name, _, _ in listings[top].files] if top in listings else []
    if step.isascii() and step.isdecimal() and any(map(_ACL_SETTINGS.fullmatch, beside)):
        return RuntimeFolder(int(device), top, model or "", int(step))
    return RuntimeFolder(int(device), root, model or "", int(iteration or 0))


def holds_models(path: str) -> bool:
    """Whether it is a device's folder, which can have files of its own beside its models' folders."""
    match = _RUNTIME.fullmatch(path)
    return match is not None and match[3] is None


def refuse_old_binaries(listings: Mapping[str, Listing]) -> None:
    for path, listing in listings.items():
        if any(_OLD_BINARY.fullmatch(name) for name, _, _ in listing.files):
            layout = "the layout NETWORK/device_N/iteration_N/*.bin of MindSpore 1.2 and before"
            raise DumpNotFound(f"{path} has {layout}, which Dumpline doesn't read. Dump with a later release")
