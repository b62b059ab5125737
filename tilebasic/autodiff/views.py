"""The views that a kernel cuts from its arrays, for a launch to tell whether they share elements.

After `VIEW Low = X[_, 0 TO H - 1], High = X[_, H TO N - 1]`, each half's gradient can be stored as
if it were an array of its own. Their offsets and extents are known only at launch.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilebasic.ir import ops
from tilebasic.ir.core import ArrayMemory, Block, Kernel, Shape, View
from tilebasic.ir.evaluate import evaluate_grid
from tilebasic.ir.simplify import simplify

Cut = tuple[int, Shape, Shape]  # an offset, extents and strides


class Views:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel = simplify(kernel)
        found: dict[ArrayMemory, dict[View, None]] = defaultdict(dict)
        for op in kernel.walk():
            if isinstance(op, ops.Access):
                found[op.view.array][op.view] = None
        known = {*(scalar.value for scalar in kernel.scalars), *kernel.setup.own_values()}
        self._several = {
            array: list(views)
            for array, views in found.items()
            if len(views) > 1 and all(known >= {x.offset, *x.extents, *x.strides} for x in views)
        }

    def cuts(self, scalars: Sequence[object]) -> Iterator[tuple[ArrayMemory, list[Cut]]]:
        """Of each array that has several views, all the same in every block."""

        def cut(view: View) -> Cut:
            setup = Block((), self._kernel.setup.ops, (view.offset, *view.extents, *view.strides))
            offset, *rest = evaluate_grid(replace(self._kernel, setup=setup), scalars)
            return offset, tuple(rest[: len(view.extents)]), tuple(rest[len(view.extents) :])

        return ((array, list(map(cut, views))) for array, views in self._several.items())
