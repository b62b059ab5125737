"""The IR as text. Equal text means an equal kernel, spans aside."""

from collections.abc import Callable
from typing import Any

from tilebasic.ir.core import ArrayMemory, Block, Kernel, Op, Value, View
from tilebasic.ir.threads import OwnArray


def format_kernel(
    kernel: Kernel,
    remark: Callable[[Op], str] = lambda op: "",
    more: dict[str, Block] | None = None,
) -> str:
    """`remark` gives a comment for the end of an op's line. `more` are further bodies, by label."""
    printer = _Printer(remark)
    lines = printer.lines
    lines.append(f"kernel {kernel.name} {kernel.hints}")
    if kernel.threads:
        lines.append(f"  threads {kernel.threads}")
    for array in kernel.arrays:
        facts = f"group={array.group} alignment={array.alignment} small={array.small}"
        facts += " in_vectors" * array.is_in_vectors
        lines.append(f"  array {array.name}: {array.dtype} {facts}")
    for scalar in kernel.scalars:
        facts = f"low={scalar.low} high={scalar.high} divisor={scalar.divisor}"
        lines.append(f"  scalar {printer.declare((scalar.value,))} {facts}")
    for label, block in {"setup": kernel.setup, "body": kernel.body, **(more or {})}.items():
        printer.block(label, block, 1)
    return "\n".join(lines) + "\n"


class _Printer:
    def __init__(self, remark: Callable[[Op], str]) -> None:
        self.remark = remark
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}

    def declare(self, values: tuple[Value, ...]) -> str:
        for value in values:
            self.names[value] = f"%{len(self.names)}" + (f".{value.name}" if value.name else "")
        return ", ".join(f"{self.names[value]}: {value.type}" for value in values)

    def block(self, label: str, block: Block, depth: int) -> None:
        indent = "  " * depth
        self.lines.append(f"{indent}{label}({self.declare(block.args)})")
        for op in block.ops:
            parts = op.parts()
            inner = {name: part for name, part in parts.items() if isinstance(part, Block)}
            words = [f"{self.declare(op.results)} ="] if op.results else []
            words.append(type(op).__name__.lower())
            words += [self.part(part) for name, part in parts.items() if name not in inner]
            if comment := self.remark(op):
                words.append(f" ; {comment}")
            self.lines.append(f"{indent}  {' '.join(words)}")
            for name, nested in inner.items():
                self.block(name, nested, depth + 2)
        if block.yields:
            self.lines.append(f"{indent}  yield {self.part(block.yields)}")

    def part(self, part: Any) -> str:
        if isinstance(part, Value):
            return self.names.get(part, "%undefined")
        if isinstance(part, View):
            layout = f"{self.part(part.extents)}:{self.part(part.strides)}"
            return f"{part.array.name}+{self.part(part.offset)}{layout}"
        if isinstance(part, OwnArray):
            return f"{part.name}: {'shared ' * part.is_shared}{part.dtype}[{part.size}]"
        if isinstance(part, ArrayMemory):
            return part.name
        if isinstance(part, tuple):
            return f"({', '.join(map(self.part, part))})"
        if isinstance(part, str):
            return part if part.isidentifier() else repr(part)
        return str(part)
