"""Finds devices, and opens each one when it is first needed."""

import os
from functools import cache
from weakref import WeakSet

from tilebasic.devices import DEVICE_NAMES
from tilebasic.devices.base import Device
from tilebasic.errors import MissingPackage, TileBasicError
from tilebasic.packages import is_installed
from tilebasic.runtime.locks import freed_in_children

_VARIABLE = "TILEBASIC_DEVICE"

_opening = freed_in_children()
_in_use: WeakSet[Device] = WeakSet()


def check_device_name(name: object, source: str = "") -> str:
    if not isinstance(name, str) or name.strip().lower() not in DEVICE_NAMES:
        raise TileBasicError(
            f"there is no device called {name!r}{source}",
            hint=f"the devices are {', '.join(DEVICE_NAMES[:-1])} and {DEVICE_NAMES[-1]}",
        )
    return name.strip().lower()


def find_device(wanted: str | Device | None = None, ordinal: int = 0) -> Device:
    """By default, the one that TILEBASIC_DEVICE names, else a GPU if one is usable, else cpu."""
    if wanted is None and (setting := os.environ.get(_VARIABLE)):
        wanted = check_device_name(setting, f" (from {_VARIABLE})")
    with _opening:
        if isinstance(wanted, Device):
            device = wanted
        else:
            device = _best() if wanted is None else _open(check_device_name(wanted), ordinal)
        _in_use.add(device)
    return device


def synchronize_all() -> None:
    with _opening:
        devices = list(_in_use)
    for device in devices:
        device.synchronize()
        device.raise_unclaimed()


def why_no_compiler() -> str | None:
    """None if kernels can be compiled. Otherwise `reference` is the only device."""
    return None if is_installed("llvmlite") else "llvmlite is not installed"


@cache
def _best() -> Device:
    if why_no_compiler():
        return _open("reference", 0)
    from tilebasic.devices.cuda.discovery import why_no_gpu

    return _open("cpu" if why_no_gpu() else "gpu", 0)


@cache
def _open(name: str, ordinal: int) -> Device:
    if name != "reference" and why_no_compiler():
        raise MissingPackage.called("llvmlite")
    if name == "gpu":
        from tilebasic.devices.gpu.device import open_gpu

        return open_gpu(ordinal)
    if name == "tileir":
        from tilebasic.devices.tileir.device import open_tileir

        return open_tileir(ordinal)
    if name == "cpu":
        from tilebasic.devices.cpu.device import CpuDevice

        return CpuDevice()
    from tilebasic.devices.reference.device import ReferenceDevice

    return ReferenceDevice()
