"""Chooses the gathers and scatters that become boxes, since only a box can go by TMA."""

from tilebasic.devices.boxes import boxes_of, with_boxes
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel


def find_boxes(kernel: Kernel) -> Kernel:
    if not any(isinstance(op, ops.Mma) for op in kernel.walk()):
        return kernel
    return with_boxes(kernel, {op for op, box in boxes_of(kernel).items() if not box.is_repeated})
