"""Loads, stores and atomics, and the tokens that order them.

Tile IR keeps no order among accesses unless one takes a token that the other gave. Each group of
arrays that is written has two: one after its last write, which reads wait for, and one after all
its accesses, which writes wait for. If an atomic's order can be seen, all groups share one pair.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from enum import IntEnum

from tilebasic.devices.tileir.addressing import (
    PointerAccess,
    PointerAtomic,
    PointerLoad,
    PointerStore,
    ViewAccess,
    ViewLoad,
    ViewStore,
)
from tilebasic.devices.tileir.bytecode import Field, Numbered, Opcode, TypeTag, encode, fixed
from tilebasic.devices.tileir.dialect import (
    TOKEN,
    UNSIGNED,
    PointerTo,
    TileValue,
    TileWriter,
    Values,
)
from tilebasic.devices.tileir.scaled import MxMma
from tilebasic.devices.tileir.state import KernelWriter
from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Op, Value
from tilebasic.ir.rewrite import written_groups
from tilebasic.semantics.dtypes import BF16, BOOL, F16, I64, U8, U32, U64, DType

_DYNAMIC = -(1 << 63)
_TMA_ALIGNMENT = 16
_MODES = {"and": 0, "or": 1, "xor": 2, "add": 3, "max": 5, "min": 6, "swap": 9}
_FLOAT_ADD, _UNSIGNED_MODE = 4, 2  # the second is added to "max" and "min"


class Ordering(IntEnum):
    WEAK, RELAXED, RELEASE, ACQUIRE_RELEASE = 0, 1, 3, 4


class Scope(IntEnum):
    DEVICE, SYSTEM = 1, 2


def stored_as(dtype: DType) -> DType:
    return U8 if dtype is BOOL else dtype


def _flags(*operands: TileValue | None) -> tuple[int, list[TileValue]]:
    """A bit for each optional operand that is given, and those operands."""
    given = [(at, x) for at, x in enumerate(operands) if x]
    return sum(1 << at for at, _ in given), [x for _, x in given]


def load(
    w: TileWriter,
    pointers: TileValue,
    token: TileValue | None = None,
    mask: TileValue | None = None,
    pad: TileValue | None = None,
) -> Values:
    """The tile, and a token."""
    assert isinstance(pointers.element, PointerTo)
    flags, optional = _flags(None, None, mask, pad, token)
    types = [(pointers.element.target, pointers.shape), TOKEN]
    return w.emit(Opcode.LOAD_PTR, types, flags, Ordering.WEAK, pointers, *optional)


def store(
    w: TileWriter,
    pointers: TileValue,
    x: TileValue,
    token: TileValue | None = None,
    mask: TileValue | None = None,
    scope: Scope | None = None,
) -> TileValue:
    """With a `scope`, it releases to that scope."""
    flags, optional = _flags(None, None, mask, token)
    attributes = (
        encode(flags | 1, Ordering.RELEASE, scope) if scope else encode(flags, Ordering.WEAK)
    )
    return w.value(Opcode.STORE_PTR, TOKEN, attributes, pointers, x, *optional)


def atomic(
    w: TileWriter,
    kind: str,
    pointers: TileValue,
    operands: Values,
    token: TileValue | None,
    mask: TileValue | None = None,
    ordering: Ordering = Ordering.ACQUIRE_RELEASE,
) -> Values:
    """One that Tile IR has. It gives the old values, and a token."""
    flags, optional = _flags(mask, token)
    dtype, types = operands[0].dtype, [operands[0].type, TOKEN]
    if kind == "cas":
        return w.emit(
            Opcode.ATOMIC_CAS, types, flags, ordering, Scope.DEVICE, pointers, *operands, *optional
        )
    mode = _FLOAT_ADD if dtype.is_float and kind == "add" else _MODES[kind]
    mode += _UNSIGNED_MODE * (kind in ("min", "max") and not dtype.is_signed)
    return w.emit(
        Opcode.ATOMIC_RMW,
        types,
        flags,
        ordering,
        Scope.DEVICE,
        mode,
        pointers,
        *operands,
        *optional,
    )


class Accesses:
    def __init__(self, w: KernelWriter) -> None:
        self.w, self.written = w, written_groups(w.kernel)
        self.multiplies = any(isinstance(op, ops.Mma | MxMma) for op in w.kernel.walk())
        self.narrow_sums = (F16, BF16) if w.capability >= 90 else (F16,)
        accesses = [op for op in w.kernel.walk() if isinstance(op, ops.Access)]
        reads = (x for op in accesses if op.view.array.group in self.written for x in op.results)
        has_atomics = any(isinstance(op, PointerAtomic) for op in accesses)
        self.atomics_order = has_atomics and any(w.users[x] for x in reads)
        # A token does not wait for the bytes of a TMA store to arrive.
        loops = (op for op in w.kernel.walk() if isinstance(op, ops.For | ops.While))
        repeats = (op for loop in loops for op in loop.walk() if isinstance(op, ops.Access))
        self.uses = Counter(self._group(op) for op in (*accesses, *repeats))
        for op in accesses:
            w.variables.update(
                {key: w.token() for key in self.tokens(op) if key not in w.variables}
            )

    def _group(self, op: ops.Access) -> int | None:
        group = op.view.array.group
        return None if group not in self.written else 0 if self.atomics_order else group

    def tokens(self, op: Op) -> Sequence[Hashable]:
        """The variables that it uses: the token after the last write, and that after any access."""
        if not isinstance(op, ops.Access) or (group := self._group(op)) is None:
            return ()
        return (("written", group), ("accessed", group)) if self.uses[group] > 1 else ()

    def emit(self, op: ops.Access) -> Values:
        w, keys, writes = self.w, self.tokens(op), Effect.WRITE in op.effect
        *results, after = self._access(op, w.variables[keys[writes]] if keys else None)
        if keys and writes:
            w.variables.update(dict.fromkeys(keys, after))
        elif keys:
            w.variables[keys[1]] = w.token(w.variables[keys[1]], after)
        return [w.cast(x, op.view.array.dtype) for x in results]

    def _access(self, op: ops.Access, token: TileValue | None) -> Values:
        w, dtype = self.w, stored_as(op.view.array.dtype)
        if isinstance(op, ViewAccess):
            return self._through_view(op, dtype, token)
        assert isinstance(op, PointerAccess)
        pointers = w.offset(w.pointers[op.view.array], w.held[op.places])
        value = w.broadcast(w.get(op.value, dtype), pointers.shape)
        mask = None if ops.constant_of(op.mask) else w.get(op.mask)
        if isinstance(op, PointerLoad):
            return load(w, pointers, token, mask, mask and value)
        if isinstance(op, PointerStore):
            return [store(w, pointers, value, token, mask)]
        assert isinstance(op, PointerAtomic)
        old, after = self._atomic(op, pointers, value, token)
        return w.map("select", mask, old, 0) if mask else old, after

    # ------------------------------------------------------------ views

    def _through_view(self, op: ViewAccess, dtype: DType, token: TileValue | None) -> Values:
        w, view = self.w, self._view(op, dtype)
        # An index that is inside fits wherever the extents do.
        index = [w.get(x, w.narrowest(op.view.extents)) for x in op.index]
        hints = b"" if self._suits_tma(op) else w.hints(allow_tma=False)
        attributes = encode(bool(hints) << 1 | bool(token) << 2, Ordering.WEAK, hints)
        attributes += encode([0] * len(index))  # no axis is promised to be wholly inside
        operands: list[Field] = [view, index, token or b""]
        if isinstance(op, ViewStore):
            return w.emit(Opcode.STORE_VIEW, [TOKEN], attributes, w.get(op.value, dtype), *operands)
        return w.emit(Opcode.LOAD_VIEW, [(dtype, op.shape), TOKEN], attributes, *operands)

    def _suits_tma(self, op: ViewAccess) -> bool:
        """Each block builds its own tensor maps, which only a kernel that multiplies wins back."""
        size, strides = op.view.array.dtype.size, map(ops.constant_of, op.view.strides)
        rows = (step for step, stride in zip(op.steps, strides, strict=True) if stride == 1)
        if not self.multiplies or self.tokens(op) or any(n * size % _TMA_ALIGNMENT for n in rows):
            return False
        return self._is_streamed(op.result) if op.results else not self.atomics_order

    def _is_streamed(self, tile: Value) -> bool:
        """tileiras 13.5 misreads a tile from TMA that is sliced, so only arithmetic may use one."""
        return all(
            self._is_streamed(user.result)
            if isinstance(user, ops.MOVES)
            else isinstance(user, (ops.Mma, MxMma, *ops.LANE_WISE))
            for user in self.w.users[tile]
        )

    def _view(self, op: ViewAccess, dtype: DType) -> Numbered:
        w, view = self.w, op.view
        base = w.pointers[view.array]
        if ops.constant_of(view.offset) != 0:
            alignment = min(view.array.alignment, w.facts.range(view.offset).divisor * dtype.size)
            base = w.assume_multiple(w.offset(base, w.held[view.offset]), alignment)
        integer = w.narrowest([*view.extents, *view.strides]) if view.array.small else I64

        def static(sizes: Sequence[Value]) -> list[bytes]:
            return fixed(8, (int(ops.constant_of(x) or _DYNAMIC) for x in sizes))

        def dynamic(sizes: Sequence[Value]) -> Values:
            return [
                w.assume_multiple(w.assume_at_least(w.get(x, integer), 0), w.facts.range(x).divisor)
                for x in sizes
                if not ops.constant_of(x)
            ]

        whole = w.types.add(
            TypeTag.TENSOR_VIEW,
            0,
            w.element_type(dtype),
            static(view.extents),
            static(view.strides),
        )
        (tensor,) = w.op(
            Opcode.MAKE_TENSOR_VIEW, [whole], base, dynamic(view.extents), dynamic(view.strides)
        )
        padding = [op.padding] if isinstance(op, ViewLoad) else []
        tag, opcode, steps = TypeTag.PARTITION_VIEW, Opcode.MAKE_PARTITION_VIEW, b""
        if op.steps != op.shape:
            tag, opcode = TypeTag.STRIDED_VIEW, Opcode.MAKE_STRIDED_VIEW
            steps = encode(fixed(4, op.steps))
        axes = fixed(4, range(len(op.shape)))
        tiled = w.types.add(tag, len(padding), fixed(4, op.shape), steps, whole, axes, *padding)
        return Numbered(*w.op(opcode, [tiled], tensor))

    # ------------------------------------------------------------ atomics

    def _atomic(
        self, op: PointerAtomic, pointers: TileValue, value: TileValue, token: TileValue | None
    ) -> Values:
        w, dtype = self.w, value.dtype
        ordering = Ordering.ACQUIRE_RELEASE if self.atomics_order else Ordering.RELAXED
        if dtype.is_narrow:
            is_native = op.kind == "add" and dtype in self.narrow_sums
        else:
            is_native = dtype.is_integer or op.kind not in ("min", "max")
        if not is_native:
            return self._by_swapping(op, pointers, value, token or w.token(), ordering)
        operands = [w.get(op.expected), value] if op.expected else [value]
        return atomic(w, op.kind, pointers, operands, token, w.get(op.mask), ordering)

    def _by_swapping(
        self,
        op: PointerAtomic,
        pointers: TileValue,
        value: TileValue,
        token: TileValue,
        ordering: Ordering,
    ) -> Values:
        """Compares and swaps the word that holds each element, until every lane has succeeded."""
        w, f, dtype = self.w, self.w.map, value.dtype
        bits, word = UNSIGNED[dtype.bits], U64 if dtype.bits == 64 else U32
        address = w.value(Opcode.PTR_TO_INT, (I64, pointers.shape), pointers)
        words = w.point_to(f("and", address, -word.size), word)
        shift = f("mul", w.cast(f("and", address, word.size - 1), word), 8)

        def element(x: TileValue) -> TileValue:
            return w.bitcast(w.cast(f("shr", x, shift), bits), dtype)

        def as_word(x: TileValue) -> TileValue:
            return w.cast(w.bitcast(x, bits), word)

        def updated(old: TileValue) -> TileValue:
            if op.expected:
                return f("select", f("eq", as_word(old), as_word(w.get(op.expected))), value, old)
            if op.kind == "swap":
                return value
            return w.cast(f(op.kind, *(w.cast(x, dtype.widened) for x in (old, value))), dtype)

        def attempt(carried: Values) -> Values:
            pending, guess, before = carried
            old = element(guess)
            change = f("shl", f("xor", as_word(old), as_word(updated(old))), shift)
            operands = [guess, f("xor", guess, change)]
            seen, after = atomic(w, "cas", words, operands, before, pending, ordering)
            pending = f("and", pending, f("ne", seen, guess))
            return w.reduce_all("or", pending), pending, f("select", pending, seen, guess), after

        first = [w.get(op.mask), w.constant(0, word, value.shape), token]
        _, last, after = w.repeat(w.constant(True, BOOL), first, attempt)
        return element(last), after
