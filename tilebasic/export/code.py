"""The LLVM module of an export's launcher, with its data and its way of reporting an error."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from tilebasic.devices import reports
from tilebasic.devices.cpu.code import CpuCode
from tilebasic.devices.cpu.memory import Pointer
from tilebasic.devices.cpu.target import CpuTarget
from tilebasic.devices.llvm.vectors import Vector
from tilebasic.errors import TileBasicError
from tilebasic.export.interface import RUN_TIME_ERROR
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel
from tilebasic.semantics.dtypes import F32, F64, I32, I64, U64

_MESSAGE_BYTES = 1024
_FIRST_LINK = 0x7B3D_91E5 << 32  # far from any size or address


class Links:
    """Stand-ins, for a tape's constants, of addresses that only the linker knows."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self._words: dict[str, int] = {}

    def __getitem__(self, name: str) -> int:
        word = self._words.setdefault(name, _FIRST_LINK + len(self._words))
        self.names[word] = name
        return word


class ObjectCode(CpuCode):
    def __init__(self, target: CpuTarget, links: Links) -> None:
        super().__init__(target)
        self._links = links
        self._globals = [
            "declare i32 @snprintf(ptr, i64, ptr, ...)",
            "@status = thread_local global i64 0",
            f"@message = thread_local global [{_MESSAGE_BYTES} x i8] zeroinitializer",
        ]

    def __str__(self) -> str:
        return "\n".join((super().__str__(), *self._globals, ""))

    def address(self, name: str) -> Vector:
        return Vector(self, I64, 1, self.assign(f"ptrtoint ptr @{name} to i64"))

    def declare_function(self, name: str) -> None:
        """One of another module's, whose address is taken."""
        self._globals.append(f"declare i64 @{name}()")

    def variable(self, name: str, words: int = 1, linkage: str = "") -> None:
        self._globals.append(f"@{name} = {linkage} global [{words} x i64] zeroinitializer, align 8")

    def _constant(self, kind: str, value: str) -> Vector:
        name = f"data{len(self._globals)}"
        self._globals.append(f"@{name} = constant {kind} {value}, align 16")
        return self.address(name)

    def text(self, content: str | bytes) -> Vector:
        """Ended by a zero. Every byte is escaped, so it stays text."""
        data = (content.encode(errors="replace") if isinstance(content, str) else content) + b"\0"
        return self._constant(f"[{len(data)} x i8]", 'c"\\' + data.hex("\\") + '"')

    def words(self, words: Sequence[int]) -> Vector:
        names = self._links.names
        items = (
            f"i64 ptrtoint (ptr @{names[x]} to i64)" if x in names else f"i64 {x}" for x in words
        )
        return self._constant(f"[{len(words)} x i64]", f"[{', '.join(items)}]")

    def cells(self, count: int = 1) -> Pointer:
        """Zeroed words on the stack."""
        kind = f"[{count} x i64]"
        slot = self.slot(kind)
        self.write(f"store {kind} zeroinitializer, ptr {slot}")
        return Pointer(self, slot, I64)

    @property
    def status(self) -> Pointer:
        return Pointer(self, "@status", I64)

    def fail(self, status: int, template: str | Vector, *values: Vector) -> None:
        """Leaves a message, formatted as by printf, and returns the status."""
        form = self.text(template) if isinstance(template, str) else template
        given = "".join(f", {value}" for value in values)
        self.assign(
            f"call i32 (ptr, i64, ptr, ...) @snprintf(ptr @message, i64 {_MESSAGE_BYTES}, "
            f"{Pointer.at(form)}{given})"
        )
        self.status.store(status)
        self.give(status)

    def fail_if(self, condition: Vector, status: int, template: str, *values: Vector) -> None:
        with self.when(condition, rarely=True):
            self.fail(status, template, *values)

    def pass_on(self, status: Vector) -> None:
        with self.when(status.differs(0), rarely=True):
            self.give(status)

    def call_c(self, function: str | Vector, *arguments: Vector | int) -> Vector:
        """One that gives an `int`."""
        return self.invoke(function, *arguments, gives=I32).resize(I64)

    def report_check(self, kernel: Kernel, block: Vector, site: Vector, values: Pointer) -> None:
        """Fails with the message of the check at `site`, in the words that Python would use."""
        for number, check in enumerate(reports.check_sites(kernel)):
            with self.when(site.equals(number)):
                span, shown = check.span or kernel.span, list[Vector]()
                where = span and f"{os.path.basename(span.source.name)}:{span.line}: "
                template = _escaped(where or "")
                for piece in check.message:
                    if isinstance(piece, str):
                        template += _escaped(piece)
                        continue
                    cell, dtype = values + len(shown), piece.dtype
                    if dtype in (F32, F64):
                        value = cell.to(dtype).load()
                        shown.append(value.convert("fpext", F64) if dtype is F32 else value)
                        template += "%.7G"
                    else:
                        shown.append(cell.to(dtype if dtype.is_integer else I64).load().resize(I64))
                        template += "%llu" if dtype is U64 else "%lld"
                template += f" (in block %lld of {_escaped(kernel.name)})"
                self.fail(RUN_TIME_ERROR, template, *shown, block)


def _escaped(text: str) -> str:
    return text.replace("%", "%%").replace("\0", "")


def refuse_prints(kernel: Kernel) -> None:
    for op in kernel.walk():
        if isinstance(op, ops.Print):
            raise TileBasicError("a PRINT cannot be exported", op.span, "take it out of the kernel")


class Platform(ABC):
    """What an export's launcher does on one kind of device. Tapes find its *session* at word -1."""

    links: Links
    host: CpuTarget  # of the launcher itself
    runs_on: str  # for people
    device_types: tuple[int, ...]  # DLPack's, the usual one first

    @abstractmethod
    def write_support(self, code: ObjectCode) -> list[tuple[str, CpuTarget, str]]:
        """The functions that tapes call. Gives other modules, each with a prefix for its names."""

    @abstractmethod
    def open_session(self, code: ObjectCode, device_id: Vector) -> Vector:
        """It may fail."""

    @abstractmethod
    def run(
        self,
        code: ObjectCode,
        session: Vector,
        stream: Vector,
        play: Callable[[], Vector],
    ) -> Vector:
        """The status of `play`, which makes the launches, and of their run-time errors."""

    @abstractmethod
    def allocate(self, code: ObjectCode, size: Vector, zeroed: bool, stream: Vector) -> Vector:
        """Aligned to 256 bytes, or 0."""

    @abstractmethod
    def free(self, code: ObjectCode, address: Vector, stream: Vector) -> None: ...
