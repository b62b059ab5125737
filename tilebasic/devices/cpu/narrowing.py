"""Does integer arithmetic on small data in the narrowest type that is sure to hold it.

The language widens U8 to I32, of which a vector holds a quarter as many. But the sum of nine BOOLs
fits U8, and a blur of U8 whose weights add up to 256 fits U16, as `facts.py` can tell. Each such op
is wrapped in casts, and the simplifier cancels those between two of them.
"""

from collections.abc import Sequence

from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import BOOL, I8, I16, I32, U8, U16

_ON_BYTES = {"add", "sub", "neg", "abs", "min", "max", "and", "or", "xor", "select"}
_ON_BYTES |= {"eq", "ne", "lt", "le"}
_BY_CONSTANT = {"floordiv", "mod", "shl", "shr"}


def narrow_integers(kernel: Kernel) -> Kernel:
    return _Narrower(kernel).run() if any(map(_widens, kernel.walk())) else kernel


def _widens(op: Op) -> bool:
    if not (isinstance(op, ops.Cast) and op.result.shape and op.dtype.is_integer):
        return False
    return not op.source.dtype.is_float and op.source.dtype.size < min(op.dtype.size, 4)


class _Narrower(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.facts = Facts.of(kernel)
        # The bytes that small data is held in. Positions are not data: they stay I64, as addresses.
        self.sizes: dict[Value, int] = {}

    def rewrite(self, op: Op) -> Sequence[Value]:
        match op:
            case ops.Cast(source) if _widens(op) or source in self.sizes:
                self.sizes[op.result] = self.sizes.get(source, source.dtype.size)
            case ops.Reshape(source) | ops.Broadcast(source) if source in self.sizes:
                inner = self.new(source).op
                if isinstance(inner, ops.Cast) and _widens(inner):  # it goes last, to cancel
                    self.sizes[op.result] = self.sizes[source]
                    moved = self.b.value(op.with_operands(lambda _: inner.source))
                    return (self.b.cast(moved, source.dtype),)
            case ops.Map(_, args) if args[-1].dtype.is_integer:
                if not self.sizes.keys().isdisjoint(args) and (narrowed := self._narrowed(op)):
                    return (narrowed,)
        return self.copy(op)

    def _narrowed(self, op: ops.Map) -> Value | None:
        function, number = op.function, ops.constant_of(op.args[-1])
        if function in _BY_CONSTANT:
            if not number or number < 0 or (function in ("shl", "shr") and number >= 16):
                return None
        elif function not in _ON_BYTES and function != "mul":
            return None
        ranges = [self.facts.range(x) for x in (*op.args, op.result) if x.dtype is not BOOL]
        # Vector units have no multiplication or shift of bytes.
        least = max(1 if function in _ON_BYTES else 2, *(self.sizes.get(x, 1) for x in op.args))
        for dtype in (U8, I8, U16, I16, I32):
            if least <= dtype.size < op.args[-1].dtype.size and all(r.fits(dtype) for r in ranges):
                args = (
                    x if x.dtype is BOOL else self.b.cast(x, dtype) for x in map(self.new, op.args)
                )
                if op.result.dtype is not BOOL:
                    self.sizes[op.result] = dtype.size
                return self.b.cast(self.b.map(function, *args), op.result.dtype)
        return None
