"""A drawing as DOT, JSON or SVG."""

import json
import shutil
import subprocess
from dataclasses import asdict

from dumpline.errors import BadArgument
from dumpline.graph.drawing import Box, Drawing
from dumpline.graph.model import CONSTANT, OPERATOR, PARAMETER, SUBGRAPH, TensorType
from dumpline.graph.records import SCOPE

FORMATS = ("dot", "json", "svg")
LAYOUT_SECONDS = 60

_LOOKS = {
    SCOPE: 'shape=folder, fillcolor="#dbe7f6"',
    OPERATOR: 'shape=box, fillcolor="#ffffff"',
    PARAMETER: 'shape=ellipse, fillcolor="#fdf0cf"',
    CONSTANT: 'shape=ellipse, fillcolor="#eeeeee"',
    SUBGRAPH: 'shape=component, fillcolor="#e2f2df"',
}
# Graphviz reads backslash escapes and HTML entities inside a quoted string.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_LONGEST_LINE = 300


def export(drawing: Drawing, format: str) -> str:
    if format not in FORMATS:
        raise BadArgument(f"There is no format {format!r}. Choose from: {', '.join(FORMATS)}.")
    if format == "json":
        return _json(drawing)
    return _dot(drawing) if format == "dot" else _svg(_dot(drawing))


def spell_types(outputs: tuple[TensorType, ...]) -> str:
    """Such as `float32[2, 4], int32[]`."""
    return ", ".join(f"{dtype}{list(shape)}" if dtype or shape else "?" for dtype, shape in outputs)


def printable(text: str) -> str:
    """Control characters as escapes, so that neither a terminal nor an XML parser acts on them."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _json(drawing: Drawing) -> str:
    nodes = [
        {"id": place, **asdict(box.entry), "outputs": [each._asdict() for each in box.outputs], "outside": box.outside}
        for place, box in enumerate(drawing.boxes)
    ]
    edges = [{**asdict(arrow), "count": count} for arrow, count in drawing.arrows.items()]
    return json.dumps({"nodes": nodes, "edges": edges}, indent=1) + "\n"


def _dot(drawing: Drawing) -> str:
    lines = ["digraph dumpline {", '  node [fontname="Helvetica", fontsize=11, style=filled];']
    lines.append('  edge [fontname="Helvetica", fontsize=9, color="#555555"];')
    several = len({box.entry.graph for box in drawing.boxes}) > 1
    for place, box in enumerate(drawing.boxes):
        looks = _LOOKS[box.entry.kind] + ', style="dashed"' * box.outside + ", penwidth=3" * (box.entry.distance == 0)
        label = _quoted(*_label(box), box.entry.graph if several else "")
        lines.append(f"  n{place} [label={label}, tooltip={_quoted(box.entry.name)}, {looks}];")
    for arrow, count in drawing.arrows.items():
        label = f"{count} edges" if count > 1 else "" if arrow.position is None else str(arrow.position)
        lines.append(f'  n{arrow.producer} -> n{arrow.consumer} [label="{label}"{", style=dashed" * arrow.control}];')
    return "\n".join([*lines, "}", ""])


def _label(box: Box) -> tuple[str, str]:
    entry = box.entry
    name = entry.name if box.outside else entry.name.rpartition("/")[2]
    if entry.kind == SCOPE:
        return name, f"{entry.operators:,} operator{'s' * (entry.operators != 1)}"
    return name, spell_types(box.outputs[:4]) + ", ..." * (len(box.outputs) > 4)


def _quoted(*lines: str) -> str:
    return '"' + "\\n".join(printable(line[:_LONGEST_LINE]).translate(_ESCAPES) for line in lines if line) + '"'


def _svg(dot: str) -> str:
    program = shutil.which("dot")
    if program is None:
        raise BadArgument("SVG needs Graphviz, and its program dot is not on the PATH. Install it, or export DOT.")
    try:
        done = subprocess.run([program, "-Tsvg"], input=dot.encode(), capture_output=True, timeout=LAYOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise BadArgument(
            f"Graphviz needed over {LAYOUT_SECONDS} s. Choose an inner scope or a smaller depth."
        ) from None
    if done.returncode:
        raise BadArgument(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()[:500]}. Export DOT instead.")
    return done.stdout.decode()
