"""A launcher as a list of instructions on 64-bit registers, and how to play one.

The runtime and a device run their launch code once, on `Symbol`s, and it leaves a tape. The tape's
*checks* compute from the arguments and test the guards. If all pass, its *steps* launch. For a
kernel on a vector X whose address, size and stride are in r2, r3 and r4:

    checks   guard r4 = 1;  r5 = r2 & 15;  guard r5 = 0;  r6 = r3 + 255;  r7 = r6 >> 8
    steps    r8 = r2;  r9 = r3;  r10 = call launch(r7, the address of r8);  stop if r10

A *stop* hands over to a Python function, for what is rare, such as a failure. Nothing else needs
Python, so `runtime/native_code.py` plays a tape in nanoseconds. `_play` is the same without LLVM.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np

from tilebasic.ir.symbols import (
    OPERATIONS,
    Guards,
    Instruction,
    Integer,
    Symbol,
    number_in,
    word_of,
    wrapped,
)
from tilebasic.semantics.casts import cast
from tilebasic.semantics.dtypes import F64, DType

Frame = ctypes.Array[ctypes.c_int64]  # the registers of one launch
Reader = Callable[[Frame], Any]

FRAME, STREAM, FIRST_INPUT = 0, 1, 2  # the first register holds its own address
DONE = 0  # or a player gives the instruction after a stop, or minus that after a guard that fails
MOST_ARGUMENTS = 12  # of a call
# An instruction is five words: its place in this list, its result's register and three operands.
CODES = ("end", "guard", "stop", "load", "store", "call", "call_without_gil", *OPERATIONS)
INSTRUCTION_WORDS = 5
_WORD = 8


class Tape(Guards):
    def __init__(self, inputs: int) -> None:
        super().__init__(FIRST_INPUT + inputs)
        self.stream = self.late(STREAM)
        self._kept: set[int] = set()  # registers that are read from outside the instructions
        self._handlers: dict[int, Reader] = {}  # by their stops' registers

    def block(self, values: Sequence[Integer], room: int = 0) -> int:
        """The first of consecutive registers that hold the values, and then `room` more."""
        first = self.take(len(values) + room)
        for register, x in enumerate(values, first):
            is_late = isinstance(x, Symbol) and x.is_late
            move = Instruction("move", register, self.operands(x))
            (self.steps if is_late else self.checks).append(move)
            self._kept.add(register)
        return first

    def address(self, register: int) -> Symbol:
        address: Symbol = self.late(FRAME) + _WORD * register
        return address

    def point_at_zeros(self, register: int, alignment: int) -> None:
        """From the checks on, the register has the address of a word of zeros in the frame."""
        last = _WORD * self.block([0] * (alignment // _WORD + 1)) + alignment - 1
        self.checks.append(Instruction("add", register, (FRAME, *self.operands(last))))
        self.checks.append(Instruction("and", register, (register, *self.operands(-alignment))))

    def load(self, address: Integer) -> Symbol:
        return self._step("load", address)

    def store(self, address: Integer, value: Integer, when: Integer = 1) -> None:
        self._step("store", address, value, when)

    def call(
        self, function: Integer, *arguments: Integer, when: Integer = 1, holds_gil: bool = True
    ) -> Symbol:
        """A C function of integers and pointers. It gives 0 if it is not called."""
        table = self.address(self.block(arguments))
        return self._step("call" if holds_gil else "call_without_gil", function, table, when)

    def stop(self, handler: Callable[..., int | None], *values: Any, when: Integer = 1) -> Symbol:
        """What the handler gives, or 0. It gets the values with plain numbers for their symbols."""
        result, read = self._step("stop", when), self.reader(values)
        self._handlers[result.register] = lambda frame: handler(*read(frame))
        return result

    def abandon(self, when: Integer) -> None:
        """A guard among the steps, for a player that has no Python to stop for."""
        self.steps.append(Instruction("guard", 0, self.operands(when, 0, 0)))

    def _step(self, operation: str, *operands: Integer) -> Symbol:
        result = self.late()
        self.steps.append(Instruction(operation, result.register, self.operands(*operands)))
        return result

    def reader(self, value: Any) -> Reader:
        """Symbols may stand anywhere in tuples and lists."""
        if isinstance(value, Symbol):
            register, dtype = value.register, value.dtype
            self._kept.add(register)
            return lambda frame: number_in(frame[register], dtype)
        if not isinstance(value, tuple | list):
            return lambda frame: value
        parts, make = list(map(self.reader, value)), getattr(value, "_make", type(value))
        return lambda frame: make([part(frame) for part in parts])

    def converted(self, symbol: Symbol, dtype: DType) -> Symbol:
        def convert(number: float) -> int:
            return word_of(float(cast(np.asarray(number, symbol_type), dtype)), F64)

        symbol_type = symbol.dtype.numpy
        result = self.stop(convert, symbol).retyped(dtype)
        result.sources = symbol.sources
        return result

    def finish(self) -> "Playback":
        """With no instruction whose result is never used."""
        end, needed, kept = Instruction("end", 0, ()), set(self._kept), []
        for instruction in reversed([*self.checks, end, *self.steps, end]):
            if instruction.operation not in OPERATIONS or instruction.result in needed:
                needed.update(instruction.operands)
                kept.append(instruction)
        kept.reverse()
        return Playback(kept, [*self.constants], self.registers, self._handlers)


class Playback:
    """A finished tape. Any number of threads may play it, each on a frame of its own."""

    # `play(code, frame, first instruction)` in machine code, once the runtime has loaded that.
    native: ClassVar[Callable[[int, Frame, int], int] | None] = None

    def __init__(
        self,
        instructions: list[Instruction],
        constants: list[int],
        registers: int,
        handlers: dict[int, Reader],
    ) -> None:
        self.instructions, self.constants = instructions, constants
        self.handlers = handlers  # which also keep alive the code that the tape calls
        self.first_step = [operation for operation, *_ in instructions].index("end") + 1
        self.frame_type = ctypes.c_int64 * (1 << (registers + MOST_ARGUMENTS).bit_length())
        words = constants[::-1]  # before the code, where negative operands find them
        for operation, result, operands in instructions:
            words += (CODES.index(operation), result, *operands, 0, 0, 0)[:INSTRUCTION_WORDS]
        self.words = np.array(words, np.int64)
        self.code: int = self.words.ctypes.data + _WORD * len(constants)

    def check(self, inputs: list[Any]) -> Frame | None:
        """A frame that is ready for `run`, or None if a guard fails."""
        frame = self.frame_type()
        frame[FIRST_INPUT : FIRST_INPUT + len(inputs)] = inputs
        return frame if self._play(frame, 0) == DONE else None

    def run(self, frame: Frame, stream: int | None) -> None:
        """Play the steps. With no `stream`, the frame has it."""
        if stream is not None:
            frame[STREAM] = stream
        if (at := self._play(frame, self.first_step)) != DONE:
            self.resume(frame, at)

    @np.errstate(all="ignore")  # the caller may be trapping overflow
    def resume(self, frame: Frame, at: int) -> None:
        """Go on from what a player gave: call a stop's handler, and play the steps that follow."""
        while at != DONE:
            assert at > 0
            register = self.instructions[at - 1].result
            frame[register] = self.handlers[register](frame) or 0
            at = self._play(frame, at)

    def _play(self, frame: Frame, first: int) -> int:
        if native := Playback.native:
            return native(self.code, frame, first)
        frame[FRAME], constants = ctypes.addressof(frame), self.constants
        for at in range(first, len(self.instructions)):
            operation, result, operands = self.instructions[at]
            values = [frame[x] if x >= 0 else constants[~x] for x in operands]
            if operation in OPERATIONS:
                frame[result] = word = OPERATIONS[operation](*values)
                if wrapped(word) != word:
                    return -at - 1
            elif operation == "end":
                break
            elif operation == "guard":
                if not values[1] <= values[0] <= values[2]:
                    return -at - 1
            elif operation == "stop" and values[0]:
                return at + 1
            else:
                frame[result] = _effect(operation, *values) if values[-1] else 0
        return DONE


def _effect(operation: str, address: int, operand: int = 0, when: int = 1) -> int:
    if operation == "load":
        return ctypes.c_int64.from_address(address).value
    if operation == "store":
        ctypes.c_int64.from_address(address).value = operand
        return 0
    arguments = (ctypes.c_int64 * MOST_ARGUMENTS).from_address(operand)
    result: int = _prototype(operation == "call")(address)(*arguments)
    return result


@cache
def _prototype(holds_gil: bool) -> Any:
    kind = ctypes.PYFUNCTYPE if holds_gil else ctypes.CFUNCTYPE
    return kind(*[ctypes.c_int64] * (1 + MOST_ARGUMENTS))


def python_function(name: str) -> int:
    """The address of one of CPython's own."""
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def keep_for_ever(thing: object) -> None:
    """Threads outlive the interpreter, so the code that they run must not be freed at its exit."""
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(python_function("Py_IncRef"))(thing)


def as_word(number: Any, dtype: DType) -> Integer:
    """A kernel's scalar, as a register holds it."""
    return number if isinstance(number, Symbol) else word_of(number, dtype)
