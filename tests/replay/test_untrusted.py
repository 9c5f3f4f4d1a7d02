"""What a replay makes of damaged or hostile recordings, and of runs that hold no call. None of it needs PyTorch."""

import ast
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import dumpline
from dumpline.cli.main import application
from dumpline.replay.answer import Output, Runs, conclude
from dumpline.replay.call import parse_call
from dumpline.replay.files import free_files, write_files
from dumpline.replay.script import call_text, script_of
from tests.shell import EXAMPLE

TENSOR = {"slot": 0, "dtype": "float16", "shape": [2, 3], "requires_grad": False}
CALL = {
    "function": "torch.ops.aten.log.default",
    "args": [{"tensor": 0}],
    "kwargs": {},
    "tensors": [TENSOR],
    "outputs": [["returned", 0]],
    "device": "cpu",
    "autocast": None,
}
OVERFLOWED, FINITE = Output("float16", [2], 0, 1, 0, 1.0), Output("float64", [2], 0, 0, 0, 1e5)
RUNS = Runs(OVERFLOWED, FINITE, "", False, [])
KEYS = st.sampled_from(["tensor", "tuple", "slice", "float", "torch", "device", "unsupported", *TENSOR])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | st.text(), inner, max_size=4),
)


def script(call=CALL, node="log-op0", source=None, tensors="fault.pt"):
    finding = dumpline.Finding("non_finite", "fault", 0, 0, node, source, "")
    return script_of(parse_call(call, 0), RUNS, finding, tensors)


def test_every_kind_of_argument_is_written_as_python():
    args = [{"tuple": [{"slice": [None, 2, None]}, {"ellipsis": None}]}, [1, None], {"float": "-Infinity"}, "mean"]
    call = parse_call(CALL | {"args": args, "kwargs": {"from": 0.5, "keepdim": True}}, 0)
    text = call_text(call).replace(CALL["function"], "capture")
    made = eval(text, {"capture": lambda *args, **kwargs: (args, kwargs)})
    assert made == (((slice(2), ...), [1, None], -math.inf, "mean"), {"from": 0.5, "keepdim": True})


@pytest.mark.parametrize(
    "changes",
    [
        {"function": "os.system"},
        {"function": "torch.hub.load"},
        {"function": "torch.ops.c10d.barrier"},
        {"function": "torch.log\n"},
        {"function": "torch.log(print())"},
        {"args": ["/etc/passwd"]},
        {"args": [{"tensor": 1}]},
        {"args": [{"tensor": -1}]},
        {"args": [{"torch": "save"}]},
        {"args": [[0] * 1_001]},
        {"args": [[[[[[[[0]]]]]]]]},
        {"args": [{"unsupported": "Widget"}]},
        {"kwargs": {"a=print(),b": 1}},
        {"tensors": [TENSOR | {"shape": [1 << 20, 1 << 20]}]},
        {"tensors": [TENSOR | {"shape": [-1]}]},
        {"tensors": [TENSOR | {"dtype": "object"}]},
        {"outputs": []},
        {"autocast": "save"},
        {"device": "cpu\nprint()"},
        {"forward": CALL, "node": ["'); print('", 0]},
    ],
    ids=lambda changes: str(changes)[:40],
)
def test_damaged_or_hostile_arguments_are_refused(changes):
    with pytest.raises(dumpline.CannotReplay):
        parse_call(CALL | changes, 0)


@given(st.sampled_from([*CALL, "forward"]), JSON)
def test_any_damage_is_refused_or_gives_a_script_that_parses(key, value):
    try:
        text = script(CALL | {key: value})
    except dumpline.CannotReplay:
        return
    assert len(ast.parse(text).body) == len(ast.parse(script()).body)


@pytest.mark.parametrize(
    "text", ["a\nprint(1)", "a\rprint(1)", '"""\nprint(1)#', "coding: utf-7 +AAo-print(1)", "\0\u2028\\", "{body}"]
)
def test_names_and_source_lines_stay_text(text):
    written = script(node=text, source=text).encode("ascii")
    assert ast.dump(ast.parse(written)) == ast.dump(ast.parse(script()))
    constants = ast.walk(ast.parse(script(tensors=text)))
    assert text in [node.value for node in constants if isinstance(node, ast.Constant)]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (RUNS, (True, True)),
        (Runs(OVERFLOWED, OVERFLOWED, "", False, []), (True, False)),
        (Runs(OVERFLOWED, None, "no kernel", False, []), (True, None)),
        (Runs(OVERFLOWED, FINITE, "", True, []), (True, None)),
        (Runs(Output("float16", [2], 0, 0, 0, 1.0), FINITE, "", False, []), (False, None)),
        (Runs(Output("bfloat16", [2], 0, 1, 0, 1.0), FINITE, "", False, []), (True, None)),
    ],
)
def test_precision_is_blamed_only_if_float64_alone_is_finite(runs, expected):
    assert conclude(runs, OVERFLOWED)[:2] == expected


@pytest.mark.parametrize("name", ["taken.py", "linked.py", "fault.pt", "torch.py", "absent/fault.py"])
def test_a_script_needs_a_free_name(tmp_path, name):
    (tmp_path / "taken.py").touch()
    (tmp_path / "linked.pt").symlink_to(tmp_path / "nowhere")
    with pytest.raises(dumpline.BadArgument):
        free_files(tmp_path / name)


def test_a_file_that_appears_meanwhile_is_left_alone(tmp_path):
    files = free_files(tmp_path / "fault.py")
    files.script.write_text("mine")
    with pytest.raises(FileExistsError):
        write_files(files, "theirs", files.script)
    assert (files.script.read_text(), files.tensors.exists()) == ("mine", False)


def test_another_tools_dump_has_nothing_to_replay(tmp_path):
    run = dumpline.analyze(EXAMPLE, store=tmp_path, concurrency=1)
    done = CliRunner().invoke(application(), ["replay", run.name, "--store", str(tmp_path), "--json"])
    assert (done.exit_code, done.stdout) == (2, "")
    assert "doesn't hold its calls' arguments" in done.stderr
