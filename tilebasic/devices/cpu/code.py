"""The cpu device's LLVM module: its functions, and its loops over a tile's axes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tilebasic.devices.cpu.protocol import LOOP_LABEL, VECTORISE
from tilebasic.devices.cpu.target import CpuTarget
from tilebasic.devices.llvm.text import Writer
from tilebasic.devices.llvm.vectors import Variable, Vector, constant, ramp, type_name
from tilebasic.ir.core import Number
from tilebasic.semantics.dtypes import I64, DType


class CpuCode(Writer):
    def __init__(self, target: CpuTarget) -> None:
        super().__init__(target.has_fma, target.converts_f16)
        self.target, self.has_gathers = target, target.vector_bytes == 64
        self.zero = self.constant(0)
        self._labelled: list[str] = []  # the metadata of scalar loops, for LLVM to vectorise

    def __str__(self) -> str:
        # Without this, LLVM splits 512-bit vectors in two on most CPUs that have them.
        width = f'"min-legal-vector-width"="{8 * self.target.vector_bytes}"'
        attributes = f"attributes #0 = {{ nounwind {width} }}"
        triple = f'target triple = "{self.target.triple}"'
        triple = VECTORISE * bool(self._labelled) + triple
        return "\n".join(
            (triple, super().__str__(), attributes, "!0 = !{i32 1}", *self._labelled, "")
        )

    def constant(self, number: Number, dtype: DType = I64) -> Vector:
        return constant(self, number, dtype)

    def index(self, value: Vector | int) -> Vector:
        return value if isinstance(value, Vector) else self.constant(value) if value else self.zero

    def invoke(
        self, function: str | Vector, *arguments: Vector | int, gives: DType = I64
    ) -> Vector:
        """A function by name or by address."""
        if isinstance(function, Vector):
            function = self.assign(f"inttoptr {function} to ptr")
        name = self.call(type_name(gives), function, *map(self.index, arguments))
        return Vector(self, gives, 1, name)

    @contextmanager
    def function(self, name: str, arity: int) -> Iterator[list[Vector]]:
        """Every function takes and returns I64s, addresses too. Its end returns 0."""
        parameters = [Vector(self, I64, 1, f"%p{place}") for place in range(arity)]
        with self.define("i64", name, parameters):
            yield parameters
            self.write("ret i64 0")

    def give(self, result: Vector | int) -> None:
        self._end_block(f"ret {self.index(result)}", self.label())

    def count(
        self, start: Vector | int, stop: Vector | int, step: int = 1, label: int | None = None
    ) -> Iterator[Vector]:
        """A counted loop: the body of the Python loop runs once, or never, to write its code.

        LLVM is asked to vectorise one that has a label.
        """
        start, stop = self.index(start), self.index(stop)
        if start.number is not None and stop.number is not None:
            if stop.number <= start.number:
                return
            if stop.number - start.number <= step:
                yield start
                return
        counter, end, head = Variable(start), self.label(), self.label()
        self.jump_if(start >= stop, end)
        self.go_on_at(head)
        current = counter.value
        yield current
        counter.value = following = current.binary("add nsw", step)
        branch = f"br {following < stop}, label %{head}, label %{end}"
        if label is not None:
            name = f"!{len(self._labelled) + 1}"
            self._labelled.append(f'{name} = distinct !{{{name}, !{{!"{LOOP_LABEL}{label}"}}}}')
            branch += f", !llvm.loop {name}"
        self._end_block(branch, end)

    def chunks(
        self, length: int, size: int, start: int = 0, needed: Vector | int | None = None
    ) -> Iterator[tuple[Vector, int]]:
        """The start and size of each whole chunk, in a loop, and then of what is left over.

        Chunks that start at or after `needed` may be skipped.
        """
        rest = (length - start) % size
        even = length - rest
        if not isinstance(needed, Vector) or needed.number is not None or length <= size:
            yield from ((first, size) for first in self.count(start, even, size))
            if rest:
                yield self.constant(even), rest
            return
        yield from ((first, size) for first in self.count(start, needed.at_most(even), size))
        if rest:
            with self.when(needed > even):
                yield self.constant(even), rest

    def spans(self, count: Vector, *sizes: int) -> Iterator[tuple[Vector, int]]:
        """The starts and sizes of chunks that cover exactly `count`: the largest that fit first."""
        if count.number is not None:
            yield from self.chunks(int(count.number), sizes[0])
            return
        done = self.zero
        for size in sizes:
            whole = count & -size
            yield from ((first, size) for first in self.count(done, whole, size))
            done = whole

    def vectors(
        self, length: int, width: int, start: int = 0, needed: Vector | int | None = None
    ) -> Iterator[Vector]:
        """Positions along an axis, `width` at a time. A shorter last vector needs no mask."""
        for first, size in self.chunks(length, width, start, needed):
            yield ramp(first, size, size.bit_count() == 1 and start % size == width % size == 0)

    def nest(self, extents: Sequence[Vector | int]) -> Iterator[tuple[Vector, ...]]:
        """A loop for each extent, the last one innermost."""
        if not extents:
            yield ()
            return
        for outer in self.count(0, extents[0]):
            for inner in self.nest(extents[1:]):
                yield (outer, *inner)
