"""Records which block and line last wrote each element of the OUT arrays, and finds the gaps.

With `GRID N \\ 4` and N = 10, nothing writes Y[8] or Y[9]. The finding names them, and the store
that wrote their neighbour Y[7]. The grader also asks who wrote a wrong element.
"""

from typing import NamedTuple

import numpy as np

from tilebasic.devices.reference.execution import BlockRun, Observer
from tilebasic.devices.reference.memory import Buffer, Footprint
from tilebasic.devices.reports import format_block
from tilebasic.errors import Span
from tilebasic.inspection.calls import format_grid
from tilebasic.inspection.findings import Finding
from tilebasic.inspection.watching import WatchedArray, WatchedLaunch
from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Shape
from tilebasic.ir.deadcode import needed_by


class Author(NamedTuple):
    block: Shape
    span: Span | None


class Authors(Observer):
    def __init__(self, launch: WatchedLaunch) -> None:
        self._launch = launch
        self._writes: list[Author | None] = [None]
        outs = (array for array in launch.arrays.values() if array.parameter.is_out)
        self._last = {array: np.zeros(array.size, np.int32) for array in outs}

    def accessing(self, run: BlockRun, op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        if op.effect & Effect.WRITE and lanes.places.size:
            array = self._launch.array_of(op)
            self._last[array][array.numbers(lanes.places)] = len(self._writes)
            self._writes.append(Author(run.coordinates, op.span))

    def of(self, key: str, index: Shape) -> Author | None:
        """The last write to an element of the OUT array whose parameter has this key."""
        array = next(array for array in self._last if array.parameter.name.key == key)
        return self._writes[int(self._last[array].reshape(array.array.shape)[index])]

    @property
    def findings(self) -> list[Finding]:
        found = []
        for array, last in self._last.items():
            writes = [
                op
                for op in self._launch.kernel.walk()
                if isinstance(op, ops.Access)
                and op.effect & Effect.WRITE
                and self._launch.arrays.get(op.view.array) is array
            ]
            if not last.all() and not any(self._is_partial(op, array) for op in writes):
                found.append(self._unwritten(array, writes))
        return found

    def _is_partial(self, write: ops.Access, array: WatchedArray) -> bool:
        """Whether a write is plainly meant to leave other elements as they are.

        An atomic adds to what is there, and an element that none touches is an empty bin. And a
        caller who passes an array, with a number or with indices that say where, has an update
        in mind, as when a row is appended to a cache.
        """
        launch = self._launch
        if isinstance(write, ops.Atomic):
            return True
        if array.array in launch.made:
            return False
        origins = zip(launch.kernel.scalars, launch.recording.lowered.scalars, strict=True)
        arguments = {scalar.value for scalar, origin in origins if origin.kind == "scalar"}
        sources = needed_by(launch.kernel, (), write.operands[:-1])
        return any(source in arguments or isinstance(source, ops.Access) for source in sources)

    def _unwritten(self, array: WatchedArray, writes: list[ops.Access]) -> Finding:
        last, name = self._last[array], array.name
        is_missing = last == 0
        missing = np.count_nonzero(is_missing)
        grid = f"the grid has {format_grid(self._launch.grid)}"
        if missing == array.size:
            hint = f"{grid}, and none stores inside {name}"
            if not writes:
                hint = f"no line stores to {name}: write {name}(…) = … or {name}[…] = …"
            span = writes[0].span if writes else array.parameter.name.span
            return Finding("unwritten", f"{name} is never written, by any block", span, None, hint)
        start, end = is_missing.argmax(), array.size - 1 - is_missing[::-1].argmax()
        nearest = start - 1 if start else is_missing.argmin()
        author = self._writes[last[nearest]]
        assert author
        first, final = array.element(start), array.element(end)
        which = f"{first} is never written"
        if missing > 1:
            count = f"{missing:,} of {name}'s {array.size:,} elements"
            which = f"{count} are never written, the first {first} and the last {final}"
        return Finding(
            "unwritten",
            f"{which}; {format_block(author.block)} gets nearest, with {array.element(nearest)}",
            author.span,
            author.block,
            f"{grid}; see that it reaches the last, partial tile (TILES and CDIV round up, \\ "
            "rounds down), and that no IF or index leaves a gap",
        )
