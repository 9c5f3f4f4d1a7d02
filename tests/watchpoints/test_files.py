"""Watchpoint files: the samples, the schema, and what is said of mistakes."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from dumpline.errors import BadArgument, StoreError
from dumpline.results.checks import Watched
from dumpline.watchpoints.conditions import CONDITIONS
from dumpline.watchpoints.loading import load_file, parse_file
from dumpline.watchpoints.schema import json_schema
from dumpline.watchpoints.storing import from_stored, to_stored

CONFIGS = Path(__file__).resolve().parents[2] / "configs/watchpoints"
SAMPLES = sorted(set(CONFIGS.iterdir()) - {CONFIGS / "schema.json"})
CLEAN = """\
watchpoints:
  - name: no
    severity: warning
    condition: gradient_vanishing
    abs_mean_lt: 1e-9
    select:
      role: gradient
      steps: 010
"""


def parse(text):
    return parse_file(text if isinstance(text, bytes) else text.encode(), "w.yaml").watchpoints


def one(keys):
    return f"watchpoints: [{{{keys}}}]"


def test_the_published_schema_is_current():
    remedy = "run: python -m dumpline.watchpoints.schema > configs/watchpoints/schema.json"
    assert json.loads((CONFIGS / "schema.json").read_text()) == json_schema(), remedy
    assert all(each.__doc__ for each in CONDITIONS.values())


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_each_sample_loads_fits_the_schema_and_survives_being_stored(path):
    watchpoints = load_file(path).watchpoints
    stored = from_stored(map(to_stored, watchpoints))
    assert tuple(stored) == watchpoints and [each.digest for each in stored] == [each.digest for each in watchpoints]
    # PyYAML follows YAML 1.1, in which 1e4 is text. Editors follow 1.2.
    document = yaml.safe_load(re.sub(r"(\d)e(\d)", r"\1.0e+\2", path.read_text()))
    jsonschema.validate(document, json_schema())
    assert [each.name for each in watchpoints[-3:]] == [each["name"] for each in document["watchpoints"][-3:]]
    document["watchpoints"][0]["selct"] = {}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, json_schema())


def test_the_ids_and_parameters_are_those_of_mindinsights_catalogue(corpus):
    catalogue = json.loads((corpus / "mindinsight/expected-watchpoints/get_conditions_for_ascend.json").read_text())
    conditions = [each for collection in catalogue for each in collection["conditions"]]
    assert len(conditions) == 16
    for each in conditions:
        defaults = {parameter["name"]: parameter["default_value"] for parameter in each["parameters"]}
        assert {name: CONDITIONS[each["id"]].model_fields[name].default for name in defaults} == defaults


def test_a_scalar_takes_the_type_of_its_field():
    [watchpoint] = parse(CLEAN)
    assert (watchpoint.name, watchpoint.abs_mean_lt, watchpoint.select.steps) == ("no", 1e-9, ("010",))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", " \r\n"),
        CLEAN.upper().replace("NO", "no"),
        f"---\n# é\n{CLEAN}\n---\n",
        CLEAN.replace("1e-9", '"0.000000001"'),
        CLEAN.replace("role: gradient", "<<: [&a {role: weight, steps: 1}, *a]\n      role: [gradient]"),
        json.dumps(yaml.load(CLEAN, yaml.BaseLoader), indent="\t").encode("utf-8-sig"),
    ],
)
def test_a_file_means_the_same_however_it_is_saved(data):
    assert parse(data) == parse(CLEAN)


def test_json_escapes_are_read():
    [watchpoint] = parse(json.dumps({"watchpoints": [{"condition": "dead", "name": "é \N{FIRE}"}]}))
    assert watchpoint.name == "é \N{FIRE}"


def test_the_recommended_set_can_be_named_included_and_overridden():
    usual = load_file("Recommended").watchpoints
    assert len(usual) == 11 and {each.severity for each in usual} == {"warning"}
    own = parse("recommended: true\n" + one("name: recommend_tensor_overflow_watchpoint, condition: tensor_overflow"))
    assert [(a.name, b.severity) for a, b in zip(usual, own, strict=True) if a != b] == [(usual[6].name, "fault")]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("watchpoints", "watchpoint", ":1: watchpoint is not a key here. Did you mean watchpoints?"),
        (
            "watchpoints",
            "notes",
            ":1: notes is not a key here. Choose from: $schema, recommended, watchpoints, ignore.",
        ),
        ("watchpoints", "recommended:true\n\nwatchpoints", ":1: the file is not YAML or JSON"),
        ("watchpoints", "recommended:\xa0true\nwatchpoints", r"'recommended:\xa0true watchpoints' runs on to line 2"),
        ("watchpoints", "// mine\nwatchpoints", ":1: the file is not YAML or JSON"),
        ("warning", "warn", ":3: watchpoints[0].severity cannot be 'warn'. Did you mean warning?"),
        (
            "_vanishing",
            "_vanish",
            ":4: watchpoints[0].condition cannot be 'gradient_vanish'. Did you mean gradient_van",
        ),
        ("condition", "conditon", ":4: watchpoints[0].conditon is not a key here. Did you mean condition?"),
        ("abs_mean_lt", "abs_maen_lt", ":5: watchpoints[0].abs_maen_lt is not a key here. Did you mean abs_mean_lt?"),
        ("1e-9", "0,5", ":5: watchpoints[0].abs_mean_lt should be a valid number, but is '0,5'."),
        ("1e-9", "true", ":5: watchpoints[0].abs_mean_lt should be a valid number"),
        ("1e-9", "1e999", ":5: watchpoints[0].abs_mean_lt should be a finite number"),
        ("1e-9", "-1", ":5: watchpoints[0].abs_mean_lt should be greater than or equal to 0"),
        ("1e-9", "", ":2: watchpoints[0] needs a threshold: give abs_mean_lt or max_lt"),
        ("role: gradient", "role: grad", ":7: watchpoints[0].select.role cannot be 'grad'. Did you mean gradient?"),
        ("role: gradient", "role: [weight, x]", ":7: watchpoints[0].select.role[1] cannot be 'x'. Choose from: activ"),
        ("role: gradient", "role: []", ":7: watchpoints[0].select.role is an empty list"),
        ("role: gradient", "glob:", ":7: watchpoints[0].select.glob is empty"),
        ("role: gradient", "max_lt: 1", ":7: watchpoints[0].select.max_lt belongs beside select"),
        ("role: gradient", "glob: *weight", ":7: the file has the alias *weight with no anchor. Quote a glob"),
        ("role: gradient", "glob: *.bias", "quote text that starts with *"),
        ("role: gradient", "regex: '*.bias'", ":7: watchpoints[0].select.regex is not a regular expression"),
        ("role: gradient", "regex: '" + ".{999}" * 9 + "'", "is too costly"),
        ("role: gradient", "scope: " + "x" * 1001, "should have at most 1000 characters"),
        ("role: gradient", "Steps: 1", ":8: the file has the key 'steps' twice"),
        ("steps", "step", ":8: watchpoints[0].select.step is not a key here. Did you mean steps?"),
        ("      steps", "    steps", ":8: watchpoints[0].steps belongs in select."),
        ("      steps", "\tsteps", "no tabs"),
        ("010", "9-3", ":8: watchpoints[0].select.steps has the span 9-3, which ends before it starts."),
        ("010", "10,000-", "steps has 10,000, which may be one number or several. Write 10000, or 10, 000."),
        ("010", "1:30", ":8: watchpoints[0].select.steps has '1:30' in place of a number or a span"),
    ],
)
def test_a_typo_is_reported_once_with_its_place(right, wrong, message):
    with pytest.raises(BadArgument) as raised:
        parse(CLEAN.replace(right, wrong))
    assert message in str(raised.value) and "\n" not in str(raised.value)


REFUSED = {
    "has no watchpoints": "# nothing\n",
    "Put it under the key watchpoints": "- condition: dead",
    "should have keys and values": "words",
    "should have keys such as name": "watchpoints: [dead]",
    "condition is missing": one("name: x"),
    "has a control character": one(r'condition: dead, name: "a\tb"'),
    "has a second document": f"{CLEAN}---\n{CLEAN}",
    "is not UTF-8": f"# é\n{CLEAN}".encode("cp1252"),
    "'dead' for a second time": "watchpoints: [{condition: dead}, {condition: dead}]",
    "needs both range_start": one("condition: tensor_range, range_percentage_gt: 1, range_start_inclusive: 0"),
    "needs range_percentage_lt": one("condition: tensor_range, max_min_gt: 1, range_start_inclusive: 0"),
    "starts at 2, after its end at 1": one(
        "condition: tensor_range, range_percentage_gt: 1, range_start_inclusive: 2, range_end_inclusive: 1"
    ),
    "less than or equal to 100": one("condition: tensor_all_zero, zero_percentage_ge: 101"),
    "which tensor is the loss": one("condition: loss_plateau"),
    "needs both low and high": one("condition: saturated, low: 0"),
    "limit of 1,048,576 bytes": CLEAN + "#" * 2**20,
    "deeper than the limit of 16": "[" * 20 + "]" * 20,
    "limit of 50,000 values": "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
    "with no anchor": "a: &a [*a]",
    "at most 256 items": "watchpoints:\n" + "- condition: dead\n" * 257,
    "There are 2 more": "watchpoints:\n" + "- condition: daed\n" * 12,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(cause):
    with pytest.raises(BadArgument, match=cause):
        parse(REFUSED[cause])


def test_a_missing_file_and_damaged_stored_watchpoints_are_named(tmp_path):
    with pytest.raises(BadArgument, match=r"gone\.yaml: No such file"):
        load_file(tmp_path / "gone.yaml")
    with pytest.raises(StoreError, match="from_the_future"):
        from_stored([Watched("new", 1, definition='{"condition": "from_the_future"}')])


@settings(max_examples=300)
@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text("[]{}:,-&*!?|<'\"#\n \0é1a", max_size=5))
def test_any_slip_of_the_keyboard_gives_watchpoints_or_a_message(at, cut, typed):
    try:
        assert parse(CLEAN[:at] + typed + CLEAN[at + cut :])
    except BadArgument as error:
        assert str(error).startswith("w.yaml:")
