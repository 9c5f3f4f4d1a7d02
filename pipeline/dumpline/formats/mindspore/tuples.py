"""The shapes of a tuple's tensors, which a dump's `.pb` leaves out but its neighbours show."""

from dumpline.graph.model import UNKNOWN_RANK, Graph, TensorType


def fill_tuple_shapes(graph: Graph) -> None:
    known: dict[int, dict[int, tuple[TensorType, ...]]] = {}
    indices: dict[int, object] = {}
    for node, op_type in enumerate(graph.op_types):
        if op_type == "MakeTuple":
            known[node] = {slot: graph.outputs[each] for slot, each in enumerate(graph.inputs[node]) if each >= 0}
        elif op_type == "TupleGetItem" and len(graph.inputs[node]) == 2 and min(graph.inputs[node]) >= 0:
            whole, index = graph.inputs[node]
            if index not in indices:
                indices[index] = graph.attributes_of(index).get("value")
            if isinstance(slot := indices[index], int):
                known.setdefault(whole, {})[slot] = graph.outputs[node]
    for node, slots in known.items():
        graph.outputs[node] = tuple(
            found[0] if own.shape == UNKNOWN_RANK and len(found := slots.get(slot, ())) == 1 else own
            for slot, own in enumerate(graph.outputs[node])
        )
