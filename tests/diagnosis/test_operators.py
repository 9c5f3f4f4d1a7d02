import pytest

from dumpline.diagnosis.operators import COLLECTIVE, DROPS, SOFTMAX, UPDATES, plain_name
from dumpline.graph.dataflow import operator_role


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("div", "RealDiv Tensor.__truediv__ Torch.div aten.div.Tensor aten::div_ Primitive.div.RealDiv"),
        ("sqrt", "Sqrt Torch.sqrt Tensor.sqrt_ aten.sqrt.default Mint.sqrt aten._foreach_sqrt.default"),
        ("softmax", "Softmax SoftmaxV2 Functional.softmax Module.Softmax aten._softmax.default"),
        ("softmaxgrad", "SoftmaxGrad Functional.softmax.backward aten._softmax_backward_data SoftmaxBackward0"),
        ("cast", "Cast Tensor.half aten._to_copy.default"),
        ("allreduce", "AllReduce Distributed.all_reduce c10d.allreduce_.default"),
    ],
)
def test_each_framework_s_spelling_has_one_plain_name(name, spellings):
    assert {plain_name(each) for each in spellings.split()} == {name}


@pytest.mark.parametrize(
    ("family", "inside", "outside"),
    [
        (DROPS, "Select Torch.where Tensor.masked_fill_ aten.nan_to_num", "aten.select.int Tensor.select"),
        (COLLECTIVE, "Broadcast Distributed.irecv c10d._allgather_base_", "BroadcastTo Torch.broadcast_to"),
        (UPDATES, "ApplyMomentum aten._fused_adamw_ Lamb", "Module.Lambda ApplyRotaryPosEmb"),
        (SOFTMAX, "aten._scaled_dot_product_flash_attention Functional.cross_entropy", "Functional.softplus"),
    ],
)
def test_a_family_holds_its_members_and_not_their_look_alikes(family, inside, outside):
    assert [each for each in f"{inside} {outside}".split() if family.match(each)] == inside.split()


def test_an_optimizer_s_operator_is_known_by_its_name_in_a_graph_or_in_a_file():
    updates = ["Default/ApplyMomentum-op0", "Default_ApplyMomentum-op0", "Default_FusedSparseAdam-op1"]
    others = ["Default/ApplyRotaryPosEmb-op0", "Default_Lambda-op0", "Default_Adam-Net_MatMul-op0"]
    assert [operator_role(each) for each in updates + others] == ["optimizer"] * 3 + ["activation"] * 3
