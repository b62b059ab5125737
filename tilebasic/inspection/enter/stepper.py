"""What the prompt does in a paused block. All that it has to say goes out as `StepEvent`s."""

from collections.abc import Callable, Sequence
from textwrap import indent
from typing import Any, Literal

import numpy as np

from tilebasic.check import names
from tilebasic.check.branches import not_in_kernel
from tilebasic.check.joins import Maybe
from tilebasic.devices.reports import format_block
from tilebasic.errors import Span, TileBasicError
from tilebasic.inspection.calls import KernelCall, format_grid, format_tiling
from tilebasic.inspection.enter.block import PausedBlock
from tilebasic.inspection.enter.events import MARGIN, StepEvent, format_plain, format_threads
from tilebasic.inspection.enter.threads import ByThread, Mask
from tilebasic.inspection.enter.walking import Stop, Walk
from tilebasic.inspection.show.values import Tiled, show
from tilebasic.interrupts import uninterrupted
from tilebasic.ir.core import Shape
from tilebasic.render.document import Drawable
from tilebasic.render.streams import terminal_width
from tilebasic.runtime.stack import deep_stack
from tilebasic.semantics.formatting import format_shape, format_value, plural
from tilebasic.syntax import ast
from tilebasic.values.core import Array

# Ops and statements, for one command. No other block runs, so a wait for one would never end.
MOST_WORK = 300_000
_MOST_OFFERED = 8  # lines


class Stepper:
    """Works on copies. After an error it stays before the faulty line.

    `emit` gets each event, and SHOW's pictures. The kernel's own PRINTs go to stdout.
    """

    def __init__(
        self, call: KernelCall, at: Shape = (), emit: Callable[[Drawable], None] = Drawable.show
    ) -> None:
        self._block, self._emit = PausedBlock(call, at), emit
        self._narrator = _Narrator(self._block, emit)
        self._stops = Walk(self._block, self._narrator).stops()
        self._next = next(self._stops, None)
        self._allowance = 0

    @property
    def place(self) -> str:
        """For a prompt or a status bar."""
        return f"{self._block.routine.name} {format_block(self._block.coordinates)}"

    @property
    def listing(self) -> dict[int, str]:
        """The kernel's lines, by their numbers."""
        span = self._block.routine.node.span
        lines = span.source.text.split("\n")[span.line - 1 : span.end_line]
        return dict(enumerate(lines, span.line))

    @property
    def names(self) -> set[str]:
        """The keys of the block's variables."""
        return {key for key in self._block.variables if key[0].isalpha()}

    @property
    def _which(self) -> str:
        return f"{format_block(self._block.coordinates)} of {self._block.routine.name}"

    def greet(self) -> None:
        block = self._block
        threads = f" of {plural(block.active.size, 'thread')}" * bool(block.thread_extents)
        for text in (
            f"Paused in {self._which}, which has {format_grid(block.grid)}{threads}. "
            "The arrays are copies.",
            "STEP [n] runs lines, CONT finishes the block and LEAVE abandons it.",
            "Any kernel line or expression can be typed here.",
        ):
            self._emit(StepEvent("remark", text))
        self._show_position()

    def step(self, count: int = 1) -> None:
        """Run lines, and show what each assigned."""
        self._allowance = MOST_WORK
        while self._next and count > 0:
            line, count = self._next.span.line, count - 1
            self._emit(_listed(self._next.span, is_next=False))
            while (stop := self._advance()) and stop.span.line == line and not stop.is_repeat:
                pass
        self._show_position()

    @property
    def line(self) -> int | None:
        """The one that runs next."""
        return self._next.span.line if self._next else None

    def check_line(self, line: int) -> None:
        """It must be one that STEP could pause before."""
        routine, spans = self._block.routine, dict[int, Span]()
        for node in ast.statements(routine.node.body):
            parts = [b.condition for b in node.branches] if isinstance(node, ast.If) else [node]
            spans |= {x.span.line: x.span for x in parts if not isinstance(x, ast.Label)}
        if line not in spans:
            near = sorted(sorted(spans, key=lambda at: abs(at - line))[:_MOST_OFFERED])
            rows = (f"\n{_listed(spans[at], is_next=False).text}" for at in near)
            hint = "the nearest are" + "".join(rows) if near else ""
            raise TileBasicError(f"{routine.name} has no statement on line {line}", hint=hint)

    def run_to(self, line: int) -> None:
        """Run until that line is next, as on a loop's next iteration if it is next already."""
        self.check_line(line)
        self._run_quietly(line)

    def finish(self) -> None:
        """Run to the end of the block."""
        self._run_quietly(None)

    def _run_quietly(self, line: int | None) -> None:
        """Only the block's PRINTs are shown."""
        self._allowance, self._narrator.is_quiet = MOST_WORK, True
        try:
            last = self.line
            while stop := self._advance():
                if stop.span.line == line and (last != line or stop.is_repeat):
                    break
                last = stop.span.line
        finally:
            self._narrator.is_quiet = False
        self._show_position()

    def execute(self, statements: Sequence[ast.Statement]) -> None:
        """Run what was typed, as if it stood before the next line."""
        for node in statements:
            if isinstance(node, ast.Echo):
                if (value := self.value_of(node.value)) is not None:
                    text = format_plain(value, terminal_width())
                    self._emit(StepEvent("answer", text, value=value))
            elif type(node) is ast.Show:
                path = node.path and self.value_of(node.path)
                show(self._drawable(node.value), node, path, self._emit)
            elif type(node) in self._block.evaluator.statements:
                with uninterrupted():
                    self._block.perform(node)
                self._narrator.performed(node)
            else:
                error = not_in_kernel(node)
                error.hint = error.hint or f"this is {self._which}, until CONT or LEAVE"
                raise error

    def value_of(self, expression: ast.Expr) -> Any:
        """As `PausedBlock.plain` gives it, or None for the call of a SUB."""
        block, evaluator = self._block, self._block.evaluator
        if isinstance(expression, ast.Name) and block.thread_extents:
            held = block.variables.get(expression.key)
            if isinstance(held, Maybe):  # which only some of the threads may read
                return block.plain(held)

        def evaluate() -> Any:
            if isinstance(expression, ast.Call):
                return evaluator.call_or_tile(expression)
            return evaluator.argument(expression)

        return evaluator.at(expression, lambda: block.plain(block.lower(evaluate)))

    def _drawable(self, expression: ast.Expr) -> Any:
        """Threads are laid out as THREADS says, with its first axis across."""
        block, value = self._block, self.value_of(expression)
        array = block.variables.get(expression.key) if isinstance(expression, ast.Name) else None
        if isinstance(array, Array) and array.tile:
            shape, pad = block.plain((array.shape, array.pad))
            return Tiled(value.reshape(shape), array.tile, array.pad_mode or pad)
        if not isinstance(value, ByThread):
            return value
        numbers = value.numbers
        if not value.is_held.all():
            numbers = np.where(value.is_held, numbers.astype(np.float64), np.nan)
        return numbers.reshape(block.thread_extents[::-1])

    def _advance(self) -> Stop | None:
        if self._next and self._allowance <= 0 and self._block.may_wait:
            raise TileBasicError(
                f"{self._which} has run for a long time, and is paused here",
                self._next.span,
                "CONT goes on, and LEAVE abandons it; no other block runs, so none can end a wait",
            )
        built = self._block.ops_built
        with uninterrupted(), deep_stack():  # or the walk would be lost
            self._next = next(self._stops, None)
        self._allowance -= 1 + self._block.ops_built - built
        if self._next and self._next.failure:
            raise self._next.failure
        return self._next

    def _show_position(self) -> None:
        if not self._next:
            self._emit(StepEvent("remark", f"The end: {self._which} has finished."))
            return
        self._emit(_listed(self._next.span, is_next=True))
        if not self._block.active.all():
            self._narrator.say(f"only for {format_threads(self._block.active)}")


class _Narrator:
    """Says what each line has done."""

    def __init__(self, block: PausedBlock, emit: Callable[[Drawable], None]) -> None:
        self._block, self._emit, self.is_quiet = block, emit, False

    def say(self, text: str) -> None:
        self._emit(StepEvent("remark", MARGIN + text))

    def performed(self, node: ast.Statement) -> None:
        if self.is_quiet or isinstance(node, ast.If | ast.For | ast.While):
            return
        stores = self._block.builder.stores
        for place, value in stores:
            self._say_value("stored", place.array.name, value)
        for target in names.targets(node):
            name = target.base if isinstance(target, ast.Index) else target
            value = self._block.variables.get(name.key) if isinstance(name, ast.Name) else None
            if isinstance(value, Array) and name is target and not stores:
                self.say(self._describe_array(value))
            elif isinstance(name, ast.Name) and value is not None and not isinstance(value, Array):
                self._say_value("assigned", name.text, value)

    def tested(self, holds: Mask) -> None:
        if self.is_quiet:
            return
        is_split = holds.any() and not holds[self._block.active].all()
        which = f" for {format_threads(holds)}" if is_split else ""
        self.say(f"the condition is {format_value(bool(holds.any()))}{which}")

    def counted(self, counter: ast.Name, goes_on: Mask) -> None:
        if self.is_quiet:
            return
        ending, ended = "", self._block.active & ~goes_on
        if ended.any():
            ending = "so the loop has ended" + f" for {format_threads(ended)}" * bool(goes_on.any())
        self._say_value("assigned", counter.text, self._block.variables[counter.key], ending)

    def _text(self, plain: object) -> str:
        width = terminal_width()
        return format_plain(plain, width and width - len(MARGIN))

    def _say_value(
        self, kind: Literal["assigned", "stored"], name: str, value: object, ending: str = ""
    ) -> None:
        plain = self._block.plain(value)
        text = f"{name} {'gets' if kind == 'stored' else '='} {self._text(plain)}"
        if ending:
            text += ("\n" if "\n" in text else ", ") + ending
        self._emit(StepEvent(kind, indent(text, MARGIN), name=name, value=plain))

    def _describe_array(self, array: Array) -> str:
        shape, pad = self._block.plain((array.shape, array.pad))
        if any(isinstance(extent, ByThread) for extent in shape):
            return f"{array.name} is {array.dtype}, and each thread's has its own shape"
        text = f"{array.name} is {format_shape(shape)} {array.dtype}"
        if array.tile:
            text += f", in {format_tiling(shape, array.tile)}"
        if array.pad_mode:
            return f"{text}, padded by {array.pad_mode}"
        return text if pad is None else f"{text}, padded with {self._text(pad)}"


def _listed(span: Span, is_next: bool) -> StepEvent:
    text = f"{'next' * is_next:<4}{span.line:>3}  {span.source.line(span.line).strip()}"
    return StepEvent("next" if is_next else "line", text, span.line)
