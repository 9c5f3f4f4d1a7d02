"""A two-layer network that trains in NumPy and dumps itself. Each middle layer is a way for training to go wrong.

A middle takes the tape, the first layer's output and an input `k`, and returns its own output and its backward pass.
"""

import numpy as np

import dumpline
from tests.diagnosis.tape import Tape

FORWARD, BACKWARD, OPTIMIZER = "Default/net-Net", "Gradients/Default/net-Net", "Default/optimizer-SGD"
LINE = 40
"""Of the operator that matters in each middle."""
CAUSAL = np.triu(np.full((4, 4), -np.inf, np.float32), 1)

FULL, OUTPUTS = {}, {"inputs": False}
NO_GRAPH, BARE = {"with_graph": False}, {"with_graph": False, "inputs": False}
WAYS = {"full": FULL, "outputs only": OUTPUTS, "no graph": NO_GRAPH, "outputs only and no graph": BARE}


def scale(t, h, k):
    return t("Mul", h, k, line=LINE), lambda dy: t("Mul", dy, k)


def divide(t, h, k):
    return t("Div", h, k, line=LINE), lambda dy: t("Div", dy, k)


def logarithm(t, h, k):
    return scale(t, h, t("Log", k, line=LINE))


def guarded_logarithm(t, h, k):
    positive = t("Greater", k, t.constant(0))
    return scale(t, h, t("Select", positive, t("Log", k, line=LINE), t.constant(np.ones((4, 4)))))


def half(t, h, k):
    narrow = t("Cast", t("Mul", h, k), line=LINE, kernel=lambda x: x.astype(np.float16))
    return t("Cast", narrow, kernel=lambda x: x.astype(np.float32)), lambda dy: t("Mul", dy, k)


def root(t, h, k):
    y = t("Sqrt", t("Mul", t("Mul", h, h), k), line=LINE)
    return y, lambda dy: t("Mul", t("Mul", t("SqrtGrad", y, dy, line=LINE), k), h)


def elu(t, h, k):
    a = t("Add", h, k)
    positive, grown, zeros = t("Greater", a, t.constant(0)), t("Exp", a, line=LINE), t.constant(np.zeros((4, 4)))

    def backward(dy):
        return t("Add", t("Select", positive, dy, zeros), t("Mul", t("Select", positive, zeros, dy), grown))

    return t("Select", positive, a, grown), backward


def attention(t, h, k, softmax=None):
    """`k` is the additive mask."""
    weights = t("Softmax", t("Add", h, k), line=LINE, kernel=softmax)
    return weights, lambda dy: t("SoftmaxBackward", dy, weights)


def attention_by_hand(t, h, k):
    scores = t("Add", h, k)
    grown = t("Exp", t("Sub", scores, t("ReduceMax", scores), line=LINE))
    weights = t("Div", grown, t("ReduceSum", grown))
    return weights, lambda dy: t("SoftmaxBackward", dy, weights)


def sgd(t, name, gradient, rate=0.01):
    t.update("SGD", name, gradient, lambda weight, grad: weight - np.float32(rate) * grad)


def initial_state():
    random = np.random.default_rng(1)
    return {f"{layer}.weight": random.normal(0, 0.5, (4, 4)).astype(np.float32) for layer in ("fc1", "fc2")}


def train(
    root, middle=scale, *, k=1.0, plant=None, steps=4, dumped=None, ranks=1, shards=False, reduced=(), update=sgd, **way
):
    """`plant(step, rank, batch, state)` may change either. With `shards`, each rank has its own data.

    `reduced` names the weights whose gradients are summed over the ranks.
    """
    states = [initial_state() for _ in range(ranks)]
    for step in range(steps):
        tapes, gradients = [], []
        for rank, state in enumerate(states):
            random = np.random.default_rng([step, rank * shards])
            batch = {name: random.normal(size=(4, 4)).astype(np.float32) for name in "xy"}
            batch["k"] = np.full((4, 4), k, np.float32)
            if plant:
                plant(step, rank, batch, state)
            tapes.append(Tape(state))
            gradients.append(_passes(tapes[-1], middle, batch))
        for rank, tape in enumerate(tapes):
            tape.scope = OPTIMIZER
            for name, gradient in gradients[rank].items():
                if name in reduced:
                    shares = [each[name].values for each in gradients]
                    gradient = tape("AllReduce", gradient, kernel=lambda _, shares=shares: np.sum(shares, axis=0))
                update(tape, name, gradient)
            if dumped is None or step in dumped:
                tape.write(root, step, rank=rank, **way)
    return root


def _passes(t, middle, batch):
    x, k, y = (t.input(batch[name]) for name in "xky")
    first, second = t.weight("fc1.weight"), t.weight("fc2.weight")
    hidden, backward = middle(t, t("MatMul", x, first, line=10), k)
    error = t("Sub", t("MatMul", hidden, second, line=20), y)
    t.returns(t("ReduceMean", t("Mul", error, error, line=30)))
    t.scope = BACKWARD
    to_second = t("MatMul", t("Transpose", hidden), error, line=20)
    to_hidden = backward(t("MatMul", error, t("Transpose", second), line=20))
    return {"fc1.weight": t("MatMul", t("Transpose", x), to_hidden, line=10), "fc2.weight": to_second}


def put(value, into="k", where=(1, 1), *, step=2, rank=0):
    """A `plant` that sets some of an input's or a weight's values at one rank and step."""

    def plant(at_step, at_rank, batch, state):
        if (at_step, at_rank) == (step, rank):
            holder = batch if into in batch else state
            holder[into] = holder[into].copy()
            holder[into][where] = value

    return plant


def verdict_of(dump):
    return dumpline.analyze(dump, store=dump.parent / f"{dump.name}-store", concurrency=1).verdict


def only_fault(verdict):
    """The verdict's one finding that is more than a note."""
    serious = [each for each in verdict.findings if each.severity != "note"]
    assert (verdict.status, len(serious)) == ("fault", 1), verdict
    assert verdict.findings[0] == serious[0]
    return serious[0]


def named(name, way):
    """With no graph, a node has the name that its files give it."""
    return name if way.get("with_graph", True) else name.replace("/", "_").replace(".", "_")
