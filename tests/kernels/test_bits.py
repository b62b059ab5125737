"""BITCAST between sizes, POPCOUNT and 4-bit values, held to NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import tilebasic as tb
from tests.absence.helpers import check
from tests.check.helpers import failure
from tests.kernels.helpers import (
    TYPES,
    assert_equal,
    check_table,
    floats,
    integers,
    kernel,
    one_emulator,
)

BYTES = np.random.default_rng(0).permutation(256).astype(np.uint8).reshape(8, 32)


def nibbles(packed, kind, axis=-1):
    """With ml_dtypes' 4-bit types, which take a byte for each value."""
    pairs = np.stack([packed & 15, packed >> 4], axis % packed.ndim + 1).view(kind)
    shape = list(packed.shape)
    shape[axis] *= 2
    return pairs.reshape(shape).astype(np.float32)


def cases():
    words, x = BYTES.view(np.int32), np.float32([*np.arange(-36, 36) / 4, np.inf, -np.inf])
    in_f4 = np.clip(x, -6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    return {"b": BYTES, "w": words, "x": x}, {
        "BITCAST(b, I32)": words,
        "BITCAST(b, U64)": BYTES.view(np.uint64),
        "BITCAST(b, I16 ALONG 0)": BYTES.T.copy().view(np.int16).T,
        "BITCAST(w, I8)": BYTES.view(np.int8),
        "BITCAST(w, F16)": BYTES.view(np.float16),
        "BITCAST(w, U16 ALONG 0)": words.T.copy().view(np.uint16).T,
        "BITCAST(x, U8)": x.view(np.uint8),
        "BITCAST(x[3], BF16)": x[3:4].view(TYPES["BF16"]),
        "UNPACK(b, U4)": nibbles(BYTES, ml_dtypes.uint4).astype(np.uint8),
        "UNPACK(w, I4)": nibbles(BYTES, ml_dtypes.int4).astype(np.int8),
        "UNPACK(b, I4 ALONG 0)": nibbles(BYTES, ml_dtypes.int4, 0).astype(np.int8),
        "UNPACK(b, F4E2M1)": nibbles(BYTES, ml_dtypes.float4_e2m1fn),
        "PACK(UNPACK(b, F4E2M1 ALONG 0), F4E2M1 ALONG 0)": BYTES,
        "PACK(UNPACK(b, I4), I4)": BYTES,
        "PACK(x, F4E2M1)": in_f4[::2] | in_f4[1::2] << 4,
        "UNPACK(PACK(x, I4), I4)": np.clip(np.rint(x), -8, 7).astype(np.int8),
        "UNPACK(PACK(b, U4), U4)": np.minimum(BYTES, 15),
        "POPCOUNT(w)": np.bitwise_count(BYTES.view(np.uint32)).astype(np.int32),
        "POPCOUNT(I8(b))": np.bitwise_count(BYTES).astype(np.int32),
        "POPCOUNT(BITCAST(b, I64))": np.bitwise_count(BYTES.view(np.uint64)).astype(np.int32),
    }


@one_emulator
def test_in_a_kernel(device):
    check_table(device, *cases())


def test_on_the_host():
    inputs, table = cases()
    for text, expected in table.items():
        module = tb.compile(f"FUNCTION F(b, w, x)\nRETURN {text}\nEND FUNCTION")
        assert_equal(module.F(*inputs.values()), expected)


@pytest.mark.parametrize("device", [None, "reference", "cpu"])
def test_absent_lanes_stay_absent(device):
    packed = np.uint8([0x9F, 0xAB, 0xCD])
    lines = """
        TILE B(4)
        R[0] = MAX(UNPACK(B(0), I4)) : R[1] = MEAN(UNPACK(B(0), I4))
        R[2] = MIN(BITCAST(B(0), U16)) : R[3] = MIN(PACK(UNPACK(B(0), U4), U4))
    """
    values = nibbles(packed, ml_dtypes.int4)
    check(device, lines, {"B": packed}, [values.max(), values.mean(), 0xCD, 0x9F])


@pytest.mark.slow
def test_a_product_with_4_bit_weights(device):
    source = """
    KERNEL Product(X(M, K), Codes(K \\ 2, N), Scales(N), OUT Y(M, N) AS F32)
      TILE X(16, 64), Codes(32, 32), Scales(32), Y(16, 32)
      acc = 0
      FOR s = 0 TO TILES(X, 1) - 1
        w = UNPACK(Codes(s, BID(1)), I4 ALONG 0) * Scales(BID(1))
        acc = MMA(X(BID(0), s), F16(w), acc)
      NEXT
      Y(BID(0), BID(1)) = acc
    END KERNEL
    """
    x, codes = integers(9, 90, dtype="F16"), integers(45, 40, low=0, high=255, dtype="U8")
    scales = np.float16(2.0 ** integers(40, low=-2, high=2))
    expected = x.astype(np.float32) @ (nibbles(codes, ml_dtypes.int4, 0) * scales)
    assert_equal(kernel(source, device)(x, codes, scales), expected)


@one_emulator
@pytest.mark.slow
def test_products_of_two_narrow_types(device):
    inputs = {
        "e4": floats(16, 32, dtype="F8E4M3"),
        "h": floats(16, 32, dtype="F16"),
        "u": integers(16, 32, low=0, high=255, dtype="U8"),
        "e5": floats(32, 16, dtype="F8E5M2"),
        "bf": (floats(32, 16) * 1e10).astype(TYPES["BF16"]),
        "i": integers(32, 16, low=-128, high=127, dtype="I8"),
    }
    e4, h, u, e5, bf, i = (x.astype(np.float64) for x in inputs.values())
    table = {
        "MMA(e4, e5, 1)": np.float32(e4 @ e5 + 1),
        "h @ i / 100": np.float32(h @ i / 100),
        "h @ bf / 1E10": np.float32(h @ bf / 1e10),
        "e4 @ bf / 1E10": np.float32(e4 @ bf / 1e10),
        "MMA(u, i, 7)": np.int32(u @ i + 7),
        "TRANSPOSE(i) @ TRANSPOSE(u)": np.int32(i.T @ u.T),
        "I16(u) @ i": np.int64(u @ i),
    }
    check_table(device, inputs, table, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("BITCAST(U8(ARANGE(3)), U16)", "joins each 2 elements along axis 0"),
        ("BITCAST(ARANGE(3) > 1, U8)", "cannot read BOOL as U8"),
        ("UNPACK(ONES(2), I4)", "needs integers"),
        ("UNPACK(33, I4)", "of a stated type"),
        ("UNPACK(U8(1), I8)", "is I4, U4 or F4E2M1, not the type I8"),
        ("PACK(ONES(3), U4)", "joins each 2 elements"),
        ("POPCOUNT(1.5)", "needs an integer"),
    ],
)
def test_errors(text, message):
    assert message in failure(f"PRINT {text}").message


def test_unpacked_weights_stay_in_registers():
    source = """
    KERNEL Product(X(M, K), Codes(K \\ 2, N), OUT Y(N, M))
      TILE X(16, 128), Codes(64, 64), Y(64, 16)
      acc = 0
      FOR s = 0 TO TILES(X, 1) - 1
        w = F16(UNPACK(Codes(s, BID(0)), I4 ALONG 0))
        acc = MMA(TRANSPOSE(w), TRANSPOSE(X(BID(1), s)), acc)
      NEXT
      Y(BID(0), BID(1)) = acc
    END KERNEL
    """
    report = kernel(source, "reference").explain(
        np.zeros((16, 512), "f2"), np.zeros((256, 64), "u1")
    )
    assert "wgmma" in str(report) and "goes through shared memory" not in str(report)
