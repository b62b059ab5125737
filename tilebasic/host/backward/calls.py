"""The gradient of a call of a KERNEL or a FUNCTION.

1. The call is made again on a `GradientTape`, which defers its launches and notes them as steps.
2. The steps are reversed: by a rule (`rules.py`), or else by a derived kernel (`derived.py`).
3. A forward launch is made only if a backward one needs its results.

So nothing but the arguments has to be kept from the forward pass. Each way in is a FUNCTION whose
body is Python. It is called as any other is, and so gets a launch plan.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from tilebasic.autodiff.gradients import has_gradient
from tilebasic.autodiff.refusal import NotDifferentiable
from tilebasic.errors import TileBasicError
from tilebasic.host.backward import rules
from tilebasic.host.backward.rules import Host, Named
from tilebasic.host.backward.tape import GradientTape, Maybe, scalar_argument
from tilebasic.host.backward.workshop import Workshop
from tilebasic.host.module import PythonRoutine
from tilebasic.operations.builder import flatten
from tilebasic.runtime.arrays import from_numpy, is_whole_storage, movable
from tilebasic.runtime.launcher import as_argument
from tilebasic.runtime.strides import axis_order, dense_strides, overlaps_itself
from tilebasic.semantics.formatting import plural
from tilebasic.syntax import ast
from tilebasic.values.core import (
    NONE,
    NUMERIC,
    HostArray,
    Routine,
    Term,
    describe,
    dtype_of,
    format_shape,
    shape_of,
)

# What a framework says of each argument, in a string with a letter for each.
PLAIN, WANTED, WRITTEN, WANTED_AND_WRITTEN = ROLES = "-gwb"

_Body = Callable[[Routine, Host, Sequence[Term], Named], Term]


def backward_of(routine: Routine) -> Routine:
    """`(dY, arguments...)` gives the gradient of each float array that the routine reads."""
    return _wrapping(routine, _backward, "dY")


def pullback_of(routine: Routine) -> Routine:
    """`(roles, gradients, kept, arguments...)` gives a tuple of the gradients that are wanted.

    `roles` has one of `ROLES` for each argument, with tuples flattened. `gradients` has one, or
    NONE, for each array and typed float that the call returned, and then for each argument that it
    wrote. `kept` is the tuple that `keeping_of` gave, or () if the rule has no FORWARD. With NONE
    it is made again.
    """
    return _wrapping(routine, _pullback, "roles$", "gradients", "kept")


def keeping_of(routine: Routine) -> Routine:
    """For one whose rule has a FORWARD: `(arguments...)` gives the result, and what is kept."""
    return _wrapping(routine, _keeping)


def results_like(routine: Routine) -> Routine:
    """`(arguments...)` gives the results with their elements unset, and launches nothing."""
    return _wrapping(routine, _shapes)


def _wrapping(routine: Routine, body: _Body, *first: str) -> Routine:
    """Its tree says `BACKWARD(routine)`, which is all that `purity.py` needs to know."""
    node, span = routine.node, routine.node.name.span
    own = (ast.Name(span, text, f"#{text.upper()}") for text in first)
    parameters = (
        *(ast.Parameter(span, x, False, False, None, None, None, None) for x in own),
        *node.parameters,
    )
    call = ast.Call(span, ast.Name(span, "BACKWARD", "BACKWARD"), (node.name,), (), None)
    tree = ast.Function(
        node.span, node.name, parameters, None, (ast.CallStatement(span, call),), False
    )
    return PythonRoutine(tree, routine.resolve, run=partial(body, routine))


def _backward(routine: Routine, host: Host, args: Sequence[Term], keywords: Named) -> Term:
    if not args:
        raise TileBasicError("the result's gradient comes before the arguments")
    with _advising(routine):
        call = _TapedCall(routine, host, args[1:], keywords)
        outs = call.outs()
        reads = [
            x
            for x in call.items
            if isinstance(x, HostArray) and not any(x is y for y in outs.values())
        ]
        if not (wanted := [x for x in reads if has_gradient(x.dtype)]):
            raise TileBasicError(f"{routine.name} is given no float array, so it has no gradient")
        outputs = rules.results_of(routine, call.run(wanted), outs)
        gradients = call.reverse(_paired(routine, outputs, flatten([args[0]])))
    return gradients[0] if len(gradients) == 1 else gradients


def _paired(routine: Routine, outputs: list[Term], seeds: list[Term]) -> list[tuple[Term, Term]]:
    """There is a gradient for each result, or only for each that is a float array."""
    typed = (x for x in outputs if isinstance(x, HostArray | np.ndarray | np.generic))
    floats: list[Term] = [x for x in typed if has_gradient(dtype_of(x))]
    floats = [x for x in floats if shape_of(x)] or floats
    if not floats:
        raise TileBasicError(f"{routine.name} gives no float array, so it has no gradient")
    if len(seeds) not in (len(outputs), len(floats)):
        count = plural(len(floats), "float array")
        message = f"{routine.name} gives {count}, so it needs as many gradients, not {len(seeds)}"
        raise TileBasicError(
            message, hint="pass several as a tuple, with NONE for any that is zero"
        )
    return list(zip(outputs if len(seeds) == len(outputs) else floats, seeds, strict=True))


def _pullback(routine: Routine, host: Host, args: Sequence[Term], keywords: Named) -> Term:
    roles, seeds, kept, *rest = args
    assert isinstance(roles, str) and isinstance(seeds, tuple)
    with _advising(routine):
        call = _TapedCall(routine, host, rest, keywords)
        pairs = list(zip(call.items, roles, strict=True))
        written = [x for x, role in pairs if role in (WRITTEN, WANTED_AND_WRITTEN)]
        wanted = [x for x, role in pairs if role in (WANTED, WANTED_AND_WRITTEN)]
        arrays = [x for x in wanted if isinstance(x, HostArray)]
        if len(arrays) < len(wanted):
            raise scalar_argument(routine.node.name.span)
        if isinstance(kept, tuple):
            return call.reverse_by_rule(arrays, seeds, kept)
        results = [x for x in flatten([call.run(arrays)]) if _has_seed(routine, x)]
        return call.reverse(list(zip([*results, *written], seeds, strict=True)))


def _has_seed(routine: Routine, result: Term) -> bool:
    """On a tape, a FUNCTION's scalar may be an array with no axes."""
    if not isinstance(result, HostArray | np.ndarray | np.generic):
        return False
    return isinstance(routine.node, ast.Kernel) or bool(result.shape) or dtype_of(result).is_float


def _keeping(routine: Routine, host: Host, args: Sequence[Term], keywords: Named) -> Term:
    inputs, _ = rules.inputs_of(host, GradientTape(Workshop(host)), routine, args, keywords)
    return rules.keep(host, routine, inputs)


def _shapes(routine: Routine, host: Host, args: Sequence[Term], keywords: Named) -> Term:
    call = _TapedCall(routine, host, args, keywords)
    call.tape.is_dry = True

    def unset(value: Term) -> Term:
        if isinstance(value, tuple):
            return tuple(map(unset, value))
        is_array = isinstance(value, HostArray | np.ndarray)
        return call.tape.shop.like(as_argument(value)) if is_array else value

    return unset(call.run([]))


@contextmanager
def _advising(routine: Routine) -> Iterator[None]:
    try:
        yield
    except NotDifferentiable as refusal:
        rule = f"give {routine.name} a rule of its own, with BACKWARD Name after its parameters"
        hint = f"{refusal.hint}; or {rule}" if refusal.hint else rule
        span = refusal.span or routine.node.name.span
        raise TileBasicError(refusal.message, span, hint, refusal.notes) from None


class _TapedCall:
    def __init__(self, routine: Routine, host: Host, args: Sequence[Term], keywords: Named) -> None:
        self._routine, self.tape = (
            routine,
            GradientTape(Workshop(host), isinstance(routine.node, ast.Function)),
        )
        self._host = host.on_tape(self.tape)
        self._given: list[object] = []  # the storages of what the caller has passed
        self._args = [self._stand_in(x) for x in args]
        self._keywords = {key: self._stand_in(x) for key, x in keywords.items()}
        self.items = flatten([*self._args, *self._keywords.values()])
        self._wanted: Sequence[HostArray] = ()

    def _stand_in(self, value: Term) -> Term:
        if isinstance(value, tuple):
            return tuple(map(self._stand_in, value))
        value = from_numpy(value) if isinstance(value, np.ndarray) and value.ndim else value
        if not isinstance(value, HostArray):
            return value
        self._given.append(movable(value))
        has_views = isinstance(self._routine.node, ast.Function) and not self._routine.node.rule
        if (
            has_views
            and has_gradient(value.dtype)
            and not value.nesting
            and overlaps_itself(value.shape, value.strides)
        ):
            value = self.tape.shop.copy(value, value)  # or its views' gradients would run together
        return self.tape.stand_in(value)

    def outs(self) -> Named:
        """The OUT arrays that a kernel is given."""
        if isinstance(self._routine.node, ast.Function):
            return {}
        return rules.inputs_of(self._host, self.tape, self._routine, self._args, self._keywords)[1]

    def run(self, wanted: Sequence[HostArray]) -> Term:
        self._wanted = wanted
        for array in wanted:
            self.tape.activate(array)
        with self.tape.replaying():
            return self._host.call_from_python(self._routine, self._args, self._keywords)

    def reverse(self, seeds: Sequence[tuple[Term, Term]]) -> tuple[Term, ...]:
        """From results and their gradients. What the host has computed depends on no argument."""
        shares = [
            (view, self._seed(view, gradient))
            for view, gradient in seeds
            if isinstance(view, HostArray) and has_gradient(view.dtype) and gradient is not NONE
        ]
        totals = self.tape.reverse(shares)
        return tuple(self._own(totals.of(array), array) for array in self._wanted)

    def reverse_by_rule(
        self, wanted: Sequence[HostArray], seeds: Sequence[Term], kept: Sequence[Term]
    ) -> tuple[Term, ...]:
        host, routine = self._host, self._routine
        inputs, _ = rules.inputs_of(host, self.tape, routine, self._args, self._keywords)
        # The inputs are in the parameters' order, and what is wanted is in the arguments'.
        arrays = [x for x in flatten(inputs) if isinstance(x, HostArray)]
        places = [
            next(at for at, x in enumerate(arrays) if x.storage is it.storage) for it in wanted
        ]
        seeds, kept = ([self._stand_in(x) for x in values] for values in (seeds, kept))
        flags = [at in places for at in range(len(arrays))]
        found = rules.apply_rule(host, self.tape, routine, seeds, inputs, kept, flags)
        return tuple(self._own(found[at], arrays[at]) for at in places)

    def _seed(self, view: HostArray, gradient: Term) -> HostArray:
        gradient = as_argument(gradient)
        if isinstance(gradient, NUMERIC):
            return self.tape.shop.repeated(gradient, view)
        if not isinstance(gradient, HostArray) or gradient.shape != view.shape:
            name, shape = self._routine.name, format_shape(view.shape)
            message = f"{name} gives {shape}, so its gradient cannot be {describe(gradient)}"
            raise TileBasicError(message, hint="pass an array of that shape, or one number")
        if gradient.nesting:
            raise NotDifferentiable("an array with a nested layout", None)
        self._given.append(movable(gradient))
        return gradient

    def _own(self, gradient: Maybe, array: HostArray) -> HostArray:
        """Dense in the array's order, of its type, and all of a storage that nothing else has."""
        shop, dense = (
            self.tape.shop,
            dense_strides(array.shape, axis_order(array.shape, array.strides)),
        )
        gradient = gradient or shop.repeated(None, array)
        axes = zip(array.shape, gradient.strides, dense, strict=True)
        if gradient.dtype is array.dtype and all(own == step or n <= 1 for n, own, step in axes):
            gradient = replace(
                gradient, strides=dense, temporary=True, readonly=False, tile=None, pad=None
            )
            if is_whole_storage(gradient) and movable(gradient) not in self._given:
                self._given.append(movable(gradient))
                return gradient
        return shop.copy(gradient, array)
