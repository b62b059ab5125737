"""An export's two public functions.

The first reads its DLTensors into a frame's words, as `runtime/words.py` does with Python's arrays.
It then plays the checks of each plan, and the steps of the first that passes.
"""

from collections.abc import Mapping, Sequence

from tilebasic.devices.cpu.memory import Pointer
from tilebasic.devices.llvm.vectors import Variable, Vector, type_name
from tilebasic.devices.tape import DONE, FIRST_INPUT, STREAM
from tilebasic.export.code import ObjectCode, Platform
from tilebasic.export.guards import requirements
from tilebasic.export.interface import BAD_ARGUMENT, SYSTEM_ERROR, Parameter
from tilebasic.runtime.dlpack import CUDA, TYPE_CODES
from tilebasic.runtime.native_code import write_player
from tilebasic.runtime.plans import LaunchPlan
from tilebasic.runtime.words import ArrayKind
from tilebasic.semantics.dtypes import BOOL, F64, I32, I64, U8

ENTRY, ERROR = "entry", "last_error"
_TOO_LARGE = "sizes, strides and integers whose sums and products fit in 64 bits"


def write_entry(
    code: ObjectCode,
    platform: Platform,
    name: str,
    parameters: Sequence[Parameter],
    constants: Mapping[int, int],
    plans: Sequence[LaunchPlan],
) -> None:
    """`constants` are the words, by their places, that no parameter gives."""
    write_player(code)
    with code.function("PyEval_SaveThread", 0):  # the player and the pool have no GIL to let go of
        pass
    with code.function("PyEval_RestoreThread", 1):
        pass
    with code.function(ERROR, 0):
        code.give(code.address("message"))
    for number, plan in enumerate(plans):
        _write_plan(code, platform, name, parameters, plan, number)

    with code.function("call", len(parameters) + 1) as (start, *arguments):
        frame, device_id = Pointer.at(start), Variable(code.constant(-1))
        for place, word in constants.items():
            (frame + FIRST_INPUT + place).store(word)
        for parameter, argument in zip(parameters, arguments, strict=True):
            words = frame + FIRST_INPUT + parameter.first
            if isinstance(parameter.kind, ArrayKind):
                _read_tensor(code, platform, parameter, argument, words, device_id)
                continue
            if (dtype := parameter.kind.dtype).is_integer and dtype.size < 8:
                is_outside = (argument < dtype.limits[0]) | (argument > dtype.limits[1])
                message = f"{parameter.name.rstrip('%')} does not fit in {dtype}"
                code.fail_if(is_outside, BAD_ARGUMENT, message)
            words.store(argument & 1 if dtype is BOOL else argument)  # C sets only a bool's byte
        furthest, nearest = Variable(code.zero), Variable(code.zero)
        for number in range(len(plans)):
            outcome = code.invoke(f"check{number}", start)
            with code.when(outcome.equals(DONE)):
                (frame + -1).store(platform.open_session(code, device_id.value))
                code.give(code.invoke(f"run{number}", start))
            nearest.value = (-outcome > furthest.value).choose(code.constant(number), nearest.value)
            furthest.value = furthest.value.at_least(-outcome)
        for number in range(len(plans)):
            with code.when(nearest.value.equals(number)):
                code.give(code.invoke(f"explain{number}", furthest.value - 1))

    kinds = [F64 if p.c_type.startswith("double") else I64 for p in parameters]
    given = [Vector(code, kind, 1, f"%p{at}") for at, kind in enumerate([*kinds, I64])]
    with code.function("with_frame", len(given)) as (*values, stream):
        most = max(len(plan.playback.frame_type()) for plan in plans)
        block = code.invoke("malloc", 8 * (most + 1))
        code.fail_if(block.equals(0), SYSTEM_ERROR, "out of memory")
        (Pointer.at(block) + 1 + STREAM).store(stream)
        status = code.invoke("call", block + 8, *values)
        code.invoke("free", block)
        code.give(status)
    with code.define(type_name(I32), ENTRY, given):
        Pointer(code, "@message", U8).store(0)
        status = code.invoke("with_frame", *(x.view(I64) for x in given))
        code.write(f"ret {status.resize(I32)}")


def _read_tensor(
    code: ObjectCode,
    platform: Platform,
    parameter: Parameter,
    address: Vector,
    words: Pointer,
    device_id: Variable,
) -> None:
    def refuse(condition: Vector, complaint: str, *values: Vector) -> None:
        code.fail_if(condition, BAD_ARGUMENT, f"{parameter.name.rstrip('%')} {complaint}", *values)

    assert isinstance(parameter.kind, ArrayKind)
    dtype, rank = parameter.kind.dtype, parameter.kind.rank
    refuse(address.equals(0), "is NULL")
    data, device, form, shape, strides, offset = (
        (Pointer.at(address) + n).load() for n in range(6)
    )
    kind, usual, is_near = device & 0xFFFF_FFFF, platform.device_types[0], device.equals(-1)
    for each in platform.device_types:
        is_near |= kind.equals(each)
    refuse(~is_near, f"has the device_type %lld, but the code needs {usual}", kind)
    if usual == CUDA:
        with code.when(kind.equals(CUDA)):
            is_apart = (device_id.value >= 0) & device_id.value.differs(device >> 32)
            refuse(is_apart, "is not on the same GPU as the arrays before it")
            device_id.value = device >> 32
    ndim, wanted = form.resize(I32).resize(I64), TYPE_CODES[dtype] | dtype.bits << 8 | 1 << 16
    complaint = f"must hold {dtype}: its dtype must be {{{TYPE_CODES[dtype]}, {dtype.bits}, 1}}"
    refuse((form >> 32).differs(wanted), complaint)
    refuse(ndim.differs(rank), f"has ndim = %lld, but the code needs {rank}", ndim)
    refuse(shape.equals(0), "has a NULL shape")
    extents = [(Pointer.at(shape) + axis).load() for axis in range(rank)]
    step, has_elements = code.constant(1), code.constant(True, BOOL)
    for axis, extent in enumerate(extents):
        refuse(extent < 0, f"has a negative size along axis {axis}")
        (words + 1 + axis).store(extent)
        has_elements &= extent > 0
    refuse(has_elements & data.equals(0), "has NULL for its data")
    for axis in reversed(range(rank)):
        stride = Variable(step)
        with code.when(strides.differs(0)):
            stride.value = (Pointer.at(strides) + axis).load()
        # A stride that is never stepped along may be anything, so it is what the code assumes.
        matters, assumed = has_elements & (extents[axis] > 1), parameter.example[1 + rank + axis]
        (words + 1 + rank + axis).store(matters.choose(stride.value, assumed))
        step *= extents[axis]
    words.store(data + offset)


def _write_plan(
    code: ObjectCode,
    platform: Platform,
    name: str,
    parameters: Sequence[Parameter],
    plan: LaunchPlan,
    number: int,
) -> None:
    tape = plan.playback
    with code.function(f"tape{number}", 0):
        code.give(code.words(tape.words.tolist()) + 8 * len(tape.constants))
    with code.function(f"check{number}", 1) as (start,):
        code.give(code.invoke("play", code.invoke(f"tape{number}"), start, 0))

    with code.function(f"explain{number}", 1) as (at,):
        need = Variable(code.text(_TOO_LARGE))
        for place, requirement in requirements(tape, parameters):
            need.value = at.equals(place).choose(code.text(requirement), need.value)
        code.fail(BAD_ARGUMENT, f"{name} needs %s", need.value)

    with code.function(f"steps{number}", 1) as (start,):
        frame = Pointer.at(start)
        for array in plan.new_arrays:
            code.fail_if((frame + array.register).load().equals(0), SYSTEM_ERROR, "out of memory")
        code.status.store(0)
        outcome = code.invoke("play", code.invoke(f"tape{number}"), start, tape.first_step)
        is_unexplained = outcome.differs(DONE) & code.status.load().equals(0)
        code.fail_if(is_unexplained, BAD_ARGUMENT, f"{name} needs {_TOO_LARGE}")
        code.give(code.status.load())

    with code.function(f"run{number}", 1) as (start,):
        frame = Pointer.at(start)
        session, stream, arenas = (frame + -1).load(), (frame + STREAM).load(), []
        for array in plan.new_arrays:
            arena = platform.allocate(code, (frame + array.layout).load(), array.zeroed, stream)
            arenas.append(arena)
            (frame + array.register).store(arena)
            for part, offset in array.later_parts:
                (frame + part).store(arena + (frame + offset).load())
        status = platform.run(code, session, stream, lambda: code.invoke(f"steps{number}", start))
        for arena in arenas:
            with code.when(arena.differs(0)):
                platform.free(code, arena, stream)
        code.give(status)
