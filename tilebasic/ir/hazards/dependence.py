"""Backward slices: the values that a value is computed from, through branches and loops."""

from collections import defaultdict
from collections.abc import Container, Iterable

from tilebasic.ir import ops
from tilebasic.ir.core import ArrayMemory, Effect, Kernel, Value
from tilebasic.ir.threads import OwnArray


def indices_of(op: ops.Access) -> tuple[Value, ...]:
    """A box's origin, or each lane's indices."""
    if isinstance(op, ops.Load | ops.Store):
        return op.origin
    assert isinstance(op, ops.Gather | ops.Scatter | ops.Atomic)
    return op.indices


def address_of(op: ops.Access) -> tuple[Value, ...]:
    """All that decides which elements an access touches."""
    return (op.view.offset, *op.view.extents, *op.view.strides, *indices_of(op))


def box_of(op: ops.Access) -> tuple[int, ...] | None:
    return (
        op.shape if isinstance(op, ops.Load) else op.value.shape if type(op) is ops.Store else None
    )


def accesses_of(kernel: Kernel) -> list[ops.Access]:
    """Those of the arguments, in the order written."""
    accesses = (op for op in kernel.body.walk() if isinstance(op, ops.Access))
    return [op for op in accesses if not isinstance(op.view.array, OwnArray)]


class Dependence:
    def __init__(self, kernel: Kernel) -> None:
        self._sources: dict[Value, list[Value]] = {}
        self.steering: list[Value] = [*kernel.grid]  # which blocks and ops run
        stored: dict[ArrayMemory, list[Value]] = defaultdict(list)
        for op in kernel.walk():
            inputs = op.operands
            if isinstance(op, ops.For | ops.While):
                is_for = isinstance(op, ops.For)
                bounds = inputs[:2] if is_for else [inputs[0], op.body.yields[0]]
                self.steering += bounds
                if is_for:
                    self._sources[op.body.args[0]] = bounds
                for before, inside, following, after in ops.carried_by(op):
                    self._sources[inside] = [before, following]
                    self._sources[after] = [inside, *bounds]
            elif isinstance(op, ops.If):
                self.steering.append(op.condition)
                for result, *sides in zip(
                    op.results, op.then.yields, op.otherwise.yields, strict=True
                ):
                    self._sources[result] = [op.condition, *sides]
            else:
                if isinstance(op, ops.Access) and isinstance(op.view.array, OwnArray):
                    # A read of a shared or local array may give anything that is stored in it.
                    contents = stored[op.view.array]
                    if Effect.WRITE in op.effect:
                        contents += inputs
                    inputs = contents
                self._sources.update(dict.fromkeys(op.results, inputs))

    def slice(self, roots: Iterable[Value], ends: Container[Value] = ()) -> set[Value]:
        """The roots and all that they depend on. It includes `ends`, but not what is behind."""
        found, pending = set[Value](), list(roots)
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                if value not in ends:
                    pending += self._sources.get(value, ())
        return found
