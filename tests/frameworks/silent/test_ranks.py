"""Ranks and workers that repeat each other, transfers that arrive changed, and the jobs that only look so."""

import pytest
import torch
from torch import distributed, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from tests.frameworks.silent.jobs import Wired, adam, batch, classify, code_of, learn, network


def replicated(batch_of, model=network, dropout_seed=lambda rank: 0):
    def program(job, rank):
        wrapped = DistributedDataParallel(model())
        for step in job.steps(wrapped, optimizer := adam(wrapped)):
            features, labels = batch_of(step, rank)
            torch.manual_seed(dropout_seed(rank) + step)
            learn(optimizer, classify(wrapped, features, labels))

    return program


def seeded(seed):
    torch.manual_seed(seed)
    return batch()


def test_the_ranks_that_read_the_same_batches_are_named(job):
    found = job.on_ranks(replicated(lambda step, rank: seeded(10 * step + min(rank, 1))), 3).only("duplicate_data")
    assert (found.step, found.evidence["same_on"], found.node) == (0, [1, 2], "Input/input")


def test_the_same_batches_are_seen_under_different_dropout(job):
    program = replicated(lambda step, _: seeded(step), lambda: network(drop=nn.Dropout()), lambda rank: 100 * rank)
    assert job.on_ranks(program).only("duplicate_data").evidence["same_on"] == [0, 1]


def test_the_same_batches_are_seen_where_the_job_averages_by_hand(job):
    def program(job, rank):
        model = network()
        for step in job.steps(model, optimizer := adam(model)):
            optimizer.zero_grad()
            classify(model, *seeded(step)).backward()
            for weight in model.parameters():
                distributed.all_reduce(weight.grad)
            optimizer.step()

    assert job.on_ranks(program).only("duplicate_data").step == 0


def gathered(module, x):
    """Each rank takes half of the context."""
    halves = [torch.empty_like(x[:, :8]) for _ in range(2)]
    distributed.all_gather(halves, x.detach().chunk(2, 1)[distributed.get_rank()].contiguous())
    return x + torch.cat(halves, 1)


def tensor_parallel(job, rank):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    plan = {"body": ColwiseParallel(), "head": RowwiseParallel()}
    job.train(parallelize_module(network(), init_device_mesh("cpu", (2,)), plan))


def pipeline(job, rank):
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    stage = PipelineStage(nn.Linear(8, 8), rank, 2, torch.device("cpu"))
    schedule = ScheduleGPipe(stage, 2, loss_fn=functional.cross_entropy)
    for step in job.steps(stage, optimizer := adam(stage.submod)):
        optimizer.zero_grad()
        features, labels = seeded(step)
        schedule.step(target=labels) if rank else schedule.step(features)
        optimizer.step()


LOOK_ALIKES = {
    "full batches": replicated(lambda *_: seeded(0)),
    "shared features": replicated(lambda step, rank: (seeded(step)[0], seeded(10 * step + rank)[1])),
    "epochs on a rollout": replicated(lambda step, rank: seeded(10 * (step // 3) + rank)),
    "context parallelism": replicated(lambda step, _: seeded(step), lambda: network(context=Wired(gathered))),
    "tensor parallelism": tensor_parallel,
    "pipeline parallelism": pipeline,
    "ranks that never meet": lambda job, rank: job.train(network()),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_ranks_that_are_meant_to_share_their_inputs_are_quiet(job, name):
    assert job.on_ranks(LOOK_ALIKES[name]).findings == []


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, own_samples, own_noise):
        self._own = own_samples, own_noise

    def __iter__(self):
        worker = torch.utils.data.get_worker_info().id
        samples, noise = (torch.Generator().manual_seed(2 * worker * own + at) for at, own in enumerate(self._own))
        while True:
            yield torch.randn(8, generator=samples), torch.randn(8, generator=noise), torch.ones(8)


@pytest.mark.parametrize(
    ("own", "expected"), [((0, 0), [("batch.0", True)]), ((1, 0), [("batch.1", False)]), ((1, 1), [])]
)
def test_a_loader_s_workers_that_repeat_each_other_are_told(job, own, expected):
    model, loader = network(), torch.utils.data.DataLoader(Stream(*own), 16, num_workers=2)
    optimizer = adam(model)
    for _, (features, noise, mask) in zip(job.steps(model, optimizer, 6), loader, strict=False):
        learn(optimizer, classify(model, features * mask + noise, features[:, :4].argmax(1)))
    assert [(found.evidence["tensor"], found.evidence["is_whole"]) for found in job.findings] == expected


def exchanging(exchange):
    def program(job, rank):
        torch.manual_seed(rank)
        job.train(network(), before=lambda step: exchange(rank, step, torch.randn(64)))

    return program


def overwritten(rank, step, values):
    """The send begins only once the receiver asks for it."""
    if rank == 0:
        work = distributed.isend(values, 1)
        values[5] += step == 2
        distributed.barrier()
        work.wait()
    else:
        distributed.barrier()
        distributed.recv(values, 0)


def test_a_buffer_that_is_written_in_flight_is_a_fault_at_the_receiver(job):
    found = job.on_ranks(exchanging(overwritten)).only("corrupt_transfer", "fault")
    assert (found.rank, found.step, found.evidence["senders"], code_of(found)) == (
        1,
        2,
        [0],
        "distributed.recv(values, 0)",
    )


def test_a_receiver_that_expects_another_dtype_is_a_fault(job):
    def exchange(rank, step, values):
        distributed.recv(values.bfloat16(), 0) if rank else distributed.send(values.half(), 1)

    assert "takes float16 for bfloat16" in job.on_ranks(exchanging(exchange)).only("corrupt_transfer", "fault").summary


@pytest.mark.parametrize("op_type", ["Broadcast", "AllGather"])
def test_a_collective_s_result_that_changes_before_the_wait_is_a_fault(job, op_type):
    def exchange(rank, step, values):
        parts = [values] if op_type == "Broadcast" else [torch.empty(64), torch.empty(64)]
        work = (
            distributed.all_gather(parts, values, async_op=True)
            if parts[1:]
            else distributed.broadcast(values, 0, async_op=True)
        )
        work.get_future().wait()
        parts[0][3] += (rank, step) == (1, 1)
        work.wait()

    found = job.on_ranks(exchanging(exchange)).only("corrupt_transfer", "fault")
    assert (found.rank, found.step, found.evidence["op_type"]) == (1, 1, op_type)


def compressed(rank, step, values):
    for narrow in (values.half(), (values * 10).to(torch.int8), values.double()):
        distributed.recv(narrow, 0) if rank else distributed.send(narrow, 1)
        narrow += 1
        distributed.broadcast(narrow, 1)
        distributed.all_gather([torch.empty_like(narrow) for _ in range(2)], narrow + rank)


def out_of_order(rank, step, values):
    tags = (1, 0) if rank else (0, 1)
    for work in [(distributed.irecv if rank else distributed.isend)(values + tag, 1 - rank, tag=tag) for tag in tags]:
        work.wait()


@pytest.mark.parametrize("exchange", [compressed, out_of_order])
def test_casts_compression_and_tags_are_quiet(job, exchange):
    assert job.on_ranks(exchanging(exchange)).findings == []


def test_messages_that_the_two_ends_count_in_different_steps_are_quiet(job):
    def program(job, rank):
        def exchange(*_):
            distributed.recv(torch.empty(8), 0) if rank else distributed.send(torch.randn(8), 1)

        if rank:
            exchange()
        job.train(network(), before=exchange)
        if not rank:
            exchange()

    assert job.on_ranks(program).findings == []
