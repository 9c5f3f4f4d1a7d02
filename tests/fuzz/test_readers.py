"""Dumps of many ranks, each with one damaged file. `FUZZ_ROUNDS=200` makes it a long search."""

import logging
import os
import random
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import dumpline
from tests.ascend.writer import Device, overflow_json, overflow_record, tensor
from tests.formats.dumps import Rank
from tests.formats.flight_dumps import hung
from tests.fuzz.mutations import damage

ROUNDS, RANKS = int(os.environ.get("FUZZ_ROUNDS", 1)), 24
SECONDS, MORE_BYTES = 120, 4 << 30
VALUES = np.arange(120, dtype=np.float16).reshape(2, 5, 3, 4)


def copies(folder, pattern):
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755)
    places = [folder.with_name("job") / pattern.format(rank) for rank in range(RANKS)]
    return [shutil.copytree(folder, place, copy_function=os.link) for place in places]


def mindspore(folder, corpus):
    shutil.copytree(Path(__file__).parents[2] / "examples/sensors/rank_0", folder)
    return copies(folder, "rank_{}")


def statistics(folder, corpus):
    shutil.copytree(next((corpus / "mindspore/statistic").rglob("rank_0")), folder)
    return copies(folder, "rank_{}")


def compiler_stages(folder, corpus):
    folder.mkdir()
    for release in ("1_10", "2_10"):
        shutil.copy(min((corpus / f"mindspore/save_graphs_{release}").rglob("*validate*.ir")), folder)
    return copies(folder, "rank_{}")


def ascend(folder, corpus):
    rank = Rank(folder.parent / "written")
    rank.graph(("Default/Conv2D-op0",), ("Default/Mul-op0", 1))
    device = Device(rank.enter(0).folder)
    device.operator("Default/Conv2D-op0", [tensor(VALUES, "FRACTAL_Z")], [tensor(VALUES, "NC1HWC0")], task=10)
    device.operator("Default/Mul-op0", [tensor(VALUES, "FRACTAL_NZ")], [tensor(VALUES)], task=11)
    device.overflow(overflow_record(device.STREAM, 11))
    device.overflow(overflow_json(device.STREAM, 10))
    rank.path.rename(folder)
    return copies(folder, "rank_{}")


def msprobe(folder, corpus):
    shutil.copytree(max((corpus / "msprobe/nan-tensor-L0").rglob("dump.json")).parent, folder)
    return copies(folder, "step0/rank{}")


def plain(folder, corpus):
    folder.mkdir()
    np.save(folder / "a.npy", VALUES)
    np.savez(folder / "b.npz", w=VALUES)
    save_file({"w": VALUES, "v": VALUES.astype(np.int8)}, folder / "c.safetensors")
    return copies(folder, "rank_{}/step_0")


def recording(folder, corpus):
    job, config = folder.with_name("job"), dumpline.DumpConfig.preset("sync")
    for rank in range(RANKS):
        with dumpline.Recorder(path=job, config=config, rank=rank, ranks=RANKS) as recorder:
            for values in (VALUES, VALUES * np.nan):
                recorder.log("x", values)
                recorder.step()
    return [job / f"rank_{rank}" for rank in range(RANKS)]


def flight(folder, corpus):
    hosts = [folder.with_name("job") / f"host_{rank}" for rank in range(RANKS)]
    for host, dump in zip(hosts, hung(RANKS), strict=True):
        host.mkdir(parents=True)
        (host / f"nccl_trace_rank_{dump.rank}").write_bytes(dump.pickled() if dump.rank % 2 else dump.json().encode())
    return hosts


@pytest.fixture
def capped():
    def give_up(*_):
        pytest.fail(f"it took over {SECONDS} s")

    before, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.signal(signal.SIGALRM, give_up)
    pages = int(Path("/proc/self/statm").read_text().split()[5])
    resource.setrlimit(resource.RLIMIT_DATA, (pages * resource.getpagesize() + MORE_BYTES, before[1]))
    signal.alarm(SECONDS)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, handler)
    resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="memory is capped through Linux's /proc")
@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("write", [mindspore, statistics, compiler_stages, ascend, msprobe, plain, recording, flight])
def test_damage_is_a_problem_and_never_a_crash(tmp_path, corpus, caplog, capped, write, seed):
    chance, job = random.Random(seed), tmp_path / "job"
    for folder in write(tmp_path / "original", corpus)[1:]:
        kinds = {each: each.suffix.strip(".0123456789") for each in sorted(folder.rglob("*")) if each.is_file()}
        kind = chance.choice(sorted(set(kinds.values())))
        damage(chance, chance.choice([each for each in kinds if kinds[each] == kind]))
        if write is flight and len(left := list(folder.iterdir())) == 1:  # a new name could be another rank's
            left[0].rename(next(iter(kinds)))

    with caplog.at_level(logging.DEBUG, "dumpline.engine.runner"):
        run = dumpline.analyze(job, store=tmp_path / "store", watchpoints="recommended", concurrency=1)
    for failure in [record.exc_info for record in caplog.records if record.exc_info]:
        raise failure[1]
    assert run.verdict.problems
    if write is not flight:
        assert run.passes(rank=0).stages if write is compiler_stages else run.tensors(rank=0).num_rows
    assert run.name in run.report()
