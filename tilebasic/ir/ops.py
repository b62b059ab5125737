"""The ops of the tile IR. Nothing converts or broadcasts unless that is its whole job."""

from dataclasses import dataclass, field
from enum import Enum
from typing import ClassVar

from tilebasic.ir.core import Block, Effect, Number, Op, Shape, Type, Value, View
from tilebasic.semantics.dtypes import BOOL, I64, DType
from tilebasic.semantics.functions import FUNCTIONS

# ---------------------------------------------------------------- values


@dataclass(eq=False)
class Constant(Op):
    """A scalar. `value` is exact in `dtype`."""

    value: Number
    dtype: DType

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.dtype),)


@dataclass(eq=False)
class Iota(Op):
    """0, 1, 2 and so on, as I64."""

    length: int

    def result_types(self) -> tuple[Type, ...]:
        return (Type(I64, (self.length,)),)


@dataclass(eq=False)
class Map(Op):
    """One of `semantics.functions.FUNCTIONS`, on operands of one shape."""

    function: str
    args: tuple[Value, ...]

    @property
    def operands(self) -> list[Value]:
        return list(self.args)  # the commonest op is spared the search

    def result_types(self) -> tuple[Type, ...]:
        last = self.args[-1]
        return (Type(BOOL, last.shape) if FUNCTIONS[self.function].gives_bool else last.type,)


@dataclass(eq=False)
class Cast(Op):
    """`semantics.casts.cast`, between any two types."""

    source: Value
    dtype: DType

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.dtype, self.source.shape),)


@dataclass(eq=False)
class Bitcast(Op):
    """The same bits as another type of the same size. Neither is BOOL."""

    source: Value
    dtype: DType

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.dtype, self.source.shape),)


# ---------------------------------------------------------------- shapes


@dataclass(eq=False)
class Broadcast(Op):
    """Repeats a scalar, or a tile of the same rank along its axes of size 1."""

    source: Value
    shape: Shape

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.source.dtype, self.shape),)


@dataclass(eq=False)
class Reshape(Op):
    """The same elements in row-major order; also to and from a scalar."""

    source: Value
    shape: Shape

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.source.dtype, self.shape),)


@dataclass(eq=False)
class Permute(Op):
    """Axis i of the result is axis `order[i]` of the source."""

    source: Value
    order: tuple[int, ...]

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.source.dtype, tuple(self.source.shape[axis] for axis in self.order)),)


@dataclass(eq=False)
class Take(Op):
    """Reads a tile at I64 indices of one shape, one for each axis. Each is clamped to its axis.

    Slices of tiles, assignments to them, CAT and sorting are built from this and `select`.
    """

    source: Value
    indices: tuple[Value, ...]

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.source.dtype, self.indices[0].shape),)


# ---------------------------------------------------------------- memory


Stepped = tuple[View, tuple[Value, ...], Shape]


@dataclass(eq=False)
class Access(Op):
    """An op on the memory of a view, which has at least one axis."""

    view: View


@dataclass(eq=False)
class Load(Access):
    """The box of `shape` (an extent for each axis of the view) whose first element is `origin`.

    What lies outside the view reads as the scalar `pad`. A stepped slice has a view of its own, so
    `stepped` may name the same elements in a plainer one: by that view, an origin, and the steps.
    """

    origin: tuple[Value, ...]
    shape: Shape
    pad: Value
    stepped: Stepped | None = field(default=None, kw_only=True)

    effect: ClassVar[Effect] = Effect.READ

    @property
    def part_names(self) -> tuple[str, ...]:
        names = self.__match_args__
        return (*names[:3], "stepped", *names[3:]) if self.stepped else names

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.view.array.dtype, self.shape),)


@dataclass(eq=False)
class Store(Access):
    """Writes the box that a `Load` of the value's shape would read."""

    origin: tuple[Value, ...]
    value: Value

    effect: ClassVar[Effect] = Effect.WRITE


@dataclass(eq=False)
class Gather(Access):
    """Reads at I64 indices of one shape, one for each axis. Scalars read one element."""

    indices: tuple[Value, ...]
    pad: Value

    effect: ClassVar[Effect] = Effect.READ

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.view.array.dtype, self.indices[0].shape),)


@dataclass(eq=False)
class Scatter(Access):
    """Writes where a `Gather` would read. Of lanes with equal indices, any one wins."""

    indices: tuple[Value, ...]
    value: Value

    effect: ClassVar[Effect] = Effect.WRITE


@dataclass(eq=False)
class Atomic(Access):
    """Updates each lane's element, in any order, and gives the old values (0 outside the view).

    The type is any but BOOL and F8. A narrow one is widened, combined and cast back. `cas` stores
    `value` where the element has the bits of `expected`. An atomic acquires and releases for its
    whole block.
    """

    kind: str  # add, min, max, and, or, xor, swap or cas
    indices: tuple[Value, ...]
    value: Value
    expected: Value | None = None

    effect: ClassVar[Effect] = Effect.READ | Effect.WRITE

    def result_types(self) -> tuple[Type, ...]:
        return (self.value.type,)


# ---------------------------------------------------------------- across lanes


@dataclass(eq=False)
class Reduce(Op):
    """Folds tiles of one shape along `axes`, which stay, with size 1.

    `combine` is one of `COMBINERS`, for one tile. Or it is an associative block with no effects,
    for one axis: it takes a scalar of each tile, then a later scalar of each, and yields one each.
    """

    args: tuple[Value, ...]
    axes: tuple[int, ...]
    combine: str | Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return () if isinstance(self.combine, str) else (self.combine,)

    def result_types(self) -> tuple[Type, ...]:
        shape = tuple(1 if axis in self.axes else n for axis, n in enumerate(self.args[0].shape))
        return tuple(Type(arg.dtype, shape) for arg in self.args)


@dataclass(eq=False)
class Scan(Op):
    """Running folds along `axis`, each element included. `combine` is as for `Reduce`."""

    args: tuple[Value, ...]
    axis: int
    combine: str | Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return () if isinstance(self.combine, str) else (self.combine,)

    def result_types(self) -> tuple[Type, ...]:
        return tuple(arg.type for arg in self.args)


@dataclass(eq=False)
class Mma(Op):
    """`acc + a @ b`, on (..., M, K), (..., K, N) and (..., M, N) with equal leading axes.

    `a` and `b` share a type, and are cast to `acc`'s (F32, F64, or a 32- or 64-bit integer) before
    they are multiplied. `tf32` promises that they are F32 with the 13 lowest bits clear.

    `used` is a hint, from the rounding up of extents: only so many of N's columns are needed, and
    K's terms past so many are zero.
    """

    a: Value
    b: Value
    acc: Value
    tf32: bool = False
    used: tuple[int, int] | None = field(default=None, kw_only=True)

    @property
    def part_names(self) -> tuple[str, ...]:
        return (*self.__match_args__, "used") if self.used else self.__match_args__

    def result_types(self) -> tuple[Type, ...]:
        return (self.acc.type,)


@dataclass(eq=False)
class ScaledMma(Op):
    """An `Mma` into F32 or F64 whose factors have a scale for each block of the summed axis.

    The scales are (..., M, K / block) and (..., K / block, N), of any float types. The result is
    `acc + (a * a_scale) @ (b * b_scale)`, each scale repeated over its block, in `acc`'s type.
    `ir/scaled_mma.py` expands it for a device that has no such instruction.
    """

    a: Value
    b: Value
    acc: Value
    a_scale: Value
    b_scale: Value

    @property
    def block(self) -> int:
        return self.a.shape[-1] // self.a_scale.shape[-1]

    def result_types(self) -> tuple[Type, ...]:
        return (self.acc.type,)


# ---------------------------------------------------------------- reports


class Spacing(Enum):
    ZONE = "zone"  # PRINT's comma
    NEWLINE = "newline"
    USING = "using"  # it comes first, and is followed by a format for the other pieces


@dataclass(eq=False)
class Print(Op):
    pieces: tuple[str | Spacing | Value, ...]

    effect: ClassVar[Effect] = Effect.REPORT


@dataclass(eq=False)
class Check(Op):
    """Fails the launch unless every lane of `condition` is true.

    The message is its pieces joined. A value among them is a scalar, or has the condition's shape
    and stands for its failing lane. A device may stop the block there or let it run on.
    """

    condition: Value
    message: tuple[str | Value, ...]
    hint: str = ""

    effect: ClassVar[Effect] = Effect.REPORT

    @property
    def shown(self) -> list[Value]:
        """The values in its message."""
        return self.operands[1:]


# ---------------------------------------------------------------- control


@dataclass(eq=False)
class For(Op):
    """Counts by 1 in I64 from `start` up to, and not including, `stop`.

    `body` takes the count and the carried values, and yields their next values.
    """

    start: Value
    stop: Value
    inits: tuple[Value, ...]
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def result_types(self) -> tuple[Type, ...]:
        return tuple(init.type for init in self.inits)


@dataclass(eq=False)
class While(Op):
    """`body` takes the carried values, and yields the next condition and then their next values."""

    condition: Value
    inits: tuple[Value, ...]
    body: Block
    is_from_for: bool = field(default=False, kw_only=True)  # the program wrote it as a FOR

    effect: ClassVar[Effect] = Effect.REPORT

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def result_types(self) -> tuple[Type, ...]:
        return tuple(init.type for init in self.inits)


@dataclass(eq=False)
class If(Op):
    """Runs one block, by a BOOL scalar. Both yield values of the same types."""

    condition: Value
    then: Block
    otherwise: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise

    def result_types(self) -> tuple[Type, ...]:
        return tuple(value.type for value in self.then.yields)


CONTROL = (For, While, If)
PRODUCTS = (Mma, ScaledMma)
LANE_WISE = (Map, Cast, Bitcast)
MOVES = (Broadcast, Reshape, Permute)  # each has a `source`, and changes no lane's value


def constant_of(value: Value) -> Number | None:
    """The number in every lane of a constant, or of a broadcast one."""
    op = value.op
    while isinstance(op, MOVES):
        op = op.source.op
    return op.value if isinstance(op, Constant) else None


def carried_by(loop: For | While) -> list[tuple[Value, Value, Value, Value]]:
    """Each carried value: before the loop, as the body takes it, as it yields it, and after."""
    args, yields = loop.body.args, loop.body.yields
    args, yields = (args[1:], yields) if isinstance(loop, For) else (args, yields[1:])
    return list(zip(loop.inits, args, yields, loop.results, strict=True))
