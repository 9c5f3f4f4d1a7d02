import numpy as np

from dumpline.diagnosis.rules.device_overflow import DeviceOverflow
from tests.ascend.conftest import device
from tests.ascend.writer import Device, overflow_record, tensor
from tests.diagnosis.rules.alone import findings_of
from tests.formats.conftest import rank, root

__all__ = ["device", "rank", "root"]

ADD, MUL = "Default/net/Add-op0", "Default/net/Mul-op0"


def test_an_overflow_that_no_tensor_shows_is_a_fault_at_its_operator(root, rank, device):
    rank.graph((ADD,), (MUL, 1))
    for step in range(3):
        device.folder = rank.enter(step).folder
        device.operator(ADD, [], [tensor(np.ones(4, np.float16))], task=10)
        device.operator(MUL, [], [tensor(np.full(4, 65504, np.float16))], task=11)
    assert findings_of(DeviceOverflow, root) == []
    device.overflow(overflow_record(Device.STREAM, 11, "AI Core"), rank.enter(1).folder)
    [found] = findings_of(DeviceOverflow, root)
    assert (found.kind, found.severity, found.step, found.node) == ("non_finite", "fault", 1, MUL)
    assert (found.evidence["origin"], found.evidence["tensor"]["max"]) == ("device", 65504)
