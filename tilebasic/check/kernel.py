"""Lowers a kernel to IR, for one description of its arguments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tilebasic.check import coverage, overhang
from tilebasic.check.arguments import SM_COUNT, Argument, IntegerFacts, Lowered, Origin
from tilebasic.check.branches import not_in_kernel
from tilebasic.check.builder import KernelBuilder, NeedsSizes
from tilebasic.check.emitter import MAX_OPS, TooLong
from tilebasic.check.evaluator import KernelEvaluator
from tilebasic.check.grid import GridValues
from tilebasic.check.parameters import ParameterBinder
from tilebasic.check.signature import Signature
from tilebasic.check.threads import ThreadBuilder
from tilebasic.check.unused_masks import drop_unused_masks
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.statements import constant_assigned
from tilebasic.ir import ops
from tilebasic.ir.core import Hints, Kernel, Value
from tilebasic.ir.verifier import verify
from tilebasic.layout.core import Layout
from tilebasic.operations import subscripts
from tilebasic.operations.builder import flatten
from tilebasic.semantics.dtypes import DType
from tilebasic.semantics.using import format_using
from tilebasic.syntax import ast
from tilebasic.values.core import Extent, Operand, Routine, Term, describe, is_known

FOR_GRADIENT = "#GRADIENT"  # among the arguments, if the kernel is lowered to be differentiated

_HINTS = {
    "WARPS": (1, 2, 4, 8, 16, 32),
    "STAGES": tuple(range(1, 17)),
    "OCCUPANCY": tuple(range(1, 17)),
}


def lower(
    routine: Routine,
    arguments: Mapping[str, Argument],
    number_of: Callable[[Origin], int],
    choice: Sequence[int] = (),
    over: int = 0,
) -> Lowered:
    """`choice` picks an alternative of each CHOOSE, and `over` is the number of extents after OVER.

    `number_of` gives an array's extent or stride. It is asked only for those used as constants.
    """
    signature, fixed = Signature(routine), dict[Origin, int]()
    while True:
        try:
            with within_limits(routine):
                return KernelChecker(signature, fixed, choice).lower(arguments, over)
        except NeedsSizes as needed:
            fixed |= {size: number_of(size) for size in sorted(needed.sizes)}


@contextmanager
def within_limits(routine: Routine) -> Iterator[None]:
    name = routine.node.name
    try:
        yield
    except TooLong:
        message = f"{name.text} has over {MAX_OPS:,} operations once its calls are inlined"
        raise TileBasicError(message, name.span, "use loops in place of repeated calls") from None
    except RecursionError:
        message = f"{name.text}'s calls, branches and early exits are nested too deeply"
        raise TileBasicError(message, name.span) from None


class KernelChecker:
    """Binds the parameters, lowers the body, and handles the statements of the kernel itself."""

    def __init__(
        self,
        signature: Signature,
        fixed: Mapping[Origin, int],
        choice: Sequence[int],
        evaluator: KernelEvaluator | None = None,
    ) -> None:
        self.signature, self.node = signature, signature.routine.node
        kind = ThreadBuilder if getattr(self.node, "is_thread", False) else KernelBuilder
        self.evaluator = evaluator or KernelEvaluator(kind(), signature.routine)
        self.builder, self.flow = self.evaluator.builder, self.evaluator.flow
        self.builder.sms = fixed.get(SM_COUNT)
        self.parameters = ParameterBinder(self.evaluator, self.builder, signature, fixed)
        self.grid = GridValues(self.builder)
        self.choice = dict(zip(signature.chooses, choice, strict=False))
        self.chosen: dict[str, Term] = {}
        self.hints = Hints()
        self._grid_line: ast.Grid | None = None
        outs = (p.name for p in signature.parameters if p.is_out and not p.default)
        self._first_out = next(outs, None)
        self._out_tilings: list[tuple[Extent, ...] | None] = []  # None if conditional
        self.evaluator.statements |= {
            ast.Const: lambda node: self._define(node.name, self.evaluator.argument(node.value)),
            ast.Tile: self._tile,
            ast.Grid: self._grid,
            ast.Choose: self._choose,
            ast.Hint: self._hint,
            ast.Print: self._print,
            ast.PrintUsing: self._print_using,
        }
        if isinstance(self.builder, ThreadBuilder):
            self.evaluator.statements |= self.builder.statements(self.evaluator, self._at_top)

    def start(self, arguments: Mapping[str, Argument]) -> None:
        self.builder.span = self.node.name.span
        self.builder.is_for_gradient = FOR_GRADIENT in arguments
        self.parameters.bind(arguments)
        self.builder.divisors = {s.value: s.divisor for s in self.parameters.scalars.values()}
        self.builder.grid = self.grid.promise

    def lower(self, arguments: Mapping[str, Argument], over: int) -> Lowered:
        b, parameters = self.builder, self.parameters
        self.start(arguments)
        body = b.ir.block
        try:
            self.evaluator.branches.run(self.node.body)
        except TileBasicError as error:
            self.settle_grid(over, required=False)
            if not self.grid.is_empty:
                raise b.failure or error from None
            body.ops.clear()  # an empty array has made an empty tile, but no block will run
        self.settle_grid(over)
        setup = self.grid.finish(body, [scalar.value for scalar in parameters.scalars.values()])
        arrays = {
            key: parameters.arrays[key] for key in self.signature.arrays if key in parameters.arrays
        }
        memories = tuple(array.memory for array in arrays.values())
        scalars = tuple(parameters.scalars.values())
        kernel = Kernel(
            self.node.name.text, memories, scalars, setup, body, self.hints, self.node.span
        )
        if isinstance(b, ThreadBuilder):
            kernel = b.finish(kernel)
        drop_unused_masks(kernel, b.notes, b.ir)
        overhang.excuse_stores(kernel, b.divisions)
        b.precision.restore(kernel)
        verify(kernel)
        return Lowered(
            kernel,
            tuple(arrays),
            tuple(parameters.scalars),
            dict(parameters.fixed),
            coverage.overwritten(b, kernel, arrays, self.grid.promised.get(("BID", None))),
            self.chosen,
            tuple((*where, found) for where, found in self.evaluator.resolved.items()),
        )

    def settle_grid(self, over: int, required: bool = True) -> None:
        grid, tilings = self.grid, self._out_tilings
        if over:
            facts = IntegerFacts(divisor=1, small=False, negative=False)
            origins = (Origin("over", "", axis) for axis in range(over))
            grid.extents = tuple(
                self.parameters.scalar(origin, "over", facts) for origin in origins
            )
        elif self._grid_line is None and len(tilings) == 1 and self.builder.in_tile_kernel:
            grid.extents = tilings[0]
        if grid.extents is not None or not required:
            return
        out = self._first_out
        reason = "it has no OUT array"
        if not self.builder.in_tile_kernel:
            reason = "it is a THREAD KERNEL"
        elif out:
            count = "no TILE" if not tilings else "more than one TILE, or one in an IF or a loop"
            reason = f"its first OUT array, {out.text}, has {count}"
        raise TileBasicError(
            f"{self.node.name.text} needs a GRID line: {reason}",
            self.node.name.span,
            "GRID a, b says how many blocks there are; GRID TILES(X) gives one to each tile of X",
        )

    def _tile(self, node: ast.Tile) -> None:
        self.evaluator.tile(node)
        if len(self.flow.calls) == 1 and self._first_out and node.name.key == self._first_out.key:
            counts = subscripts.tile_counts(
                self.builder, self.evaluator.frame.variables[node.name.key]
            )
            self._out_tilings.append(None if self.flow.is_conditional else counts)
            self.grid.span = self.grid.span or node.span

    def _define(self, name: ast.Name, value: Term) -> None:
        own = (*self.signature.sizes, *(p.name.key for p in self.signature.parameters))
        if (
            self.evaluator.frame.label == self.node.name.text
            and name.key in own
            and name.key in self.evaluator.frame.constants
        ):
            raise constant_assigned(name)
        self.evaluator.define(name, value)

    def _at_top(self, node: ast.Grid | ast.Choose | ast.Hint) -> None:
        if len(self.flow.calls) > 1:
            raise not_in_kernel(node)
        if self.flow.is_conditional:
            word = type(node).__name__.upper()
            raise TileBasicError(f"{word} cannot be in a loop, or in an IF that is not constant")

    def _grid(self, node: ast.Grid) -> None:
        self._at_top(node)
        if self._grid_line:
            notes = (("the first is here", self._grid_line.span),)
            raise TileBasicError("a kernel has only one GRID", notes=notes)
        b, extents = self.builder, []
        self._grid_line, self.grid.span = node, node.span
        for expression in node.extents:
            for value in flatten([self.evaluator.evaluate(expression)]):
                extent = self.evaluator.at(expression, b.extent, value, "a GRID's extent")
                if is_known(extent) and extent < 0 and not self.parameters.fixed:
                    raise TileBasicError("a GRID's extent cannot be negative", expression.span)
                if is_known(extent) and extent >= 1 << 63:
                    raise TileBasicError("a GRID's extent must fit in I64", expression.span)
                extents.append(extent if self._is_count(extent) else b.index("max", extent, 0))
        self.grid.extents = tuple(extents) or (1,)

    def _is_count(self, extent: Extent) -> bool:
        """Whether a scalar is made of sizes in a way that cannot be negative, as TILES is."""
        if is_known(extent):
            return bool(extent >= 0)
        counts = {scalar.value for scalar in self.parameters.scalars.values() if scalar.low == 0}
        waiting = [extent]
        while waiting:
            if (value := waiting.pop()) in counts:
                continue
            if isinstance(value.op, ops.Map) and value.op.function in ("add", "mul", "floordiv"):
                counts.add(value)
                waiting += value.op.args
            elif (number := ops.constant_of(value)) is None or number < 0:
                return False
        return True

    def _choose(self, node: ast.Choose) -> None:
        self._at_top(node)
        alternative = node.alternatives[self.choice.get(node, 0)]
        for name, value in zip(
            node.names, list(map(self.evaluator.argument, alternative)), strict=True
        ):
            self.evaluator.at(name, self._define, name, value)
            self.chosen[name.text] = self.evaluator.frame.variables[name.key]

    def _hint(self, node: ast.Hint) -> None:
        self._at_top(node)
        for setting in node.settings:
            key = setting.name.key
            if key not in _HINTS:
                message = f"there is no hint {setting.name.text}"
                raise TileBasicError(
                    message, setting.name.span, "the hints are WARPS, STAGES and OCCUPANCY"
                )
            number = self.evaluator.at(
                setting.value, self.builder.integer, self.evaluator.evaluate(setting.value), key
            )
            if number not in _HINTS[key]:
                allowed = "a power of two" if key == "WARPS" else "an integer"
                message = f"{key} must be {allowed} from 1 to {_HINTS[key][-1]}"
                raise TileBasicError(message, setting.value.span)
            self.hints = replace(self.hints, **{key.lower(): number})

    def _print(self, node: ast.Print) -> None:
        pieces: list[str | ops.Spacing | Value] = []
        for item in node.items:
            if not isinstance(item, str):
                pieces += self.evaluator.at(item, self._pieces, self.evaluator.evaluate(item))
            elif item == ",":
                pieces.append(ops.Spacing.ZONE)
        if not node.items or not isinstance(node.items[-1], str):
            pieces.append(ops.Spacing.NEWLINE)
        self.builder.span = node.span
        self.builder.ir.emit(ops.Print(tuple(pieces)))

    def _print_using(self, node: ast.PrintUsing) -> None:
        form, values = self.evaluator.using(node, self.builder.value)
        format_using(form, [x if isinstance(x, str) else np.zeros(x.shape) for x in values])
        ending = () if isinstance(node.items[-1], str) else (ops.Spacing.NEWLINE,)
        self.builder.span = node.span
        self.builder.ir.emit(ops.Print((ops.Spacing.USING, form, *values, *ending)))

    def _pieces(self, value: Term) -> list[str | Value]:
        if isinstance(value, str | DType | Layout):
            return [str(value)]
        if isinstance(value, Operand):
            return [self.builder.value(value)]
        if not isinstance(value, tuple):
            raise TileBasicError(f"PRINT cannot show {describe(value)}")
        inner = [piece for item in value for piece in (", ", *self._pieces(item))]
        return ["(", *inner[1:], ",)" if len(value) == 1 else ")"]
