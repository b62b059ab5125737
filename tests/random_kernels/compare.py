"""Runs a case on a device and on the reference, and says how they differ."""

import contextlib
import io
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

import tilebasic as tb
from tilebasic.devices.cpu.device import CpuDevice
from tilebasic.devices.cpu.target import X86_LEVELS, CpuTarget, host_target
from tilebasic.errors import DoesNotFit

EMULATED = ("sm_80", "sm_90a", "sm_120")
# The host's own instructions, in the loops that another processor would get.
IMITATED = {
    "like-avx512": {"vector_bytes": 64, "registers": 32},
    "like-neon": {"vector_bytes": 16, "registers": 32},
}
DEVICES = ("cpu", "gpu", *X86_LEVELS, *IMITATED, *EMULATED)
_EXPECTED_FAILURE = "found a three"


def open_device(name):
    if name in EMULATED:
        from tests.emulator import emulated_gpu

        return emulated_gpu(name)
    if name in IMITATED:
        device = CpuDevice()
        # The class's name is part of the cache's key.
        device.target = type(name, (CpuTarget,), IMITATED[name])(*astuple(host_target()))
        return device
    return name if name == "gpu" else CpuDevice(target="host" if name == "cpu" else name)


class Outcome(NamedTuple):
    blocks: list
    printed: str
    failure: str


def run(case, device, fence=None):
    rng = np.random.default_rng(case.seed)
    blocks, arrays = zip(*(argument.make(rng, fence) for argument in case.arguments), strict=True)
    failure = ""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            tb.compile(case.source, device=device).Trial(*arrays, 3)
            tb.sync()
        except tb.TileBasicError as error:
            if isinstance(error, DoesNotFit) or _EXPECTED_FAILURE not in error.message:
                raise
            failure = error.message
    return Outcome(blocks, printed.getvalue(), failure)


def differences(case, device):
    """Lines that describe each one. Raises `DoesNotFit` for a case too large for the device."""
    fence = (
        (None, "after", "before", "after")[case.seed % 4] if isinstance(device, CpuDevice) else None
    )
    wanted, got = run(case, "reference", fence), run(case, device, fence)
    if wanted.failure or got.failure:  # the arrays are then partly written
        return [f"failed with {got.failure!r}, not {wanted.failure!r}"] * (got[2] != wanted[2])
    found = [f"printed\n{got.printed}instead of\n{wanted.printed}"] * (got[1] != wanted[1])
    for argument, ours, theirs in zip(case.arguments, got.blocks, wanted.blocks, strict=True):
        if (wrong := np.flatnonzero(~_agree(ours, theirs, argument))).size:
            first = wrong[:6]
            found.append(
                f"{argument.name} differs in {wrong.size} places, by more than "
                f"{argument.tolerance:.2g}: at {first} of its block, "
                f"{ours[first]} should be {theirs[first]}"
            )
    return found


def _agree(ours, theirs, argument):
    if not argument.dtype.is_float:
        return ours == theirs
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    return np.isclose(ours, theirs, rtol=0, atol=argument.tolerance, equal_nan=True)
