"""Makes a launch plan, by a dry run of a call with `Symbol`s for its sizes, addresses and numbers.

The ordinary code runs: the signature's checks, the choice of a variant, the search for hazards,
and for a FUNCTION the interpreter. Each comparison that it makes becomes one of the plan's guards.
Arrays have no elements here, so a FUNCTION that looks at one cannot be recorded. For

    FUNCTION Twice(X) : RETURN Scale(Scale(X)) : END FUNCTION

the plan makes two arrays of X's size, launches twice, and returns the second array.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NoReturn, cast

import numpy as np

from tilebasic.check.arguments import ConstantArgument
from tilebasic.devices.base import ArrayRef, Device, Executable
from tilebasic.devices.tape import FIRST_INPUT, FRAME, Frame, Tape
from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Shape
from tilebasic.ir.symbols import Integer, NeedsValues, Symbol, compute, peek, pinned
from tilebasic.operations.builder import flatten
from tilebasic.operations.symbolic import pinned_value, unwrapped
from tilebasic.runtime import copying, hazards, native, tuning
from tilebasic.runtime.arrays import is_whole_storage, movable
from tilebasic.runtime.binding import Call
from tilebasic.runtime.locks import compiling
from tilebasic.runtime.memory_order import in_memory_order
from tilebasic.runtime.plans import ArrayUse, LaunchPlan, Lookups, NewArray
from tilebasic.runtime.purity import only_launches
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.storage import HOST_ALIGNMENT, Placement, Storage
from tilebasic.runtime.strides import Strides, axis_order, dense_strides, reach
from tilebasic.runtime.variants import current_variants
from tilebasic.runtime.words import ArrayKind, Description, NumberKind, TupleKind, is_bare
from tilebasic.semantics.dtypes import I64, U8, DType
from tilebasic.syntax import ast
from tilebasic.values.core import NONE, HostArray, Routine, Weak
from tilebasic.values.nested_arrays import NestedArray, on_common_axes

_MOST_LAUNCHES = 512
_MOST_TEMPORARIES = 24  # that have memory of their own. A plan may also copy every argument.
_SMALL_ARENA = 16 << 20  # bytes, within which there may be any number of them
_PART_ALIGNMENT = 256

# Calls a routine on a recorder's stand-ins: the arguments, the named ones and a kernel's OVER.
DryRun = Callable[["Recorder", Routine, Sequence[Any], Mapping[str, Any], Shape], Any]


class NotRecordable(Exception):
    """The FUNCTION does more than a plan can repeat."""


class LongLoop(NotRecordable):
    """Recording a lap takes about as long as interpreting a call, so that many calls come first."""

    def __init__(self, laps: int) -> None:
        self.laps = laps


class _Unplaced(Storage):
    """Memory whose address is known only when the plan runs."""

    def __init__(self, dtype: DType, count: Any, zeroed: bool, base: Any, placed: Symbol) -> None:
        super().__init__(dtype, count, zeroed)
        self.base, self.placed = base, placed  # its address for the guards, and for the launches
        self.is_used = self.is_written = self.is_overwritten = False
        self.is_assigned = self.is_result = False
        self.launches = range(0)  # from the first that uses it to the last

    @property
    def needs_zeros(self) -> bool:
        return self.starts_as_zeros and not self.is_overwritten

    def address(self, device: Device) -> Any:
        return self.base

    def read(self) -> NoReturn:
        raise NotRecordable

    def pointer(self, place: Placement, writes: bool) -> NoReturn:
        raise NotRecordable

    reach = property(read)


class Recorder:
    def __init__(
        self, described: Description, device: Device, fixed: frozenset[int], is_function: bool
    ) -> None:
        """`fixed` are the registers of the inputs that get plain numbers in place of symbols."""
        self.device, self._fixed, self._is_function = device, fixed, is_function
        self._tape = Tape(len(described.words))
        self._given: list[_Unplaced] = []
        self._new: list[_Unplaced] = []
        self._workspace: HostArray | None = None
        self._launches, self.lookups = 0, Lookups()
        self.most_laps = math.inf
        self._words = enumerate(described.words, FIRST_INPUT)
        kinds = iter(described.kinds)
        self.values = [self._value(kind, kinds) for kind in kinds]

    # ------------------------------------------------------------ the arguments

    def _value(self, kind: object, following: Iterator[object], in_list: bool = False) -> Any:
        match kind:
            case TupleKind(length, by_reference):
                return tuple(
                    self._value(next(following), following, by_reference) for _ in range(length)
                )
            case NumberKind(dtype, is_weak):
                if not isinstance(symbol := self._input(dtype), Symbol):
                    return symbol if is_weak else dtype.scalar(symbol)
                return Weak(symbol) if is_weak else symbol
            case ArrayKind():
                return self._array(kind, in_list)
        assert isinstance(kind, ConstantArgument)
        return kind.value

    def _input(self, dtype: DType = I64, least: int = I64.limits[0]) -> Any:
        symbol = self._tape.input(*next(self._words), dtype, least)
        return symbol.pinned() if symbol.register in self._fixed else symbol

    def _array(self, kind: ArrayKind, in_list: bool) -> HostArray:
        dtype, rank, readonly, nesting = kind
        address = self._tape.input(*next(self._words))
        shape = tuple(self._input(least=0) for _ in range(rank))
        strides = tuple(self._input() for _ in range(rank))
        if nesting:
            shape, strides = tuple(map(pinned, shape)), tuple(map(pinned, strides))
        placed = self._tape.late(address.register)
        self._given.append(_Unplaced(dtype, math.prod(shape), False, address, placed))
        array = HostArray(
            dtype=dtype,
            shape=shape,
            storage=self._given[-1],
            offset=0,
            strides=strides,
            readonly=readonly,
            in_list=in_list,
        )
        return NestedArray.of(array, nesting) if nesting else array

    # ------------------------------------------------------------ what the call does

    def start_loop(self, laps: float) -> None:
        if laps > self.most_laps:
            raise LongLoop(int(min(laps, 1e18)))

    def new_array(self, dtype: DType, shape: Shape, strides: Strides, zeroed: bool) -> HostArray:
        base = -(1 << 61) - (len(self._new) << 50)  # aligned, and far from every other
        placed = self._tape.late(self._tape.block([0]))
        self._new.append(_Unplaced(dtype, math.prod(shape), zeroed, base, placed))
        return HostArray(
            dtype=dtype,
            shape=shape,
            storage=self._new[-1],
            offset=0,
            strides=strides,
            temporary=True,
        )

    def launch(
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape
    ) -> tuple[HostArray, ...]:
        """Gives the OUT arrays that were left out."""
        device = self.device
        with compiling:
            call = Call(current_variants(routine), args, keywords, over, device)
            call = in_memory_order(call)
            variant = tuning.choose(call, device)
            self.lookups.update(call.variants.lookups)
            if spoilt := hazards.inputs_to_copy(call, variant):
                copies = {key: hazards.snapshot(call.given[key], self._copy) for key in spoilt}
                return self.launch(routine, [], call.given | copies, over)
            executable, lowered = variant.executable(device), variant.lowered
        arrays, groups = dict(call.given), [array.group for array in lowered.kernel.arrays]
        for key, output in call.outputs.items():
            arrays[key] = self.new_array(output.dtype, output.shape, output.strides, True)
        references = []
        for key, group in zip(lowered.arrays, groups, strict=True):
            shape, strides = call.arrays[key].shape, call.arrays[key].strides
            writes = call.variants.signature.arrays[key].is_out
            fills = writes and groups.count(group) == 1 and not lowered.needs_zeros(key, shape)
            references.append(self._use(arrays[key], shape, strides, writes, fills))
        scalars = call.scalars(lowered)
        with compiling:
            launches = executable.split_launch(references, scalars, self._take_workspace)
        for code, given in launches:
            self._start(code, given, scalars)
        return tuple(arrays[key] for key in call.outputs)

    def _take_workspace(self, size: int) -> ArrayRef:
        """All the plan's launches share one, which is as large as any of them needs."""
        if not self._workspace:
            self._workspace = self.new_array(U8, (size,), (1,), zeroed=False)
        memory = movable(self._workspace)
        memory.size = cast(int, compute("max", memory.size, size))
        return self._use(self._workspace, (size,), (1,), writes=True, fills=False)

    def _copy(self, array: HostArray) -> HostArray:
        shape = array.shape
        strides = dense_strides(shape, axis_order(shape, array.strides))
        copy = self.new_array(array.dtype, shape, strides, zeroed=False)
        self.copy(copy, array)
        return copy

    def assign(self, target: HostArray, source: HostArray) -> bool:
        """A program's copy. False if the host must make it."""
        pair = on_common_axes(target, source)
        if not pair or not isinstance(movable(target), _Unplaced):
            return False
        for memory in map(movable, pair):
            if isinstance(memory, _Unplaced) and not memory.is_written:
                memory.is_assigned = True
        self.copy(pair[0], self._copy(pair[1]) if self._may_overlap(*pair) else pair[1])
        return True

    def _may_overlap(self, first: HostArray, second: HostArray) -> bool:
        """Two arguments may be the same memory."""
        one, other = movable(first), movable(second)
        if one is not other and not (one in self._given and other in self._given):
            return False
        (a, b), (c, d) = (
            [
                movable(x).address(self.device) + (x.offset + end) * x.dtype.size
                for end in reach(x.shape, x.strides)
            ]
            for x in (first, second)
        )
        return bool(compute("lt", a, d) & compute("lt", c, b))

    def copy(self, target: HostArray, source: HostArray) -> None:
        """Convert and copy between arrays of one shape that do not overlap."""
        if 0 in target.shape:
            return
        read = self._use(source, source.shape, source.strides, writes=False, fills=False)
        written = self._use(target, target.shape, target.strides, writes=True, fills=True)
        with compiling:
            self._start(*copying.launch_for(self.device, written, read))

    def _use(
        self, array: HostArray, shape: Shape, strides: Strides, writes: bool, fills: bool
    ) -> ArrayRef:
        memory, size = movable(array), array.dtype.size
        # The host has computed its elements, or it stands for a number.
        if not isinstance(memory, _Unplaced) or (self._is_function and not array.shape):
            raise NotRecordable
        if fills and not memory.is_used:
            memory.is_overwritten = math.prod(shape) * size == memory.size
        memory.is_used, memory.is_written = True, memory.is_written or writes
        return ArrayRef(memory.base + array.offset * size, array.dtype, shape, strides, memory)

    def _start(self, code: Executable, arrays: Sequence[ArrayRef], scalars: Sequence[Any]) -> None:
        self._launches += 1
        if self._launches > _MOST_LAUNCHES:
            raise NotRecordable
        placed = []
        for array in arrays:
            memory = array.owner
            assert isinstance(memory, _Unplaced)
            memory.launches = range(memory.launches.start or self._launches, self._launches + 1)
            pointer = memory.placed + (array.pointer - memory.base)
            placed.append(array._replace(pointer=pointer, owner=None))
        code.record(self._tape, placed, scalars)

    # ------------------------------------------------------------ the plan

    def plan(self, result: Any) -> LaunchPlan:
        new_arrays: dict[_Unplaced, NewArray] = {}
        give = self._result(result, new_arrays, self._is_function or type(result) is not tuple)
        temporaries = [x for x in self._new if x.is_used and not x.is_result and x.size]
        slots = _shared([x for x in temporaries if not x.needs_zeros])
        zeroed = [[x] for x in temporaries if x.needs_zeros]
        are_many = len(slots) + len(zeroed) > max(_MOST_TEMPORARIES, len(self._given))
        if are_many and sum(map(_size, (*slots, *zeroed))) > _SMALL_ARENA:
            raise NotRecordable
        for parts in filter(None, (slots, zeroed)):
            new_arrays[parts[0][0]] = self._arena(parts)
        uses = [
            ArrayUse(place, memory.placed.register, memory.is_written, memory.is_overwritten)
            for place, memory in enumerate(self._given)
            if memory.is_used
        ]
        playback, made = self._tape.finish(), list(new_arrays.values())
        assigned = [at for at, memory in enumerate(self._given) if memory.is_assigned]
        ending = None if result is None else give
        return LaunchPlan(playback, self.lookups, uses, made, ending, assigned)

    def refusal(self, calls: int | None = None) -> LaunchPlan:
        """For ever, or for so many calls."""
        waits = None if calls is None else iter(range(calls))
        return LaunchPlan(self._tape.finish(), self.lookups, interprets=True, waits=waits)

    def _result(
        self, value: Any, new_arrays: dict[_Unplaced, NewArray], has_elements: bool
    ) -> Callable[[Frame, list[Any]], Any]:
        """With `has_elements`, an array of no axes stands for its one element."""
        if type(value) is tuple:
            first = len(new_arrays)
            parts = [self._result(item, new_arrays, has_elements) for item in value]
            if all(isinstance(item, HostArray) and item.shape for item in value):  # a kernel's are
                arrays = slice(first, len(new_arrays))
                return lambda frame, made: tuple(made[arrays])
            return lambda frame, made: tuple([part(frame, made) for part in parts])
        if value is NONE or not is_bare(value):
            raise NotRecordable
        if not isinstance(value, HostArray):
            read = self._tape.reader(
                value.value if isinstance(value, Weak) else pinned_value(value)
            )
            return lambda frame, made: read(frame)
        memory, place = movable(value), len(new_arrays)
        if not isinstance(memory, _Unplaced) or memory not in self._new or memory.is_result:
            raise NotRecordable
        if (value.readonly and not value.is_copy) or not is_whole_storage(value):
            raise NotRecordable
        memory.is_result = True
        if value.shape or not has_elements:
            new_arrays[memory] = self._to_make(memory, value.dtype, value.shape, value.strides)
            return lambda frame, made: made[place]
        if self.device.memory:  # otherwise its one element is there when the launches return
            raise NotRecordable
        at, kind = memory.placed.register, value.dtype.numpy
        self._tape.point_at_zeros(at, HOST_ALIGNMENT)
        return lambda frame, made: np.ndarray(
            (), kind, memoryview(frame), frame[at] - frame[FRAME]
        )[()]

    def _to_make(
        self, memory: _Unplaced, dtype: DType, shape: Sequence[Integer], strides: Sequence[Integer]
    ) -> NewArray:
        layout = self._tape.block([*shape, *strides])
        return NewArray(dtype, layout, len(shape), memory.needs_zeros, memory.placed.register)

    def _arena(self, slots: Sequence[Sequence[_Unplaced]]) -> NewArray:
        """One allocation for several temporaries, since each costs as much as a few launches."""
        end, places = cast(Integer, 0), []
        for slot in slots:
            start = (end + _PART_ALIGNMENT - 1) // _PART_ALIGNMENT * _PART_ALIGNMENT
            offset = self._tape.block([start])
            places += [(part.placed.register, offset) for part in slot]
            end = start + _size(slot)
        return self._to_make(slots[0][0], U8, [end], [1])._replace(later_parts=places[1:])


def _shared(temporaries: Sequence[_Unplaced]) -> list[list[_Unplaced]]:
    """Groups of them that can have the same memory, since no two are in use at once."""
    slots: list[list[_Unplaced]] = []
    for memory in sorted(temporaries, key=lambda x: x.launches.start):
        free = [slot for slot in slots if slot[-1].launches.stop <= memory.launches.start]
        if free:
            min(free, key=lambda slot: abs(peek(slot[-1].size) - peek(memory.size))).append(memory)
        else:
            slots.append([memory])
    return slots


def _size(slot: Sequence[_Unplaced]) -> Any:
    return reduce(partial(compute, "max"), (memory.size for memory in slot))


def record(
    routine: Routine,
    names: Collection[str],
    over: int,
    described: Description,
    device: Device,
    dry_run: DryRun,
    most_laps: float = math.inf,
) -> LaunchPlan:
    """See `find_plan`.

    What fails on symbols is tried again on plain numbers, so an error is always the usual one.
    A FUNCTION's is left for the interpreter to raise, after what comes before it.
    """
    is_function = isinstance(routine.node, ast.Function)
    if device.uses_llvm:
        native.load()
    every = frozenset(range(FIRST_INPUT, FIRST_INPUT + len(described.words)))
    fixed = frozenset[int]()
    while True:
        recorder = Recorder(described, device, fixed, is_function)
        recorder.most_laps = most_laps
        values, end = recorder.values, len(recorder.values) - over
        named = dict(zip(names, values[end - len(names) : end], strict=True))
        grid = cast(Shape, tuple(map(unwrapped, values[end:])))
        passed = (x for x in flatten(values) if isinstance(x, Routine))
        if is_function and not only_launches(routine, *passed, lookups=recorder.lookups):
            return recorder.refusal()
        try:
            with deep_stack():
                args = values[: end - len(names)]
                return recorder.plan(dry_run(recorder, routine, args, named, grid))
        except LongLoop as loop:
            return recorder.refusal(loop.laps)
        except NotRecordable:
            return recorder.refusal()
        except Exception as trouble:
            if fixed == every and is_function and isinstance(trouble, TileBasicError):
                return recorder.refusal()
            if fixed == every:
                raise
            needed = trouble.registers if isinstance(trouble, NeedsValues) else fixed
            fixed = every if needed <= fixed else fixed | needed
