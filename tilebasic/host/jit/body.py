"""Decides when the steps of a program or a FUNCTION are translated, and enters and leaves them."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from tilebasic.errors import Span, TileBasicError
from tilebasic.evaluator.calls import called_from
from tilebasic.evaluator.frame import Frame
from tilebasic.host import flow
from tilebasic.host.jit.profile import Profile
from tilebasic.host.jit.views import Unusual, Views
from tilebasic.host.module import derived
from tilebasic.syntax import ast
from tilebasic.values.core import Routine, Term

if TYPE_CHECKING:
    from tilebasic.host.jit.steps import Translation

_T = TypeVar("_T")

LAPS_UNWATCHED = 8  # jumps back, and calls
COST_IN_STEPS = 40  # to translate one step takes as long as to interpret this many

# NumPy's scalars wrap and divide by zero in silence, unless they are told not to.
_strictly = np.errstate(over="raise", divide="raise", under="ignore", invalid="ignore")


@dataclass(slots=True)
class Activation:
    """One run of a body."""

    body: "Body"
    next: int = 0
    result: Term | None = None
    returns: list[int] = field(default_factory=list)  # of the GOSUBs under way
    loops: dict[ast.For, tuple[float, float]] = field(default_factory=dict)  # end and step
    handed: Mapping[ast.Node, Term | None] | None = None  # what the next step has already done


Restore = Callable[[Activation, Frame], None]


class Host(Protocol):
    """The interpreter, as far as entering and leaving go."""

    frame: Frame
    depth: int
    views: Views

    def outside(self, depth: int, action: Callable[..., _T], *args: object) -> _T: ...

    def call(
        self, function: Term, args: Sequence[Term], keywords: Mapping[str, Term], span: Span | None
    ) -> Term | None: ...

    def resume(self, routine: Routine, args: Sequence[Term], restore: Restore) -> Term | None: ...


class Body:
    def __init__(self, block: ast.Block, routine: Routine | None = None) -> None:
        self.steps, self.routine = flow.flatten(block), routine
        self.forget()

    def forget(self) -> None:
        """Start again, since names may have new meanings."""
        self.profile = Profile()
        self.laps = 0
        self.call: Callable[..., Term | None] = self._call_slowly  # from translated code
        self._code: Translation | None = None
        self._spent = 0  # steps interpreted since the last translation
        self._translated_at = -1  # the profile's version

    def enter(self, host: Host, activation: Activation) -> bool:
        """Run translated code from the next step on, if there is any that suits."""
        profile, variables = self.profile, host.frame.variables
        if self._spent > COST_IN_STEPS * len(profile.hot):
            profile.note_variables(variables, variables)
            self._translate(host.frame)
        code, at = self._code, activation.next
        if code and at in code.entries:
            values = list(map(variables.get, code.keys))
            if all(map(frozenset.__contains__, code.types, map(type, values))):
                host.views.clear()
                activation.next = sys.maxsize  # unless it exits
                activation.result = _run(code.run, host, activation, at, host.depth, *values)
                return True
            profile.note_variables(code.keys, variables)
        self._spent += profile.costs.get(at, 0)
        return False

    def _translate(self, frame: Frame) -> None:
        from tilebasic.host.jit.steps import StepTranslator

        self._spent = 0
        if self._translated_at == self.profile.version:
            return
        self._translated_at = self.profile.version
        node = self.routine.node if self.routine else None
        translator = StepTranslator(self.steps, self.profile, frame, node, _callee)
        self._code = code = translator.translation(self._leave, _entry)
        is_direct = code and not code.needs_frame
        self.call = code.run if code and is_direct else self._call_slowly

    def _call_slowly(
        self, host: Host, activation: None, at: int, depth: int, *args: Term
    ) -> Term | None:
        assert self.routine
        return host.outside(depth - 1, host.call, self.routine, args, {}, None)

    def _leave(
        self,
        code: "Translation",
        stop: BaseException,
        host: Host,
        activation: Activation | None,
        depth: int,
        held: Mapping[str, Term | list[Term] | None],
    ) -> Term | None:
        """Translated code has met an exception, with these locals. Gives a FUNCTION's result."""
        assert stop.__traceback__
        site = code.sites[stop.__traceback__.tb_lineno - 1]
        state = {name: tuple(x) if isinstance(x, list) else x for name, x in held.items()}
        restore = partial(code.restore, site, state)
        host.views.clear()
        if activation:
            restore(activation, host.frame)
        is_kernels = isinstance(stop, TileBasicError) and stop.span  # reported at a read
        if site.call:
            if site.callee and isinstance(stop, TileBasicError):
                called_from(stop, site.callee, site.call.span)
            with site.call.span:
                raise stop
        if is_kernels or not isinstance(stop, Exception):
            raise stop
        if self._translated_at == self.profile.version:
            self.profile.note_exit(site.step)
        if activation:
            return None
        assert self.routine
        parameters = code.locals[: len(self.routine.node.parameters)]
        args = [state.pop(local) for local in parameters]  # the evaluator binds these
        args = [state.get(f"given_{local}", x) for local, x in zip(parameters, args, strict=True)]
        return host.outside(depth - 1, host.resume, self.routine, args, restore)


@_strictly
def _run(code: Callable[..., Term | None], *args: object) -> Term | None:
    return code(*args)


def body_of(routine: Routine) -> Body:
    return derived(routine, _new_body)


def _new_body(routine: Routine) -> Body:
    return Body(routine.node.body, routine)


def _entry(routine: Routine, call: ast.Call) -> Body:
    """For a call through a variable. An error in another file would need a note of the call."""
    node = routine.node
    is_near = isinstance(node, ast.Function) and node.span.source is call.span.source
    if not is_near or len(node.parameters) != len(call.args):
        raise Unusual
    return body_of(routine)


def _callee(routine: Routine) -> Body | None:
    """Its body, unless that is known to need the evaluator."""
    body = body_of(routine)
    if body.profile.hot:
        body._translate(Frame(routine.resolve))
    return None if body._code and body._code.needs_frame else body
