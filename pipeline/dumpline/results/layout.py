"""The key of every object in a store. `docs/store-format.md` describes them."""

import os
from dataclasses import dataclass
from typing import Final

from dumpline.results.checks import Check
from dumpline.results.records import Part
from dumpline.results.tiling import Kind, Tile

FORMAT_VERSION: Final = 2
FORMAT_KEY = "dumpline.json"
RUNS = "runs/"
DATA = "data/"


def run_key(name: str) -> str:
    return f"{RUNS}{name}.json"


@dataclass(frozen=True, slots=True)
class Keys:
    """Of one run."""

    run: str

    @property
    def root(self) -> str:
        return f"{DATA}{self.run}/"

    @property
    def manifest(self) -> str:
        return f"{self.root}manifest.json"

    @property
    def deleted(self) -> str:
        return f"deleted/{self.run}"

    @property
    def announcements(self) -> str:
        return f"{self.root}inbox/announced/"

    @property
    def outcomes(self) -> str:
        return f"{self.root}inbox/done/"

    @property
    def told(self) -> str:
        return f"{self.root}told/"

    @property
    def alive(self) -> str:
        return f"{self.root}alive/"

    @property
    def raw(self) -> str:
        return f"{self.root}raw/"

    @property
    def finished(self) -> str:
        return f"{self.root}finished"

    def batch_descriptor(self, batch: str) -> str:
        return f"{self.root}artifacts/batch-{batch}.json.z"

    def batch_segment(self, batch: str) -> str:
        return f"{self.root}segments/batch-{batch}.parquet"

    def pack_of(self, step: int, part: Part) -> str:
        """A batch has one for each step, so that steps can be pruned apart."""
        return self.pack(part.batch, step) if part.batch else self.pack(part.digest, part.stamp)

    def descriptor(self, digest: str, stamp: int) -> str:
        return f"{self.root}artifacts/{digest}-{stamp}.json.z"

    def pack(self, digest: str, stamp: int) -> str:
        return f"{self.raw}{digest}-{stamp}.pack"

    def graph(self, content_hash: str) -> str:
        return f"{self.root}graphs/{content_hash}.parquet"

    def segment(self, step: int, rank: int, part: Part) -> str:
        if part.summary and part.summary.in_batch:
            return self.batch_segment(part.batch)
        ending = ".trimmed.parquet" if part.trimmed else ".parquet"
        return f"{self.root}segments/{step}/{rank}-{part.digest}-{part.stamp}{ending}"

    def agreement(self, step: int, digest: str) -> str:
        return f"{self.root}agreements/{step}-{digest}.parquet"

    def hits(self, check: Check) -> str:
        attempt = f"-{check.attempt}" if check.attempt else ""
        return f"{self.root}hits/{check.step}/{check.rank}-{check.group}-{check.revision}{attempt}.parquet"

    def builds(self, kind: Kind, block: int, tile: Tile) -> str:
        """Each job that builds the tile writes a folder in this one."""
        return f"{self.root}tiles/{kind}/{block}-{tile.first}-{tile.revision}/"

    def tile(self, kind: Kind, block: int, tile: Tile) -> str:
        assert tile.built
        return f"{self.builds(kind, block, tile)}{tile.built.attempt}/"

    def new_index(self, kind: str, ending: str = "json.z") -> str:
        return f"{self.root}index/{kind}-{os.urandom(8).hex()}.{ending}"
