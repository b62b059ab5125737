"""A call as an operation of JAX's, for `jit`, `grad` and `vmap`.

XLA calls back into Python with its own buffers, on the device, and we launch on its stream. A
`custom_vjp` makes the backward pass one more such callback.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tilebasic.autograd import Operation, Part, no_second_derivative
from tilebasic.errors import TileBasicError
from tilebasic.frameworks import Function, NotTraceable
from tilebasic.frameworks.shapes import Blank, Result, predict
from tilebasic.frameworks.xla import run_on_buffers
from tilebasic.runtime.arrays import element_type
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.direct import Flat, flattened, grouped
from tilebasic.runtime.libraries import library_of
from tilebasic.runtime.strides import dense_strides

jax: Any = sys.modules["jax"]
Array = Any

try:
    _callbacks: Any = importlib.import_module("jax.experimental.buffer_callback")
except ImportError:
    _OLD = f"JAX {jax.__version__} is too old to trace a call"
    raise TileBasicError(_OLD, hint="upgrade it, or go through jax.pure_callback") from None


def trace(function: Function, part: Part, given: Flat) -> Any:
    operation = function._operation
    if part == "pullback":
        return _pullback(operation, given)
    form, places = operation.form_of(given), _places(given)
    if form.written:
        hint = "JAX's arrays never change: leave an OUT array out, and name the later arguments"
        raise NotTraceable("it writes to an argument", hint)
    results = _predict(operation, "call", given)
    if not any(isinstance(x, Result) for x in results):
        raise NotTraceable("it returns no array")
    template, arrays = _filled(given, places, [None] * len(places)), [given[at] for at in places]

    def call(*arrays: Array) -> Any:
        return _callback(operation, "call", _filled(template, places, arrays), results)

    def forward(*primals: Any) -> tuple[Any, Any]:
        arrays = [x.value for x in primals]
        own, kept = _filled(template, places, arrays), None
        if operation.keeps_apart(form):
            try:
                layout = _predict(operation, "keeping", own)
            except NotTraceable:
                pass  # the backward pass computes what it needs again
            else:
                kept = _callback(operation, "keeping", own, layout)
        result = kept[0] if kept else call(*arrays)
        # None and () are part of a tree's structure, so they stay constants.
        flags = [() if x.perturbed else None for x in primals]
        return result, (arrays, kept or operation.kept_with(form, result), flags)

    def backward(residuals: Any, gradients: Any) -> tuple[Any, ...]:
        arrays, kept, flags = residuals
        wanted = tuple(at for at, flag in zip(places, flags, strict=True) if flag is not None)
        seeds = [_seed(x) for x in jax.tree.leaves(gradients)]
        own = _filled(template, places, arrays)
        found = operation.backward(form, own, kept, seeds, wanted)
        return tuple(map(dict(zip(wanted, found, strict=True)).get, places))

    differentiable = jax.custom_vjp(call)
    differentiable.defvjp(forward, backward, symbolic_zeros=True)
    return differentiable(*map(jax.numpy.asarray, arrays))


def _places(given: Flat) -> tuple[int, ...]:
    return tuple(at for at, x in enumerate(given) if library_of(x))


def _filled(given: Flat, places: Sequence[int], arrays: Sequence[Array]) -> Flat:
    by_place = dict(zip(places, arrays, strict=True))
    return tuple(by_place.get(at, x) for at, x in enumerate(given))


def _seed(gradient: Any) -> Array:
    if not jax.numpy.issubdtype(gradient.dtype, jax.numpy.floating):
        return None
    is_zero = isinstance(gradient, jax.custom_derivatives.SymbolicZero)
    return jax.numpy.zeros(gradient.shape, gradient.dtype) if is_zero else gradient


def _blank(array: Array) -> Blank:
    if not all(isinstance(n, int) for n in array.shape):
        raise NotTraceable("an array's shape is symbolic", "give each size as a number")
    return Blank(element_type(np.empty(0, array.dtype)), array.shape, dense_strides(array.shape))


def _predict(operation: Operation, part: Part, given: Flat) -> Flat:
    blanks = tuple(_blank(x) if library_of(x) else x for x in given)
    return predict(operation, operation.part(part), find_device(operation.device), blanks)


def _pullback(operation: Operation, given: Flat) -> Any:
    blanks = map(_blank, operation.wanted_in(given))
    results = tuple(Result(x.dtype, x.shape, ()) for x in blanks)
    return _callback(operation, "pullback", given, tuple(flattened([results])))


def _callback(operation: Operation, part: Part, given: Flat, results: Flat) -> Any:
    places, held = _places(given), jax.dtypes.canonicalize_dtype
    made = [x for x in results if isinstance(x, Result)]
    types = [jax.ShapeDtypeStruct(x.shape, held(x.dtype.numpy)) for x in made]
    run = _runner(operation, part, places, *_filled(given, places, [None] * len(places)))

    def refuse(*_: Any) -> None:
        raise no_second_derivative(operation.routine)

    # `custom_vjp` stands in for the first derivative, so only a second one comes here.
    final = jax.custom_jvp(_callbacks.buffer_callback(run, types, vmap_method="sequential"))
    final.defjvp(refuse)
    arrays = iter(final(*(given[at] for at in places)))
    return grouped(next(arrays) if isinstance(x, Result) else x for x in results)[0]


@lru_cache(maxsize=1024, typed=True)
def _runner(
    operation: Operation, part: Part, places: Sequence[int], *template: Any
) -> Callable[..., None]:
    """Outside `jit`, JAX compiles again for each new function."""
    caller, given = operation.caller_of(operation.part(part)), partial(_filled, template, places)
    return lambda context, outputs, *inputs: run_on_buffers(caller, given, context, inputs, outputs)
