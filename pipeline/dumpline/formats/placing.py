"""Finding a tensor again in the file that it was measured from."""

from functools import lru_cache

from dumpline.errors import BadFile
from dumpline.formats.ascend.layouts import is_unpadded
from dumpline.formats.ascend.raw import place_in_raw, raw_type
from dumpline.formats.ascend.tensors import place_again
from dumpline.formats.mindspore import plan as mindspore
from dumpline.formats.npy import place_in_npy
from dumpline.formats.placement import Measured, Placement, ReadRange
from dumpline.formats.plain.containers import place_in_npz, place_in_safetensors
from dumpline.formats.plain.scan import FORMAT, Plan
from dumpline.formats.readers import WITH_OWN_FILES, module_of
from dumpline.model.artifacts import Artifact
from dumpline.model.codec import decode


def place_tensor(
    artifact: Artifact, file: int, node: str, repeat: int, read: ReadRange, size: int, measured: Measured
) -> Placement:
    """Reads only headers. `repeat` counts the file's earlier tensors of the same name. Raises BadFile or OSError."""
    if artifact.format in WITH_OWN_FILES:
        placement: Placement = module_of(artifact).place_tensor(artifact, file, node, repeat, read, size)
        return placement
    suffix = artifact.files.paths[file][-4:].lower()
    if artifact.format == mindspore.FORMAT:
        if dtype := raw_type(artifact.files.paths[file]):
            return place_in_raw(read, size, dtype, measured.shape)
        device_format = _formats(artifact.plan).get(file, "") if suffix == ".npy" else None
        if device_format is None or not is_unpadded(device_format):
            return place_again(read, size, device_format, measured)
    if suffix == ".npy":
        # Whoever asks knows which type was measured, and so whether the label was too wide.
        return place_in_npy(read, size, narrowed=True)
    if artifact.format != FORMAT:
        raise BadFile("is in a format whose values this release cannot read")
    prefix = decode(Plan, artifact.plan).names[file]
    member = node.removeprefix(f"{prefix}/") if prefix else node
    return place_in_npz(read, size, member, repeat) if suffix == ".npz" else place_in_safetensors(read, size, member)


@lru_cache(maxsize=8)  # a watchpoint or a comparison asks about most of a part's files
def _formats(plan: str) -> dict[int, str]:
    return decode(mindspore.Plan, plan).formats
