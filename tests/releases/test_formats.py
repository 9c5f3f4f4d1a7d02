"""What each release stored, and a program written against it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("format_*")), ids=lambda path: path.name)
def test_a_released_program_runs_on_what_its_release_stored(release, tmp_path):
    for archive in release.glob("*.tar.xz"):
        shutil.unpack_archive(archive, tmp_path, filter="data")
    shutil.copy(release / "watchpoints.json", tmp_path)
    done = subprocess.run([sys.executable, release / "program.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "passed\n", done.stderr
