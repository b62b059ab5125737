"""Turns a gather or a scatter into a load or a store, if its indices are those of a box.

With `r = COLUMN(i + ARANGE(16))` and `c = j + ARANGE(64)`, `Y[r, c] = X[r - 1, c]` is
`Y[i TO i + 15, j TO j + 63] = X[i - 1 TO i + 14, j TO j + 63]`.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from tilebasic.devices.cpu.axes import NARROW, own_axes
from tilebasic.devices.cpu.walls import affine_form
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Shape, Value
from tilebasic.ir.facts import Facts, Linear
from tilebasic.ir.rewrite import Rewriter


class _Box(NamedTuple):
    origin: list[Linear]
    shape: Shape  # as the view has it
    spanned: Shape  # as the tile has it, with 1 for an axis that no index runs along


def find_boxes(kernel: Kernel) -> Kernel:
    """Only where it may let blocks merge: in a kernel that scatters, and has no loop."""
    body = kernel.body.ops
    scatters = [op for op in body if isinstance(op, ops.Scatter) and op.value.shape]
    if not scatters or any(op.blocks for op in body):
        return kernel
    facts = Facts.of(kernel)
    boxes = {op: _box(facts, op) for op in body if isinstance(op, ops.Gather | ops.Scatter)}
    if not all((box := boxes[op]) and box.spanned == op.value.shape for op in scatters):
        return kernel
    return _Boxer(kernel, {op: box for op, box in boxes.items() if box}).run()


def _box(facts: Facts, op: ops.Gather | ops.Scatter) -> _Box | None:
    tile, origin, shape, axes = op.indices[0].shape, [], [], list[int]()
    for index in op.indices:
        if not (form := affine_form(facts, index, own_axes(index))):
            return None
        if list(form[0].values()) not in ([], [1]):
            return None
        origin.append(form[1])
        shape.append(max((tile[axis] for axis in form[0]), default=1))
        axes += form[0]
    rows = (n for n, step in zip(shape, op.view.strides, strict=True) if ops.constant_of(step) == 1)
    if axes != sorted(set(axes)) or max(rows, default=0) <= NARROW:
        return None
    return _Box(origin, tuple(shape), tuple(n if at in axes else 1 for at, n in enumerate(tile)))


class _Boxer(Rewriter):
    def __init__(self, kernel: Kernel, boxes: dict[ops.Gather | ops.Scatter, _Box]) -> None:
        super().__init__(kernel)
        self.boxes = boxes

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (isinstance(op, ops.Gather | ops.Scatter) and (box := self.boxes.get(op))):
            return self.copy(op)
        b, new, origin = self.b, op.with_operands(self.new), tuple(map(self._sum, box.origin))
        if isinstance(new, ops.Scatter):
            return b.emit(ops.Store(new.view, origin, b.reshape(new.value, box.shape)))
        tile = b.value(ops.Load(new.view, origin, box.shape, new.pad))
        return (b.broadcast(b.reshape(tile, box.spanned), op.result.shape),)

    def _sum(self, form: Linear) -> Value:
        """The constant comes last, so that neighbouring loads share a pointer."""
        b = self.b
        terms = [b.map("mul", self.new(term), n) for term, n in form.items() if term]
        return reduce(partial(b.map, "add"), [*terms, b.constant(form.get(None, 0))])
