"""A thread's loads, stores and atomics, written so that LLVM can move, merge and remove them."""

from collections.abc import Iterator, Sequence

from llvmlite import ir

from tilebasic.devices.gpu.emit import atomics, elements, ptx
from tilebasic.devices.gpu.emit.code import B8, B32, B64, BIT, TRUE, VOID, Register
from tilebasic.devices.gpu.emit.state import State
from tilebasic.ir import ops, threads
from tilebasic.ir.core import ArrayMemory, Effect, Op
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.threads import OwnArray, ThreadIndex
from tilebasic.semantics.dtypes import BOOL

_GLOBAL_SPACE = 1
_MOST_WAITING = 16
Indexed = ops.Gather | ops.Scatter | ops.Atomic


class ThreadMemory:
    def __init__(self, s: State) -> None:
        """This emits, and must do so in the entry block."""
        self.s = s
        code, pointer = s.code, ir.PointerType(addrspace=_GLOBAL_SPACE)
        self.starts = {
            array: code.inttoptr(at, pointer) for array, at in s.parameters.arrays.items()
        }
        offsets = s.kernel.shared_arrays
        for array in threads.declared(s.kernel):
            if array.is_shared:
                start = code.gep(code.module.globals["shared"], [B32(0), B32(offsets[array])])
            else:
                start = code.alloca(ir.ArrayType(_stored_kind(array), array.size))
            start.type = ir.PointerType(addrspace=start.type.addrspace)  # without a pointee
            self.starts[array] = start
        # Atomics need to order other accesses only if some plain one could see the difference.
        self.atomics_order = any(
            isinstance(op, ops.Gather | ops.Scatter) and self._may_be_written(op.view.array)
            for op in s.kernel.walk()
        ) and any(
            isinstance(op, ops.Access) and self._may_be_written(op.view.array) and self._is_read(op)
            for op in s.kernel.walk()
        )

    def _may_be_written(self, array: ArrayMemory) -> bool:
        return array.group in self.s.written and not isinstance(array, OwnArray)

    def _is_read(self, op: ops.Access) -> bool:
        return Effect.READ in op.effect and bool(self.s.users[op.result])

    def loads_first(self, order: Sequence[Op]) -> Iterator[Op]:
        """Stores to shared memory wait for the global loads after them, which then overlap."""
        waiting: list[Op] = []
        for op in order:
            array = op.view.array if isinstance(op, ops.Access) else None
            if isinstance(op, ops.Scatter) and isinstance(array, OwnArray) and array.is_shared:
                waiting.append(op)
                continue
            is_global_load = isinstance(op, ops.Gather) and not isinstance(array, OwnArray)
            may_pass = is_global_load or isinstance(op, (*SCALAR_OPS, ops.Check, ThreadIndex))
            if not may_pass or len(waiting) >= _MOST_WAITING:
                yield from waiting
                waiting = []
            yield op
        yield from waiting

    def declare(self, op: threads.Declare) -> None:
        if not op.array.is_shared:
            size = B32(op.array.size * op.array.dtype.size)
            self.s.code.call_named(
                "llvm.memset.p0.i32", VOID, self.starts[op.array], B8(0), size, BIT(0)
            )

    def _is_inside(self, op: Indexed) -> Register:
        """The comparisons are those of the check before the op, so that LLVM drops them."""
        s, tests = self.s, []
        for index, extent in zip(op.indices, op.view.extents, strict=True):
            kind = B32 if s.facts.fits_32_bits(index, extent) else B64
            at, end = (s.code.trunc(s.scalar(value), kind) for value in (index, extent))
            if s.facts.range(index).low < 0:
                tests.append(s.code.compare(at, ">=", 0))
            if not s.facts.at_most(index, extent, 1):
                tests.append(s.code.compare(at, "<", end))
        return s.code.all_of(*tests)

    def _pointer(self, op: Indexed) -> Register:
        s, code, array = self.s, self.s.code, op.view.array
        kind = B32 if array.small else B64  # each partial sum is the offset of an element
        offset = code.trunc(s.scalar(op.view.offset), kind)
        for pair in zip(op.indices, op.view.strides, strict=True):
            term = code.mul(*(code.trunc(s.scalar(x), kind) for x in pair), flags=("nsw",))
            offset = code.add(offset, term, flags=("nsw",))
        return code.gep(
            self.starts[array], [offset], inbounds=True, source_etype=_stored_kind(array)
        )

    def gather(self, op: ops.Gather) -> None:
        s, code, array = self.s, self.s.code, op.view.array

        def load() -> list[Register]:
            value = code.load(self._pointer(op), typ=_stored_kind(array), align=array.dtype.size)
            if not isinstance(array, OwnArray) and array.group not in s.written:
                value.set_metadata("invariant.load", code.module.add_metadata([]))
            return [elements.from_bits(code, value, BOOL) if array.dtype is BOOL else value]

        s.define(op.result, code.branches(self._is_inside(op), load, lambda: [s.scalar(op.pad)]))

    def scatter(self, op: ops.Scatter) -> None:
        code, value, dtype = self.s.code, self.s.scalar(op.value), op.value.dtype

        def store() -> list[Register]:
            stored = elements.to_bits(code, value, BOOL) if dtype is BOOL else value
            code.store(stored, self._pointer(op), align=dtype.size)
            return []

        code.branches(self._is_inside(op), store, list)

    def atomic(self, op: ops.Atomic) -> None:
        s, code = self.s, self.s.code
        how = f"{'acq_rel' if self.atomics_order else 'relaxed'}.gpu.global"
        how = "relaxed.cta.shared" if isinstance(op.view.array, OwnArray) else how
        given = [s.scalar(value) for value in (op.expected, op.value) if value]
        instruction, zero = (
            atomics.instruction_for(op.kind, op.value.dtype, s.target),
            given[0].type(0),
        )
        is_blind = how.startswith("relaxed") and not self._is_read(op)

        def update() -> list[Register]:
            address = code.ptrtoint(self._pointer(op), B64)
            if not instruction:
                return [atomics.by_swapping(s, op, how, address, given, TRUE)]
            if is_blind and op.kind not in ("swap", "cas"):
                ptx.reduction(code, f"{how}.{instruction}", address, given[0], TRUE)
                return [zero]
            return [ptx.atomic(code, f"{how}.{instruction}", address, *given)]

        s.define(op.result, code.branches(self._is_inside(op), update, lambda: [zero]))


def _stored_kind(array: ArrayMemory) -> ir.Type:
    return B8 if array.dtype is BOOL else elements.kind_of(array.dtype)
