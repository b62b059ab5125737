"""Flattens arrays in the order of their memory, for a kernel that cannot tell the difference.

`X()` is flattened in row-major order, so every lane of a transposed X is a gather. But if X and Y
are transposed alike, `Y(BID) = F(X(BID))` gives the same Y whichever lanes share a tile. It is then
launched on both as plain vectors. A kernel that folds, prints or uses a lane's position is not.
"""

from tilebasic.check.arguments import Lowered
from tilebasic.ir import ops
from tilebasic.ir.core import Effect
from tilebasic.ir.deadcode import axes_behind
from tilebasic.ir.simplify import simplify
from tilebasic.runtime.binding import Call
from tilebasic.runtime.strides import axis_order, dense_strides


def in_memory_order(call: Call) -> Call:
    signature, arrays = call.variants.signature, call.unflattened
    if call.over or signature.choices or not arrays or not signature.flat >= arrays.keys():
        return call
    first, *_ = arrays.values()
    if all(len(array.shape) == 1 for array in call.arrays.values()):
        return call
    order = axis_order(first.shape, first.strides)
    layout = first.shape, dense_strides(first.shape, order), None
    if any((array.shape, array.strides, array.nesting) != layout for array in arrays.values()):
        return call
    plain = call.as_vectors()
    lowered = plain.variant(()).lowered
    outputs = [key for key in arrays if signature.arrays[key].is_out]
    fills = not any(lowered.needs_zeros(key, plain.arrays[key].shape) for key in outputs)
    return plain if fills and _is_lane_wise(lowered) else call


def _is_lane_wise(lowered: Lowered) -> bool:
    """Whether each lane that it stores depends only on the same lane of the arrays."""
    kernel = simplify(lowered.kernel)
    boxes, scalars = set(), []
    for op in kernel.body.ops:
        if isinstance(op, ops.Load | ops.Store):
            view, shape = op.view, op.shape if isinstance(op, ops.Load) else op.value.shape
            if [*map(ops.constant_of, (view.offset, *view.strides))] != [0, 1]:
                return False
            boxes.add((view.extents, op.origin, shape))
        elif isinstance(op, ops.Broadcast | ops.Reshape) and not op.source.shape:
            scalars.append(op.source)
        elif not isinstance(op, ops.LANE_WISE):
            has_tiles = any(value.shape for value in (*op.operands, *op.results))
            if has_tiles or op.blocks or op.effect != Effect.NONE:
                return False
    return len(boxes) == 1 and not axes_behind(kernel, [], scalars)
