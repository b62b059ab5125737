"""Tries the host's statements as `trial.py` does a kernel's, on arrays that have no memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tilebasic.check import joins, names
from tilebasic.check.arrays import Strided, ViewAxis
from tilebasic.check.builder import NeedsSizes
from tilebasic.check.flow import Undecided
from tilebasic.check.joins import Conflict
from tilebasic.check.signature import Signature
from tilebasic.editors.trial import Trial, TrialBuilder, undecided
from tilebasic.errors import Span, TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.ir import core
from tilebasic.ir.core import Shape
from tilebasic.operations.builder import element_type
from tilebasic.semantics.dtypes import F32, DType
from tilebasic.syntax import ast
from tilebasic.values.core import (
    MAX_AXES,
    Routine,
    Weak,
    dtype_of,
    is_known,
    is_weak,
    row_major,
    shape_of,
)


class HostTrialBuilder(TrialBuilder):
    in_tile_kernel = False

    def __init__(self, variant: int, is_as_host: bool = True) -> None:
        """Unless it `is_as_host`, sizes are I64 and a float on its own is F32, as in a kernel."""
        super().__init__(variant)
        self._is_as_host = is_as_host

    def size(self, extent: Any) -> Any:
        if not self._is_as_host:
            return super().size(extent)
        return extent if is_known(extent) else Weak(extent)

    def typed(self, x: Any, dtype: DType | None = None) -> Any:
        return super().typed(
            x, dtype_of(x) if self._is_as_host and is_weak(x) and not dtype else dtype
        )

    def zeros(self, shape: Shape, dtype: DType, like: Any = None) -> Any:
        memory = core.ArrayMemory("", dtype, 0, dtype.size, False)
        axes, order = tuple(map(ViewAxis, shape, row_major(shape))), tuple(range(len(shape)))
        return Strided(dtype=dtype, shape=shape, memory=memory, offset=0, axes=axes, order=order)

    def own(self, x: Any) -> Any:
        return self.zeros(self.extents(x.shape), dtype_of(x)) if shape_of(x) else x


class HostTrial(Trial):
    """`launches` has the types of the arrays of each launch that it could work out."""

    def __init__(self, builder: HostTrialBuilder, routine: Routine) -> None:
        super().__init__(builder, routine)
        self.launches: dict[Span, dict[str, DType]] = {}
        passed = (ast.Output, ast.Data, ast.Restore, ast.Randomize, ast.Import, ast.End)
        handlers: dict[type, Callable[[Any], object]] = {
            **dict.fromkeys(passed, lambda node: None),
            **dict.fromkeys((ast.Label, ast.Goto, ast.Gosub), self._jump),
            **dict.fromkeys((ast.Input, ast.Read), self._input),
            ast.Launch: lambda node: self.call_or_tile(node.call),
            ast.Inspect: self._inspect,
            **dict.fromkeys((ast.Grid, ast.Choose, ast.Hint), self._input),
            **dict.fromkeys((ast.Threads, ast.Shared, ast.Sync), self._input),
            **dict.fromkeys((ast.Show, ast.Plot), lambda node: self.evaluate(node.value)),
            **dict.fromkeys((ast.Print, ast.PrintUsing), self._print),
        }
        self.statements |= handlers

    def _print(self, node: ast.Print) -> None:
        for item in node.items:
            if not isinstance(item, str):
                with suppress(TileBasicError, NeedsSizes):
                    self.evaluate(item)

    def _inspect(self, node: ast.Inspect) -> None:
        try:
            if isinstance(node.call, ast.Call):
                self.call_or_tile(node.call)
            else:
                self.evaluate(node.call)
        finally:
            self._input(node)

    def _input(self, node: ast.Statement) -> None:
        for target in names.targets(node):
            name = target.callee if isinstance(target, ast.Call) and not target.args else target
            if isinstance(name, ast.Name):
                self.frame.variables[name.key] = undecided()

    def _jump(self, node: ast.Statement) -> None:
        """Control may come to a numbered line, or back from a GOSUB, with any variables."""
        if len(self.flow.calls) > 1:
            raise Undecided("a call jumps", node.span)
        for key in self.frame.variables.keys() - self.frame.constants:
            if key[0].isalpha() and not isinstance(node, ast.Goto):
                self.frame.variables[key] = undecided()

    def _loop(self, node: ast.For | ast.While) -> None:
        if len(self.flow.calls) > 1 and isinstance(node, ast.For) and self._unroll(node):
            return
        for inner in ast.statements(node.body):
            if isinstance(inner, ast.Label | ast.Gosub):
                self._jump(inner)
            elif isinstance(inner, ast.Input | ast.Read | ast.Inspect):
                self._input(inner)
        self.any_iteration(node)

    def _unroll(self, node: ast.For) -> bool:
        """A short loop in a call, as the library has for the axes of a shape."""
        start, stop = self.scalar(node.start), self.scalar(node.stop)
        step = self.scalar(node.step) if node.step else 1
        if any(type(x) is not int for x in (start, stop, step)) or names.has_another_end(node):
            return False
        count = max((stop - start) // step + 1, 0)
        if count > MAX_AXES:
            return False
        for iteration in range(count + 1):
            self.bind(node.counter, start + iteration * step)
            self.branches.run(node.body if iteration < count else ())
        self._forget(node)  # what was noted holds for the last iteration only
        return True

    def _power(self, node: ast.Power) -> Any:
        value: Any = super()._power(node)
        if not isinstance(node.operands[-1], ast.Number) or len(node.operands) > 2:
            seen = map(self.sightings.get, node.operands)
            if not is_known(value) and not any(x and x.dtype.is_float for x in seen):
                raise Undecided("the type of a power of integers depends on their values")
        return value

    def call(
        self, function: Any, args: Sequence[Any], keywords: Mapping[str, Any], span: Span | None
    ) -> Any:
        b, name = self.builder, function.name if isinstance(function, Builtin) else ""
        if name in ("RAND", "RANDN", "EMPTY") and not keywords:
            dtype, *shape = args if args and isinstance(args[0], DType) else (F32, *args)
            return b.zeros(b.extents(shape), element_type(dtype))
        if isinstance(function, Routine) and isinstance(function.node, ast.Kernel):
            made = tuple(self._launch(Signature(function), args, keywords, span))
            return made[0] if len(made) == 1 else made or None
        return super().call(function, args, keywords, span)

    def _launch(
        self,
        signature: Signature,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        span: Span | None,
    ) -> Iterator[Any]:
        b = self.builder
        given = signature.match(args, keywords, lambda x: bool(shape_of(x)))
        types = {key: dtype_of(x) for key, x in given.items() if key in signature.arrays}
        if span and len(self.flow.calls) == 1:
            self.launches[span] = types
        extents = [n for x in given.values() for n in shape_of(x)]
        if any(b.may_be_probed(n) or not is_known(n) for n in extents):
            if all(key in given or p.default for key, p in signature.arrays.items()):
                return  # it makes no array
            raise Undecided("a size is not known")
        for key, output in signature.bind(given).outputs.items():
            if not (output.dtype.is_float or signature.arrays[key].dtype):
                raise Undecided("the launch may widen it")
            types[key] = output.dtype
            yield b.zeros(output.shape, output.dtype)


def as_routine(block: ast.Block, resolve: Any) -> Routine:
    """Top-level statements, as a SUB."""
    first, last = block[0].span, block[-1].span
    span = Span(first.source, first.line, 1, max(first.line, last.end_line), last.end_column)
    return Routine(
        ast.Function(span, ast.Name(span, "", ""), (), None, block, is_sub=True), resolve
    )


def constant_value(constant: ast.Const, resolve: Any) -> Any:
    """None unless it is a number, a string, a type or the like that takes no running to find."""
    trial = HostTrial(HostTrialBuilder(0), as_routine((constant,), resolve))
    trial.run((constant,))
    value = trial.frame.variables.get(constant.name.key)
    is_found = not isinstance(value, Conflict) and joins.is_static(value)
    return value if is_found and not trial.builder.failure else None
