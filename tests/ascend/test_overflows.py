"""From the device's overflow records to the watchpoint `operator_overflow`."""

import json
import struct

import numpy as np
import pytest

import dumpline
from tests.ascend.writer import Device, container, newer_overflow_record, overflow_json, overflow_record, tensor
from tests.formats.dumps import causes, put

ADD, MUL = "Default/net/Add-op0", "Default/net/Mul-op0"
SATURATED = np.full((2, 4), 65504, np.float16)
STREAM = Device.STREAM


@pytest.fixture
def check(root, tmp_path):
    file = put(tmp_path / "watchpoints.yaml", "watchpoints: [{condition: operator_overflow}]")
    return lambda: dumpline.analyze(root, store=tmp_path / "checked", watchpoints=file, concurrency=1)


def launch(device):
    device.operator(ADD, [], [tensor(SATURATED)], task=10)
    device.operator(MUL, [tensor(SATURATED)], [tensor(SATURATED)], task=11)


def hits(run):
    return sorted({(hit["step"], hit["node"]) for hit in run.hits().to_pylist()})


@pytest.mark.parametrize("unit", ["DHA Atomic Add", "L2 Atomic Add", "AI Core"])
def test_the_operator_is_the_one_with_the_ids_in_the_payload(rank, device, check, analyze, unit):
    rank.graph((ADD,), (MUL, 1))
    for step in range(3):
        device.folder = rank.enter(step).folder
        launch(device)
    device.overflow(overflow_record(STREAM, 11, unit), rank.enter(1).folder)
    run = check()
    assert (hits(run), run.verdict.problems, run.hits(unchecked=True).num_rows) == ([(1, MUL)], [], 0)
    assert run.verdict.findings[0].node == MUL
    unwatched = analyze().verdict
    assert "operator_overflow" in unwatched.caveats[0]
    assert (unwatched.status, [(each.step, each.node) for each in unwatched.findings]) == ("fault", [(1, MUL)])
    assert "output reaches 65504" in unwatched.findings[0].summary


NEWER_JSON = {"magic": "0x5a5a5a5a", "acc_list": {"valid": 1, "data": {"stream_id": STREAM, "task_id": 11}}}
NEWER = [newer_overflow_record(STREAM, 11, unit, version) for unit, version in ((0, 0), (1, 1), (2, 0), (3, 1))]


@pytest.mark.parametrize("record", [*NEWER, json.dumps(NEWER_JSON)], ids=["AIC", "AIV", "AICPU", "SDMA", "JSON"])
def test_the_newer_record_names_its_operator(device, analyze, record):
    launch(device)
    device.overflow(record)
    verdict = analyze().verdict
    assert ([each.node for each in verdict.findings], verdict.problems) == (["Default_net_Mul-op0"], [])


def test_records_kept_apart_or_written_late_are_found(rank, device, check):
    for step in range(2):
        device.folder = rank.enter(step).folder
        launch(device)
    assert hits(check()) == []
    device.overflow(overflow_record(STREAM, 10), rank.path / "debug_files/1")
    run = check()
    assert (hits(run), run.verdict.problems) == ([(1, "Default_net_Add-op0")], [])


def test_a_record_belongs_to_the_launch_that_it_follows(rank, device, check):
    rank.launch(0)
    for step in range(3):
        launch(device)
        if step == 1:
            device.overflow(overflow_record(STREAM, 11))
    assert hits(check()) == [(1, "Default_net_Mul-op0")]


def test_a_dump_of_only_the_overflows_in_npy_files_or_statistics(rank, device, check):
    device.npy(ADD, SATURATED, "ND", task=10)
    device.overflow(overflow_json(STREAM, 10))
    device.folder = rank.enter(4).folder
    rows = [
        f"{name[12:15]},{name},{task},{STREAM},1800000000000000,output,0,float16,(8),65504,1"
        for name, task in ((MUL, 11), ("Default/net/Sub-op0", 12))
    ]
    header = "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Type,Shape,Max Value,Min Value"
    put(device.folder / "statistic.csv", "\n".join([header, *rows, ""]))
    device.overflow(overflow_json(STREAM, 11))
    run = check()
    assert (hits(run), run.verdict.problems) == ([(0, "Default_net_Add-op0"), (4, MUL)], [])


def test_a_record_that_cannot_be_used_is_a_problem(rank, device, check):
    launch(device)
    newer = np.frombuffer(struct.pack("<I", 0x5A5A5A5A) + bytes(36), np.uint8)
    records = {
        "task 99 of stream 5, but the step has no tensors": device.overflow(overflow_record(STREAM, 99)),
        "task 10 of stream 6": device.overflow(overflow_record(6, 10)),
        "task 10 of stream 5": device.overflow(overflow_record(STREAM, 10), rank.path / "debug_files/8"),
        "of 40 bytes": device.overflow(container(outputs=[tensor(newer)])),
        "in which no unit": device.overflow(newer_overflow_record(STREAM, 10, valid=0)),
        "no unit has a status": device.overflow(container(outputs=[tensor(np.zeros(2048, np.uint8))])),
        "of 64 bytes": device.overflow(container(outputs=[tensor(np.zeros(64, np.uint8))])),
        "is cut short: ": device.overflow(overflow_record(STREAM, 10)[:-9]),
        "each unit needs": device.overflow(overflow_json(STREAM, 10)[:-9]),
        "the limit": device.overflow(bytes(2 << 20)),
        "is not an overflow record": put(rank.path / "debug_files/0/stray", b"?"),
    }
    run = check()
    assert (run.verdict.status, hits(run)) == ("incomplete", [])
    for words, path in records.items():
        assert words in causes(run)[str(path)]
