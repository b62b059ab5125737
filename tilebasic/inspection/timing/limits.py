"""The most that a device can do: a GPU's from its clocks, and a CPU's by measuring."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np

from tilebasic.devices.base import Device
from tilebasic.devices.cuda.device import CudaDevice
from tilebasic.inspection.timing.work import Work
from tilebasic.semantics.dtypes import F32, F64

# Operations in a cycle of one SM, at two for each multiply-add. The tensor cores' are for
# dense F16, on the A100 and the H100. In other generations they differ from card to card, or are
# not published, so no share is given.
_TENSOR_PER_CYCLE = {"sm_80": 2048, "sm_90": 4096}
_F32_PER_CYCLE_ON_SM_80, _F32_PER_CYCLE = 128, 256
_F64_PER_CYCLE = {"sm_80": 64, "sm_90": 128}
_COPIED_BYTES = 64 << 20
_MATRIX_SIDE = 768


class Limit(NamedTuple):
    rate: float  # for each second
    name: str


def memory_limit(device: Device) -> Limit | None:
    if not isinstance(device, CudaDevice):
        return Limit(_copy_rate(device.processors), "the limit for a large copy")
    clocks = device.driver.clocks()
    if clocks is None or not clocks.bytes_per_second:
        return None
    return Limit(clocks.bytes_per_second, "the memory's limit")


def arithmetic_limit(device: Device, work: Work) -> Limit | None:
    product = work.product
    dtype = product.a.dtype if product else F64 if work.is_f64 else F32
    if not isinstance(device, CudaDevice):
        wide = F64 if dtype is F64 else F32
        return Limit(_matmul_rate(wide.numpy_name), f"the limit for NumPy's {wide} product")
    clocks = device.driver.clocks()
    if clocks is None:
        return None
    arch = device.target.arch.removesuffix("a")
    cycles = clocks.cycles_per_second * device.processors
    if dtype.size == 8:
        is_known = dtype is F64 and arch in _F64_PER_CYCLE
        return (
            Limit(cycles * _F64_PER_CYCLE[arch], "the limit for F64 without tensor cores")
            if is_known
            else None
        )
    if not (product and (product.tf32 or dtype.size < 4)):
        plain = _F32_PER_CYCLE_ON_SM_80 if arch == "sm_80" else _F32_PER_CYCLE
        return Limit(cycles * plain, "the limit without tensor cores")
    if arch not in _TENSOR_PER_CYCLE:
        return None
    # Without F8 of their own, the tensor cores take it as F16.
    size = 2 if dtype.is_float and dtype.size == 1 and not device.target.has_f8 else dtype.size
    return Limit(cycles * _TENSOR_PER_CYCLE[arch] * 2 / size, "the tensor cores' limit")


def _quickest(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(4))


@cache
def _copy_rate(threads: int) -> float:
    sources, targets = np.ones((2, threads, _COPIED_BYTES // threads), np.uint8)
    if threads == 1:  # a browser can start none
        return 2 * sources.size / _quickest(lambda: np.copyto(targets, sources))
    with ThreadPoolExecutor(threads) as pool:
        return 2 * sources.size / _quickest(lambda: list(pool.map(np.copyto, targets, sources)))


@cache
def _matmul_rate(dtype: str) -> float:
    matrix = np.ones((_MATRIX_SIDE, _MATRIX_SIDE), dtype)
    return 2 * _MATRIX_SIDE**3 / _quickest(lambda: matrix @ matrix)
