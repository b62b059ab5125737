"""The emulator behind the interface of a real GPU's driver."""

import ctypes
import random
import re
import threading
import weakref

import numpy as np

from tests.emulator.code import Code
from tests.emulator.copies import encode_tensor_map
from tests.emulator.faults import require
from tests.emulator.machine import Launch
from tests.emulator.memory import SHARED_START, GlobalMemory
from tests.emulator.operands import literal
from tests.emulator.parse import Symbol, aligned, parse
from tilebasic.devices.cuda.driver import ENCODE, IS_CAPTURING, LAUNCH, Driver, LoadedProgram
from tilebasic.devices.cuda.target import TARGETS
from tilebasic.errors import TileBasicError


def emulated_gpu(arch="sm_90a", **options):
    """A `GpuDevice` that needs no GPU. The options are those of `EmulatedDriver`."""
    from tilebasic.devices.gpu.device import GpuDevice

    return GpuDevice(EmulatedDriver(arch, **options), TARGETS[arch])


# The functions that a launch calls directly, with the types and the numbers of cuda.h.

_UINT, _ADDRESS = ctypes.c_uint, ctypes.c_void_p
_UINTS, _WORDS = ctypes.POINTER(_UINT), ctypes.POINTER(ctypes.c_uint64)
_ENTRY_POINTS, _raised, _modules = {}, {}, weakref.WeakValueDictionary()
capturing = set()  # the streams that record a graph


class _Attribute(ctypes.Structure):
    _fields_ = (("id", _UINT), ("pad", _UINT), ("value", _UINT * 16))


class _Configuration(ctypes.Structure):
    _fields_ = (
        *(("grid", _UINT * 3), ("block", _UINT * 3), ("shared_bytes", _UINT)),
        *(("stream", _ADDRESS), ("attributes", ctypes.POINTER(_Attribute)), ("count", _UINT)),
    )


def _entry_point(name, *types):
    def register(function):
        def call(*arguments):
            try:
                function(*arguments)
            except BaseException as trouble:  # it cannot pass through C, so `retry` raises it
                _raised[threading.get_ident()] = trouble
                return 999
            return 0

        _ENTRY_POINTS[name] = ctypes.CFUNCTYPE(ctypes.c_int, *types)(call)

    return register


@_entry_point(LAUNCH, ctypes.POINTER(_Configuration), _ADDRESS, _ADDRESS, _ADDRESS)
def _launch(configuration, function, parameters, extra):
    module, given = _modules[function], configuration.contents
    program, (blocks, *rest) = module.program, given.grid
    attributes = {it.id: it.value[:3] for it in given.attributes[: given.count]}
    cluster, *more = attributes.pop(4, [1, 1, 1])
    require(attributes == ({6: [1, 0, 0]} if program.starts_early else {}), f"{attributes}")
    require((rest, more, extra) == ([1, 1], [1, 1], None), "a grid of several axes")
    require(
        [*given.block, given.shared_bytes] == [program.threads, 1, 1, program.shared_bytes],
        "a block",
    )
    module.start(blocks, cluster, parameters, given.stream or 0)


@_entry_point(
    ENCODE, _ADDRESS, _UINT, _UINT, _ADDRESS, _WORDS, _WORDS, _UINTS, _UINTS, *[_UINT] * 4
)
def _encode(target, dtype, rank, pointer, extents, strides, box, steps, *options):
    interleave, swizzle, promotion, fill = options
    require(target % 64 == 0, "a tensor map must be aligned to 64 bytes")
    require((steps[0], interleave, fill) == (1, 0, 0) and promotion < 4, "options")
    floats = {6: "FLOAT16", 7: "FLOAT32", 9: "BFLOAT16", 11: "TFLOAT32"}
    width = {0: 1, 1: 2, 2: 4, 4: 8, 6: 2, 7: 4, 9: 2, 11: 4}[dtype]
    swizzle = (0, 32, 64, 128)[swizzle]
    layout = width, extents[:rank], strides[: rank - 1], box[:rank], swizzle
    encoded = encode_tensor_map(pointer or 0, layout, floats.get(dtype, ""), steps[:rank])
    ctypes.memmove(target, encoded, 128)


@_entry_point(IS_CAPTURING, _ADDRESS, _UINTS)
def _is_capturing(stream, status):
    status[0] = stream in capturing


class EmulatedModule(LoadedProgram):
    def __init__(self, driver, program):
        self.driver, self.program = driver, program
        self.tables, self.static_bytes, self.function = [], 0, id(self)
        _modules[self.function] = self
        self.code = Code(parse(program.ptx, self._place))
        directives, target = self.code.directives, driver.target
        arch = re.search(r"\.target\s+(\w+)", program.ptx)[1]
        require(arch == target.arch, f"PTX for {arch} on an {target.arch} GPU")
        threads, shared = program.threads, self.static_bytes + program.shared_bytes
        fits = threads <= directives.get("maxntid", 1024) and threads % 32 == 0
        require(fits and threads == directives.get("reqntid", threads), f"{threads} threads")
        require(shared <= target.shared_bytes, f"{shared} bytes of shared memory on {arch}")

    def _place(self, variable):
        if variable.space == "shared":
            start = aligned(self.static_bytes, variable.alignment)
            self.static_bytes = start + variable.size
            return Symbol("shared", SHARED_START + start)
        address = self.driver.allocate(variable.size, 0)
        self.tables.append(address)
        values = [literal(text) % (1 << 8 * variable.element_bytes) for text in variable.initial]
        data = np.array(values, f"u{variable.element_bytes}").tobytes().ljust(variable.size, b"\0")
        ctypes.memmove(address, data, variable.size)
        return Symbol("global", address)

    def resident_blocks(self, cluster):
        return self.driver.sm_count // cluster * cluster

    def start(self, blocks, cluster, parameters, stream):
        require(0 < blocks < 1 << 31 and blocks % cluster == 0, f"{blocks} blocks in {cluster}s")
        require(cluster == 1 or self.driver.target.has_clusters, "this GPU has no clusters")
        require(self.code, "the module was unloaded")
        required = self.code.directives.get("reqnctapercluster", cluster)
        require(cluster == required, f"the kernel needs clusters of {required}")
        with self.driver.lock:
            launch = Launch(self, blocks, cluster, self._gather(parameters))
            launch.run()
            self.driver.executed += launch.executed

    def _gather(self, table):
        data = b""
        addresses = (ctypes.c_void_p * len(self.code.parameters)).from_address(table)
        for address, parameter in zip(addresses, self.code.parameters, strict=True):
            data = data.ljust(aligned(len(data), parameter.alignment), b"\0")
            data += ctypes.string_at(address, parameter.size)
        return np.frombuffer(data, np.uint8)

    def unload(self):
        self.code = None
        for address in self.tables:
            self.driver.memory.free(address)


class EmulatedDriver(Driver):
    """Runs each launch at once. `budget` is how many warp instructions one launch may run."""

    ordinal = 0

    def __init__(self, arch="sm_90a", sm_count=4, seed=0, budget=20_000_000, capacity=4 << 30):
        super().__init__()
        self.name, self.target = f"emulated {arch}", TARGETS[arch]
        self.sm_count, self.budget, self.capacity = sm_count, budget, capacity
        self.memory, self.random = GlobalMemory(), random.Random(seed)
        self.lock = threading.RLock()
        self.executed = 0
        self._freed = []

    def load(self, program):
        return EmulatedModule(self, program)

    def address_of(self, function):
        return ctypes.cast(_ENTRY_POINTS[function], ctypes.c_void_p).value

    def retry(self, function, arguments):
        raise _raised.pop(threading.get_ident())

    def allocate(self, size, stream):
        if size > self.capacity:
            raise TileBasicError(f"the GPU has no room for {size:,} more bytes")
        with self.lock:
            while self._freed:
                self.memory.free(self._freed.pop())
            return self.memory.allocate(size)

    def free(self, pointer, size, stream):
        # The collector may call this in the middle of a search among the allocations, so the
        # allocation only shrinks to nothing here. Its bytes keep its address from being reused.
        self.memory.allocations[pointer] = self.memory.allocations[pointer][0], 0
        self._freed.append(pointer)

    def allocate_pinned(self, size):
        address = self.allocate(size, 0)
        self.zero(address, size, 0)
        return address

    def zero(self, pointer, size, stream):
        self.memory.span(pointer, size)[:] = 0

    def upload(self, pointer, host_address, size, stream):
        ctypes.memmove(self.memory.span(pointer, size).ctypes.data, host_address, size)

    def download(self, host_address, pointer, size, stream):
        ctypes.memmove(host_address, self.memory.span(pointer, size).ctypes.data, size)

    def set_flag(self, pointer):
        self.memory.span(pointer, 4).view(np.uint32)[0] = 1

    def wait(self, stream):
        with self.lock:
            pass

    def is_capturing(self, stream):
        return stream in capturing
