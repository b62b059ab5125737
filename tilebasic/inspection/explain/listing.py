"""EXPLAIN IR, SCHEDULE and the rest: a stage's code, with the source's lines as comments."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from tilebasic.devices.cuda import sass
from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu.compiler import compile_kernel, emit, lower_kernel
from tilebasic.devices.gpu.printer import format_scheduled
from tilebasic.errors import Span, TileBasicError
from tilebasic.ir.core import Kernel, Op
from tilebasic.ir.passes import optimise
from tilebasic.ir.printer import format_kernel
from tilebasic.render.document import Document, Drawable, Verbatim

# A line of code, and the number of the place that it came from, if that is known.
_Code = Iterator[tuple[str, int | None]]

_IR_PLACE = re.compile(r"  ; (\d+)$")
_LLVM_LOCATION = re.compile(r"^(!\d+) = !DILocation\(line: (\d+)", re.M)
_LLVM_PLACE = re.compile(r",? !dbg (!\d+)")
_TILE_IR_LINE = re.compile(r'^(#loc\d*) = loc\("\w+":(\d+)', re.M)
_TILE_IR_LOCATION = re.compile(r"^(#loc\d*) = #cuda_tile\.di_loc<(#loc\d*)", re.M)
_TILE_IR_PLACE = re.compile(r" loc\((#loc\d*|unknown)\)")
_PTX_PLACE = re.compile(r"\s*\.loc\s+\d+ (\d+)")
_PTX_NOISE = re.compile(
    r"\s*(\.file\s|\.section\s+\.debug|\$L__(tmp|func_\w+?)\d+:|// \w+ inline asm|$)"
)
_SASS_PLACE = re.compile(r'\s*//## File "[^"]*", line (\d+)')
_SASS_CODE = re.compile(r"\s+/\*[0-9a-f]+\*/|\.L_x_\d+:")


@dataclass(frozen=True)
class StageCode(Drawable):
    """One stage's code. Each line comes with whether it is a comment that quotes the source."""

    lines: list[tuple[str, bool]]

    def document(self) -> Document:
        blocks = [
            Verbatim("\n".join(text for text, _ in run), "comment" if quotes else "plain", False)
            for quotes, run in groupby(self.lines, lambda line: line[1])
        ]
        return Document("", blocks)


def listing(kernel: Kernel, target: Target, stage: str, is_tileir: bool = False) -> StageCode:
    """`is_tileir` says which compiler's machine code is meant."""
    stages = ["IR", *([] if is_tileir else ["SCHEDULE", "LLVM", "PTX"]), "TILEIR", "SASS"]
    if stage not in stages:
        message = f"there is no stage {stage}" + " on the tileir device" * is_tileir
        raise TileBasicError(message, hint=f"give {', '.join(stages[:-1])} or {stages[-1]}")
    if stage == "TILEIR" or (stage == "SASS" and is_tileir):
        return StageCode(list(_tile_ir_lines(kernel, target.arch, stage)))
    return StageCode(list(_lines(kernel, replace(target, marks_lines=True), stage)))


def _tile_ir_lines(kernel: Kernel, arch: str, stage: str) -> Iterator[tuple[str, bool]]:
    from tilebasic.devices.tileir.assembler import disassemble
    from tilebasic.devices.tileir.compiler import assemble_with_lines, to_bytecode

    bytecode = to_bytecode(kernel, arch, with_lines=True)
    if stage == "TILEIR":
        code = _tile_ir(disassemble(bytecode.data, with_lines=True))
    else:
        code = _sass(sass.disassemble(assemble_with_lines(kernel, bytecode, arch), with_lines=True))
    # The assembler gives some instructions a line that we never did.
    known = ((text, n if n and n <= len(bytecode.places) else None) for text, n in code)
    return _beside(known, bytecode.places, "//")


def _lines(kernel: Kernel, target: Target, stage: str) -> Iterator[tuple[str, bool]]:
    places: list[Span] = []
    if stage == "IR":
        return _beside(_ir(partial(format_kernel, optimise(kernel)), places), places, ";")
    if stage == "SCHEDULE":
        scheduled = lower_kernel(kernel, target)
        return _beside(_ir(partial(format_scheduled, scheduled), places), places, ";")
    if stage == "LLVM":
        emitted = emit(lower_kernel(kernel, target))
        return _beside(_llvm(emitted.llvm), emitted.places, ";")
    compiled = compile_kernel(kernel, target)
    ptx, places = compiled.program.ptx, compiled.emitted.places
    if stage == "PTX":
        return _beside(_ptx(ptx), places, "//")
    return _beside(_sass(sass.assemble(ptx, target.arch, with_lines=True).text), places, "//")


def _beside(
    code: Iterable[tuple[str, int | None]], places: list[Span], comment: str
) -> Iterator[tuple[str, bool]]:
    current = 0
    for text, number in code:
        if number and number != current:
            current, span = number, places[number - 1]
            yield f"{comment} line {span.line}: {span.excerpt().splitlines()[0].strip()}", True
        yield text, False


def _ir(write: Callable[[Callable[[Op], str]], str], places: list[Span]) -> _Code:
    def number(op: Op) -> str:
        if op.span is None:
            return ""
        line = Span(op.span.source, op.span.line, 1, op.span.line, 1)
        if line not in places:
            places.append(line)
        return str(places.index(line) + 1)

    for text in write(number).splitlines():
        found = _IR_PLACE.search(text)
        yield (text[: found.start()], int(found[1])) if found else (text, None)


def _llvm(module: str) -> _Code:
    numbers = {name: int(line) for name, line in _LLVM_LOCATION.findall(module)}
    for text in module.splitlines():
        if not text.startswith("!"):
            found = _LLVM_PLACE.search(text)
            yield _LLVM_PLACE.sub("", text).rstrip(), numbers.get(found[1]) if found else None


def _tile_ir(module: str) -> _Code:
    numbers = {name: int(line) for name, line in _TILE_IR_LINE.findall(module)}
    numbers |= {name: numbers[line] for name, line in _TILE_IR_LOCATION.findall(module)}
    for text in module.splitlines():
        if text and not text.startswith("#"):
            found = _TILE_IR_PLACE.findall(text) if "}" not in text else []
            yield _TILE_IR_PLACE.sub("", text), numbers.get(found[-1]) if found else None


def _ptx(module: str) -> _Code:
    number = None
    for text in module.splitlines():
        if found := _PTX_PLACE.match(text):
            number = int(found[1]) or number  # 0 is for what LLVM has moved or merged
        elif not _PTX_NOISE.match(text):
            yield text.expandtabs(4), number


def _sass(module: str) -> _Code:
    number = None
    for text in module.splitlines():
        if found := _SASS_PLACE.match(text):
            number = int(found[1]) or number
        elif _SASS_CODE.match(text):
            yield re.sub(r"\s{2,}", "  ", text).rstrip(), number
