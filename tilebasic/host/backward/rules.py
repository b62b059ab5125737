"""Takes a gradient through a call by the definition's own rule. See `evaluator/rules.py`.

A rule's launches are deferred too, so those for a gradient that nobody wants are never made.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from tilebasic.autodiff.gradients import has_gradient
from tilebasic.autodiff.refusal import NotDifferentiable
from tilebasic.errors import Span
from tilebasic.evaluator import rules
from tilebasic.evaluator.expressions import each_array
from tilebasic.evaluator.frame import Frame
from tilebasic.host.backward.deferred import snapshot
from tilebasic.host.backward.tape import GradientTape, Maybe, Reversed
from tilebasic.ir.core import Shape
from tilebasic.operations.builder import Builder, flatten
from tilebasic.operations.eager import host_array
from tilebasic.runtime.launcher import Launcher
from tilebasic.syntax import ast
from tilebasic.values.core import NONE, HostArray, Routine, Term, dtype_of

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

    def on_tape(self, tape: GradientTape) -> "Host": ...


def inputs_of(
    host: Host,
    tape: GradientTape,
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
    return rules.keep(partial(_call, host), routine, inputs)


def _call(host: Host, routine: Routine, args: Sequence[Term]) -> Term | None:
    return host.call_routine(routine, args, {}, None)


def call_by_rule(
    host: Host,
    tape: GradientTape,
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
        if rules.keeper_of(routine):
            kept = keep(host, routine, frozen)
        result = plainly(args, keywords) if is_kernel else kept[0] if kept else plainly(inputs, {})
        kept = tuple(_in_new_storage(host, tape, x) for x in kept)
        if not (is_kernel or result is None):
            result = _in_new_storage(host, tape, _boxed(host, result) if any(wanted) else result)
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


def _boxed(host: Host, value: Term) -> Term:
    """Its typed floats as arrays with no axes, which can have gradients."""
    if isinstance(value, tuple):
        return tuple(_boxed(host, item) for item in value)
    if not (isinstance(value, np.generic) and has_gradient(dtype_of(value))):
        return value
    return replace(host_array(host.builder.own(np.array([value]))), shape=(), strides=())


def _in_new_storage(host: Host, tape: GradientTape, value: Term) -> Term:
    """So that each array has a gradient of its own, even if it is a view of an argument."""
    if isinstance(value, tuple):
        return tuple(_in_new_storage(host, tape, item) for item in value)
    value = host.builder.own(value) if isinstance(value, np.ndarray) else value
    return tape.frozen(value) if isinstance(value, HostArray) else value


def apply_rule(
    host: Host,
    tape: GradientTape,
    routine: Routine,
    seeds: Sequence[Term],
    inputs: Sequence[Term],
    kept: Sequence[Term],
    wanted: Sequence[bool],
) -> list[Maybe]:
    """The gradient of each array among the inputs, if it is `wanted`."""
    arrays = [x for x in flatten(inputs) if isinstance(x, HostArray)]
    tape.unwanted = {
        x.storage for x, is_wanted in zip(arrays, wanted, strict=True) if not is_wanted
    }
    call = partial(_call, host)
    found = rules.call_rule(call, routine, seeds, inputs, kept, lambda x: isinstance(x, HostArray))

    def computed(array: HostArray, gradient: Term) -> HostArray:
        rules.check_gradient(routine, array, gradient)
        own = host.builder.own(gradient) if isinstance(gradient, np.ndarray) else gradient
        assert isinstance(own, HostArray)
        return snapshot(own).computed()

    return [computed(x, g) if w else None for x, g, w in zip(arrays, found, wanted, strict=True)]
