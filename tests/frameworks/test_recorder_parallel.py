"""What the recorder writes of jobs on several ranks: replicas, collectives and pipeline stages."""

import subprocess
import sys

import pytest

from dumpline.graph.model import repeat_name
from tests.frameworks.parallel_jobs import FAULTY, HEALTHY, PROGRAMS, WAYS
from tests.frameworks.recorded import LEVELS, Recording, nodes_of
from tests.frameworks.zoo.jobs import ROOT
from tests.frameworks.zoo.parallel_cases import MICRO_BATCHES, STRUCK

levels = pytest.mark.parametrize("level", LEVELS)
PIPELINES = ["gpipe", "1f1b", "interleaved", "modules", "v-shaped", "sharded-pipeline"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parallel")
    command = [sys.executable, "-m", "tests.frameworks.parallel_jobs", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "Training goes on" not in done.stderr
    return folder


def ranks_of(name):
    return range(PROGRAMS[name][0])


def collectives(nodes):
    return {name: node for name, node in nodes.items() if node.get("kind") == "collective"}


def births(path, rank):
    """The nodes with a non-finite output that no input and no collective accounts for, but for empty buffers."""
    bad, shown = set(), set()
    for row in Recording(path, rank).steps[STRUCK]:
        name = repeat_name(row["node"], row["occurrence"])
        if row["side"] == "output" and row["role"] != "weight" and "state" not in row["details"]:
            shown.add(name)
            bad |= {name} if row["has_nan"] or row["has_pos_inf"] or row["has_neg_inf"] else set()
    found = []
    for name, node in nodes_of(path, STRUCK, rank).items():
        if not bad.isdisjoint(node["reads"]) or "collectives" in node:
            bad |= {name} - shown
        elif name in bad and node.get("kind") != "collective" and node["type"] != "FullLike":
            found.append(name)
    return found


@pytest.mark.parametrize("name", PROGRAMS)
def test_weights_are_bit_equal_to_those_of_an_unrecorded_run(folder, name):
    for rank in ranks_of(name):
        assert len({(folder / f"{name}-{way}.{rank}").read_text() for way in WAYS}) == 1


@pytest.mark.parametrize("name", HEALTHY)
@levels
def test_a_healthy_job_is_recorded_whole_and_finite_with_one_graph(folder, name, level):
    for rank in ranks_of(name):
        found = Recording(folder / f"{name}-{level}", rank)
        assert (list(found.steps), found.problems) == ([0, 1, 2], [])
        assert not [row["node"] for rows in found.steps.values() for row in rows if row["has_nan"]]
        if name != "v-shaped":  # it computes the weights' gradients in the order of a set
            assert nodes_of(folder / f"{name}-{level}", 1, rank) == nodes_of(folder / f"{name}-{level}", 2, rank)


@pytest.mark.parametrize("name", FAULTY)
@levels
def test_nan_that_a_rank_only_received_is_not_born_there(folder, name, level):
    path, struck = folder / f"{name}-{level}", PROGRAMS[name][1].rank
    found = {rank: births(path, rank) for rank in ranks_of(name)}
    cause = "Input/tensor" if name == "nan-batch" else "gate/"
    assert {cause in node or node for node in found.pop(struck)} == {True}
    assert found == {rank: [] for rank in found}
    assert any(row["has_nan"] for row in Recording(path, 0).steps[STRUCK])


@pytest.mark.parametrize(
    ("name", "op_type"),
    [
        *[
            (name, "AllReduce")
            for name in ("forward", "backward", "hook", "in-place", "functional", "overlap", "bucket")
        ],
        ("gather", "AllGather"),
        ("exchange", "AllToAll"),
        ("batch", "Broadcast"),
        ("hand-made", "Receive"),
    ],
)
@levels
def test_a_collective_is_a_node_that_shows_what_arrived_and_has_readers(folder, level, name, op_type):
    path = folder / f"nan-{name}-{level}"
    nodes = nodes_of(path, STRUCK)
    found = next(name for name, node in collectives(nodes).items() if node["type"] == op_type)
    rows = [row for row in Recording(path).steps[STRUCK] if row["node"] == found]
    assert nodes[found]["group"] == "2x1"
    assert bool(nodes[found]["reads"]) == (op_type not in ("Broadcast", "Receive"))
    assert not any(row["has_nan"] for row in rows if row["side"] == "input")
    assert any(row["has_nan"] for row in rows if row["side"] == "output")
    assert any(found in node["reads"] for node in nodes.values())


@pytest.mark.parametrize(
    ("name", "weight", "replicas", "mesh", "placements"),
    [
        ("ddp", "head.weight", "2x1", None, None),
        ("ddp", "stem.bias", "2x1", None, None),
        ("ddp", "head.bias", None, None, None),
        ("bypassed", "head.weight", "2x1", None, None),
        ("no-shard", "head.weight", "2x1", None, None),
        ("hybrid-fsdp1", "head.weight", "2x2", None, None),
        ("tensor", "head.weight", None, None, None),
        ("tensor", "block.up.weight", None, [["0", 2]], ["S(0)"]),
        ("tensor", "block.down.bias", "2x1", [["0", 2]], ["R"]),
        ("sequence", "block.norm.weight", "2x1", [["0", 2]], ["R"]),
        ("fsdp2-tensor", "block.norm.weight", "2x1", [["data", 2], ["model", 2]], ["S(0)", "R"]),
        ("fsdp2-tensor", "block.down.weight", None, [["data", 2], ["model", 2]], ["S(0)", "S(1)"]),
        ("hsdp", "head.weight", "2x2", [["replicate", 2], ["shard", 2]], ["R", "S(0)"]),
        ("1f1b", "head.weight", None, None, None),
    ],
)
@levels
def test_a_weight_says_how_the_job_spreads_it(folder, level, name, weight, replicas, mesh, placements):
    for rank in ranks_of(name):
        node = nodes_of(folder / f"{name}-{level}", 0, rank)[weight]
        assert [node.get(key) for key in ("replicas", "mesh", "placements")] == [replicas, mesh, placements]


@pytest.mark.parametrize("name", ["ddp", "sequence", "fsdp2-tensor", "hsdp"])
@levels
def test_ranks_that_do_the_same_work_have_the_same_graph(folder, level, name):
    first, *others = (nodes_of(folder / f"{name}-{level}", 1, rank) for rank in ranks_of(name))
    assert all(other == first for other in others)


@pytest.mark.parametrize("name", ["ddp", "bypassed"])
@levels
def test_the_wrapper_of_an_inner_module_is_found(folder, level, name):
    rows = [row for row in Recording(folder / f"{name}-{level}").steps[0] if row["op_type"] == "Gradient"]
    flags = {row["details"]["weight"]: row["details"]["synchronised"] for row in rows}
    assert flags.pop("head.bias") is False
    assert set(flags.values()) == {name == "ddp"}


@pytest.mark.parametrize(
    ("name", "node", "group"),
    [
        ("ddp", "head.weight/AllReduce-op0", "2x1"),
        ("no-shard", "head.weight/AllReduce-op0", "2x1"),
        ("hsdp", "head.weight/ReduceScatter-op0", "4x1"),
        ("fsdp2-tensor", "head.weight/ReduceScatter-op0", "2x2"),
        ("sharded-pipeline", "stage0.head.weight/ReduceScatter-op0@3", "2x1"),
    ],
)
@levels
def test_a_wrappers_reduction_has_its_group(folder, level, name, node, group):
    assert collectives(nodes_of(folder / f"{name}-{level}"))[f"Gradients/{node}"]["group"] == group


@levels
def test_the_rarer_collectives_have_nodes_and_objects_have_none(folder, level):
    path = folder / f"assorted-{level}"
    for rank in range(2):
        types = [node["type"] for node in collectives(nodes_of(path, 1, rank)).values()]
        assert types[:6] == ["Scatter", "Send", "Receive", "Reduce", "Gather", "AllReduce"]
    assert len({Recording(path, rank).row(1, "Gradients/head.bias/Gradient-op0")["l2"] for rank in range(2)}) == 1


@levels
def test_a_compiled_call_lists_its_collectives_and_compiled_ddp_is_seen_to_reduce(folder, level):
    nodes = nodes_of(folder / f"compiled-tensor-{level}", 1)
    assert nodes["Net/Net-op0"]["collectives"] == ["AllReduce"]
    backward = nodes["Gradients/Net/NetBackward-op0"]
    assert "AllReduce" in [*backward.get("collectives", ()), *(nodes[read]["type"] for read in backward["reads"])]
    rows = Recording(folder / f"compiled-ddp-{level}").steps[1]
    assert {row["details"]["synchronised"] for row in rows if row["op_type"] == "Gradient"} == {True}


@levels
def test_an_update_says_which_collectives_its_optimizer_ran(folder, level):
    assert nodes_of(folder / f"zero-{level}")["Optimizer/head.weight/ZeroRedundancyOptimizer-op0"]["collectives"] == [
        "Broadcast"
    ]
    nodes = nodes_of(folder / f"sequence-{level}")
    reads = nodes["Optimizer/block.norm.weight/AdamW-op0"]["reads"]
    assert "Optimizer/block.norm.weight/AllReduce-op0" in collectives(nodes).keys() & reads


@pytest.mark.parametrize("name", PIPELINES)
@levels
def test_each_micro_batch_of_a_pipeline_has_the_same_nodes_and_shape_inference_has_none(folder, level, name):
    for rank in ranks_of(name):
        path = folder / f"{name}-{level}"
        nodes = nodes_of(path, 0, rank)
        assert nodes.keys() == nodes_of(path, 1, rank).keys()
        passes = {name: node for name, node in nodes.items() if "forward" in node or "stage" in node or "loss" in node}
        first = [name for name in passes if "@" not in name]
        assert passes.keys() == {repeat_name(name, number) for name in first for number in range(MICRO_BATCHES)}
        for reader, node in passes.items():
            # All micro-batches share the views of a weight.
            reads = [read for read in node["reads"] if nodes[read]["type"] not in ("Parameter", "T")]
            numbers = {read.partition("@")[2] for read in reads}
            assert numbers <= {reader.partition("@")[2]}, reader


@pytest.mark.parametrize(("name", "parts"), [("interleaved", ("stage1", "stage3")), ("modules", ("part0", "part1"))])
@levels
def test_stages_on_one_rank_receive_and_send_under_their_own_names(folder, level, name, parts):
    nodes = nodes_of(folder / f"{name}-{level}", 0, 1)
    found = {name: (node["stage"], node["peer"]) for name, node in collectives(nodes).items() if "@" not in name}
    middle, last = parts
    assert found == {
        **{f"{start}{middle}/{kind}-op0": (1, -1) for start in ("", "Gradients/") for kind in ("Receive", "Send")},
        f"{last}/Receive-op0": (3, -1),
        f"Gradients/{last}/Send-op0": (3, -1),
    }
    own = f"{middle}/{'Net' if level == 'module' else 'tanh'}-op0@2"
    assert (nodes[own]["stage"], nodes[f"{middle}/Send-op0@2"]["reads"]) == (1, [own])
    sources = {name.partition("@")[0] for name, node in nodes.items() if node["type"] in ("Parameter", "Seed")}
    made_up = {name for name in sources if name.startswith(("Input/", "Gradients/"))}
    of_loss = {
        "module": {"Input/target", "Gradients/loop/LossSeed-op0"},
        "operator": {"Input/tensor", "Gradients/tensor"},
    }
    assert made_up == of_loss[level]


@levels
def test_a_schedule_that_runs_twice_in_a_step_carries_on_counting(folder, level):
    rows = Recording(folder / f"twice-{level}", 1).steps[1]
    assert [row["occurrence"] for row in rows if row["details"].get("loss")] == list(range(2 * MICRO_BATCHES))


@levels
def test_what_one_stage_sends_in_a_micro_batch_is_what_the_next_receives_in_it(folder, level):
    ranks = [Recording(folder / f"1f1b-{level}", rank) for rank in range(2)]
    for number in range(MICRO_BATCHES):
        for start, sender, receiver in ("", *ranks), ("Gradients/", *reversed(ranks)):
            sent = sender.row(1, f"{start}Net/Send-op0", "input", occurrence=number)
            assert sent["l2"] == receiver.row(1, f"{start}Net/Receive-op0", occurrence=number)["l2"] > 0
