"""Launches that a program repeats on the same arrays, as a time step or an iteration does.

Describing the arguments and finding their plan takes longer than a small kernel. The second time
that a kernel is given the same arrays, the outcome is kept. From then on only the numbers among its
arguments are looked at, and the plan's guards run again only if those have changed.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilebasic.ir.symbols import word_of
from tilebasic.runtime.arrays import movable
from tilebasic.runtime.plans import LaunchPlan
from tilebasic.runtime.storage import Placement
from tilebasic.semantics.dtypes import DType
from tilebasic.values.core import HostArray, Term, dtype_of

if TYPE_CHECKING:
    from tilebasic.devices.tape import Frame

_NUMBERS = frozenset({int, float, np.int32, np.int64, np.float32, np.float64})
_CONSTANTS = frozenset({bool, str, DType})


def repeat_key(values: Iterable[Term]) -> list[object] | None:
    """It holds no array, so it keeps none alive. None if an argument is of a rarer sort."""
    key: list[object] = []
    for value in values:
        kind = type(value)
        if kind is HostArray:
            key.append(value.serial)  # type: ignore[union-attr]  # isinstance is slower
        elif type(value) is int and value.bit_length() > 63:
            return None
        elif kind in _NUMBERS:
            key.append(kind)
        elif kind in _CONSTANTS:
            key.append((value,))
        else:
            return None
    return key


class Repeat:
    def __init__(self, plan: LaunchPlan, values: Sequence[Term], words: list[int]) -> None:
        """The arrays are on the device, and `words` describe the values as they are there."""
        self.plan = plan
        self._numbers: list[tuple[int, int, DType]] = []  # its place, that of its word, its type
        places, word = [], 0
        for at, value in enumerate(values):
            if isinstance(value, HostArray):
                places.append((at, words[word] - value.offset * value.dtype.size, words[word]))
                word += 1 + 2 * len(value.shape)
            elif isinstance(value, int | float | np.generic) and type(value) in _NUMBERS:
                self._numbers.append((at, word, dtype_of(value)))
                word += 1
        self._addresses = [(use.register, places[use.place][2]) for use in plan.uses]
        self._uses = [(*places[use.place][:2], use.is_written) for use in plan.uses]
        self._checked = words, self._check(words), [None] * len(values)

    def _check(self, words: list[int]) -> "Frame | None":
        if (frame := self.plan.playback.check(words)) is not None:
            for register, address in self._addresses:
                frame[register] = address
        return frame

    def frame_for(self, values: Sequence[Term], place: Placement) -> "Frame | None":
        """One that is ready to run, or None if this launch must be looked at afresh."""
        words, checked, numbers = self._checked
        for at, word, dtype in self._numbers:
            number: Any = values[at]
            if number is not numbers[at]:
                numbers = [*numbers[:at], number, *numbers[at + 1 :]]
                if (new := word_of(number, dtype)) != words[word]:
                    words, checked = [*words[:word], new, *words[word + 1 :]], None
        if checked is None and (checked := self._check(words)) is None:
            return None
        self._checked = words, checked, numbers
        for at, start, is_written in self._uses:
            if movable(values[at]).pointer(place, is_written)[0] != start:  # type: ignore[arg-type]
                return None
        return type(checked).from_buffer_copy(checked)
