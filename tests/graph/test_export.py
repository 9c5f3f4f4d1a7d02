import json
import shutil
from xml.etree import ElementTree

import pytest

from dumpline.errors import BadArgument
from dumpline.graph.view import GraphView
from tests.graph.sketch import chain, parsed, sketch

ODD = 'Default/<b>"a\\N" &amp; {x|y}\x1b[31m-op0'


@pytest.fixture(scope="module")
def view():
    operators = [("Default/in/Neg-op0", "x"), ("Default/Mul-op0", 1, 1), (ODD, 2), ("Loss/Sum-op0", 3, "^2")]
    return GraphView(parsed(sketch(*operators, parameters=["x"])))


def arrows(text):
    drawing = json.loads(text)
    names = [node["name"] for node in drawing["nodes"]]
    return {(names[e["producer"]], names[e["consumer"]], e["position"], e["control"]) for e in drawing["edges"]}


def test_a_scope_is_drawn_with_inner_scopes_closed_and_what_it_touches_outside(view):
    text = view.export("Default", "json")
    assert arrows(text) == {
        ("Default/in", "Default/Mul-op0", 0, False),
        ("Default/in", "Default/Mul-op0", 1, False),
        ("Default/Mul-op0", ODD, 0, False),
        (ODD, "Loss", None, False),
        ("Default/Mul-op0", "Loss", None, True),
    }
    assert [node["name"] for node in json.loads(text)["nodes"] if node["outside"]] == ["Loss"]


def test_a_neighbourhood_is_drawn_to_its_depth(view):
    assert arrows(view.export("Neg", "json", depth=1)) == {
        ("x", "Default/in/Neg-op0", 0, False),
        ("Default/in/Neg-op0", "Default/Mul-op0", 0, False),
        ("Default/in/Neg-op0", "Default/Mul-op0", 1, False),
    }


def test_dot_escapes_quotes_entities_and_control_characters(view):
    assert r"<b>\"a\\N\" &amp;amp; {x|y}\\x1b[31m-op0" in view.export("Default")


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_a_name_stays_text_in_svg(view):
    root = ElementTree.fromstring(view.export("Default", "svg"))
    texts = [each.text for each in root.iter("{http://www.w3.org/2000/svg}text")]
    assert '<b>"a\\N" &amp; {x|y}\\x1b[31m-op0' in texts


def test_svg_without_graphviz_says_what_to_install(view, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadArgument, match="needs Graphviz"):
        view.export("Default", "svg")


def test_too_large_a_drawing_and_an_unknown_format_are_refused(view):
    with pytest.raises(BadArgument, match="over 2,000 boxes"):
        GraphView(parsed(chain(2_001))).export("Default")
    with pytest.raises(BadArgument, match="dot, json, svg"):
        view.export("Default", "png")
