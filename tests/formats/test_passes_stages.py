"""The order and grouping of saved files, from their names."""

import random

from dumpline.formats.passes.stages import arrange, why_skipped


def stages(*names):
    paths = [f"/ir/{name}" for name in names]
    random.Random(0).shuffle(paths)
    return [(stage.name, *stage.files) for stage in arrange(paths)]


def test_files_are_grouped_by_stage_in_the_order_of_their_sequence_numbers():
    assert stages(
        "09_optimize_0078.ir",
        "opt_a.r1.a_1.inline_0040.ir",
        "09_optimize_0079.dat",
        "09_optimize_0080.dot",
        "verbose_ir_files/hwopt_pm_3_insert_cast_9999.ir",
        "10_execute_10001.ir",
        "trace_code_graph_0090",
        "func_grad.ir",
    ) == [
        ("opt_a.r1.a_1.inline", "ir"),
        ("09_optimize", "ir", "dat", "dot"),
        ("trace_code_graph", "ir"),
        ("hwopt_pm_3_insert_cast", "ir"),
        ("10_execute", "ir"),
        ("func_grad", "ir"),
    ]


def test_a_stage_that_recurs_keeps_its_sequence_number():
    assert stages("cse_0001.ir", "cse_0002.dot", "cse_0003.ir", "cse_0004.dot") == [
        ("cse_0001", "ir", "dot"),
        ("cse_0003", "ir", "dot"),
    ]


def test_a_pb_is_placed_beside_the_stage_that_writes_it():
    order = [
        "13_optimize_0010.ir",
        "ms_output_optimize.pb",
        "14_validate_0012.ir",
        "hwopt_common_after_graph_1_0020.ir",
        "ms_output_before_opt_1.pb",
        "hwopt_common_final_graph_1_0021.ir",
        "ms_output_after_opt_1.pb",
        "graph_build_1_0022.ir",
        "ms_output_vm_build_1.pb",
        "graph_build_11_0030.ir",
        "ms_output_vm_build_7.pb",
    ]
    assert [path for stage in arrange(sorted(order)) for path in stage.files.values()] == order


def test_exports_actor_sets_and_strays_are_no_stages():
    assert stages("net.mindir", "actor_set/0_actor_set_kernel_graph_0.ir", "._00_parse_0000.ir", "notes.dot") == []
    assert "MindIR" in why_skipped("/ir/net.mindir")
