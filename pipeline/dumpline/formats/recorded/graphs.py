"""A recorded graph's file as a Graph."""

import json

from dumpline.errors import BadFile
from dumpline.formats.recorded.layout import GraphDocument, Node
from dumpline.graph.checks import quote
from dumpline.graph.model import OPERATOR, PARAMETER, PICK, Graph, TensorType, repeat_name
from dumpline.graph.stacks import Frame, pack_stack
from dumpline.model.codec import decode


def parse_graph(data: bytes) -> Graph:
    """A node's id is its place in the file. A reader of one output among several gets a node in between."""
    try:
        document = decode(GraphDocument, data)
    except ValueError:
        raise BadFile("is cut short, or is not a recorded graph") from None
    stacks = [pack_stack(Frame(_plain(file), at, _plain(code)) for file, at, code in each) for each in document.stacks]
    graph, places, picks = Graph(""), list[int](), dict[tuple[int, int], int]()

    def argument(reader: Node, number: int, slot: int) -> int:
        if not (0 <= number < len(places) and 0 <= slot < len(graph.outputs[places[number]])):
            raise BadFile(f"is damaged: {quote(reader.name)} reads an output that no earlier node has")
        producer = document.nodes[number]
        if len(producer.outputs) == 1:
            return places[number]
        if (number, slot) not in picks:
            pick = Node(f"{producer.name}[{slot}]", PICK, producer.role, producer.scope, False, producer.micro_batch)
            pick.outputs, pick.attributes = [producer.outputs[slot]], {"index": slot}
            picks[number, slot] = _add(graph, pick, "", (places[number],), "")
        return picks[number, slot]

    for number, node in enumerate(document.nodes):
        inputs = tuple(argument(node, *each) for each in node.inputs)
        place = _add(graph, node, str(number), inputs, stacks[node.stack] if 0 <= node.stack < len(stacks) else "")
        places.append(place)
        graph.results += [place] * node.result
        graph.controls.update((place, slot) for slot, link in node.links.items() if link == "control")
        graph.inferred.update((place, slot) for slot, link in node.links.items() if link == "inferred")
    if len(graph.positions) < len(graph):
        raise BadFile("is damaged: two of its nodes have one name")
    return graph


def _add(graph: Graph, node: Node, number: str, inputs: tuple[int, ...], stack: str) -> int:
    written = [slot for slot, link in node.links.items() if link == "written"]
    graph.names.append(repeat_name(node.name, node.micro_batch))
    graph.kinds.append(PARAMETER if node.source else OPERATOR)
    graph.op_types.append(node.type)
    graph.inputs.append(inputs)
    graph.outputs.append(tuple(TensorType(*each) for each in node.outputs))
    graph.attributes.append(json.dumps(node.attributes | ({"writes": written} if written else {})))
    graph.stacks.append(stack)
    graph.scopes.append(f"micro_batch_{node.micro_batch}/{node.scope}".rstrip("/") if node.micro_batch else node.scope)
    graph.ids.append(number)
    graph.roles.append(node.role)
    return len(graph) - 1


def _plain(text: str) -> str:
    return text.replace("\n", " ").replace("\0", " ")
