"""The launch path as machine code, written with LLVM once for each machine.

- `play(code, frame, first)` plays a tape, as `devices/tape.py` describes.
- `describe(known, values, kinds, frame, place)` does what `words.py` does, for a tuple of NumPy
  arrays, torch tensors, a program's arrays and tuples, numbers and constants. It declines whatever
  is unusual, and so raises no errors. The values themselves follow the kinds, one after another.
- `call(state, values)` is a Python function. It describes the values, and plays the first route
  whose kinds are theirs and whose guards pass. With no such route, it calls Python's own way.
"""

import ctypes
from collections.abc import Callable
from functools import partial

from tilebasic.devices.cpu.code import CpuCode
from tilebasic.devices.cpu.memory import Pointer, Struct
from tilebasic.devices.cpu.target import CpuTarget
from tilebasic.devices.llvm.vectors import Variable, Vector
from tilebasic.devices.tape import (
    CODES,
    DONE,
    FIRST_INPUT,
    FRAME,
    INSTRUCTION_WORDS,
    MOST_ARGUMENTS,
    STREAM,
)
from tilebasic.semantics.dtypes import BOOL, F32, F64, I32, I64, U8, U32
from tilebasic.values.core import MAX_AXES

_HEAD = object.__basicsize__ // 8  # the words of PyObject_HEAD, the last of which is the type
# After the head: NumPy 2's PyArrayObject_fields, and the element size in its PyArray_Descr.
_DATA, _RANK, _SHAPE, _STRIDES, _, _DESCRIPTOR, _FLAGS = range(_HEAD, _HEAD + 7)
_ELEMENT_SIZE = _HEAD + 3
_ALIGNED_AND_WRITEABLE = 0x500
_METHOD = "PyObject_VectorcallMethod"
_CUDA = 2  # DLPack's device type
# The tape, its first step, whether Python must play it, whether it has a result, and a bit for each
# value: the tensors that it writes, the program's arrays that it uses, and those that it writes.
_ROUTE_HEAD = 7
_ROUTES, _OTHERWISE, _KNOWN, _PLACE = range(4)  # the state of `call`


def module(
    target: CpuTarget, known: type[ctypes.Structure], frame_words: int, most_values: int
) -> str:
    code = CpuCode(target)
    write_player(code)
    _write_lister(code, most_values)
    with code.function("describe", 5) as (address, values, kinds, frame, place):
        _ArgumentDescriber(code, Struct(known, address), Pointer.at(frame), place).run(
            values, kinds, most_values
        )
    _call(code, known, frame_words, most_values)
    return str(code)


def _word(address: Vector, place: Vector | int = 0) -> Vector:
    return (Pointer.at(address) + place).load()


def _item(code: CpuCode, items: Vector, place: Vector | int) -> Vector:
    return code.invoke("PyTuple_GetItem", items, place)


def _field(code: CpuCode, known: Struct, owner: Vector, name: str) -> Vector:
    """An attribute that is sure to be there, and that its owner keeps alive."""
    found = code.invoke("PyObject_GetAttr", owner, getattr(known, f"field_{name}").load())
    code.invoke("Py_DecRef", found)
    return found


def _method(code: CpuCode, name: Vector, *arguments: Vector) -> Vector:
    """The first argument is its owner."""
    cells = Pointer(code, code.slot(f"[{len(arguments)} x i64]"), I64)
    for at, argument in enumerate(arguments):
        (cells + at).store(argument)
    return code.invoke(_METHOD, name, cells.address, len(arguments), 0)


def _storage(code: CpuCode, known: Struct, array: Vector) -> Vector:
    """As `movable`."""
    storage = Variable(_field(code, known, array, "storage"))
    with code.when(_word(storage.value, _HEAD - 1).equals(known.retyped.load())):
        storage.value = _field(code, known, storage.value, "base")
    return storage.value


# ---------------------------------------------------------------- playing a tape


def write_player(code: CpuCode) -> None:
    with code.function("play", 3) as (tape, frame, first):
        (Pointer.at(frame) + FRAME).store(frame)
        at = Variable(first)
        with code.repeat():
            start = tape + at.value * (8 * INSTRUCTION_WORDS)
            operation, result, *places = (_word(start, n) for n in range(INSTRUCTION_WORDS))
            a, b, c = (_word((place < 0).choose(tape, frame), place) for place in places)
            at.value += 1
            labels, done = [code.label() for _ in CODES], code.label()
            cases = " ".join(f"i64 {number}, label %{label}" for number, label in enumerate(labels))
            code.write(f"switch {operation}, label %{labels[0]} [{cases}]")
            for name, label in zip(CODES, labels, strict=True):
                code.go_on_at(label)
                if (value := _operation(code, name, a, b, c, at)) is not None:
                    (Pointer.at(frame) + result).store(value.resize(I64))
                code.jump(done)
            code.go_on_at(done)


def _operation(
    code: CpuCode, name: str, a: Vector, b: Vector, c: Vector, at: Variable
) -> Vector | None:
    match name:
        case "end":
            code.give(DONE)
        case "guard":
            with code.when((a < b) | (a > c)):
                code.give(-at.value)
        case "stop":
            with code.when(a.differs(0)):
                code.give(at.value)
            return code.zero
        case "store":
            with code.when(c.differs(0)):
                Pointer.at(a).store(b)
        case "call" | "call_without_gil":
            result = Variable(code.zero)
            with code.when(c.differs(0)):
                state = code.invoke("PyEval_SaveThread") if name != "call" else None
                result.value = code.invoke(a, *(_word(b, n) for n in range(MOST_ARGUMENTS)))
                if state:
                    code.invoke("PyEval_RestoreThread", state)
            return result.value
        case "add" | "sub" | "mul":
            pair = code.call("{i64, i1}", f"llvm.s{name}.with.overflow.i64", a, b)
            parts = (code.assign(f"extractvalue {{i64, i1}} {pair}, {n}") for n in range(2))
            value, overflows = (
                Vector(code, t, 1, x) for t, x in zip((I64, BOOL), parts, strict=True)
            )
            with code.when(overflows, rarely=True):
                code.give(-at.value)
            return value
        case "floordiv" | "mod":
            with code.when(b.equals(-1) & a.equals(-(1 << 63)), rarely=True):
                code.give(-at.value)
            divisor = b.equals(0).choose(1, b)
            rest = a % divisor
            is_low = rest.differs(0) & ((rest ^ divisor) < 0)
            if name == "mod":
                return is_low.choose(rest + divisor, rest)
            return b.equals(0).choose(0, a / divisor - is_low.resize(I64))
        case _:
            return _SIMPLE[name](a, b, c)
    return None


_SIMPLE: dict[str, Callable[[Vector, Vector, Vector], Vector]] = {
    "load": lambda a, b, c: _word(a),
    "min": lambda a, b, c: a.at_most(b),
    "max": lambda a, b, c: a.at_least(b),
    "and": lambda a, b, c: a & b,
    "or": lambda a, b, c: a | b,
    "shl": lambda a, b, c: a << b,
    "shr": lambda a, b, c: a >> b,
    "lt": lambda a, b, c: a < b,
    "eq": lambda a, b, c: a.equals(b),
    "select": lambda a, b, c: a.differs(0).choose(b, c),
    "move": lambda a, b, c: a,
    "to_f64": lambda a, b, c: a.convert("sitofp", F64).view(I64),
    "round_to_f32": lambda a, b, c: _single(a).convert("fpext", F64).view(I64),
    "f32_bits": lambda a, b, c: _single(a).view(U32),
}


def _single(word: Vector) -> Vector:
    return word.view(F64).convert("fptrunc", F32)


# ---------------------------------------------------------------- describing arguments


def _items_after(kinds: Vector, most_values: int) -> Vector:
    return kinds + 8 * (2 * most_values + 2)


def _write_lister(code: CpuCode, most_values: int) -> None:
    """Adds a tuple's items to a list of `count`, and gives the new count, unless it is too long.

    An item of the type `nested` is followed by its own.
    """
    with code.function("list_items", 4) as (values, nested, items, first):
        count = Variable(first)
        for place in code.count(0, code.invoke("PyTuple_Size", values)):
            with code.when(count.value >= most_values):
                code.give(most_values + 1)
            (Pointer.at(items) + count.value).store(value := _item(code, values, place))
            count.value += 1
            with code.when(_word(value, _HEAD - 1).equals(nested)):
                count.value = code.invoke("list_items", value, nested, items, count.value)
        code.give(count.value)


_Reader = Callable[[Vector], tuple[Vector, Vector]]  # adds a value's words, and gives its kinds


class _ArgumentDescriber:
    """Writes two kinds for each value, after two for the call. Gives the frame's end, or -1."""

    def __init__(self, code: CpuCode, known: Struct, frame: Pointer, place: Vector) -> None:
        """`place` is the `Placement` of a program's call, and None for Python's."""
        self.code, self.known, self.frame, self.place = code, known, frame, place
        self.end = Variable(code.constant(FIRST_INPUT))
        self.device = Variable(code.zero)  # DLPack's type and number, once a tensor has been met
        self.declined = code.label()

    def run(self, values: Vector, kinds: Vector, most_values: int) -> None:
        code, known = self.code, self.known
        is_program, items = self.place.differs(known.none.load()), _items_after(kinds, most_values)
        nested = is_program.choose(known.tuple.load(), 0)  # Python flattens its own
        count = code.invoke("list_items", values, nested, items, 0)
        self._decline_if(count > most_values)
        for place in code.count(0, count):
            value, done = _word(items, place), code.label()
            kind, own = _word(value, _HEAD - 1), Pointer.at(kinds) + (place * 2 + 2)
            base = code.invoke("PyDict_GetItem", known.bases.load(), kind)
            readers: list[tuple[Vector, _Reader]] = [
                (kind.equals(nested), lambda x: (nested, code.invoke("PyTuple_Size", x))),
                (base.equals(0), lambda value: (value, code.constant(-1))),  # a constant
                (base.equals(known.host_array.load()), self._host_array),
                (base.equals(known.ndarray.load()), self._ndarray),
                (base.equals(known.int.load()), self._int),
                (base.equals(known.float.load()), self._float),
                (code.constant(True, BOOL), self._tensor),
            ]
            for condition, describe in readers:
                with code.when(condition):
                    for at, word in enumerate(describe(value)):
                        (own + at).store(word)
                    code.jump(done)
            code.go_on_at(done)
        Pointer.at(kinds).store(count)
        with code.when(is_program):
            stream = code.invoke("PyLong_AsVoidPtr", _item(code, self.place, 1))
            (self.frame + STREAM).store(stream)
            (Pointer.at(kinds) + 1).store(_item(code, self.place, 0))
            code.give(self.end.value)
        (self.frame + STREAM).store(0)
        with code.when(self.device.value.differs(0)):
            self._check_torch()
        (Pointer.at(kinds) + 1).store(self._stream_or_setting())
        code.give(self.end.value)
        code.go_on_at(self.declined)
        # The same is asked again in Python, which says what is wrong. Ctrl-C must get through.
        with code.when(code.invoke("PyErr_Occurred").differs(0)):
            is_usual = code.invoke("PyErr_ExceptionMatches", known.exception.load(), gives=I32)
            with code.when(is_usual.differs(0)):
                code.invoke("PyErr_Clear")
        code.give(-1)

    def _decline_if(self, condition: Vector) -> None:
        self.code.jump_if(condition, self.declined)

    def _add(self, word: Vector) -> None:
        (self.frame + self.end.value).store(word)
        self.end.value += 1

    def _add_axes(
        self, address: Vector, rank: Vector, shape: Vector, strides: Vector, unit: Vector | int
    ) -> None:
        self._decline_if((rank < 1) | (rank > MAX_AXES) | strides.equals(0))
        self._add(address)
        for axis in self.code.count(0, rank):
            self._add(_word(shape, axis))
        for axis in self.code.count(0, rank):
            self._add(_word(strides, axis) / unit)

    def _float(self, value: Vector) -> tuple[Vector, Vector]:
        self._add(self.code.invoke("PyFloat_AsDouble", value, gives=F64).view(I64))
        return _word(value, _HEAD - 1), self.code.zero

    def _int(self, value: Vector) -> tuple[Vector, Vector]:
        self._add(self._integer(value))
        return _word(value, _HEAD - 1), self.code.zero

    def _integer(self, value: Vector) -> Vector:
        number = self.code.invoke("PyLong_AsLongLong", value)
        with self.code.when(number.equals(-1)):
            self._decline_if(self.code.invoke("PyErr_Occurred").differs(0))
        return number

    def _host_array(self, value: Vector) -> tuple[Vector, Vector]:
        """Its kinds tell whether it `is_bare`. One with no memory on the device is declined."""
        code, known, none = self.code, self.known, self.known.none.load()
        field = partial(_field, code, known)
        self._decline_if(self.place.equals(none))
        storage, device = _storage(code, known, value), _item(code, self.place, 0)
        start = Variable(code.zero)
        for is_ready in code.branches(field(storage, "ready_on").equals(device)):
            if is_ready:
                start.value = self._integer(field(storage, "ready_at"))
                continue
            address = _method(code, known.field_address.load(), storage, device)
            self._decline_if(address.equals(0))
            start.value = code.invoke("PyLong_AsLongLong", address)
            code.invoke("Py_DecRef", address)
            self._decline_if(code.invoke("PyErr_Occurred").differs(0))
        dtype, shape = field(value, "dtype"), field(value, "shape")
        offset, size = self._integer(field(value, "offset")), self._integer(field(dtype, "size"))
        self._add(start.value + offset * size)
        rank = code.invoke("PyTuple_Size", shape)
        for numbers in (shape, field(value, "strides")):
            self._decline_if((rank > MAX_AXES) | code.invoke("PyTuple_Size", numbers).differs(rank))
            for axis in code.count(0, rank):
                self._add(self._integer(_item(code, numbers, axis)))
        form = rank
        for name in ("readonly", "in_list"):
            form = form * 2 + field(value, name).equals(known.true.load()).resize(I64)
        for name in ("tile", "pad", "coordinates"):
            form = form * 2 + field(value, name).equals(none).resize(I64)
        return dtype, form

    def _ndarray(self, value: Vector) -> tuple[Vector, Vector]:
        rank, descriptor = _word(value, _RANK) & 0xFFFFFFFF, _word(value, _DESCRIPTOR)
        data, shape, strides = (_word(value, field) for field in (_DATA, _SHAPE, _STRIDES))
        self._add_axes(data, rank, shape, strides, _word(descriptor, _ELEMENT_SIZE).at_least(1))
        return descriptor, rank | _word(value, _FLAGS) & _ALIGNED_AND_WRITEABLE

    def _tensor(self, value: Vector) -> tuple[Vector, Vector]:
        code, known = self.code, self.known
        tensor = Pointer(code, code.slot(f"[{6 + 2 * MAX_AXES} x i64]"), I64).address  # a DLTensor
        (Pointer.at(tensor) + 2).store(0)  # no axes, in case Ctrl-C cuts a stand-in short
        self._decline_if(code.invoke(known.to_dltensor.load(), value, tensor, gives=I32).differs(0))
        data, device, form, shape, strides, offset = (_word(tensor, n) for n in range(6))
        rank, element_bytes = form & 0xFFFFFFFF, (form >> 43) & 31
        self._add_axes(data + offset, rank, shape, strides, 1)
        self.device.value = device
        with code.when(self._is_true("PyObject_GetAttr", value, known.requires_grad.load())):
            self._decline_if(self._is_true("PyObject_CallNoArgs", known.is_grad_enabled.load()))
        self._decline_if(self._is_true(_METHOD, value, known.is_neg.load()))
        # A storage can be freed or shrunk with no change to the tensors on it.
        last = Variable(code.zero)
        for axis in code.count(0, rank):
            last.value += (_word(shape, axis) - 1) * _word(strides, axis)
        storage = self._object(_METHOD, value, known.untyped_storage.load())
        length = code.invoke("PyObject_Size", storage)
        pointer = Variable(code.zero)
        with code.when(length > 0):
            pointer.value = self._invoke(_METHOD, storage, known.data_ptr.load())
        code.invoke("Py_DecRef", storage)
        self._decline_if(pointer.value.equals(0))
        start = code.invoke("PyLong_AsVoidPtr", pointer.value)
        code.invoke("Py_DecRef", pointer.value)
        end = data + offset + (last.value + 1) * element_bytes
        self._decline_if(start.equals(0) | (data + offset < start) | (end > start + length))
        return form, device

    def _invoke(self, function: str, *arguments: Vector) -> Vector:
        if function != _METHOD:
            return self.code.invoke(function, *arguments)
        owner, name = arguments
        return _method(self.code, name, owner)

    def _object(self, function: str, *arguments: Vector) -> Vector:
        result = self._invoke(function, *arguments)
        self._decline_if(result.equals(0))
        return result

    def _is_true(self, function: str, *arguments: Vector) -> Vector:
        result = self._object(function, *arguments)
        self.code.invoke("Py_DecRef", result)
        return result.equals(self.known.true.load())

    def _check_torch(self) -> None:
        """A tracer must see the call, and a tensor may have a tangent only in a level."""
        code, known = self.code, self.known
        modes = self._object("PyObject_CallNoArgs", known.count_modes.load())
        code.invoke("Py_DecRef", modes)
        self._decline_if(modes.differs(known.zero.load()))
        # That count leaves out the modes that come before the dispatcher.
        entered = code.invoke("PyDict_GetItem", known.modes.load(), known.has_entered_mode.load())
        self._decline_if(entered.equals(known.true.load()))
        self._decline_if(self._is_true("PyObject_CallNoArgs", known.is_tracing.load()))
        level = code.invoke("PyDict_GetItem", known.forward_ad.load(), known.current_level.load())
        self._decline_if(level.differs(known.no_level.load()))

    def _stream_or_setting(self) -> Vector:
        """On a GPU, finds the stream. On the host, gives a hash of TILEBASIC_DEVICE."""
        code, known, device = self.code, self.known, self.device.value
        digest = Variable(code.zero)
        for is_on_gpu in code.branches((device & 0xFFFFFFFF).equals(_CUDA)):
            if is_on_gpu:
                stream, ask = (self.frame + STREAM).address, known.current_stream.load()
                self._decline_if(
                    code.invoke(ask, _CUDA, device >> 32, stream, gives=I32).differs(0)
                )
                continue
            text = Variable(code.invoke("getenv", known.device_variable.load()))
            with code.when(text.value.differs(0)), code.repeat() as done:
                letter = Pointer.at(text.value, U8).load().resize(I64)
                code.jump_if(letter.equals(0), done)
                digest.value, text.value = digest.value * 257 + letter, text.value + 1
        return digest.value


# ---------------------------------------------------------------- a call


def _call(
    code: CpuCode, layout: type[ctypes.Structure], frame_words: int, most_values: int
) -> None:
    item = partial(_item, code)
    with code.function("call", 2) as (state, values):
        routes, known = item(state, _ROUTES), code.invoke("PyLong_AsVoidPtr", item(state, _KNOWN))
        frame = code.invoke("PyMem_RawMalloc", 8 * (frame_words + 3 * most_values + 2))
        kinds, otherwise = frame + 8 * frame_words, code.label()
        code.jump_if(frame.equals(0), otherwise)
        where = item(state, _PLACE)
        code.jump_if(code.invoke("describe", known, values, kinds, frame, where) < 0, otherwise)
        for place in code.count(0, code.invoke("PyList_Size", routes)):
            route, unsuited = code.invoke("PyList_GetItem", routes, place), code.label()
            head = code.invoke("PyBytes_AsString", item(route, 0))
            for at in code.count(0, _word(kinds) * 2 + 2):
                code.jump_if(_word(kinds, at).differs(_word(head, at + _ROUTE_HEAD)), unsuited)
            code.jump_if(code.invoke("play", _word(head), frame, 0).differs(DONE), unsuited)
            code.invoke("Py_IncRef", route)  # another thread may change the list from here on
            with code.when(place > 0):  # the next call is likely to take it too
                first = code.invoke("PyList_GetItem", routes, 0)
                for entry in (route, first):
                    code.invoke("Py_IncRef", entry)
                code.invoke("PyList_SetItem", routes, 0, route)
                code.invoke("PyList_SetItem", routes, place, first)
            result = code.invoke("follow", known, head, item(route, 1), kinds, frame, where)
            code.invoke("Py_DecRef", route)
            code.invoke("PyMem_RawFree", frame)
            code.give(result)
            code.go_on_at(unsuited)
        code.go_on_at(otherwise)
        code.invoke("PyMem_RawFree", frame)
        with code.when(code.invoke("PyErr_Occurred").equals(0)):
            code.give(code.invoke("PyObject_CallOneArg", item(state, _OTHERWISE), values))

    with code.function("follow", 6) as (address, head, finish, kinds, frame, where):
        tape, first_step, needs_python, has_result, tensors, used, written = (
            _word(head, n) for n in range(_ROUTE_HEAD)
        )
        addresses = Struct(layout, address)
        increment_version = addresses.increment_version.load()
        for place in code.count(0, _word(kinds)):
            value = _word(_items_after(kinds, most_values), place)
            with code.when(((used >> place) & 1).differs(0)):
                _bring(code, addresses, value, where, ((written >> place) & 1).differs(0))
            with code.when(((tensors >> place) & 1).differs(0)):
                code.invoke("Py_IncRef", value)
                none = _apply(code, increment_version, _tuple(code, value))
                with code.when(none.equals(0)):
                    code.give(0)
                code.invoke("Py_DecRef", none)
        stop = Variable(code.zero)
        with code.when(needs_python.equals(0)):
            stop.value = code.invoke("play", tape, frame, first_step)
            with code.when(code.invoke("PyErr_Occurred").differs(0)):  # a signal's handler raised
                code.give(0)
            with code.when(stop.value.equals(DONE) & has_result.equals(0)):
                code.invoke("Py_IncRef", none := addresses.none.load())
                code.give(none)
        numbers = (code.invoke("PyLong_FromLongLong", x) for x in (frame, stop.value))
        code.invoke("Py_IncRef", where)
        code.give(_apply(code, finish, *numbers, where))


def _bring(code: CpuCode, known: Struct, array: Vector, place: Vector, writes: Vector) -> None:
    """Calls `Storage.pointer`, unless the array is only read and is there already."""
    storage = _storage(code, known, array)
    with code.when(
        writes | _field(code, known, storage, "ready_on").differs(_item(code, place, 0))
    ):
        flag = writes.choose(known.true.load(), known.false.load())
        result = _method(code, known.field_pointer.load(), storage, place, flag)
        with code.when(result.equals(0)):
            code.give(0)
        code.invoke("Py_DecRef", result)


def _tuple(code: CpuCode, *items: Vector) -> Vector:
    """It takes over the references to its items."""
    result = code.invoke("PyTuple_New", len(items))
    for place, item in enumerate(items):
        code.invoke("PyTuple_SetItem", result, place, item)
    return result


def _apply(code: CpuCode, function: Vector, *arguments: Vector) -> Vector:
    """It takes over the references to the arguments."""
    given = _tuple(code, *arguments)
    result = code.invoke("PyObject_CallObject", function, given)
    code.invoke("Py_DecRef", given)
    return result
