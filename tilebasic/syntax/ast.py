"""The syntax tree.

Nodes compare and hash by identity. Runs of operators are flat (`Chain`, `Power`), and the parser
bounds every other kind of nesting, so a recursive walk is safe.
"""

from collections.abc import Iterator
from dataclasses import FrozenInstanceError, dataclass, fields
from enum import Enum, auto
from typing import TYPE_CHECKING, ClassVar, TypeVar, dataclass_transform

from tilebasic.errors import Source, Span

_T = TypeVar("_T")

Datum = tuple[int | float | str, str]  # of DATA: its value, and the text that READ gives a string


@dataclass_transform(frozen_default=True, eq_default=False)
def _node(cls: type[_T]) -> type[_T]:
    """A frozen dataclass that shares Node's methods: making its own would slow every start."""
    cls.__doc__ = cls.__doc__ or cls.__name__
    return dataclass(init=False, eq=False, repr=False)(cls)


@_node
class Node:
    span: Span

    if not TYPE_CHECKING:

        def __init__(self, *values, **named):
            names = self.__match_args__
            if named:
                values += tuple(named[name] for name in names[len(values) :])
            self.__dict__.update(zip(names, values, strict=True))

        def __setattr__(self, name, value):
            raise FrozenInstanceError(name)

    def __repr__(self) -> str:
        parts = ", ".join(repr(getattr(self, field.name)) for field in fields(self)[1:])
        return f"{type(self).__name__}({parts})"


def walk(*roots: Node) -> Iterator[Node]:
    """The nodes and everything under them, in source order, parents first."""
    pending: list[object] = list(reversed(roots))
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            yield item
            pending += reversed(vars(item).values())
        elif isinstance(item, tuple):
            pending += reversed(item)


# Expressions


class Expr(Node):
    pass


@_node
class Number(Expr):
    value: int | float


@_node
class String(Expr):
    value: str


class Role(Enum):
    """What a name is to a loop that updates it from itself: see `accumulators.py`."""

    UPDATE = auto()
    WATCHED = auto()
    READ = auto()
    PASSED = auto()
    RESCALED = auto()


@_node
class Name(Expr):
    text: str  # as typed, with its $ or %
    key: str  # in upper case: what to look up
    role: ClassVar[Role | None] = None


@_node
class Whole(Expr):
    """`_`, a whole axis."""


@_node
class Slice(Expr):
    """`start TO stop [STEP step]`, only ever directly inside `Index.indices`."""

    start: Expr
    stop: Expr
    step: Expr | None


@_node
class Tuple(Expr):
    """`(a, b)`, `(a,)`, and the bare lists in `a, b = b, a` and `RETURN a, b`."""

    items: tuple[Expr, ...]


@_node
class Literal(Expr):
    """`[a, b]`: an array, or in a kernel a tile."""

    items: tuple[Expr, ...]


@_node
class Unary(Expr):
    op: str  # - + NOT
    operand: Expr


@_node
class Link(Node):
    """One step of a `Chain`. Its span is the operator's."""

    op: str  # * / @ \ MOD + - SHL SHR = <> < <= > >= AND OR XOR
    operand: Expr


@_node
class Chain(Expr):
    """Operators of one precedence, applied from left to right. A comparison has one link."""

    first: Expr
    links: tuple[Link, ...]


@_node
class Power(Expr):
    """`a ^ b ^ c`, applied from right to left."""

    operands: tuple[Expr, ...]


@_node
class Keyword(Node):
    """`name := value` in a call, and `NAME = value` in a HINT."""

    name: Name
    value: Expr


@_node
class Call(Expr):
    """`callee(args, name := value ALONG axis)`: a call, a tile of an array or a layout applied."""

    callee: Expr
    args: tuple[Expr, ...]
    keywords: tuple[Keyword, ...]
    along: Expr | None


@_node
class Index(Expr):
    """`base[indices]`."""

    base: Expr
    indices: tuple[Expr, ...]


# Statements of both host and kernel


class Statement(Node):
    pass


Block = tuple[Statement, ...]


@_node
class Assign(Statement):
    """Each target is a Name, a Call or an Index. With several, the value is unpacked."""

    targets: tuple[Expr, ...]
    value: Expr


@_node
class Update(Statement):
    """`target += value`."""

    target: Expr
    op: str  # + - * /
    value: Expr


# CONST, DIM, VIEW, TILE, PAD and SHARED with a list of items give one statement for each item.


@_node
class Const(Statement):
    name: Name
    value: Expr


@_node
class Dim(Statement):
    """`DIM name(extents) [AS dtype]` or `DIM name LIKE like [AS dtype]`."""

    name: Name
    extents: tuple[Expr, ...]
    like: Expr | None
    dtype: Expr | None


@_node
class View(Statement):
    name: Name
    value: Expr


@_node
class Tile(Statement):
    name: Name
    extents: tuple[Expr, ...]
    pad: Expr | None


@_node
class Pad(Statement):
    name: Name
    value: Expr


@_node
class Branch(Node):
    condition: Expr
    body: Block


@_node
class If(Statement):
    """IF and its ELSEIFs. A one-line IF is the same node, and `THEN 100` holds a Goto."""

    branches: tuple[Branch, ...]
    otherwise: Block


@_node
class For(Statement):
    counter: Name
    start: Expr
    stop: Expr
    step: Expr | None
    body: Block


@_node
class While(Statement):
    condition: Expr
    body: Block


@_node
class Exit(Statement):
    """The parser has checked that there is such a block to leave."""

    kind: str  # FOR WHILE SUB KERNEL


@_node
class Continue(Statement):
    """The parser has checked that there is such a loop."""

    kind: str  # FOR WHILE


@_node
class Return(Statement):
    """From a FUNCTION or SUB, or with no value from a GOSUB."""

    value: Expr | None


@_node
class CallStatement(Statement):
    """`[CALL] Name(args)`. A bare `Name` is a call with no arguments."""

    call: Call


@_node
class Print(Statement):
    items: tuple[Expr | str, ...]  # expressions, and the separators ";" and ","


@_node
class PrintUsing(Print):
    """Its first item is the format."""


@_node
class Assert(Statement):
    condition: Expr
    message: Expr | None


# Statements of kernels


@_node
class Grid(Statement):
    extents: tuple[Expr, ...]


@_node
class Choose(Statement):
    """Each alternative has one value for each name."""

    names: tuple[Name, ...]
    alternatives: tuple[tuple[Expr, ...], ...]


@_node
class Hint(Statement):
    settings: tuple[Keyword, ...]


@_node
class Threads(Statement):
    extents: tuple[Expr, ...]


@_node
class Shared(Statement):
    name: Name
    extents: tuple[Expr, ...]
    dtype: Expr | None


@_node
class Sync(Statement):
    pass


# Statements of the host (and, some of them, of a one-kernel program)


@_node
class Launch(Statement):
    call: Call
    over: tuple[Expr, ...]  # empty without OVER


@_node
class Input(Statement):
    """Each target is a Name, an element, or `A()`: a Call with no arguments."""

    prompt: str | None
    targets: tuple[Expr, ...]
    defaults: tuple[Expr | None, ...]  # one for each target


@_node
class Output(Statement):
    names: tuple[Name, ...]


@_node
class Data(Statement):
    items: tuple[Datum, ...]


@_node
class Read(Statement):
    targets: tuple[Expr, ...]  # as in Input


@_node
class Restore(Statement):
    line: int | None


@_node
class Label(Statement):
    """A line number that some GOTO, GOSUB or RESTORE names. Other line numbers are dropped."""

    number: int


@_node
class Goto(Statement):
    line: int


@_node
class Gosub(Statement):
    line: int


@_node
class End(Statement):
    word: str  # END STOP


@_node
class Randomize(Statement):
    seed: Expr | None


@_node
class Import(Statement):
    path: str


@_node
class Inspect(Statement):
    """A statement that looks inside a kernel call."""

    word: str  # DEBUG ENTER TRACE EXPLAIN TIME TUNE SHOW EXPORT
    call: Expr  # a `Call`, unless this is TIME
    stage: str | None  # of EXPLAIN: IR, PTX and so on; of SHOW: BANKS SECTORS
    at: tuple[Expr, ...]  # of ENTER
    over: tuple[Expr, ...]
    path: Expr | None  # for the picture of TRACE, EXPLAIN or SHOW, or the files of EXPORT
    line: Expr | None  # that ENTER runs to
    targets: tuple[Expr, ...]  # after the LET of TIME or TRACE
    figures: tuple[String, ...]  # the name of what each target gets


@_node
class Show(Statement):
    value: Expr
    path: Expr | None


@_node
class Plot(Show):
    value: Tuple  # of its items
    over: tuple[Expr, ...]
    styles: frozenset[str]


@_node
class Echo(Statement):
    """An expression typed at the prompt."""

    value: Expr


# Definitions


@_node
class Parameter(Node):
    """An array has `extents` (empty for `X()`) or `like`. Anything else has neither."""

    name: Name
    is_out: bool
    is_const: bool
    extents: tuple[Expr, ...] | None
    like: Name | None
    dtype: Expr | None
    default: Expr | None

    @property
    def is_array(self) -> bool:
        return self.extents is not None or self.like is not None


@_node
class Rule(Node):
    """The definitions that give a gradient in place of the derived one."""

    backward: Name
    forward: Name | None


@_node
class Definition(Statement):
    """Its span runs from its first word to its END."""

    name: Name
    parameters: tuple[Parameter, ...]
    rule: Rule | None
    body: Block

    @property
    def words(self) -> str:
        """Those that stand before its name."""
        if isinstance(self, Kernel):
            return "THREAD KERNEL" if self.is_thread else "KERNEL"
        return "SUB" if isinstance(self, Function) and self.is_sub else "FUNCTION"


@_node
class Kernel(Definition):
    is_thread: bool


@_node
class Function(Definition):
    is_sub: bool


class Program:
    def __init__(self, source: Source, block: Block) -> None:
        self.source, self.block = source, block
        self.body: Block = tuple(node for node in block if not isinstance(node, Definition))
        self.definitions = {node.name.key: node for node in block if isinstance(node, Definition)}


def blocks(statement: Statement) -> tuple[Block, ...]:
    """The blocks directly inside a statement."""
    if isinstance(statement, If):
        return (*(branch.body for branch in statement.branches), statement.otherwise)
    return (statement.body,) if isinstance(statement, For | While | Definition) else ()


def statements(block: Block) -> Iterator[Statement]:
    """The statements of a block at every depth, in source order."""
    for statement in block:
        yield statement
        for inner in blocks(statement):
            yield from statements(inner)
