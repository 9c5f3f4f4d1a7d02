"""A static graph's records are listed as their cells began. This puts them in the order of all other dumps."""

from typing import Any

from dumpline.formats.msprobe.names import BACKWARD, FORWARD, Name, parse_name


def as_ended(records: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The records with each cell after those inside it, and the parent of each forward call that was inside a cell.

    The `construct.json` of such a dump gives every call the first call of its parent, even in later micro-batches.
    """
    names = {name: parse_name(name) for name in records}
    directions = [FORWARD] if _parents_come_first(names, FORWARD) else []
    # In PyNative mode a cell's backward record can come first too, but it lists its inputs under another key.
    backward = (record for name, record in records.items() if names[name].direction == BACKWARD)
    if any(isinstance(record, dict) and "input_args" in record for record in backward):
        directions += [BACKWARD] if _parents_come_first(names, BACKWARD) else []
    if not directions:
        return records, {}
    ended: list[str] = []
    running: list[str] = []
    parents = {}
    for name, parsed in names.items():
        while running and not (parsed.direction in directions and _holds(names[running[-1]], parsed)):
            ended.append(running.pop())
        if running and parsed.direction == FORWARD:
            parents[name] = running[-1]
        running.append(name)
    return {name: records[name] for name in (*ended, *reversed(running))}, parents


def _holds(outer: Name, inner: Name) -> bool:
    if outer.path is None or not inner.path or outer.direction != inner.direction:
        return False
    return not outer.path or inner.path.startswith(f"{outer.path}.")


def _parents_come_first(names: dict[str, Name], direction: str) -> bool:
    """True if some cells are inside others, and each of those is first listed after the cell that holds it."""
    firsts: dict[str, int] = {}
    for parsed in names.values():
        if parsed.path is not None and parsed.direction == direction:
            firsts.setdefault(parsed.path, len(firsts))
    later = []
    for path, position in firsts.items():
        outer = path.rpartition(".")[0]
        while outer and outer not in firsts:
            outer = outer.rpartition(".")[0]
        if path and outer in firsts:
            later.append(position > firsts[outer])
    return bool(later) and all(later)
