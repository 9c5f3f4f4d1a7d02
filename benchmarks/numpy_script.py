"""The baseline: the script that people write. It loads each file, masks it, and makes one call per statistic."""

import sys
from pathlib import Path

import numpy as np

rows = []
for path in sorted(Path(sys.argv[1]).rglob("*.npy")):
    values = np.load(path)
    finite = values[np.isfinite(values)]
    counts = [np.isnan(values), np.isposinf(values), np.isneginf(values), finite == 0, finite < 0]
    moments = [finite.min(), finite.max(), finite.mean(), np.abs(finite).mean(), finite.std(), np.linalg.norm(finite)]
    rows.append((path.name, values.size, *(each.sum() for each in counts), *moments))
print(len(rows))
