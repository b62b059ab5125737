"""The thread pool's own machine code, so that no thread needs the GIL to find work.

The launching thread starts alone, and invites the workers once it has seen enough work to be worth
sharing. It waits only for those that have joined, so a worker that is slow to wake delays nothing.

Each thread starts on its own part of the blocks, and then helps with the parts after it. So from
one launch to the next, a core mostly gets the blocks whose data it has in its cache. The launching
thread goes through the parts in order, so if it fails, all lower blocks have been taken.

Threads and locks are CPython's, which are the same on every system and need no GIL.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tilebasic.devices.cpu.code import CpuCode
from tilebasic.devices.cpu.memory import Pointer, Struct
from tilebasic.devices.cpu.protocol import DECLINED, FUEL, Member, Team
from tilebasic.devices.cpu.target import CpuTarget
from tilebasic.devices.llvm.vectors import Variable, Vector
from tilebasic.semantics.dtypes import I32

EXPORTS = ("take", "launch", "try_launch", "serve", "poll")
IMPORTS = (
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "PyErr_CheckSignals",
    "PyThread_acquire_lock_timed",
    "PyThread_release_lock",
)

_FUEL_ALONE = 10_000  # a few microseconds
_NAP_MICROSECONDS = 20_000
_PATIENCE = 32  # polls by a WHILE after another block has failed, which it may be waiting for
_CHUNKS_EACH = 2
_OPEN = 1 << 31  # in the gate, between the launch's number and the count of workers inside


def pool_module(target: CpuTarget) -> str:
    code = CpuCode(target)
    for function in (
        _run_chunks,
        _work,
        _wake,
        _check_signals,
        _poll,
        _serve,
        _take,
        _launch,
        _try_launch,
    ):
        function(code)
    return str(code)


def _team_of(member: Struct) -> Struct:
    return Struct(Team, member.team.load())


def _work(code: CpuCode) -> None:
    with code.function("work", 1) as (address,):
        member = Struct(Member, address)
        member.has_totals.store(0)
        code.invoke("run_chunks", address)
        with code.when(member.has_totals.load().differs(0)):
            team = _team_of(member)
            code.invoke(team.run.load(), address, team.arguments.load(), 0, 0)


def _member(team: Struct, place: Vector | int) -> Struct:
    return Struct(Member, team.members.load() + place * ctypes.sizeof(Member))


def _run_chunks(code: CpuCode) -> None:
    """Chunks get smaller as fewer blocks are left, so that all threads end together."""
    with code.function("run_chunks", 1) as (address,):
        member = Struct(Member, address)
        team, owner = _team_of(member), Variable(address)
        size, first_member = team.size.load(), team.members.load()
        with code.repeat() as done:
            part = Struct(Member, owner.value)
            with code.repeat() as empty:
                end = part.end.load()
                code.jump_if((left := end - part.next.observe()) <= 0, empty)
                pieces = team.invited.load().equals(0).choose(size, 1) * _CHUNKS_EACH
                share = size.equals(1).choose(left, (left / pieces).at_least(1))
                first = part.next.update("add", share)
                code.jump_if(first >= end.at_most(team.limit.observe()), empty)
                stop = (first + share).at_most(end)
                code.invoke(team.run.load(), address, team.arguments.load(), first, stop)
                code.jump_if(member.failed.load() >= 0, done)
            following = owner.value + ctypes.sizeof(Member)
            is_last = following.equals(_member(team, size).address)
            owner.value = is_last.choose(first_member, following)
            code.jump_if(team.invited.load().equals(0) | owner.value.equals(address), done)
            code.jump_if(is_last & team.in_order.load().differs(0), done)


def _wake(code: CpuCode) -> None:
    with code.function("wake", 1) as (address,):
        member = Struct(Member, address)
        with code.when(member.asleep.update("xchg", 0).differs(0)):
            code.call("void", "PyThread_release_lock", member.lock.load())


def _sleep(
    code: CpuCode, member: Struct, is_ready: Callable[[], Vector], microseconds: int
) -> None:
    def acquire(limit: int) -> Vector:
        lock, no = member.lock.load(), code.constant(0, I32)
        return code.invoke("PyThread_acquire_lock_timed", lock, limit, no, gives=I32).equals(1)

    woken = code.label()
    member.asleep.update("xchg", 1)
    with code.when(~is_ready()):
        code.jump_if(acquire(microseconds), woken)
    with code.when(member.asleep.update("xchg", 0).equals(0)):
        acquire(-1)  # somebody is releasing it, and it must be held again before the next sleep
    code.go_on_at(woken)


@contextmanager
def _waiting(code: CpuCode, team: Struct, is_ready: Callable[[], Vector]) -> Iterator[None]:
    """Spins for a while, and after that runs the body between looks."""
    spins, most = Variable(code.zero), team.spins.load()
    with code.repeat() as ready:
        code.jump_if(is_ready(), ready)
        spins.value += 1
        for is_early in code.branches(spins.value < most):
            if not is_early:
                yield
                spins.value = most * 3 / 4
            elif code.target.is_x86:
                code.call("void", "llvm.x86.sse2.pause")
            elif code.target.is_arm:
                code.call("void", "llvm.aarch64.isb", "i32 15")


def _check_signals(code: CpuCode) -> None:
    """Runs Python's signal handlers. An exception from one stops the launch, which raises it."""
    with code.function("check_signals", 1) as (address,):
        team = Struct(Team, address)
        with code.when(team.interrupted.load().equals(0)):
            code.call("void", "PyEval_RestoreThread", team.python_state.load())
            with code.when(code.invoke("PyErr_CheckSignals", gives=I32).differs(0)):
                team.interrupted.store(1)
                team.limit.update("xchg", -1)
            team.python_state.store(code.invoke("PyEval_SaveThread"))


def _invite(code: CpuCode, team: Struct) -> None:
    team.invited.store(1)
    blocks, size, taken = team.blocks.load(), team.size.load(), _member(team, 0).next.load()
    start, left = Variable(taken), blocks - taken
    for place in code.count(0, size):
        part, count = _member(team, place), place + 1
        part.next.store(start.value)
        start.value = (blocks / size * count + count.at_most(blocks % size)).at_least(taken)
        part.end.store(start.value)
    with code.when(left > 0):
        team.gate.update("add", 3 * _OPEN)  # the next number, and open
        for place in code.count(1, size.at_most(left + 1)):
            code.invoke("wake", _member(team, place).address)


def _poll(code: CpuCode) -> None:
    with code.function("poll", 3) as (address, block, in_while):
        member = Struct(Member, address)
        team = _team_of(member)
        with code.when(address.equals(team.members.load())):
            for is_alone in code.branches(team.invited.load().equals(0)):
                if is_alone:
                    _invite(code, team)
                else:
                    code.invoke("check_signals", team.address)
        with code.when(in_while.differs(0) & (team.limit.observe() < team.blocks.load())):
            member.patience.store(member.patience.load() + 1)
            with code.when(member.patience.load() > _PATIENCE):
                team.limit.update("xchg", -1)
        code.give((block < team.limit.observe()).choose(code.constant(FUEL), -1))


def _serve(code: CpuCode) -> None:
    """A worker's whole life."""
    with code.function("serve", 1) as (address,):
        member = Struct(Member, address)
        team, served = _team_of(member), Variable(code.zero)

        def may_join(gate: Vector) -> Vector:
            return (gate & _OPEN).differs(0) & (gate >> 32).differs(served.value)

        with code.repeat():
            with _waiting(code, team, lambda: may_join(team.gate.observe())):
                _sleep(code, member, lambda: may_join(team.gate.observe()), -1)
            gate = team.gate.observe()
            with code.when(may_join(gate)):  # noqa: SIM117 (the second condition is written inside)
                with code.when(team.gate.exchange_if(gate, gate + 1).equals(gate)):
                    served.value = gate >> 32
                    member.fuel.store(FUEL)
                    member.patience.store(0)
                    code.invoke("work", address)
                    with code.when((team.gate.update("sub", 1) & 2 * _OPEN - 1).equals(1)):
                        code.invoke("wake", team.members.load())  # the last out of a closed gate


def _take(code: CpuCode) -> None:
    with code.function("take", 1) as (address,):
        code.give(Struct(Team, address).taken.update("xchg", 1) ^ 1)


def _launch(code: CpuCode) -> None:
    """Called with the GIL, on a team that has been taken. Gives 1 if a block was left unfinished.

    `report` comes with a count of words in it. It gets the lowest block that failed, the check's
    site, and that many words of the message's values.
    """
    with code.function("launch", 5) as (address, count, run, arguments, report):
        team = Struct(Team, address)
        member = Struct(Member, team.members.load())
        blocks = code.invoke(count, arguments)
        team.run.store(run)
        team.arguments.store(arguments)
        team.blocks.store(blocks)
        team.limit.store(blocks)
        member.end.store(blocks)
        for field in (member.next, team.invited, team.interrupted, member.patience):
            field.store(0)
        for place in code.count(0, team.size.load()):
            _member(team, place).failed.store(-1)
        member.fuel.store(_FUEL_ALONE)
        team.python_state.store(code.invoke("PyEval_SaveThread"))
        code.invoke("work", member.address)

        def all_left() -> Vector:
            return (team.gate.observe() & _OPEN - 1).equals(0)

        with code.when(team.invited.load().differs(0)):
            team.gate.update("and", ~_OPEN)
            with _waiting(code, team, all_left):
                _sleep(code, member, all_left, _NAP_MICROSECONDS)
                code.invoke("check_signals", address)
        code.call("void", "PyEval_RestoreThread", team.python_state.load())
        with code.when(blocks.equals(team.limit.load())):
            code.give(0)
        words = Pointer.at(report)
        length = words.load()
        words.store(blocks)
        for place in code.count(0, team.size.load()):
            other = _member(team, place)
            failed = other.failed.load()
            with code.when((failed >= 0) & (failed < words.load())):
                words.store(failed)
                (words + 1).store(other.site.load())
                (words + 2).copy_from(Pointer.at(other.scratch.load()), length)
        code.give(1)


def _try_launch(code: CpuCode) -> None:
    """As `launch`, on the team that a cell points to, if that is free and has enough scratch."""
    with code.function("try_launch", 6) as (cell, scratch_bytes, *rest):
        address = Pointer.at(cell).load()
        team = Struct(Team, address)
        with code.when(address.differs(0)):  # noqa: SIM117 (each condition is written inside the last)
            with code.when(team.scratch_bytes.load() >= scratch_bytes):
                with code.when(code.invoke("take", address).differs(0)):
                    result = code.invoke("launch", address, *rest)
                    team.taken.store(0)
                    code.give(result)
        code.give(DECLINED)
