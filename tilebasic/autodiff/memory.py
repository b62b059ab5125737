"""Writes the gradients of a kernel's reads to memory, in the ways that `placing.py` has chosen."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from tilebasic.autodiff.activity import Read
from tilebasic.autodiff.placing import Mode, Placing
from tilebasic.autodiff.rules import lanes_of
from tilebasic.autodiff.scratch import BackwardBuilder, Scratch
from tilebasic.autodiff.sharing import Sharing, shape_of
from tilebasic.ir import ops
from tilebasic.ir.core import ArrayMemory, Type, Value, View
from tilebasic.ir.hazards.dependence import indices_of
from tilebasic.semantics.dtypes import BOOL, I64


@dataclass(frozen=True, eq=False)
class GradientArray:
    """It has the shape of the array that was read, with a stride of 1 wherever that has."""

    memory: ArrayMemory
    placing: Placing
    strides: dict[Value, Value]  # its own, for each of that array's that is given at launch
    part_stride: Value

    @classmethod
    def of(
        cls,
        array: ArrayMemory,
        placing: Placing,
        strides: Collection[Value],
        group: int,
        small: bool,
    ) -> "GradientArray":
        dtype = array.dtype if placing.mode is Mode.STORED else array.dtype.widened
        own = {stride: Value(Type(I64), name=f"d{stride.name}") for stride in strides}
        memory = ArrayMemory(f"d{array.name}", dtype, group, 16, small)
        return cls(memory, placing, own, Value(Type(I64), name=f"d{array.name}.parts"))


class GradientWriter:
    """For one array. `new` gives a value of the forward kernel as it has been computed again."""

    def __init__(
        self,
        b: BackwardBuilder,
        sharing: Sharing,
        array: GradientArray,
        new: Callable[[Value], Value],
    ) -> None:
        self._b, self._sharing, self._array, self._new = b, sharing, array, new
        self._placing, self._reads = array.placing, array.placing.reads
        self._held: dict[Read, Value] = {}  # until the block's end
        self._sums: Scratch | None = None  # of the nested reads
        self._passed: Scratch | None = None  # from one loop to another

    def start(self) -> None:
        """After a block's forward pass, and before its backward pass."""
        if not self._reads.nested:
            return
        b, tile = self._b, self._reads.main[0].result
        self._sums = b.scratch(self._array.memory.name, Type(tile.dtype.widened, tile.shape))
        with b.branch(self._has_nested()):
            b.put(self._sums, b.constant(0, tile.dtype.widened, tile.shape))

    def add(self, op: Read, gradient: Value) -> None:
        b, reads = self._b, self._reads
        tile = reads.main[0]
        if reads.passes:
            self._add_pass(op, gradient)
        elif op in reads.nested:
            self._add_nested(op, gradient)
        elif op in reads.thin:
            shape = tile.result.shape
            is_read = b.constant(True, BOOL)
            for axis, n in enumerate(shape_of(op) or ()):
                is_read = b.map("and", is_read, b.map("lt", b.iota(shape, axis), n))
            self._hold(tile, b.map("select", is_read, gradient, 0))
        elif op in self._placing.hoisted or (op is tile and (reads.thin or reads.nested)):
            self._hold(op, gradient)
        else:
            self.write(op, gradient)

    def finish(self) -> Iterator[tuple[Read, Value]]:
        """At a block's end. Gives the gradients that are to be summed over its strip."""
        b = self._b
        if self._sums:
            tile = self._reads.main[0]
            without = self._held.get(tile) or b.constant(
                0, tile.result.dtype.widened, tile.result.shape
            )
            with b.branch(self._has_nested(), without) as results:
                results.append(b.map("add", without, b.get(self._sums)))
            self._held[tile] = results[0]
        for op, gradient in self._held.items():
            if op in self._placing.hoisted:
                yield op, gradient
            else:
                self.write(op, gradient)

    def write(self, op: Read, gradient: Value) -> None:
        b, array, old = self._b, self._array, op.view
        b.span = op.span
        strides, extents = (
            tuple(map(self._restrided, old.strides)),
            tuple(map(self._new, old.extents)),
        )
        view = View(array.memory, self._restrided(old.offset), extents, strides)
        if self._placing.is_atomic:
            b.emit(ops.Atomic(view, "add", lanes_of(b, self._again(op)), gradient))
            return
        indices = tuple(map(self._new, indices_of(op)))
        if self._placing.mode is Mode.PARTS:
            view = replace(
                view, extents=(b.strips, *extents), strides=(array.part_stride, *strides)
            )
            indices, gradient = (b.strip, *indices), _with_leading_axis(b, gradient)
        adds = self._placing.mode is not Mode.STORED and self._placing.is_zeroed
        _write(b, view, indices, gradient, isinstance(op, ops.Load), adds)

    def _again(self, op: Read) -> Read:
        return op.with_operands(self._new)

    def _hold(self, op: Read, gradient: Value) -> None:
        held = self._held.get(op)
        self._held[op] = self._b.map("add", held, gradient) if held else gradient

    def _has_nested(self) -> Value:
        """Whether the block has taken a branch that has a nested read."""
        b, found = self._b, self._b.constant(False, BOOL)
        for op in self._reads.nested:
            match self._sharing.paths[op]:
                case ((ops.If(condition, then), side), *_):
                    taken = self._new(condition)
                    found = b.map("or", found, taken if side is then else b.map("not", taken))
                case _:
                    return b.constant(True, BOOL)
        return found

    def _add_nested(self, op: Read, gradient: Value) -> None:
        b, sums = self._b, self._sums
        assert sums
        pairs = zip(indices_of(op), indices_of(self._reads.main[0]), strict=True)
        within = tuple(b.map("sub", self._new(at), self._new(start)) for at, start in pairs)
        if shape_of(op):
            origin, box = (b.first(sums), *within), _with_leading_axis(b, gradient)
            _write(b, sums.view, origin, box, isinstance(op, ops.Load), adds=True)
        else:
            b.add_into(sums, within, gradient)

    def _add_pass(self, op: Read, gradient: Value) -> None:
        """The last loop comes first, and leaves its gradients for those before it to add to."""
        b, ((loop, body),) = self._b, self._sharing.paths[op]
        assert isinstance(loop, ops.For)
        start = self._new(loop.start)
        trip = b.map("sub", self._new(body.args[0]), start)
        if self._passed:
            gradient = b.map("add", gradient, b.get(self._passed, trip))
        else:
            with b.inside(b.setup):
                trips = b.map("max", b.map("sub", self._new(loop.stop), start), 0)
            self._passed = b.scratch(self._array.memory.name, gradient.type, trips)
        if op in self._reads.passes:
            b.put(self._passed, gradient, trip)
        else:
            self.write(op, gradient)

    def _restrided(self, old: Value) -> Value:
        """An offset or a stride of a view, in the gradient's layout."""
        strides = self._array.strides
        if old in strides:
            return strides[old]
        if old.op is None or self._sharing.slice([old]).isdisjoint(strides):
            return self._new(old)
        return self._b.value(old.op.with_operands(self._restrided))


def _with_leading_axis(b: BackwardBuilder, x: Value) -> Value:
    return b.reshape(x, (1, *x.shape)) if x.shape else x


def _write(
    b: BackwardBuilder, view: View, at: Sequence[Value], value: Value, is_box: bool, adds: bool
) -> None:
    at, dtype = tuple(at), view.array.dtype
    if adds:
        zero = b.constant(0, dtype)
        old = ops.Load(view, at, value.shape, zero) if is_box else ops.Gather(view, at, zero)
        value = b.map("add", b.value(old), value)
    b.emit((ops.Store if is_box else ops.Scatter)(view, at, b.cast(value, dtype)))
