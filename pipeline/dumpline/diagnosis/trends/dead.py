"""A rectifier that lets nothing through."""

from dumpline.diagnosis.evidence import MAX_NAMES, statistics_of
from dumpline.diagnosis.flow import Row
from dumpline.diagnosis.trends.view import View, is_zero
from dumpline.diagnosis.trends.vitals import silent_id
from dumpline.model.verdict import Finding

STEPS = 3


def dead(view: View, which: int, since: int, was_alive: bool) -> Finding | None:
    """`which` has been silent from the step `since` up to the view's."""
    rows, selection = view.rows, view.selection
    silenced = view.sizes.silenced(selection)
    found = next(((at, fed) for at, fed in silenced if silent_id(rows[at]["key"]) == which), None)
    if found is None:
        return None
    at, fed = found
    row = rows[at]
    if not all(is_zero(each) for each in rows if _same_tensor(each, row)):
        return None  # alive in another micro-batch
    if selection.plain:
        if not was_alive and not selection.rectifiers[selection.activations == at].any():
            return None
    elif _follows_another(view, at, fed, silenced) or not _starves(view):
        return None

    weights = [name for name, gradient in view.gradients.items() if is_zero(gradient)]
    label = row["node"] if selection.plain else row["op_type"]
    what = f"{label} gives only zeros" if row["side"] == "output" else f"{label} reads only zeros"
    summary = f"{what}, and has since step {since}"
    if fed is not None:
        summary += f"; the values before it are all negative, at most {rows[fed]['max']:.3g}"
    evidence = {
        "tensor": statistics_of(row),
        "before": None if fed is None else {"node": rows[fed]["node"]} | statistics_of(rows[fed]),
        "weights": weights[:MAX_NAMES],
        "spread": {"weights": len(weights)},
    }
    return view.warning("dead", since, row, summary, evidence)


def _same_tensor(one: Row, other: Row) -> bool:
    return all(one[name] == other[name] for name in ("node", "side", "slot"))


def _follows_another(view: View, at: int, fed: int | None, silenced: list[tuple[int, int | None]]) -> bool:
    """Whether it only passes on the zeros of an earlier one."""
    if fed is None:
        return silenced[0][0] < at
    # A module and the call inside it, or a producer and its reader, show the same zeros.
    twins = [each for each, source in silenced if source is not None and _look(view, source) == _look(view, fed)]
    named = [each for each in twins if view.selection.rectifiers[view.selection.activations == each].any()]
    return bool(view.rows[(named or twins)[0]]["key"] != view.rows[at]["key"])


def _look(view: View, at: int) -> list[object]:
    return [view.rows[at][name] for name in ("count", "min", "max")]


def _starves(view: View) -> bool:
    """Whether it may be keeping a weight from learning. A hinge or a penalty that is satisfied is not."""
    if view.gradients:
        return any(map(is_zero, view.gradients.values()))
    gradients = [view.rows[at] for at in view.selection.gradients]
    shapes = [row["shape"] for row in view.weights.values()]
    shaped = [row for row in gradients if row["shape"] in shapes] or gradients
    return not shaped or any(map(is_zero, shaped))
