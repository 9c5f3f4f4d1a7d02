"""Tensors in device layout, in binary files and in `.npy` files."""

import numpy as np
import pytest

import dumpline
from dumpline.formats.ascend import layouts
from tests.ascend.writer import FORMATS, on_device, tensor
from tests.formats.dumps import assert_describes, causes, rows_of
from tests.graph import sketch

RANDOM = np.random.default_rng(3)
CONV = "Default/net/conv-Conv2d/Conv2D-op0"
SHAPES = {
    "NC1HWC0": [(2, 3, 4, 5), (1, 16, 1, 1), (3, 35, 2, 1)],
    "FRACTAL_Z": [(6, 3, 3, 2), (32, 16, 1, 1), (33, 19, 2, 3)],
    "FRACTAL_NZ": [(5, 7), (32, 16), (2, 3, 17, 35), (1, 40)],
}
CASES = [(layout, shape) for layout, shapes in SHAPES.items() for shape in shapes]


def normal(*shape, dtype=np.float16):
    return RANDOM.normal(size=shape).astype(dtype)


def assert_holds(run, name, values, step=0):
    """By its statistics, and element by element."""
    value = run.value(name, step=step)
    [row] = [
        row
        for row in rows_of(run, step=step)
        if (row["node"], row["side"], row["slot"]) == (value.node, value.side, value.slot)
    ]
    assert_describes(row, values)
    assert row["fingerprint"] == dumpline.stats(values).fingerprint
    np.testing.assert_array_equal(value.read(), values, strict=True)


def graph_with(rank, *shapes, group=1, name=CONV):
    """A convolution of the parameters `p0`, `p1` and so on. The last shape is its output's."""
    proto = sketch.sketch((name, *(f"p{number}" for number in range(len(shapes) - 1))))
    for number, shape in enumerate(shapes[:-1]):
        proto.parameters.add(name=f"p{number}", type=sketch.tensor(*shape))
    del proto.node[0].output_type.tensor_type.shape.dim[:]
    proto.node[0].output_type.MergeFrom(type(proto.node[0].output_type)(**sketch.tensor(*shapes[-1])))
    proto.node[0].attribute.add(name="group", value={"dtype": 5, "int_val": group})
    rank.graph(proto=proto)


@pytest.mark.parametrize(("dtype", "block"), [("float16", 16), ("float32", 8), ("int8", 32), ("complex128", 16)])
def test_a_binary_files_tensors_are_measured_in_host_layout_without_their_padding(device, analyze, dtype, block):
    arrays = [(normal(*shape) * 9).astype(dtype) for _, shape in CASES]
    tensors = [tensor(values, layout, block) for values, (layout, _) in zip(arrays, CASES, strict=True)]
    device.operator(CONV, tensors, tensors[::-1])
    run = analyze()
    assert run.verdict.status == "healthy"
    for slot, values in enumerate(arrays):
        assert_holds(run, f"Conv2D-op0:input:{slot}", values)
        assert_holds(run, f"Conv2D-op0:{len(arrays) - 1 - slot}", values)


def test_npy_files_and_binaries_with_no_original_shape_take_the_graphs(rank, device, analyze):
    arrays = [normal(*shape) for _, shape in CASES]
    graph_with(rank, *(each.shape for each in arrays), arrays[0].shape)
    for slot, (values, (layout, _)) in enumerate(zip(arrays, CASES, strict=True)):
        device.npy(CONV, values, layout, "input", slot, tag="FracZ.float16" if slot == 3 else None)
    device.npy(CONV, arrays[0], "NC1HWC0")
    device.npy("p4", arrays[4], "FRACTAL_Z")
    device.folder = rank.enter(1).folder
    bare = [tensor(values, layout, original_shape=None) for values, (layout, _) in zip(arrays, CASES, strict=True)]
    device.operator(CONV, bare, bare[:1])
    run = analyze()
    assert rows_of(run, step=0)[0]["node"] == CONV
    for step in (0, 1):
        for slot, values in enumerate(arrays):
            assert_holds(run, f"{CONV}:input:{slot}", values, step)
        assert_holds(run, CONV, arrays[0], step)
    assert_holds(run, "p4", arrays[4])


def test_a_long_name_keeps_its_format_in_the_mapping(rank, device, analyze):
    name, values = f"Default/{'block-Block/' * 22}MatMul-op0", normal(5, 7)
    graph_with(rank, (5, 7), name=name)
    assert device.npy(name, values, "FRACTAL_NZ").stem.isdecimal()
    assert_holds(analyze(), name, values)


def test_shapes_that_were_padded_to_four_dimensions_or_had_another_order(device, analyze):
    bias, features, sequence, row = normal(20), normal(4, 20), normal(20, 3, 5), normal(20)
    image, square, kernel = normal(2, 4, 5, 3), normal(2, 3, 3, 3), normal(3, 2, 20, 5)

    def held(values, nchw, layout="NC1HWC0", **more):
        return tensor(nchw, layout, original_shape={"dim": values.shape}, **more)

    outputs = [
        held(bias, bias.reshape(1, 20, 1, 1)),
        held(features, features.reshape(4, 20, 1, 1)),
        held(sequence, sequence.reshape(1, 20, 3, 5)),
        held(row, row.reshape(1, 20), "FRACTAL_NZ"),
        held(image, image.transpose(0, 3, 1, 2)),
        held(square, square.transpose(0, 3, 1, 2), original_op={"format": FORMATS["NHWC"]}),
        held(kernel, kernel.transpose(3, 2, 0, 1), "FRACTAL_Z"),
        tensor(bias, format=FORMATS["FRACTAL_NZ"]),
        tensor(image, "NHWC"),
    ]
    device.operator(CONV, [], outputs)
    run = analyze()
    for slot, values in enumerate([bias, features, sequence, row, image, square, kernel, bias, image]):
        assert_holds(run, f"Conv2D-op0:{slot}", values)


def test_a_large_tensor_is_sliced_searched_and_checked_in_host_positions(device, root, tmp_path):
    values, plain = normal(3, 70, 250), normal(600_000, dtype=np.float32)
    values[2, 69, 249] = np.inf
    finite = normal(600, 900)
    outputs = [tensor(values, "FRACTAL_NZ"), tensor(finite, "FRACTAL_NZ")]
    device.operator("Default/BatchMatMul-op0", [tensor(plain)], outputs)
    bounds = "range_start_inclusive: 1, range_end_inclusive: 2, range_percentage_gt: 1"
    (tmp_path / "w.yaml").write_text(f"watchpoints: [{{condition: tensor_range, {bounds}}}]")
    run = dumpline.analyze(root, store=tmp_path / "store", concurrency=1, watchpoints=tmp_path / "w.yaml")
    assert_holds(run, "BatchMatMul-op0", values)
    assert_holds(run, "BatchMatMul-op0:input:0", plain)
    value = run.value("BatchMatMul-op0", step=0)
    np.testing.assert_array_equal(value.read("[1, 15:18, ::-50]"), values[1, 15:18, ::-50])
    assert value.non_finite().first[0].position == (2, 69, 249)
    [hit] = run.hits().to_pylist()
    assert hit["actual"] == pytest.approx(100 * np.mean((finite >= 1) & (finite <= 2)))


def test_what_cannot_be_converted_is_refused_by_name_and_the_rest_is_read(device, analyze, monkeypatch):
    monkeypatch.setattr(layouts, "MAX_CONVERTED_BYTES", 10_000)
    good = normal(2, 3, 4, 5)
    refused = {
        "output 0 has the device layout NDC1HWC0, which Dumpline cannot convert": tensor(good, "NDC1HWC0"),
        "output 1 has the device layout number 77": tensor(good, format=77),
        "output 2 has the unknown type code 77": tensor(good, data_type=77),
        "output 3 has the type string": tensor(good, data_type=13),
        "output 4 has the device layout NC1HWC0, and neither": tensor(good, "NC1HWC0", original_shape=None),
        "[2, 1, 4, 5, 16], which is not [2, 30, 4, 5]": tensor(good, "NC1HWC0", original_shape={"dim": (2, 30, 4, 5)}),
        "output 6 has the device layout FRACTAL_Z in 2 groups": tensor(good, "FRACTAL_Z", sub_format=2),
        "output 7 has 240 bytes, too few for float32[2, 3, 4, 5]": tensor(good, data_type=1),
        "output 8 has an impossible shape": tensor(good, shape={"dim": [2**64 - 1]}),
        "the limit is 10,000": tensor(normal(90, 90), "FRACTAL_NZ"),
    }
    path = device.operator(CONV, [], [*refused.values(), tensor(good, "NC1HWC0")])
    unshaped = device.npy("Default/Relu-op0", good, "NC1HWC0")
    unknown = device.npy("Default/Relu-op1", good, "FRACTAL_ZN_LSTM")
    run = analyze()
    assert (run.verdict.status, run.verdict.tensors) == ("incomplete", 1)
    for words in refused:
        assert words in causes(run)[str(path)]
    assert "neither the file nor a graph" in causes(run)[str(unshaped)]
    assert "FRACTAL_ZN_LSTM" in causes(run)[str(unknown)]
    assert_holds(run, f"Conv2D-op0:{len(refused)}", good)


def test_a_grouped_convolutions_weight_is_refused_though_its_shape_would_fit(rank, device, analyze):
    weight = normal(8, 4, 3, 3)
    graph_with(rank, weight.shape, (1,), group=2)
    paths = device.npy(CONV, weight, "FRACTAL_Z", "input"), device.npy("p0", weight, "FRACTAL_Z")
    assert on_device(weight, "FRACTAL_Z").shape == (9, 1, 16, 16)
    found = causes(analyze())
    assert all("in 2 groups" in found[str(path)] for path in paths)
