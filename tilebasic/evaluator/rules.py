"""How a definition's rule is called, on the host and in a kernel alike.

    FUNCTION F(X, n) BACKWARD Gradients FORWARD Keeping

`Keeping(X, n)` stands in for F, and returns F's result and then what else is worth keeping.
`Gradients(dY, X, n, ...)` gets the result's gradient, F's arguments, and all that Keeping returned.
"""

from collections.abc import Callable, Sequence

from tilebasic.errors import TileBasicError
from tilebasic.operations.builder import flatten
from tilebasic.semantics.formatting import plural
from tilebasic.syntax import ast
from tilebasic.values.core import NONE, Operand, Routine, Term, describe, dtype_of, shape_of

Call = Callable[[Routine, Sequence[Term]], Term | None]


def _named(routine: Routine, name: ast.Name) -> Routine:
    found = routine.resolve(name.key)
    if not isinstance(found, Routine):
        raise TileBasicError(f"{name.text} is not a FUNCTION or a KERNEL", name.span)
    return found


def rule_of(routine: Routine) -> Routine:
    assert routine.node.rule
    return _named(routine, routine.node.rule.backward)


def keeper_of(routine: Routine) -> Routine | None:
    """What is called in its place when a gradient will be needed. It may be the routine itself."""
    name = routine.node.rule and routine.node.rule.forward
    return _named(routine, name) if name else None


def keep(call: Call, routine: Routine, inputs: Sequence[Term]) -> tuple[Term, ...]:
    """Calls its FORWARD, for the result and then the rest."""
    keeper = keeper_of(routine)
    assert keeper
    value = call(keeper, inputs)
    if keeper.node is routine.node and value is not None:
        return (value,)
    if not isinstance(value, tuple) or not value:
        message = f"{keeper.name} must return {routine.name}'s result, and then what it keeps"
        hint = f"to keep only the result, write FORWARD {routine.name}"
        raise TileBasicError(message, keeper.node.name.span, hint)
    return value


def call_rule(
    call: Call,
    routine: Routine,
    seeds: Sequence[Term],
    inputs: Sequence[Term],
    kept: Sequence[Term],
    is_array: Callable[[Term], bool],
) -> list[Term]:
    """What the rule gives for each array among the inputs: NONE for one that holds no floats.

    It returns a value for each float array, or else for each argument that is an array or NONE, or
    else for each argument.
    """
    rule, args = rule_of(routine), [seeds[0] if len(seeds) == 1 else tuple(seeds), *inputs, *kept]
    if (count := sum(not p.is_out for p in rule.node.parameters)) != len(args):
        names = [p.name.text for p in routine.node.parameters if not p.is_out]
        hint = f"it gets the result's gradient, then {', '.join(names)}"
        hint += f", then the {plural(len(kept), 'value')} that FORWARD returns" * bool(kept)
        message = f"as {routine.name}'s rule, {rule.name} needs {len(args)} parameters, not {count}"
        raise TileBasicError(message, rule.node.name.span, hint)
    value = call(rule, args)
    given = [] if value is None else flatten([value])
    slots = [x for x in flatten(inputs) if x is NONE or is_array(x)]
    if len(slots) < len(given) == len(flatten(inputs)):
        given = [g for x, g in zip(flatten(inputs), given, strict=True) if x is NONE or is_array(x)]
    floats = [at for at, x in enumerate(slots) if isinstance(x, Operand) and dtype_of(x).is_float]
    places = floats if len(given) == len(floats) else range(len(given))
    if not set(floats) <= set(places) or len(given) > len(slots):
        returned, needed = plural(len(given), "value"), plural(len(floats), "float array")
        message = f"{rule.name} returns {returned}, but {routine.name} is given {needed}"
        raise TileBasicError(message, rule.node.name.span, "return a gradient for each, in order")
    gradients = dict(zip(places, given, strict=True))
    return [gradients[at] if at in floats else NONE for at, x in enumerate(slots) if x is not NONE]


def check_gradient(routine: Routine, argument: Term, gradient: Term) -> None:
    is_float = isinstance(gradient, Operand) and dtype_of(gradient).is_float
    if not is_float or shape_of(gradient) != shape_of(argument):
        rule = rule_of(routine)
        message = (
            f"{rule.name} returns {describe(gradient)} as the gradient of {describe(argument)}"
        )
        raise TileBasicError(message, rule.node.name.span)
