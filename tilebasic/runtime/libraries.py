"""What differs between array libraries. None is imported here: a caller's own is at hand."""

import math
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from tilebasic.devices.base import Allocation, ArrayRef
from tilebasic.errors import TileBasicError
from tilebasic.runtime import dlpack
from tilebasic.runtime.arrays import element_type, is_addressable
from tilebasic.runtime.plans import Axes, Maker
from tilebasic.runtime.storage import (
    address_of,
    bytes_at,
    new_elements,
    out_of_memory,
    require_memory,
)
from tilebasic.runtime.strides import reach
from tilebasic.semantics.dtypes import BY_NUMPY_NAME, U8, DType
from tilebasic.values.core import HostArray

_JAX = ("jax", "jaxlib")
_IMMUTABLE = (*_JAX, "tensorflow")
_UNSEEN_BY_JIT = (
    "torch.jit.trace cannot follow a TileBASIC kernel, and takes its result for a constant, unless"
    " it is called from a torch.library operator or an autograd.Function"
)

_OLDEST_TORCH = "2.5"


class Held(Allocation):
    """Device memory that belongs to another library's object."""

    def __init__(self, pointer: int, owner: Any) -> None:
        self.pointer = pointer
        self.owner = owner


def _unreachable(where: object) -> TileBasicError:
    return TileBasicError(
        f"TileBASIC cannot use an array that is on {where}",
        hint="move it to the CPU or to an NVIDIA GPU",
    )


def check_jax_holds(result: HostArray | np.ndarray[Any, Any]) -> None:
    """JAX cuts 64-bit elements to 32 bits without a word, unless it is set up for them."""
    dtype = result.dtype if isinstance(result, HostArray) else element_type(result)
    held = sys.modules["jax"].dtypes.canonicalize_dtype(dtype.numpy)
    if held == dtype.numpy:
        return
    elements = result.numpy() if isinstance(result, HostArray) else result
    with np.errstate(all="ignore"):
        if np.array_equal(elements.astype(held), elements, equal_nan=True):
            return
    raise TileBasicError(
        f"JAX cannot hold these {dtype} elements unless jax_enable_x64 is set",
        hint='call jax.config.update("jax_enable_x64", True), or cast the result to 32 bits',
    )


class Library:
    """Any that speaks DLPack. `gpu` is a GPU's ordinal, or None for the host."""

    # Whether its work is ordered on the stream that `stream` gives. If not, a call waits.
    shares_stream = False
    makes_arrays = False  # whether it has a `maker`, and so may be called with no loan

    def __init__(self, package: str) -> None:
        self.package = package

    def gpu_of(self, array: Any) -> int | None:
        kind, ordinal = dlpack.device_of(array)
        if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED):
            return int(ordinal)
        if kind not in (dlpack.CPU, dlpack.CUDA_HOST):
            raise _unreachable(f"DLPack's device type {kind}")
        return None

    def stream(self, gpu: int) -> int:
        return 0

    def allocator(self, gpu: int) -> Callable[[int], Allocation] | None:
        return None

    def maker(self, gpu: int | None) -> Maker:
        raise NotImplementedError

    def borrow(self, array: Any, stream: int | None) -> ArrayRef:
        foreign = dlpack.borrow(array, stream)
        return foreign._replace(readonly=True) if self.package in _IMMUTABLE else foreign

    def derivative_of(self, array: Any) -> str | None:
        """What a float that is computed from the array must carry, such as a "gradient"."""
        return None

    def note_change(self, array: Any) -> None:
        """Called when a borrowed array's elements are about to be written."""

    def check_result(self, result: HostArray) -> None:
        if self.package in _JAX:
            check_jax_holds(result)

    def adopt(self, result: ArrayRef, gpu: int | None, example: Any) -> Any:
        """A dense result as an array of the same kind as `example`."""
        finder = getattr(example, "__array_namespace__", None)
        namespace: Any = finder() if finder else sys.modules.get(self.package)
        exported = dlpack.Exported(result, gpu)
        if not hasattr(namespace, "from_dlpack"):
            return NUMPY.adopt(result, gpu, example) if gpu is None else exported
        adopted = namespace.from_dlpack(exported)
        # JAX can have several CPU devices, and will not compute across them.
        is_astray = gpu is None and self.package in _JAX and adopted.device != example.device
        return adopted.to_device(example.device) if is_astray else adopted


class NumPy(Library):
    makes_arrays = True

    def gpu_of(self, array: Any) -> int | None:
        return None

    def borrow(self, array: Any, stream: int | None) -> ArrayRef:
        if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray):
            hint = "pass what its filled() method gives"
            raise TileBasicError("TileBASIC would not see this array's mask", hint=hint)
        dtype, writable = element_type(array), array.flags.writeable
        if not is_addressable(array):
            array, writable = array.astype(dtype.numpy), False
        strides = tuple(stride // dtype.size for stride in array.strides)
        return ArrayRef(address_of(array), dtype, array.shape, strides, array, not writable)

    def adopt(self, result: ArrayRef, gpu: int | None, example: Any) -> Any:
        return as_numpy(result)

    def maker(self, gpu: int | None) -> Maker:
        def make(dtype: DType, shape: Axes, strides: Axes, zeroed: bool) -> tuple[Any, int]:
            memory, _ = new_elements(U8, math.prod(shape) * dtype.size, zeroed)
            steps = [stride * dtype.size for stride in strides] if memory.size else None
            return np.ndarray(shape, dtype.numpy, memory, 0, steps), address_of(memory)

        return make


def as_numpy(array: ArrayRef) -> np.ndarray[Any, Any]:
    size = array.dtype.size
    low, high = reach(array.shape, array.strides)
    memory = bytes_at(array.pointer + low * size, (high - low) * size, array.owner)
    steps = [stride * size for stride in array.strides] if high else None
    return np.ndarray(array.shape, array.dtype.numpy, memory, -low * size, steps)


class CuPy(Library):
    shares_stream = makes_arrays = True

    def gpu_of(self, array: Any) -> int | None:
        return int(array.device.id)

    def stream(self, gpu: int) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(gpu).ptr)

    def borrow(self, array: Any, stream: int | None) -> ArrayRef:
        if stream != self.stream(array.device.id):
            return super().borrow(array, stream)
        dtype = element_type(array)
        strides = tuple(stride // dtype.size for stride in array.strides)
        return ArrayRef(array.data.ptr, dtype, array.shape, strides, array)

    def allocator(self, gpu: int) -> Callable[[int], Held]:
        cupy = sys.modules["cupy"]

        def allocate(size: int) -> Held:
            try:
                with cupy.cuda.Device(gpu):
                    memory = cupy.cuda.alloc(size)
            except MemoryError:
                raise out_of_memory(size) from None
            return Held(memory.ptr, memory)

        return allocate

    def maker(self, gpu: int | None) -> Maker:
        assert gpu is not None
        cupy, allocate = sys.modules["cupy"], self.allocator(gpu)

        def make(dtype: DType, shape: Axes, strides: Axes, zeroed: bool) -> tuple[Any, int]:
            size = math.prod(shape) * dtype.size
            memory, steps = allocate(size).owner, [stride * dtype.size for stride in strides]
            if zeroed and size:
                memory.memset_async(0, size, cupy.cuda.get_current_stream(gpu))
            return cupy.ndarray(shape, dtype.numpy, memory, steps), memory.ptr

        return make


class Torch(Library):
    shares_stream = makes_arrays = True

    def __init__(self) -> None:
        super().__init__("torch")
        self.module = torch = sys.modules["torch"]
        if torch.__version__ < _OLDEST_TORCH:  # which compares as a version
            message = (
                f"TileBASIC needs torch {_OLDEST_TORCH} or later, and this is {torch.__version__}"
            )
            raise TileBasicError(message, hint="upgrade torch, or pass NumPy arrays")
        self.torch_types = {
            t: getattr(torch, t.numpy_name) for t in DType if hasattr(torch, t.numpy_name)
        }
        self._types = {held: dtype for dtype, held in self.torch_types.items()}
        self._types[getattr(torch, "float4_e2m1fn_x2", None)] = DType.U8  # pairs, for UNPACK

    def gpu_of(self, array: Any) -> int | None:
        if not (array.is_cuda or array.is_cpu):
            raise _unreachable(f"torch's {array.device.type} device")
        return array.get_device() if array.is_cuda else None

    def stream(self, gpu: int) -> int:
        """Private, but far faster than `torch.cuda.current_stream`."""
        return int(self.module._C._cuda_getCurrentRawStream(gpu))

    def maker(self, gpu: int | None) -> Maker:
        empty, types = self.module.empty_strided, self.torch_types
        where = self.module.device("cpu" if gpu is None else f"cuda:{gpu}")

        def make(dtype: DType, shape: Axes, strides: Axes, zeroed: bool) -> tuple[Any, int]:
            if gpu is None:
                require_memory(math.prod(shape) * dtype.size)
            try:
                new = empty(shape, strides, dtype=types[dtype], device=where)
            except self.module.OutOfMemoryError:
                raise out_of_memory(math.prod(shape) * dtype.size) from None
            return new.zero_() if zeroed else new, _address_of_new(new)

        return make

    def allocator(self, gpu: int) -> Callable[[int], Allocation]:
        def allocate(size: int) -> Allocation:
            try:
                memory = self.module.empty(size, dtype=self.module.uint8, device=gpu)
            except self.module.OutOfMemoryError:
                raise out_of_memory(size) from None
            return Held(_address_of_new(memory), memory)

        return allocate

    def type_of(self, array: Any) -> DType:
        if (dtype := self._types.get(array.dtype)) is None:
            raise TileBasicError(f"TileBASIC has no type for elements of {array.dtype}")
        return dtype

    def is_plain(self, array: Any) -> bool:
        return type(array).__torch_dispatch__ is self.module.Tensor.__torch_dispatch__

    def borrow(self, array: Any, stream: int | None) -> ArrayRef:
        dtype = self.type_of(array)
        if array.layout is not self.module.strided or array.is_nested or not self.is_plain(array):
            raise _not_dense()
        if self.module.nn.parameter.is_lazy(array):
            hint = "run its lazy module once first"
            raise TileBasicError("this tensor is uninitialised, and has no shape yet", hint=hint)
        readonly = False
        if array.is_neg() or array._is_zerotensor():  # its memory does not hold its values
            array, readonly = array.detach().clone(), True
        _require_elements(array)
        if stream is not None and stream != self.stream(array.get_device()):
            # This makes that stream wait for torch's.
            return super().borrow(array.detach(), stream)._replace(readonly=readonly)
        return ArrayRef(
            array.data_ptr(), dtype, tuple(array.shape), array.stride(), array, readonly
        )

    def derivative_of(self, array: Any) -> str | None:
        if array.requires_grad and self.module.is_grad_enabled():
            return "gradient"
        has_tangent = self.module.autograd.forward_ad.unpack_dual(array).tangent is not None
        return "forward-mode tangent" if has_tangent else None

    def note_change(self, array: Any) -> None:
        """So that autograd refuses to go back through the values that it saved."""
        self.module._C._increment_version((array,))

    def adopt(self, result: ArrayRef, gpu: int | None, example: Any) -> Any:
        torch, dtype = self.module, self.torch_types[result.dtype]
        if 0 in result.shape:
            return torch.empty(result.shape, dtype=dtype, device=example.device)
        owner: Any = result.owner
        memory = torch.from_numpy(owner.view(np.uint8)) if gpu is None else owner.owner
        # Detached, since autograd lets nobody change a view that a Function has returned.
        return memory.view(dtype).as_strided(result.shape, result.strides).detach()


def has_dispatch_mode(torch: Any) -> bool:
    """Whether something watches this thread's operators, as `make_fx` and fake tensors do."""
    count = torch._C._len_torch_dispatch_stack()
    if count or not torch.utils._python_dispatch._is_in_torch_dispatch_mode:
        return bool(count)
    return bool(torch._ops._len_torch_dispatch_stack_pre_dispatch())


def _tracer_of(kind: type) -> str | None:
    """The framework that uses values of this type as stand-ins for arrays."""
    if "jax" in sys.modules and issubclass(kind, sys.modules["jax"].core.Tracer):
        return "jax"
    is_torch = kind.__module__.startswith("torch._subclasses")
    return "torch" if is_torch and kind.__name__ in ("FakeTensor", "FunctionalTensor") else None


tracer_of: Callable[[type], str | None] = cache(_tracer_of)


def _not_dense() -> TileBasicError:
    return TileBasicError(
        "this tensor does not hold its own elements at fixed strides",
        hint="pass an ordinary dense tensor; under vmap, use a torch.library operator",
    )


@contextmanager
def unseen_by_jit(torch: Any) -> Iterator[None]:
    """While `torch.jit.trace` watches, a tensor's sizes are tensors."""
    warnings.warn(_UNSEEN_BY_JIT, torch.jit.TracerWarning, stacklevel=1)
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)


def _address_of_new(tensor: Any) -> int:
    """Under `torch.func` or a fake mode, what torch makes has no memory."""
    try:
        address: int = tensor.data_ptr()
    except RuntimeError:
        address = 0
    if not address and tensor.numel():
        raise TileBasicError(
            "torch is transforming this code, and gives a kernel no memory for its result",
            hint="call the kernel from a torch.library operator",
        )
    return address


def _require_elements(tensor: Any) -> None:
    """Sharded training frees the storage under its tensors, and vmap's tensors have none."""
    try:
        storage = tensor.untyped_storage()
        held = len(storage) // tensor.element_size() if storage.data_ptr() else 0
    except RuntimeError:
        raise _not_dense() from None
    if tensor.numel() and tensor.storage_offset() + reach(tensor.shape, tensor.stride())[1] > held:
        raise TileBasicError("this tensor's storage has been freed or made smaller")


NUMPY = NumPy("numpy")


def library_of(value: object) -> Library | None:
    """None if it is not an array."""
    kind: Any = type(value)
    return _library_of_type(kind)


@cache
def _library_of_type(kind: type) -> Library | None:
    torch = sys.modules.get("torch")
    if issubclass(kind, np.ndarray):
        return NUMPY
    if torch and issubclass(kind, torch.Tensor):
        return Torch()
    if not (hasattr(kind, "__dlpack__") or tracer_of(kind)):
        return None
    if isinstance(own := getattr(kind, "library", None), Library):
        return own
    package = kind.__module__.partition(".")[0]
    return CuPy(package) if package == "cupy" else Library(package)


def type_named(name: Any) -> DType | None:
    """The element type that a NumPy, torch or JAX type stands for."""
    if type(name).__module__ == "torch":
        return BY_NUMPY_NAME.get(str(name).removeprefix("torch."))
    if isinstance(name, type):
        name = np.dtype(name) if issubclass(name, np.generic) else getattr(name, "dtype", None)
    return BY_NUMPY_NAME.get(name.name) if isinstance(name, np.dtype) else None
