"""Finds stored results that a written PAD has changed.

With no PAD the overhang is absent, and there is nothing to check. With one, each reduction, scan,
sort and MMA is computed a second time without the padded lanes (see lanes.py), and each store
compares the two. For X = -3, -1 with `TILE X(4) PAD 0`, `Y[0] = MAX(X(0))` stores 0 rather than -1,
which is reported. A padded lane that is only combined with data is a stencil's border, and is not.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilebasic.devices.reference.execution import BlockRun, Observer
from tilebasic.devices.reference.memory import Buffer, Footprint
from tilebasic.devices.reference.tiles import MEANINGS, Tile
from tilebasic.devices.reports import format_block
from tilebasic.errors import Span
from tilebasic.inspection.debug import lanes
from tilebasic.inspection.debug.lanes import CONSTANT, DATA, PADDED, Intrusion, LaneRoles
from tilebasic.inspection.findings import Finding, format_line, note
from tilebasic.inspection.watching import WatchedLaunch
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.semantics.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, F64, DType
from tilebasic.semantics.formatting import format_value

# A smaller relative change is rounding, as when a softmax subtracts too large a maximum.
_ROUNDING = {F64: 1e-12, F32: 1e-5, F16: 2**-10, BF16: 2**-7, F8E4M3: 2**-3, F8E5M2: 2**-2}
_NEUTRAL = {"add": "0", "mul": "1", "min": "INF", "max": "-INF", "and": "TRUE", "or": "FALSE"}
_FOLDS = {"add": "sum", "mul": "product", "min": "minimum", "max": "maximum"}
_UNMARKED = LaneRoles()


class Padding(Observer):
    def __init__(self, launch: WatchedLaunch) -> None:
        self._launch, self._sorts = launch, launch.recording.builder.sorts
        self._padded_reads = launch.recording.builder.padded_reads
        self._owners = {block: op for op in launch.kernel.walk() for block in op.blocks}
        self._exposed = _exposed(launch.kernel) if self._padded_reads else set()
        self._marks: dict[Value, LaneRoles] = {}
        self._carried: dict[Op, list[LaneRoles]] = {}  # what a loop or an IF has last yielded
        self._access: tuple[Footprint, Tile] | None = None  # and what an atomic is about to replace
        self._found: dict[Span | None, Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        """One for each place where padding got in."""
        return list(self._found.values())

    def _of(self, values: Sequence[Value]) -> list[LaneRoles]:
        return [self._marks.get(value, _UNMARKED) for value in values]

    def entering(self, run: BlockRun, block: Block) -> None:
        loop = self._owners.get(block)
        if isinstance(loop, ops.For | ops.While):
            marks = self._carried.get(loop) or self._of(loop.inits)
            self._marks.update(zip(block.args[::-1], marks[::-1], strict=False))

    def leaving(self, run: BlockRun, block: Block) -> None:
        if owner := self._owners.get(block):
            self._carried[owner] = self._of(block.yields[isinstance(owner, ops.While) :])

    def accessing(self, run: BlockRun, op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        self._access = lanes, buffer.elements

    def ran(self, run: BlockRun, op: Op) -> None:
        if op in self._exposed:
            with np.errstate(all="ignore"):
                self._marks.update(zip(op.results, self._follow(run, op), strict=True))

    def _follow(self, run: BlockRun, op: Op) -> list[LaneRoles]:
        if isinstance(op, ops.For | ops.While | ops.If):
            return self._carried.pop(op, None) or self._of(getattr(op, "inits", ()))
        if isinstance(op, ops.Access):
            return self._follow_access(run, op)
        operands = run.execution.operands[op]
        tiles, marks = [run.values[value] for value in operands], self._of(operands)
        if all(m is _UNMARKED for m in marks):
            return [_UNMARKED] * len(op.results)
        if isinstance(op, ops.Reduce | ops.Scan):
            return lanes.folded(op, tiles, marks, run.combiner(op.combine))
        if isinstance(op, ops.PRODUCTS):
            return [lanes.multiplied(op, tiles, marks)]
        if type(op) not in MEANINGS:
            return []
        if sort := self._sorts.get(op.result):
            return [lanes.after_sort(op, sort, run.values[sort.source], *self._of([sort.source]))]
        return [lanes.through(op, tiles, marks)]

    def _follow_access(self, run: BlockRun, op: ops.Access) -> list[LaneRoles]:
        assert self._access
        inside = self._access[0].inside
        indices = self._of(getattr(op, "indices", ()))
        is_misled = np.zeros((), bool)  # lanes whose place was worked out from padding
        for index in indices:
            is_misled = is_misled | (index.roles == PADDED)
        if isinstance(op, ops.Store | ops.Scatter | ops.Atomic):
            self._check_write(run, op, is_misled, indices)
        if not op.results:
            return []
        if inside.all() and not is_misled.any():
            return [LaneRoles(DATA)]
        outside = PADDED if op in self._padded_reads else CONSTANT  # the compiler masks the latter
        roles = np.where(is_misled, PADDED, np.where(inside, DATA, outside))
        own = op if op in self._padded_reads else None
        return [LaneRoles(roles, lanes.derived(indices, DATA).source or own)]

    def _check_write(
        self,
        run: BlockRun,
        op: ops.Store | ops.Scatter | ops.Atomic,
        is_misled: Tile,
        indices: list[LaneRoles],
    ) -> None:
        assert self._access
        (inside, places), memory = self._access
        stored, (marks,) = run.values[op.value], self._of([op.value])
        array = self._launch.array_of(op)
        if (
            marks.intrusion
            and marks.ideal is not None
            and marks.intrusion.op.span not in self._found
        ):
            got, ideal = stored[inside], marks.ideal[inside]
            if (changed := _differences(got, ideal, op.value.dtype)).any():
                at = changed.argmax()
                verb = "updates {} with {}" if isinstance(op, ops.Atomic) else "sets {} to {}"
                effect = verb.format(array.element_at(places[at]), format_value(got[at]))
                effect += f" on {format_line(op.span)}, rather than {format_value(ideal[at])}"
                self._report(run, marks.intrusion, effect, op)
        strays = is_misled | ((marks.roles == PADDED) & isinstance(op, ops.Atomic))
        strays = np.broadcast_to(strays, inside.shape)[inside]
        if isinstance(op, ops.Atomic) and strays.any():
            value, old = stored[inside], run.values[op.result][inside]
            has_effect = (memory[places] != old) & (memory[places] == value)
            strays = strays & (value != 0 if op.kind in ("add", "xor") else has_effect)
        if strays.any() and op.span not in self._found:
            at, source = strays.argmax(), lanes.derived([*indices, marks], DATA).source
            intrusion = Intrusion(op, stored[inside][at], source)
            self._report(run, intrusion, f"changes {array.element_at(places[at])}", op)

    def _report(self, run: BlockRun, intrusion: Intrusion, effect: str, store: Op) -> None:
        op, value, source = intrusion
        name = source.view.array.name if source else "the array"
        self._found[op.span] = Finding(
            "padding",
            f"padding changed a result: in {format_block(run.coordinates)}, a lane from outside "
            f"{name} enters this {_kind(op)} as {format_value(np.asarray(value))}, which {effect}",
            op.span,
            run.coordinates,
            _remedy(op, name, source is not None and run.values[source.operands[-1]] == value),
            note(
                f"this tile overhangs the edge of {name}", source.span if source else None, op.span
            ),
        )


def _exposed(kernel: Kernel) -> set[Op]:
    """The ops worth following: those that could lead to a finding."""
    sinks = (ops.Reduce, ops.Scan, *ops.PRODUCTS, ops.Take, ops.Scatter, ops.Atomic)
    if not any(isinstance(op, sinks) for op in kernel.walk()):
        return set()
    found, from_memory = set(), set[Value]()
    for op in kernel.walk():
        if op.blocks or isinstance(op, ops.Access) or not from_memory.isdisjoint(op.operands):
            found.add(op)
            from_memory.update(op.results, *(block.args for block in op.blocks))
    return found


def _differences(got: Tile, ideal: Tile, dtype: DType) -> Any:
    if not dtype.is_float:
        return got != ideal
    got, ideal = got.astype(np.float64), ideal.astype(np.float64)
    finite = np.abs(ideal[np.isfinite(ideal)])
    floor = _ROUNDING.get(dtype, 0) * finite.mean() if finite.size else 0
    return ~np.isclose(got, ideal, _ROUNDING[dtype], floor, equal_nan=True)


def _kind(op: Op) -> str:
    if isinstance(op, ops.Reduce | ops.Scan):
        name = _FOLDS.get(op.combine, "reduction") if isinstance(op.combine, str) else "reduction"
        return name if isinstance(op, ops.Reduce) else "scan"
    return {**dict.fromkeys(ops.PRODUCTS, "MMA"), ops.Atomic: "atomic", ops.Scatter: "store"}.get(
        type(op), "sort"
    )


def _remedy(op: Op, name: str, is_unchanged: Any) -> str:
    """Another PAD is a cure only if the padding reaches the op as it was read."""
    absent = f"take out {name}'s PAD, so that its overhang is absent and takes no part"
    combine = getattr(op, "combine", "add" if isinstance(op, ops.PRODUCTS) else "min")
    if isinstance(op, ops.Atomic | ops.Scatter) or not isinstance(combine, str):
        return f"{absent}; or mask those lanes, by INSIDE({name}(…))"
    if is_unchanged:
        return f"{absent}; or use PAD {_NEUTRAL[combine]}"
    return f"{absent}; or mask it first: WHERE(INSIDE({name}(…)), x, {_NEUTRAL[combine]})"
