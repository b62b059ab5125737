"""Lends a Python caller's arrays to one call, and hands back results of the same kind."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.devices.base import ArrayRef, Device
from tilebasic.errors import TileBasicError
from tilebasic.operations.builder import flatten
from tilebasic.runtime.arrays import (
    check_rank,
    copy_on_device,
    from_numpy,
    is_whole_storage,
    movable,
    new_array,
)
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.libraries import NUMPY, Held, as_numpy, library_of, type_named
from tilebasic.runtime.storage import Place, Retyped, Storage, address_of, bytes_at
from tilebasic.runtime.strides import axis_order, reach
from tilebasic.semantics.dtypes import BY_NUMPY_NAME, U8, DType
from tilebasic.semantics.promotion import Hexadecimal
from tilebasic.syntax import ast
from tilebasic.values.core import NONE, HostArray, Routine
from tilebasic.values.unrounded import rounded


def from_python(value: Any) -> Any:
    """An argument as the language's own value, but that its arrays are left as they are."""
    if value is None:
        return NONE
    if type(value) in (float, str) or library_of(value) or isinstance(value, int | DType | Routine):
        return value
    if isinstance(value, np.generic) and value.dtype.name in BY_NUMPY_NAME:
        return value
    if isinstance(value, tuple | list):
        items = tuple(map(from_python, value))
        # A list of numbers is more likely meant as an array than as a tuple.
        if isinstance(value, tuple) or not items or any(map(_is_array_or_none, flatten(items))):
            return items
    for kind in (int, float, str):
        if isinstance(value, kind):
            return kind(value)
    found = type_named(value) or getattr(value, "routine", None)
    if isinstance(found, DType | Routine):
        return found
    raise TileBasicError(
        f"a Python {type(value).__name__} cannot be an argument",
        hint="pass a NumPy, torch or DLPack array, a number, a type, or a TileBASIC FUNCTION",
    )


def _is_array_or_none(value: object) -> bool:
    return value is NONE or library_of(value) is not None


def keys_for(node: ast.Definition, names: Iterable[str]) -> list[str]:
    """The parameters that Python's keywords name. `name` stands for `name$` and `name%` too."""
    declared = [parameter.name.key for parameter in node.parameters]
    own = {key.rstrip("$%"): key for key in declared} | {key: key for key in declared}
    keys = [own.get(name.upper(), name.upper()) for name in names]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise TileBasicError(f"{repeated[0]} is given twice", hint="names ignore letter case")
    return keys


def device_for(gpus: Sequence[int | None], wanted: str | Device | None) -> Device | None:
    """The GPU that all the arrays are on, or None if they are all on the host."""
    places = list(dict.fromkeys(gpus))
    if len(places) > 1:
        names = " and ".join("the CPU" if gpu is None else f"GPU {gpu}" for gpu in places)
        raise TileBasicError(
            f"the arrays are on different devices: {names}", hint="move them all to one"
        )
    if not places or places[0] is None:
        return None
    device = find_device(wanted or "gpu", places[0])
    if device.memory is None:
        raise TileBasicError(
            f"the arrays are on GPU {places[0]}, but the device asked for is {device.name}",
            hint="move them to the CPU, or leave `device` out",
        )
    return device


def _span(array: ArrayRef) -> tuple[int, int]:
    low, high = reach(array.shape, array.strides)
    return array.pointer + low * array.dtype.size, array.pointer + high * array.dtype.size


class _Lent(Storage):
    """The bytes under arrays that overlap. What lies between their elements is not ours."""

    def __init__(
        self, members: Sequence[ArrayRef], place: Place | None, notices: list[Callable[[], None]]
    ) -> None:
        """The `notices` are given before the first write, so an error cannot skip them."""
        spans = list(map(_span, members))
        widest = max(member.dtype.size for member in members)
        self.start = min(low for low, _ in spans) // widest * widest
        super().__init__(U8, max(high for _, high in spans) - self.start)
        self._members, self._home, self._notices = members, place, notices
        if place:
            self.adopt_device(Held(self.start, members), place)
        else:
            self.adopt_host(bytes_at(self.start, self.size, members))

    def array(self, member: ArrayRef) -> HostArray:
        offset = (member.pointer - self.start) // member.dtype.size
        low, high = reach(member.shape, member.strides)
        return HostArray(
            dtype=member.dtype,
            shape=member.shape,
            storage=Retyped(self, member.dtype, range(offset + low, offset + high)),
            offset=offset,
            strides=member.strides,
            readonly=member.readonly,
        )

    def write(self) -> NDArray[Any]:
        self._give_notices()
        return super().write()

    def pointer(self, place: Place, writes: bool) -> tuple[int, object]:
        if writes:
            self._give_notices()
        return super().pointer(place, writes)

    def _give_notices(self) -> None:
        while self._notices:
            self._notices[-1]()  # one that raises stays, and refuses the next write too
            self._notices.pop()

    def go_home(self) -> None:
        if self._home:
            self.pointer(self._home, writes=False)
        else:
            self.read()

    def fetch(self, elements: NDArray[Any]) -> None:
        if self._home:
            super().fetch(elements)
            return
        for member in self._members:
            low, high = _span(member)
            if member.readonly:
                continue
            if high - low == math.prod(member.shape) * member.dtype.size:
                self.download(low, low - self.start, high - low)
                continue
            spare = np.empty(high - low, np.uint8)
            self.download(address_of(spare), low - self.start, high - low)
            moved = member._replace(pointer=address_of(spare) + member.pointer - low)
            as_numpy(member)[...] = as_numpy(moved)


def _clusters(arrays: dict[int, ArrayRef]) -> list[list[int]]:
    """The arrays' keys, with those that may overlap together."""
    clusters: list[list[int]] = []
    end = 0
    for (low, high), slot in sorted((_span(array), slot) for slot, array in arrays.items()):
        if not clusters or low >= end:
            clusters.append([])
        clusters[-1].append(slot)
        end = max(end, high)
    return clusters


def _refuse_derivative(name: str, derivative: str) -> None:
    raise TileBasicError(
        f"{name} has no {derivative} to give, and a tensor that it was given needs one",
        hint="call it from a torch.library operator or an autograd.Function that has one; "
        "if none is wanted, detach() the tensor",
    )


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """An array that is refused may be a stand-in of `grad` or `jvp`, made far from the call."""
    try:
        yield
    except TileBasicError as error:
        raise TileBasicError(f"{name}: {error.message}", hint=error.hint) from None


def _rebuilt(value: Any, leaves: Iterator[Any], in_list: bool) -> Any:
    if isinstance(value, tuple):
        return tuple(_rebuilt(item, leaves, in_list=True) for item in value)
    leaf = next(leaves)
    return replace(leaf, in_list=True) if in_list and isinstance(leaf, HostArray) else leaf


class Loan:
    """`values` are the arguments as the language's own, and `launcher` runs where they are."""

    def __init__(
        self, arguments: Sequence[Any], wanted: str | Device | None, name: str = "the cell"
    ) -> None:
        """`name` is that of what is called, for messages."""
        self._name, given = name, tuple(map(from_python, arguments))
        arguments = flatten(given)
        libraries = {
            slot: library
            for slot, argument in enumerate(arguments)
            if (library := library_of(argument))
        }
        first = next(iter(libraries), None)
        self._library = NUMPY if first is None else libraries[first]
        self._example = None if first is None else arguments[first]
        with _naming(name):
            gpus = [library.gpu_of(arguments[slot]) for slot, library in libraries.items()]
        self._gpu, self._place = gpus[0] if gpus else None, None
        if (device := device_for(gpus, wanted)) and self._gpu is not None:
            stream, allocate = self._library.stream(self._gpu), self._library.allocator(self._gpu)
            self._place = Place(device, stream, allocate)
        packages = {library.package for library in libraries.values()}
        self._waits = len(packages) > 1 or not (self._place and self._library.shares_stream)
        self.launcher = Launcher(self._place or wanted)
        on = self._place.stream if self._place else None
        self._lent: list[_Lent] = []
        with _naming(name):
            arrays = {slot: each.borrow(arguments[slot], on) for slot, each in libraries.items()}
        derivatives = (each.derivative_of(arguments[slot]) for slot, each in libraries.items())
        self._derivative = next(filter(None, derivatives), None)
        notices = {slot: partial(it.note_change, arguments[slot]) for slot, it in libraries.items()}
        lent = self._lend(arrays, notices)
        leaves = (lent.get(slot, argument) for slot, argument in enumerate(arguments))
        self.values = [_rebuilt(value, leaves, in_list=False) for value in given]

    @property
    def is_on_gpu(self) -> bool:
        return self._place is not None

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        """Around a call and its `finish`. One that waits leaves no error behind for the next."""
        try:
            yield
        except TileBasicError:
            if self._waits:
                self.launcher.synchronize()  # a kernel's error came first
            raise

    def _lend(
        self, arrays: dict[int, ArrayRef], notices: Mapping[int, Callable[[], None]]
    ) -> dict[int, HostArray]:
        lent: dict[int, HostArray] = {}
        for array in arrays.values():
            check_rank(array.shape)
            if array.pointer % array.dtype.size:
                raise TileBasicError("this array is not aligned to the size of its elements")
        for slots in _clusters(arrays):
            due = [notices[slot] for slot in slots if not arrays[slot].readonly]
            if self._derivative and any(arrays[slot].dtype.is_float for slot in slots):
                due.append(partial(_refuse_derivative, self._name, self._derivative))
            storage = _Lent([arrays[slot] for slot in slots], self._place, due)
            self._lent.append(storage)
            lent |= {slot: storage.array(arrays[slot]) for slot in slots}
        return lent

    def finish(self, result: Any) -> Any:
        """Return the arguments, with what was written to them, and convert the call's result."""
        for storage in self._lent:
            storage.go_home()
        result = self._own(result)
        if self._waits:
            self.launcher.synchronize()
        return self._export(result)

    def _own(self, value: Any) -> Any:
        """Make each array dense, the whole of a storage of its own, and where the caller's are."""
        if isinstance(value, tuple):
            return tuple(map(self._own, value))
        if isinstance(value, np.ndarray):
            value = from_numpy(np.array(value))
        if not isinstance(value, HostArray):
            return value
        if self._derivative and value.dtype.is_float:
            _refuse_derivative(self._name, self._derivative)
        if isinstance(movable(value), _Lent) or value.readonly or not is_whole_storage(value):
            order = None if value.nesting else axis_order(value.shape, value.strides)
            source, value = value, new_array(value.dtype, value.shape, order, zeroed=False)
            if not copy_on_device(value, source):
                value.numpy(write=True)[...] = source.numpy()
        if self._place:
            movable(value).pointer(self._place, writes=False)
        return value

    def _export(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._export, value))
        if type(value) is Hexadecimal:
            return int(value)
        if not isinstance(value, HostArray):
            return None if value is NONE else rounded(value)
        with _naming(self._name):
            self._library.check_result(value)
        storage = movable(value)
        if self._place:
            address, owner = storage.pointer(self._place, writes=False)
        else:
            owner = storage.read()
            address = storage.host_address
        result = ArrayRef(address, value.dtype, value.shape, value.strides, owner)
        return self._library.adopt(result, self._gpu, self._example)
