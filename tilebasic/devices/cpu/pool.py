"""The threads that run blocks, and each one's scratch memory."""

import ctypes
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.devices.cache import cached
from tilebasic.devices.cpu import jit, pool_code
from tilebasic.devices.cpu.cores import usable_cores
from tilebasic.devices.cpu.protocol import PRINT_BYTES, Member, Team
from tilebasic.devices.cpu.target import host_target
from tilebasic.devices.tape import keep_for_ever, python_function
from tilebasic.ir.core import Block, Kernel

_PAGE = 4096
SPINS = 20_000  # about half a millisecond, which spans the gap between a program's launches
_WORD, _ADDRESS = ctypes.c_int64, ctypes.c_void_p


def _python(name: str, returns: Any, *takes: Any) -> Any:
    """A function of CPython's, without changing the prototypes that `ctypes.pythonapi` shares."""
    return ctypes.PYFUNCTYPE(returns, *takes)((name, ctypes.pythonapi))


@cache
def library() -> Any:
    """The pool's machine code."""
    target = host_target()

    def build() -> bytes:
        return jit.object_code(pool_code.pool_module(target), target)

    code = cached("cpu", Kernel("the pool", (), (), Block(), Block()), repr(target), build)
    imports = {name: python_function(name) for name in pool_code.IMPORTS}
    loaded = jit.load(code, pool_code.EXPORTS, imports)
    keep_for_ever(loaded)
    _keep_freed_memory()
    return loaded


def _keep_freed_memory() -> None:
    """Makes glibc reuse the memory of arrays that launches make, with no new page faults.

    It gives freed memory back to the system above a threshold, which it raises to twice the
    largest block yet freed, up to 32 MB. This block is never touched, so it costs nothing.
    """
    with suppress(MemoryError):
        np.empty(31 << 20, np.uint8)


def _pages(rows: int, size: int) -> NDArray[np.uint8]:
    """A row of whole pages for each thread."""
    size = -(-size // _PAGE) * _PAGE
    memory = np.zeros(rows * size + _PAGE, np.uint8)
    return memory[-memory.ctypes.data % _PAGE :][: rows * size].reshape(rows, size)


class Pool:
    """Runs one launch at a time, on the caller's thread and `size - 1` of its own."""

    def __init__(self, size: int) -> None:
        functions = library()
        self.members = (Member * size)()
        # With too few cores, a thread that spins keeps one that has work from running.
        spins = SPINS if size <= usable_cores() else 0
        self.team = Team(size=size, spins=spins, members=ctypes.addressof(self.members))
        self.address = ctypes.addressof(self.team)
        self.scratch = self.prints = _pages(size, 0)
        # It lets go of the GIL itself, and this kind of call raises what a signal handler raised.
        self.launch = ctypes.PYFUNCTYPE(_WORD, *[_ADDRESS] * 5)(functions["launch"])
        self.take = ctypes.PYFUNCTYPE(_WORD, _ADDRESS)(functions["take"])
        keep_for_ever(self)
        for place, member in enumerate(self.members):
            member.team, member.poll = self.address, functions["poll"]
            member.lock = _python("PyThread_allocate_lock", _ADDRESS)()
            _python("PyThread_acquire_lock", ctypes.c_int, _ADDRESS, ctypes.c_int)(member.lock, 1)
            if place:  # a thread that the system refuses just never joins
                start = _python("PyThread_start_new_thread", ctypes.c_ulong, _ADDRESS, _ADDRESS)
                start(functions["serve"], ctypes.addressof(member))

    def reserve_scratch(self, size: int) -> None:
        self.scratch = _pages(len(self.members), size)
        for member, row in zip(self.members, self.scratch, strict=True):
            member.scratch = row.ctypes.data
        self.team.scratch_bytes = size

    def prepare_prints(self) -> None:
        if not self.prints.size:
            self.prints = _pages(len(self.members), PRINT_BYTES)
        for member, row in zip(self.members, self.prints, strict=True):
            member.prints, member.printed, member.overflowed = row.ctypes.data, 0, 0


_pools: dict[int, list[Pool]] = defaultdict(list)
# For each size, a cell that holds its pool's address, or 0 while there is none. Tapes read it.
cells: dict[int, ctypes.c_int64] = defaultdict(ctypes.c_int64)


@contextmanager
def idle_pool(size: int) -> Iterator[Pool]:
    """The pool of that size, or while another Python thread has it, a pool of one."""
    pools, taken = _pools[size], None
    try:
        while not (taken := next((pool for pool in pools if pool.take(pool.address)), None)):
            pools.append(Pool(1 if pools else size))
            cells[size].value = pools[0].address
        yield taken
    finally:
        if taken:
            taken.team.taken = 0


def _after_fork() -> None:
    """A child has none of its parent's threads."""
    _pools.clear()
    for cell in cells.values():
        cell.value = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
