"""The cpu compiler's passes from IR to IR, in order. One with nothing to do gives its kernel."""

from collections.abc import Callable

from tilebasic.devices.cpu.axes import lane_axis
from tilebasic.devices.cpu.checked import trust_checks
from tilebasic.devices.cpu.fusion import FusionPlan
from tilebasic.devices.cpu.gathers import find_row_gathers
from tilebasic.devices.cpu.guards import drop_guarded_checks
from tilebasic.devices.cpu.index_boxes import find_boxes
from tilebasic.devices.cpu.loop_merging import merge_loops
from tilebasic.devices.cpu.loop_splitting import split_loops
from tilebasic.devices.cpu.merging import may_merge, merge_blocks
from tilebasic.devices.cpu.narrowing import narrow_integers
from tilebasic.devices.cpu.ops import Merged
from tilebasic.devices.cpu.orient import orient
from tilebasic.devices.cpu.pixels import flatten_pixels
from tilebasic.devices.cpu.planes import split_planes
from tilebasic.devices.cpu.reorient import reorient
from tilebasic.devices.cpu.row_reads import written_by
from tilebasic.devices.cpu.shuffles import find_shuffles, unroll_networks
from tilebasic.devices.cpu.slices import push_slices
from tilebasic.devices.cpu.unmasking import unmask_loops
from tilebasic.devices.numbering import number_reports
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel
from tilebasic.ir.simplify import simplify

Pass = Callable[[Kernel], Kernel]

_BEFORE_MERGING: list[Pass] = [
    unmask_loops,
    flatten_pixels,
    unroll_networks,
    unroll_networks,
    split_planes,
    push_slices,
    find_boxes,
    drop_guarded_checks,
    merge_loops,
]
_AFTER_MERGING: list[Pass] = [narrow_integers, find_row_gathers, split_loops, trust_checks]


def prepare(simplified: Kernel) -> FusionPlan:
    """The plan, for the kernel that the passes leave."""
    kernel = _run(_BEFORE_MERGING, number_reports(simplified))
    if may_merge(kernel) and (merged := merge_blocks(_oriented(kernel))):
        plan = _planned(merged)
        if _keeps_no_long_rows(plan):
            return plan
    return _planned(kernel)


def _run(passes: list[Pass], kernel: Kernel) -> Kernel:
    """Each leaves constants to fold or ops to share, so the simplifier follows it."""
    for each in passes:
        if (rewritten := each(kernel)) is not kernel:
            kernel = simplify(rewritten)
    return kernel


def _planned(kernel: Kernel) -> FusionPlan:
    return FusionPlan(_run([find_shuffles], _oriented(_run(_AFTER_MERGING, kernel))))


def _oriented(kernel: Kernel) -> Kernel:
    return _run([lambda x: reorient(orient(x))], kernel)


def _keeps_no_long_rows(plan: FusionPlan) -> bool:
    """Merged tiles are too large for the cache, and only a nest of rows knows where they end."""
    body = plan.kernel.body.ops
    sinks = [op for op in body if isinstance(op, ops.Store | Merged)]
    for op in sinks:
        if not (
            isinstance(op, Merged)
            and op in plan.row_nests
            and plan.members(op)[-1] in plan.row_reads
        ):
            return False
        if isinstance(op, ops.Store) and not plan.row_nests[op].leader:
            return False
    kept = {value for op in body for value in op.results} - plan.fused
    tile = written_by(sinks[0])
    length = tile.shape[lane_axis(tile.shape)]
    return not any(length in x.shape and (x.size > length or length == tile.size) for x in kept)
