"""What the emitters of single ops share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tilebasic.devices.gpu.emit import ptx
from tilebasic.devices.gpu.emit.allocator import Allocator
from tilebasic.devices.gpu.emit.code import B32, B64, TRUE, Code, Register
from tilebasic.devices.gpu.layouts import Layout, coordinate, subsets
from tilebasic.devices.gpu.ops import Multiply
from tilebasic.devices.gpu.plan import Plan
from tilebasic.ir.contraction import fusable_products
from tilebasic.ir.core import Array, Kernel, Shape, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import written_groups
from tilebasic.semantics.dtypes import DType

_CONSUMERS_BARRIER = 1


class Tile(NamedTuple):
    """What one thread holds of a tile, by the part of the index that the register stands for."""

    layout: Layout
    dtype: DType
    registers: dict[int, Register]

    @classmethod
    def of(cls, layout: Layout, dtype: DType, registers: Sequence[Register]) -> "Tile":
        return cls(layout, dtype, dict(zip(subsets(layout.registers), registers, strict=True)))

    def in_order(self) -> list[Register]:
        return [self.registers[index] for index in subsets(self.layout.registers)]


class Parameters(NamedTuple):
    tensor_maps: list[Register]
    arrays: dict[Array, Register]
    status: Register
    launch: Register


class State:
    def __init__(
        self, code: Code, kernel: Kernel, plan: Plan, parameters: Parameters, shared: Register
    ) -> None:
        self.code, self.kernel, self.plan, self.parameters = code, kernel, plan, parameters
        self.facts, self.written = Facts.of(kernel), written_groups(kernel)
        self.fusable = fusable_products(kernel)
        self.units = {op.unit for op in kernel.walk() if isinstance(op, Multiply)}
        self.shared, self.allocator = shared, Allocator()
        self.allocations: dict[Value, int] = {}
        self.target, self.warps, self.layout = plan.target, plan.warps, plan.layout
        self.deferred: list[Callable[[], None]] = []  # copies, for the next multiply to emit
        self.tiles: dict[Value, Tile] = {}
        self.chains: dict[Value, int] = {}  # how many integer ops in a row lead to each
        self.thread: Register = ptx.special(code, "tid.x")
        self.warp: Register = None  # the same as a part of `thread`, but known to be uniform
        self.block_number: Register = None

    def scalar(self, value: Value) -> Register:
        return self.tiles[value].registers[0]

    def index(self, value: Value) -> Register:
        """An I64 scalar, in a form that shows LLVM if it fits 32 bits."""
        register = self.scalar(value)
        if self.facts.fits_32_bits(value):
            return self.code.sext(self.code.trunc(register, B32), B64)
        return register

    def define(self, value: Value, registers: Sequence[Register]) -> None:
        self.tiles[value] = Tile.of(self.plan.layout(value), value.dtype, registers)

    def flatten(self, values: Sequence[Value]) -> list[Register]:
        return [register for value in values for register in self.tiles[value].in_order()]

    def unflatten(self, values: Sequence[Value], registers: Sequence[Register]) -> None:
        remaining = iter(registers)
        for value in values:
            count = 1 << self.plan.layout(value).registers.bit_count()
            self.define(value, [next(remaining) for _ in range(count)])

    def coordinate(self, layout: Layout, shape: Shape, axis: int) -> Register:
        """This thread's part of its elements' coordinate."""
        return self.code.linear(
            self.thread, [coordinate(shape, axis, bit) for bit in layout.threads]
        )

    def is_first_copy(self, layout: Layout) -> Register:
        return self.code.masked_is(self.thread, layout.copies, 0)

    def barrier(self) -> None:
        number = _CONSUMERS_BARRIER if self.plan.producer else 0
        ptx.barrier(self.code, number, 32 * self.plan.warps)
        self.allocator.stale = frozenset()

    def allocate(self, size: int) -> int:
        offset, is_stale = self.allocator.allocate(size)
        if is_stale:
            self.barrier()
        return offset

    def address(self, offset: int) -> Register:
        return self.code.plus(self.shared, offset)

    @contextmanager
    def scratch(self, size: int) -> Iterator[Register]:
        offset = self.allocate(size)
        yield self.address(offset)
        self.allocator.free(offset)

    @contextmanager
    def repeating(self, again: Register = TRUE) -> Iterator[None]:
        """Around a loop's body: scratch that it leaves stale would be written again too soon."""
        before = self.allocator.stale
        yield
        if not self.allocator.stale <= before:
            with self.code.if_then(again):
                self.barrier()
        self.allocator.stale = before
