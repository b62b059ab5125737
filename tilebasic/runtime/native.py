"""Loads the machine code of `native_code.py`, and tells it about Python's objects and our plans.

A *route* is a plan with the kinds of arguments that lead to it, as that code describes them.
"""

import ctypes
import sys
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tilebasic.devices.tape import FIRST_INPUT, STREAM, Frame, Playback, python_function
from tilebasic.runtime.locks import compiling
from tilebasic.runtime.plans import LaunchPlan
from tilebasic.runtime.words import Description

FRAME_WORDS, MOST_VALUES = 8192, 63
_MOST_ROUTES = 128
_METH_O = 8
_WORD = ctypes.c_int64


class Known(ctypes.Structure):
    """The addresses of what the machine code must recognise or call. torch's are 0 without it."""

    _fields_ = [
        (name, _WORD)
        for name in (
            *("int", "float", "ndarray", "true", "none", "exception", "device_variable"),
            *("tensor", "parameter", "to_dltensor", "current_stream", "increment_version"),
            *("is_grad_enabled", "is_tracing", "forward_ad", "current_level", "no_level"),
            *("requires_grad", "is_neg", "untyped_storage", "data_ptr"),
        )
    ]


_known, _held = Known(), list[object]()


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
    from tilebasic.runtime import native_code

    target = host_target()
    text, imports = native_code.module(target, Known, FRAME_WORDS, MOST_VALUES)
    stand_in = Kernel("the launcher", (), (), Block(), Block())
    code = cached("cpu", stand_in, repr(target) + text, lambda: jit.object_code(text, target))
    library = jit.load(code, native_code.EXPORTS, {name: python_function(name) for name in imports})
    _tell(int=int, float=float, ndarray=np.ndarray, true=True, none=None, exception=Exception)
    _held.append(variable := ctypes.create_string_buffer(b"TILEBASIC_DEVICE"))
    _known.device_variable = ctypes.addressof(variable)
    Playback.native = ctypes.PYFUNCTYPE(_WORD, _WORD, ctypes.c_void_p, _WORD)(library["play"])
    return library


def load() -> Any:
    with compiling:  # so that a fork never finds LLVM locked
        return _library()


def _meet(torch: Any) -> None:
    """Its tensors are read through DLPack's table of C functions, which came with torch 2.10."""
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return
    pointer_of = ctypes.PYFUNCTYPE(_WORD, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(python_function("PyCapsule_GetPointer"))(capsule, b"dlpack_exchange_api")
    version, *_, to_dltensor, current_stream = (_WORD * 7).from_address(address)
    if version & 0xFFFFFFFF != 1 or not to_dltensor:
        return
    _known.to_dltensor, _known.current_stream = to_dltensor, current_stream
    names = ("requires_grad", "is_neg", "untyped_storage", "data_ptr")
    _tell(**{name: sys.intern(name) for name in names})
    _tell(forward_ad=vars(torch.autograd.forward_ad), current_level="_current_level", no_level=-1)
    _tell(is_grad_enabled=torch.is_grad_enabled, is_tracing=torch._C._is_tracing)
    _tell(increment_version=torch._C._increment_version)
    _tell(tensor=torch.Tensor, parameter=torch.nn.Parameter)


def add_route(
    routes: list[object],
    given: tuple[Any, ...],
    frame: Frame,
    described: Description,
    plan: LaunchPlan,
    finish: Callable[[int, int], Any],
    marker: object,
) -> bool:
    """Let calls like this one skip Python, if the machine code sees it just as Python did."""
    if len(frame) > FRAME_WORDS or not all(x is marker or _recurs(x) for x in given):
        return False
    if not _known.tensor and (torch := sys.modules.get("torch")):
        _meet(torch)
    own, kinds = (_WORD * FRAME_WORDS)(), (_WORD * (2 * MOST_VALUES + 2))()
    end = FIRST_INPUT + len(described.words)
    if _describer()(_known, given, kinds, own) != end or own[STREAM:end] != frame[STREAM:end]:
        return False
    places = [at for at, x in enumerate(given) if any(x is array for array in described.arrays)]
    written = [places[use.place] for use in plan.uses if use.is_written]
    tensors = sum(1 << at for at in written if type(given[at]) is not np.ndarray)
    needs_python = bool(plan.new_arrays or plan.result)
    head = [plan.playback.code, plan.playback.first_step, tensors, needs_python]
    # Kinds hold the addresses of constants and of NumPy's types, which must not be reused.
    kept = [x.dtype if at in places else x for at, x in enumerate(given)]
    words = array("q", head + kinds[: 2 * len(given) + 2]).tobytes()
    routes[:] = [(words, finish, kept), *routes[: _MOST_ROUTES - 1]]
    return True


def _recurs(value: object) -> bool:
    """A constant is known by its address, so one that is made anew for each call is no use."""
    if type(value) is str:
        return sys.intern(value) is value
    return not isinstance(value, tuple | list | np.generic)


@cache
def _describer() -> Any:
    pointer = ctypes.c_void_p
    prototype = ctypes.PYFUNCTYPE(_WORD, ctypes.POINTER(Known), ctypes.py_object, pointer, pointer)
    return prototype(load()["describe"])


@cache
def _method() -> Any:
    """A PyMethodDef, which must outlive every function that is made from it."""
    _held.append(name := ctypes.create_string_buffer(b"launch"))
    definition = (_WORD * 4)(ctypes.addressof(name), load()["call"], _METH_O, 0)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((definition, name)))
    return definition


def caller(
    routes: list[object], otherwise: Callable[[tuple[Any, ...]], Any]
) -> Callable[[tuple[Any, ...]], Any]:
    """A built-in function that takes the first route that suits a tuple of arguments."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, _WORD)
    state = routes, otherwise, ctypes.addressof(_known)
    new = prototype(python_function("PyCFunction_NewEx"))
    function: Callable[[tuple[Any, ...]], Any] = new(_method(), state, 0)
    return function
