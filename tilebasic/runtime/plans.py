"""A launch plan is the launcher of one variant, or of all the launches that a FUNCTION makes.

It serves every call that passes its guards, whatever its sizes and addresses.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

from tilebasic.check.arguments import ConstantArgument
from tilebasic.semantics.dtypes import DType
from tilebasic.values.core import Resolver, is_final

if TYPE_CHECKING:
    from tilebasic.devices.tape import Frame, Playback

_MOST_KINDS = 1024
_MOST_PLANS = 256  # for one list of kinds
_EAGER_RECORDINGS = 32  # after these, a FUNCTION that keeps missing is recorded once in as many

Axes = Sequence[int]  # a shape, or strides
# Makes an array of a type, a shape and strides, as zeros or not, and gives it with its address.
Maker = Callable[[DType, Axes, Axes, bool], tuple[Any, int]]
# Takes a call's tuple. It gives a kernel's new arrays or None, or a FUNCTION's result.
Caller = Callable[[tuple[Any, ...]], Any]


class Lookups(dict[tuple[Resolver, str], Any]):
    """The constants and definitions that something was made with, by their modules and names."""

    def note(self, resolve: Resolver, key: str) -> Any:
        value = resolve(key)
        if not is_final(resolve):
            self[resolve, key] = value
        return value

    def has_changed(self) -> bool:
        return any(
            (now := resolve(key)) is not then and ConstantArgument(now) != ConstantArgument(then)
            for (resolve, key), then in list(self.items())
        )


class ArrayUse(NamedTuple):
    """What the launches do with an argument."""

    place: int  # among the call's arrays
    register: int  # of its address
    is_written: bool
    is_overwritten: bool  # every element, before any is read


class NewArray(NamedTuple):
    """A result, or an array that the launches share."""

    dtype: DType
    layout: int  # the first of the registers that hold its shape and then its strides
    rank: int
    zeroed: bool
    register: int  # for its address
    later_parts: Sequence[tuple[int, int]] = ()  # the registers for an address, and of its offset


class LaunchPlan(NamedTuple):
    playback: "Playback"
    lookups: Lookups
    uses: Sequence[ArrayUse] = ()
    new_arrays: Sequence[NewArray] = ()
    result: Callable[["Frame", list[Any]], Any] | None = None  # given the new arrays
    assigned: Sequence[int] = ()  # the arrays that the program copies, or copies into
    interprets: bool = False  # the calls that pass its guards cannot be recorded
    waits: Iterator[int] | None = None  # or not until this runs out, at one item for each

    def run(self, frame: "Frame", stream: int | None, make: Maker) -> Any:
        """`frame` has passed the checks, and holds the arguments' addresses on the device."""
        made = []
        for dtype, at, rank, zeroed, register, later_parts in self.new_arrays:
            shape, strides = frame[at : at + rank], frame[at + rank : at + 2 * rank]
            array, frame[register] = make(dtype, shape, strides, zeroed)
            made.append(array)
            for part, offset in later_parts:
                frame[part] = frame[register] + frame[offset]
        self.playback.run(frame, stream)
        return self.result and self.result(frame, made)

    def finish(self, address: int, stopped_before: int, make: Maker) -> Any:
        """What the machine code leaves: all of a plan that makes arrays, a stop, or a result."""
        frame = self.playback.frame_type.from_address(address)
        if self.new_arrays:
            return self.run(frame, None, make)
        if stopped_before:
            self.playback.resume(frame, stopped_before)
        return self.result and self.result(frame, [])


class PlanTable:
    """The plans of one routine."""

    def __init__(self) -> None:
        self._plans: dict[Hashable, tuple[LaunchPlan, ...]] = {}  # the last to be used is first
        self._misses: dict[Hashable, int] = {}
        self.lookups = Lookups()
        self.routes: list[object] = []  # the same plans, as `native.py` finds them
        _tables[id(self)] = self

    def find(self, key: Hashable, words: list[int]) -> tuple[LaunchPlan, "Frame"] | None:
        plans = self._plans.get(key, ())
        for plan in plans:
            if (frame := plan.playback.check(words)) is not None:
                if plan is not plans[0]:
                    self._plans[key] = (plan, *(other for other in plans if other is not plan))
                return plan, frame
        return None

    def add(self, key: Hashable, words: list[int], plan: LaunchPlan) -> tuple[LaunchPlan, "Frame"]:
        if len(self._plans) >= _MOST_KINDS:
            self.clear()
        self._plans[key] = (plan, *self._plans.get(key, ())[: _MOST_PLANS - 1])
        self.lookups.update(plan.lookups)
        frame = plan.playback.check(words)
        assert frame is not None, "a plan suits the call that it was recorded from"
        return plan, frame

    def is_worth_recording(self, key: Hashable, patience: int = 0) -> bool:
        """Counts a FUNCTION's miss. The first `patience` are interpreted, as many never recur."""
        if len(self._misses) >= _MOST_KINDS:
            self._misses.clear()
        misses = self._misses[key] = self._misses.get(key, 0) + 1
        return patience < misses <= _EAGER_RECORDINGS or misses % _EAGER_RECORDINGS == 0

    def clear(self) -> None:
        for part in (self._plans, self._misses, self.lookups, self.routes):
            part.clear()


_tables: WeakValueDictionary[int, PlanTable] = WeakValueDictionary()


def forget_plans() -> None:
    """They have their CHOOSE settled, so a tuning makes them out of date."""
    for reference in _tables.valuerefs():
        if table := reference():
            table.clear()
