"""Values, blocks and kernels: the frame that the ops of `ops.py` stand in."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, ClassVar, Self, TypeVar

from tilebasic.errors import Span
from tilebasic.semantics.dtypes import DType

Shape = tuple[int, ...]
Number = int | float
Item = TypeVar("Item")


def with_item(items: tuple[Item, ...], place: int, item: Item) -> tuple[Item, ...]:
    return (*items[:place], item, *items[place + 1 :])


@dataclass(frozen=True, slots=True)
class Type:
    """A tile's type. Extents are positive, and a scalar's shape is ()."""

    dtype: DType
    shape: Shape = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{'x'.join(map(str, self.shape))}]" if self.shape else self.dtype.name


@dataclass(eq=False, slots=True)
class Value:
    """An SSA value. It has no `op` if it is a block's argument or a kernel's scalar."""

    type: Type
    op: "Op | None" = field(default=None, repr=False)
    name: str = ""  # what the user calls it, for messages alone

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def size(self) -> int:
        return self.type.size


@dataclass(eq=False)
class Block:
    """Ops in order. They may use the values of enclosing blocks."""

    args: tuple[Value, ...] = ()
    ops: list["Op"] = field(default_factory=list)
    yields: tuple[Value, ...] = ()

    def walk(self) -> Iterator["Op"]:
        """Every op at any depth, each before those inside it."""
        pending = [iter(self.ops)]  # nested generators would cost their depth for each op
        while pending:
            for op in pending[-1]:
                yield op
                if blocks := op.blocks:
                    pending += (iter(block.ops) for block in reversed(blocks))
                    break
            else:
                pending.pop()

    def own_values(self) -> list[Value]:
        """Those that are in scope only here."""
        return [*self.args, *(result for op in self.ops for result in op.results)]

    def all_blocks(self) -> list["Block"]:
        """This one, and those inside it at any depth."""
        return [self, *(block for op in self.walk() for block in op.blocks)]


@dataclass(frozen=True, eq=False)
class ArrayMemory:
    """The memory behind an array argument, with what the kernel may assume of it."""

    name: str
    dtype: DType
    group: int  # arrays that may overlap share a group
    alignment: int  # the first element's address is a multiple of this many bytes
    small: bool  # each element is less than 2**31 elements from the first
    # Any aligned 16 bytes that hold one of its elements hold nothing but its elements.
    is_in_vectors: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class View:
    """Element (i, j) is at `offset + i * strides[0] + j * strides[1]`, counted in elements.

    All are I64 scalars. An element is inside if `0 <= i < extents[0]` and so on for every axis.
    Whoever builds a view makes sure that all that is inside it is inside the array, even after a
    failed check. No op touches what is outside, which is what makes every kernel safe.
    """

    array: ArrayMemory
    offset: Value
    extents: tuple[Value, ...]
    strides: tuple[Value, ...]


class Effect(Flag):
    NONE = 0
    READ = auto()
    WRITE = auto()
    REPORT = auto()  # prints, fails, or may never end


@dataclass(eq=False)
class Op:
    """Subclasses add fields. Those that hold values or views are found by their content."""

    results: tuple[Value, ...] = field(default=(), kw_only=True, repr=False)
    span: Span | None = field(default=None, kw_only=True, repr=False)

    effect: ClassVar[Effect] = Effect.NONE

    @property
    def part_names(self) -> tuple[str, ...]:
        return self.__match_args__

    def result_types(self) -> tuple[Type, ...]:
        return ()

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    def parts(self) -> dict[str, Any]:
        """The subclass's own fields."""
        return {name: getattr(self, name) for name in self.part_names}

    @property
    def operands(self) -> list[Value]:
        """The values that the op itself uses, those of its blocks aside."""
        found: list[Value] = []
        _collect([getattr(self, name) for name in self.part_names], found)
        return found

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    def walk(self) -> Iterator["Op"]:
        yield self
        for block in self.blocks:
            yield from block.walk()

    def with_operands(self, substitute: Callable[[Value], Value]) -> Self:
        """A copy on other operands, with no results yet. Its blocks are shared."""
        fields: dict[str, Any] = vars(self) | {"results": ()}
        for name in self.part_names:
            fields[name] = _substitute(fields[name], substitute)
        return type(self)(**fields)


def _collect(parts: Iterable[Any], found: list[Value]) -> None:
    for part in parts:
        if isinstance(part, Value):
            found.append(part)
        elif isinstance(part, tuple):
            _collect(part, found)
        elif isinstance(part, View):
            found += (part.offset, *part.extents, *part.strides)


def _substitute(part: Any, new: Callable[[Value], Value]) -> Any:
    if isinstance(part, Value):
        return new(part)
    if isinstance(part, View):
        extents, strides = tuple(map(new, part.extents)), tuple(map(new, part.strides))
        return View(part.array, new(part.offset), extents, strides)
    if isinstance(part, tuple):
        return tuple([_substitute(item, new) for item in part])
    return part


@dataclass(frozen=True)
class Scalar:
    """A number given at launch (a size, a stride or an argument), with what is promised of it."""

    value: Value
    low: int | None = None
    high: int | None = None
    divisor: int = 1  # a power of two


@dataclass(frozen=True)
class Hints:
    warps: int | None = None
    stages: int | None = None
    occupancy: int | None = None


@dataclass(eq=False)
class Kernel:
    """One kernel, specialised for its arguments.

    `setup` holds pure scalar ops that depend on `scalars` alone, and yields the grid's extents
    (I64, one or more, none negative). `body` runs once for each block, may use the values of
    `setup`, and takes the block's coordinates as its arguments.
    """

    name: str
    arrays: tuple[ArrayMemory, ...]
    scalars: tuple[Scalar, ...]
    setup: Block
    body: Block
    hints: Hints = Hints()
    span: Span | None = None
    threads: int = 0  # in each block of a thread kernel, whose body runs once for each

    @property
    def grid(self) -> tuple[Value, ...]:
        return self.setup.yields

    def walk(self) -> Iterator[Op]:
        yield from self.setup.walk()
        yield from self.body.walk()
