"""Exports for a GPU. The first call opens the driver, and a kernel's first launch loads it.

A *session* holds what an export has in one CUDA context: a `_Session`, and then a `_Kernel` for
each kernel.
"""

import ctypes
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

from tilebasic.devices import reports
from tilebasic.devices.base import ArrayRef, Device
from tilebasic.devices.cpu.memory import Pointer, Struct
from tilebasic.devices.cpu.target import CpuTarget
from tilebasic.devices.cuda import LIBRARY
from tilebasic.devices.cuda.device import CudaDevice
from tilebasic.devices.cuda.driver import ENCODE, IS_CAPTURING, LAUNCH
from tilebasic.devices.cuda.launch import (
    LOW_HALF,
    GpuLaunch,
    Loaded,
    cluster_attribute,
    launch_sizes,
)
from tilebasic.devices.cuda.program import ENTRY, Program, Status
from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu.device import GpuDevice
from tilebasic.devices.llvm.vectors import Variable, Vector
from tilebasic.devices.tape import Tape
from tilebasic.devices.tileir.device import TileIrDevice
from tilebasic.export.code import Links, ObjectCode, Platform, refuse_prints
from tilebasic.export.interface import BAD_ARGUMENT, SYSTEM_ERROR
from tilebasic.ir.core import Kernel
from tilebasic.ir.evaluate import evaluate_grid
from tilebasic.ir.passes import optimise
from tilebasic.ir.symbols import Integer, compute
from tilebasic.runtime.dlpack import CUDA, CUDA_HOST, CUDA_MANAGED
from tilebasic.semantics.dtypes import I32, I64

# From cuda.h
_MULTIPROCESSOR_COUNT, _MAX_DYNAMIC_SHARED_SIZE_BYTES, _PORTABLE_AND_MAPPED = 16, 8, 3
_RTLD_NOW, _MUTEX_WORDS, _ZEROS_BYTES = 2, 8, 128
_STATUS_BYTES = ctypes.sizeof(Status)
_FUNCTIONS = (
    *(LAUNCH, ENCODE, IS_CAPTURING, "cuInit", "cuGetErrorString", "cuStreamSynchronize"),
    *("cuDeviceGet", "cuDeviceGetAttribute", "cuDevicePrimaryCtxRetain"),
    *("cuCtxGetCurrent", "cuCtxSetCurrent", "cuCtxGetId", "cuCtxGetDevice"),
    *("cuModuleLoadData", "cuModuleGetFunction", "cuFuncSetAttribute"),
    *("cuOccupancyMaxActiveBlocksPerMultiprocessor", "cuOccupancyMaxActiveClusters"),
    *("cuMemAlloc_v2", "cuMemHostAlloc", "cuMemAllocAsync", "cuMemFreeAsync", "cuMemsetD8Async"),
    *("cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2"),
)


class _Session(ctypes.Structure):
    """`status` is followed on the GPU by the zeros of tensor maps. `failed` is a `Signals`."""

    _fields_ = [(name, ctypes.c_int64) for name in ("next", "id", "device", "status", "failed")]


class _Kernel(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("function", "resident", "resident_in_pairs")]


def _kernel_at(number: int) -> int:
    return ctypes.sizeof(_Session) + number * ctypes.sizeof(_Kernel)


class _Exported(GpuLaunch):
    def __init__(self, kernel: Kernel, program: Program, platform: "CudaPlatform") -> None:
        self.kernel, self.program, self._platform = kernel, program, platform

    def launch(self, *_: Any, **__: Any) -> NoReturn:
        raise AssertionError("an export is only recorded")

    def record(self, tape: Tape, arrays: Sequence[ArrayRef], scalars: Sequence[Any]) -> None:
        if 0 in (grid := evaluate_grid(self.kernel, scalars)):
            return
        platform, session = self._platform, tape.load(tape.address(-1))
        number = platform.kernels.setdefault(self, len(platform.kernels))
        own = session + _kernel_at(number)
        tape.abandon(tape.call(platform.links[f"load{number}"], session))
        resident = [
            tape.load(own + at.offset) for at in (_Kernel.resident, _Kernel.resident_in_pairs)
        ]
        status = tape.load(session + _Session.status.offset)
        zeros = (status + _STATUS_BYTES + _ZEROS_BYTES - 1) & -_ZEROS_BYTES

        def zeros_for(spec: object) -> Integer:
            place: int = platform.zeros.setdefault((self, spec), len(platform.zeros))
            return compute("add", zeros, _ZEROS_BYTES * place)  # type: ignore[no-any-return]

        launch = (
            len(tape.steps) << 16 | number
        )  # it differs from those of the call's other launches
        function = tape.load(own + _Kernel.function.offset)
        loaded = Loaded(function, lambda size: resident[size - 1], status, launch, zeros, zeros_for)
        self.record_launch(tape, loaded, grid, [array.pointer for array in arrays], scalars)

    def call_driver(self, tape: Tape, function: str, *arguments: Integer) -> None:
        links = self._platform.links
        result = tape.call(tape.load(links[f"driver.{function}"]), *arguments) & LOW_HALF
        tape.abandon(tape.call(links["driver_failed"], result, when=result))


class CudaPlatform(CudaDevice, Platform):
    """Comes before a device that compiles, and takes its programs in place of a GPU."""

    device_types, uses_llvm = (CUDA, CUDA_MANAGED, CUDA_HOST), False

    def __init__(self, target: Target, arch: str, sms: int, about: str, host: CpuTarget) -> None:
        self.target, self.processors, self.description, self.host = target, sms, about, host
        self.driver = SimpleNamespace(arch=arch)  # type: ignore[assignment]
        self.links, self.runs_on = Links(), f"an NVIDIA GPU of {target.arch}"
        self.kernels: dict[_Exported, int] = {}
        self.zeros: dict[object, int] = {}

    def load(self, kernel: Kernel, program: Program) -> Any:
        refuse_prints(kernel)
        self.require_room(kernel, program)
        return _Exported(kernel, program, self)

    def synchronize(self) -> None:
        """Nothing runs on it."""

    raise_unclaimed = synchronize

    def open_session(self, code: ObjectCode, device_id: Vector) -> Vector:
        found = code.cells()
        code.pass_on(code.invoke("find_session", device_id, found.address))
        return found.load()

    def run(
        self, code: ObjectCode, session: Vector, stream: Vector, play: Callable[[], Vector]
    ) -> Vector:
        """A call that can fail waits for its kernels. Such calls take turns with the `Status`."""
        if not any(_may_fail(exported.kernel) for exported in self.kernels):
            return play()
        code.call_c("pthread_mutex_lock", code.address("status_lock"))
        status = Variable(play())
        with code.when(status.value.equals(0)):
            status.value = code.invoke("wait_for_errors", session, stream)
        code.call_c("pthread_mutex_unlock", code.address("status_lock"))
        return status.value

    def allocate(self, code: ObjectCode, size: Vector, zeroed: bool, stream: Vector) -> Vector:
        address = code.cells()
        result = _try(code, "cuMemAllocAsync", address.address, size.at_least(1), stream)
        with code.when(result.equals(0) & zeroed):
            _try(code, "cuMemsetD8Async", address.load(), 0, size, stream)
        return result.equals(0).choose(address.load(), 0)

    def free(self, code: ObjectCode, address: Vector, stream: Vector) -> None:
        _try(code, "cuMemFreeAsync", address, stream)

    def write_support(self, code: ObjectCode) -> list[tuple[str, CpuTarget, str]]:
        for name in (*(f"driver.{name}" for name in _FUNCTIONS), "has_driver", "sessions"):
            code.variable(name)
        for name in ("loading_lock", "status_lock"):
            code.variable(name, _MUTEX_WORDS)
        with code.function("driver_failed", 1) as (result,):
            text = code.cells()
            _try(code, "cuGetErrorString", result, text.address)
            cause = text.load().equals(0).choose(code.text("an unknown error"), text.load())
            message = f"the GPU's driver reports: %s (this code is for {self.target.arch})"
            code.fail(SYSTEM_ERROR, message, cause)
        self._write_sessions(code)
        self._write_wait(code)
        for exported, number in self.kernels.items():
            _write_load(code, exported.program, number)
        return []

    def _write_sessions(self, code: ObjectCode) -> None:
        has_driver = Pointer(code, "@has_driver", I64)
        with code.function("open_driver", 0):
            library = code.invoke("dlopen", code.text(LIBRARY), _RTLD_NOW)
            code.fail_if(library.equals(0), SYSTEM_ERROR, f"there is no NVIDIA driver ({LIBRARY})")
            for name in _FUNCTIONS:
                function = code.invoke("dlsym", library, code.text(name))
                message = f"the NVIDIA driver is too old: it has no {name}"
                code.fail_if(function.equals(0), SYSTEM_ERROR, message)
                Pointer.at(code.address(f"driver.{name}")).store(function)
            _call(code, "cuInit", 0)
            has_driver.update("xchg", 1)

        with code.function("new_session", 2) as (own_id, found):
            device, status, failed = (code.cells() for _ in range(3))
            size = _STATUS_BYTES + _ZEROS_BYTES * (len(self.zeros) + 2)
            _call(code, "cuCtxGetDevice", device.address)
            _call(code, "cuMemAlloc_v2", status.address, size)
            _call(code, "cuMemsetD8Async", status.load(), 0, size, 0)
            _call(code, "cuMemHostAlloc", failed.address, 8, _PORTABLE_AND_MAPPED)
            session = Struct(_Session, code.invoke("calloc", 1, _kernel_at(len(self.kernels))))
            code.fail_if(session.address.equals(0), SYSTEM_ERROR, "out of memory")
            session.id.store(own_id)
            for field, cell in ((session.device, device), (session.status, status)):
                field.store(cell.load())
            session.failed.store(failed.load())
            _reset(code, session)
            sessions = Pointer.at(code.address("sessions"))
            session.next.store(sessions.observe())
            sessions.update("xchg", session.address)
            Pointer.at(found).store(session.address)

        with code.function("find_session", 2) as (device_id, found):
            with code.when(has_driver.observe().equals(0), rarely=True):
                code.pass_on(_locked(code, "open_driver"))
            context, context_id = code.cells(), code.cells()
            _call(code, "cuCtxGetCurrent", context.address)
            with code.when(context.load().equals(0), rarely=True):  # as CUDA's runtime would
                device = code.cells()
                _call(code, "cuDeviceGet", device.address, device_id.at_least(0))
                _call(code, "cuDevicePrimaryCtxRetain", context.address, device.load())
                _call(code, "cuCtxSetCurrent", context.load())
            _call(code, "cuCtxGetId", context.load(), context_id.address)
            at = Pointer.at(found)
            at.store(Pointer.at(code.address("sessions")).observe())
            with code.repeat() as done:
                with code.when(at.load().equals(0), rarely=True):
                    code.pass_on(_locked(code, "new_session", context_id.load(), found))
                code.jump_if(Struct(_Session, at.load()).id.load().equals(context_id.load()), done)
                at.store(Struct(_Session, at.load()).next.load())
            current = Struct(_Session, at.load()).device.load()
            message = "the arrays are on GPU %lld, but GPU %lld is this thread's current one"
            is_elsewhere = (device_id >= 0) & device_id.differs(current)
            code.fail_if(is_elsewhere, BAD_ARGUMENT, message, device_id, current)

    def _write_wait(self, code: ObjectCode) -> None:
        """A stream that records a graph cannot be waited for. A later call reports its errors."""
        with code.function("wait_for_errors", 2) as (address, stream):
            session, capturing = Struct(_Session, address), code.cells()
            _call(code, IS_CAPTURING, stream, capturing.address)
            with code.when(capturing.load().differs(0)):
                code.give(0)
            _call(code, "cuStreamSynchronize", stream)
            with code.when(Pointer.at(session.failed.load(), I32).observe().resize(I64).equals(0)):
                code.give(0)
            status = Struct(Status, code.cells(_STATUS_BYTES // 8).address)
            _call(code, "cuMemcpyDtoH_v2", status.address, session.status.load(), _STATUS_BYTES)
            _reset(code, session)
            for exported, number in self.kernels.items():
                with code.when((status.launch.load() & 0xFFFF).equals(number)):
                    block, site = status.block.load(), status.site.load()
                    code.report_check(exported.kernel, block, site, status.values)


class _ForGpu(CudaPlatform, GpuDevice):
    pass


class _ForTileIr(CudaPlatform, TileIrDevice):
    pass


def cuda_platform(device: Device, target: Target | None, sms: int, host: CpuTarget) -> CudaPlatform:
    """For `target`, or else for the device, whose winners of TUNE it then takes."""
    kind = _ForTileIr if device.name == "tileir" else _ForGpu
    if target:
        return kind(target, target.arch.removesuffix("a"), sms, target.arch, host)
    assert isinstance(device, CudaDevice)
    return kind(device.target, device.driver.arch, device.processors, device.description, host)


def _may_fail(kernel: Kernel) -> bool:
    """A thread kernel's compiler adds checks of its own."""
    return bool(kernel.threads or reports.check_sites(optimise(kernel)))


def _try(code: ObjectCode, function: str, *arguments: Vector | int) -> Vector:
    return code.call_c(Pointer.at(code.address(f"driver.{function}")).load(), *arguments)


def _call(code: ObjectCode, function: str, *arguments: Vector | int) -> None:
    result = _try(code, function, *arguments)
    with code.when(result.differs(0), rarely=True):
        code.give(code.invoke("driver_failed", result))


def _locked(code: ObjectCode, function: str, *arguments: Vector) -> Vector:
    code.call_c("pthread_mutex_lock", code.address("loading_lock"))
    status = code.invoke(function, *arguments)
    code.call_c("pthread_mutex_unlock", code.address("loading_lock"))
    return status


def _reset(code: ObjectCode, session: Struct) -> None:
    fresh = Struct(Status, code.cells(_STATUS_BYTES // 8).address)
    fresh.signals.store(session.failed.load())
    Pointer.at(session.failed.load()).store(0)
    _call(code, "cuMemcpyHtoD_v2", session.status.load(), fresh.address, _STATUS_BYTES)
    _call(code, "cuStreamSynchronize", 0)


def _write_load(code: ObjectCode, program: Program, number: int) -> None:
    threads, shared = program.threads, program.shared_bytes
    with code.function(f"load_once{number}", 1) as (session,):
        own = Struct(_Kernel, session + _kernel_at(number))
        with code.when(own.function.observe().differs(0)):
            code.give(0)
        module, function, each, sms, pairs = (code.cells() for _ in range(5))
        _call(code, "cuModuleLoadData", module.address, code.text(program.cubin or program.ptx))
        _call(code, "cuModuleGetFunction", function.address, module.load(), code.text(ENTRY))
        if not program.cubin:
            _call(
                code, "cuFuncSetAttribute", function.load(), _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared
            )
            occupancy = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
            _call(code, occupancy, each.address, function.load(), threads, shared)
            device = Struct(_Session, session).device.load()
            _call(code, "cuDeviceGetAttribute", sms.address, _MULTIPROCESSOR_COUNT, device)
            own.resident.store((each.load() * sms.load()).at_least(1))
        if program.cluster_axis is not None:
            attribute = code.words(list(map(int, cluster_attribute(2))))
            fields: list[Vector | int] = [*map(int, launch_sizes(program, 2)), 0, attribute, 1]
            configuration = code.cells(len(fields))
            for at, field in enumerate(fields):
                (configuration + at).store(field)
            occupancy = "cuOccupancyMaxActiveClusters"
            _call(code, occupancy, pairs.address, function.load(), configuration.address)
            own.resident_in_pairs.store(pairs.load() * 2)
        own.function.update("xchg", function.load())

    with code.function(f"load{number}", 1) as (session,):
        function = Struct(_Kernel, session + _kernel_at(number)).function
        with code.when(function.observe().equals(0), rarely=True):
            code.give(_locked(code, f"load_once{number}", session))
