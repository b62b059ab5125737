"""An LLVM module as text, with `with` and `for` statements for its control flow.

An operand is anything whose `str` is its type and its name, such as "i64 %v3". Nothing of the
user's, not even a name, is ever written into the module.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count


def _weights(odds: int) -> str:
    return f', !prof !{{!"branch_weights", i32 1, i32 {odds}}}' if odds else ""


class Writer:
    has_gathers = False  # that are quicker than a load for each lane

    def __init__(self, has_fma: bool, converts_f16: bool) -> None:
        self.has_fma, self.converts_f16 = has_fma, converts_f16
        self._names = count()
        self._lines: list[str] = []
        self._slots: list[str] = []
        self._declarations: dict[str, str] = {}
        self._defined: set[str] = set()

    def __str__(self) -> str:
        needed = (text for name, text in self._declarations.items() if name not in self._defined)
        return "\n".join((*self._lines, *needed, ""))

    def write(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def assign(self, instruction: str) -> str:
        name = f"%v{next(self._names)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def slot(self, kind: str) -> str:
        self._slots.append(f"  %s{len(self._slots)} = alloca {kind}")
        return f"%s{len(self._slots) - 1}"

    def call(self, returns: str, function: str, *arguments: object) -> str:
        """A function by its name, or by a register that points to it."""
        given, callee = list(map(str, arguments)), function
        if not function.startswith("%"):
            callee, types = f"@{function}", ", ".join(map(_type_of, given))
            self._declarations[function] = f"declare {returns} {callee}({types})"
        instruction = f"call {returns} {callee}({', '.join(given)})"
        if returns != "void":
            return self.assign(instruction)
        self.write(instruction)
        return ""

    @contextmanager
    def define(self, returns: str, name: str, parameters: Sequence[object]) -> Iterator[None]:
        self._defined.add(name)
        self._lines.append(f"define {returns} @{name}({', '.join(map(str, parameters))}) #0 {{")
        start, self._slots = len(self._lines), []
        yield
        self._lines[start:start] = self._slots
        self._lines.append("}")

    # ------------------------------------------------------------ control

    def label(self) -> str:
        return f"b{next(self._names)}"

    def _end_block(self, instruction: str, following: str) -> None:
        self._lines += (f"  {instruction}", f"{following}:")

    def go_on_at(self, label: str) -> None:
        self._end_block(f"br label %{label}", label)

    def jump(self, label: str) -> None:
        self._end_block(f"br label %{label}", self.label())

    def jump_if(self, condition: object, label: str, odds: int = 0) -> None:
        """Any `odds` are those against the jump. LLVM otherwise takes most to be even."""
        onward, weights = self.label(), _weights(odds)
        self._end_block(f"br {condition}, label %{label}, label %{onward}{weights}", onward)

    def _jump_unless(self, condition: object, label: str, rarely: bool = False) -> None:
        """The code for a rare condition is put out of the way, and bears the cost of spills."""
        onward, odds = self.label(), _weights(2000 * rarely)
        self._end_block(f"br {condition}, label %{onward}, label %{label}{odds}", onward)

    @contextmanager
    def when(self, condition: object, rarely: bool = False) -> Iterator[None]:
        end = self.label()
        self._jump_unless(condition, end, rarely)
        yield
        self.go_on_at(end)

    def branches(self, condition: object, rarely: bool = False) -> Iterator[bool]:
        """Gives True while the code for a true condition is written, and then False."""
        otherwise, end = self.label(), self.label()
        self._jump_unless(condition, otherwise, rarely)
        yield True
        self._end_block(f"br label %{end}", otherwise)
        yield False
        self.go_on_at(end)

    @contextmanager
    def repeat(self) -> Iterator[str]:
        """A loop that ends by a jump to the label given."""
        head, end = self.label(), self.label()
        self.go_on_at(head)
        yield end
        self._end_block(f"br label %{head}", end)


def _type_of(operand: str) -> str:
    return operand[: operand.index(">") + 1] if operand[0] == "<" else operand.split()[0]
