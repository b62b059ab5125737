"""Calls of a definition that has a rule of its own.

    FUNCTION F(X, n) BACKWARD Grads FORWARD Keeping

`Keeping(X, n)` stands in for F, and returns F's result and then what else is worth keeping.
`Grads(dY, X, n, ...)` gets the result's gradient, F's arguments, and all that Keeping returned.
A rule's launches are deferred too, so those for a gradient that nobody wants are never made.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from tilebasic.autodiff.gradients import has_gradient
from tilebasic.autodiff.refusal import NotDifferentiable
from tilebasic.errors import Span, TileBasicError
from tilebasic.evaluator.expressions import each_array
from tilebasic.evaluator.frame import Frame
from tilebasic.host.backward.deferred import snapshot
from tilebasic.host.backward.tape import Maybe, Reversed, Tape
from tilebasic.ir.core import Shape
from tilebasic.operations.builder import Builder, flatten
from tilebasic.runtime.launcher import Launcher
from tilebasic.semantics.formatting import plural
from tilebasic.syntax import ast
from tilebasic.values.core import NONE, HostArray, Routine, Term, describe

Named = Mapping[str, Term]


class Host(Protocol):
    """The interpreter, which is in a later module."""

    @property
    def builder(self) -> Builder: ...

    @property
    def launcher(self) -> Launcher: ...

    def enter(self, routine: Routine, args: Sequence[Term], keywords: Named) -> Frame: ...

    def call_from_python(self, routine: Routine, args: Sequence[Term], keywords: Named) -> Term: ...

    def call_routine(
        self, routine: Routine, args: Sequence[Term], keywords: Named, span: Span | None
    ) -> Term | None: ...

    def on_tape(self, tape: Tape) -> "Host": ...


def _named(routine: Routine, name: ast.Name) -> Routine:
    found = routine.resolve(name.key)
    if not isinstance(found, Routine):
        raise TileBasicError(f"{name.text} is not a FUNCTION or a KERNEL", name.span)
    return found


def keeper_of(routine: Routine) -> Routine | None:
    """What is called in its place when a gradient will be needed. It may be the routine itself."""
    name = routine.node.rule and routine.node.rule.forward
    return _named(routine, name) if name else None


def inputs_of(
    host: Host,
    tape: Tape,
    routine: Routine,
    args: Sequence[Term],
    keywords: Named,
    over: Shape = (),
) -> tuple[list[Term], dict[str, Term]]:
    """A value for each parameter but the OUT ones, defaults included, and the OUT arrays given."""
    parameters = routine.node.parameters
    if isinstance(routine.node, ast.Function):
        variables = host.enter(routine, args, keywords).variables
        return [variables[p.name.key] for p in parameters], {}
    call = tape.bind(routine, args, keywords, over)
    values = {**call.values, **call.given}
    outs = {
        p.name.key: values[p.name.key] for p in parameters if p.is_out and p.name.key in call.given
    }
    return [values[p.name.key] for p in parameters if not p.is_out], outs


def keep(host: Host, routine: Routine, inputs: Sequence[Term]) -> tuple[Term, ...]:
    """Calls its FORWARD, for the result and then the rest."""
    keeper = keeper_of(routine)
    assert keeper
    value = host.call_routine(keeper, inputs, {}, None)
    if keeper is routine and value is not None:
        return (value,)
    if not isinstance(value, tuple) or not value:
        message = f"{keeper.name} must return {routine.name}'s result, and then what it keeps"
        hint = f"to keep only the result, write FORWARD {routine.name}"
        raise TileBasicError(message, keeper.node.name.span, hint)
    return value


def call_by_rule(
    host: Host,
    tape: Tape,
    routine: Routine,
    args: Sequence[Term],
    keywords: Named,
    over: Shape,
    plainly: Callable[[Sequence[Term], Named], Term | None],
) -> Term | None:
    """Notes the call as one step. `plainly` makes it as if it had no rule."""
    inputs, outs = inputs_of(host, tape, routine, args, keywords, over)
    arrays = [x for x in flatten(inputs) if isinstance(x, HostArray)]
    wanted, before = list(map(tape.is_active, arrays)), list(map(snapshot, arrays))
    frozen = [each_array(value, tape.frozen) for value in inputs]
    is_kernel, kept = isinstance(routine.node, ast.Kernel), tuple[Term, ...]()
    with tape.unnoted():
        if keeper_of(routine):
            kept = keep(host, routine, frozen)
        result = plainly(args, keywords) if is_kernel else kept[0] if kept else plainly(inputs, {})
        kept = tuple(_in_new_storage(host, tape, x) for x in kept)
        result = result if is_kernel or result is None else _in_new_storage(host, tape, result)
    if not is_kernel and any(
        snapshot(x).work is not old.work for x, old in zip(arrays, before, strict=True)
    ):
        what = f"{routine.name}, which has a rule but writes to an argument,"
        raise NotDifferentiable(what, routine.node.name.span)
    outputs = [x for x in results_of(routine, result, outs) if isinstance(x, HostArray)]

    def reverse(gradients: Sequence[Maybe]) -> Reversed:
        seeds = [
            tape.stand_in(g or tape.shop.repeated(None, x)) if has_gradient(x.dtype) else NONE
            for x, g in zip(outputs, gradients, strict=True)
        ]
        found = apply_rule(host, tape, routine, seeds, frozen, kept, wanted)
        return Reversed(
            [(x, g) for x, g in zip(arrays, found, strict=True) if g], dict.fromkeys(old)
        )

    old = tape.note(outputs, any(wanted), reverse)
    return result


def results_of(routine: Routine, result: Term | None, outs: Named) -> list[Term]:
    """What a call has given: for a kernel all its OUT arrays, of which `outs` were passed."""
    values = [] if result is None else flatten([result])
    if isinstance(routine.node, ast.Function):
        return values
    made = iter(values)
    keys = (
        p.name.key
        for p in routine.node.parameters
        if p.is_out and (p.name.key in outs or not p.default)
    )
    return [outs[key] if key in outs else next(made) for key in keys]


def _in_new_storage(host: Host, tape: Tape, value: Term) -> Term:
    """So that each array has a gradient of its own, even if it is a view of an argument."""
    if isinstance(value, tuple):
        return tuple(_in_new_storage(host, tape, item) for item in value)
    value = host.builder.own(value) if isinstance(value, np.ndarray) else value
    return tape.frozen(value) if isinstance(value, HostArray) else value


def apply_rule(
    host: Host,
    tape: Tape,
    routine: Routine,
    seeds: Sequence[Term],
    inputs: Sequence[Term],
    kept: Sequence[Term],
    wanted: Sequence[bool],
) -> list[Maybe]:
    """The gradient of each array among the inputs, if it is `wanted`."""
    assert routine.node.rule
    name = routine.node.rule.backward
    rule, args = (
        _named(routine, name),
        [seeds[0] if len(seeds) == 1 else tuple(seeds), *inputs, *kept],
    )
    if (count := sum(not p.is_out for p in rule.node.parameters)) != len(args):
        names = [p.name.text for p in routine.node.parameters if not p.is_out]
        hint = f"it gets the result's gradient, then {', '.join(names)}"
        hint += f", then the {plural(len(kept), 'value')} that FORWARD returns" * bool(kept)
        message = f"as {routine.name}'s rule, {rule.name} needs {len(args)} parameters, not {count}"
        raise TileBasicError(message, rule.node.name.span, hint)
    storages = (x.storage for x in flatten(inputs) if isinstance(x, HostArray))
    tape.unwanted = {x for x, is_wanted in zip(storages, wanted, strict=True) if not is_wanted}
    value = host.call_routine(rule, args, {}, None)
    given = [] if value is None else flatten([value])
    slots = [x for x in flatten(inputs) if x is NONE or isinstance(x, HostArray)]
    floats = [
        at for at, x in enumerate(slots) if isinstance(x, HostArray) and has_gradient(x.dtype)
    ]
    places = floats if len(given) == len(floats) else range(len(given))
    if not set(floats) <= set(places) or len(given) > len(slots):
        returned, needed = plural(len(given), "value"), plural(len(floats), "float array")
        message = f"{rule.name} returns {returned}, but {routine.name} is given {needed}"
        raise TileBasicError(message, rule.node.name.span, "return a gradient for each, in order")
    gradients = dict(zip(places, given, strict=True))
    arrays = [
        (x, gradients.get(at, NONE)) for at, x in enumerate(slots) if isinstance(x, HostArray)
    ]
    return [
        _checked(host, rule, *pair) if is_wanted else None
        for pair, is_wanted in zip(arrays, wanted, strict=True)
    ]


def _checked(host: Host, rule: Routine, array: HostArray, gradient: Term) -> HostArray:
    if gradient is NONE:
        raise NotDifferentiable(
            f"{array.name}, for which {rule.name} returns NONE,", rule.node.name.span
        )
    gradient = host.builder.own(gradient) if isinstance(gradient, np.ndarray) else gradient
    if not (
        isinstance(gradient, HostArray)
        and gradient.shape == array.shape
        and gradient.dtype.is_float
    ):
        message = f"{rule.name} returns {describe(gradient)} as the gradient of {describe(array)}"
        raise TileBasicError(message, rule.node.name.span)
    return snapshot(gradient).computed()
