"""Exports for the cpu: the kernels' own code, and the pool that Python uses, on POSIX threads."""

import ctypes
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from tilebasic.devices import reports
from tilebasic.devices.base import ArrayRef, Device, Executable
from tilebasic.devices.cpu.device import MAX_THREADS
from tilebasic.devices.cpu.emit import emit_kernel
from tilebasic.devices.cpu.executable import argument_words, executable_for, report_words
from tilebasic.devices.cpu.memory import Pointer, Struct
from tilebasic.devices.cpu.pool import SPINS
from tilebasic.devices.cpu.pool_code import pool_module
from tilebasic.devices.cpu.protocol import Member, Team
from tilebasic.devices.cpu.target import CpuTarget, host_target
from tilebasic.devices.llvm.vectors import Variable, Vector
from tilebasic.devices.tape import Tape
from tilebasic.errors import TileBasicError
from tilebasic.export.code import Links, ObjectCode, Platform, refuse_prints
from tilebasic.export.interface import SYSTEM_ERROR
from tilebasic.ir.core import Kernel
from tilebasic.ir.passes import optimise
from tilebasic.runtime.dlpack import CPU, CUDA_HOST, CUDA_MANAGED
from tilebasic.semantics.dtypes import I32, I64

_PAGE, _SEMAPHORE_BYTES = 4096, 64
_MEMBER = ctypes.sizeof(Member)
# For each width of vector: the processor that LLVM is told of, and the bits of CPUID's leaf 7.
_X86 = {16: ("x86-64", 0), 32: ("x86-64-v3", 0x128), 64: ("x86-64-v4", 0xD003_0128)}


class _Exported(Executable):
    def __init__(self, kernel: Kernel, platform: "CpuPlatform") -> None:
        self.kernel, self._platform = kernel, platform

    def launch(self, *_: Any, **__: Any) -> NoReturn:
        raise AssertionError("an export is only recorded")

    def record(self, tape: Tape, arrays: Sequence[ArrayRef], scalars: Sequence[Any]) -> None:
        used = self._platform.kernels
        number = used.setdefault(self, len(used))
        arguments = tape.address(tape.block(argument_words(self.kernel, arrays, scalars)))
        tape.abandon(tape.call(self._platform.links[f"launch{number}"], arguments))


class CpuPlatform(Device, Platform):
    name, device_types = "cpu", (CPU, CUDA_HOST, CUDA_MANAGED)

    def __init__(self, level: CpuTarget, host: CpuTarget, like: Device) -> None:
        """`like` has the cores that CHOOSE and SMS count, and the name of TUNE's winners."""
        self.processors, self.description = like.processors, like.description
        processor = _X86[level.vector_bytes][0] if level.is_x86 else level.cpu
        self.target = replace(level, triple=host.triple, cpu=processor)
        self.host, self.links, self.kernels = host, Links(), dict[_Exported, int]()
        self.runs_on = f"a CPU with {level.vectors}"

    def compile(self, kernel: Kernel) -> Executable:
        if kernel.threads:
            hint = "export it for a GPU, as with --arch sm_90a"
            raise TileBasicError("a thread kernel cannot be exported for a CPU", kernel.span, hint)
        refuse_prints(kernel)
        return executable_for(optimise(kernel), lambda form: _Exported(form, self))

    def open_session(self, code: ObjectCode, device_id: Vector) -> Vector:
        # LLVM can assemble CPUID only on an x86.
        if (
            needed := self.target.is_x86
            and host_target().is_x86
            and _X86[self.target.vector_bytes][1]
        ):
            with code.when(Pointer.at(code.address("cpu_suits")).observe().equals(0), rarely=True):
                lacks = (_cpuid(code, 0, 0) < 7) | (_cpuid(code, 7, 1) & needed).differs(needed)
                message = f"this code needs a processor with {self.target.vectors}"
                code.fail_if(lacks, SYSTEM_ERROR, message)
                Pointer.at(code.address("cpu_suits")).update("xchg", 1)
        return code.zero

    def run(
        self, code: ObjectCode, session: Vector, stream: Vector, play: Callable[[], Vector]
    ) -> Vector:
        return play()

    def allocate(self, code: ObjectCode, size: Vector, zeroed: bool, stream: Vector) -> Vector:
        address = code.invoke("aligned_alloc", 256, (size + 256) & -256)
        if zeroed:
            with code.when(address.differs(0)):
                code.invoke("memset", address, 0, size)
        return address

    def free(self, code: ObjectCode, address: Vector, stream: Vector) -> None:
        code.invoke("free", address)

    def write_support(self, code: ObjectCode) -> list[tuple[str, CpuTarget, str]]:
        pool = pool_module(self.host)
        # All the exports of a program share one team, if their pools are the same code.
        shared = f"tilebasic_team_{hashlib.sha256(pool.encode()).hexdigest()[:16]}"
        code.variable(shared, 2, "weak")
        code.variable("cpu_suits")
        for name in ("poll", "serve"):
            code.declare_function(name)
        _write_locks(code)
        _write_new_team(code)
        _write_new_shared_team(code)
        _write_launch_on_team(code, shared)
        modules = [(pool, self.host, "")]
        for exported, number in self.kernels.items():
            kernel = exported.kernel
            text, scratch_bytes = emit_kernel(kernel, self.target)
            modules.append((text, self.target, prefix := f"kernel{number}."))
            functions = [prefix + name for name in ("count", "run")]
            for name in functions:
                code.declare_function(name)
            length = report_words(reports.check_sites(kernel))
            with code.function(f"launch{number}", 1) as (arguments,):
                report = code.cells(2 + length)
                report.store(length)
                given = *map(code.address, functions), arguments, report.address
                outcome = code.invoke("launch_on_team", max(scratch_bytes, 8 * length), *given)
                code.fail_if(outcome < 0, SYSTEM_ERROR, "out of memory")
                with code.when(outcome.differs(0), rarely=True):
                    code.report_check(kernel, report.load(), (report + 1).load(), report + 2)
        return modules


def _cpuid(code: ObjectCode, leaf: int, register: int) -> Vector:
    kind, registers = "{i32, i32, i32, i32}", "={ax},={bx},={cx},={dx},{ax},{cx}"
    every = code.assign(f'call {kind} asm "cpuid", "{registers}"(i32 {leaf}, i32 0)')
    word = Vector(code, I32, 1, code.assign(f"extractvalue {kind} {every}, {register}"))
    return word.resize(I64) & 0xFFFF_FFFF


def _write_locks(code: ObjectCode) -> None:
    """The pool's locks are CPython's. Its naps are only to look for signals, so these never end."""
    lock = Vector(code, I64, 1, "%lock")
    with code.define("i32", "PyThread_acquire_lock_timed", [lock, "i64 %limit", "i32 %flag"]):
        with code.repeat() as acquired:
            code.jump_if(code.call_c("sem_wait", lock).equals(0), acquired)
        code.write("ret i32 1")
    with code.define("void", "PyThread_release_lock", [lock]):
        code.call_c("sem_post", lock)
        code.write("ret void")
    with code.define("i32", "PyErr_CheckSignals", []):
        code.write("ret i32 0")


def _write_new_team(code: ObjectCode) -> None:
    """`new_team(size, spins)` is one allocation: the team, its members, and their locks."""
    with code.function("new_team", 2) as (size, spins):
        length = (size * (_MEMBER + _SEMAPHORE_BYTES) + ctypes.sizeof(Team) + 255) & -256
        address = code.invoke("aligned_alloc", 256, length)
        with code.when(address.equals(0)):
            code.give(0)
        code.invoke("memset", address, 0, length)
        team, members = Struct(Team, address), address + ctypes.sizeof(Team)
        team.size.store(size)
        team.spins.store(spins)
        team.members.store(members)
        for place in code.count(0, size):
            member = Struct(Member, members + place * _MEMBER)
            member.team.store(address)
            member.poll.store(code.address("poll"))
            member.lock.store(members + size * _MEMBER + place * _SEMAPHORE_BYTES)
            code.call_c("sem_init", member.lock.load(), 0, 0)
            with code.when(place > 0):  # a thread that the system refuses just never joins
                thread = code.cells().address
                code.call_c("pthread_create", thread, 0, code.address("serve"), member.address)
        code.give(address)


def _write_new_shared_team(code: ObjectCode) -> None:
    with code.function("new_shared_team", 0):
        mask, cores = code.cells(MAX_THREADS // 64), Variable(code.zero)
        code.call_c("sched_getaffinity", 0, MAX_THREADS // 8, mask.address)
        for at in code.count(0, MAX_THREADS // 64):
            cores.value += (mask + at).load().intrinsic("ctpop")
        size, setting = Variable(cores.value), code.invoke("getenv", code.text("TILEBASIC_THREADS"))
        with code.when(setting.differs(0)):
            chosen = code.invoke("strtol", setting, 0, 10)
            size.value = ((chosen > 0) & (chosen <= MAX_THREADS)).choose(chosen, size.value)
        spins = (size.value <= cores.value).choose(code.constant(SPINS), 0)
        code.give(code.invoke("new_team", size.value.at_least(1), spins))


def _write_launch_on_team(code: ObjectCode, shared: str) -> None:
    """As the pool's `launch`, or -1 with no memory. While the team is taken, a call works alone."""
    with code.function("launch_on_team", 5) as (scratch_bytes, *rest):
        cell = Pointer.at(code.address(shared))
        with code.when(cell.observe().equals(0), rarely=True):  # noqa: SIM117
            with code.when((cell + 1).update("xchg", 1).equals(0)):
                cell.update("xchg", code.invoke("new_shared_team"))
        usual, chosen = cell.observe(), Variable(code.zero)
        with code.when(usual.differs(0)):
            chosen.value = code.invoke("take", usual).differs(0).choose(usual, 0)
        is_own = chosen.value.equals(0)
        with code.when(is_own):
            chosen.value = code.invoke("new_team", 1, 0)
            with code.when(chosen.value.equals(0)):
                code.give(-1)
        team, outcome = Struct(Team, chosen.value), Variable(code.constant(-1))
        first = Struct(Member, team.members.load())
        with code.when(team.scratch_bytes.load() < scratch_bytes, rarely=True):
            each = (scratch_bytes + _PAGE - 1) & -_PAGE
            code.invoke("free", first.scratch.load())
            start = code.invoke("aligned_alloc", _PAGE, each * team.size.load())
            for place in code.count(0, team.size.load()):
                Struct(Member, first.address + place * _MEMBER).scratch.store(start + place * each)
            team.scratch_bytes.store(start.equals(0).choose(code.zero, each))
        with code.when(team.scratch_bytes.load() >= scratch_bytes):
            outcome.value = code.invoke("launch", team.address, *rest)
        team.taken.update("xchg", 0)
        with code.when(is_own):
            code.invoke("free", first.scratch.load())
            code.invoke("free", team.address)
        code.give(outcome.value)
