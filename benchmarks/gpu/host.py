"""What the host spends: on one launch, and on compiling."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from unittest import mock

import torch
import triton
from torch import Tensor

import tilebasic as tb
from benchmarks.gpu.attention import ATTENTION_CONFIGS, bind_attention
from benchmarks.gpu.contest import check
from benchmarks.gpu.matmul import MATMUL_CONFIGS, bind_matmul
from benchmarks.gpu.streams import add_kernel, bind_add
from benchmarks.gpu.timing import launch_cost_us
from benchmarks.gpu.tuning import Launch
from benchmarks.kernels import path_of, program
from benchmarks.table import Row, describe_failure


def _compare(rows: list[Row]) -> list[Row]:
    """Gives the last row, which is ours, its ratios. Less is better here."""
    *peers, ours = rows
    if ours.value:
        ours.ratios = {peer.candidate: peer.value / ours.value for peer in peers if peer.value}
    return rows


def launch_rows(quick: bool) -> list[Row]:
    """An add of 1,024 elements into a given output, called the ordinary way."""
    x, y, out = (torch.randn(1024, device="cuda") for _ in range(3))
    plus = program("streams").Plus
    calls = {
        "torch": lambda: torch.add(x, y, out=out),
        "triton": lambda: add_kernel[(1,)](x, y, out, 1024, 1024),
        "Plus": lambda: plus(x, y, out),
    }
    if quick:
        del calls["triton"]
    for call in calls.values():
        check(lambda call=call: (call(), out)[1], x.double() + y, 1e-6)
    costs = launch_cost_us(calls)
    return _compare([Row("launch", name, value=us, unit="us") for name, us in costs.items()])


def _triton_cold(launch: Launch) -> Callable[[], Tensor]:
    return replace(launch, kernel=triton.jit(launch.kernel.fn))


def _ours_cold(file: str, name: str, *inputs: Tensor) -> Callable[[], Tensor]:
    return lambda: getattr(tb.load(path_of(file)), name)(*inputs)


def _cold_row(workload: str, name: str, call: Callable[[], Tensor], expected: Tensor) -> Row:
    """Seconds to the end of the first call, with empty disk caches."""
    row = Row(workload, name, unit="s")
    with (
        tempfile.TemporaryDirectory() as empty,
        triton.knobs.cache.scope(),
        mock.patch.dict(os.environ, TILEBASIC_CACHE=empty),
    ):
        triton.knobs.cache.dir = empty
        try:
            torch.cuda.synchronize()
            begin = time.perf_counter()
            out = call()
            torch.cuda.synchronize()
            seconds = time.perf_counter() - begin
            row.error, row.value = check(out.clone, expected, 1e-3), seconds
        except Exception as failure:
            row.failure = describe_failure(failure)
    return row


def compile_rows(quick: bool) -> list[Row]:
    """One configuration each. What either side does once in a process is left out."""
    x = torch.randn(4096, device="cuda")
    a = torch.randn(1024, 1024, device="cuda", dtype=torch.float16)
    q, like = a.view(2, 4, 1024, 128), torch.empty_like
    attended = torch.nn.functional.scaled_dot_product_attention(*[q.double()] * 3)
    half = x.half()
    cases = {
        "start": (
            bind_add(half, half, like(half), 1024, 4),
            ("streams", "Plus", half, half),
            2 * x,
        ),
        "add": (bind_add(x, x, like(x), 1024, 4), ("streams", "Plus", x, x), 2 * x),
        "matmul": (
            bind_matmul(a, a, None, like(a), **MATMUL_CONFIGS[0]),
            ("matmul", "Multiply", a, a),
            a.double() @ a.double(),
        ),
        "attention": (
            bind_attention(q, q, q, like(q), False, **ATTENTION_CONFIGS[0]),
            ("attention", "Attend", q, q, q),
            attended,
        ),
    }
    rows = []
    for name, (launch, ours, expected) in cases.items():
        cold = partial(_cold_row, f"compile_{name}", expected=expected)
        peers = [] if quick else [cold("triton", _triton_cold(launch))]
        measured = _compare([*peers, cold(ours[1], _ours_cold(*ours))])
        rows += measured if name != "start" else []
    return rows
