"""python -m benchmarks.gpu.ragged NAME...: checks our kernels of the field at small, ragged sizes.

It is for `benchmarks.sanitize` to run under its tools.
"""

import contextlib
import sys
from collections.abc import Callable
from functools import partial
from unittest import mock

from benchmarks.gpu import everyday, serving, training
from benchmarks.gpu.contest import Contest
from benchmarks.gpu.field import DTYPE
from benchmarks.gpu.tuning import Tuned
from benchmarks.kernels import program
from tilebasic.devices.gpu.precomputing import offers
from tilebasic.errors import DoesNotFit

_PRODUCTS = (
    *(everyday.picked_rows, everyday.sampled_logits, everyday.pair_scores),
    *(everyday.pruned_product, everyday.autocast, everyday.dequantised, everyday.byte_weights),
    *(everyday.normed_linear, everyday.even_rows, everyday.even_terms, everyday.add_products),
)
CONTESTS: dict[str, Callable[[], Contest]] = {
    "decode": partial(serving.decode, 2, 333, (2,)),
    "paged_decode": partial(serving.paged_decode, 3, 200),
    "prefill": partial(serving.prefill, (200, 70, 5)),
    "grouped_gemm": partial(serving.experts, 50, False, 8, 136, 136),
    "moe": partial(serving.experts, 50, True, 8, 136, 136),
    "w4a16": partial(serving.int4, 20, [(2, 16, 64), (1, 128, 128)], 136, 1024),
    "fp8_block_scaled": partial(serving.block_scaled, 384),
    "few_rows": partial(serving.matmul, 7, 200, 328),
    "argmax": partial(serving.argmax, 3, 9001),
    "sort": partial(serving.sort, 3, 300),
    "add_norm_fp8": partial(serving.add_norm_quantise, 5, 1000),
    "attention_bias": partial(serving.forward, 128, True, 1, 2, 200),
    "attention_bwd": partial(
        training.attention_backward, [(64, 128, 64), (64, 128, 0)], (1, 2, 200, 128)
    ),
    "layernorm_bwd": partial(training.norm_backward, True, 301, 200),
    "rope": partial(training.rope, False, 2, 37, 6, 3, 48),
    "swiglu_bwd": partial(training.swiglu_backward, 33, 101),
    "cross_entropy": partial(training.cross_entropy, 7, 9011),
    "adamw": partial(training.adamw, False, 5003),
    "wgrad": partial(training.weight_grad, [(2, 128, 128, x) for x in (0, 1)], 1000, 136, 72),
    "gated_attention": partial(training.gated_attention, 1, 300, 2, 128),
    "gated_scan": partial(training.gated_scan, 2, 150, 70),
    "conv_nhwc": partial(training.convolution, True, 3, 72, 11),
    "stencil": partial(training.stencil, 67, 301),
    "column_sums": partial(training.column_sums, 1001, 300),
    "matmul_f32": partial(training.matmul32, False, [(128, 128, 32)], False, 200),
    "matmul_tf32": partial(training.matmul32, True, [(128, 128, 32)], False, 200),
    **{make.__name__: partial(make, 200, 264, 192) for make in _PRODUCTS},
    "attend_f8": partial(everyday.attend_f8, 1, 2, 200),
    "rotate_pairs": partial(everyday.rotate_pairs, 5, 3, 48),
    "max_pool": partial(everyday.max_pool, 3, 72),
    "add_rows": partial(everyday.add_rows, DTYPE, 37, 200, 50),
    "sort_rows": partial(everyday.sort_rows, 25, 25 * 70),
    "route": partial(everyday.route, 5, 100),
}


def check(name: str) -> None:
    """Each of ours in its first and last configuration, and then with its operands precomputed."""
    contest = CONTESTS[name]()
    calls = []
    for call in contest.ours.values():
        binds = [*call.candidates.values()] if isinstance(call, Tuned) else [lambda c=call: c]
        calls += (bind() for bind in dict.fromkeys([binds[0], binds[-1]]))
    for call in calls:
        with contextlib.suppress(DoesNotFit):
            contest.verify(call, is_ours=True)
    program.cache_clear()
    with mock.patch.object(offers, "pays", return_value=True):
        contest.verify(calls[0], is_ours=True)
    program.cache_clear()


if __name__ == "__main__":
    for each in sys.argv[1:]:
        check(each)
    print(len(sys.argv) - 1, "workloads")
