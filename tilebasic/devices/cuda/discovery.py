"""Finding a GPU, or saying why there is none. Without a driver, nothing heavy is imported."""

import ctypes
import threading
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar, cast

from tilebasic.devices.cuda import FORKED, LIBRARY
from tilebasic.errors import TileBasicError

if TYPE_CHECKING:
    from tilebasic.devices.cuda.device import CudaDevice
    from tilebasic.devices.cuda.target import Target

_OLDEST_DRIVER = 12000  # CUDA 12.0, the first to read PTX 8.0
_FIRST_WITH_PTX_81, _FIRST_WITH_PTX_86 = 12010, 12070
_NOT_INITIALIZED, _STUB_LIBRARY, _NO_DEVICE = 3, 34, 100
_NO_DRIVER = "no NVIDIA driver was found: install one, or use the cpu device"

_Device = TypeVar("_Device", bound="CudaDevice")
_devices: dict[tuple[type, int], "CudaDevice"] = {}
_opening = threading.Lock()


def open_device(kind: type[_Device], ordinal: int = 0) -> _Device:
    """A GPU's one device of this kind. If it is not usable, the error says why in one line."""
    if (kind, ordinal) not in _devices:
        with _opening:
            if (kind, ordinal) not in _devices:
                _devices[kind, ordinal] = _open(kind, ordinal)
    return cast(_Device, _devices[kind, ordinal])


def why_no_gpu(ordinal: int = 0, oldest_driver: int = _OLDEST_DRIVER) -> str | None:
    """None if `open_device` will work. It makes no context, which would take time and memory."""
    try:
        _usable_capability(ordinal)
        _started_library(oldest_driver)
    except TileBasicError as error:
        return error.message
    return None


def driver_version() -> str:
    """The newest CUDA that the driver runs, such as 12.4."""
    return _dotted(_ask(_started_library().cuDriverGetVersion))


def driver_mismatch() -> str | None:
    """What is wrong, and its cure, if cuda-bindings is for a later CUDA than the driver."""
    from importlib import metadata

    bindings, driver = metadata.version("cuda-bindings"), driver_version()
    needed, present = (int(version.partition(".")[0]) for version in (bindings, driver))
    if needed <= present:
        return None
    return (
        f"cuda-bindings {bindings} needs a driver for CUDA {needed}, and this one is for {driver}:"
        f" update the driver, or pip install 'cuda-bindings<{present + 1}'"
    )


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def target_for(capability: int, shared_bytes: int, driver: int) -> "Target":
    """The newest that a GPU runs. `capability` is 90 for sm_90, and `driver` 12040 for 12.4."""
    from tilebasic.devices.cuda.target import TARGETS

    portable = max(
        number for arch in TARGETS if arch[-1] != "a" and (number := int(arch[3:])) <= capability
    )
    target = TARGETS.get(f"sm_{capability}a") or TARGETS[f"sm_{portable}"]
    if target.has_wgmma and driver < _FIRST_WITH_PTX_86:
        target = replace(target, ptx_version=TARGETS["sm_90"].ptx_version)
    if driver < _FIRST_WITH_PTX_81:  # which sm_89 needs for F8
        target = replace(TARGETS["sm_86"] if capability == 89 else target, ptx_version=80)
    return replace(target, shared_bytes=shared_bytes)


def _open(kind: type[_Device], ordinal: int) -> _Device:
    capability = _usable_capability(ordinal)
    from tilebasic.devices.cuda.cuda_driver import CudaDriver

    driver, version = CudaDriver(ordinal), _ask(_started_library().cuDriverGetVersion)
    return kind(driver, target_for(capability, driver.shared_bytes, version))


def _usable_capability(ordinal: int) -> int:
    library = _started_library()
    count = _ask(library.cuDeviceGetCount)
    if not 0 <= ordinal < count:
        raise TileBasicError(f"there is no GPU {ordinal}: the driver shows {count}, counted from 0")
    device = _ask(library.cuDeviceGet, ordinal)
    major, minor = (_ask(library.cuDeviceGetAttribute, which, device) for which in (75, 76))
    if major < 8:
        raise TileBasicError(
            f"this GPU is sm_{major}{minor}, and TileBASIC needs sm_80 (Ampere) or later:"
            " use the cpu device"
        )
    try:
        import cuda.bindings.driver  # noqa: F401
    except ImportError:
        raise TileBasicError(
            "the cuda-bindings package is missing: pip install cuda-bindings, or use the cpu device"
        ) from None
    return 10 * major + minor


def _started_library(oldest: int = _OLDEST_DRIVER) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError:
        raise TileBasicError(_NO_DRIVER) from None
    if result := library.cuInit(0):
        causes = {
            _NOT_INITIALIZED: FORKED,
            _STUB_LIBRARY: _NO_DRIVER,
            _NO_DEVICE: "no GPU was found: check CUDA_VISIBLE_DEVICES, or use the cpu device",
        }
        other = f"the NVIDIA driver does not start (error {result}): see what nvidia-smi says"
        raise TileBasicError(causes.get(result, other))
    version = _ask(library.cuDriverGetVersion)
    if version < oldest:
        raise TileBasicError(
            f"the NVIDIA driver is for CUDA {_dotted(version)}, and TileBASIC needs"
            f" {_dotted(oldest)} or later: update the driver, or use the cpu device"
        )
    return library


def _ask(function: "ctypes._NamedFuncPointer", *arguments: int) -> int:
    answer = ctypes.c_int()
    function(ctypes.pointer(answer), *arguments)
    return answer.value
