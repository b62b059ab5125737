"""Makes a call on XLA's buffers, from inside a computation that JAX has compiled.

On the host they are NumPy arrays. On a GPU they are a `Library` of their own, whose stream is the
computation's. There a launch plan's results are XLA's output buffers, so nothing is copied.
"""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilebasic.autograd import Caller
from tilebasic.devices.base import ArrayRef
from tilebasic.errors import TileBasicError
from tilebasic.runtime import copying, dlpack
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.direct import Flat, flattened
from tilebasic.runtime.libraries import Library, as_numpy, check_jax_holds
from tilebasic.runtime.plans import Axes, Maker
from tilebasic.runtime.storage import Placement, address_of
from tilebasic.semantics.dtypes import DType


class _Running(threading.local):
    gpu: int
    place: Placement
    outputs: list[ArrayRef]  # those that no result has been offered yet


_running = _Running()


class _Xla(Library):
    shares_stream = makes_arrays = True

    def gpu_of(self, array: Any) -> int:
        return _running.gpu

    def stream(self, gpu: int) -> int:
        return _running.place.stream

    def borrow(self, array: "_Buffer", stream: int | None) -> ArrayRef:
        return array.memory._replace(owner=array)

    def adopt(self, result: ArrayRef, gpu: int | None, example: Any) -> "_Buffer":
        return _Buffer(result)

    def maker(self, gpu: int | None) -> Maker:
        return _make


class _Buffer:
    library = _Xla("xla")

    def __init__(self, memory: ArrayRef) -> None:
        self.memory = memory

    def __dlpack__(self, **options: Any) -> object:
        return dlpack.Exported(self.memory, _running.gpu).__dlpack__(**options)


def _make(dtype: DType, shape: Axes, strides: Axes, zeroed: bool) -> tuple[_Buffer, int]:
    """A plan makes its results first, and in order."""
    (device, stream, _), size = _running.place, math.prod(shape) * dtype.size
    assert device.memory
    new = _running.outputs.pop(0) if _running.outputs else None
    if not new or (new.dtype, new.shape, new.strides) != (dtype, tuple(shape), tuple(strides)):
        held = device.memory.allocate(max(size, 1), stream)
        new = ArrayRef(held.pointer, dtype, tuple(shape), tuple(strides), held)
    if zeroed and size:
        device.memory.zero(new.pointer, size, stream)
    return _Buffer(new), new.pointer


def run_on_buffers(
    caller: Caller,
    given: Callable[[Sequence[Any]], Flat],
    context: Any,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
) -> None:
    """`given` makes the call's arguments from its arrays."""
    sources = [dlpack.borrow(x, None)._replace(readonly=True) for x in inputs]
    targets = [dlpack.borrow(x, None)._replace(readonly=False) for x in outputs]
    kind, gpu = dlpack.device_of(outputs[0])
    if kind != dlpack.CUDA:
        found = caller(given([_read_only(x) for x in sources]))
        arrays = [x for x in flattened([found]) if isinstance(x, np.ndarray)]
        _check_shapes(arrays, targets)
        for target, array in zip(targets, arrays, strict=True):
            check_jax_holds(array)
            as_numpy(target)[...] = array
        return
    place = Placement(find_device("gpu", gpu), context.stream, None)
    _running.gpu, _running.place, _running.outputs = gpu, place, list(targets)
    found = caller(given(list(map(_Buffer, sources))))
    results = [x.memory for x in flattened([found]) if isinstance(x, _Buffer)]
    _check_shapes(results, targets)
    for target, result in zip(targets, results, strict=True):
        if result.pointer != target.pointer and 0 not in target.shape:
            if result.dtype is not target.dtype:
                check_jax_holds(_downloaded(place, result))
            copying.copy(place, target, result)


def _read_only(memory: ArrayRef) -> np.ndarray[Any, Any]:
    array = as_numpy(memory)
    array.flags.writeable = False
    return array


def _downloaded(place: Placement, dense: ArrayRef) -> np.ndarray[Any, Any]:
    assert place.device.memory
    flat = np.empty(math.prod(dense.shape), dense.dtype.numpy)
    place.device.memory.download(address_of(flat), dense.pointer, flat.nbytes, place.stream)
    return flat


def _check_shapes(results: Sequence[Any], targets: Sequence[ArrayRef]) -> None:
    if [x.shape for x in results] != [x.shape for x in targets]:
        message = "the call gives results of other shapes than when it was traced"
        raise TileBasicError(message, hint="call it outside the traced code")
