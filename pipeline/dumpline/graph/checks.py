"""What can be wrong with a graph that is still usable. Each reader ends with these checks."""

from dumpline.graph.model import SUBGRAPH, Graph

MOST_PROBLEMS = 20


class Problems:
    """The first few problems of one file, and a count of the rest."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._count = 0

    def add(self, text: str) -> None:
        self._count += 1
        if self._count <= MOST_PROBLEMS:
            self._first.append(text)

    def listed(self) -> list[str]:
        more = self._count - len(self._first)
        return self._first + [f"has {more:,} more problems"] * (more > 0)


def quote(text: str) -> str:
    """A piece of a file, short and printable enough for a message."""
    return repr(text if len(text) <= 200 else f"{text[:100]}...{text[-97:]}")


def separate_names(names: list[str]) -> list[tuple[int, str]]:
    """Gives each later bearer of a name a suffix such as `(2)`. Returns their positions and former names."""
    taken = set(names)
    if len(taken) == len(names):
        return []
    counts: dict[str, int] = {}
    renamed = []
    for node, name in enumerate(names):
        count = counts.get(name, 0) + 1
        if count > 1:
            while f"{name}({count})" in taken:
                count += 1
            names[node] = f"{name}({count})"
            taken.add(names[node])
            renamed.append((node, name))
        counts[name] = count
    return renamed


def producers_first(graph: Graph) -> tuple[list[int], list[int]]:
    """Every node, after its producers, and the nodes at which a cycle had to be cut.

    A subgraph's return is not followed: a loop is a subgraph that calls itself.
    """
    order, cuts = [], []
    waiting, entered, done = 0, 1, 2
    states = bytearray(len(graph))
    for root in range(len(graph)):
        stack = [root]
        while stack:
            node = stack[-1]
            if states[node] == waiting:
                states[node] = entered
                inputs = [each for each in graph.inputs[node] if each >= 0 and graph.kinds[node] != SUBGRAPH]
                if any(states[each] == entered for each in inputs):
                    cuts.append(node)
                stack.extend(each for each in reversed(inputs) if states[each] == waiting)
                continue
            if states[stack.pop()] == entered:
                states[node] = done
                order.append(node)
    return order, cuts


def check_cycles(graph: Graph, problems: Problems) -> None:
    if any(inputs and max(inputs) >= node for node, inputs in enumerate(graph.inputs)):
        for node in producers_first(graph)[1]:
            problems.add(f"has a cycle: {quote(graph.names[node])} depends on its own output")
