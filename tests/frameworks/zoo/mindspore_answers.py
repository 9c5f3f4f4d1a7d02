"""What the dumps of the programs in `mindspore_jobs.py` must get, and thinner dumps cut from them."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tests.frameworks.zoo.cases import Answer

WAYS = {  # what each lacks
    "full": (),
    "outputs": ("*.input.*",),
    "inputs": ("[!P]*.output.*", "P[!a]*.output.*"),
    "no-graph": ("graphs",),
    "outputs-no-graph": ("*.input.*", "graphs"),
    "inputs-no-graph": ("[!P]*.output.*", "P[!a]*.output.*", "graphs"),
}
HEALTHY = Answer("healthy")


def fault(node, code="", words="", step=2):
    return Answer("fault", "non_finite", 0, step, node, code=code, words=words)


ANSWERS = {
    "F1-log": fault("^Default.*Log-op", "ops.log(", "minimum of -0"),
    "F2-sqrt": fault("^Gradients.*Sqrt", "ops.sqrt(", "forward input has a minimum of 0"),
    "F3-nan": fault("inputs0", words="input.*NaN", step=1),
    "F4-added": fault("^Default.*Softmax-op", "ops.softmax(", "mask"),
    "F5-half": fault("^Default.*Half.Cast-op", "ms.float16", "float16 ends at 65504"),
    "F6-exp": fault("^Default.*Exp-op", "ops.exp(", "maximum of 10"),
    "F10-loop": fault("^Default.*Mul-op", "grown * k", "overflow"),
    "F13-select": fault("^Default.*Div-op", "ops.div(", "divisor holds"),
    "F14-backward": fault("^Gradients.*Sqrt", "ops.sqrt(", "skipped"),
    "F14-forward": fault("^Default.*Log-op", "ops.log(", "skipped"),
    "Q1-added": HEALTHY,
    "Q1-log-softmax": HEALTHY,
    "Q1-logits": HEALTHY,
    "Q2-growing": Answer("healthy", words="skipped"),
    "Q4-select": HEALTHY,
    "Q4-masked-select": HEALTHY,
    "I4-late": fault("weight|bias", words="before the dump", step=4),
}


def answer_for(name, way):
    """With no graph there is no source. With one side only as well, no tensor is tied to another."""
    answer = ANSWERS[name]
    if not answer.kind or "no-graph" not in way:
        return answer
    if way == "no-graph":
        return replace(answer, code="", words="cause may lie before it" if "loop" in name else answer.words)
    return replace(answer, code="", words="", node=answer.node if way == "outputs-no-graph" else "")


def dump(folder, names):
    """Into `FOLDER/WAY/NAME`, for each way."""
    if not names:
        return
    full = Path(folder, "full")
    full.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-P", Path(__file__).with_name("mindspore_jobs.py"), full, *names]
    subprocess.run(command, check=True, cwd=full, stdout=subprocess.DEVNULL)
    for name in names:
        for way, lacks in WAYS.items():
            if lacks:
                ignore = shutil.ignore_patterns(*lacks)
                shutil.copytree(full / name, Path(folder, way, name), ignore=ignore, copy_function=os.link)
