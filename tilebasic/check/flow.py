"""Where the checker stands in a kernel: the open calls, loops and branches.

The IR has no jumps, so EXIT and RETURN set a flag, and the rest of each block runs only if no flag
is set. Flags and results are variables too, under keys that no program can spell.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tilebasic.check.joins import Maybe
from tilebasic.errors import Span, TileBasicError
from tilebasic.ir.core import Value
from tilebasic.semantics.promotion import WrongType
from tilebasic.values.core import Routine

FLAG = "#"  # starts the key of a flag
RESULT = "="  # starts the key of a result; alone, it is the key of their count
AGAIN = "?"  # starts the key of a WHILE's next condition
RETURNED = FLAG

Variables = dict[str, Any]


class Undecided(WrongType):
    """Stands for an error where a kernel cannot be checked until its launch."""


@dataclass
class InlinedCall:
    """One inlined call, or the kernel itself."""

    routine: Routine
    site: Span | None
    nesting: int  # of IR blocks, at its start
    loops: list[tuple[str, str]] = field(default_factory=list)  # what can be left, with its flag
    # The variables that were read where they may have had no value: in how many run-time IFs, at
    # the fewest, and what they held otherwise. An earlier iteration may have set them.
    doubts: dict[str, tuple[int, Maybe | None]] = field(default_factory=dict)


class Flow:
    def __init__(self, routine: Routine) -> None:
        self.calls = [InlinedCall(routine, None, 0)]
        self.forks = 0  # how many run-time IFs, ANDs and ORs are open
        self.errors: list[TileBasicError] | None = None  # if a list, they go there and are passed
        self.later: dict[TileBasicError, list[TileBasicError]] = {}  # after a list's first error
        self.is_trial = False  # there is no launch, so sizes have no values
        self.places: dict[Value, Span] = {}
        self.spellings: dict[str, str] = {}

    def doubt(self, key: str, held: Maybe | None) -> None:
        doubts = self.calls[-1].doubts
        forks, earlier = doubts.get(key, (self.forks, None))
        doubts[key] = (min(forks, self.forks), held or earlier)

    @contextmanager
    def collecting(self, errors: list[TileBasicError] | None) -> Iterator[None]:
        outer, self.errors = self.errors, errors
        try:
            yield
        finally:
            self.errors = outer
            if errors:
                self.later[errors[0]] = errors[1:]

    @property
    def is_conditional(self) -> bool:
        """Whether a run-time IF, or a loop of the current definition, is open."""
        return bool(self.forks or self.calls[-1].loops)

    @contextmanager
    def forked(self) -> Iterator[None]:
        self.forks += 1
        try:
            yield
        finally:
            self.forks -= 1
