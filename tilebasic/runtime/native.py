"""Loads the machine code of `native_code.py`, and tells it about Python's objects and our plans.

A *route* is a plan with the kinds of arguments that lead to it, as that code describes them.
"""

import _thread
import ctypes
import re
import sys
from array import array
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tilebasic.devices.tape import (
    FIRST_INPUT,
    STREAM,
    Frame,
    Playback,
    keep_for_ever,
    python_function,
)
from tilebasic.runtime.locks import compiling
from tilebasic.runtime.plans import Caller, LaunchPlan
from tilebasic.runtime.storage import Placement, Retyped
from tilebasic.runtime.words import Description
from tilebasic.semantics.dtypes import DType
from tilebasic.values.core import MAX_AXES, HostArray

FRAME_WORDS, MOST_VALUES = 8192, 63
_MOST_ROUTES = 128
_METH_O = 8
_WORD = ctypes.c_int64
# The names that the machine code looks up in a program's arrays.
_FIELDS = (
    *("storage", "dtype", "shape", "strides", "offset", "readonly", "tile", "pad", "coordinates"),
    *("in_list", "size", "base", "ready_on", "ready_at", "address", "pointer"),
)


class NativeAddresses(ctypes.Structure):
    """The addresses of what the machine code must recognise or call. torch's are 0 without it."""

    _fields_ = [
        (name, _WORD)
        for name in (
            *("bases", "int", "float", "ndarray", "true", "none", "exception", "device_variable"),
            *("to_dltensor", "current_stream", "increment_version"),
            *("is_grad_enabled", "is_tracing", "forward_ad", "current_level", "no_level"),
            *("count_modes", "zero", "modes", "has_entered_mode"),
            *("requires_grad", "is_neg", "untyped_storage", "data_ptr"),
            *("host_array", "retyped", "tuple", "false", *(f"field_{name}" for name in _FIELDS)),
        )
    ]


_known, _held = NativeAddresses(), list[object]()
# What a value of each type is read as.
_bases: dict[type, type] = {int: int, float: float, HostArray: HostArray}


def _tell(**objects: object) -> None:
    _held.append(objects)
    for name, value in objects.items():
        setattr(_known, name, id(value))


@cache
def _library() -> Any:
    from tilebasic.devices.cache import cached
    from tilebasic.devices.cpu import jit
    from tilebasic.devices.cpu.target import host_target
    from tilebasic.ir.core import Block, Kernel

    def build() -> bytes:
        from tilebasic.runtime.native_code import module

        return jit.object_code(module(target, NativeAddresses, FRAME_WORDS, MOST_VALUES), target)

    target, source = host_target(), Path(__file__).with_name("native_code.py").read_text("utf-8")
    layout = target, NativeAddresses._fields_, FRAME_WORDS, MOST_VALUES, MAX_AXES, sys.version
    stand_in = Kernel("the launcher", (), (), Block(), Block())
    code = cached("cpu", stand_in, repr(layout) + source, build)
    imports = {name: python_function(name) for name in re.findall(r'"(Py\w+)"', source)}
    library = jit.load(code, ("play", "describe", "call"), imports)
    _tell(bases=_bases, int=int, float=float, ndarray=np.ndarray)
    _tell(true=True, false=False, none=None, exception=Exception)
    _tell(host_array=HostArray, retyped=Retyped, tuple=tuple)
    _tell(**{f"field_{name}": sys.intern(name) for name in _FIELDS})
    _held.append(variable := ctypes.create_string_buffer(b"TILEBASIC_DEVICE"))
    _known.device_variable = ctypes.addressof(variable)
    keep_for_ever((library, _known, _held))
    Playback.native = ctypes.PYFUNCTYPE(_WORD, _WORD, ctypes.c_void_p, _WORD)(library["play"])
    return library


def load() -> Any:
    with compiling:  # so that a fork never finds LLVM locked
        return _library()


def _meet(torch: Any) -> None:
    """Tensors are read through DLPack's table of C functions, or before torch 2.10 in Python."""
    capsule, table = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None), [0] * 7
    if type(capsule).__name__ == "PyCapsule":
        prototype = ctypes.PYFUNCTYPE(_WORD, ctypes.py_object, ctypes.c_char_p)
        pointer_of = prototype(python_function("PyCapsule_GetPointer"))
        table = (_WORD * 7).from_address(pointer_of(capsule, b"dlpack_exchange_api"))[:]
    version, *_, to_dltensor, current_stream = table
    if version & 0xFFFFFFFF != 1 or not to_dltensor:
        to_dltensor, current_stream = _stand_ins(torch)
    names = ("requires_grad", "is_neg", "untyped_storage", "data_ptr")
    _tell(**{name: sys.intern(name) for name in names})
    _tell(forward_ad=vars(torch.autograd.forward_ad), current_level="_current_level", no_level=-1)
    _tell(is_grad_enabled=torch.is_grad_enabled, is_tracing=torch._C._is_tracing)
    _tell(count_modes=torch._C._len_torch_dispatch_stack, zero=0)
    _tell(modes=vars(torch.utils._python_dispatch), has_entered_mode="_is_in_torch_dispatch_mode")
    _tell(increment_version=torch._C._increment_version)
    _known.current_stream, _known.to_dltensor = current_stream, to_dltensor


def _stand_ins(torch: Any) -> list[int]:
    """A DLTensor has room after it for its shape and its strides."""
    dtypes = [
        getattr(torch, dtype.numpy_name) for dtype in DType if hasattr(torch, dtype.numpy_name)
    ]
    forms = {dtype: at << 32 | dtype.itemsize << 43 for at, dtype in enumerate(dtypes)}
    room = _WORD * (6 + 2 * MAX_AXES)

    def to_dltensor(tensor: Any, address: int) -> int:
        try:
            shape, lists = tensor.shape, address + 6 * 8
            device = 2 | tensor.get_device() << 32 if tensor.is_cuda else int(tensor.is_cpu)
            form = forms[tensor.dtype] | len(shape)
            fields = [tensor.data_ptr(), device, form, lists, lists + 8 * len(shape), 0]
            room.from_address(address)[: 6 + 2 * len(shape)] = [*fields, *shape, *tensor.stride()]
        except BaseException as trouble:  # Python's own way meets it again, unless it is Ctrl-C
            if isinstance(trouble, KeyboardInterrupt):
                _thread.interrupt_main()
            return -1
        return 0

    def current_stream(kind: int, gpu: int, address: int) -> int:
        _WORD.from_address(address).value = torch._C._cuda_getCurrentRawStream(gpu)
        return 0

    callbacks = [
        ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, _WORD)(to_dltensor),
        ctypes.PYFUNCTYPE(ctypes.c_int, _WORD, _WORD, _WORD)(current_stream),
    ]
    _held.append(callbacks)
    return [ctypes.cast(callback, ctypes.c_void_p).value or 0 for callback in callbacks]


def may_route(given: tuple[Any, ...], frame: Frame) -> bool:
    """Whether the machine code has room for the call, and can read each of its values.

    Python has accepted them, so a type that is always refused never gets into `_bases`.
    """
    return len(frame) <= FRAME_WORDS and len(given) <= MOST_VALUES and all(map(_learn, given))


def _learn(value: object) -> bool:
    """A constant goes by its address, so one that is made anew for each call is no use."""
    if isinstance(value, str):
        return type(value) is str and sys.intern(value) is value
    torch = sys.modules.get("torch")
    if isinstance(value, np.generic) and not isinstance(value, np.bool_):
        _bases[type(value)] = int if isinstance(value, np.integer) else float
    elif isinstance(value, np.ndarray):
        _bases[type(value)] = np.ndarray
    elif torch and isinstance(value, torch.Tensor):
        if not _known.to_dltensor:
            _meet(torch)
        _bases[type(value)] = torch.Tensor
    elif hasattr(value, "__dlpack__"):
        return False
    return True


def listed(values: tuple[Any, ...]) -> Iterator[Any]:
    """A program's values as the machine code lists them: a tuple is followed by its items."""
    for value in values:
        yield value
        yield from listed(value) if type(value) is tuple else ()


def add_route(
    routes: list[object],
    given: tuple[Any, ...],
    frame: Frame,
    described: Description,
    plan: LaunchPlan,
    finish: Callable[[int, int, Any], Any],
    place: Placement | None = None,
) -> bool:
    """Let calls like this one skip Python, if the machine code sees it just as Python did.

    `finish` takes the frame's address, the instruction after a stop or 0, and the caller's place.
    """
    own, kinds = (_WORD * FRAME_WORDS)(), (_WORD * (3 * MOST_VALUES + 2))()
    end = FIRST_INPUT + len(described.words)
    if place:
        frame[STREAM] = place.stream
    if (
        _describer()(_known, given, kinds, own, place) != end
        or own[STREAM:end] != frame[STREAM:end]
    ):
        return False
    given = tuple(listed(given)) if place else given
    places = [at for at, x in enumerate(given) if any(x is array for array in described.arrays)]
    used = sum(1 << places[use.place] for use in plan.uses)
    written = sum(1 << places[use.place] for use in plan.uses if use.is_written)
    tensors = sum(written & 1 << at for at in places if not isinstance(given[at], np.ndarray))
    needs_python = bool(plan.new_arrays or plan.interprets)
    head = [plan.playback.code, plan.playback.first_step, needs_python, bool(plan.result)]
    head += [0, used, written] if place else [tensors, 0, 0]
    # Kinds hold the addresses of constants and of NumPy's types, which must not be reused.
    kept = [x.dtype if at in places else x for at, x in enumerate(given) if type(x) is not tuple]
    words = array("q", head + kinds[: 2 * len(given) + 2]).tobytes()
    routes[:] = [(words, finish, kept, place and place.device), *routes[: _MOST_ROUTES - 1]]
    return True


@cache
def _describer() -> Any:
    pointer = ctypes.c_void_p
    prototype = ctypes.PYFUNCTYPE(
        _WORD, ctypes.POINTER(NativeAddresses), ctypes.py_object, pointer, pointer, ctypes.py_object
    )
    return prototype(load()["describe"])


@cache
def _method() -> Any:
    """A PyMethodDef, which must outlive every function that is made from it."""
    name = ctypes.create_string_buffer(b"launch")
    definition = (_WORD * 4)(ctypes.addressof(name), load()["call"], _METH_O, 0)
    _held.append((definition, name))
    return definition


@cache
def _new_function() -> Any:
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, _WORD)
    return prototype(python_function("PyCFunction_NewEx"))


def caller(routes: list[object], otherwise: Caller, place: Placement | None = None) -> Caller:
    """A built-in function that takes the first route that suits a tuple of arguments.

    With a `place`, its arrays are a program's, and are brought there.
    """
    state = routes, otherwise, ctypes.addressof(_known), place
    function: Caller = _new_function()(_method(), state, 0)
    return function
