"""Running the command line as users do."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "examples/sensors"
CULPRIT = "Default/network-WithLossCell/_backbone-Classifier/scale-Standardize/RealDiv-op0"


def command(*arguments):
    return [sys.executable, "-m", "dumpline", *map(str, arguments)]


def dumpline(*arguments, status=0, **options):
    done = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def strict_json(text):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)
