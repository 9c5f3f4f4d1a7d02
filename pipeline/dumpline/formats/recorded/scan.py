from dumpline.blobs.source import Listing, Source
from dumpline.formats.contract import Dump, Memo


def find_recording(source: Source, memo: Memo, path: str, listings: dict[str, Listing]) -> Dump | None:
    return None
