"""Launching a `Program`: its grid, its tensor maps and its packed parameters."""

import ctypes
import math
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tilebasic.devices.base import ArrayRef, Executable, Prepared
from tilebasic.devices.gpu.driver import TENSOR_MAP_BYTES, Driver, Start, TensorLayout
from tilebasic.devices.gpu.memory import GpuAllocation
from tilebasic.devices.gpu.program import Program, TensorMap
from tilebasic.devices.gpu.status import Monitor, Origin
from tilebasic.errors import TileBasicError
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Number, Shape
from tilebasic.ir.evaluate import Formula, evaluate_formula, evaluate_grid, formula_of
from tilebasic.semantics.dtypes import F32, F64, U64, DType

MAX_BLOCKS = 2**31 - 1
_MAX_PLANS = 2048  # more than the launches that a stream can queue
_MAX_ENCODINGS = 256
_WORD = 8


class _Encodings(dict[int, bytes]):
    """The tensor maps of one layout, by the array's address."""

    def __init__(self, encode: Callable[[int], bytes]) -> None:
        self._encode = encode

    def __missing__(self, pointer: int) -> bytes:
        if len(self) >= _MAX_ENCODINGS:
            self.clear()
        encoded = self[pointer] = self._encode(pointer)
        return encoded


class _Plan(NamedTuple):
    """All of a launch that follows from its sizes and strides."""

    start: Start | None  # None if the grid is empty
    maps: list[tuple[_Encodings, int]]  # each with its array's place
    origin: Origin


def _scalar_places(formula: Formula | None) -> Iterator[int]:
    match formula:
        case ("scalar", place):
            yield place
        case (str(name), *operands) if name != "constant":
            for operand in operands:
                yield from _scalar_places(operand)


def _plan_key(kernel: Kernel, program: Program) -> Callable[[Sequence[Number]], Any]:
    """Picks out the scalars that a plan depends on, so that the others may change for free."""
    formulas = [formula_of(kernel, extent) for extent in kernel.grid]
    if None in formulas:
        return tuple
    for tensor_map in program.tensor_maps:
        formulas += (tensor_map.offset, *tensor_map.extents, *tensor_map.strides)
    places = {place for formula in formulas for place in _scalar_places(formula)}
    return itemgetter(*places) if places else len


def _scalar_format(dtype: DType) -> str:
    return {F64: "d", F32: "f4x", U64: "Q"}.get(dtype, "8s" if dtype.is_float else "q")


def _scalar_converter(dtype: DType) -> Callable[[Number], Any]:
    """To what `_scalar_format` packs, for the floats that `struct` cannot round by itself."""
    if dtype is F32:
        return lambda number: ctypes.c_float(number).value
    return lambda number: np.asarray(number, dtype.numpy).tobytes()


class GpuExecutable(Executable):
    def __init__(
        self, kernel: Kernel, program: Program, driver: Driver, monitor: Monitor, retired: list[Any]
    ) -> None:
        """When this is collected, what running launches may still need goes into `retired`."""
        self.kernel, self.program = kernel, program
        self._driver, self._monitor = driver, monitor
        self._module = driver.load(program)
        self._key = _plan_key(kernel, program)
        self._plans: dict[Any, _Plan] = {}
        self._old_plans: dict[Any, _Plan] = {}  # kept for the failures of launches still queued
        self._zeros: dict[TensorMap, GpuAllocation] = {}
        self._retired = retired
        self._prints = any(isinstance(op, ops.Print) for op in kernel.walk())
        self._may_stick = any(isinstance(op, ops.While) for op in kernel.walk())
        self._lock = monitor.lock if self._prints else threading.Lock()
        self._lay_out_parameters()

    def __del__(self) -> None:
        if hasattr(self, "_retired"):
            self._retired.append((self._module, self._plans, self._zeros))

    def _lay_out_parameters(self) -> None:
        dtypes = [scalar.value.dtype for scalar in self.kernel.scalars]
        self._converters = [
            (place, _scalar_converter(dtype))
            for place, dtype in enumerate(dtypes)
            if dtype.is_float and dtype is not F64
        ]
        formats = [f"{TENSOR_MAP_BYTES}s"] * len(self.program.tensor_maps)
        formats += ["Q"] * len(self.kernel.arrays) + [*map(_scalar_format, dtypes), "Q", "Q"]
        layout = struct.Struct("<" + "".join(formats))
        self._pack = layout.pack_into
        self._buffer = (ctypes.c_uint64 * (layout.size // _WORD))()
        self._table = (ctypes.c_void_p * len(formats))()
        address = ctypes.addressof(self._buffer)
        for place, text in enumerate(formats):
            self._table[place] = address
            address += struct.calcsize("<" + text)

    def prepare(self, arrays: Sequence[ArrayRef], scalars: Sequence[Number]) -> Prepared:
        plan, packable = self._plans.get(self._key(scalars)) or self._plan(scalars), [*scalars]
        for place, convert in self._converters:
            packable[place] = convert(scalars[place])
        return partial(self._start, *plan, (*packable, self._monitor.address))

    def _start(
        self,
        start: Start | None,
        maps: list[tuple[_Encodings, int]],
        origin: Origin,
        trailing: tuple[Any, ...],
        leading: list[Any],
        stream: int,
    ) -> None:
        monitor = self._monitor
        if monitor.signals.failed or self._prints:
            self._before_waiting(stream)
        if start is None:
            return
        if maps:
            leading[:0] = [encodings[leading[place]] for encodings, place in maps]
        with self._lock:
            number = next(monitor.launches) + origin.number
            self._pack(self._buffer, 0, *leading, *trailing, number)
            start(stream)
            if stream and self._driver.is_capturing(stream):  # the default stream never is
                monitor.in_graphs.add(self)
            if self._may_stick and not stream:
                monitor.may_be_stuck = True
            if self._prints:
                monitor.write_prints(self.kernel, stream)
                monitor.raise_failure()

    def _before_waiting(self, stream: int) -> None:
        if not self._driver.is_capturing(stream):
            self._monitor.raise_failure()
        elif self._prints:
            message = f"{self.kernel.name} has a PRINT, so a CUDA graph cannot capture it"
            raise TileBasicError(message, self.kernel.span)

    def _plan(self, scalars: Sequence[Number]) -> _Plan:
        grid = evaluate_grid(self.kernel, scalars)
        origin = self._monitor.new_origin(self.kernel, grid)
        if 0 in grid:
            plan = _Plan(None, [], origin)
        else:
            start = self._module.starter(*self._cuda_grid(grid), ctypes.addressof(self._table))
            maps = [(self._encodings(m, scalars), m.array) for m in self.program.tensor_maps]
            plan = _Plan(start, maps, origin)
        if len(self._plans) >= _MAX_PLANS:
            self._old_plans, self._plans = self._plans, {}
        self._plans[self._key(scalars)] = plan
        return plan

    def _cuda_grid(self, grid: Shape) -> tuple[int, int]:
        """How many CUDA blocks to launch, and how many of them make a cluster."""
        if self.kernel.threads and math.prod(grid) > MAX_BLOCKS:
            message = f"the grid of {self.kernel.name} has {math.prod(grid):,} blocks"
            raise TileBasicError(f"{message}, and a thread kernel's may have {MAX_BLOCKS:,}")
        axis, total, resident = (
            self.program.cluster_axis,
            math.prod(grid),
            self._module.resident_blocks,
        )
        # A cluster takes about a microsecond longer to start, which one wave does not win back.
        is_short = self.program.persistent and total <= resident(1)
        paired = axis is not None and grid[axis] % 2 == 0 and not is_short and resident(2) > 0
        cluster = 2 if paired else 1
        limit = resident(cluster) if self.program.persistent else MAX_BLOCKS
        if (uneven := self.program.uneven_axis) is not None and not is_short:
            # With no factor in common, each CUDA block meets every kind of pair in turn.
            pairs = -(-grid[uneven] // 2)
            return next(n for n in range(limit, 0, -1) if math.gcd(n, pairs) == 1), 1
        # The fewest that need no more waves: idle processors leave power for the others' clocks.
        waves = -(-total // (limit // cluster * cluster))
        return -(-total // (waves * cluster)) * cluster, cluster

    def _encodings(self, spec: TensorMap, scalars: Sequence[Number]) -> _Encodings:
        def evaluate(formula: Formula) -> int:
            if isinstance(formula, int):
                return formula
            if formula[0] == "scalar":  # as most are, and NumPy would be slow about it
                return int(scalars[formula[1]])
            return evaluate_formula(formula, self.kernel, scalars)

        size, encode = spec.dtype.size, self._driver.encode_tensor_map
        extents = tuple(map(evaluate, spec.extents))
        if min(extents) <= 0:
            rank = len(extents)
            single = TensorLayout(size, (1,) * rank, (16,) * (rank - 1), spec.box, spec.swizzle)
            encoded = encode(self._zeros_for(spec), single)
            return _Encodings(lambda pointer: encoded)
        # An axis of one element is never stepped along, and may have come with any stride.
        axes = zip(extents[1:], spec.strides, strict=True)
        strides = tuple(evaluate(stride) * size if extent > 1 else 16 for extent, stride in axes)
        layout = TensorLayout(size, extents, strides, spec.box, spec.swizzle)
        offset = evaluate(spec.offset) * size
        return _Encodings(lambda pointer: encode(pointer + offset, layout))

    def _zeros_for(self, spec: TensorMap) -> int:
        """Each map has its own, since a bulk store writes to them."""
        if spec not in self._zeros:
            zeros = self._zeros[spec] = GpuAllocation(self._driver, 16, 0)
            self._driver.zero(zeros.pointer, 16, 0)
            self._monitor.wait(0)
        return self._zeros[spec].pointer
