"""Stops a WHILE that can never end, such as a spin on a block that has not started.

An iteration that changes neither memory nor the variables that the condition depends on will repeat
for ever. `WHILE Flag[0] = 0 : WEND` is reported after one iteration, since the reference device
runs one block at a time, and so nothing else can set the flag.
"""

import math

import numpy as np

from tilebasic.devices.reference.execution import BlockRun, Observer
from tilebasic.devices.reference.memory import Buffer, Footprint
from tilebasic.devices.reports import format_block
from tilebasic.inspection.findings import Finding
from tilebasic.inspection.watching import Indices
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Effect, Kernel, Op, Value
from tilebasic.ir.deadcode import needed_by
from tilebasic.ir.rewrite import written_groups


class Stuck(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class Waiting(Observer):
    def __init__(self, kernel: Kernel) -> None:
        self._loops: dict[Block, tuple[ops.While, list[tuple[Value, Value]]]] = {}
        for loop in (op for op in kernel.walk() if isinstance(op, ops.While)):
            writes = (op for op in loop.body.walk() if op.effect & Effect.WRITE)
            live = needed_by(kernel, writes, loop.body.yields[:1])
            carried = [(arg, after) for _, arg, after, _ in ops.carried_by(loop) if arg in live]
            self._loops[loop.body] = loop, carried
        self._changes = 0
        self._changes_at_start: dict[Block, int] = {}
        self._overwritten: tuple[Buffer, Indices, bytes] | None = None

    def entering(self, run: BlockRun, block: Block) -> None:
        self._changes_at_start[block] = self._changes

    def accessing(self, run: BlockRun, op: ops.Access, buffer: Buffer, lanes: Footprint) -> None:
        if self._loops and op.effect & Effect.WRITE:
            self._overwritten = buffer, lanes.places, buffer.elements[lanes.places].tobytes()

    sharing = accessing

    def ran(self, run: BlockRun, op: Op) -> None:
        if isinstance(op, ops.Scatter) and not self._overwritten:
            self._changes += 1  # to a thread's own array, which observers are not shown
        if self._overwritten:
            buffer, places, before = self._overwritten
            self._changes += buffer.elements[places].tobytes() != before
            self._overwritten = None

    def leaving(self, run: BlockRun, block: Block) -> None:
        if block not in self._loops or self._changes != self._changes_at_start[block]:
            return
        (loop, carried), values = self._loops[block], run.values
        again = values[block.yields[0]] & getattr(run, "active", True)

        def held(value: Value) -> bytes:
            """In a thread kernel, by the threads that go on."""
            tile = np.asarray(values[value])
            return (np.broadcast_to(tile, again.shape)[again] if again.ndim else tile).tobytes()

        if again.any() and all(held(arg) == held(after) for arg, after in carried):
            raise Stuck(_stuck(loop, run))


def _stuck(loop: ops.While, run: BlockRun) -> Finding:
    block = format_block(run.coordinates)
    message = (
        f"{block} never leaves this loop: an iteration changes nothing that the condition reads"
    )
    hint = "change something in the loop that can make its condition false"
    kernel = run.execution.kernel
    accesses = (op for op in loop.body.walk() if isinstance(op, ops.Access))
    read = {op.view.array.group for op in accesses if op.effect & Effect.READ}
    has_others = kernel.threads or math.prod(run.execution.grid) > 1
    if has_others and not read.isdisjoint(written_groups(kernel)):
        message = f"{block} waits here for ever: only a block that has not started could end it"
        hint = (
            "blocks run in any order, and maybe one at a time; use two launches, or have each "
            "block take a ticket with ATOMIC_ADD and wait only for earlier tickets"
        )
        if kernel.threads:
            message = f"a thread of {block} waits here for another, which may never be scheduled"
            hint = "a thread may wait for those of its own block with SYNC, and in no other way"
    return Finding("waiting", message, loop.span, run.coordinates, hint)
