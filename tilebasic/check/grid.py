"""The grid. BID may be read before the line that fixes the grid, so its values are made last."""

from collections.abc import Sequence

from tilebasic.check.builder import KernelBuilder
from tilebasic.errors import Span, TileBasicError
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Op, Type, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.semantics.dtypes import I64
from tilebasic.semantics.formatting import plural
from tilebasic.values.core import Extent, is_known


class GridValues:
    def __init__(self, b: KernelBuilder) -> None:
        self.b = b
        self.extents: tuple[Extent, ...] | None = None
        self.span: Span | None = None
        self.promised: dict[tuple[str, int | None], Value] = {}
        self._first_uses: dict[Value, Span | None] = {}

    @property
    def is_empty(self) -> bool:
        return any(is_known(extent) and extent == 0 for extent in self.extents or ())

    def promise(self, name: str, axis: int | None) -> Value:
        """The value of BID or BLOCKS."""
        text = name if axis is None else f"{name}({axis})"
        value = self.promised.setdefault((name, axis), Value(Type(I64), name=text))
        self.b.modest.add(value)
        self._first_uses.setdefault(value, self.b.span)
        return value

    def finish(self, body: Block, scalars: Sequence[Value]) -> Block:
        """Give the body its arguments and the promised values, and return the kernel's setup."""
        assert self.extents is not None
        b, setup, prologue = self.b, Block(), Block()
        b.span = self.span
        with b.ir.inside(setup):
            copies = {scalar: scalar for scalar in scalars}
            setup.yields = tuple(self._hoist(b.value(n), copies) for n in self.extents)
        rank = len(setup.yields)
        body.args = tuple(
            self.promised.get(("BID", axis)) or Value(Type(I64)) for axis in range(rank)
        )
        with b.ir.inside(prologue):
            for (name, axis), value in self.promised.items():
                b.span = self._first_uses[value]
                if axis is not None and not -rank <= axis < rank:
                    axes = plural(rank, "axis", "axes")
                    raise TileBasicError(f"there is no {value.name}: the grid has {axes}", b.span)
                if value not in body.args:
                    self._fulfil(value, self._compute(name, axis, body.args, setup.yields))
        body.ops[:0] = prologue.ops
        return setup

    def _compute(
        self, name: str, axis: int | None, coordinates: Sequence[Value], extents: Sequence[Value]
    ) -> Value:
        b = self.b
        if axis is not None:
            return (coordinates if name == "BID" else extents)[axis]
        if name == "BLOCKS":
            return b.value(b.product(extents))
        number: Extent = coordinates[0]
        for coordinate, extent in zip(coordinates[1:], extents[1:], strict=True):
            number = b.index("add", b.index("mul", number, extent), coordinate)
        return b.value(number)

    def _fulfil(self, promised: Value, value: Value) -> None:
        ir = self.b.ir
        promised.op = ops.Map("add", (value, ir.constant(0)), results=(promised,), span=ir.span)
        ir.block.ops.append(promised.op)

    def _hoist(self, root: Value, copies: dict[Value, Value]) -> Value:
        """Compute a scalar again in the current block."""
        pending = [root]
        while pending:
            value = pending[-1]
            op: Op | None = value.op
            if value in copies:
                pending.pop()
            elif value.shape or not isinstance(op, SCALAR_OPS):
                raise TileBasicError(
                    "the grid must be known before the kernel starts",
                    self.span,
                    "build it from sizes, constants and scalar parameters, with no IF on them",
                )
            elif missing := [operand for operand in op.operands if operand not in copies]:
                pending += missing
            else:
                copies[value] = self.b.ir.value(op.with_operands(copies.__getitem__))
        return copies[root]
