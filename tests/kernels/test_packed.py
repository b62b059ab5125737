"""Arithmetic and atomics on 16-bit floats give the bits of F32 arithmetic that is then rounded."""

import numpy as np
import pytest

from tests.kernels.helpers import TYPES, assert_equal, check_table, integers, kernel

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def any_bits(name, seed, size=256):
    dtype = TYPES[name]
    return np.random.default_rng(seed).integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)


@pytest.mark.parametrize("name", ["F16", "BF16"])
def test_one_operation_between_casts(device, name):
    inputs = {"a": any_bits(name, 1), "b": any_bits(name, 2), "e": any_bits("F8E4M3", 3)}
    inputs |= {"g": any_bits("F8E5M2", 4), "u": np.arange(256, dtype=np.uint8)}
    inputs |= {"i": np.arange(-128, 128, dtype=np.int8), "w": any_bits("I32", 5)}
    inputs["b"][:32] = inputs["a"][:32] * TYPES[name].type(0.37)
    a, b, e, g = (np.float32(inputs[x]) for x in "abeg")
    u, i, w = (np.int32(inputs[x]) for x in "uiw")
    table = {"a + b": a + b, "a - b": a - b, "a * b": a * b, "a * 0.5": a / 2, "a * a[7]": a * a[7]}
    table |= {"MAX(a, b)": np.maximum(a, b), "MIN(a, 0)": np.minimum(a, 0), "e * a": e * a}
    table |= {"a * 0.1": a * np.float32(0.1), "g - a": g - a}
    decoded = {"(u AND 15) - 8": (u & 15) - 8, "(u SHR 4) - 8": (u >> 4) - 8, "u - 100": u - 100}
    decoded |= {
        "i": i,
        "F32(i) + 3": i + 3,
        "(u AND 127) - 250": (u & 127) - 250,
        "u + 200": u + 200,
    }
    decoded |= {
        "(w SHR 12) AND 15": w >> 12 & 15,
        "(w SHR 14) AND 7": w >> 14 & 7,
        "u AND 10": u & 10,
    }
    decoded |= {"(w AND 15) - (u AND 15)": (w & 15) - (u & 15), "(i SHR 6) AND 15": i >> 6 & 15}
    fields = np.stack([u & 15, u >> 4], 1).ravel()
    decoded |= {"((u AND 15) XOR 8) - 8": (u & 15 ^ 8) - 8, "(u SHR 4) XOR 8": u >> 4 ^ 8}
    decoded |= {"UNPACK(u_in[128 TO 255], I4)": (fields[256:] ^ 8) - 8}
    decoded |= {"UNPACK(w_in[0 TO 31], U4)": (w[:32, None] >> np.arange(0, 32, 4) & 15).ravel()}
    table |= {f"({text}) * a": np.float32(x) * a for text, x in decoded.items()}
    table = {text: x.astype(TYPES[name]) for text, x in table.items()}
    check_table(
        device, inputs, table | {f"F32({text})": np.float32(x) for text, x in decoded.items()}
    )


@pytest.mark.parametrize("name", ["F32", "F16", "BF16"])
def test_rows_added_atomically(device, name):
    source = """
    KERNEL AddRows(X(M, N), Ids(M), OUT Y(R, N))
      TILE X(8, N), Ids(8)
      GRID TILES(X, 0)
      ATOMIC_ADD(Y[Ids(BID), _], X(BID, 0))
    END KERNEL
    KERNEL AddOnce(X(M, N), OUT Y(M, N), OUT Old(M, N))
      TILE X(4, 64), Y(4, 64), Old(4, 64)
      HINT WARPS = 1
      Old(BID(0), BID(1)) = ATOMIC_ADD(Y(BID(0), BID(1)), X(BID(0), BID(1)))
    END KERNEL
    """
    x, ids, y = (
        integers(16, 88, dtype=name),
        integers(16, low=0, high=4),
        integers(5, 88, dtype=name),
    )
    expected = y.astype(np.float32)
    np.add.at(expected, ids, np.float32(x))
    kernel(source, device)(x, ids, y)
    assert_equal(y, expected)
    x, y = integers(2, 7, 80, dtype=name)
    before = y.astype(np.float32)
    assert_equal(kernel(source[source.index("KERNEL AddOnce") :], device)(x, y), before)
    assert_equal(y, before + np.float32(x))
