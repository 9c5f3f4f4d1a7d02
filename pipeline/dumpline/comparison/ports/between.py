"""Finding the cause in the code between two layers with weights, which the frameworks divide up differently."""

from dataclasses import replace

from dumpline.comparison.answer import Departure, Kind
from dumpline.comparison.judging import Pair
from dumpline.comparison.ports.matching import Matcher
from dumpline.comparison.ports.network import Network, only_moves, output_of
from dumpline.comparison.ports.stages import Stage
from dumpline.comparison.ports.wording import Wording
from dumpline.graph.step import Call
from dumpline.model.rows import Row


def blame_code_before(
    matcher: Matcher, wording: Wording, stage: Stage, settled: set[Call], shown_by: Pair
) -> Departure | None:
    """Names the first call on the way to a stage whose result the other run has nowhere.

    `settled` has the calls of the earlier layers, which agree.
    """
    call, other = (next(iter(_strays(matcher, stage, number, settled)), None) for number in range(2))
    networks, path = [layer.network for layer in stage.layers], wording.path(call, other)
    kind: Kind = "structure"
    if call and other:
        titles = wording.title(0, call, path), wording.title(1, other, path)
        summary = f"{path} runs {wording.each(*titles)}"
        if titles[0].lower() == titles[1].lower() or not any(map(_is_layer, networks, (call, other))):
            kind, summary = "operator", f"The code of {path} gives another result from inputs that agree"
    elif lone := call or other:
        summary = f"Only {networks[not call].run} runs {wording.title(not call, lone, path)} in {path}"
    else:
        return None
    effect = f"what {stage.path} then reads"
    if shown_by is stage.output:
        effect = "the loss" if stage.is_end and shown_by.a["count"] == 1 else "the result"
    calls = call or stage.firsts[0], other or stage.firsts[1]
    departure = wording.at(kind, path, calls, shown_by, f"{summary}, and {effect} {wording.how(shown_by)}")
    return replace(departure, node=call.node if call else None, other_node=other.node if other else None)


def _strays(matcher: Matcher, stage: Stage, number: int, settled: set[Call]) -> list[Call]:
    """Goes back in one run as far as tensors that the other has too."""
    rivals: dict[int, list[Row]] = {}
    for call in stage.layers[1 - number].network.behind(_starts(stage, 1 - number), lambda call: False)[::-1]:
        if row := output_of(call):
            rivals.setdefault(row["count"], []).append(row)

    def is_shared(call: Call) -> bool:
        if call in settled or not (row := output_of(call)):
            return call in settled
        pairs = ((rival, row) if number else (row, rival) for rival in rivals.get(row["count"], ()))
        return matcher.find(pairs) is not None

    calls = stage.layers[number].network.behind(_starts(stage, number), is_shared)
    return [call for call in calls if not only_moves(call)]


def _starts(stage: Stage, number: int) -> list[Call]:
    layer = stage.layers[number]
    sources = (given.value.call for given in layer.inputs)
    return layer.calls if stage.is_end else [call for call in sources if call and call in layer.network.order]


def _is_layer(network: Network, call: Call) -> bool:
    """Any other call may be a piece of something that the other framework runs whole."""
    return bool(network.facts(call).kind) or "relu" in call.traits or call.facts.operator.name in ("sigmoid", "tanh")
