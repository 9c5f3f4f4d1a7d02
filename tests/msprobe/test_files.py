import json
import math
import pickle
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dumpline
from dumpline.errors import BadFile, DumpNotFound
from dumpline.formats import parts
from dumpline.formats.msprobe import skeleton
from dumpline.formats.msprobe.pt import place_in_pt
from tests.cluster import wait_for
from tests.msprobe.probes import archive, chain, forward, nan, pt, tensor, write

STORAGE = np.arange(12, dtype="<f4")


def reasons(run):
    return " | ".join(f"{each.path} {each.reason}" for each in run.verdict.problems)


def saved(job, *files):
    outputs = [tensor(data_name=f"{at}.pt") for at in range(len(files))]
    folder = write(job / "step0/rank0", {"Torch.split.0.forward": forward([tensor()], outputs)}).parent
    (folder / "dump_tensor_data").mkdir()
    for at, data in enumerate(files):
        if data is not None:
            (folder / f"dump_tensor_data/{at}.pt").write_bytes(data)
    return folder / "dump_tensor_data"


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[: len(data) // 2], "is cut short"),
        (lambda data: b"", "is empty"),
        (lambda data: data.replace(b'"Min"', b"Min", 1), "is not JSON in UTF-8: key must be a string at line 17"),
        (lambda data: data.decode().encode("utf-16"), "is not JSON in UTF-8"),
        (lambda data: b"[" * 100_000, "recursion limit"),
        (lambda data: b'{"task": "statistics", "data": {}}', "holds no records"),
        (lambda data: b'{"task": "statistics", "data": 3}', "is not an msprobe dump"),
        (lambda data: data.replace(b'"shape": [', b'"shape": [-1,', 1), "'Torch.tanh.0.forward', that is not of"),
        (lambda data: data.replace(b'"Max": 2.0', b'"Max": null'), "neither NaN and Inf counts nor a max and min"),
    ],
)
def test_a_damaged_dump_json_is_a_problem_and_the_rest_is_read(job, analyze, damage, words):
    bad, _ = (write(job / f"step0/rank{rank}", chain()) for rank in range(2))
    bad.write_bytes(damage(bad.read_bytes()))
    run = analyze(job)
    assert run.verdict.status == "incomplete"
    assert words in reasons(run)
    assert str(bad) in reasons(run)
    assert run.tensors(rank=1).num_rows == 16


@pytest.mark.parametrize("name", ["stack.json", "construct.json"])
@pytest.mark.parametrize("text", ['{"0": [["a', None])
def test_a_fault_is_found_without_the_other_files(job, analyze, name, text):
    file = write(job / "step0/rank0", {"Torch.log.0.forward": forward([tensor()], [nan()])}).with_name(name)
    file.write_text(text) if text else file.unlink()
    run = analyze(job)
    assert [(each.severity, each.node) for each in run.verdict.findings] == [("fault", "Torch.log.0.forward")]
    assert (f"{name} that is cut short" in reasons(run)) == bool(text)


def test_the_layout_of_the_json_makes_no_difference(job, analyze, monkeypatch):
    monkeypatch.setattr(skeleton, "BLOCK_BYTES", 200)
    odd = [tensor(True, False, dtype="torch.bool"), tensor(7, 0, dtype="torch.int64", Mean=None), nan()]
    records = chain() | {"Torch.cat.0.forward": forward([[*odd, tensor(math.inf)]], [tensor(Norm=math.inf)])}
    files = [write(job / f"step0/rank{rank}", records, indent=indent) for rank, indent in enumerate([1, None, 4, 1])]
    files[2].write_bytes(b"\xef\xbb\xbf" + files[2].read_bytes().replace(b"\n", b"\r\n"))
    files[3].write_text(files[3].read_text().replace("NaN", '"nan"').replace("Infinity", '"inf"'))
    assert [skeleton.take_apart(each.read_bytes()) is None for each in files] == [False, False, False, True]
    run = analyze(job)
    tables = [run.tensors(rank=rank).drop_columns(["rank", "path"]).to_pylist() for rank in range(4)]
    assert tables[0] == tables[1] == tables[2] == tables[3]
    assert [(row["slot"], row["max"], row["l2"], row["has_nan"], row["has_pos_inf"]) for row in tables[0][-5:]] == [
        (0, 1, 2.5, False, False),
        (1, 7, 2.5, False, False),
        (2, None, None, True, None),
        (3, None, 2.5, False, True),
        (0, 1, None, False, False),
    ]


@pytest.mark.parametrize(("kept", "status"), [(5, "incomplete"), (4, "healthy")])
def test_a_step_that_breaks_off_is_incomplete_unless_it_only_evaluates(job, analyze, kept, status):
    write(job / "step0/rank0", chain())
    write(job / "step1/rank0", dict(list(chain().items())[:kept]))
    assert analyze(job).verdict.status == status


def test_missing_ranks_and_steps_and_a_log_of_errors_are_problems(job, analyze):
    write(job / "step0/rank1", chain()).with_name("dump_error_info.log").write_text("failed")
    (job / "step1/rank1").mkdir(parents=True)
    (job / "step2").mkdir()
    found = reasons(analyze(job))
    for words in (
        "no tensors for rank 0",
        "rank1 has no dump.json",
        "step2 holds no rank's folder",
        "failed to record",
    ):
        assert words in found


@pytest.mark.parametrize(
    ("folders", "path", "places"),
    [
        (["step3/rank", "step10/rank"], "", [(0, 3), (0, 10)]),
        (["step0/proc9", "step0/proc10", "step1/proc77"], "", [(0, 0), (0, 1), (1, 0)]),
        (["a/step0/rank0", "b/step0/rank1"], "", [(0, 0), (1, 0)]),
        (["step4/rank0", "step4/rank1"], "step4/rank1/dump.json", [(1, 4)]),
        (["copy of it"], "", [(0, 0)]),
        (["graph/step0/rank0", "pynative/step0/rank0"], "", [(0, 0)]),
    ],
)
def test_folders_give_ranks_and_steps(job, analyze, folders, path, places):
    for each in folders:
        write(job / each, chain())
    rows = analyze(job / path).tensors().to_pylist()
    assert sorted({(row["rank"], row["step"]) for row in rows}) == places
    assert len(rows) == 16 * (1 if path else len(folders))


def test_two_jobs_in_one_folder_are_refused(job, analyze):
    for name in "ab":
        write(job / name / "step0/rank0", chain())
    with pytest.raises(DumpNotFound, match="holds 2 dumps"):
        analyze(job)


def test_history_follows_a_call_whose_number_an_extra_call_shifted(job, analyze):
    module = "Module.head.Gate.forward.0"
    for step in range(2):
        records = {f"Torch.exp.{at}.forward": forward([tensor()], [tensor(9.0)]) for at in range(step)}
        construct = dict.fromkeys(records) | {f"Torch.exp.{step}.forward": [module, 0], module: None, "steps": 1}
        records |= dict.fromkeys([f"Torch.exp.{step}.forward", module], forward([tensor()], [tensor(2.0)]))
        write(job / f"step{step}/rank0", records, construct)
    rows = analyze(job).history("Torch.exp.1.forward").to_pylist()
    assert [(row["step"], row["max"]) for row in rows if row["side"] == "output"] == [(0, 2), (1, 2)]


def test_views_and_both_byte_orders_are_read_in_any_number_of_parts(job, analyze, monkeypatch):
    monkeypatch.setattr(parts, "PART_TENSORS", 2)
    saved(job, pt(STORAGE, (2, 3), (3, 1), 6), pt(STORAGE, (4, 3), (1, 4)), pt(STORAGE.astype(">f4"), (12,), (1,)))
    run = analyze(job)
    assert (run.verdict.status, run.tensors()["max"].to_pylist()) == ("healthy", [1, 11, 11, 11])
    for slot, expected in enumerate([STORAGE[6:].reshape(2, 3), STORAGE.reshape(3, 4).T, STORAGE]):
        assert run.value(f"Torch.split.0.forward:{slot}", step=0).read().tolist() == expected.tolist()


def test_a_bad_tensor_file_is_a_problem_and_its_row_keeps_the_reported_statistics(job, analyze, tmp_path):
    class Marks:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    whole = pt(STORAGE, (12,), (1,))
    folder = saved(job, archive(pickle.dumps(Marks(), 2)), whole[:-30], None, pt(STORAGE, (13,), (1,)), whole)
    (folder / "later.pt").write_bytes(whole)
    run = analyze(job)
    for words in (
        "0.pt names 'io.open' in its pickle",
        "1.pt is cut short",
        "lacks 1 of the files that its records name, such as '2.pt'",
        "3.pt is damaged: its tensor reaches past",
        "holds 1 files that no record names",
    ):
        assert words in reasons(run)
    assert not (tmp_path / "ran").exists()
    assert run.tensors()["max"].to_pylist() == [1, 1, 1, 1, 1, 11]


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 255)), min_size=1, max_size=3))
def test_changed_bytes_give_a_tensor_or_a_reason(changes):
    data = bytearray(pt(STORAGE, (3, 4), (4, 1)))
    for at, byte in changes:
        data[at % len(data)] = byte

    def read(start, length):
        if start + length > len(data):
            raise BadFile("is cut short")
        return bytes(data[start : start + length])

    try:
        outcome = place_in_pt(read, len(data)).layout.shape
    except BadFile as error:
        outcome = str(error)
    assert outcome == (3, 4) or isinstance(outcome, str)


def test_a_dump_config_selects_records(job, analyze):
    write(job / "step0/rank0", chain())
    config = {"dump_mode": 1, "path": "/x", "net_name": "N", "iteration": "all", "input_output": 2}
    config |= {"kernels": ["Torch.tanh.1.forward"], "support_device": [0]}
    (job / "config.json").write_text(json.dumps({"common_dump_settings": config}))
    rows = analyze(job, config=job / "config.json").tensors().to_pylist()
    assert [(row["node"], row["side"]) for row in rows] == [("Torch.tanh.1.forward", "output")]


def test_watch_sends_a_step_once_msprobe_has_been_stopped(job, tmp_path):
    store, ended = tmp_path / "store", threading.Event()
    write(job / "step0/rank0", chain())
    write(job / "step1/rank0", {})

    def verdict():
        return dumpline.runs(store=store) and dumpline.open_run("live", store=store).verdict

    options = {"run": "live", "store": store, "until": ended.is_set}
    watcher = threading.Thread(target=dumpline.watch, args=(job,), kwargs=options)
    watcher.start()
    try:
        wait_for(lambda: store.exists() and verdict() and verdict().steps, "step 0")
        wait_for(lambda: not verdict().problems, "its diagnosis")
        assert list(verdict().steps) == [0]
        write(job / "step1/rank0", chain() | {"Torch.log.0.forward": forward([tensor()], [nan()])})
        wait_for(lambda: verdict().status == "fault", "the fault", 20)
    finally:
        ended.set()
        watcher.join()
    assert [(each.step, each.node, each.source) for each in verdict().findings] == [
        (1, "Torch.log.0.forward", "/job/model.py:5")
    ]
    assert not verdict().problems


@pytest.mark.parametrize("name", ["Torch.tanh.0.forward", "Torch.sinh.0.forward", "T.0.forward"])
def test_a_file_is_cut_like_the_one_before_only_if_nothing_but_its_statistics_differs(job, name):
    first = write(job / "a", {"Torch.tanh.0.forward": forward([tensor()], [tensor()])})
    second = write(job / "b", {name: forward([tensor(1234.5678)], [tensor(None, -3e-07)])})
    (one, _), (other, values) = (skeleton.take_apart(each.read_bytes()) for each in (first, second))
    assert values.to_pylist() == [1234.5678, -1, 0.25, 2.5, None, -3e-07, 0.25, 2.5]
    assert (one == other, name.encode() in other.numbered()) == (name == "Torch.tanh.0.forward", True)


def test_a_file_that_follows_an_empty_one_is_taken_apart_whole():
    files = [b"", b"{}", b'{ "Max":0}']
    assert [skeleton.take_apart(each)[0].numbered() for each in files] == files


@pytest.mark.parametrize(
    ("call", "high", "status"),
    [("Functional.batch_norm", 4.0, "healthy"), ("Functional.batch_norm", 5.0, "fault"), ("Torch.mul", 4.0, "fault")],
)
def test_a_checksum_that_may_be_from_after_the_call_is_no_divergence(job, analyze, call, high, status):
    for step in range(4):
        for rank in range(2):
            odd = (step, rank) == (3, 1)
            batch, output = (tensor(10 * step + rank + at, md5=f"{step}{rank}{at:06}") for at in (20, 30))
            running = tensor(high if odd else step + 1.0, md5=f"{step + 50 * odd + 1:08}")
            write(job / f"step{step}/rank{rank}", {f"{call}.0.forward": forward([batch, running], [output])})
    assert analyze(job).verdict.status == status
