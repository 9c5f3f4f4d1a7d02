"""Every object that a revision names, and how to tell that each is sound."""

import collections
import json
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import pyarrow as pa
import xxhash

from dumpline.blobs.contract import Blobs
from dumpline.blobs.packs import PackIndex, is_pruned
from dumpline.errors import MissingObject, StoreError
from dumpline.model.codec import decode, digest
from dumpline.model.spans import size_of
from dumpline.results import agreements, hits, segments, sheets, tiles
from dumpline.results.curves import ACROSS_RANKS
from dumpline.results.descriptors import BatchDescriptor, Descriptor
from dumpline.results.graphs import decode_graph
from dumpline.results.inbox import WINDOW
from dumpline.results.layout import Keys
from dumpline.results.manifest import CheckpointRef, Manifest, PageRef
from dumpline.results.notes import Announcement, Outcome, Window
from dumpline.results.parquet import from_parquet
from dumpline.results.records import Catalog, Page, Roster
from dumpline.results.volumes import Volume

PIECE_BYTES = 8 << 20
DEPTH = 3
"""Of the longest chain below a volume: a page, a descriptor and a pack."""
Role = Literal["result", "note", "upload", "tile", "shortcut"]
"""A tile can be made again from the results, and a shortcut only saves work."""


@dataclass(frozen=True, slots=True)
class Item:
    key: str
    role: Role
    parse: Callable[[bytes], list["Item"]] | None = None
    """Raises for bytes that are not this object's, and gives the objects that it names."""
    pack: PackIndex | None = None

    def inspect(self, data: bytes) -> list["Item"]:
        assert self.parse
        try:
            return self.parse(data)
        except MemoryError:
            raise
        except Exception:  # damaged bytes fail a parser in any way at all
            raise StoreError(f"{self.key} in the store is damaged.") from None

    def check(self, blobs: Blobs) -> list["Item"]:
        """Raises StoreError. Gives the objects that it names."""
        if self.pack is None:
            return self.inspect(blobs.get(self.key))
        try:
            collections.deque(pack_pieces(blobs, self.pack), 0)
        except MissingObject:
            if not is_pruned(blobs, self.pack):
                raise
        return []


def pack_pieces(blobs: Blobs, pack: PackIndex) -> Iterator[bytes]:
    """Raises StoreError after the last, if they are not what was uploaded."""
    state, size = xxhash.xxh3_64(), 0
    while True:
        piece = blobs.get_range(pack.key, size, PIECE_BYTES)
        state.update(piece)
        size += len(piece)
        yield piece
        if len(piece) < PIECE_BYTES:
            break
    if size != sum(pack.lengths) or pack.digest not in ("", state.hexdigest()):
        raise StoreError(f"{pack.key} in the store is damaged: it is not what was uploaded.")


def items_of(keys: Keys, manifest: Manifest) -> Iterator[Item]:
    """Those that the manifest names itself. What a live run replaces soonest comes first."""
    if manifest.catalog:
        yield Item(manifest.catalog, "result", partial(_catalog, keys))
    for attempt in manifest.attempts:
        if attempt.roster not in ("", manifest.catalog):
            yield Item(attempt.roster, "result", _roster)
        if attempt.conclusion:
            yield Item(attempt.conclusion, "result", _document)
        yield from (Item(layer.key, "result", partial(_table, ACROSS_RANKS, layer.rows)) for layer in attempt.curves)
    yield from _listed(keys, manifest.all_pages, manifest.diagnosed.checkpoints)
    for lane in manifest.lanes:
        for tile in lane.tiles:
            folder = keys.tile(lane.kind, lane.block, tile)
            yield Item(folder + tiles.NAMES_OBJECT, "tile", partial(_names, folder))
            if lane.kind == "rows":
                empty = tiles.summary_of(tiles.ROWS.empty_table())
                yield Item(folder + tiles.SUMMARY_OBJECT, "tile", partial(_table, empty.schema, None))


def _listed(keys: Keys, refs: list[PageRef], checkpoints: dict[str, CheckpointRef]) -> Iterator[Item]:
    """A volume's plan and checkpoint are those of its last page, and come with that."""
    for ref in reversed(refs):
        yield Item(ref.key, "result", partial(_volume if ref.height else _page, keys))
        if not ref.height:
            rules = checkpoints[ref.place].key if ref.place in checkpoints else ""
            yield from (Item(key, "shortcut", _document) for key in (ref.checkpoint, rules) if key)


def _volume(keys: Keys, data: bytes) -> list[Item]:
    volume = decode(Volume, zlib.decompress(data))
    return list(_listed(keys, volume.pages, volume.checkpoints))


def notes_of(blobs: Blobs, keys: Keys) -> Iterator[Item]:
    """Nothing names them, and each goes once it is folded in."""
    for folder, kind in ((keys.announcements, Announcement), (keys.outcomes, Outcome)):
        for key in blobs.keys(folder):
            yield Item(key, "note", partial(_note, Window if key.endswith(WINDOW) else kind))


def _note(kind: type, data: bytes) -> list[Item]:
    decode(kind, zlib.decompress(data))
    return []


def _catalog(keys: Keys, data: bytes) -> list[Item]:
    catalog = decode(Catalog, zlib.decompress(data))
    return [
        *(Item(each.key, "shortcut", _document) for each in catalog.memories),
        *(Item(keys.descriptor(each, 0), "upload", _descriptor) for each in sorted(catalog.graphs)),
        *(Item(keys.graph(name), "result", _graph) for name, each in catalog.graphs.items() if not each.retry),
    ]


def _roster(data: bytes) -> list[Item]:
    decode(Roster, zlib.decompress(data))
    return []


def _page(keys: Keys, data: bytes) -> list[Item]:
    page, items = decode(Page, zlib.decompress(data)), []
    for entry in (each for ranks in page.steps.values() for each in ranks.values()):
        for part in (part for version in entry.versions for part in version.parts):
            if part.batch:
                items.append(Item(keys.batch_descriptor(part.batch), "upload", _batch))
            else:
                items.append(Item(keys.descriptor(part.digest, part.stamp), "upload", _descriptor))
            if part.summary and part.summary.rows:
                key, rows = keys.segment(entry.step, entry.rank, part), part.summary.rows
                items.append(
                    Item(key, "result", partial(_table, segments.SCHEMA, None if part.summary.in_batch else rows))
                )
    if page.sheet:
        rows = sum(size_of(ranks) * size_of(steps) for ranks, steps in page.light)
        items.append(Item(page.sheet, "result", partial(_table, sheets.SCHEMA, rows)))
    for closed in page.closed.values():
        if not closed.failure:
            items.append(Item(keys.agreement(closed.step, closed.digest), "result", _agreement))
    for check in (each.stored for checks in page.checks.values() for each in checks):
        if check.result and check.result.has_rows:
            items.append(Item(keys.hits(check), "result", partial(_table, hits.SCHEMA, None)))
    return items


def _descriptor(data: bytes) -> list[Item]:
    pack = decode(Descriptor, zlib.decompress(data)).pack
    return [Item(pack.key, "upload", pack=pack)] if pack else []


def _batch(data: bytes) -> list[Item]:
    packs = decode(BatchDescriptor, zlib.decompress(data)).packs.values()
    return [Item(pack.key, "upload", pack=pack) for pack in packs]


def _names(folder: str, data: bytes) -> list[Item]:
    names = from_parquet(data, "", tiles.NAMES.names).select(tiles.NAMES.names)
    leaves = dict(zip(names["leaf"].to_pylist(), names["digest"].to_pylist(), strict=True))
    return [Item(folder + tiles.leaf_name(at), "tile", partial(_leaf, each)) for at, each in leaves.items()]


def _leaf(expected: str, data: bytes) -> list[Item]:
    if digest(data) != expected:
        raise ValueError
    return []


def _table(schema: pa.Schema, rows: int | None, data: bytes) -> list[Item]:
    table = from_parquet(data, "").select(schema.names)
    table.validate(full=True)
    if rows not in (None, table.num_rows) or table.schema.types != schema.types:
        raise ValueError
    return []


def _agreement(data: bytes) -> list[Item]:
    agreements.ranks_of(from_parquet(data, "").select(agreements.SCHEMA.names))
    return []


def _graph(data: bytes) -> list[Item]:
    decode_graph(data, "")
    return []


def _document(data: bytes) -> list[Item]:
    json.loads(zlib.decompress(data))
    return []
