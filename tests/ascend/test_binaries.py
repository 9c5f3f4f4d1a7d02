"""Ascend's binary operator files, and the folders that hold them."""

import json
import random
import subprocess

import numpy as np
import pytest

import dumpline
from tests import shell
from tests.ascend.writer import DTYPES, Device, overflow_record, tensor
from tests.formats.dumps import Rank, assert_describes, causes, floats, put, rows_of
from tests.submit.test_watch import reaches
from tests.workers.rig import RUN, assert_same_as_a_clean_run

LOG, MUL = "Default/net/Log-op0", "Default/net/Mul-op0"
IMAGE = np.random.default_rng(0).uniform(1, 2, (2, 3, 2, 2)).astype(np.float32)


def launch(device, values=IMAGE):
    with np.errstate(invalid="ignore"):
        x, logged, doubled = (tensor(each, "NC1HWC0") for each in (values, np.log(values), 2 * np.log(values)))
    device.operator(LOG, [x], [logged], task=1)
    return device.operator(MUL, [logged, tensor(np.float32(2))], [doubled], task=2)


def test_every_type_is_read_past_alignment_absent_arguments_buffers_and_workspaces(device, analyze):
    arrays = [np.arange(-2, 4).reshape(2, 3).astype(name) for name in DTYPES]
    aligned = [tensor(each, payload=each.tobytes().ljust(128, b"\xff")) for each in arrays]
    spare = [{"size": 5, "payload": b"\xff" * 5}]
    inputs = [{"payload": b""}, tensor(np.zeros((0, 3), np.float32)), tensor(np.float32(7))]
    device.operator(MUL, inputs, aligned, buffers=spare, spaces=spare)
    run = analyze()
    rows = rows_of(run)
    assert (run.verdict.status, rows[0]["side"], rows[0]["slot"], rows[0]["max"]) == ("healthy", "input", 2, 7)
    for row, values in zip(rows[1:], arrays, strict=True):
        assert row["dtype"] == values.dtype.name
        assert_describes(row, values)
        np.testing.assert_array_equal(run.value(f"Mul-op0:{row['slot']}", step=0).read(), values)


def test_the_birth_of_a_nan_is_named_with_the_graphs_node(rank, device, analyze):
    rank.settings("Ascend").graph((LOG, "x"), (MUL, 1, "two"), parameters=["x"], constants={"two": 2})
    for step in range(3):
        device.folder = rank.launch(step).folder
        launch(device, IMAGE * (-1 if step == 2 else 1))
    verdict = analyze().verdict
    assert (verdict.problems, verdict.tensors) == ([], 15)
    assert [(each.node, each.step) for each in verdict.findings] == [(LOG, 2)]


def test_names_with_dots_extra_numbers_or_an_alias(device, analyze):
    long = f"Default/{'block-Block/' * 22}Abs-op0"
    device.operator("Default/Abs-op0", [], [tensor(floats(1))], suffix=".3.0.4294967295.1")
    assert device.operator(long, [], [tensor(floats(2))]).name.isdecimal()
    put(
        device.folder / "Add.layers.0.1.add.3.7.1800000000000000",
        device.operator(MUL, [], [tensor(floats(3))]).read_bytes(),
    )
    run = analyze()
    names = ["Default_Abs-op0", long.replace("/", "_"), "Default_net_Mul-op0", "layers.0.1.add"]
    assert (run.verdict.problems, [row["node"] for row in rows_of(run)]) == ([], names)
    assert run.value(names[1], step=0).read() == 2


def test_launches_that_share_a_folder_are_steps_and_a_missing_operator_is_noticed(rank, device, analyze):
    rank.launch(0)
    for _ in range(3):
        last = launch(device)
    assert analyze().verdict.steps == [0, 1, 2]
    last.unlink()
    assert "such as those of Default_net_Mul-op0" in causes(analyze(replace=True))[str(device.folder)]


def test_a_config_selects_a_binary_files_sides(device, root, tmp_path):
    launch(device)
    common = {"dump_mode": 1, "kernels": ["mul"], "input_output": 1, "iteration": "all", "support_device": [0]}
    config = put(
        tmp_path / "dump.json", json.dumps({"common_dump_settings": common | {"path": "/d", "net_name": "Net"}})
    )
    run = dumpline.analyze(root, store=tmp_path / "store", config=config, concurrency=1)
    assert [(row["op_type"], row["side"]) for row in rows_of(run)] == [("Mul", "input")] * 2
    assert run.value("Mul-op0:input:1", step=0).read() == 2


def test_damage_is_a_problem_that_names_its_file_and_never_a_crash(device, analyze):
    whole, chance = launch(device).read_bytes(), random.Random(0)
    named = {
        "is empty": b"",
        "is cut short: 3 of 8": whole[:3],
        "its header ends after 20": whole[:20],
        f"is cut short: {len(whole) - 1:,} of {len(whole):,}": whole[:-1],
        "its header describes only": whole + b"\0",
        "is not an Ascend dump file": b"some text of someone's",
        "header is damaged": (4).to_bytes(8, "little") + b"\x1a\x7f\0\0",
    }
    paths = [put(device.folder / f"Abs.named{n}.1.1.{n}", data) for n, data in enumerate(named.values())]
    for number in range(300):
        data = bytearray(whole)
        for _ in range(3):
            data[chance.randrange(8, 8 + data[0])] = chance.randrange(256)
        put(device.folder / f"Abs.mutant{number}.1.1.{100 + number}", bytes(data))
    run = analyze()
    found = causes(run)
    assert all(words in found[str(path)] for words, path in zip(named, paths, strict=True))
    assert all(path.startswith(f"{device.folder}/Abs.") for path in found)
    assert len(rows_of(run, match="net_")) == 5


TIME = "20240517093000"
LAYOUTS = {
    "GE": lambda device, step: f"{TIME}/{device}/kernel_graph_1/2/{step}",
    "ACL": lambda device, step: f"{step}/{int(TIME) + step}/{device}/4/0",
    "ACL with a model's name": lambda device, step: f"{step}/{TIME}/{device}/net/4/0",
    "ACL, in the device's folder": lambda device, step: f"{step}/{TIME}/{device}",
    "msprobe": lambda device, step: f"rank_{device}/{TIME}/step_{step}",
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_runtimes_folders_give_ranks_and_steps(root, analyze, name):
    if name.startswith("ACL"):
        put(root / "acl_dump_0.json", "{}")
    for number in (0, 1):
        device = Device(root)
        for step in (3, 4):
            device.folder = root / LAYOUTS[name](number, step)
            launch(device)
    verdict = analyze().verdict
    assert (verdict.status, verdict.ranks, verdict.steps, verdict.tensors) == ("healthy", [0, 1], [3, 4], 20)


def test_a_devices_own_files_join_those_of_its_models(root, analyze):
    put(root / "acl_dump_0.json", "{}")
    device = Device(root / f"7/{TIME}/0")
    device.operator("Default/Cast-op0", [], [tensor(floats(1))])
    device.folder /= "4/0"
    launch(device)
    verdict = analyze().verdict
    assert (verdict.status, verdict.steps, verdict.tensors) == ("healthy", [7], 6)


def test_other_folder_layouts_are_refused_by_name(root, rank, analyze):
    put(root / "Net/device_0/iteration_1/conv2.bias_output_0_shape_128_Float32_DefaultFormat.bin", bytes(512))
    put(root / "lib/libz.so.1.2.13", b"no dump")
    with pytest.raises(dumpline.DumpNotFound, match=r"iteration_1 has the layout NETWORK/device_N/iteration_N/\*\.bin"):
        analyze()
    launch(Device(rank.settings("Ascend").path / "Net/model/0"))
    assert "doesn't fit the layout" in causes(analyze())[str(rank.path / "Net/model")]


@pytest.mark.parametrize("folders", ["rank_0/Net/0/{}", f"{TIME}/0/net/1/{{}}"], ids=["MindSpore", "GE"])
def test_workers_read_a_watched_job_and_its_values_outlive_the_dump(cluster, tmp_path, folders):
    job, device = tmp_path / "live", Device(None)
    job.mkdir()
    cluster.start_worker()
    command = shell.command("watch", job, "--run", RUN, "--upload")
    with subprocess.Popen(command, env=cluster.env) as watcher:
        try:
            for step in range(3):
                device.folder = job / folders.format(step)
                last = launch(device)
                device.overflow(overflow_record(Device.STREAM, 2))
                if step:  # a job's first step is whole only once the next has begun
                    reaches(cluster, step)
            cluster.dumpline("finish", RUN)
            assert watcher.wait(90) == 0
        finally:
            watcher.kill()
    assert_same_as_a_clean_run(cluster, job)
    last.unlink()
    value = dumpline.open_run(RUN, store=cluster.store).value("Mul-op0", step=2)
    np.testing.assert_array_equal(value.read(), 2 * np.log(IMAGE))


def test_a_device_dump_is_the_same_as_the_hosts(tmp_path):
    launch(Device(tmp_path / "ascend/rank_0/Net/0/0"))
    host = Rank(tmp_path / "cpu")
    logged = np.log(IMAGE.astype(np.float64))
    host.operator(LOG, [IMAGE], logged)
    host.operator(MUL, [logged, np.float32(2)], 2 * logged)
    runs = [dumpline.analyze(tmp_path / name, store=tmp_path / "store", concurrency=1) for name in ("ascend", "cpu")]
    found = dumpline.compare(*runs)
    assert (found.status, found.pairs, found.identical, found.caveats) == ("same", 5, 2, [])
