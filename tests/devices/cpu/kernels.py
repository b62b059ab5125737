"""Small kernels built straight as IR, and run on NumPy arrays."""

import numpy as np

from tilebasic.devices.base import ArrayRef
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder, block_of
from tilebasic.ir.core import ArrayMemory, Block, Kernel, Type, View
from tilebasic.ir.verifier import verify
from tilebasic.semantics.dtypes import BY_NUMPY_NAME, I64


def dtype_of(array):
    return BY_NUMPY_NAME[array.dtype.name]


def elementwise_kernel(build, inputs, result_type, tile):
    """Applies `build(builder, *tiles)` along vectors. A tile of () works on scalars."""
    length, step = len(inputs[0]), tile[0] if tile else 1
    dtypes = [*map(dtype_of, inputs), result_type]
    arrays = tuple(ArrayMemory(f"A{at}", dtype, at, 1, True) for at, dtype in enumerate(dtypes))
    setup, b = Block(), OpBuilder(block_of(Type(I64)))
    setup.yields = (OpBuilder(setup).constant(-(-length // step)),)
    views = [View(a, b.constant(0), (b.constant(length),), (b.constant(1),)) for a in arrays]
    origin = (b.map("mul", b.block.args[0], step),)
    loads = [ops.Load(v, origin, (step,), b.constant(0, v.array.dtype)) for v in views[:-1]]
    result = build(b, *(b.reshape(b.value(load), tile) for load in loads))
    b.emit(ops.Store(views[-1], origin, b.reshape(result, (step,))))
    kernel = Kernel("Elementwise", arrays, (), setup, b.block)
    verify(kernel)
    return kernel


def run_elementwise(device, build, inputs, result_type, tile=(35,)):
    result = np.zeros(len(inputs[0]), result_type.numpy)
    refs = [ArrayRef(a.ctypes.data, dtype_of(a), a.shape, (1,), a) for a in (*inputs, result)]
    device.compile(elementwise_kernel(build, inputs, result_type, tile)).launch(refs, ())
    return result
