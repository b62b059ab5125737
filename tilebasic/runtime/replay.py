"""Repeats a FUNCTION's launches without interpreting it again.

One that only looks at its arguments' layouts and launches kernels, as the library's do, will make
the same launches whenever the layouts and the numbers are the same.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.errors import TileBasicError
from tilebasic.runtime.arrays import is_whole_storage, movable
from tilebasic.runtime.binding import Described
from tilebasic.runtime.plans import NUMBERS, Plan, find_hazards
from tilebasic.runtime.storage import Storage
from tilebasic.runtime.variants import MOST_KERNELS, remember
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine

_MOST_LAUNCHES = 512
_MOST_TEMPORARIES = 24  # a replay holds them all at once
_MOST_REPLAYS = 4  # for arguments that differ only in how they overlap

_PURE = ("EMPTY", "LEN", "STR$", "VAL", "CHR$", "ASC", "MID$", "LEFT$", "RIGHT$", "INSTR")
_EFFECTS = (
    *(ast.Print, ast.Input, ast.Output, ast.Read, ast.Restore),
    *(ast.Randomize, ast.End, ast.Inspect, ast.Show),
)


@lru_cache(maxsize=MOST_KERNELS)
def only_launches(start: Routine) -> bool:
    """Whether nothing in it, or in what it calls, can touch the world outside its arrays."""
    return bool(_pure_routines(start))


def is_worth_replaying(start: Routine) -> bool:
    """As `only_launches`, for a routine that may be redefined. It must also name a kernel."""
    try:
        return any(isinstance(routine.node, ast.Kernel) for routine in _pure_routines(start))
    except TileBasicError:  # it names a constant that has no value yet
        return False


def _pure_routines(start: Routine) -> list[Routine]:
    """It and all that it names, or nothing if any of them has an effect."""
    routines = [start]
    for routine in routines:
        names = _names_if_pure(routine.node) if isinstance(routine.node, ast.Function) else ()
        if names is None:
            return []
        for found in map(routine.resolve, names):
            if isinstance(found, Routine) and found not in routines:
                routines.append(found)
    return routines


@lru_cache(maxsize=MOST_KERNELS)
def _names_if_pure(function: ast.Function) -> tuple[str, ...] | None:
    nodes = list(ast.walk(function))
    names = tuple(dict.fromkeys(node.key for node in nodes if isinstance(node, ast.Name)))
    hosts = (key for key in names if key in BUILTINS and BUILTINS[key].only == "host")
    is_pure = set(hosts) <= set(_PURE) and not any(isinstance(node, _EFFECTS) for node in nodes)
    return names if is_pure else None


class _Slot(NamedTuple):
    """An array, by its distance in bytes from one of a replay's."""

    number: int
    distance: int = 0


class Replay:
    """Stands in for a `Plan`. Its outputs are all the arrays that the FUNCTION made."""

    def __init__(self) -> None:
        self.outputs: list[tuple[Described, bool]] = []
        self.steps: list[Callable[[Sequence[Any], int], None]] = []
        self.returned: Any = None
        self.written: set[int] = set()
        self.overwritten: set[int] = set()
        self.ties: list[tuple[int, _Slot]] = []  # arguments that overlapped another
        self.hazards: list[tuple[int, int, int, int]] = []

    def suits(self, words: Sequence[Any]) -> bool:
        return all(words[slot] == words[to] + far for slot, (to, far) in self.ties) and not any(
            low < words[a] - words[b] < high for a, b, low, high in self.hazards
        )

    def launch(self, words: Sequence[Any], stream: int) -> None:
        for step in self.steps:
            step(words, stream)

    def result(self, owners: Sequence[object]) -> Any:
        return _filled(self.returned, owners)


def _filled(value: Any, owners: Sequence[object]) -> Any:
    if type(value) is _Slot:
        return owners[value.number]
    return tuple(_filled(item, owners) for item in value) if type(value) is tuple else value


class _NotRepeatable(Exception):
    pass


class Recorder:
    """Watches one interpreted call, and hands a `Replay` to `keep` if there can be one."""

    def __init__(self, described: Sequence[Any], keep: Callable[[Replay], None]) -> None:
        self._described, self._keep = described, keep
        self._launches: list[tuple[Plan, list[Any]]] = []
        self._arguments: Sequence[Any] = ()
        self._replay = Replay()
        self._made_here: set[Storage] = set()
        self._slots: dict[Storage, _Slot] = {}  # where each one starts

    def add(self, plan: Plan, values: list[Any]) -> bool:
        """A launch that is about to be made. Returns whether there can still be a replay."""
        storages = [movable(value) for value in values if isinstance(value, HostArray)]
        self._made_here.update(storage for storage in storages if storage.is_new)
        self._launches.append((plan, values))
        if (
            len(self._launches) > _MOST_LAUNCHES
            or len(self._made_here) > _MOST_TEMPORARIES
            or any(storage.size and not storage.kernels_only for storage in storages)
        ):
            self._launches.clear()
            self._made_here.clear()
        return bool(self._launches)

    def start(self, arguments: Sequence[Any]) -> None:
        self._arguments = arguments
        for value in arguments:
            if isinstance(value, HostArray):
                movable(value).kernels_only = True

    def finish(self, result: Any) -> None:
        if not self._launches:
            return
        replay = self._replay
        try:
            leaders = [
                self._place_argument(slot, value) for slot, value in enumerate(self._arguments)
            ]
            replay.returned = self._place_result(result)
            steps = [(plan, list(map(self._source, v))) for plan, v in self._launches]
        except _NotRepeatable:
            return
        replay.steps = [plan.repeater(sources) for plan, sources in steps]
        written = {sources[slot].number for plan, sources in steps for slot in plan.written}
        members = [slot for slot, leader in enumerate(leaders) if leader in written]
        replay.written = {*written, *members}
        hazards = find_hazards(self._described, members)
        replay.hazards = [pair for pair in hazards if leaders[pair[0]] != leaders[pair[1]]]
        self._keep(replay)

    def _place_argument(self, slot: int, value: Any) -> int:
        """The first argument on the same storage."""
        if not isinstance(value, HostArray):
            return slot
        self._slots.setdefault(movable(value), _Slot(slot, -value.offset * value.dtype.size))
        source: _Slot = self._source(value)
        if source.number != slot:
            self._replay.ties.append((slot, source))
        return source.number

    def _place_result(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._place_result, value))
        if isinstance(value, np.ndarray):
            raise _NotRepeatable
        if isinstance(value, HostArray):
            if value.nesting or movable(value) in self._slots or not is_whole_storage(value):
                raise _NotRepeatable
            self._make(value, value.shape, value.strides)
        return self._source(value)

    def _make(self, array: HostArray, shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        storage, outputs = movable(array), self._replay.outputs
        if storage.size and storage not in self._made_here:
            raise _NotRepeatable
        self._slots[storage] = _Slot(len(self._described) + len(outputs))
        described = Described(dtype=array.dtype, shape=shape, strides=strides)
        outputs.append((described, storage.starts_as_zeros))

    def _source(self, value: Any) -> Any:
        if not isinstance(value, HostArray):
            return value
        storage, size = movable(value), value.dtype.size
        if storage.size and not storage.kernels_only:
            raise _NotRepeatable
        if storage not in self._slots:
            self._make(value, (storage.size // size,), (1,))
        number, start = self._slots[storage]
        return _Slot(number, start + value.offset * size)


class FunctionSite:
    """The calls of one FUNCTION whose arguments have the same layouts, alignments and kinds."""

    def __init__(self, described: Sequence[Any]) -> None:
        self._described = described
        self._numbers = [slot for slot, value in enumerate(described) if isinstance(value, NUMBERS)]
        self._replays: dict[Hashable, list[Replay]] = {}
        self._sightings: dict[Hashable, int] = {}

    def plan(self, words: Sequence[Any]) -> Replay | None:
        for replay in self._replays.get(self._key(words), ()):
            if replay.suits(words):
                return replay
        return None

    def may_repeat(self, words: Sequence[Any]) -> bool:
        """Notes a call that found no replay. Is it the very first, or its numbers' second?"""
        key, is_first = self._key(words), not self._sightings
        count = self._sightings.get(key, 0) + 1
        remember(self._sightings, key, count)
        return is_first or count == 2

    def recorder(self, words: Sequence[Any]) -> Recorder:
        return Recorder(self._described, partial(self._keep, self._key(words)))

    def _key(self, words: Sequence[Any]) -> Hashable:
        return tuple([repr(words[slot]) for slot in self._numbers])

    def _keep(self, key: Hashable, replay: Replay) -> None:
        remember(self._replays, key, [replay, *self._replays.get(key, ())][:_MOST_REPLAYS])
