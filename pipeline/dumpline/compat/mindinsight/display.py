"""One graph's nodes as the dictionaries that MindInsight returns."""

from functools import cached_property
from typing import Any

from dumpline.compat.mindinsight.errors import BadValue
from dumpline.compat.mindinsight.layout import NAME_SCOPE, Layout
from dumpline.compat.mindinsight.texts import Description, Descriptions
from dumpline.compat.mindinsight.wiring import Wiring
from dumpline.graph.model import CONSTANT, PARAMETER, Graph
from dumpline.graph.text_index import TextIndex

MAX_HISTORY = 1_000_000

Record = dict[str, Any]
_EDGE_TYPES = ("data", "control")


class Display:
    """`prefix` is `<graph>/` where several graphs are shown as one, and else empty. Every record is a new one."""

    def __init__(self, name: str, graph: Graph) -> None:
        self.name = name
        self.layout = Layout(graph)
        self.wiring = Wiring(self.layout)
        self._descriptions = Descriptions(graph)
        self._texts: dict[str, TextIndex] = {}

    def text(self, prefix: str) -> TextIndex:
        if prefix not in self._texts:
            self._texts[prefix] = TextIndex([prefix + name for name in self.layout.names])
        return self._texts[prefix]

    @cached_property
    def breadth_first(self) -> list[str]:
        return [self.layout.names[row] for row in self.wiring.order]

    def listing(self, scope: str, prefix: str) -> list[Record]:
        return [self._record(row, prefix) for row in self.layout.children(scope)]

    def root(self) -> Record:
        """The scope that holds this graph among others."""
        return _record(self.name, NAME_SCOPE, subnode_count=self.layout.count_children(""))

    def history(self, row: int, depth: int) -> list[Record]:
        items: list[Record] = []
        self._add_tensors(items, row, "output")
        level, seen = [row], 0
        while level and depth >= 0:
            producers: list[int] = []
            for each in level:
                for producer in self.wiring.inputs(each):
                    producers.append(producer)
                    self._add_tensors(items, producer, "input")
                    seen += 1
                if seen > MAX_HISTORY or len(items) > MAX_HISTORY:
                    raise BadValue(f"The history has over {MAX_HISTORY:,} tensors. Choose a smaller depth.")
            level, depth = producers, depth - 1
        return items

    def tensor_graph(self, row: int, prefix: str) -> list[Record]:
        layout = self.layout

        def node(each: int) -> Record:
            return {
                "name": prefix + layout.names[each],
                "full_name": layout.full_name(each),
                "type": layout.types[each],
                "input": {},
                "output": {},
                "slots": [{"slot": str(slot)} for slot in range(len(self._describe(each).shapes))],
            }

        def link(tail: Record, head: Record, producer: int, control: int) -> None:
            for edges, name in ((tail["output"], head["name"]), (head["input"], tail["name"])):
                edges[name] = self._edge(producer, control)
                edges[name]["slot_mapping"] = [[each["slot"], ""] for each in tail["slots"]]

        centre, others = node(row), []
        for each, control in self.wiring.inputs(row).items():
            others.append(node(each))
            link(others[-1], centre, each, control)
        for each, control in self.wiring.outputs(row).items():
            others.append(node(each))
            link(centre, others[-1], row, control)
        return [*others, centre]

    def _describe(self, row: int) -> Description:
        return self._descriptions.of(self.layout.sources[row])

    def _add_tensors(self, items: list[Record], row: int, side: str) -> None:
        name, full, kind = self.layout.names[row], self.layout.full_name(row), self.layout.types[row]
        for slot in range(len(self._describe(row).shapes)):
            items.append({"name": f"{name}:{slot}", "full_name": f"{full}:{slot}", "node_type": kind, "type": side})

    def _edge(self, producer: int, control: int) -> Record:
        description = self._describe(producer)
        return {
            "shape": [shape[:] for shape in description.shapes],
            "edge_type": _EDGE_TYPES[control],
            "independent_layout": self.layout.scopes[producer] in self.wiring.apart,
            "data_type": description.type,
        }

    def _record(self, row: int, prefix: str) -> Record:
        layout, wiring, names = self.layout, self.wiring, self.layout.names
        record = _record(prefix + names[row], layout.types[row])
        if layout.sources[row] < 0:
            record["subnode_count"] = layout.count_children(names[row])
            record["independent_layout"] = names[row] in wiring.apart
            for side in ("input", "output"):
                crossing = wiring.crossing(names[row], inward=side == "input")
                record[side] = {prefix + names[other]: self._edge(*edge) for other, edge in crossing.items()}
        else:
            record["attr"] = self._attributes(row)
            record["output_i"] = self._describe(row).output_i
            record["independent_layout"] = layout.scopes[row] in wiring.apart
            record["input"] = {prefix + names[each]: self._edge(each, how) for each, how in wiring.inputs(row).items()}
            record["output"] = {prefix + names[each]: self._edge(row, how) for each, how in wiring.outputs(row).items()}
        for side, proxies in (("proxy_input", wiring.proxy_inputs(row)), ("proxy_output", wiring.proxy_outputs(row))):
            record[side] = {prefix + name: {"edge_type": _EDGE_TYPES[control]} for name, control in proxies.items()}
        return record

    def _attributes(self, row: int) -> dict[str, str]:
        graph, source, description = self.layout.graph, self.layout.sources[row], self._describe(row)
        if graph.kinds[source] == PARAMETER:
            return {"type": description.type, "shape": repr(description.shapes)}
        if graph.kinds[source] == CONSTANT:
            return {(graph.ids or graph.names)[source]: description.attributes.get("value", "")}
        return dict(description.attributes)


def _record(name: str, node_type: str, subnode_count: int = 0) -> Record:
    return {
        "name": name,
        "type": node_type,
        "attr": {},
        "input": {},
        "output": {},
        "output_i": 0,
        "proxy_input": {},
        "proxy_output": {},
        "subnode_count": subnode_count,
        "independent_layout": False,
    }
