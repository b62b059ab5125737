"""Lends a Python caller's arrays to one call, and hands back results of the same kind."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.devices.base import ArrayRef, Device
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.operations.builder import flatten
from tilebasic.runtime.arrays import check_rank, dense_copy, from_numpy, is_whole_storage, movable
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.libraries import NUMPY, Held, Library, as_numpy, library_of, type_named
from tilebasic.runtime.storage import Placement, Retyped, Storage, address_of, bytes_at
from tilebasic.runtime.strides import reach
from tilebasic.semantics.dtypes import BY_NUMPY_NAME, U8, DType
from tilebasic.semantics.promotion import Hexadecimal
from tilebasic.syntax import ast
from tilebasic.values.core import MAX_AXES, NONE, HostArray, Routine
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
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    found = type_named(value) or getattr(value, "routine", None)
    if isinstance(found, DType | Routine):
        return found
    if isinstance(value, FunctionType | MethodType | BuiltinFunctionType | partial):
        return _callback(value)
    raise TileBasicError(
        f"a Python {type(value).__name__} cannot be an argument",
        hint="pass a NumPy, torch or DLPack array, a number, a type, or a function",
    )


def _callback(function: Callable[..., Any]) -> Builtin:
    """A Python function, for the host to call."""

    def exported(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(exported, value))
        if isinstance(value, HostArray | np.ndarray):
            return np.array(value.numpy() if isinstance(value, HostArray) else value)
        return None if value is NONE else rounded(value)

    def imported(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(imported, value))
        return from_numpy(np.array(value)) if library_of(value) else value

    def build(builder: object, /, *args: Any) -> Any:
        return imported(from_python(function(*map(exported, args))))

    name = f"the Python function {getattr(function, '__name__', '')}".rstrip()
    return Builtin(
        name, "", "its arguments in order", "", "", "", build, (), "host", has_effects=True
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


def span_of(array: ArrayRef) -> tuple[int, int]:
    """Its lowest address, and the first above it."""
    low, high = reach(array.shape, array.strides)
    return array.pointer + low * array.dtype.size, array.pointer + high * array.dtype.size


class _Lent(Storage):
    """The bytes under arrays that overlap. What lies between their elements is not ours."""

    def __init__(
        self,
        members: Sequence[ArrayRef],
        place: Placement | None,
        notices: list[Callable[[], None]],
    ) -> None:
        """The `notices` are given before the first write, so an error cannot skip them."""
        spans = list(map(span_of, members))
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

    def pointer(self, place: Placement, writes: bool) -> tuple[int, object]:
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
            low, high = span_of(member)
            if member.readonly:
                continue
            if high - low == math.prod(member.shape) * member.dtype.size:
                self.download(low, low - self.start, high - low)
                continue
            spare = np.empty(high - low, np.uint8)
            self.download(address_of(spare), low - self.start, high - low)
            moved = member._replace(pointer=address_of(spare) + member.pointer - low)
            as_numpy(member)[...] = as_numpy(moved)


def _clusters(arrays: Sequence[ArrayRef]) -> list[list[int]]:
    """The arrays' places, with those that may overlap together."""
    clusters: list[list[int]] = []
    end = 0
    for (low, high), slot in sorted((span_of(array), slot) for slot, array in enumerate(arrays)):
        if not clusters or low >= end:
            clusters.append([])
        clusters[-1].append(slot)
        end = max(end, high)
    return clusters


def _refuse_derivative(name: str, derivative: str) -> None:
    raise TileBasicError(
        f"{name} has no {derivative} to give, and a tensor that it was given needs one",
        hint="only a call of a KERNEL, a FUNCTION or a SUB has one, and only in reverse mode; "
        "if none is wanted, detach() the tensor",
    )


def _named(name: str, error: TileBasicError) -> TileBasicError:
    """An array that is refused may be a stand-in of `grad` or `jvp`, made far from the call."""
    return TileBasicError(f"{name}: {error.message}", hint=error.hint)


def _with_arrays(value: Any, arrays: Iterator[HostArray], in_list: bool = False) -> Any:
    if isinstance(value, tuple):
        return tuple(_with_arrays(item, arrays, in_list=True) for item in value)
    if not library_of(value):
        return value
    return replace(next(arrays), in_list=True) if in_list else next(arrays)


class Loan:
    """A Python call's arguments. Each array's library is asked about it once, here."""

    def __init__(
        self, arguments: Sequence[Any], wanted: str | Device | None, name: str = "the cell"
    ) -> None:
        """`name` is that of what is called, for messages."""
        self._name, self.given = name, tuple(map(from_python, arguments))
        self.lenders = [(library, x) for x in flatten(self.given) if (library := library_of(x))]
        self.library: Library = self.lenders[0][0] if self.lenders else NUMPY
        self._lent: list[_Lent] = []
        try:
            self.gpu, self._place = self._find_place(wanted)
            stream = self._place.stream if self._place else None
            self.arrays = [library.borrow(x, stream) for library, x in self.lenders]
        except TileBasicError as error:
            raise _named(name, error) from None
        derivatives = [library.derivative_of(x) for library, x in self.lenders]
        self._derivative = next(filter(None, derivatives), None)
        is_mixed = any(library.package != self.library.package for library, _ in self.lenders)
        self._waits = is_mixed or not (self._place and self.library.shares_stream)
        self.launcher = Launcher(self._place or wanted)  # which runs where the arrays are

    def _find_place(self, wanted: str | Device | None) -> tuple[int | None, Placement | None]:
        """The GPU that all the arrays are on, unless they are all on the host."""
        gpus = list({library.gpu_of(x): None for library, x in self.lenders})
        if len(gpus) > 1:
            names = " and ".join("the CPU" if gpu is None else f"GPU {gpu}" for gpu in gpus)
            hint = "move them all to one"
            raise TileBasicError(f"the arrays are on different devices: {names}", hint=hint)
        if not gpus or (gpu := gpus[0]) is None:
            return None, None
        device = find_device(wanted or "gpu", gpu)
        if device.memory is None:
            raise TileBasicError(
                f"the arrays are on GPU {gpu}, but the device asked for is {device.name}",
                hint="move them to the CPU, or leave `device` out",
            )
        return gpu, Placement(device, self.library.stream(gpu), self.library.allocator(gpu))

    @property
    def is_direct(self) -> bool:
        """Whether kernels can use the arrays as they are, with nothing to copy or to wait for."""
        if not self.arrays or self._derivative or not self.library.makes_arrays:
            return False
        if any(isinstance(value, Builtin) for value in flatten(self.given)):
            return False
        for (_, given), array in zip(self.lenders, self.arrays, strict=True):
            if array.owner is not given or not 0 < len(array.shape) <= MAX_AXES:
                return False
        return not (self._waits and self.launcher.place.device.memory)

    @cached_property
    def values(self) -> list[Any]:
        """The arguments as the language's own."""
        arrays, lent = self.arrays, dict[int, HostArray]()
        for array in arrays:
            check_rank(array.shape)
            if array.pointer % array.dtype.size:
                raise TileBasicError("this array is not aligned to the size of its elements")
        for places in _clusters(arrays):
            written = (self.lenders[at] for at in places if not arrays[at].readonly)
            notices: list[Callable[[], None]] = [partial(it.note_change, x) for it, x in written]
            if self._derivative and any(arrays[at].dtype.is_float for at in places):
                notices.append(partial(_refuse_derivative, self._name, self._derivative))
            self._lent.append(_Lent([arrays[at] for at in places], self._place, notices))
            lent |= {at: self._lent[-1].array(arrays[at]) for at in places}
        in_order = (lent[at] for at in range(len(arrays)))
        return [_with_arrays(value, in_order) for value in self.given]

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        """Around a call and its `finish`. One that waits leaves no error behind for the next."""
        try:
            yield
        except TileBasicError:
            if self._waits:
                self.launcher.synchronize()  # a kernel's error came first
            raise

    def finish(self, result: Any) -> Any:
        """Return the arguments, with what was written to them, and convert the call's result."""
        for storage in self._lent:
            storage.go_home()
        result = self._own(result, set())
        if self._waits:
            self.launcher.synchronize()
        return self._export(result)

    def _own(self, value: Any, taken: set[Storage]) -> Any:
        """Make each array dense, the whole of a storage of its own, and where the caller's are."""
        if isinstance(value, tuple):
            return tuple(self._own(item, taken) for item in value)
        if isinstance(value, np.ndarray):
            value = from_numpy(np.array(value))
        if not isinstance(value, HostArray):
            return value
        if self._derivative and value.dtype.is_float:
            _refuse_derivative(self._name, self._derivative)
        is_shared = isinstance(movable(value), _Lent) or movable(value) in taken
        if is_shared or value.readonly or not is_whole_storage(value):
            value = dense_copy(value)
        taken.add(movable(value))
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
        try:
            self.library.check_result(value)
        except TileBasicError as error:
            raise _named(self._name, error) from None
        storage = movable(value)
        if self._place:
            address, owner = storage.pointer(self._place, writes=False)
        else:
            owner = storage.read()
            address = storage.host_address
        result = ArrayRef(address, value.dtype, value.shape, value.strides, owner)
        return self.library.adopt(result, self.gpu, self.lenders[0][1] if self.lenders else None)
