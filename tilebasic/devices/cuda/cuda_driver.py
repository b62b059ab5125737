"""The `Driver` of a real GPU, on cuda.bindings. It works in the primary context, as torch does."""

import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from tilebasic.devices.cuda import FORKED, LIBRARY
from tilebasic.devices.cuda.driver import Clocks, Driver, LoadedProgram
from tilebasic.devices.cuda.program import ENTRY, Program
from tilebasic.errors import DoesNotFit, TileBasicError

_Result, _Device, _Function = cu.CUresult, cu.CUdevice_attribute, cu.CUfunction_attribute
_SPIN_SECONDS = 0.002  # a longer wait sleeps between looks
_SPARE_BYTES, _SPARES = 1 << 20, 64  # how large, and how many, the freed blocks kept at hand are
_LOG_BYTES = 4096
_FLUSHED_BYTES = 256 << 20  # more than any L2 cache


def _answer(reply: tuple[Any, ...]) -> Any:
    """What a driver call returned, unless it failed."""
    if reply[0] == _Result.CUDA_ERROR_OUT_OF_MEMORY:
        raise _OutOfMemory("the GPU is out of memory")
    if reply[0]:
        cause = cu.cuGetErrorString(reply[0])[1] or b"an unknown error"
        raise TileBasicError(f"the GPU's driver reports: {cause.decode()} ({reply[0].name})")
    return reply[1] if len(reply) > 1 else None


class _OutOfMemory(TileBasicError):
    pass


class _Streams(dict[int, Any]):
    """Stream objects by handle. The bindings would make a new one in each call."""

    def __missing__(self, handle: int) -> Any:
        stream = self[handle] = cu.CUstream(handle)
        return stream


class CudaDriver(Driver):
    def __init__(self, ordinal: int) -> None:
        super().__init__()
        self.ordinal, self._library = ordinal, ctypes.CDLL(LIBRARY)
        self._device = _answer(cu.cuDeviceGet(ordinal))
        self.name = _answer(cu.cuDeviceGetName(256, self._device)).partition(b"\0")[0].decode()
        self.sm_count = self._attribute(_Device.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        major = self._attribute(_Device.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        minor = self._attribute(_Device.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        self.arch = f"sm_{major}{minor}"
        self.shared_bytes = self._attribute(
            _Device.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        )
        self._reads_in_place = self._attribute(
            _Device.CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES
        )
        self._context = _answer(cu.cuDevicePrimaryCtxRetain(self._device))
        self._context_handle = int(self._context)
        self.is_forked = False
        self.streams = _Streams()
        self._side_stream = self.call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._one = self.allocate_pinned(4)
        ctypes.c_uint32.from_address(self._one).value = 1
        self.pool = self._new_pool()
        self._spares: dict[int, list[int]] = {}  # by size, for the default stream
        self._spare_count = 0
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _attribute(self, which: Any) -> int:
        return int(_answer(cu.cuDeviceGetAttribute(which, self._device)))

    def _after_fork(self) -> None:
        self.is_forked = True
        self._spares = {}

    def attempt(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The reply of a driver call made in our context. The thread's own context stays."""
        if self.is_forked:
            raise TileBasicError(FORKED)
        current = int(cu.cuCtxGetCurrent()[1])
        if current == self._context_handle:
            return function(*arguments)
        _answer(cu.cuCtxPushCurrent(self._context))
        try:
            return function(*arguments)
        finally:
            # To the CUDA runtime, and so to torch, a thread with no context is on GPU 0 already.
            if current or self.ordinal:
                cu.cuCtxPopCurrent()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return _answer(self.attempt(function, *arguments))
        except RuntimeError as missing:  # the bindings look for each function in its newest form
            message = f"the NVIDIA driver is older than cuda-bindings needs: {missing}"
            hint = "update the driver, or pip install 'cuda-bindings<13'"
            raise TileBasicError(message, hint=hint) from None

    def load(self, program: Program) -> LoadedProgram:
        return _CudaModule(self, program)

    def address_of(self, function: str) -> int:
        return ctypes.cast(self._library[function], ctypes.c_void_p).value or 0

    def retry(self, function: str, arguments: Sequence[int]) -> None:
        """Our context is nearly always current. In another, or in none, the driver refuses."""
        words = list(map(ctypes.c_int64, arguments))
        self.call(lambda: (_Result(self._library[function](*words)),))

    # ------------------------------------------------------------ memory

    def _new_pool(self) -> Any:
        """A pool of our own, since it is to keep what is freed. None where there are no pools."""
        if not self._attribute(_Device.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED):
            return None
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        pool = self.call(cu.cuMemPoolCreate, properties)
        kept = cu.cuuint64_t(self.call(cu.cuDeviceTotalMem, self._device) // 8)
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        self.call(cu.cuMemPoolSetAttribute, pool, threshold, kept)
        return pool

    def allocate(self, size: int, stream: int) -> int:
        if not stream:
            try:
                pointer = self._spares[size].pop()
            except LookupError:
                pass
            else:
                self._spare_count -= 1
                return pointer
        try:
            return self._allocate(size or 1, stream)
        except _OutOfMemory:
            free, total = self.attempt(cu.cuMemGetInfo)[1:]
            raise TileBasicError(
                f"the GPU has no room for {size:,} more bytes: {free:,} of its {total:,} are free",
                hint="use smaller arrays, or end other programs that use the GPU",
            ) from None

    def _allocate(self, size: int, stream: int) -> int:
        if self.pool is None:
            return int(self.call(cu.cuMemAlloc, size))
        request = cu.cuMemAllocFromPoolAsync, size, self.pool, self.streams[stream]
        with contextlib.suppress(_OutOfMemory):
            return int(self.call(*request))
        self._release_spares()
        self.wait(None)  # frees on other streams take effect
        self.call(cu.cuMemPoolTrimTo, self.pool, 0)
        return int(self.call(*request))

    def free(self, pointer: int, size: int, stream: int) -> None:
        if self.is_forked:
            return
        if stream or size > _SPARE_BYTES:
            self._free(pointer, stream)
            return
        if self._spare_count >= _SPARES:
            self._release_spares()
        self._spares.setdefault(size, []).append(pointer)
        self._spare_count += 1

    def _release_spares(self) -> None:
        spares, self._spares, self._spare_count = self._spares, {}, 0
        for pointers in spares.values():
            with contextlib.suppress(IndexError):  # another thread may take from the list too
                while True:
                    self._free(pointers.pop(), 0)

    def _free(self, pointer: int, stream: int) -> None:
        """The collector calls this, so a failure has nowhere to go."""
        if self.pool is None:
            self.attempt(cu.cuMemFree, pointer)
        else:
            self.attempt(cu.cuMemFreeAsync, pointer, self.streams[stream])

    def allocate_pinned(self, size: int) -> int:
        flags = cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP
        address = int(self.call(cu.cuMemHostAlloc, size, flags))
        ctypes.memset(address, 0, size)
        return address

    def zero(self, pointer: int, size: int, stream: int) -> None:
        self.call(cu.cuMemsetD8Async, pointer, 0, size, self.streams[stream])

    def upload(self, pointer: int, host_address: int, size: int, stream: int) -> None:
        self.call(cu.cuMemcpyHtoDAsync, pointer, host_address, size, self.streams[stream])
        # Memory that had to be staged has been read by now. The rest is read in the stream's time.
        kind = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        if self._reads_in_place or self.call(cu.cuPointerGetAttributes, 1, [kind], host_address)[0]:
            self.wait(stream)

    def download(self, host_address: int, pointer: int, size: int, stream: int) -> None:
        self.call(cu.cuMemcpyDtoHAsync, host_address, pointer, size, self.streams[stream])
        self.call(cu.cuStreamSynchronize, self.streams[stream])

    # ------------------------------------------------------------ streams

    def set_flag(self, pointer: int) -> None:
        # A copy needs no SM, where a memset might queue behind the stuck kernel.
        self.call(cu.cuMemcpyHtoDAsync, pointer, self._one, 4, self._side_stream)
        self.call(cu.cuStreamSynchronize, self._side_stream)

    def wait(self, stream: int | None) -> None:
        self._poll(self.streams[stream or 0])
        if stream is None and (len(self.streams) > 1 or self.has_other_streams):
            self._wait_for_context()

    def _poll(self, stream: Any) -> None:
        began = time.perf_counter()
        while (reply := self.attempt(cu.cuStreamQuery, stream))[0] == _Result.CUDA_ERROR_NOT_READY:
            if (waited := time.perf_counter() - began) > _SPIN_SECONDS:
                time.sleep(min(waited / 100, 0.01))
        _answer(reply)

    def _wait_for_context(self) -> None:
        """Other libraries' streams may be gone and cannot be polled, so a thread blocks for us."""
        replies: list[Any] = []
        done = threading.Event()

        def block() -> None:
            try:
                replies.append(self.attempt(cu.cuCtxSynchronize))
            finally:
                done.set()

        threading.Thread(target=block, daemon=True).start()
        done.wait()
        _answer(replies[0])

    def is_capturing(self, stream: int) -> bool:
        return bool(self.call(cu.cuStreamIsCapturing, self.streams[stream]))

    def time(self, launch: Callable[[], None], wait: Callable[[], None], stream: int) -> float:
        """By events. Clearing memory first empties the cache, and lets the host get ahead."""
        with contextlib.ExitStack() as cleanup:
            scratch = self.allocate(_FLUSHED_BYTES, stream)
            cleanup.callback(self.free, scratch, _FLUSHED_BYTES, stream)
            start, stop = events = [self.call(cu.cuEventCreate, 0) for _ in range(2)]
            for event in events:
                cleanup.callback(self.attempt, cu.cuEventDestroy, event)
            for _ in range(2):
                self.zero(scratch, _FLUSHED_BYTES, stream)
            self.call(cu.cuEventRecord, start, self.streams[stream])
            launch()
            self.call(cu.cuEventRecord, stop, self.streams[stream])
            wait()
            # The bindings would call its second version, which came with CUDA 12.8.
            elapsed = ctypes.c_float()
            self.retry("cuEventElapsedTime", [ctypes.addressof(elapsed), int(start), int(stop)])
            return elapsed.value / 1e3

    def clocks(self) -> Clocks:
        core = self._attribute(_Device.CU_DEVICE_ATTRIBUTE_CLOCK_RATE)  # in kHz
        memory = self._attribute(_Device.CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)
        bits = self._attribute(_Device.CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)
        return Clocks(core * 1e3, 2 * memory * 1e3 * bits / 8)  # both edges of the clock carry data


class _CudaModule(LoadedProgram):
    def __init__(self, driver: CudaDriver, program: Program) -> None:
        self._driver, self._threads, self._bytes = driver, program.threads, program.shared_bytes
        self._module = self._load(program.cubin or program.ptx.encode() + b"\0")
        self._function = driver.call(cu.cuModuleGetFunction, self._module, ENTRY.encode())
        self.function = int(self._function)
        self._resident: dict[int, int] = {}
        if program.cubin:
            return
        limit = _Function.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.call(cu.cuFuncSetAttribute, self._function, limit, self._bytes)
        if not self.resident_blocks(1):
            self.unload()
            raise DoesNotFit("the kernel's tiles need more registers than the GPU has")

    def _load(self, image: bytes) -> Any:
        log = bytearray(_LOG_BYTES)
        options = [
            cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        reply = self._driver.attempt(cu.cuModuleLoadDataEx, image, 2, options, [log, len(log)])
        if reply[0] and (text := log.partition(b"\0")[0].decode(errors="replace")):
            raise TileBasicError(f"the GPU's driver refuses this kernel's code: {text.strip()}")
        return _answer(reply)

    def _in_clusters(self, cluster: int) -> Any:
        attribute = cu.CUlaunchAttribute()
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = attribute.value.clusterDim
        size.x, size.y, size.z = cluster, 1, 1
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = cluster, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = self._threads, 1, 1
        config.sharedMemBytes, config.attrs, config.numAttrs = self._bytes, [attribute], 1
        return config

    def resident_blocks(self, cluster: int) -> int:
        if cluster not in self._resident:
            call = self._driver.call
            if cluster == 1:
                occupancy = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
                count = call(occupancy, self._function, self._threads, self._bytes)
                self._resident[cluster] = count * self._driver.sm_count
            else:
                config = self._in_clusters(cluster)
                count = call(cu.cuOccupancyMaxActiveClusters, self._function, config)
                self._resident[cluster] = count * cluster
        return self._resident[cluster]

    def unload(self) -> None:
        self._driver.call(cu.cuModuleUnload, self._module)
