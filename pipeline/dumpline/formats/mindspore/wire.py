"""Where in a file the protobuf encoding breaks. The library says only that it does."""

_FIXED = {1: 8, 5: 4}


def locate_damage(data: bytes, *, in_model: bool) -> str:
    """Says what the outer fields show: those of a graph, or of a model and the graph in it."""
    at = nodes = 0
    while at < len(data):
        start = at
        tag, at = _varint(data, at)
        number, kind = divmod(tag, 8)
        if not 0 < number <= 16 or kind not in (0, 2, *_FIXED):
            return f"it breaks at byte {start:,}, after {nodes:,} operators"
        size, at = (_FIXED[kind], at) if kind in _FIXED else _varint(data, at)
        end = at if kind == 0 else at + size
        if end > len(data):
            return f"it has {len(data):,} bytes, but the field at byte {start:,} needs {end:,}"
        if in_model and (number, kind) == (4, 2):
            in_model = False
            continue
        nodes += not in_model and number == 1
        at = end
    return f"one of its {nodes:,} operators, or a parameter or constant, is damaged"


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A number that the data cuts off ends past the data's end."""
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, at + place + 1
    return value, at + 10
