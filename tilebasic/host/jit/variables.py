"""How translated code slices, reads, writes and assigns the host's arrays.

Each function does what the evaluator would, or raises an exception before it has changed anything.
In `U = U + Change`, U is given `as_array(accumulated(U, combined("add", loaded(U), …)))`.
"""

from operator import index
from typing import Any, SupportsIndex

import numpy as np

from tilebasic.evaluator.frame import Frame
from tilebasic.evaluator.statements import elements_of
from tilebasic.host.builder import HostBuilder
from tilebasic.host.jit.tiles import (
    DATA,
    LARGE,
    NEUTRAL,
    NO_MARKS,
    Scalar,
    Tile,
    dtype_for,
    of_scalar,
    spread,
)
from tilebasic.host.jit.views import Unusual
from tilebasic.operations import marks
from tilebasic.operations.eager import host_array
from tilebasic.operations.eager_marks import NEUTRAL_BITS, UNMARKED_BITS
from tilebasic.operations.subscripts import broadcasts_to
from tilebasic.runtime.arrays import copy_on_device, movable, new_array, storage_of
from tilebasic.runtime.storage import require_memory
from tilebasic.semantics.dtypes import F32, F64
from tilebasic.syntax import ast
from tilebasic.values.core import MAX_AXES, HostArray, Term
from tilebasic.values.unrounded import Unrounded, exact_array, is_unrounded, unrounded, widest

NO_FRAME = Frame(lambda key: None)  # of a FUNCTION that translated code has called

# By a storage's marks. Those that differ from one element to the next are missing.
_READ: dict[object, int] = {None: DATA, NEUTRAL_BITS: NEUTRAL, UNMARKED_BITS: NO_MARKS}
_KEPT = {DATA: None, NEUTRAL: NEUTRAL_BITS}

Subscript = SupportsIndex | tuple[SupportsIndex | None, SupportsIndex | None, SupportsIndex]


# ---------------------------------------------------------------- reading


def sliced(array: HostArray, *subscripts: Subscript) -> HostArray:
    """A slice is its start, its end and its step, with None for an end that is left off."""
    extents, steps, offset = array.shape, array.strides, array.offset
    shape, strides, axis = [], [], 0
    for x in subscripts:
        extent, stride = extents[axis], steps[axis]
        if isinstance(x, tuple):
            start, stop, step = x[0], x[1], index(x[2])
            first = index(start) if start is not None else 0 if step > 0 else extent - 1
            last = index(stop) if stop is not None else extent - 1 if step > 0 else 0
            length = max((last + step - first) // step, 0)
            shape.append(length)
            strides.append(stride * step if length > 1 else stride)
            if length and not (0 <= first < extent and 0 <= first + (length - 1) * step < extent):
                raise Unusual
            offset += first * stride if length else 0
        elif 0 <= (at := index(x)) < extent:
            offset += at * stride
        else:
            raise Unusual
        axis += 1
    if (not shape and axis == len(extents)) or array.coordinates:
        raise Unusual
    return array.but(
        offset=offset, shape=(*shape, *extents[axis:]), strides=(*strides, *steps[axis:]), tile=None
    )


def transposed(array: HostArray) -> HostArray:
    (*batch, rows, columns), (*steps, down, across) = array.shape, array.strides
    return array.but(shape=(*batch, columns, rows), strides=(*steps, across, down), tile=None)


def element(array: HostArray, *subscripts: SupportsIndex) -> Scalar:
    """Of an array that is read just once, and so is not worth a view."""
    at, storage = array.offset, array.storage
    for x, extent, stride in zip(map(index, subscripts), array.shape, array.strides, strict=True):
        if not 0 <= x < extent:
            raise Unusual
        at += x * stride
    if storage.exact or array.coordinates or storage.marks not in _READ:
        raise Unusual
    return storage.read()[at]


def loaded(array: HostArray, is_accumulator: bool = False) -> Tile:
    """With no copy. An accumulator has no marks in the loop that updates it."""
    storage = array.storage
    found = _READ[storage.marks]
    if array.coordinates or not array.shape:
        raise Unusual
    if storage.exact and (exact := exact_array(array)):
        elements, kind = exact.numpy(), Unrounded
    else:
        kind = (elements := array.numpy()).dtype.type
    if elements.size > LARGE:
        require_memory(elements.nbytes)
    is_watched = is_accumulator or array.is_watched is not None
    return Tile(elements, kind, NO_MARKS if is_watched else found)


def taken_over(builder: HostBuilder, x: HostArray | np.ndarray) -> Tile:
    """A value that the evaluator has given."""
    if isinstance(x, HostArray):
        return loaded(x)
    found, bits = builder.marks_of(x), NO_MARKS
    if found and (found.present is not True or found.padded or type(found.data) is not bool):
        raise Unusual
    if found:
        bits = DATA if found.data else NEUTRAL + sum(1 << ~axis for axis in found.repeats)
    require_memory(x.nbytes)
    if is_unrounded(x):
        return Tile(np.asarray(widest(x)), Unrounded, bits)
    return Tile(np.asarray(x), x.dtype.type, bits)


def handed_over(builder: HostBuilder, x: Tile) -> Term:
    """As the evaluator would have given it."""
    found = None if x.marks == NO_MARKS else marks.DATA if x.marks == DATA else marks.NEUTRAL
    if x.marks > NEUTRAL:
        repeats = frozenset(~axis for axis in range(MAX_AXES) if x.marks >> axis & 1)
        found = marks.NEUTRAL._replace(repeats=repeats)
    return builder.marked(unrounded(x.elements) if x.kind is Unrounded else x.elements, found)


# ---------------------------------------------------------------- writing


def _storable(target: HostArray, x: Tile) -> np.ndarray:
    """In the target's type."""
    dtype, source = target.dtype, dtype_for(x.kind)
    _check_writable(target)
    if not (dtype in (F32, F64) or source is dtype or (x.kind is int and dtype.is_integer)):
        raise Unusual
    elements = np.asarray(x.elements, dtype.numpy)
    if elements.shape != target.shape and not broadcasts_to(elements.shape, target.shape):
        raise Unusual
    return elements


def _check_writable(target: HostArray) -> None:
    if target.readonly or target.temporary or target.name[-1] == "%" or 0 in target.strides:
        raise Unusual
    if target.storage.marks not in _READ:
        raise Unusual


def store(target: HostArray, x: Tile | Scalar) -> None:
    """In all of an array or a slice."""
    x = x if type(x) is Tile else of_scalar(x)
    elements = _storable(target, x)
    exact = exact_array(target) if x.kind not in (np.float32, np.float64) else None
    target.numpy(write=True)[...] = elements
    if exact:
        exact.numpy(write=True)[...] = x.elements
        target.storage.exact = exact.storage


def is_on_device(*values: object) -> bool:
    return any(isinstance(x, HostArray) and movable(x).on_device for x in values)


def store_on_device(target: HostArray, x: HostArray | Scalar) -> None:
    """The same, for a number or an array, with nothing brought to the host."""
    if not isinstance(x, HostArray):
        one = storage_of(_storable(target, of_scalar(x)).reshape(1))
        x = HostArray.over(one, target.dtype, target.shape, (0,) * len(target.shape))
    _check_writable(target)
    is_alike = x.dtype is target.dtype and x.shape == target.shape
    if not is_alike or x.storage.exact or target.storage.exact or not copy_on_device(target, x):
        raise Unusual


def update(frame: Frame, name: ast.Name, old: HostArray, new: Tile) -> None:
    """`name += …`, if that changes the elements in place."""
    fits = dtype_for(new.kind) is old.dtype or name.key in frame.declared
    if not fits or new.elements.shape != old.shape:
        raise Unusual
    bits = (accumulated(old, new) if name.role is ast.Role.UPDATE else new).marks
    store(old, new)
    if name.key not in frame.borrowed:
        old.storage.marks = _KEPT.get(bits, UNMARKED_BITS)


def accumulated(old: Any, new: Tile) -> Tile:
    """As `Builder.updated`: an accumulator keeps the data that it has had."""
    shape = new.elements.shape
    if isinstance(old, HostArray) and (old.shape == shape or broadcasts_to(old.shape, shape)):
        before = spread(_READ[old.storage.marks], old.shape, shape)
    elif old is None or isinstance(old, HostArray):
        return new
    else:
        before = NO_MARKS
    new.marks = before if new.marks == NO_MARKS else min(before & new.marks, NEUTRAL)
    return new


# ---------------------------------------------------------------- assigning


def as_array(x: Tile) -> HostArray:
    """In memory that nothing else holds."""
    elements, flags = x.elements, x.elements.flags
    if not ((x.is_spare or flags.owndata) and flags.c_contiguous and flags.writeable):
        elements = elements.copy()
    flat = elements if elements.ndim == 1 else elements.reshape(-1)
    storage = storage_of(flat.astype(np.float32) if x.kind is Unrounded else flat)
    if x.kind is Unrounded:
        storage.exact = storage_of(flat)
    storage.marks = _KEPT.get(x.marks, UNMARKED_BITS)
    return HostArray.over(storage, storage.dtype, elements.shape)


def for_kernel(x: Tile) -> HostArray | np.ndarray:
    """A kernel's new arrays follow the order of its arguments' axes, so that is kept."""
    elements = x.elements.astype(np.float32) if x.kind is Unrounded else x.elements
    if not (x.is_spare and elements.flags.c_contiguous):
        return elements
    return as_array(Tile(elements, elements.dtype.type, DATA, is_spare=True))


def as_variable(name: str) -> dict[str, object]:
    """The fields that an array takes on when it is assigned. Nothing else holds it by then."""
    plain = dict.fromkeys(("tile", "pad", "pad_mode", "is_watched"))
    return {"name": name, "temporary": False, **plain}


def assignable(frame: Frame, key: str, x: HostArray) -> HostArray:
    storage = x.storage
    if key in frame.borrowed or x.readonly or storage.marks not in _READ:
        raise Unusual
    if storage.exact and key in frame.declared:
        raise Unusual
    return x


def owned(builder: HostBuilder, x: HostArray | np.ndarray, free: list[Any]) -> HostArray:
    """Itself if it is a temporary or one of the `free` values, and otherwise a copy."""
    if not isinstance(x, HostArray):
        return as_array(taken_over(builder, x))
    if x.temporary and not x.readonly:
        return x
    for at, old in enumerate(free):
        is_related = isinstance(old, HostArray) and old.storage is x.storage
        if is_related and elements_of(old) == elements_of(x) and not x.readonly:
            del free[at]
            return x.but()  # a VIEW may hold it too
    if x.is_copy or x.storage.exact or movable(x).on_device:
        return host_array(builder.own(x))
    source, copy = loaded(x), new_array(x.dtype, x.shape, zeroed=False)
    copy.numpy(write=True)[...] = source.elements
    copy.storage.marks = _KEPT.get(source.marks, UNMARKED_BITS)
    return copy
