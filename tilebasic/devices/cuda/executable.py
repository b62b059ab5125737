"""A loaded `Program`, as Python launches it."""

import ctypes
from collections.abc import Sequence
from typing import Any

from tilebasic.devices.base import ArrayRef
from tilebasic.devices.cuda.driver import (
    IS_CAPTURING,
    LAUNCH,
    Driver,
    LoadedProgram,
)
from tilebasic.devices.cuda.launch import LOW_HALF, GpuLaunch, Loaded
from tilebasic.devices.cuda.memory import GpuAllocation
from tilebasic.devices.cuda.program import Program, TensorMap
from tilebasic.devices.cuda.status import Mailbox, Monitor
from tilebasic.devices.tape import FIRST_INPUT, Playback, Tape
from tilebasic.errors import TileBasicError
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Number
from tilebasic.ir.evaluate import evaluate_grid
from tilebasic.ir.symbols import Integer, compute, word_of
from tilebasic.semantics.dtypes import I64


class _LaunchResources:
    """What a launch needs while it runs. When no tape holds it any more, it goes into `retired`."""

    def __init__(self, module: LoadedProgram, number: int, retired: list[Any]) -> None:
        self.module, self.number, self._retired = module, number, retired
        self.zeros: dict[TensorMap, GpuAllocation] = {}

    def __del__(self) -> None:
        self._retired.append((self.module, self.number, self.zeros))


class GpuExecutable(GpuLaunch):
    def __init__(
        self, kernel: Kernel, program: Program, driver: Driver, monitor: Monitor, retired: list[Any]
    ) -> None:
        self.kernel, self.program = kernel, program
        self._driver, self._monitor = driver, monitor
        self._module = driver.load(program)
        self._loaded = _LaunchResources(self._module, monitor.enrol(kernel), retired)
        self._prints = any(isinstance(op, ops.Print) for op in kernel.walk())
        self._may_stick = any(isinstance(op, ops.While) for op in kernel.walk())
        self._playback: Playback | None = None  # the last that `launch` needed

    def record(self, tape: Tape, arrays: Sequence[ArrayRef], scalars: Sequence[Any]) -> None:
        if self._prints:
            super().record(tape, arrays, scalars)
        else:
            self._record(tape, [array.pointer for array in arrays], scalars)

    def launch(
        self, arrays: Sequence[ArrayRef], scalars: Sequence[Number], stream: int = 0
    ) -> None:
        dtypes = [I64] * len(arrays) + [scalar.value.dtype for scalar in self.kernel.scalars]
        words = list(map(word_of, (*(array.pointer for array in arrays), *scalars), dtypes))
        playback = self._playback
        while playback is None or (frame := playback.check(words)) is None:
            tape = Tape(len(words))
            inputs = list(map(tape.input, range(FIRST_INPUT, tape.registers), words, dtypes))
            self._record(tape, inputs[: len(arrays)], inputs[len(arrays) :])
            playback = self._playback = tape.finish()
        if not self._prints:
            playback.run(frame, stream)
            return
        if self._driver.is_capturing(stream):
            message = f"{self.kernel.name} has a PRINT, so a CUDA graph cannot capture it"
            raise TileBasicError(message, self.kernel.span)
        with self._monitor.lock:
            playback.run(frame, stream)
            self._monitor.write_prints(self.kernel, stream)
        self._monitor.raise_failure()

    def _record(self, tape: Tape, pointers: Sequence[Integer], scalars: Sequence[Any]) -> None:
        monitor, stream = self._monitor, tape.stream
        mailbox = monitor.record_mailbox(tape)
        capturing = tape.block([0])  # the default stream never is
        self.call_driver(tape, IS_CAPTURING, stream, tape.address(capturing), when=stream)
        is_capturing = tape.late(capturing)
        failed = tape.load(mailbox) & LOW_HALF
        tape.stop(monitor.before_launch, self._loaded, is_capturing, when=failed | is_capturing)
        grid = evaluate_grid(self.kernel, scalars)
        if 0 in grid:
            return
        loaded = Loaded(
            self._module.function,
            self._module.resident_blocks,
            tape.load(mailbox + Mailbox.status.offset),
            monitor.record_number(tape, mailbox, self._loaded.number, grid),
            monitor.print_buffer,
            self._zeros_for,
        )
        tape.store(ctypes.addressof(self._driver.has_other_streams), 1, when=stream)
        self.record_launch(tape, loaded, grid, pointers, scalars)
        if self._may_stick:
            tape.store(ctypes.addressof(monitor.may_be_stuck), 1, when=compute("eq", stream, 0))

    def call_driver(
        self, tape: Tape, function: str, *arguments: Integer, when: Integer = 1
    ) -> None:
        address = self._driver.address_of(function)
        # A launch blocks while the stream's queue is full.
        status = tape.call(address, *arguments, when=when, holds_gil=function != LAUNCH)
        tape.stop(self._driver.retry, function, arguments, when=status & LOW_HALF)

    def _zeros_for(self, spec: TensorMap) -> int:
        """Each map has its own, since a bulk store writes to them."""
        if spec not in self._loaded.zeros:
            zeros = self._loaded.zeros[spec] = GpuAllocation(self._driver, 16, 0)
            self._driver.zero(zeros.pointer, 16, 0)
            self._monitor.wait(0)
        return self._loaded.zeros[spec].pointer
