"""A KERNEL or a FUNCTION as a differentiable operation, and torch's autograd on top of that.

`Operation` is what any framework needs. Its calls take the caller's own arrays, and have launch
plans as ordinary calls do. `apply` makes one call a node of torch's graph. It saves the arguments,
and what a rule's FORWARD keeps.
"""

import itertools
import sys
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from tilebasic.errors import TileBasicError
from tilebasic.evaluator.calls import match_arguments
from tilebasic.evaluator.rules import keeper_of
from tilebasic.host.backward import calls
from tilebasic.host.backward.tape import second_derivative
from tilebasic.host.writes import parameters_used
from tilebasic.runtime.direct import NAMES, Flat, flattened, grouped, is_mark
from tilebasic.runtime.libraries import library_of
from tilebasic.runtime.loans import keys_for
from tilebasic.syntax import ast
from tilebasic.values.core import Routine

Caller = Callable[[Flat], Any]


class Writes(NamedTuple):
    """Places in a flat call."""

    written: Sequence[int] = ()
    reread: Sequence[int] = ()  # those whose old elements the backward pass may need


class Operation:
    """A call's arguments are one `Flat` tuple. `caller_of` makes calls of another routine."""

    def __init__(
        self, routine: Routine, call: Caller, caller_of: Callable[[Routine], Caller]
    ) -> None:
        self.routine, self._call, self._caller_of = routine, call, caller_of
        self._writes: dict[tuple[object, ...], Writes] = {}

    def forward(self, given: Flat) -> tuple[Any, tuple[Any, ...] | None]:
        """The result, and what `backward` needs beside the arguments: perhaps the result too."""
        if not self.routine.node.rule or self.writes(given).written:
            return self._call(given), None
        if self._keeping:
            kept = self._keeping(given)
            return kept[0], kept
        result = self._call(given)
        return result, (result,) if self.routine.node.rule.forward else ()

    def backward(
        self,
        given: Flat,
        kept: tuple[Any, ...] | None,
        gradients: Sequence[Any],
        wanted: Sequence[int],
    ) -> tuple[Any, ...]:
        """The gradients of the arguments at the places `wanted`, dense in those arrays' orders.

        `gradients` has one for each array of the result, and then for each argument that was
        written. None stands for zeros, except that with `kept` each float result needs an array.
        """
        roles = _roles(tuple(map(_kind, given)), tuple(wanted), tuple(self.writes(given).written))
        result: tuple[Any, ...] = self._pullback(
            (roles, *flattened([tuple(gradients), kept]), *given)
        )
        return result

    def results_like(self, given: Flat) -> tuple[Any, tuple[Any, ...] | None]:
        """As `forward`, but nothing is launched or read, and the arrays' elements are unset."""
        rule = None if self.writes(given).written else self.routine.node.rule
        if rule and self._keeping:
            kept = self._caller_of(self.routine.kept(calls.keeping_of).kept(calls.results_like))(
                given
            )
            return kept[0], kept
        result = self._caller_of(self.routine.kept(calls.results_like))(given)
        return result, ((result,) if rule.forward else ()) if rule else None

    def apply(self, given: Flat) -> Any:
        """Make a call in which a torch tensor requires a gradient."""
        torch = sys.modules["torch"]
        places = [at for at, x in enumerate(given) if isinstance(x, torch.Tensor)]
        if written := self.writes(given).written:
            places.sort(key=lambda at: at not in written)  # torch takes a changed view to be first
            _check_writable(self.routine, [given[at] for at in places if at in written])
        call = _Call(self, given, places)
        tensors = _functions(torch)[0].apply(call, *[given[at] for at in places])
        return tensors if call.result is None else grouped(iter(call.result.filled(tensors)))[0]

    def writes(self, given: Flat) -> Writes:
        """The arrays among the arguments that the call may write."""
        if not self._uses[0]:
            return Writes()
        key = tuple(map(_kind, given)), given[len(given) - _count_names(given) :]
        if key not in self._writes:
            self._writes[key] = self._find_writes(given)
        return self._writes[key]

    def _find_writes(self, given: Flat) -> Writes:
        end = next((at for at, x in enumerate(given) if x is NAMES), len(given))
        places = grouped(iter([x if is_mark(x) else at for at, x in enumerate(given[:end])]))
        keys = keys_for(self.routine.node, given[end + 1 :])
        count = len(places) - len(keys)

        def skips(parameter: ast.Parameter, at: object) -> bool:
            value = given[at] if isinstance(at, int) else ()
            return parameter.is_out and not (value is None or library_of(value))

        named = dict(zip(keys, places[count:], strict=True))
        by_key = match_arguments(self.routine, places[:count], named, skips)

        def arrays(chosen: set[str]) -> list[int]:
            found = flattened([by_key[key] for key in chosen & by_key.keys()])
            return sorted(at for at in found if isinstance(at, int) and library_of(given[at]))

        written, read = self._uses
        return Writes(arrays(written), arrays(written & read))

    @cached_property
    def _uses(self) -> tuple[set[str], set[str]]:
        return parameters_used(self.routine)

    @cached_property
    def _keeping(self) -> Caller | None:
        is_apart = keeper_of(self.routine) not in (None, self.routine)
        return self._caller_of(self.routine.kept(calls.keeping_of)) if is_apart else None

    @cached_property
    def _pullback(self) -> Caller:
        return self._caller_of(self.routine.kept(calls.pullback_of))


def _kind(value: object) -> object:
    return value if type(value) is object else type(value)


def _count_names(given: Flat) -> int:
    return next((count for count, x in enumerate(reversed(given)) if x is NAMES), 0)


@cache
def _roles(kinds: tuple[object, ...], wanted: tuple[int, ...], written: tuple[int, ...]) -> str:
    """Interned, since the machine code knows a string by its address."""
    end = kinds.index(NAMES) if NAMES in kinds else len(kinds)
    places = (at for at in range(end) if not is_mark(kinds[at]))
    return sys.intern("".join(calls.ROLES[(at in wanted) + 2 * (at in written)] for at in places))


# ---------------------------------------------------------------- torch


def _check_writable(routine: Routine, tensors: Sequence[Any]) -> None:
    """torch would refuse these too, but only after they had been written."""
    bases = [tensor if tensor._base is None else tensor._base for tensor in tensors]
    if any(base.is_leaf and base.requires_grad for base in bases):
        raise TileBasicError(
            f"{routine.name} writes to a leaf tensor that requires grad",
            hint="call it under torch.no_grad(), or give it a clone",
        )


class _Form:
    """Flat values, but for their tensors, which autograd must hold."""

    def __init__(self, values: Flat, places: Sequence[int]) -> None:
        self._values, self.places = list(values), places
        for at in places:
            self._values[at] = None

    @classmethod
    def of(cls, value: object, tensor: type) -> tuple["_Form", list[Any]]:
        values = tuple(flattened([value]))
        places = [at for at, x in enumerate(values) if isinstance(x, tensor)]
        return cls(values, places), [values[at] for at in places]

    def filled(self, tensors: Sequence[Any]) -> Flat:
        values = self._values.copy()
        for at, tensor in zip(self.places, tensors, strict=False):
            values[at] = tensor
        return tuple(values)


class _Call:
    def __init__(self, operation: Operation, given: Flat, places: Sequence[int]) -> None:
        self.operation, self.arguments = operation, _Form(given, places)
        self.result: _Form | None = None  # unless it is one tensor
        self.kept: _Form | None = None
        self.unread: dict[
            int, tuple[Any, Any, Any]
        ] = {}  # written tensors' shapes, types and devices

    def forward(self, ctx: Any, tensors: Sequence[Any], tensor: type) -> Any:
        given, saved = self.arguments.filled(tensors), list(tensors)
        written = self._set_aside(given, saved) if self.operation.writes(given).written else ()
        result, kept = self.operation.forward(given)
        if kept is not None:
            self.kept, more = _Form.of(kept, tensor)
            saved += more
        ctx.call = self
        ctx.set_materialize_grads(kept is not None)
        ctx.save_for_backward(*saved)
        if isinstance(result, tensor) and not written:
            return result
        self.result, results = _Form.of(result, tensor)
        ctx.mark_dirty(*written)
        return (*results, *written)

    def _set_aside(self, given: Flat, saved: list[Any]) -> list[Any]:
        """Copies what the call is about to overwrite and may need again. Gives what it writes."""
        places, reread = self.operation.writes(given)
        written = [given[at] for at in places]
        memories = {tensor.untyped_storage().data_ptr() for tensor in written}
        for slot, at in enumerate(self.arguments.places):
            tensor = given[at]
            if at in places and at not in reread:
                saved[slot], self.unread[slot] = None, (tensor.shape, tensor.dtype, tensor.device)
            elif tensor.untyped_storage().data_ptr() in memories:
                saved[slot] = tensor.clone()
        return written

    def backward(self, ctx: Any, gradients: Sequence[Any], torch: Any) -> list[Any]:
        saved, places = list(ctx.saved_tensors), self.arguments.places
        for slot, (shape, dtype, device) in self.unread.items():
            saved[slot] = torch.empty(shape, dtype=dtype, device=device)
        kept = grouped(iter(self.kept.filled(saved[len(places) :])))[0] if self.kept else None
        wanted = sorted(itertools.compress(places, ctx.needs_input_grad[1:]))
        found = self.operation.backward(self.arguments.filled(saved), kept, gradients, wanted)
        return list(map(dict(zip(wanted, found, strict=True)).get, places))


@cache
def _functions(torch: Any) -> tuple[Any, Any]:
    base: Any = torch.autograd.Function

    class TileBasic(base):  # type: ignore[misc]  # torch is not imported
        @staticmethod
        def forward(ctx: Any, call: _Call, *tensors: Any) -> Any:
            return call.forward(ctx, tensors, torch.Tensor)

        @staticmethod
        def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
            if not torch.is_grad_enabled():
                return None, *ctx.call.backward(ctx, gradients, torch)
            with torch.no_grad():
                found = ctx.call.backward(ctx, gradients, torch)
            return None, *Final.apply(
                ctx.call.operation.routine, found, *gradients, *ctx.saved_tensors
            )

    class Final(base):  # type: ignore[misc]
        """Gradients that `create_graph` asks for, which fail only if they are differentiated."""

        @staticmethod
        def forward(ctx: Any, routine: Routine, found: list[Any], *sources: Any) -> tuple[Any, ...]:
            ctx.routine = routine
            return tuple(found)

        @staticmethod
        def backward(ctx: Any, *gradients: Any) -> None:
            refusal, name = second_derivative(), ctx.routine.node.name
            hint = f"{refusal.hint}; write {name.text}'s gradient as a kernel, and call that"
            raise TileBasicError(f"{name.text}: {refusal.message}", name.span, hint)

    return TileBasic, Final
