"""Rewrites the folds that have no rule as steps that have: shifts, and elementwise functions.

A scan of n lanes is log2(n) steps, each of which combines every lane with the one 1, 2, 4... before
it. A reduction is the scan's last lane. So CUMPROD is right where a factor is zero, and a SCAN with
the program's own function needs no more than that function's derivative.

    a b c d   ->   a ab bc cd   ->   a ab abc abcd
"""

from collections.abc import Sequence

from tilebasic.autodiff.takes import take_along
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import I64


def has_rule(op: ops.Reduce | ops.Scan) -> bool:
    return op.combine in (("add", "min", "max") if isinstance(op, ops.Reduce) else ("add",))


def expand_folds(kernel: Kernel) -> Kernel:
    """One whose function has a loop or a tile in it stays."""
    return _Expanding(kernel).run() if any(map(_can_expand, kernel.walk())) else kernel


def _can_expand(op: Op) -> bool:
    if not isinstance(op, ops.Reduce | ops.Scan) or has_rule(op):
        return False
    return any(x.dtype.is_float for x in op.args) and all(
        isinstance(inner, (*SCALAR_OPS, ops.If)) and not any(x.shape for x in inner.results)
        for block in op.blocks
        for inner in block.walk()
    )


class _Expanding(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not _can_expand(op):
            return self.copy(op)
        assert isinstance(op, ops.Reduce | ops.Scan)
        tiles = list(map(self.new, op.args))
        if isinstance(op, ops.Scan):
            return self._scan(tiles, op.axis, op.combine)
        for axis in op.axes:
            shape = tiles[0].shape
            last = self.b.constant(shape[axis] - 1, I64, (*shape[:axis], 1, *shape[axis + 1 :]))
            tiles = [take_along(self.b, x, axis, last) for x in self._scan(tiles, axis, op.combine)]
        return tiles

    def _scan(self, tiles: list[Value], axis: int, combine: str | Block) -> list[Value]:
        b, shape = self.b, tiles[0].shape
        position = b.iota(shape, axis)
        for step in range((shape[axis] - 1).bit_length()):
            before = b.map("sub", position, 1 << step)
            both = [*(take_along(b, x, axis, before) for x in tiles), *tiles]
            if isinstance(combine, str):
                combined = [b.map(combine, *both)]
            else:
                combined = self._on_tiles(combine, both)
            has_one = b.map("le", 0, before)
            tiles = [b.map("select", has_one, *pair) for pair in zip(combined, tiles, strict=True)]
        return tiles

    def _on_tiles(self, block: Block, args: Sequence[Value]) -> list[Value]:
        """Both sides of an IF are computed."""
        b = self.b
        self.replacements.update(zip(block.args, args, strict=True))
        for op in block.ops:
            if isinstance(op, ops.If):
                sides = zip(*(self._on_tiles(side, ()) for side in op.blocks), strict=True)
                results = [b.map("select", self.new(op.condition), *pair) for pair in sides]
            elif isinstance(op, ops.Map):
                results = [b.map(op.function, *map(self.new, op.args))]
            else:
                results = list(self.copy(op))
            self.replacements.update(zip(op.results, results, strict=True))
        return list(map(self.new, block.yields))
