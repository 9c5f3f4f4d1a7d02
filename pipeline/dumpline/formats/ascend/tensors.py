"""Ascend's tensors in host layout, for measuring and for reading again."""

from collections.abc import Callable, Iterator

from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.ascend.codes import dtype_named, format_named
from dumpline.formats.ascend.container import Stored, read_header
from dumpline.formats.ascend.layouts import Host, is_unpadded, on_host
from dumpline.formats.ascend.raw import place_in_raw
from dumpline.formats.npy import place_in_npy
from dumpline.formats.payload import layout_of
from dumpline.formats.placement import Measured, Placement, ReadRange, open_ranges, placed_at, tensor_at
from dumpline.graph.dataflow import Dataflow
from dumpline.model.tensors import Tensor

HostOf = Callable[[str, int], Host | None]
"""From a side and slot to what the graph knows of that tensor, or None if it isn't wanted."""
Found = tuple[str, int, Tensor | BadFile]
"""A side and slot. The tensor is valid until the next is asked for."""

_GROUPS = ("fracz_group", "groups", "group")


def read_binary(source: Source, path: str, size: int, host_of: HostOf) -> Iterator[Found]:
    """Raises BadFile or OSError if the file as a whole cannot be read."""
    with open_ranges(source, path, size) as read:
        for stored in read_header(read, size):
            host = host_of(stored.side, stored.slot)
            # An optional argument that was left out has no bytes, and neither has an empty tensor.
            if host is None or not (stored.size or (stored.dtype and stored.shape and all(stored.shape))):
                continue
            try:
                tensor: Tensor | BadFile = tensor_at(_placed(stored, read, host))
            except BadFile as error:
                tensor = BadFile(f"{stored.side} {stored.slot} {error}")
            yield stored.side, stored.slot, tensor


def read_device_npy(source: Source, path: str, size: int, device_format: str, host: Host) -> Tensor:
    """Raises BadFile or OSError. Only for a padded format."""
    with open_ranges(source, path, size) as read:
        placement = on_host(place_in_npy(read, size), device_format, host)
        data = placement.read(0, placement.layout.nbytes)
    return tensor_at(placement._replace(read=lambda start, length: data[start : start + length]))


def read_raw(source: Source, path: str, size: int, dtype: str, device_format: str, host: Host) -> Iterator[Tensor]:
    """Gives the one tensor, and keeps its file open until the next is asked for. Raises BadFile or OSError."""
    if not size and dtype == "undefined":  # an optional argument that was left out
        return
    if not is_unpadded(device_format):
        raise BadFile(f"has the device layout {device_format}, and no header to tell its values from its padding")
    with open_ranges(source, path, size) as read:
        yield tensor_at(place_in_raw(read, size, dtype, host.shape))


def place_again(read: ReadRange, size: int, device_format: str | None, measured: Measured) -> Placement:
    """In a `.npy` file of that format or, with None, in a binary one."""
    if device_format is not None:
        return on_host(place_in_npy(read, size), device_format, Host(measured.shape))
    for stored in read_header(read, size):
        if (stored.side, stored.slot) == (measured.side, measured.slot):
            return _placed(stored, read, Host(measured.shape))
    raise BadFile(f"has no {measured.side} {measured.slot}")


def host_in_graph(flow: Dataflow | None, node: int, side: str, slot: int) -> Host:
    if flow is None:
        return Host(None)
    graph, near = flow.graph, [node]
    if side == "input":
        sources = flow.sources(graph.inputs[node][slot]) if slot < len(graph.inputs[node]) else []
        if len(sources) != 1:
            return Host(None)
        node, slot = sources[0]
    # A weight has no attributes, but the convolution that reads it has.
    near += [node, *(reader for output, reader, _ in flow.consumers.get(node, ()) if output == slot)]
    told = (graph.attributes_of(each) for each in near if "group" in graph.attributes[each])
    groups = [value for each in told for name in _GROUPS if isinstance(value := each.get(name), int)]
    return Host(graph.outputs[node][slot].shape if slot < len(graph.outputs[node]) else None, "", max([1, *groups]))


def _placed(stored: Stored, read: ReadRange, host: Host) -> Placement:
    layout = layout_of(dtype_named(stored.dtype), stored.shape)
    if stored.size < layout.nbytes:  # more is only the device's alignment
        raise BadFile(f"has {stored.size:,} bytes, too few for {layout.dtype}{list(layout.shape)}")
    host_format = "" if stored.host_format is None else format_named(stored.host_format)
    host = Host(stored.host_shape or host.shape, host_format, max(stored.groups, host.groups))
    return on_host(placed_at(layout, read, stored.start), format_named(stored.format), host)
