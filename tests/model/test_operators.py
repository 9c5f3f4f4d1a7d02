import pytest

from dumpline.formats.msprobe.facts import facts_of
from dumpline.graph.dataflow import operator_role
from dumpline.model.operators import mindspore_operator, torch_operator
from dumpline.model.tensors import Identity


def operator(spelling):
    """`ms:` is a MindSpore kernel, `aten:` an ATen operator, and anything else an msprobe record's type."""
    framework, _, name = spelling.rpartition(":")
    if framework:
        return (mindspore_operator if framework == "ms" else torch_operator)(name)
    return facts_of([Identity("", name, name, name, "output", 0, 0, "activation")], {})[0].operator


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("div", "ms:RealDiv Tensor.__truediv__ Torch.div aten:div_ Primitive.div.RealDiv"),
        ("sqrt", "ms:Sqrt Torch.sqrt Tensor.sqrt_ Mint.sqrt aten:_foreach_sqrt"),
        ("softmax", "ms:Softmax ms:SoftmaxV2 Functional.softmax Module.Softmax aten:_softmax"),
        ("softmaxgrad", "ms:SoftmaxGrad Functional.softmax.backward aten:_softmax_backward_data ms:SoftmaxBackward"),
        ("cast", "ms:Cast Tensor.half aten:_to_copy"),
        ("allreduce", "ms:AllReduce Distributed.all_reduce aten:allreduce_"),
    ],
)
def test_each_framework_s_spelling_has_one_name(name, spellings):
    assert {operator(spelling).name for spelling in spellings.split()} == {name}


@pytest.mark.parametrize(
    ("trait", "inside", "outside"),
    [
        ("drops", "ms:Select Torch.where Tensor.masked_fill_ aten:nan_to_num", "aten:Select Tensor.select"),
        ("collective", "ms:Broadcast Distributed.irecv", "ms:BroadcastTo Torch.broadcast_to Module.Broadcast"),
        ("updates", "ms:ApplyMomentum ms:ApplyAdagrad aten:_fused_adamw_ ms:Lamb", "Module.Adam ms:ApplyRotaryPosEmb"),
        ("softmax", "aten:_scaled_dot_product_flash_attention Functional.cross_entropy", "Module.SelfAttention"),
        ("fills", "aten:tril ms:FillV2", "aten:upsample_trilinear3d aten:index_select"),
        ("oversized", "ms:Unique", "Module.UniqueTokenMixer"),
    ],
)
def test_a_trait_belongs_to_exact_names_and_not_to_their_look_alikes(trait, inside, outside):
    assert [name for name in f"{inside} {outside}".split() if trait in operator(name).traits] == inside.split()


def test_an_optimizer_s_operator_is_known_by_its_name_in_a_graph_or_in_a_file():
    updates = ["Default/ApplyMomentum-op0", "Default_ApplyMomentum-op0", "Default_FusedSparseAdam-op1"]
    others = ["Default/ApplyRotaryPosEmb-op0", "Default_Lambda-op0", "Default_Adam-Net_MatMul-op0"]
    assert [operator_role(each) for each in updates + others] == ["optimizer"] * 3 + ["activation"] * 3
