"""Which dump a path holds."""

import posixpath
from collections import deque

from dumpline.blobs.source import Listing, Source
from dumpline.errors import DumpNotFound, NoDump, SeveralDumps
from dumpline.formats.ascend.folders import holds_models, refuse_old_binaries, runtime_folder
from dumpline.formats.contract import Dump, Memo
from dumpline.formats.failures import is_litter, problem_of
from dumpline.formats.flight.files import is_dump
from dumpline.formats.flight.scan import find_flight, one_dump
from dumpline.formats.mindspore.entries import holds_tensors
from dumpline.formats.mindspore.launches import Folder
from dumpline.formats.mindspore.locate import RankFolder, loose_folder, rank_around, rank_at
from dumpline.formats.mindspore.scan import MindSporeDump
from dumpline.formats.msprobe.documents import DUMP
from dumpline.formats.msprobe.locate import find_folders
from dumpline.formats.msprobe.scan import find_msprobe
from dumpline.formats.passes.beside import with_stages
from dumpline.formats.passes.scan import GraphFile, find_passes, graph_format
from dumpline.formats.passes.stages import why_skipped
from dumpline.formats.places import check_rank, is_only_place, several
from dumpline.formats.plain.scan import SUFFIXES, PlainDump
from dumpline.formats.plain.siblings import placed_folders, separate_dumps
from dumpline.formats.recorded.scan import find_recording, recording_folders, refuse_one_file
from dumpline.model.verdict import Problem

MAX_DEPTH = 24
_NEVER_DUMPS = {"node_modules", "site-packages", "dist-packages"}
_LOOKED_FOR = (
    "MindSpore dump (rank_N folders, or an iteration folder with .npy files or statistic.csv), "
    "no recording (rank_N/recording.json), no msprobe dump (stepN/rankN/dump.json), "
    "no .npy, .npz or .safetensors file, no compiler stages from save_graphs, "
    "and no flight recorder dump (such as nccl_trace_rank_N)"
)


def find_dump(source: Source, path: str, memo: Memo | None = None, *, of_one_format: bool = False) -> Dump:
    """`path` is resolved. It may be a dump's root, a folder above it, one rank, one step or one file.

    Of dumps in several formats it takes the richest, unless `of_one_format` makes it raise SeveralDumps.
    """
    memo = memo or Memo()
    if source.is_file(path):
        return (
            find_dump(source, posixpath.dirname(path), memo) if path.endswith(f"/{DUMP}") else _one_file(source, path)
        )
    if rank := rank_around(source, path):
        return MindSporeDump(source, memo, path, [rank])
    try:
        memo.recall(path, source.list)
    except FileNotFoundError:
        raise DumpNotFound(f"{path} doesn't exist") from None
    except OSError as error:
        raise DumpNotFound(f"{path} {problem_of(path, error).reason}") from None

    ranks, listings = _walk(source, memo, path)
    if of_one_format and _has_several_formats(source, path, ranks, listings):
        raise SeveralDumps(f"{path} holds dumps of several formats. Name one of them")
    if dump := _tensors(source, memo, path, ranks, listings):
        if memo.watching:  # each of its scans would read every stage again
            return dump
        return with_stages(dump, source, path, listings, [each.path for each in ranks if not each.loose])
    if passes := find_passes(source, path, listings):
        return passes
    refuse_old_binaries(listings)
    if flight := find_flight(source, memo, path, listings):
        return flight
    unread = [problem for each in listings.values() for problem in each.unusable]
    detail = f". {unread[0].path} {unread[0].reason}" if unread else ""
    # A job that died at its start leaves the folders of ranks or steps, and no file.
    has_places = any(is_only_place(name) for listing in listings.values() for name in listing.folders)
    is_empty_dump = has_places and not any(listing.files for listing in listings.values())
    raise (DumpNotFound if unread or is_empty_dump else NoDump)(f"{path} holds no {_LOOKED_FOR}{detail}")


def inner_folders(listing: Listing) -> list[str]:
    """The names of those that may hold a dump."""
    return sorted(name for name in listing.folders if not is_litter(name) and name not in _NEVER_DUMPS)


def _has_several_formats(source: Source, path: str, ranks: list[RankFolder], listings: dict[str, Listing]) -> bool:
    """A job keeps its checkpoints beside its dump, so only arrays in ranks or steps of their own count as another."""
    probed = [folder.path for folder in find_folders(source, listings)]
    formats = [recording_folders(source, listings), probed, [rank.path for rank in ranks if not rank.loose]]
    if (count := sum(map(bool, formats))) != 1:
        return count > 1
    taken = {folder[len(path) :].strip("/").partition("/")[0] for folders in formats for folder in folders}
    return bool(placed_folders(path, listings, (".npy", ".npz")) - taken)


def _tensors(
    source: Source, memo: Memo, path: str, ranks: list[RankFolder], listings: dict[str, Listing]
) -> Dump | None:
    if recording := find_recording(source, memo, path, listings):
        return recording
    if probed := find_msprobe(source, memo, path, listings):
        if whole := [each.path for each in ranks if not each.loose]:
            raise SeveralDumps(f"{path} holds an msprobe dump and a MindSpore dump, {whole[0]}. Name one of them")
        return probed
    if ranks:
        return MindSporeDump(source, memo, path, _one_job(path, ranks), listings)
    names = (name for each in listings.values() for name, _, _ in each.files)
    if any(name.lower().endswith(SUFFIXES) and name[0] != "." for name in names):
        if siblings := separate_dumps(path, listings):
            raise several(path, siblings)
        return PlainDump(path, listings)
    return None


def _walk(source: Source, memo: Memo, root: str) -> tuple[list[RankFolder], dict[str, Listing]]:
    """The MindSpore ranks below `root`, and the listings of the folders outside them."""
    ranks: list[RankFolder] = []
    loose: dict[tuple[int, str], RankFolder] = {}
    listings: dict[str, Listing] = {}
    waiting, visited = deque([(root, 0)]), set()
    while waiting:
        path, depth = waiting.popleft()
        real = source.resolve(path)
        if real in visited:
            continue
        visited.add(real)
        try:
            listing = memo.recall(path, source.list)
        except OSError as error:
            listings[path] = Listing(unusable=[problem_of(path, error)])
            continue
        if rank := rank_at(source, memo, path, listing):
            ranks.append(rank)
        elif holds_tensors(listing):
            number, folder = loose_folder(path)
            parent = posixpath.dirname(path).removesuffix(f"/{folder.graph}")
            if runtime := runtime_folder(path, listings):
                number, parent, folder = runtime.device, runtime.root, Folder(path, runtime.model, runtime.step)
                waiting.extend((f"{path}/{name}", depth + 1) for name in sorted(listing.folders) if holds_models(path))
            loose.setdefault((number, parent), RankFolder(number, parent)).loose.append(folder)
        elif depth == MAX_DEPTH:
            listings[path] = Listing(unusable=[Problem(path, f"was not read: the limit is {MAX_DEPTH} folders deep")])
        elif not any(name == "pyvenv.cfg" for name, _, _ in listing.files):
            listings[path] = listing
            waiting.extend((f"{path.rstrip('/')}/{name}", depth + 1) for name in inner_folders(listing))
    if ranks:  # a rank that is unreadable, or empty so far, looks like any other folder
        parents = {posixpath.dirname(each.path) for each in ranks}
        for path in listings:
            parent, name = posixpath.split(path)
            if parent in parents and name.startswith("rank_") and name[5:].isdecimal():
                ranks.append(RankFolder(int(name[5:]), path))
    return ranks + list(loose.values()), listings


def _one_job(path: str, ranks: list[RankFolder]) -> list[RankFolder]:
    """Each host may have its own folder of ranks, but one rank in two places means two jobs."""
    for each in ranks:
        check_rank(each.path, each.rank)
    if len({each.rank for each in ranks}) == len(ranks):
        return ranks
    roots = {each.path if each.loose else posixpath.dirname(each.path) for each in ranks}
    raise several(path, roots if len(roots) > 1 else [each.path for each in ranks])


def _one_file(source: Source, path: str) -> Dump:
    folder, name = posixpath.split(path)
    refuse_one_file(path)
    if reason := why_skipped(path):
        raise DumpNotFound(f"{path} {reason}")
    is_known = name.lower().endswith(SUFFIXES) or graph_format(name)
    if not (is_known or is_dump(source, path)):
        kinds = "a .npy, .npz, .safetensors, .pb or .ir file, nor a flight recorder's"
        raise DumpNotFound(f"{path} is not {kinds}. For a dump, name its folder.")
    try:
        files = [file for file in source.list(folder).files if file[0] == name]
    except OSError as error:
        raise DumpNotFound(f"{folder} {problem_of(folder, error).reason}") from None
    if files and not is_known:
        return one_dump(source, path, *files[0][1:])
    if files and graph_format(name):
        return GraphFile(source, folder, files[0])
    return PlainDump(folder, {folder: Listing(files=files)})
