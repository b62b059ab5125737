"""One block's variables and memory, on which statements run one at a time.

The kernel's own checker lowers each statement to a small block of IR, which the reference device
runs at once. The values of earlier statements are its operands. So `v = v * 2`, typed while paused,
is handled like a line of the kernel, and the lines after it see the new `v`.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np

from tilebasic.check import joins
from tilebasic.check.arguments import SM_COUNT, Origin
from tilebasic.check.arrays import Strided
from tilebasic.check.constants import is_constant
from tilebasic.check.evaluator import KernelEvaluator
from tilebasic.check.flow import RETURNED
from tilebasic.check.kernel import KernelChecker, within_limits
from tilebasic.devices.reference.execution import BlockRun
from tilebasic.devices.reference.launch import Execution
from tilebasic.devices.reference.memory import Window
from tilebasic.devices.reports import format_block
from tilebasic.errors import TileBasicError
from tilebasic.inspection.calls import KernelCall, format_grid
from tilebasic.inspection.enter.threads import ByThread, Mask, PausedThreadBuilder, PausedThreads
from tilebasic.inspection.recording import RecordingBuilder, record
from tilebasic.inspection.watching import references
from tilebasic.interrupts import interruptible
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Effect, Kernel, Shape, Type, Value
from tilebasic.ir.threads import OwnArray
from tilebasic.operations import masks
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.storage import Placement
from tilebasic.semantics.dtypes import I64
from tilebasic.semantics.formatting import format_shape, plural
from tilebasic.syntax import ast
from tilebasic.values.core import Array, Weak, is_known

T = TypeVar("T")

_MOST_SPENT_TILES = 64  # beyond these, those that no variable holds are freed


@dataclass(frozen=True, eq=False)
class ThreadPath:
    """Threads that have come the same way, and their variables."""

    threads: Mask
    variables: dict[str, Any]


class PausedBlock:
    """Works on copies of the call's arrays."""

    def __init__(self, call: KernelCall, at: Shape) -> None:
        device, call = find_device("reference"), call.detached()
        bound = call.bind()
        with deep_stack():
            variant = bound.choose(device)
        self.routine, self.grid = call.routine, bound.grid(variant.lowered)
        self.coordinates = _block_in(self.grid, at, self.routine.name)
        self.may_wait = _may_wait(variant.lowered.kernel)
        recording = record(bound, variant)
        self.outcomes, self.thread_extents = recording.outcomes, recording.thread_extents
        sizes = {
            Origin("extent", key, axis): extent
            for key, array in bound.arrays.items()
            for axis, extent in enumerate(array.shape)
        }
        extents = self.thread_extents
        self.builder = b = PausedThreadBuilder(extents) if extents else RecordingBuilder()
        fixed = {**sizes, SM_COUNT: bound.sms, **variant.lowered.fixed}
        self.evaluator = KernelEvaluator(b, self.routine)
        checker = KernelChecker(bound.variants.signature, fixed, variant.choice, self.evaluator)
        self._parameters = checker.parameters
        checker.start(bound.arguments)
        # With one value for each BID, `BID * 8 TO BID * 8 + 7` is seen to have a constant length.
        b.grid, b.guessed_types = cache(self._grid_value), set()
        arrays, scalars = checker.parameters.arrays, checker.parameters.scalars
        memories = tuple(array.memory for array in arrays.values())
        kernel = Kernel(self.routine.name, memories, tuple(scalars.values()), Block(), Block())
        kernel = replace(kernel, threads=variant.lowered.kernel.threads)
        self._arrays = call.arrays(bound)
        refs = references(bound, self._arrays, Placement(device))
        numbers = bound.scalars(replace(variant.lowered, scalars=tuple(scalars)))
        execution = Execution(kernel, [refs[key] for key in arrays], numbers)
        self._run = (PausedThreads if extents else BlockRun)(execution, self.coordinates)
        self.active: Mask = np.ones(math.prod(extents), bool)
        self.ops_built = 0
        self._waiting: WeakSet[ThreadPath] = WeakSet()
        self._tiles: set[Value] = set()  # and threads' numbers: all that is worth freeing
        self._most_tiles = _MOST_SPENT_TILES
        self._execute(b.ir.block)

    @property
    def variables(self) -> dict[str, Any]:
        return self.evaluator.frame.variables

    # ------------------------------------------------------------ running

    def lower(self, build: Callable[[], T]) -> T:
        """Build some IR and run it. If either fails, no variable changes."""
        b, block, before = self.builder, Block(), dict(self.variables)
        b.stores, forms, span = [], b.ir.forms, b.span
        b.ir = type(b.ir)()  # the limit on a kernel's length is for its text, not for its run
        b.ir.forms, b.span = forms, span
        try:
            with deep_stack(), within_limits(self.routine):
                with b.ir.inside(block):
                    result = build()
                self._execute(block)
        except BaseException:
            self.evaluator.frame.variables = before
            raise
        return result

    def perform(self, node: ast.Statement) -> None:
        self._free_tiles()
        if isinstance(self.builder, PausedThreadBuilder):
            self.builder.start_line(node)
        before = dict(self.variables)
        self.lower(lambda: self.evaluator.branches.step(node))
        self.variables[RETURNED] = False
        changed = (value for key, value in self.variables.items() if value is not before.get(key))
        if any(isinstance(part, Array) for value in changed for part in _parts(value)):
            self._tiles -= {value for value in self._tiles if not value.shape}  # a view needs some

    def _execute(self, block: Block) -> None:
        run, every = self._run, list(block.walk())
        self.ops_built += len(every)
        has_loop = any(isinstance(op, ops.For | ops.While) for op in every)
        try:
            with interruptible() if has_loop else nullcontext():
                if isinstance(run, PausedThreads):
                    run.active = self.active
                    run.run_line(block)
                else:
                    deque(run.steps_of(block, (), ()), maxlen=0)
        finally:
            made = [x for op in every for x in op.results]
            made += [x for op in every for inner in op.blocks for x in inner.args]
            self._tiles.update(x for x in made if x in run.values and run.values[x].ndim)

    def keep(self, value: Any) -> None:
        """For a value that no variable holds, but that a later line needs."""
        self._tiles.difference_update(_values_in(value))

    def _free_tiles(self) -> None:
        if len(self._tiles) > self._most_tiles:
            scopes = (self.variables, *(path.variables for path in self._waiting))
            held = {part for scope in scopes for part in _values_in(tuple(scope.values()))}
            for marks in filter(None, [*map(self.builder.marks_of, held)]):
                atoms = masks.atoms(*marks.packed(), marks.known.lanes if marks.known else True)
                held.update(_values_in(tuple(atom.source for atom in atoms)))
            for value in self._tiles - held:
                del self._run.values[value]
            self._tiles &= held
            self._most_tiles = _MOST_SPENT_TILES + 2 * len(self._tiles)

    def _given(self, kind: Type, data: Any) -> Value:
        value = Value(kind)
        self._run.values[value] = np.asarray(data, kind.dtype.numpy)
        return value

    def _grid_value(self, name: str, axis: int | None) -> Value:
        rank, at = len(self.grid), self.coordinates
        if axis is None:
            is_count = name == "BLOCKS"
            number = math.prod(self.grid) if is_count else np.ravel_multi_index(at, self.grid)
        elif -rank <= axis < rank:
            number = (at if name == "BID" else self.grid)[axis]
        else:
            axes = plural(rank, "axis", "axes")
            raise TileBasicError(f"there is no {name}({axis}): the grid has {axes}")
        return self._given(Type(I64), number)

    # ------------------------------------------------------------ divergence and reconvergence

    def set_aside(self, threads: Mask) -> list[ThreadPath]:
        """Takes these of the running threads off, to go on later. The list is of one, or empty."""
        threads = self.active & threads
        if not threads.any():
            return []
        path, self.active = ThreadPath(threads, dict(self.variables)), self.active & ~threads
        self._waiting.add(path)
        return [path]

    def resume(self, paths: Sequence[ThreadPath]) -> None:
        """Goes on with the threads of all these, and with any that are running."""
        paths = [*paths, *self.set_aside(self.active)]
        if paths:
            self.active = reduce(np.logical_or, (path.threads for path in paths))
            keys = {key: None for path in paths for key in path.variables}
            self.evaluator.frame.variables = {
                key: self._merged(key, [path.variables.get(key) for path in paths], paths)
                for key in keys
            }

    def _merged(self, key: str, values: Sequence[Any], paths: Sequence[ThreadPath]) -> Any:
        if all(joins.same(values[0], value) for value in values):
            return values[0]
        if _are_alike_tuples(values):
            return tuple(self._merged(key, items, paths) for items in zip(*values, strict=True))
        if not all(value is None or joins.is_numeric(value) for value in values):
            return reduce(lambda x, y: x if joins.same(x, y) else joins.join_static(x, y), values)
        slot = joins.slot_for(values, {})
        if not isinstance(slot, joins.Slot):
            return slot
        packed = self.lower(lambda: [slot.pack(self.builder, value) for value in values])
        owners, merged = [path.threads for path in paths], []
        for kind, parts in zip(slot.types, zip(*packed, strict=True), strict=True):
            data = np.zeros(self.active.size, kind.dtype.numpy)
            for mask, part in zip(owners, parts, strict=True):
                np.copyto(data, self._run.values[part], where=mask)
            merged.append(self._given(kind, data))
        self._tiles.update(merged)
        return slot.unpack(merged, self.evaluator.flow.spellings.get(key, ""))

    def widen(self, key: str, goal: Any) -> None:
        """Gives a variable the type and shape that the whole kernel has for it here."""
        if key in self.variables:
            self.variables[key] = self._widened(key, self.variables[key], joins.held(goal))

    def _widened(self, key: str, now: Any, goal: Any) -> Any:
        if _are_alike_tuples((now, goal)):
            return tuple(self._widened(key, *pair) for pair in zip(now, goal, strict=True))
        if joins.is_numeric(now) and isinstance(goal, Value | Weak):
            slot = joins.slot_for([now, goal], {})
            if isinstance(slot, joins.Slot):  # unless a typed line gave it another shape
                packed = self.lower(lambda: slot.pack(self.builder, now))
                return slot.unpack(packed, self.evaluator.flow.spellings.get(key, ""))
        return now

    # ------------------------------------------------------------ looking

    def data(self, value: Any) -> Any:
        """What a number or a tile holds now: in a thread kernel, maybe one for each thread."""
        value = value.value if isinstance(value, Weak) else value
        return self._run.values[value] if isinstance(value, Value) else value

    def plain(self, value: Any) -> Any:
        """A number, a NumPy array, a `ByThread`, a constant of another kind, or a tuple of them.

        A tile with absent lanes, or an absent scalar, is a masked array.
        """
        if isinstance(value, tuple):
            return tuple(map(self.plain, value))
        if isinstance(value, Array):
            return self._elements(value)
        holders = self.active
        if isinstance(value, joins.Maybe):
            value, holders = value.value, holders & self.data(value.is_set)
        if is_known(value):
            return value
        data = self.data(value)
        if self.thread_extents and (data.ndim or not holders[self.active].all()):
            return ByThread(np.broadcast_to(data, holders.shape), holders)
        if (present := self.builder.present(value)) is not True:
            flags = self.data(self.lower(lambda: self.builder.tile_of(present, data.shape)))
            if not flags.all():
                return np.ma.masked_array(data, ~flags)
        return data.item() if isinstance(value, Weak) else data[()]

    def _elements(self, array: Array) -> Any:
        """Which may be more than a tile can hold. A thread's own array has a row for each."""
        if not isinstance(array, Strided) or is_constant(array) or self._differs_by_thread(array):
            return self.plain(self.lower(lambda: self.builder.data(array)))
        for key, given in self._parameters.arrays.items():
            if (
                isinstance(given, Strided)
                and array.axes is given.axes
                and array.order == given.order
            ):
                return self._arrays[key].numpy()
        memory, offset = array.memory, int(self.data(array.offset))
        if isinstance(memory, OwnArray) and not memory.is_shared:
            starts = offset + memory.size * np.arange(self.active.size)
            return np.stack([self._read(array, start) for start in starts.tolist()])
        return self._read(array, offset)

    def _differs_by_thread(self, array: Strided) -> bool:
        parts = _parts((array.offset, array.axes, array.shape, array.pad))
        return any(np.ndim(self.data(part)) for part in parts)

    def _read(self, array: Strided, offset: int) -> Any:
        extents, strides, origin = (
            [int(self.data(x)) for x in part] for part in zip(*array.axes, strict=True)
        )
        shape = tuple(int(self.data(n)) for n in array.shape)
        lengths = dict(zip(array.order, shape, strict=True))
        box = tuple(lengths.get(at, 1) for at in range(len(array.axes)))
        run = self._run
        buffers = run.buffers if isinstance(run, PausedThreads) else run.execution.buffers
        pad = np.asarray(0 if array.pad is None else self.data(array.pad), array.dtype.numpy)
        loaded = Window(buffers[array.memory], offset, extents, strides).load(origin, box, pad)
        return np.moveaxis(loaded, array.order, range(len(shape))).reshape(shape)


def _may_wait(kernel: Kernel) -> bool:
    """For another block or thread, which takes a WHILE that reads memory."""
    loops = (op for op in kernel.walk() if isinstance(op, ops.While))
    return any(op.effect & Effect.READ for loop in loops for op in loop.body.walk())


def _are_alike_tuples(values: Sequence[Any]) -> bool:
    return all(type(x) is tuple and len(x) == len(values[0]) for x in values)


def _parts(value: Any) -> Iterator[Any]:
    """Without the tuples and wrappings."""
    if isinstance(value, tuple):
        for item in value:
            yield from _parts(item)
    elif isinstance(value, joins.Maybe):
        yield from _parts((value.value, value.is_set))
    else:
        yield value.value if isinstance(value, Weak) else value


def _values_in(value: Any) -> Iterator[Value]:
    return (part for part in _parts(value) if isinstance(part, Value))


def _block_in(grid: Shape, at: Shape, name: str) -> Shape:
    if 0 in grid:
        raise TileBasicError(f"{name} has no block to enter: its grid is {format_shape(grid)}")
    block = at or (0,) * len(grid)
    if len(block) != len(grid) or not all(0 <= i < n for i, n in zip(block, grid, strict=True)):
        last = ", ".join(str(n - 1) for n in grid)
        raise TileBasicError(
            f"{name} has no {format_block(block)}: its grid has {format_grid(grid)}",
            hint=f"blocks count from 0, so the last is AT {last}",
        )
    return block
