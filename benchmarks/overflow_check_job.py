"""`python -P overflow_check_job.py FILE`: msprobe's overflow check on each step folder of a JSON list.

It replaces the list by what was blamed in each folder, as ranks and names, or by null where the check failed.
"""

import json
import sys
import tempfile
from pathlib import Path

from msprobe.overflow_check.analyzer import OverFlowCheck


def blamed(step: str) -> list[tuple[int, str]] | None:
    with tempfile.TemporaryDirectory() as folder:
        try:
            OverFlowCheck(step, folder).analyze()
        except Exception:
            return None
        found = (item for file in Path(folder).iterdir() for item in json.loads(file.read_text()).items())
        return [(int(rank.removeprefix("rank_")), each["op_name"]) for rank, nodes in found for each in nodes]


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(json.dumps({step: blamed(step) for step in json.loads(file.read_text())}))
