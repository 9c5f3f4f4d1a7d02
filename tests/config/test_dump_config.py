"""Loading, changing and writing dump configs, and what they select."""

import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dumpline import BadArgument, DumpConfig
from dumpline.config.choice import Choice
from dumpline.config.iterations import count_steps
from dumpline.config.review import review
from tests import shell
from tests.config.mistakes import GONE, REFUSED, SILENT, document

SAMPLES = sorted((shell.ROOT / "configs/dump").glob("*.json"))
CONV = "Default/network-WithLossCell/conv1-Conv2d/Conv2D-op3"


def said(changes, device):
    return {(each.severity, str(each)) for each in review(document(**changes), device)[1]}


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_each_sample_loads_unchanged_and_suits_ascend(path):
    assert DumpConfig.load(path).to_json() == path.read_text()
    assert review(json.loads(path.read_text()), "Ascend")[1] == []


def test_each_preset_has_a_sample():
    for name in ("sync", "async", "kernels", "statistics", "overflow"):
        sample = DumpConfig.load(shell.ROOT / f"configs/dump/{name}.json")
        own = sample.common_dump_settings.model_dump(include={"path", "iteration", "kernels", "input_output"})
        assert DumpConfig.preset(name.upper(), **own) == sample


@pytest.mark.parametrize("e2e", [GONE, {"enable": False, "trans_flag": False}])
def test_a_config_of_2021_loads_unchanged(tmp_path, e2e):
    old = document(e2e, path="", dump_mode=1, iteration=0, kernels=["default/conv-OP12", "MatMul"], op_debug_mode=0)
    (tmp_path / "old.json").write_text(json.dumps(old))
    config = DumpConfig.load(tmp_path / "old.json")
    assert config.to_dict() == old
    assert Choice(config).selects_step(41)


def test_an_unknown_key_is_kept_with_a_warning(tmp_path, caplog):
    (tmp_path / "a.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(document(iterations="3")).encode() + b"\r\n")
    with caplog.at_level(logging.WARNING, "dumpline"):
        assert DumpConfig.load(tmp_path / "a.json").to_dict()["common_dump_settings"]["iterations"] == "3"
    assert "Did you mean iteration?" in caplog.text


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"common_dump_settings": {"dump_mode": 0,}}', "is not JSON"),
        (b"[" * 200_000, "is not JSON"),
        (b"\r\n", "is empty"),
        (b"{}", "has no common_dump_settings"),
        ("{}".encode("utf-16"), "is not UTF-8"),
        (b'{"common_dump_settings": {"path": "/a", "path": "/b"}}', "twice"),
        (b'{"common_dump_settings": {"dump_mode": 7}}', "dump_mode should be less than or equal to 2, but is 7"),
        (b'{"common_dump_settings": {"dump_mode": NaN}}', "dump_mode should be a valid integer"),
        (b" " * (17 << 20), "limit"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, data, cause):
    (tmp_path / "bad.json").write_bytes(data)
    with pytest.raises(BadArgument, match=f"bad.json.*{cause}"):
        DumpConfig.load(tmp_path / "bad.json")


def test_bad_arguments_say_what_is_known():
    with pytest.raises(ValueError, match="sync, async, kernels, statistics, overflow"):
        DumpConfig.preset("fast")
    with pytest.raises(ValueError, match="Did you mean iteration"):
        DumpConfig.preset(iterations="3")
    with pytest.raises(ValueError, match="at least one kernel"):
        DumpConfig.preset("kernels")


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=1, max_size=5))
def test_steps_are_the_union_of_inclusive_ranges(ranges):
    text = "|".join(str(low) if low == high else f"{low}-{high}" for low, high in ranges)
    config, wanted = DumpConfig.preset(iteration=text), {n for low, high in ranges for n in range(low, high + 1)}
    assert set(filter(Choice(config).selects_step, range(40))) == wanted
    assert count_steps(text) == len(wanted)


@pytest.mark.parametrize(
    ("steps", "text"), [(0, "0"), (range(2, 6), "2-5"), (range(0, 5, 2), "0|2|4"), ([7, 9], "7|9")]
)
def test_python_steps_are_written_as_text(steps, text):
    assert DumpConfig.preset(iteration=steps).common_dump_settings.iteration == text


@pytest.mark.parametrize(
    ("entry", "selected"),
    [
        ("CONV", {CONV, "moments.conv1.weight"}),
        ("withloss", set()),
        ("op3", set()),
        (CONV, {CONV}),
        (CONV.lower(), set()),
        ("Conv2D-op3", set()),
        ("name-regex(.*/conv1-Conv2d/.*)", {CONV}),
        ("name-regex(conv1)", set()),
    ],
)
def test_kernels_select_by_mindspores_rules(entry, selected):
    config = DumpConfig.preset(kernels=[entry])
    assert set(filter(Choice(config).selects_node, [CONV, "moments.conv1.weight", "Default/ReLU-op0"])) == selected


@pytest.mark.parametrize(("changes", "words"), REFUSED, ids=str)
def test_what_mindspore_refuses_is_an_error(changes, words, monkeypatch):
    monkeypatch.delenv("MS_DIAGNOSTIC_DATA_PATH", raising=False)
    assert [text for severity, text in said(changes, "CPU") if severity == "error" and words in text]


@pytest.mark.parametrize(("changes", "words"), SILENT, ids=str)
def test_what_mindspore_gets_wrong_is_a_warning(changes, words):
    assert [text for severity, text in said(changes, "CPU") if severity == "warning" and words in text]


def test_every_mistake_is_found_at_once():
    remarks = review(document(path="/a.b", dump_mode=9, net_name=GONE, iteration="3-1"), None)[1]
    assert [each.key.partition(".")[2] for each in remarks] == ["dump_mode", "net_name", "path", "iteration"]


def test_the_device_decides_how_grave_a_remark_is():
    def severities(device, **changes):
        return sorted(severity for severity, _ in said(changes, device))

    assert [severities(each, saved_data="statistic") for each in ("CPU", "GPU", None)] == [["error"], [], ["note"]]
    assert [severities(each, support_device=[]) for each in ("CPU", "Ascend")] == [[], ["warning"]]
    assert [severities(each, e2e=GONE) for each in ("CPU", "Ascend")] == [[], ["error", "note", "note"]]


def test_an_empty_path_is_judged_by_the_variable(monkeypatch):
    monkeypatch.setenv("MS_DIAGNOSTIC_DATA_PATH", "/data")
    assert said({"path": ""}, "CPU") == set()
    monkeypatch.setenv("MS_DIAGNOSTIC_DATA_PATH", "/home/a.b")
    assert "/home/a.b/debug_dump" in str(said({"path": ""}, "CPU"))


@pytest.mark.parametrize("block", [3, [], "x"])
def test_a_block_that_is_not_one_is_an_error(block):
    for name in ("common_dump_settings", "e2e_dump_settings"):
        assert [each.key for each in review(document() | {name: block}, "CPU")[1] if each.severity == "error"] == [name]
