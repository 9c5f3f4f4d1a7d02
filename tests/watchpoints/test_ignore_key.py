"""Reading the key `ignore` of a watchpoint file."""

import json

import jsonschema
import pytest
import yaml

from dumpline.errors import BadArgument
from dumpline.results.ignoring import IgnoreEntry
from dumpline.watchpoints.loading import load_file, parse_file
from dumpline.watchpoints.schema import json_schema
from dumpline.watchpoints.storing import to_watchlist

CLEAN = """\
ignore:
  - kind: dead
  - kind: frozen
    nodes: ["pooler.*"]
    reason: By hand
"""
ENTRIES = (IgnoreEntry("dead"), IgnoreEntry("frozen", ("pooler.*",), "By hand"))


def entries(text):
    return to_watchlist(parse_file(text if isinstance(text, bytes) else text.encode(), "w.yaml")).ignore


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", " \r\n"),
        CLEAN.replace("ignore", "Ignore").replace("kind: frozen", "KIND: Frozen"),
        CLEAN.replace('["pooler.*"]', "pooler.*"),
        CLEAN.replace("By hand", "|\n      By\n      hand"),
        CLEAN + "recommended: true",
        json.dumps(yaml.safe_load(CLEAN)),
    ],
)
def test_the_entries_are_the_same_however_they_are_written(data):
    assert entries(data) == ENTRIES


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ignore: {kind: dead}", ENTRIES[:1]),
        ("ignore: []", ()),
        ("ignore:\n#  - kind: dead", ()),
        ("recommended: true", None),
    ],
)
def test_one_entry_needs_no_list_and_an_empty_list_is_not_a_missing_key(text, expected):
    assert entries(text) == expected
    jsonschema.validate(yaml.safe_load(text), json_schema())


def test_the_schema_knows_the_kinds():
    jsonschema.validate(yaml.safe_load(CLEAN), json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"ignore": [{"kind": "frozn"}]}, json_schema())


def test_the_ignore_list_is_no_watchpoint(tmp_path):
    (path := tmp_path / "w.yaml").write_text(CLEAN + "watchpoints: [{condition: dead}]")
    assert [watchpoint.name for watchpoint in load_file(path).watchpoints] == ["dead"]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("frozen", "frozn", ":3: ignore[1].kind cannot be 'frozn'. Did you mean frozen?"),
        ("frozen", "non-finite", ":3: ignore[1].kind cannot be 'non-finite'. Did you mean non_finite?"),
        ("frozen", "'*'", ":3: ignore[1].kind cannot be '*'. Choose from: "),
        ("kind: dead", "nodes: a", ":2: ignore[0].kind is missing."),
        ("kind: dead", "dead", ":2: ignore[0] should have keys, as in `kind: frozen`, but is 'dead'."),
        ("nodes", "node", ":4: ignore[1].node is not a key here. Did you mean nodes?"),
        ('["pooler.*"]', "", ":4: ignore[1].nodes is empty. Give it a value"),
        ('["pooler.*"]', "[]", ":4: ignore[1].nodes is an empty list."),
        ("ignore", "ignores", ":1: ignores is not a key here. Did you mean ignore?"),
        (CLEAN, "ignore:\n  nodes: a\n  kind: ded", ":3: ignore.kind cannot be 'ded'. Did you mean dead?"),
        ("  - kind: dead\n", "  - kind: dead\n" * 100, ":1: ignore has 101 entries; the limit is 100."),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_reported_once_with_its_line(right, wrong, message):
    with pytest.raises(BadArgument) as raised:
        entries(CLEAN.replace(right, wrong))
    assert str(raised.value).startswith(f"w.yaml{message}") and "\n" not in str(raised.value)
