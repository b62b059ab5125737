"""The sample kernels on the tileir device, with the gpu device as their peer."""

from dataclasses import replace
from functools import partial

from benchmarks.cases import CASES
from benchmarks.gpu import attention, matmul, rows, streams
from benchmarks.gpu.workload import Workload
from tilebasic.devices.tileir.assembler import find_tool

# The case whose kernel each workload runs.
_CASES = {name: name for name in ("add", "transpose", "sum", "softmax", "layernorm", "attention")}
_CASES |= {"matmul_4096": "matmul", "matmul_8192": "matmul", "attention_causal": "causal"}


def _against_gpu(workload: Workload) -> Workload:
    case = CASES[_CASES[workload.name]]
    return replace(
        workload,
        name=f"tileir_{workload.name}",
        peers=lambda *inputs: {"gpu": partial(case.call, inputs, "gpu")},
        ours={case.kernel: lambda *inputs: case.call(inputs, "tileir")},
        against=("gpu",),
    )


WORKLOADS = [
    _against_gpu(workload)
    for family in (streams, rows, matmul, attention)
    for workload in family.WORKLOADS
    if workload.name in _CASES and find_tool("tileiras")
]
