"""Finds the launches that a tool is to inspect: a KERNEL's one, or each that a FUNCTION makes.

A FUNCTION is interpreted as usual, but the tool stands in for its launches. In
`FOR i = 1 TO 3 : K(X) : NEXT` the tool sees three, of which the last two are marked as repeats.
"""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.devices.base import Device
from tilebasic.errors import TileBasicError
from tilebasic.host.builder import HostBuilder
from tilebasic.host.interpreter import Interpreter, backward_call
from tilebasic.inspection.calls import KernelCall, format_constant
from tilebasic.runtime.launcher import Launcher, Made
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.storage import Placement
from tilebasic.runtime.variants import variants_of
from tilebasic.semantics.formatting import plural
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine, describe


class NoLaunch(TileBasicError):
    """A FUNCTION has run, and launched nothing."""

    seconds = 0.0  # that it took


def may_launch(interpreter: Interpreter, node: ast.Expr) -> bool:
    """Whether it is a call of a definition."""
    if not (isinstance(node, ast.Call) and isinstance(node.callee, ast.Name)):
        return False
    callee = interpreter.callee(node.callee)
    return isinstance(callee, Routine) or callee is BUILTINS["BACKWARD"]


class SeenLaunch(NamedTuple):
    call: KernelCall
    caller: Routine | None  # the statement's FUNCTION, if it has one
    is_repeat: bool  # an earlier one had this kernel, these constants and arrays laid out alike


class Launches:
    """`call` is of a KERNEL, a FUNCTION or a SUB. `node` is None if Python asks for the tool."""

    def __init__(
        self, interpreter: Interpreter, word: str, call: KernelCall, node: ast.Inspect | None = None
    ) -> None:
        self._interpreter, self._word, self._call, self._node = interpreter, word, call, node
        self._launcher = interpreter.launcher
        self.count = 0
        self._kinds: set[Hashable] = set()
        self._has_failed = False

    @classmethod
    def of_statement(cls, interpreter: Interpreter, node: ast.Inspect) -> Self:
        assert isinstance(node.call, ast.Call)
        callee = interpreter.callee(node.call.callee)
        if callee is BUILTINS["BACKWARD"] and not node.over:
            args, keywords = interpreter.arguments(node.call)
            return cls(interpreter, node.word, KernelCall.of(*backward_call(args), keywords), node)
        if not isinstance(callee, Routine):
            message = f"{node.word} needs a KERNEL, and this is {describe(callee)}"
            raise TileBasicError(message, node.call.callee.span)
        if isinstance(callee.node, ast.Kernel):
            return cls(interpreter, node.word, KernelCall.of(*interpreter.kernel_call(node)), node)
        if node.over:
            raise TileBasicError(f"OVER needs a KERNEL, and {callee.name} is not one")
        call = KernelCall.of(callee, *interpreter.arguments(node.call))
        return cls(interpreter, node.word, call, node)

    @property
    def place(self) -> Placement:
        return self._launcher.place

    def each(self, look: Callable[[SeenLaunch], Made], on_copies: bool = False) -> Any:
        """Gives the call's value, with `look` standing in for each launch.

        `on_copies` guards the arguments from a FUNCTION.
        """
        interpreter, node, callee = self._interpreter, self._node, self._call.routine
        if isinstance(callee.node, ast.Kernel):
            with deep_stack():
                made = look(self._next(self._call, None))
            return made[0] if len(made) == 1 else made or None
        _, args, keywords, _ = self._call.detached() if on_copies else self._call
        interpreter.launcher = Launcher(
            self.place, lambda *it: look(self._next(KernelCall.of(*it), callee))
        )
        start = time.perf_counter()
        try:
            if node:
                value = interpreter.call_routine(callee, args, keywords, node.span)
            else:
                value = interpreter.call_from_python(callee, args, keywords)
        finally:
            interpreter.launcher = self._launcher
        if not self.count:
            message = f"{self._word} needs a KERNEL, and {callee.name} launches none"
            error = NoLaunch(message, getattr(node.call, "callee", node).span if node else None)
            error.seconds = time.perf_counter() - start
            raise error
        return value

    @contextmanager
    def as_if_on(self, device: Device) -> Iterator[None]:
        """A FUNCTION then makes the choices that it would make for that device."""
        builder = self._interpreter.builder
        assert isinstance(builder, HostBuilder)
        outer, builder.imagined = builder.imagined, device
        try:
            yield
        finally:
            builder.imagined = outer

    def export(self, path: str, arch: str | None) -> None:
        from tilebasic.export.exporting import export

        export(*self._call, path, self.place.device, arch)

    def pass_on(self, launch: SeenLaunch) -> Made:
        """Runs it as usual, if the rest of a FUNCTION may need its results."""
        return self._launcher.call(*launch.call) if launch.caller else ()

    def attempt(self, launch: SeenLaunch, tell: Callable[[str], None]) -> Made:
        """As `pass_on`, for a statement that must work on a faulty kernel too."""
        self._launcher.synchronize()  # an error from before the statement is the program's
        if not self._has_failed:
            try:
                made = self.pass_on(launch)
                self._launcher.synchronize()
                return made
            except TileBasicError as error:
                self._has_failed = True
                tell(f"\nThis launch fails, so the rest are skipped: {error.message}")
        return skip(launch)

    @property
    def repeats(self) -> str:
        """A sentence, if there have been any."""
        count = self.count - len(self._kinds)
        more = plural(count, "more launch", "more launches")
        return f"Not shown: {more} with the same kernels and shapes." if count else ""

    def _next(self, call: KernelCall, caller: Routine | None) -> SeenLaunch:
        kind = _kind_of(call)
        is_repeat = kind in self._kinds
        self._kinds.add(kind)
        self.count += 1
        return SeenLaunch(call, caller, is_repeat)


def skip(launch: SeenLaunch) -> Made:
    """Nothing runs, so the results stay zeros."""
    bound = launch.call.bind()
    arrays = launch.call.arrays(bound)
    return tuple(arrays[key] for key in bound.outputs)


def _kind_of(call: KernelCall) -> Hashable:
    given, parts = call.given(), list[Hashable]()
    for parameter in variants_of(call.routine).signature.parameters:
        value = given.get(parameter.name.key)
        if isinstance(value, HostArray):
            parts.append((value.dtype, value.shape, value.strides))
        else:
            parts.append(parameter.is_const and format_constant(value))
    return call.routine, call.over, *parts
