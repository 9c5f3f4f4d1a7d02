"""The traits of PyTorch's and MindSpore's own operators, by exact name. A name that a user chose has none."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

Trait = Literal[
    "allocates",
    "arithmetic",
    "assigns",
    "batch_norm",
    "class_loss",
    "collective",
    "constant",
    "copies",
    "drops",
    "fills",
    "overflow_check",
    "oversized",
    "overwrites",
    "passes_on",
    "pole",
    "probabilities",
    "relu",
    "sends",
    "softmax",
    "stepwise",
    "to_integers",
    "updates",
]

_GATHERS = """allgather allgatherbase allgatherintotensor allgathermatmul allgatherv alltoall alltoallsingle alltoallv
    alltoallvc receive reducescatter reducescatterbase reducescattertensor reducescatterv"""
_SELECTS = "maskedfill maskedselect select selectv2 where"
_RELUS = "relu relu6 reluv2 reluv3 threshold"
_NAMES: dict[Trait, str] = {
    # The output holds whatever was in memory.
    "allocates": "empty emptylike emptypermuted emptystrided emptywithformat newempty newemptystrided",
    # They only add and multiply, so only an overflow makes their output non-finite.
    "arithmetic": """add addmm addn baddbmm batchmatmul biasadd bmm conv1d conv1dpadding conv2d conv2dbackpropfilter
        conv2dbackpropinput conv2dpadding conv3d conv3dbackpropfilter conv3dbackpropinput conv3dpadding conv3dtranspose
        convolution convolutionstr convtranspose1d convtranspose2d convtranspose3d dense linear matmul mm mseloss mul
        muls prod reduceprod reducesum square sub sum""",
    "assigns": "assign assignadd assignsub",
    "batch_norm": "batchnorm instancenorm instancenormv2",
    # They ignore the label -100.
    "class_loss": "crossentropy crossentropyloss nllloss nllloss2d nllloss2dforward nlllossforward nlllossnd",
    "collective": f"{_GATHERS} allreduce batchisendirecv broadcast neighborexchange neighborexchangev2",
    # The output doesn't depend on any input's values.
    "constant": "newzeros onehot zero zeros zeroslike",
    # In a backward pass they repeat a gradient or, as often, a forward value.
    "copies": """allreduce expand permute reducescatter reducescatterbase reducescattertensor reshape t transpose
        transposeextview transposeview unsafeview view""",
    # They replace some of their input's values.
    "drops": f"{_SELECTS} clamp clampmax clampmin maximum minimum nantonum",
    "fills": f"{_SELECTS} fill filldiagonal fills fillv2 full fulllike indexfill newfull scalartensor tril triu",
    "overflow_check": """allfinite ampforeachnonfinitecheckandunscale floatstatus isfinite npugetfloatstatus
        npugetfloatstatusv2""",
    # MindSpore dumps the output at the largest size that it could have had, with whatever was in memory.
    "oversized": "maskedselect unique unique2 uniqueconsecutive uniquedim uniquewithpad",
    # In PyTorch, the first argument is a buffer that they don't read.
    "overwrites": f"{_GATHERS} bernoulli copy fill normal uniform zero",
    # They hand their input on, and come and go with precision and version.
    "passes_on": "cast clone contiguous detach flatten identity reshape tensormove unsafeview view",
    # Their -Inf comes of a zero, and is no mask.
    "pole": "div log log10 log1p log2 rdiv reciprocal",
    # The output is finite unless a whole row was masked. MindSpore's CPU kernel then gives -Inf, and not NaN.
    "probabilities": "softmax",
    "relu": f"{_RELUS} fastgelu gelu hardswish hswish silu swish",
    "sends": "send",
    # They are meant to read -Inf.
    "softmax": """crossentropy crossentropyloss cudnnattentionforward efficientattentionforward flashattentionforward
        flashattentionscore flexattention fusedinferattentionscore gumbelsoftmax increflashattention logcumsumexp
        logsoftmax logsumexp maskedsoftmax multiheadattention multiheadattentionforward nativemultiheadattention
        npucrossentropyloss npuflashattention npufusedinferattentionscore npufusionattention npufusionattentionv2
        npumultiheadattention npuscaledmaskedsoftmax pagedattention promptflashattention scaleddotproductattention
        scaleddotproductattentionmath scaleddotproductcudnnattention scaleddotproductefficientattention
        scaleddotproductflashattention scaleddotproductflashattentionforcpu scaleddotproductfusedattentionoverrideable
        softmax softmaxcrossentropywithlogits sparsesoftmaxcrossentropywithlogits sparsesoftmaxcrossentropywithlogitsv2
        speedfusionattention""",
    # They can turn a rounding error into a whole step.
    "stepwise": f"""{_RELUS} abs adaptivemaxpool1d adaptivemaxpool2d adaptivemaxpool3d amax amin argmax argmaxwithvalue
        argmin argminwithvalue argsort ceil clamp clampmax clampmin cummax cummin floor floordiv leakyrelu max maxdim
        maximum maxpool maxpool1d maxpool2d maxpool2dwithindices maxpool3d maxpool3dwithindices maxpoolwithargmax
        maxpoolwithargmaxv2 maxpoolwithindices maxpoolwithmask min mindim minimum prelu reducemax reducemin round rrelu
        sign sort topk where""",
    "to_integers": "argmax argmaxwithvalue argmin argminv2 argminwithvalue cast multinomial topk",
    # Optimizers. They work in place, and their outputs may hold whatever was in memory.
    "updates": """adam adamnoupdateparam adamw adamweightdecay applyadadelta applyadagrad applyadagradda applyadagradv2
        applyadam applyadamax applyadamw applyadamwithamsgrad applyadamwithamsgradv2 applyaddsign applycenteredrmsprop
        applyftrl applygradientdescent applykerasmomentum applymomentum applypowersign applyproximaladagrad
        applyproximalgradientdescent applyrmsprop fusedadafactor fusedadagrad fusedadam fusedadamw
        fusedcastadamweightdecay fusedsgd fusedsparseadam fusedsparseftrl fusedsparselazyadam fusedsparseproximaladagrad
        fusedweightscaleapplymomentum lamb lambapplyoptimizerassign lambapplyweightassign sgd sparseapplyadadelta
        sparseapplyadagrad sparseapplyadagradv2 sparseapplyftrl sparseapplyftrlv2 sparseapplymomentum
        sparseapplyproximaladagrad sparseapplyrmsprop""",
}
_OF_BACKWARD_TOO = frozenset[Trait](["arithmetic", "drops", "fills", "oversized", "passes_on", "softmax", "stepwise"])
_SYNONYMS = {
    "div": "realdiv truediv itruediv idiv divide truedivide",
    "rdiv": "rtruediv",
    "add": "iadd radd",
    "sub": "isub rsub subtract",
    "mul": "imul rmul multiply",
    "pow": "ipow power",
    "mod": "floormod fmod remainder",
    "floordiv": "floordivide",
    "reciprocal": "inv",
    "acos": "arccos",
    "asin": "arcsin",
    "acosh": "arccosh",
    "atanh": "arctanh",
    "clamp": "clip clipbyvalue clampscalar clamptensor",
    "cast": "to tocopy type typeas astype half float bfloat16 double int long",
    "fill": "fillscalar filltensor",
    "maskedfill": "maskedfillscalar maskedfilltensor",
    "softmax": "softmaxv2 safesoftmax",
    "batchnorm": "nativebatchnorm nativebatchnormlegit cudnnbatchnorm batchnormwithupdate",
    "receive": "recv irecv",
    "send": "isend",
}
_NAME_OF = {synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms.split()}
_MEMBERS = {trait: set(names.split()) for trait, names in _NAMES.items()}


@dataclass(frozen=True, slots=True)
class Operator:
    name: str = ""
    """One lower-case spelling: `RealDiv`, `__truediv__` and `div_` are all `div`. A backward one ends in `grad`."""
    traits: frozenset[Trait] = frozenset()

    def backward(self) -> "Operator":
        return Operator(self.name and f"{self.name}grad", self.traits & _OF_BACKWARD_TOO | {"pole"})

    def writes_in_place(self, slot: int) -> bool:
        """True for the input that it changes, and for a batch norm's running statistics."""
        if self.name == "batchnorm":
            return slot in (3, 4)
        return slot == 0 and ("updates" in self.traits or "assigns" in self.traits)


NO_OPERATOR = Operator()


@lru_cache(maxsize=4096)
def mindspore_operator(spelling: str, *, backward: bool = False) -> Operator:
    name = spelling.replace("_", "").lower().removeprefix("inplace").removesuffix("ext")
    return _operator(name, backward)


@lru_cache(maxsize=4096)
def torch_operator(spelling: str, *, backward: bool = False) -> Operator:
    name = spelling.replace("_", "").lower().removeprefix("foreach")
    # PyTorch's select takes a view, while MindSpore's is `where`.
    return _operator(name.replace("select", "slice", 1) if name.startswith("select") else name, backward)


def _operator(name: str, backward: bool) -> Operator:
    for ending in ("backwarddata", "backward", "grad") if name not in _MEMBERS["updates"] else ():
        if name.endswith(ending):
            name, backward = name.removesuffix(ending), True
            break
    name = _NAME_OF.get(name, name)
    forward = Operator(name, frozenset(trait for trait, names in _MEMBERS.items() if name in names))
    return forward.backward() if backward else forward
