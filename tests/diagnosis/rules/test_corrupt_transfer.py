import pytest

from dumpline.diagnosis.rules.corrupt_transfer import CorruptTransfer
from dumpline.model.observations import Transfer
from tests.diagnosis.rules.alone import told


def message(rank, checksum, count=8):
    given, received = (None, checksum) if rank else (checksum, None)
    return Transfer("Receive" if rank else "Send", "2x1", 1 - rank, "float32", count, given, received, "loop", None)


def test_a_message_that_changes_on_the_way_is_a_fault_of_its_receiver(dump):
    found = told(
        CorruptTransfer, dump, lambda step, rank: [message(rank, 10 * step + ((step, rank) == (3, 1)))], ranks=2
    )
    assert found == [("fault", 1, 3)]


@pytest.mark.parametrize(
    "seen_at",
    [
        lambda step, rank: [message(rank, 9 + step - rank)],
        lambda step, rank: [message(rank, 9 + step + rank)],
        lambda step, rank: [message(rank, rank, count=8 + rank)],
        lambda step, rank: [message(rank, rank)] * (1 + (step == rank)),
        lambda step, rank: [message(rank, None if rank else 5)],
    ],
    ids=["behind", "ahead", "a larger buffer", "other counts", "no wait"],
)
def test_messages_that_cannot_be_paired_are_quiet(dump, seen_at):
    assert told(CorruptTransfer, dump, seen_at, ranks=2) == []


@pytest.mark.parametrize(("group", "expected"), [("2x1", [("fault", 1, 0)]), ("3x1", [])])
def test_a_gather_is_checked_only_with_all_of_its_ranks(dump, group, expected):
    def gather(_, rank):
        return [Transfer("AllGather", group, None, "float32", 4, 1 + rank, 3 + rank, "loop", None)]

    assert told(CorruptTransfer, dump, gather, ranks=2) == expected
