"""Writes a call as a header and an object file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilebasic.atomic import replacing, writing
from tilebasic.check.arguments import ScalarArgument
from tilebasic.devices.base import Device
from tilebasic.devices.cpu.device import CpuDevice
from tilebasic.devices.cpu.target import X86_LEVELS, host_target, named_target
from tilebasic.devices.cuda.device import CudaDevice
from tilebasic.devices.cuda.target import TARGETS
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.calls import match_arguments
from tilebasic.export.code import ObjectCode
from tilebasic.export.cpu import CpuPlatform
from tilebasic.export.cuda import CudaPlatform, cuda_platform
from tilebasic.export.entry import ENTRY, ERROR, write_entry
from tilebasic.export.interface import Parameter, function_name, header
from tilebasic.export.linking import link
from tilebasic.export.recording import Recording, describe
from tilebasic.ir.core import Shape
from tilebasic.ir.symbols import generalising
from tilebasic.operations.builder import flatten
from tilebasic.runtime import tuning
from tilebasic.runtime.arrays import strided_array
from tilebasic.runtime.binding import Call
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.variants import current_variants
from tilebasic.runtime.words import ArrayKind, NumberKind
from tilebasic.semantics.dtypes import BOOL
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine, dtype_of

ARCHITECTURES = (*TARGETS, *X86_LEVELS, "neon")
_SMS = {"sm_80": 108, "sm_86": 84, "sm_89": 128, "sm_90": 132, "sm_100": 148, "sm_120": 170}


def export(
    routine: Routine,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    over: Shape,
    path: str,
    device: Device,
    arch: str | None,
) -> None:
    name, platform = function_name(path), _platform(device, arch)
    given = _arguments(routine, args, keywords, over, platform)
    declared = {parameter.name.key: parameter for parameter in routine.node.parameters}
    flags = [
        k for k, x in given.items() if isinstance(x, bool | np.bool_) and not declared[k].is_const
    ]
    given |= {key: int(given[key]) for key in flags}
    recording = Recording(routine, list(given), flags, len(over), platform)
    if isinstance(routine.node, ast.Function):
        recording.plan(describe(list(given.values())))  # which finds what it returns
    results = recording.results
    described = describe([*given.values(), *results, *over])

    names = [None if declared[key].is_const else declared[key].name.text for key in given]
    names += (f"result{at + 1 if len(results) > 1 else ''}" for at in range(len(results)))
    parameters, constants, first = [], dict[int, int](), 0
    for text, value in zip(
        names + [None] * len(over), [*given.values(), *results, *over], strict=True
    ):
        alone = describe([value])
        if text and isinstance(kind := alone.kinds[0], ArrayKind | NumberKind):
            kind = NumberKind(BOOL, False) if text.upper() in flags else kind
            parameters.append(Parameter(text, kind, first, alone.words))
        elif any(isinstance(x, HostArray) for x in flatten([value])):
            raise TileBasicError("C cannot pass an array in a tuple", hint="make it a parameter")
        else:
            constants |= dict(enumerate(alone.words, first))
        first += len(alone.words)

    plans = recording.plans(described, parameters)
    code = ObjectCode(platform.host, platform.links)
    others = platform.write_support(code)
    write_entry(code, platform, name, parameters, constants, plans)
    public = {ENTRY: name, ERROR: f"{name}_error"}
    compiled = link([(str(code), platform.host, ""), *others], platform.host, public)
    declarations = header(name, routine.name, platform.runs_on, parameters)
    with writing(path):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with replacing(f"{path}.h") as text_file, replacing(f"{path}.o") as object_file, writing(path):
        text_file.write_text(declarations, "utf-8")
        object_file.write_bytes(compiled)


def _platform(device: Device, arch: str | None) -> CpuPlatform | CudaPlatform:
    if arch is not None and arch not in ARCHITECTURES:
        hint = f"the choices are {', '.join(ARCHITECTURES)}"
        raise TileBasicError(f"there is no architecture called {arch}", hint=hint)
    here = host_target()
    is_arm = arch == "neon" or (here.is_arm and arch not in X86_LEVELS)
    triple = f"{'aarch64' if is_arm else 'x86_64'}-unknown-linux-gnu"
    host = replace(named_target("neon" if is_arm else "baseline"), triple=triple)
    if arch in TARGETS:
        return cuda_platform(device, TARGETS[arch], _SMS[arch.removesuffix("a")], host)
    if arch is None and isinstance(device, CudaDevice):
        return cuda_platform(device, None, 0, host)
    levels = (
        ["neon"] if is_arm else [x for x in X86_LEVELS if named_target(x).enabled <= here.enabled]
    )
    like = device if isinstance(device, CpuDevice) else CpuDevice()
    return CpuPlatform(named_target(arch or levels[-1]), host, like)


def _arguments(
    routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape, device: Device
) -> dict[str, Any]:
    """In the order of their parameters. An OUT array that was left out is as a launch makes it."""
    if isinstance(routine.node, ast.Function):
        given = match_arguments(routine, args, keywords)
    else:
        with deep_stack(), generalising():
            call = Call(current_variants(routine), args, keywords, over, device)
            tuning.choose(call, device)  # which may widen them
        made = {k: strided_array(x.dtype, x.shape, x.strides) for k, x in call.outputs.items()}
        given = call.given | made
        for key, argument in call.arguments.items():  # or C would cut its 0.5 down to 0
            is_float = isinstance(argument, ScalarArgument) and argument.dtype.is_float
            if is_float and key in given and not dtype_of(given[key]).is_float:
                given[key] = float(given[key])
    return {p.name.key: given[p.name.key] for p in routine.node.parameters if p.name.key in given}
