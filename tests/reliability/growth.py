"""What a long session holds on to. At full size:

python -m tests.reliability.growth [DEVICE]
"""

import gc
import sys
from collections import Counter
from itertools import count
from typing import NamedTuple

import numpy as np
import psutil

import tilebasic as tb
from tilebasic.api import standard_library
from tilebasic.repl.session import Session
from tilebasic.runtime.devices import find_device

SOURCE = """
KERNEL Add(X(N), OUT Y(N), by)
  TILE X(256), Y(256)
  Y(BID) = X(BID) + by * {}
END KERNEL
"""


class Held(NamedTuple):
    objects: Counter
    host_bytes: int
    device_bytes: int


def held(device, whole_card):
    device.synchronize()
    gc.collect()
    objects = Counter(type(x).__name__ for x in gc.get_objects())
    return Held(objects, psutil.Process().memory_info().rss, _device_bytes(device, whole_card))


def _device_bytes(device, whole_card):
    """The whole card's count includes loaded code, but also every other process."""
    if not hasattr(getattr(device, "driver", None), "call"):
        return 0
    from cuda.bindings import driver

    if not whole_card:
        reserved = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
        return int(device.driver.call(driver.cuMemPoolGetAttribute, device.driver.pool, reserved))
    _, free, total = device.driver.attempt(driver.cuMemGetInfo)
    return total - free


def growth(step, device, warm_up, steps, whole_card=False):
    """What more is held after `steps`, once bounded caches have had `warm_up` steps to fill."""
    numbers, marks = count(), []
    for repeats in (warm_up, steps):
        for _ in range(repeats):
            step(next(numbers))
        marks.append(held(device, whole_card))
    return Held(*(after - before for before, after in zip(*marks, strict=True)))


def python_launches(device):
    add, x = tb.compile(SOURCE.format(1), device).Add, np.ones(1000, np.float32)
    return lambda number: add(x, number + 0.5)


def new_shapes(device):
    """Each step has a shape that no other has, through a kernel and through a FUNCTION."""
    library, memory = standard_library(device), np.ones(400 * 400, np.float32)

    def step(number):
        rows, columns = (1 + n for n in divmod(number * 7919 % 160_000, 400))
        x = memory[: rows * columns].reshape(rows, columns)
        library.Add(x, x), library.Transposed(x)

    return step


def prompt_launches(device):
    session = Session(device)
    session.submit(SOURCE.format(1) + "A = ONES(1000)")
    return lambda number: session.submit("FOR i = 1 TO 100 : A = Add(A, i) : NEXT")


def redefinitions(device):
    session = Session(device)

    def step(number):
        session.submit(SOURCE.format(number))
        session.submit(f"ASSERT SUM(Add(ZEROS(2), 1)) = {2 * number}")

    return step


if __name__ == "__main__":
    device = find_device(*sys.argv[1:])
    kinds = {
        python_launches: 100_000,
        new_shapes: 100_000,
        prompt_launches: 1000,
        redefinitions: 1000,
    }
    for kind, steps in kinds.items():
        objects, host, on_device = growth(kind(device), device, steps // 5, steps, whole_card=True)
        print(f"{kind.__name__}: {objects.total()} objects, {objects.most_common(4)};", end=" ")
        print(f"{host >> 10} KB on the host, {on_device >> 10} KB on the device", flush=True)
