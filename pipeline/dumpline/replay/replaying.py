"""Replay a finding's call, from its kept inputs to the answer and the script."""

import tempfile
from pathlib import Path

from dumpline.model.phrases import type_of
from dumpline.model.verdict import Finding
from dumpline.replay.answer import Replay, caveats_of, conclude
from dumpline.replay.files import ScriptFiles, write_files
from dumpline.replay.lookup import kept_call
from dumpline.replay.process import TENSORS, input_file, require_pytorch, run_apart
from dumpline.replay.script import call_text, script_of
from dumpline.results.snapshot import Snapshot


def replay_finding(snapshot: Snapshot, finding: Finding, files: ScriptFiles | None) -> Replay:
    """Raises CannotReplay and ValuesUnavailable."""
    kept = kept_call(snapshot, finding)
    require_pytorch()
    with tempfile.TemporaryDirectory(prefix="dumpline-replay-") as scratch:
        folder = Path(scratch)
        for number, value in kept.inputs.items():
            input_file(folder, number).write_bytes(value.read().tobytes())
        runs = run_apart(folder, kept.document, kept.slot, save=files is not None)
        if files:
            write_files(files, script_of(kept.call, runs, finding, files.tensors.name), folder / TENSORS)
    repeats, precision, summary = conclude(runs, kept.recorded)
    return Replay(
        run=snapshot.manifest.name,
        rank=finding.rank,
        step=finding.step,
        node=finding.node,
        source=finding.source,
        call=call_text(kept.call),
        inputs=[type_of(tensor.dtype, tensor.shape) for tensor in kept.call.tensors],
        recorded=kept.recorded,
        own=runs.own,
        float64=runs.float64,
        random=runs.random,
        repeats=repeats,
        precision=precision,
        summary=summary,
        caveats=caveats_of(runs, kept.recorded, kept.call.device),
        files=[str(file) for file in files or ()],
    )
