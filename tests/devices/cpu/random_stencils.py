"""Writes a stencil from a seed, with arrays of awkward sizes and strides to try it on.

    python -m tests.devices.cpu.random_stencils 0 200

The numbers are small integers, so every order of summing gives the same answer.
"""

import random
import sys

import numpy as np

import tilebasic as tb
from tests.random_kernels.arrays import fenced
from tilebasic.devices.cpu.device import CpuDevice

TILES = [(64,), (100,), (4, 16), (3, 24), (2, 64), (16, 16), (2, 2, 16), (2, 3, 32)]
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 10, 15, 16, 17, 18, 31, 32, 33, 34, 40, 63, 64, 65, 70, 97, 130]
PADS = ["", "PAD 0", "PAD 3", 'PAD "wrap"', 'PAD "clamp"', 'PAD "reflect"']


def source_of(rng, tile):
    rank, pad = len(tile), rng.choice(PADS)
    sizes, at = "D, H, W"[9 - 3 * rank :], ", ".join(f"BID({axis})" for axis in range(rank))
    extents, reach = ", ".join(map(str, tile)), rng.choice([1, 1, 1, 2, 3, 4, 9])
    rows, columns = f"BID(0) * {tile[0]}", f"(BID({rank - 1}) * {tile[-1]} + ARANGE({tile[-1]}))"

    def read(*extra):
        steps = [rng.choice([0, 0, -1, 1, 2]) for _ in tile[1:]] + [rng.randint(-reach, reach)]
        for name in extra:
            steps[rng.randrange(rank)] = name
        return f"SHIFTED({rng.choice('XXP')}({at}), {', '.join(map(str, steps))})"

    def total():
        return " + ".join(f"{rng.randint(1, 3)} * {read()}" for _ in range(rng.randint(1, 5)))

    lines = [f"v = X({at}) + {total()}"]
    extras = [
        f"v += {read('n')}",
        f"v += Y({at})",
        f"v = WHERE({columns} > 0 AND {columns} < W - 2 AND {rows} < 9, v, P({at}))",
        f"v = WHERE({columns} = n OR {columns} >= 30, 1, v)",
        f"FOR s = -n TO n : v += (s + 5) * {read('s')} : NEXT",
        f"FOR s = -1 TO n : FOR t = 0 TO n : v = MAX(v, {read('s', 't')}) : NEXT : NEXT",
    ]
    lines += rng.sample(extras, rng.choice([0, 0, 1, 1, 2]))
    ends = [
        f"Z({at}) = v + {total()}",
        f"Z({at}) += v",
        f"ATOMIC_ADD(R[0], SUM(WHERE(INSIDE(Y({at})), v, 0)))",
        "ATOMIC_ADD(R[1], SUM(v))",
        f"ATOMIC_MAX(R[2], MAX(ABS(v - P({at}))))",
        "R[3 + BID] = MIN(v)",
    ]
    endings = [f"Y({at}) = v"] * (rng.random() < 0.9) + rng.sample(ends, rng.choice([0, 1, 1, 2]))
    rng.shuffle(endings)
    arrays = f"X({sizes}), P({sizes}), OUT Y({sizes}), OUT Z({sizes}), OUT R(Q)"
    tiles = f"TILE X({extents}) {pad}, P({extents}) {pad}, Y({extents}), Z({extents})"
    return "\n".join([f"KERNEL K({arrays}, n)", tiles, *lines, *endings, "END KERNEL"])


def laid_out(array, layout, side):
    """A copy that touches a page which ends the process if it is read."""
    shape = array.shape[::-1] if layout == "by columns" else array.shape
    room = (*shape[:-1], shape[-1] + 3 * (layout == "with gaps"))
    copy = fenced(int(np.prod(room)), array.dtype, side).reshape(room)[..., : shape[-1]]
    copy = {"by columns": copy.T, "reversed": copy[::-1]}.get(layout, copy)
    copy[...] = array
    return copy


def check(seed, device):
    rng = random.Random(seed)
    tile, dtype = rng.choice(TILES), rng.choice(["f4", "f8", "f8", "i4", "u1"])
    source = source_of(rng, tile)
    kernels = [tb.compile(source, device=each).K for each in (device, "reference")]
    usual = rng.choice(["by rows"] * 3 + ["by columns"])
    layouts = [rng.choice([usual] * 6 + ["with gaps", "reversed"]) for _ in range(4)]
    for trial in range(6):
        shape = (*(rng.choice([1, 2, 5, 9]) for _ in tile[1:]), rng.choice(LENGTHS))
        shape = shape[::-1] if usual == "by columns" else shape
        numbers = np.random.default_rng(seed).integers(0, 9, (4, *shape)).astype(dtype)
        n, side, results = rng.choice([0, 1, 2, 3, -1]), ("before", "after")[trial % 2], []
        for kernel in kernels:
            arrays = [laid_out(x, way, side) for x, way in zip(numbers, layouts, strict=True)]
            kernel(*arrays, totals := np.zeros(9999), n)
            results.append([*arrays, totals])
        for ours, expected in zip(*results, strict=True):
            message = f"seed {seed}: {dtype}{shape} {layouts}, n = {n}\n{source}"
            np.testing.assert_array_equal(ours, expected, message)


if __name__ == "__main__":
    for each in range(int(sys.argv[1]), int(sys.argv[2])):
        print(each, end=" ", flush=True)
        check(each, CpuDevice(threads=2, target=sys.argv[3] if sys.argv[3:] else "host"))
