"""A plain dump of three ranks in which each kind of watchpoint has one thing to find."""

import json

import numpy as np

STEPS = (0, 1, 2, 3, 5, 6, 7)
WATCHPOINTS = [
    {"name": "large", "condition": "tensor_too_large", "max_gt": 50, "select": {"glob": "hidden"}},
    {"name": "jump", "condition": "weight_change_too_large", "abs_mean_update_ratio_gt": 0.5, "severity": "warning"},
    {"name": "still", "condition": "weight_not_changed", "severity": "note"},
    {"name": "spike", "condition": "spike", "warm_up": 2, "select": {"glob": "hidden"}, "severity": "warning"},
    {"name": "odd", "condition": "rank_outlier", "select": {"glob": "hidden"}, "severity": "warning"},
    {"name": "tiny", "condition": "cast_underflow", "percentage_gt": 20, "severity": "note"},
]
PLACES = {
    "large": [(6, 1, "hidden")],
    "jump": [(5, rank, "fc.weight") for rank in range(3)],
    "still": [(step, rank, "fc.bias") for step in STEPS[1:] for rank in range(3)],
    "spike": [(6, 1, "hidden")],
    "odd": [(6, 1, "hidden")],
    "tiny": [(2, 2, "fc.grad")],
}


def tensors(rank, step):
    gradient = np.float32([1, 1e-9, 1e-9, 1] if (rank, step) == (2, 2) else [1, 2, 3, 4])
    hidden = np.float32([1, 2, 3, 4 + rank]) * (100 if (rank, step) == (1, 6) else 1)
    # The signs flip at step 5, which leaves every statistic as it was.
    weight = np.float32([1, -1, 2, -2]) * (1 + step / 100) * (-1 if step >= 5 else 1)
    return {"fc.bias": np.ones(2, np.float32), "fc.grad": gradient, "fc.weight": np.float32(weight), "hidden": hidden}


def write_job(root, container=None):
    for rank in range(3):
        for step in STEPS:
            folder = root / f"rank_{rank}" / ("" if container else f"step_{step}")
            folder.mkdir(parents=True, exist_ok=True)
            if container:
                container(tensors(rank, step), folder / f"step_{step}")
            for name, values in {} if container else tensors(rank, step).items():
                np.save(folder / f"{name}.npy", values)
    return root


def write_watchpoints(path, watchpoints=WATCHPOINTS):
    path.write_text(json.dumps({"watchpoints": watchpoints}))
    return path


def places(hits):
    found = {}
    for row in hits.to_pylist():
        found.setdefault(row["watchpoint"], []).append((row["step"], row["rank"], row["node"]))
    return found


def result(run):
    return run.verdict, run.hits().to_pylist(), run.hits(unchecked=True).to_pylist(), run.watchpoints()
