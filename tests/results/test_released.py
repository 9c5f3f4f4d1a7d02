"""Readers pass over unknown fields, so one that was renamed would be lost from older stores with no error."""

import json
import tarfile
import zlib
from pathlib import Path, PurePosixPath

import pytest

from dumpline.model.codec import decode, encode
from dumpline.results.descriptors import Descriptor
from dumpline.results.format_1 import upgraded
from dumpline.results.manifest import Manifest
from dumpline.results.records import Catalog, Page, Roster, RunEntry
from dumpline.watchpoints.folding import History

STORE = Path(__file__).parents[1] / "releases/format_1/store.tar.xz"
KINDS = {
    "runs/*.json": [RunEntry],
    "manifest.json": [Manifest],
    "index/catalog-*": [Catalog, Roster],
    "index/page-*": [Page],
    "index/memory-*": [History],
    "artifacts/*": [Descriptor],
}
RETIRED = {"format", "replaced", "diagnosis", "vitals", "pattern"}
"""The version is raised, no announcement takes ranks away any more, and the rules make their summaries again."""


@pytest.fixture(scope="module")
def objects():
    with tarfile.open(STORE) as archive:
        return {PurePosixPath(each.name): archive.extractfile(each).read() for each in archive if each.isfile()}


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {(path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {(path, None)}.union(*(leaves(each, (*path, key)) for key, each in items))


@pytest.mark.parametrize("pattern", KINDS)
def test_every_released_field_is_still_read(objects, pattern):
    stored = [
        zlib.decompress(data) if key.suffix == ".z" else data for key, data in objects.items() if key.match(pattern)
    ]
    assert stored
    for data in stored:
        read = [upgraded(data) if kind is Manifest else decode(kind, data) for kind in KINDS[pattern]]
        lost = leaves(json.loads(data)).difference(*(leaves(json.loads(encode(each))) for each in read))
        assert {path[6] if path[5:6] == ("summary",) else path[0] for path, _ in lost} <= RETIRED
