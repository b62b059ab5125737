"""MMA with a scale for each block, and the types of the MX formats."""

import ml_dtypes
import numpy as np
import pytest

import tilebasic as tb
from tests.check.helpers import failure, lowered, ops_of, printed
from tests.kernels.helpers import TYPES, assert_equal, floats, integers, kernel, one_emulator
from tests.kernels.test_bits import nibbles
from tilebasic.ir import ops

E8M0 = ml_dtypes.float8_e8m0fnu
MXFP4 = """
KERNEL K(A(M, Half), B(N, Half), ScaleA(M, Runs), ScaleB(N, Runs), OUT C(M, N) AS F32)
  TILE A(32, 32), B(16, 32), ScaleA(32, 2), ScaleB(16, 2), C(32, 16)
  i = BID(0) : j = BID(1) : acc = 0
  FOR s = 0 TO TILES(A, 1) - 1
    right = TRANSPOSE(UNPACK(B(j, s), F4E2M1))
    acc = MMA(UNPACK(A(i, s), F4E2M1), right, acc, ScaleA(i, s), TRANSPOSE(ScaleB(j, s)))
  NEXT
  C(i, j) = acc
END KERNEL
"""


def mxfp4_case():
    packed = [integers(rows, 48, low=0, high=255, dtype="U8") for rows in (37, 9)]
    scales = [(2.0 ** integers(rows, 3, low=-3, high=3)).astype(E8M0) for rows in (37, 9)]
    a, b = (
        nibbles(x, ml_dtypes.float4_e2m1fn) * scale.astype(np.float64).repeat(32, 1)
        for x, scale in zip(packed, scales, strict=True)
    )
    return [*packed, *scales], a @ b.T


def test_mxfp4_at_ragged_sizes(device):
    arguments, expected = mxfp4_case()
    assert_equal(kernel(MXFP4, device)(*arguments), expected, 1e-6)


@pytest.mark.slow
def test_torch_tensors_of_the_mx_types():
    torch = pytest.importorskip("torch")
    arguments, expected = mxfp4_case()
    kinds = [torch.float4_e2m1fn_x2] * 2 + [torch.float8_e8m0fnu] * 2
    tensors = [
        torch.tensor(x.view(np.uint8)).view(t) for x, t in zip(arguments, kinds, strict=True)
    ]
    product = kernel(MXFP4, "cpu")
    for _ in range(4):  # the later calls go by a launch plan
        assert_equal(product(*tensors).numpy(), expected, 1e-6)


def test_it_is_one_op_in_the_ir():
    (a, b, scale_a, scale_b), _ = mxfp4_case()
    result = lowered(MXFP4, A=a, B=b, SCALEA=scale_a, SCALEB=scale_b, C=np.zeros((37, 9), "f"))
    assert [op.block for op in ops_of(result, ops.ScaledMma)] == [32]
    assert not ops_of(result, ops.Mma)


def spread(scale, shape):
    scale = np.atleast_2d(np.float64(1) if scale is None else scale.astype(np.float64))
    return scale.repeat(shape[0] // scale.shape[0], 0).repeat(shape[1] // scale.shape[1], 1)


@one_emulator
@pytest.mark.parametrize(
    ("first", "second", "kind", "left_blocks", "right_blocks"),
    [
        ("F8E4M3", "F8E4M3", "F32", (16, 1), (1, 2)),
        ("F8E4M3", "F8E5M2", "F32", (16, 2), (2, 16)),
        ("F8E4M3", "F8E4M3", "F8E4M3", (16, 4), (4, 16)),
        ("I8", "I8", "F16", (16, 2), (1, 16)),
        ("U8", "I8", "F32", (1, 1), (2, 16)),
        ("F16", "I8", "BF16", None, (8, 16)),
        ("F64", "F64", "F64", (2, 4), None),
    ],
)
@pytest.mark.slow
def test_other_types_and_blocks(device, first, second, kind, left_blocks, right_blocks):
    source = """
    FUNCTION Scaled(a, b, sa, sb)
      RETURN MMA(a, b, 1, sa, sb)
    END FUNCTION
    KERNEL K(A(M, L), B(L, N), Sa(P, Q) = NONE, Sb(R, S) = NONE, OUT C(M, N) AS F64)
      GRID 1
      C[_] = Scaled(A, B, Sa, Sb)
    END KERNEL
    """
    a, b = (
        integers(16, 64, low=0, high=7, dtype=first),
        integers(64, 16, low=-7, high=7, dtype=second),
    )
    sa, sb = (blocks and floats(*blocks, dtype=kind) for blocks in (left_blocks, right_blocks))
    expected = (a.astype(float) * spread(sa, a.shape)) @ (b.astype(float) * spread(sb, b.shape)) + 1
    module, tolerance = tb.compile(source, device=device), 1e-12 if kind == "F64" else 1e-4
    assert_equal(module.K(a, b, sa, sb), expected, tolerance, tolerance)
    assert_equal(module.Scaled(a, b, sa, sb), expected, tolerance, tolerance)


def test_a_scale_that_is_computed_from_absent_lanes_is_skipped():
    text = """
        A = ONES(2, 2) : S = F32(FULL(0.5, 2, 1))
        TILE A(4, 4), S(4, 2)
        PRINT SUM(MMA(A(0, 0), A(0, 0), 0, 1 / S(0, 0), 3))
    """
    assert printed(text) == "48"


@one_emulator
@pytest.mark.slow
def test_casts_of_e8m0(device):
    source = """
    KERNEL K(Every(256), X(N), OUT Wide(256) AS F64, OUT Whole(256) AS U8, OUT Y(N) AS F8E8M0)
      GRID 1
      Wide[_] = Every[_] : Whole[_] = U8(Every[_]) : Y[_] = X[_]
    END KERNEL
    """
    every = np.arange(256, dtype=np.uint8).view(E8M0)
    usual = np.float32([1, 1.49, 1.5, 3, 0.7, 1e30, 1e-30, 2.0**-127, 1.5 * 2.0**-127, np.nan])
    beyond = np.float32([0, -4, 1e-44, 3e38, np.inf])
    wide, whole, y = kernel(source, device)(every, np.concatenate([usual, beyond]))
    assert_equal(wide, every.astype(np.float64))
    assert_equal(whole, np.nan_to_num(np.clip(every.astype(TYPES["F64"]), 0, 255)).astype(np.uint8))
    assert y.view(np.uint8).tolist() == [*usual.astype(E8M0).view(np.uint8), 0, 129, 0, 254, 254]


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        ("ONES(4, 3)", "a scale of 4 x 3 does not cut 4 x 4 into blocks"),
        ("ONES(4)", "does not cut"),
        ("U8(ONES(4, 2))", "must be floats, not U8"),
    ],
)
def test_errors(scale, message):
    assert message in failure(f"PRINT MMA(ONES(4, 4), ONES(4, 4), 0, {scale})").message
