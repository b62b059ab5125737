"""A compiled kernel: loading it, launching it, and reading what it reported."""

import ctypes
import heapq
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import Any

from tilebasic.devices import reports
from tilebasic.devices.base import ArrayRef, Executable
from tilebasic.devices.cache import cached
from tilebasic.devices.cpu import jit
from tilebasic.devices.cpu.pixels import pixel_strides
from tilebasic.devices.cpu.pool import Pool, cells, idle_pool, library
from tilebasic.devices.cpu.protocol import DECLINED
from tilebasic.devices.cpu.target import CpuTarget, host_target
from tilebasic.devices.tape import Tape, as_word
from tilebasic.errors import TileBasicError
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Number
from tilebasic.ir.evaluate import evaluate_grid
from tilebasic.ir.simplify import simplify

_HEADER = struct.Struct("<Q")  # of a cache entry: the bytes of scratch. Object code follows.


def _build(kernel: Kernel, target: CpuTarget) -> bytes:
    from tilebasic.devices.cpu.emit import emit_kernel

    text, scratch_bytes = emit_kernel(kernel, target)
    return _HEADER.pack(scratch_bytes) + jit.object_code(text, target)


def argument_words(kernel: Kernel, arrays: Sequence[ArrayRef], scalars: Sequence[Any]) -> list[Any]:
    dtypes = (scalar.value.dtype for scalar in kernel.scalars)
    return [*(array.pointer for array in arrays), *map(as_word, scalars, dtypes)]


def report_words(checks: Sequence[ops.Check]) -> int:
    """The most words that a failed check leaves at the start of the scratch."""
    return max((len(check.shown) for check in checks), default=0)


def executable_for(kernel: Kernel, build: Callable[[Kernel], Executable]) -> Executable:
    strides = pixel_strides(kernel)
    return _ByPacking(kernel, strides, build) if strides else build(kernel)


def with_packed_pixels(kernel: Kernel, strides: Mapping[int, int]) -> Kernel:
    """`strides` has the values of some scalars, by their places."""
    scalars = (
        replace(x, low=strides[at], high=strides[at]) if at in strides else x
        for at, x in enumerate(kernel.scalars)
    )
    return simplify(replace(kernel, scalars=tuple(scalars)))


class _ByPacking(Executable):
    """Compiles a kernel on pixels when it is launched, and it is known whether they are packed."""

    def __init__(
        self, kernel: Kernel, strides: Mapping[int, int], build: Callable[[Kernel], Executable]
    ) -> None:
        self._strides = strides
        self._built = cache(lambda x: build(with_packed_pixels(kernel, strides) if x else kernel))

    def _suiting(self, scalars: Sequence[Any]) -> Executable:
        return self._built(all(scalars[at] == n for at, n in self._strides.items()))

    def record(self, tape: Tape, arrays: Sequence[ArrayRef], scalars: Sequence[Any]) -> None:
        self._suiting(scalars).record(tape, arrays, scalars)

    def launch(
        self, arrays: Sequence[ArrayRef], scalars: Sequence[Number], stream: int = 0
    ) -> None:
        self._suiting(scalars).launch(arrays, scalars, stream)


class CpuExecutable(Executable):
    def __init__(self, kernel: Kernel, target: CpuTarget, threads: int) -> None:
        if not host_target().runs(target):
            raise TileBasicError(f"this CPU cannot run code for {target.vectors}")
        entry = cached("cpu", kernel, repr(target), lambda: _build(kernel, target))
        (self.scratch_bytes,) = _HEADER.unpack_from(entry)
        self._library = jit.load(entry[_HEADER.size :], ("count", "run"))
        self._count, self._run = self._library["count"], self._library["run"]
        library()  # not at the launch, when a fork could leave its child with LLVM locked
        self._kernel = kernel
        self._threads = threads
        self._prints = bool(reports.print_sites(kernel))
        self._checks = reports.check_sites(kernel)
        self._report_words = report_words(self._checks)
        self.scratch_bytes = max(self.scratch_bytes, 8 * self._report_words)

    def record(self, tape: Tape, arrays: Sequence[ArrayRef], scalars: Sequence[Any]) -> None:
        if self._prints:
            super().record(tape, arrays, scalars)
            return
        report = tape.block([self._report_words], room=1 + self._report_words)
        arguments = tape.address(tape.block(argument_words(self._kernel, arrays, scalars)))
        status = tape.call(
            library()["try_launch"],
            *(ctypes.addressof(cells[self._threads]), self.scratch_bytes),
            *(self._count, self._run, arguments, tape.address(report)),
        )
        words = [tape.late(report + at) for at in range(2 + self._report_words)]
        tape.stop(self._fall_back, status, words, arrays, scalars, when=status)

    def _fall_back(
        self, status: int, report: list[int], arrays: list[ArrayRef], scalars: list[Number]
    ) -> None:
        if status != DECLINED:
            raise self._failure(report, scalars)
        self.launch(arrays, scalars)

    def launch(
        self, arrays: Sequence[ArrayRef], scalars: Sequence[Number], stream: int = 0
    ) -> None:
        words = argument_words(self._kernel, arrays, scalars)
        arguments = (ctypes.c_int64 * len(words))(*words)
        report = (ctypes.c_int64 * (2 + self._report_words))(self._report_words)
        with idle_pool(self._threads) as pool:
            if pool.team.scratch_bytes < self.scratch_bytes:
                pool.reserve_scratch(self.scratch_bytes)
            if self._prints:
                pool.prepare_prints()
                pool.team.in_order = 1
            try:
                if pool.launch(pool.address, self._count, self._run, arguments, report):
                    raise self._failure(report[:], scalars)
            finally:  # what was printed before Ctrl-C may show why a loop is stuck
                if self._prints:
                    pool.team.in_order = 0
                    self._print(pool)

    def _failure(self, report: Sequence[int], scalars: Sequence[Number]) -> TileBasicError:
        block, site, *words = report
        values = reports.decode_values(self._checks[site], [word % (1 << 64) for word in words])
        coordinates = reports.block_coordinates(block, evaluate_grid(self._kernel, scalars))
        return reports.check_failure(self._kernel, self._checks[site], values, coordinates)

    def _print(self, pool: Pool) -> None:
        """Up to the first block that failed or was cut."""
        members = pool.members
        failed = [member.failed for member in members if member.failed >= 0]
        cut = [member.overflowed - 1 for member in members if member.overflowed]
        printed = (row[: m.printed].tobytes() for m, row in zip(members, pool.prints, strict=True))
        # Each thread takes its blocks in order, so what lies past the cut is never decoded.
        by_thread = (reports.decode_records(self._kernel, data) for data in printed)
        records = heapq.merge(*by_thread, key=lambda record: record.block)
        last = min(failed + cut, default=None)
        wanted = takewhile(lambda record: last is None or record.block <= last, records)
        reports.write_prints(wanted, overflowed=last in cut)
