"""A compiled kernel: loading it, launching it, and reading what it reported."""

import heapq
import struct
from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from tilebasic.devices import reports
from tilebasic.devices.base import ArrayRef, Executable, Prepared
from tilebasic.devices.cache import cached
from tilebasic.devices.cpu import jit
from tilebasic.devices.cpu.pool import Pool, idle_pool, library
from tilebasic.devices.cpu.target import CpuTarget, host_target
from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Kernel, Number
from tilebasic.ir.evaluate import evaluate_grid
from tilebasic.semantics.dtypes import U64

_HEADER = struct.Struct("<Q")  # of a cache entry: the bytes of scratch. Object code follows.


def _build(kernel: Kernel, target: CpuTarget) -> bytes:
    from tilebasic.devices.cpu.emit import emit_kernel

    text, scratch_bytes = emit_kernel(kernel, target)
    return _HEADER.pack(scratch_bytes) + jit.object_code(text, target)


class CpuExecutable(Executable):
    def __init__(self, kernel: Kernel, target: CpuTarget, threads: int) -> None:
        if not host_target().runs(target):
            raise TileBasicError(f"this processor cannot run code for {target.vectors}")
        entry = cached("cpu", kernel, repr(target), lambda: _build(kernel, target))
        (self.scratch_bytes,) = _HEADER.unpack_from(entry)
        self._library = jit.load(entry[_HEADER.size :], ("count", "run"))
        self._count, self._run = self._library["count"], self._library["run"]
        library()  # not at the launch, when a fork could leave its child with LLVM locked
        self._kernel = kernel
        self._threads = threads
        self._prints = bool(reports.print_sites(kernel))
        dtypes = (scalar.value.dtype for scalar in kernel.scalars)
        formats = ("d" if dtype.is_float else "Q" if dtype is U64 else "q" for dtype in dtypes)
        self._pack = struct.Struct(f"={len(kernel.arrays)}Q{''.join(formats)}").pack

    def prepare(self, arrays: Sequence[ArrayRef], scalars: Sequence[Number]) -> Prepared:
        return partial(self._start, scalars)

    def _start(self, scalars: Sequence[Number], pointers: list[int], stream: int) -> None:
        arguments = self._pack(*pointers, *scalars)
        pool = idle_pool(self._threads)
        with pool.lock:
            if pool.scratch_bytes < self.scratch_bytes:
                pool.reserve_scratch(self.scratch_bytes)
            if self._prints:
                pool.prepare_prints()
            try:
                if pool.launch(pool.address, self._count, self._run, arguments):
                    raise self._failure(pool, scalars)
            finally:  # what was printed before Ctrl-C may show why a loop is stuck
                if self._prints:
                    self._print(pool)

    def _failure(self, pool: Pool, scalars: Sequence[Number]) -> TileBasicError:
        block, place = min((m.failed, at) for at, m in enumerate(pool.members) if m.failed >= 0)
        check = reports.check_sites(self._kernel)[pool.members[place].site]
        count = len(check.shown)
        values = reports.decode_values(check, struct.unpack_from(f"{count}Q", pool.scratch[place]))
        coordinates = reports.block_coordinates(block, evaluate_grid(self._kernel, scalars))
        return reports.check_failure(self._kernel, check, values, coordinates)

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
