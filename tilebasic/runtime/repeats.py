"""The quick way to the plan of a call that a program repeats, as a time step or an iteration does.

A `Description` takes several times as long to make as a small kernel takes to run. So a call that
has only arrays, numbers and constants leaves a Python function behind, which describes arguments of
just those kinds and tries the same plan. For `Scale(X, by)` on an F64 vector it is, in short:

    x0, x1 = values
    if x0.dtype is not F64 or type(x1) is not float: return NotImplemented
    pack(frame, x0.storage.address(device) + x0.offset * 8, *x0.shape, *x0.strides, x1)
    if play(frame, the checks) != DONE: return NotImplemented
    x0.storage.pointer(place, True)
    play(frame, the steps)

The plan's guards decide as usual, so the arrays may be swapped, new or sliced, and the numbers may
change. The function holds no array, so it keeps none alive.
"""

import struct
from collections.abc import Hashable, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from tilebasic.devices.base import Device
from tilebasic.runtime.arrays import movable
from tilebasic.runtime.plans import LaunchPlan, PlanTable, Repeat
from tilebasic.runtime.storage import Storage
from tilebasic.runtime.words import is_bare
from tilebasic.semantics.dtypes import DType
from tilebasic.values.core import HostArray, NotGiven, Routine
from tilebasic.values.unrounded import Unrounded

INTERPRET = object()  # in place of the result of a call that has no plan

_MOST_SITES, _MOST_PLANS = 256, 4  # for each routine, and for each site
_FORMATS: dict[type, str] = dict.fromkeys((int, np.int32, np.int64), "q")
_FORMATS |= dict.fromkeys((float, np.float32, np.float64, Unrounded), "d")
_KINDS = frozenset({HostArray, *_FORMATS, bool, str, DType, NotGiven, Routine})

# A `struct.error` means a large integer, or an array that is not on the device yet.
_SOURCE = """
def repeat(values, place, make):
    if len(values) != {count} or place.device is not device:
        return NotImplemented
    [{names}] = values
    if {differs}:
        return NotImplemented
    {storages}
    frame = frame_type()
    try:
        pack(frame, first_input, {words})
    except error:
        return NotImplemented
    if play(code, frame, 0):
        return NotImplemented
    {uses}
    {run}
"""
_RUN = "return run(frame, place.stream, make)"
_INTERPRET = "return interpret"
_RUN_IN_PLACE = """frame[stream] = place.stream
    if at := play(code, frame, first_step):
        resume(frame, at)"""


def remember(
    plans: PlanTable, site: Hashable, plan: LaunchPlan, values: Sequence[Any], device: Device
) -> None:
    """Let the next call at the site try this plan first, if its values are of the usual kinds."""
    kinds, known = tuple(map(type, values)), plans.repeats.get(site, ())
    is_usual = _KINDS.issuperset(kinds) and not any(type(x) is int and x >> 63 > 0 for x in values)
    if is_usual and not any(x.plan is plan and x.kinds == kinds for x in known):
        if len(plans.repeats) >= _MOST_SITES:
            plans.repeats.clear()
        repeat = Repeat(plan, kinds, _written(plan, values, device))
        plans.repeats[site] = (repeat, *known[: _MOST_PLANS - 1])


def _written(plan: LaunchPlan, values: Sequence[Any], device: Device) -> FunctionType:
    """No text of the program's goes into it."""
    from tilebasic.devices.tape import FIRST_INPUT, STREAM

    playback, differs, words, form, arrays = plan.playback, ["False"], [], "", []
    known: dict[str, Any] = {"device": device, "Storage": Storage, "movable": movable}
    for at, value in enumerate(values):
        x, known[f"type{at}"] = f"x{at}", type(value)
        differs.append(f"type({x}) is not type{at}")
        if isinstance(value, HostArray):
            rank, known[f"dtype{at}"] = len(value.shape), value.dtype
            differs += [f"{x}.dtype is not dtype{at}", f"len({x}.shape) != {rank}"]
            differs.append(f"{'not ' * value.readonly}{x}.readonly")
            if is_bare(value):
                differs.append(f"not ({x}.tile is {x}.pad is {x}.coordinates)")
            words.append(f"s{at}.address(device) + {x}.offset * {value.dtype.size}")
            words += [f"{x}.{part}[{n}]" for part in ("shape", "strides") for n in range(rank)]
            form += "q" * (1 + 2 * rank)
            arrays.append(at)
        elif type(value) in _FORMATS:
            words.append(x)
            form += _FORMATS[type(value)]
        else:
            known[f"constant{at}"] = value
            differs.append(f"{x} != constant{at}")
    storage = "s{0} = s{0} if type(s{0} := x{0}.storage) is Storage else movable(x{0})"
    uses = (f"s{arrays[use.place]}.pointer(place, {bool(use.is_written)})" for use in plan.uses)
    is_finished_here = plan.new_arrays or plan.result
    source = _SOURCE.format(
        count=len(values),
        names=", ".join(f"x{at}" for at in range(len(values))),
        differs=" or ".join(differs),
        storages="; ".join(map(storage.format, arrays)),
        words=", ".join(words),
        uses="; ".join(uses),
        run=_INTERPRET if plan.interprets else _RUN if is_finished_here else _RUN_IN_PLACE,
    )
    known |= {"pack": struct.Struct(form).pack_into, "error": struct.error, "run": plan.run}
    known |= {"play": playback.player(), "code": playback.pointer, "resume": playback.resume}
    known |= {"frame_type": playback.frame_type, "first_step": playback.first_step}
    known |= {"first_input": 8 * FIRST_INPUT, "stream": STREAM, "interpret": INTERPRET}
    # Python adapts a function's code to its globals, so each needs a copy.
    return FunctionType(_compiled(source).replace(), known)


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    code: CodeType = compile(source, "<repeat>", "exec").co_consts[0]
    return code
