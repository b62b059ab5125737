"""Triton peers of `everyday.tbas`. An argument that is None leaves out its step."""

import triton
import triton.language as tl


@triton.jit
def _picked(places, at, live):
    return at if places is None else tl.load(places + at, live, 0)


@triton.jit
def product(
    a,
    b,
    c,
    rows,
    columns,
    terms,
    row_scales,
    column_scales,
    term_scales,
    targets,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    A_DOWN: tl.constexpr,
    A_ACROSS: tl.constexpr,
    B_DOWN: tl.constexpr,
    B_ACROSS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    """In BF16. K is a multiple of BK."""
    i, j = tl.swizzle2d(tl.program_id(1), tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN), 8)
    down, across = i * BM + tl.arange(0, BM), j * BN + tl.arange(0, BN)
    a += _picked(rows, down % M, down < M)[:, None] * A_DOWN
    b += _picked(columns, across % N, across < N)[None, :] * B_ACROSS
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        at = start + tl.arange(0, BK)
        inner = _picked(terms, at, at < K)
        left, right = tl.load(a + inner[None, :] * A_ACROSS), tl.load(b + inner[:, None] * B_DOWN)
        if row_scales is not None:
            left = left.to(tl.float32) * tl.load(row_scales + down % M)[:, None]
        if term_scales is not None:
            left = left.to(tl.float32) * tl.load(term_scales + at)[None, :]
        if column_scales is not None:
            right = right.to(tl.float32) * tl.load(column_scales + across % N)[None, :]
        acc = tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16), acc)
    c += _picked(targets, down, down < M)[:, None] * N + across[None, :]
    live = (down < M)[:, None] & (across < N)[None, :]
    if targets is None:
        tl.store(c, acc, live)
    else:
        tl.atomic_add(c, acc, live, sem="relaxed")


@triton.jit
def rotate_pairs(x, cosine, sine, y, H: tl.constexpr, D: tl.constexpr):
    at = (tl.program_id(0) * H + tl.arange(0, H))[:, None] * D + tl.arange(0, D)[None, :]
    angle = tl.program_id(0) * (D // 2) + tl.arange(0, D // 2)[None, :]
    c, s = tl.load(cosine + angle), tl.load(sine + angle)
    even, odd = tl.split(tl.load(x + at).to(tl.float32).reshape(H, D // 2, 2))
    tl.store(y + at, tl.join(even * c - odd * s, odd * c + even * s).reshape(H, D))


@triton.jit
def add_rows(x, ids, table, N: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    down = tl.program_id(1) * BM + tl.arange(0, BM)[:, None]
    across = tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    rows = tl.load(x + down * N + across)
    tl.atomic_add(table + tl.load(ids + down) * N + across, rows, sem="relaxed")


@triton.jit
def sort_rows(x, y, N: tl.constexpr, BM: tl.constexpr):
    at = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(y + at, tl.sort(tl.load(x + at), 1))
