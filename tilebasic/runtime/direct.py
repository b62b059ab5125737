"""Python calls on arrays that are already where the kernels run, with next to no host work."""

import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilebasic.devices.base import Device
from tilebasic.operations.builder import flatten
from tilebasic.runtime.binding import Described
from tilebasic.runtime.devices import default_setting, find_device
from tilebasic.runtime.libraries import NumPy, Torch, library_of, unseen_by_jit
from tilebasic.runtime.loans import constant_from_python, device_for
from tilebasic.runtime.plans import Plan, Site, kind_of
from tilebasic.runtime.replay import FunctionSite, Recorder, only_launches
from tilebasic.runtime.storage import address_of
from tilebasic.runtime.strides import reach
from tilebasic.runtime.variants import PlanTable, remember, variants_of
from tilebasic.syntax import ast
from tilebasic.values.core import MAX_AXES, Routine

# Makes any call, through the interpreter. The last values are named.
GeneralCall = Callable[[Sequence[Any], Collection[str], Recorder | None], Any]

_UNSEEN: Any = object()
_tensor_types: set[type] = set()


class _Route(NamedTuple):
    site: Site | FunctionSite
    current_stream: Callable[[int], int] | None
    gpu: int
    new_array: Callable[[Described, bool], tuple[Any, int]]
    setting: str | None  # of the default device, if that is the one it runs on
    tensors: dict[int, Callable[[tuple[Any]], None]]  # by slot, what tells autograd of a write
    spans: list[tuple[int, int]]  # each tensor's slot, and the bytes from its first to its last


class DirectCaller:
    """For a routine whose definitions never change, on torch's arrays and NumPy's."""

    def __init__(self, routine: Routine, wanted: str | Device | None, general: GeneralCall) -> None:
        self._routine, self._wanted, self._general = routine, wanted, general
        self._routes = PlanTable[_Route | None]()

    def call(self, values: Sequence[Any], names: Collection[str]) -> Any:
        kinds: list[Any] = [*names]
        words = []
        for value in values:
            kind = type(value)
            if kind in _tensor_types:
                try:
                    word = value.data_ptr()
                    where = value.get_device()  # torch has one kind of accelerator at a time
                    kinds += (value.dtype, value.shape, value.stride(), where, word & 15)
                    if (library := library_of(value)) and library.derivative_of(value):
                        return self._general(values, names, None)
                except RuntimeError:  # it has no memory or no strides, which `general` reports
                    return self._general(values, names, None)
                if not word or value.is_neg():  # its values are not in its memory
                    return self._general(values, names, None)
            elif kind is float or kind is int:
                word = value
                kinds.append(kind_of(word))
            elif kind is np.ndarray:
                word = address_of(value)
                kinds += (value.dtype, value.shape, value.strides, value.flags.writeable, word & 15)
            elif library_of(value):
                return self._call_with_new_kind(value, values, names)
            else:
                word = constant_from_python(value)
                kinds.append(kind_of(word))
            words.append(word)
        key = tuple(kinds)
        route = self._routes.get(key, _UNSEEN)
        if route is _UNSEEN or (route and route.setting and route.setting != default_setting()):
            if _tensor_types and sys.modules["torch"].jit.is_tracing():
                with unseen_by_jit(sys.modules["torch"]):
                    return self.call(values, names)
            route = self._route(values, words, names)
            remember(self._routes, key, route)
        if route is None:
            return self._general(values, names, None)
        site, current_stream, gpu, new_array, _, tensors, spans = route
        if not _lie_in_their_storages(values, words, spans):
            return self._general(values, names, None)
        plan = site.plan(words)
        if plan is None:
            assert isinstance(site, FunctionSite)
            return self._general(values, names, site.recorder(words))
        if type(plan) is Plan and plan.guard and plan.inputs_to_copy(words):
            return self._general(values, names, None)
        owners = [*values]
        for output, zeroed in plan.outputs:
            array, address = new_array(output, zeroed)
            owners.append(array)
            words.append(address)
        for slot in plan.written:
            if slot in tensors:
                tensors[slot]((values[slot],))
        plan.launch(words, current_stream(gpu) if current_stream else 0)
        return plan.result(owners)

    def _call_with_new_kind(self, array: Any, values: Sequence[Any], names: Collection[str]) -> Any:
        library = library_of(array)
        if not isinstance(library, Torch):
            return self._general(values, names, None)
        library.borrow(array, None)  # refuses a subclass that only poses as a tensor
        _tensor_types.add(type(array))
        return self.call(values, names)

    def _route(
        self, values: Sequence[Any], words: list[Any], names: Collection[str]
    ) -> _Route | None:
        libraries = {slot: found for slot, v in enumerate(values) if (found := library_of(v))}
        keys = [name.upper() for name in names]
        if not libraries or len(set(keys)) < len(keys):
            return None
        gpus = [library.gpu_of(values[slot]) for slot, library in libraries.items()]
        gpu, first = gpus[0], next(iter(libraries.values()))
        assert isinstance(first, Torch | NumPy)
        device = device_for(gpus, self._wanted) or find_device(self._wanted)
        if gpu is None and device.memory:
            return None
        described = words.copy()
        for slot, library in libraries.items():
            address, dtype, shape, strides, readonly, _ = library.borrow(values[slot], None)
            if address != words[slot] or not 0 < len(shape) <= MAX_AXES:
                return None
            described[slot] = Described(
                dtype=dtype, shape=shape, strides=strides, readonly=readonly, address=address
            )
        site: Site | FunctionSite
        if isinstance(self._routine.node, ast.Kernel):
            site = Site(variants_of(self._routine), described, keys, (), device)
        elif all(
            only_launches(r) for r in flatten([self._routine, *words]) if isinstance(r, Routine)
        ):
            site = FunctionSite(described)
        else:
            return None
        tensors = {at: it.count_changes for at, it in libraries.items() if isinstance(it, Torch)}
        spans = [(slot, _bytes_spanned(described[slot])) for slot in tensors]
        if isinstance(first, Torch) and gpu is not None:
            return _Route(site, first.current_stream, gpu, first.maker(gpu), None, tensors, spans)
        setting = None if self._wanted else default_setting()
        return _Route(site, None, 0, first.maker(None), setting, tensors, spans)


def _lie_in_their_storages(
    values: Sequence[Any], words: Sequence[int], spans: Sequence[tuple[int, int]]
) -> bool:
    """A storage can be freed or shrunk with no change to the tensors on it."""
    try:
        for slot, span in spans:
            storage = values[slot].untyped_storage()
            start = storage.data_ptr()
            if not start or words[slot] + span > start + len(storage):
                return False
    except RuntimeError:  # it only poses as memory
        return False
    return True


def _bytes_spanned(tensor: Described) -> int:
    """From its address on, since torch has no negative strides."""
    return reach(tensor.shape, tensor.strides)[1] * tensor.dtype.size
