"""The text of a kernel as it grows, with what is known of each variable."""

import random
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tests.random_kernels.arrays import LARGEST, Argument, random_layout
from tilebasic.semantics.dtypes import DType

EXACT = 1 << 22  # sums of integers below this are exact in F32
ROUNDING = 2.0**-23
COMMON_TYPES = (
    ["F32"] * 6
    + ["F16", "BF16", "I32"] * 2
    + [dtype.name for dtype in DType if dtype is not DType.F8E8M0]
)


@dataclass(frozen=True)
class Term:
    """An expression of a 2-D shape, or of none. With no `error`, its values are integers."""

    text: str
    shape: tuple[int, ...]
    bound: float
    error: float = 0

    def __str__(self):
        return self.text


class Writer:
    def __init__(self, seed, small):
        self.random = random.Random(seed)
        self.small = small
        self.pick = self.random.choice
        self.grid = tuple(self.random.randint(1, 2 if small else 4) for _ in range(2))
        self.favours_tensor_cores = self.chance(0.4)
        self.arguments = []
        self.functions = {}
        self.head, self.lines = [], []
        self.variables = []
        self.counters = [(f"BID({axis})", extent) for axis, extent in enumerate(self.grid)]
        self._names = 0
        self._indent = 1

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        self._names += 1
        return f"{prefix}{self._names}"

    def say(self, line):
        self.lines.append("  " * self._indent + line)

    def let(self, text, shape, bound, error=0):
        term = Term(self.name("v"), shape, bound, error)
        self.say(f"{term} = {text}")
        self.variables.append(term)
        return term

    def restate(self, term, text):
        """The same values, by another expression."""
        return replace(term, text=text)

    @contextmanager
    def block(self, opening, closing=None, counter=None):
        """`counter` is a name, and a number that it stays below."""
        variables, counters = list(self.variables), list(self.counters)
        self.say(opening)
        self.counters += [counter] if counter else []
        self._indent += 1
        yield
        self._indent -= 1
        self.variables, self.counters = variables, counters
        if closing:
            self.say(closing)

    def extent(self):
        if self.favours_tensor_cores:
            return self.pick([16, 32, 64, 64] if self.small else [16, 32, 64, 64, 64, 128, 128])
        if self.chance(0.5):
            return self.pick([1, 2, 4, 8, 16, 32] + [64] * (not self.small))
        return self.random.randint(1, 20 if self.small else 70)

    def cover(self, tile, count):
        """A length that is `count` tiles, the last of them often cut short."""
        cuts = [0, 0, self.random.randrange(tile), self.random.randrange(tile) // 8 * 8]
        return tile * count - self.pick(cuts + [tile - 1] * self.chance(0.3))

    def array(self, shape, dtype=None, is_output=False):
        dtype = DType[dtype or self.pick(COMMON_TYPES)]
        name = self.name("Y" if is_output else "X")
        layout = random_layout(self.random, is_output)
        self.arguments.append(Argument(name, dtype, tuple(shape), layout, is_output))
        return self.arguments[-1]

    def padding(self, array):
        return self.random.randint(0, 1 if array.dtype is DType.BOOL else LARGEST)

    def source(self):
        parameters = ", ".join(argument.declaration() for argument in self.arguments)
        notes = [f"' {argument}" for argument in self.arguments]
        head = [f"GRID {self.grid[0]}, {self.grid[1]}", *self.head]
        kernel = [f"KERNEL Trial({parameters}, three)", *(f"  {line}" for line in head)]
        return "\n".join([*notes, *self.functions.values(), *kernel, *self.lines, "END KERNEL", ""])
