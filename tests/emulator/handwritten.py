"""Runs PTX written by hand, on the emulator or on a real GPU."""

import numpy as np
import pytest

from tests.emulator import emulated_gpu
from tilebasic.devices.base import ArrayRef
from tilebasic.devices.cuda.discovery import why_no_gpu
from tilebasic.devices.cuda.program import Program
from tilebasic.devices.gpu.device import open_gpu
from tilebasic.ir.builder import OpBuilder, block_of
from tilebasic.ir.core import ArrayMemory, Kernel, Scalar, Type, Value
from tilebasic.semantics.dtypes import BY_NUMPY_NAME, I64, U8

_FRAME = """
.version 8.0
.target {arch}
.address_size 64
.extern .shared .align 1024 .b8 shared[];
{before}
.visible .entry kernel({parameters})
{{
.reg .pred %p<8>;
.reg .b16 %h<8>;
.reg .b32 %r<160>, %t, %block, %s;
.reg .b64 %d<8>, %a<8>, %x<8>, %m<4>, %status, %launch;
mov.u32 %t, %tid.x;
mov.u32 %block, %ctaid.x;
mov.u32 %s, shared;
{loads}
{body}
ret;
}}
"""


def real_gpu():
    if reason := why_no_gpu():
        pytest.skip(reason)
    return open_gpu()


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def hopper(request):
    """The real one shows that what these tests expect of the emulator is so."""
    gpu = emulated_gpu("sm_90a") if request.param == "emulated" else real_gpu()
    if not gpu.target.has_wgmma:
        pytest.skip("needs a Hopper GPU")
    return gpu


def ptx_of(body, arrays, scalars=0, maps=0, arch="sm_90a", before=""):
    """In `body`, %a0... are the arrays, %x0... the scalars and %m0... the tensor maps.

    %t is the thread, %block the block and %s the start of shared memory.
    """
    words = [f"a{n}" for n in range(arrays)] + [f"x{n}" for n in range(scalars)]
    words += ["status", "launch"]
    parameters = [f".param .align 64 .b8 m{n}[128]" for n in range(maps)]
    parameters += [f".param .b64 {word}" for word in words]
    loads = [f"mov.b64 %m{n}, m{n}; cvta.param.u64 %m{n}, %m{n};" for n in range(maps)]
    loads += [f"ld.param.b64 %{word}, [{word}];" for word in words]
    return _FRAME.format(
        arch=arch,
        before=before,
        parameters=", ".join(parameters),
        loads="\n".join(loads),
        body=body,
    )


def outline(arrays, scalar_types=(I64,), fill=lambda builder, scalars: None):
    """A kernel with just enough in it for the launcher. Its grid is its first scalar."""
    values = [Value(Type(dtype)) for dtype in scalar_types]
    setup, body = block_of(), block_of(Type(I64))
    setup.yields = (values[0],)
    fill(OpBuilder(body), values)
    described = tuple(ArrayMemory(f"A{n}", U8, n, 16, True) for n in range(arrays))
    return Kernel("Hand", described, tuple(map(Scalar, values)), setup, body)


def upload(gpu, array):
    array = np.ascontiguousarray(array)
    allocation = gpu.memory.allocate(array.nbytes)
    gpu.memory.upload(allocation.pointer, array.ctypes.data, array.nbytes)
    strides = tuple(stride // array.itemsize for stride in array.strides)
    dtype = BY_NUMPY_NAME[array.dtype.name]
    return ArrayRef(allocation.pointer, dtype, array.shape, strides, allocation)


def download(gpu, ref):
    array = np.empty(ref.shape, ref.dtype.numpy)
    gpu.memory.download(array.ctypes.data, ref.pointer, array.nbytes)
    return array


def run(gpu, body, *arrays, blocks=1, threads=32, shared=4096, before="", **program):
    """Returns the last array as the kernel leaves it."""
    maps = len(program.get("tensor_maps", ()))
    ptx = ptx_of(body, len(arrays), 1, maps, gpu.target.arch, before)
    executable = gpu.load(outline(len(arrays)), Program(ptx, threads, shared, **program))
    refs = [upload(gpu, array) for array in arrays]
    executable.launch(refs, [blocks])
    return download(gpu, refs[-1])


def at_thread(register, array, size):
    """PTX that points a register at this thread's element."""
    return f"mad.wide.u32 {register}, %t, {size}, {array};"
