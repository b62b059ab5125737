"""What the emitters of single ops share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from tilebasic.devices.gpu.emit import elements, ptx
from tilebasic.devices.gpu.emit.code import B32, B64, TRUE, Code, Register
from tilebasic.devices.gpu.layouts import VECTOR_BYTES, RegisterLayout, coordinate, subsets
from tilebasic.devices.gpu.ops import Multiply
from tilebasic.devices.gpu.scheduled import ScheduledKernel
from tilebasic.errors import Span
from tilebasic.ir.contraction import fusable_products
from tilebasic.ir.core import ArrayMemory, Shape, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import users_of, written_groups
from tilebasic.semantics.dtypes import BOOL, DType

_CONSUMERS_BARRIER = 1


class HeldTile(NamedTuple):
    """What one thread holds of a tile, by the part of the index that the register stands for."""

    layout: RegisterLayout
    dtype: DType
    registers: dict[int, Register]

    @classmethod
    def of(cls, layout: RegisterLayout, dtype: DType, registers: Sequence[Register]) -> "HeldTile":
        return cls(layout, dtype, dict(zip(subsets(layout.registers), registers, strict=True)))

    def in_order(self) -> list[Register]:
        return [self.registers[index] for index in subsets(self.layout.registers)]


class EntryParameters(NamedTuple):
    tensor_maps: list[Register]
    arrays: dict[ArrayMemory, Register]
    status: Register
    launch: Register


class State:
    def __init__(
        self, code: Code, kernel: ScheduledKernel, parameters: EntryParameters, shared: Register
    ) -> None:
        self.code, self.parameters, self.shared = code, parameters, shared
        self.target, self.written, self.users = (
            kernel.target,
            written_groups(kernel),
            users_of(kernel),
        )
        self.units = {op.unit for op in kernel.walk() if isinstance(op, Multiply)}
        self.take_role(kernel)
        self.places: list[Span] = []  # what the code's line numbers stand for
        self.scratch_bytes = self._scratch_start = self._scratch_used = 0
        self.is_producer = False
        self.has_next_block: Register = TRUE
        self.stopped: Register = None  # a cell that says that a WHILE was cut short
        self.deferred: list[Callable[[], None]] = []  # copies, for a later op to emit
        self.tiles: dict[Value, HeldTile] = {}
        self.chains: dict[Value, int] = {}  # how many integer ops in a row lead to each
        self.thread: Register = ptx.special(code, "tid.x")
        self.warp: Register = None  # the same as a part of `thread`, but known to be uniform
        self.block_number: Register = None

    def take_role(self, kernel: ScheduledKernel) -> None:
        """What follows is the code of one of `ScheduledKernel.roles`."""
        self.kernel, self.warps, self.layout = kernel, kernel.warps, kernel.layout
        self.facts, self.fusable = Facts.of(kernel), fusable_products(kernel)

    def scalar(self, value: Value) -> Register:
        return self.tiles[value].registers[0]

    def index(self, value: Value) -> Register:
        """An I64 scalar, in a form that shows LLVM if it fits 32 bits."""
        register = self.scalar(value)
        if self.facts.fits_32_bits(value):
            return self.code.sext(self.code.trunc(register, B32), B64)
        return register

    def define(self, value: Value, registers: Sequence[Register]) -> None:
        self.tiles[value] = HeldTile.of(self.layout(value), value.dtype, registers)

    def _count(self, value: Value) -> int:
        return 1 << self.layout(value).registers.bit_count()

    def _is_packed(self, value: Value) -> bool:
        return value.dtype is not BOOL and value.dtype.size < 4 <= value.dtype.size * self._count(
            value
        )

    def _in_words(self, value: Value) -> list[int]:
        """Its registers. If they are packed, those just short of the next lane's come first."""
        layout, run = self.layout(value), 0
        bit = layout.lanes[0] >> 1 if self._is_packed(value) else 0
        while bit & layout.registers:
            run, bit = run | bit, bit >> 1
        return [first | i for first in subsets(layout.registers & ~run) for i in subsets(run)]

    def flatten(self, values: Sequence[Value]) -> list[Register]:
        """Narrow tiles cross branches in words, as loaded, so that no move waits for a load."""
        registers = []
        for value in values:
            own = [self.tiles[value].registers[index] for index in self._in_words(value)]
            registers += (
                elements.pack(self.code, own, value.dtype) if self._is_packed(value) else own
            )
        return registers

    def unflatten(self, values: Sequence[Value], registers: Sequence[Register]) -> None:
        remaining = iter(registers)
        for value in values:
            count, dtype = self._count(value), value.dtype
            if self._is_packed(value):
                words = list(islice(remaining, count * dtype.size // 4))
                own = zip(
                    self._in_words(value),
                    elements.unpack(self.code, words, dtype, count),
                    strict=True,
                )
                self.tiles[value] = HeldTile(self.layout(value), dtype, dict(own))
            else:
                self.define(value, list(islice(remaining, count)))

    def coordinate(self, layout: RegisterLayout, shape: Shape, axis: int) -> Register:
        """This thread's part of its elements' coordinate."""
        return self.code.linear(
            self.thread, [coordinate(shape, axis, bit) for bit in layout.threads]
        )

    def is_first_copy(self, layout: RegisterLayout) -> Register:
        return self.code.masked_is(self.thread, layout.copies, 0)

    @property
    def barrier_number(self) -> int:
        return _CONSUMERS_BARRIER if self.kernel.producer else 0

    def barrier(self) -> None:
        ptx.barrier(self.code, self.barrier_number, 32 * self.warps)

    def address(self, offset: int) -> Register:
        return self.code.plus(self.shared, offset)

    def open_scratch(self, start: int, size: int) -> None:
        self._scratch_start, self.scratch_bytes, self._scratch_used = start, size, 0

    def close_scratch(self) -> bool:
        """Gives whether it was used."""
        is_used = self._scratch_used > 0
        self.open_scratch(0, 0)
        return is_used

    @contextmanager
    def scratch(self, size: int) -> Iterator[Register]:
        """A part of what `scratch.py` has asked for on this op's behalf."""
        assert size <= self.scratch_bytes, "an op needs more scratch than it was given"
        if self._scratch_used + size > self.scratch_bytes:
            self.barrier()
            self._scratch_used = 0
        start, self._scratch_used = self._scratch_used, self._scratch_used + max(size, VECTOR_BYTES)
        yield self.address(self._scratch_start + start)
