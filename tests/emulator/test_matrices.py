"""Fragments and swizzles. Here they are spelt element by element, as in the ISA's figures."""

import ml_dtypes
import numpy as np
import pytest

from tests.emulator.handwritten import at_thread, run
from tilebasic.devices.cuda.program import TensorMap
from tilebasic.semantics.dtypes import BY_NUMPY_NAME

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "s8": np.int8,
}


def matrix(rows, columns, kind, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, (rows, columns)).astype(DTYPES[kind])


def registers(first, count):
    return "{" + ", ".join(f"%r{first + n}" for n in range(count)) + "}"


def move(direction, array, first, count):
    """PTX that loads or stores a thread's `count` registers."""
    form = "ld.global.b32 {0}, {1};" if direction == "ld" else "st.global.b32 {1}, {0};"
    moves = (form.format(f"%r{first + n}", f"[%d7+{4 * n}]") for n in range(count))
    return at_thread("%d7", array, 4 * count) + "".join(moves)


def fragments(x, corners, per_register):
    """For each thread, its elements of the 8-row pieces at `corners` of its warp's 16 rows."""
    threads = 32 * -(-len(x) // 16)
    return np.array(
        [
            x[t // 32 * 16 + top + t % 32 // 4, left + t % 4 * per_register + n]
            for t in range(threads)
            for top, left in corners
            for n in range(per_register)
        ],
        x.dtype,
    )


def a_fragments(a):
    half = a.shape[1] // 2
    return fragments(a, [(0, 0), (8, 0), (0, half), (8, half)], 4 // a.itemsize)


def product_fragments(a, b, kind):
    c = (a.astype(float) @ b.astype(float).T).astype(np.int32 if kind == "s8" else np.float32)
    return fragments(c, [(top, left) for left in range(0, len(b), 8) for top in (0, 8)], 2)


@pytest.mark.parametrize(("kind", "k"), [("f16", 16), ("bf16", 16), ("tf32", 8), ("s8", 32)])
def test_mma(hopper, kind, k):
    a, b, total = matrix(16, k, kind), matrix(8, k, kind, 1), "s32" if kind == "s8" else "f32"
    body = f"""{move("ld", "%a0", 0, 4)} {move("ld", "%a1", 4, 2)} {move("ld", "%a2", 6, 4)}
        mma.sync.aligned.m16n8k{k}.row.col.{total}.{kind}.{kind}.{total}
            {registers(6, 4)}, {registers(0, 4)}, {registers(4, 2)}, {registers(6, 4)};
        {move("st", "%a2", 6, 4)}"""
    expected = product_fragments(a, b, kind)
    b_parts = fragments(b, [(0, 0), (0, k // 2)], 4 // b.itemsize)
    result = run(hopper, body, a_fragments(a), b_parts, np.ones_like(expected))
    np.testing.assert_array_equal(result, expected + 1)


def test_ldmatrix_transposes_what_stmatrix_stored(hopper):
    x = np.arange(256, dtype=np.float16).reshape(16, 16)
    body = f"""{move("ld", "%a0", 0, 4)} mad.lo.s32 %r9, %t, 16, %s;
        stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r9], {registers(0, 4)}; bar.warp.sync -1;
        ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {{%r0, %r2, %r1, %r3}}, [%r9];
        {move("st", "%a0", 0, 4)}"""
    np.testing.assert_array_equal(run(hopper, body, a_fragments(x)), a_fragments(x.T))


def tensor_map(place, x, box, swizzle):
    dtype = BY_NUMPY_NAME[x.dtype.name]
    return TensorMap(place, dtype, 0, x.shape[::-1], (x.shape[1],), box, swizzle)


def load_boxes(copies, size):
    """PTX that copies boxes, each (map, offset in shared memory, x, y), and waits for them."""
    copy = "@%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    return f"""setp.eq.b32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s+32768], 1; bar.sync 0;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+32768], {size};
        {"".join(f"{copy} [%s+{at}], [%m{m}, {{{x}, {y}}}], [%s+32768];" for m, at, x, y in copies)}
        wait: mbarrier.try_wait.parity.shared.b64 %p1, [%s+32768], 0; @!%p1 bra wait;"""


def test_tma_swizzles_and_pads(hopper):
    x = np.arange(1, 1 + 6 * 24, dtype=np.int32).reshape(6, 24)
    body = f"""{load_boxes([(0, 0, 12, -1)], 512)} mad.lo.s32 %r9, %t, 16, %s;
        ld.shared.v4.b32 {registers(0, 4)}, [%r9]; {move("st", "%a1", 0, 4)}"""
    maps = (tensor_map(0, x, (16, 8), 64),)
    result = run(hopper, body, x, np.zeros((8, 4, 4), np.int32), shared=33000, tensor_maps=maps)
    box = np.pad(x[:, 12:], ((1, 1), (0, 4))).reshape(8, 4, 4)
    expected = [[box[row, chunk ^ row // 2] for chunk in range(4)] for row in range(8)]
    np.testing.assert_array_equal(result, expected)


def test_a_tma_store_is_clipped_only_to_whole_chunks_of_16_bytes(hopper):
    x, y = np.arange(64, dtype=np.int32).reshape(8, 8), np.zeros((6, 12), np.int32)
    body = f"""{load_boxes([(0, 0, 0, 0)], 256)}
        @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%m1, {{4, 2}}], [%s];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"""
    maps = (
        tensor_map(0, x, (8, 8), 32),
        TensorMap(1, BY_NUMPY_NAME["int32"], 0, (10, 5), (12,), (8, 8), 32),
    )
    result = run(hopper, body, x, y, shared=33000, tensor_maps=maps)
    np.testing.assert_array_equal(result, np.pad(x[:3], ((2, 1), (4, 0))))


def staged(place, x, swizzle, transposed):
    """A 64-row operand's array, tensor map, copies and descriptor, as one K step needs them."""
    span, start = swizzle or 16, 16384 * place
    across = span // x.itemsize
    x = np.ascontiguousarray(x.T) if transposed else x
    size = len(x) * span
    copies = [
        (place, start + n * size, left, 0) for n, left in enumerate(range(0, x.shape[1], across))
    ]
    leading, stride = (8 * span, size) if transposed and not swizzle else (size, 8 * span)
    fields = start >> 4 | leading >> 4 << 16 | stride >> 4 << 32
    fields |= (0, 128, 64, 32).index(swizzle) << 62
    describe = f"bfe.u32 %r99, %s, 4, 14; cvt.u64.u32 %d{place}, %r99;"
    describe += f"add.s64 %d{place}, %d{place}, {fields:#x};"
    return x, tensor_map(place, x, (across, len(x)), swizzle), copies, size * len(copies), describe


@pytest.mark.parametrize(
    ("kind", "swizzle", "transposed", "from_registers"),
    [
        *(("f16", swizzle, t, False) for swizzle in (0, 32, 64, 128) for t in (False, True)),
        ("bf16", 128, True, True),
        *((kind, 64, False, r) for kind in ("tf32", "e4m3", "s8") for r in (False, True)),
    ],
)
def test_wgmma(hopper, kind, swizzle, transposed, from_registers):
    k = 32 // np.dtype(DTYPES[kind]).itemsize
    a, b = matrix(64, k, kind), matrix(64, k, kind, 1)
    arrays, maps, copies, sizes, describe = zip(
        staged(0, a, swizzle, transposed), staged(1, b, swizzle, transposed), strict=True
    )
    flags = [] if kind == "s8" else [1, 1] + [int(transposed)] * (2 - from_registers) * (k == 16)
    total, scales = "s32" if kind == "s8" else "f32", ", ".join(map(str, ["%p2", *flags]))
    body = f"""{load_boxes(copies[0] + copies[1], sum(sizes))} {"".join(describe)}
        {move("ld", "%a2", 40, 4)} setp.eq.b32 %p2, %t, 999; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n64k{k}.{total}.{kind}.{kind} {registers(0, 32)},
            {registers(40, 4) if from_registers else "%d0"}, %d1, {scales};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        {move("st", "%a3", 0, 32)}"""
    expected = product_fragments(a, b, kind)
    arrays = (*arrays, a_fragments(a), np.zeros_like(expected))
    result = run(hopper, body, *arrays, threads=128, shared=33000, tensor_maps=maps)
    np.testing.assert_array_equal(result, expected)
