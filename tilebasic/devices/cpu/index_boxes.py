"""Chooses the gathers and scatters that become boxes, so that a kernel's blocks may merge."""

from tilebasic.devices.boxes import IndexedBox, boxes_of, with_boxes
from tilebasic.devices.cpu.axes import NARROW
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel


def find_boxes(kernel: Kernel) -> Kernel:
    """Only in a kernel that has no loop, and whose scatters are all boxes."""
    body = kernel.body.ops
    scatters = {op for op in body if isinstance(op, ops.Scatter) and op.value.shape}
    if not scatters or any(op.blocks for op in body):
        return kernel
    chosen = {op for op, box in boxes_of(kernel).items() if _has_rows(op, box)}
    return with_boxes(kernel, chosen) if scatters <= chosen else kernel


def _has_rows(op: ops.Access, box: IndexedBox) -> bool:
    pairs = zip(box.shape, op.view.strides, strict=True)
    longest = max((n for n, step in pairs if ops.constant_of(step) == 1), default=0)
    return longest > NARROW and list(box.order) == sorted(box.order)
