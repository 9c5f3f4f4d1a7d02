"""Pickles and copies of a model that are made while it is recorded."""

import base64
import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn

import dumpline
from dumpline.capture.pytorch.hooks import Hook
from tests.frameworks.recorded import LEVELS, Recording

WITH_HOOKS = base64.b64decode(
    "gAJjdG9yY2gubm4ubW9kdWxlcy5jb250YWluZXIKU2VxdWVudGlhbApxACmBcQF9cQIoWAgAAAB0cmFpbmluZ3EDiFgLAAAAX3BhcmFtZXRlcn"
    "NxBH1xBVgIAAAAX2J1ZmZlcnNxBn1xB1gbAAAAX25vbl9wZXJzaXN0ZW50X2J1ZmZlcnNfc2V0cQhjX19idWlsdGluX18Kc2V0CnEJXXEKhXEL"
    "UnEMWBMAAABfYmFja3dhcmRfcHJlX2hvb2tzcQ1jY29sbGVjdGlvbnMKT3JkZXJlZERpY3QKcQ4pUnEPWA8AAABfYmFja3dhcmRfaG9va3NxEG"
    "gOKVJxEVgWAAAAX2lzX2Z1bGxfYmFja3dhcmRfaG9va3ESTlgOAAAAX2ZvcndhcmRfaG9va3NxE2gOKVJxFEsBY2R1bXBsaW5lLmNhcHR1cmUu"
    "cHl0b3JjaC5ob29rcwpIb29rCnEVKVJxFnNYGgAAAF9mb3J3YXJkX2hvb2tzX3dpdGhfa3dhcmdzcRdoDilScRhLAYhzWBwAAABfZm9yd2FyZF"
    "9ob29rc19hbHdheXNfY2FsbGVkcRloDilScRpLAYhzWBIAAABfZm9yd2FyZF9wcmVfaG9va3NxG2gOKVJxHEsAaBUpUnEdc1geAAAAX2Zvcndh"
    "cmRfcHJlX2hvb2tzX3dpdGhfa3dhcmdzcR5oDilScR9LAIhzWBEAAABfc3RhdGVfZGljdF9ob29rc3EgaA4pUnEhWBUAAABfc3RhdGVfZGljdF"
    "9wcmVfaG9va3NxImgOKVJxI1gaAAAAX2xvYWRfc3RhdGVfZGljdF9wcmVfaG9va3NxJGgOKVJxJVgbAAAAX2xvYWRfc3RhdGVfZGljdF9wb3N0"
    "X2hvb2tzcSZoDilScSdYCAAAAF9tb2R1bGVzcSh9cSlYAQAAADBxKmN0b3JjaC5ubi5tb2R1bGVzLmFjdGl2YXRpb24KUmVMVQpxKymBcSx9cS"
    "0oaAOIaAR9cS5oBn1xL2gIaAldcTCFcTFScTJoDWgOKVJxM2gQaA4pUnE0aBJOaBNoDilScTVLA2gVKVJxNnNoF2gOKVJxN0sDiHNoGWgOKVJx"
    "OEsDiHNoG2gOKVJxOUsCaBUpUnE6c2geaA4pUnE7SwKIc2ggaA4pUnE8aCJoDilScT1oJGgOKVJxPmgmaA4pUnE/aCh9cUBYBwAAAGlucGxhY2"
    "VxQYl1YnN1Yi4="
)
"""`Sequential(ReLU())`, as a recorder whose hooks went into pickles left it."""

LOADER = """
import pickle, sys, torch
sys.modules["dumpline"] = None  # any import of it now fails
folder = sys.argv[1]
models = [pickle.load(open(f"{folder}/{name}", "rb")) for name in ("pickled", "copied", "bare")]
models.append(torch.load(f"{folder}/saved", weights_only=False))
for model in models:
    print(model(torch.ones(2, 4))[0].sum().item())
"""


def hooks_in(model):
    tables = (table for module in model.modules() for name, table in vars(module).items() if "_forward_" in name)
    return sum(map(len, tables))


def double(module, args, output):
    return 2 * output


def test_a_pickle_that_names_the_hook_class_still_loads_and_runs():
    assert b"dumpline.capture.pytorch.hooks\nHook" in WITH_HOOKS
    assert pickle.loads(WITH_HOOKS)(torch.tensor([-1.0, 2.0])).tolist() == [0.0, 2.0]


@pytest.mark.parametrize("level", LEVELS)
def test_new_pickles_and_copies_run_without_dumpline(tmp_path, level):
    model = nn.Sequential(nn.Linear(4, 4), nn.GRU(4, 2))
    with dumpline.Recorder(model, path=tmp_path / "job", level=level):
        result = model(torch.ones(2, 4))[0].sum()
        result.backward()
        (tmp_path / "pickled").write_bytes(pickle.dumps(model))
        torch.save(model, tmp_path / "saved")
        twin = copy.deepcopy(model)
    assert hooks_in(twin) == hooks_in(pickle.loads((tmp_path / "pickled").read_bytes())) == 0
    (tmp_path / "copied").write_bytes(pickle.dumps(twin))
    twin.register_forward_pre_hook(Hook(), with_kwargs=True)
    (tmp_path / "bare").write_bytes(pickle.dumps(twin))
    done = subprocess.run([sys.executable, "-c", LOADER, tmp_path], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert list(map(float, done.stdout.split())) == pytest.approx([result.item()] * 4)
    assert "1.weight_hh_l0" in Recording(tmp_path / "job").nodes()


def test_the_jobs_own_hooks_are_copied_and_can_still_be_removed(tmp_path):
    model = nn.Sequential(nn.ReLU())
    handle = model.register_forward_hook(double)
    with dumpline.Recorder(model, path=tmp_path / "job"):
        twin = copy.deepcopy(model)
        handle.remove()
        assert (model(torch.ones(1)).item(), twin(torch.ones(1)).item(), hooks_in(twin)) == (1.0, 2.0, 1)
    assert vars(model._forward_hooks) == {}
