"""A call as a torch operator, for whatever traces tensors. Importing this registers the operators.

    tilebasic::call    gives new tensors, and has a gradient. It writes to copies, and gives those.
    tilebasic::write   only writes to its tensors, where no gradient is needed

Each takes the call as text (`stored.py`). `trace` works out the results' shapes and passes them in,
so the fake kernel has nothing to compute. A backward pass is one more `tilebasic::call`.
"""

import importlib
import json
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tilebasic.autograd import Operation, Part, check_writable, no_second_derivative
from tilebasic.errors import TileBasicError
from tilebasic.frameworks import Function, NotTraceable, stored
from tilebasic.frameworks.shapes import Blank, Result, Symbols, predict
from tilebasic.host.writes import parameters_written
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.direct import Flat, flattened, grouped, is_mark
from tilebasic.runtime.libraries import Torch, tracer_of, type_named
from tilebasic.runtime.loans import from_python
from tilebasic.runtime.strides import axis_order
from tilebasic.semantics.dtypes import BY_NUMPY_NAME, DType
from tilebasic.syntax import ast
from tilebasic.values.core import Routine

torch: Any = importlib.import_module("torch")
Tensor = Any
Token = list[Any]  # one of the "arguments" or the "results" of `stored.py`

_TORCH = Torch()
_UNKNOWN_SIZE = 64  # stands for a size that depends on a tensor's elements


def _example(number: Any) -> int:
    hint = number if isinstance(number, int) else number.node.hint
    return _UNKNOWN_SIZE if hint is None else int(hint)


_SYMBOLS = Symbols((torch.SymInt,), _example, torch.sym_min, torch.sym_max)


class _TracedFloat(float):
    """In a backward pass that is being traced: a float argument, whose value a tensor will hold."""

    tensor: Tensor


def _float_in(tensor: Tensor) -> float:
    if not tracer_of(type(tensor)):
        return float(tensor.item())
    number = _TracedFloat("nan")
    number.tensor = tensor
    return number


# ---------------------------------------------------------------- while tracing


def trace(function: Function, part: Part, given: Flat) -> Any:
    """NotImplemented if the call may as well be made directly."""
    tensors = [x for x in given if isinstance(x, torch.Tensor)]
    if not tensors or not all(map(_is_dense, tensors)):
        return NotImplemented
    try:
        return _trace(function, part, tuple(map(_settled, given)))
    except NotTraceable:
        proxies = importlib.import_module("torch.fx.experimental.proxy_tensor")
        if proxies.get_proxy_mode() is not None or any(tracer_of(type(x)) for x in tensors):
            raise
        return NotImplemented  # under a mode that only watches, such as a count of operations


def _is_dense(tensor: Tensor) -> bool:
    is_ordinary = bool(tracer_of(type(tensor))) or _TORCH.is_plain(tensor)
    return is_ordinary and tensor.layout is torch.strided and not tensor.is_nested


def _settled(value: Any) -> Any:
    return bool(value) if isinstance(value, torch.SymBool) else value


def _trace(function: Function, part: Part, given: Flat) -> Any:
    operation = function._operation
    tensors = [x for x in given if isinstance(x, torch.Tensor)]
    if part == "pullback":
        wanted = map(_like, operation.wanted_in(given))
        results = tuple(flattened([tuple(wanted)]))
        return _add_call(function, part, given, results, [])
    needs_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    form = operation.form_of(given)
    _tokens(given, [], [])  # which refuses what a graph cannot hold
    if needs_gradient and operation.keeps_apart(form):
        try:
            results = _predict(operation, "keeping", given)
        except NotTraceable:
            pass  # the backward pass computes what it needs again
        else:
            return _add_call(function, "keeping", given, results, [])[0]
    results, written = _predict(operation, part, given), [given[at] for at in form.written]
    if not written and not any(isinstance(x, Result) for x in results):
        raise NotTraceable("it neither returns nor writes a tensor")
    bases = [id(_base(x)) for x in written]
    shared = [at for at in form.tensors if id(_base(given[at])) in bases]
    if isinstance(operation.routine.node, ast.Function) and len(shared) > len(set(bases)):
        raise NotTraceable("it writes to a tensor that shares its memory with another argument")
    if needs_gradient:
        check_writable(operation.routine, written)
    if not needs_gradient and results == (None,):
        read, numbers = list[Tensor](), list[Any]()
        arguments = _tokens(given, read, numbers, form.written)
        text = _text(function, part, arguments, [["constant", None]])
        return torch.ops.tilebasic.write(text, written, read, numbers)
    if needs_gradient:  # what is saved for the backward pass must not change
        given = tuple(x.clone() if at in shared else x for at, x in enumerate(given))
    return _add_call(function, part, given, results, written)


def _base(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _predict(operation: Operation, part: Part, given: Flat) -> Flat:
    def blank(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return Blank(_TORCH.type_of(value), tuple(value.shape), tuple(value.stride()))
        return float(value.node.hint or 0) if isinstance(value, torch.SymFloat) else value

    where = next(x.device for x in given if isinstance(x, torch.Tensor))
    wanted = operation.device or ("gpu" if where.type == "cuda" else None)
    device = find_device(wanted, where.index or 0)
    return predict(operation, operation.part(part), device, tuple(map(blank, given)), _SYMBOLS)


def _like(tensor: Tensor) -> Result:
    shape, strides = (tuple(map(_example, axes)) for axes in (tensor.shape, tensor.stride()))
    return Result(_TORCH.type_of(tensor), tuple(tensor.shape), tuple(axis_order(shape, strides)))


def _add_call(
    function: Function, part: Part, given: Flat, results: Flat, written: Sequence[Tensor]
) -> Any:
    tensors, numbers = list[Tensor](), list[Any]()
    arguments = _tokens(given, tensors, numbers)
    made = [*results, *map(_like, written)]
    text = _text(function, part, arguments, _tokens(made, [], []))
    sizes = [n for x in made if isinstance(x, Result) for n in x.shape]
    outputs = iter(torch.ops.tilebasic.call(text, tensors, numbers, sizes))
    result = grouped(next(outputs) if isinstance(x, Result) else x for x in results)[0]
    for tensor, new in zip(written, outputs, strict=True):
        tensor.copy_(new)
    return result


def _text(function: Function, part: Part, arguments: list[Token], results: list[Token]) -> str:
    call = {"format": stored.FORMAT, "function": stored.key_of(function), "part": part}
    return json.dumps(call | {"arguments": arguments, "results": results}, separators=(",", ":"))


def _tokens(
    values: Sequence[Any], tensors: list[Tensor], numbers: list[Any], written: Sequence[int] = ()
) -> list[Token]:
    """The operator's own arguments are appended to `tensors` and `numbers`."""

    def appended(to: list[Any], value: Any) -> int:
        to.append(value)
        return len(to) - 1

    def token(at: int, value: Any) -> Token:
        if at in written and isinstance(value, torch.Tensor):
            return ["written", written.index(at)]
        if isinstance(value, torch.Tensor):
            return ["tensor", appended(tensors, value)]
        if isinstance(value, torch.SymInt):
            return ["integer", appended(numbers, value)]
        if isinstance(value, torch.SymFloat):  # as a number, each value would be compiled for
            one = torch.ones((), dtype=torch.float64, device="cpu")
            return ["float", appended(tensors, one * value)]
        if isinstance(value, _TracedFloat):
            return ["float", appended(tensors, value.tensor)]
        if isinstance(value, Result):
            return ["array", value.dtype.numpy_name, value.order]
        if is_mark(value):
            return ["mark", stored.MARKS.index(value)]
        if isinstance(getattr(value, "routine", None), Routine):
            return ["function", stored.key_of(value)]
        if isinstance(value, np.generic) and value.dtype.name in BY_NUMPY_NAME:
            return ["scalar", value.dtype.name, value.item()]
        if dtype := value if isinstance(value, DType) else type_named(value):
            return ["type", dtype.numpy_name]
        if value is None or isinstance(value, int | float | str):
            return ["constant", value]
        from_python(value)
        raise NotTraceable(f"it is given a {type(value).__name__}")

    return [token(at, value) for at, value in enumerate(values)]


# ---------------------------------------------------------------- while running


class _Call:
    def __init__(self, text: str) -> None:
        call = json.loads(text)
        if call["format"] > stored.FORMAT:
            raise TileBasicError("a later release of TileBASIC saved this call", hint="upgrade")
        self.operation = stored.function_of(call["function"])._operation
        self.part: Part = call["part"]
        self.run = self.operation.caller_of(self.operation.part(self.part))
        tokens = call["arguments"]
        self._template = list(map(_constant, tokens))
        varying = (at for at, x in enumerate(self._template) if x is _VARIES)
        self.slots = [(at, str(tokens[at][0]), int(tokens[at][1])) for at in varying]
        self.results = list(map(_constant, call["results"]))
        self._arrays = [x[1:] for x in call["results"] if x[0] == "array"]
        self.writes = self.part == "call" and bool(parameters_written(self.operation.routine))

    def given(
        self, tensors: Sequence[Tensor], numbers: Sequence[Any], written: Sequence[Tensor] = ()
    ) -> Flat:
        values, lists = self._template.copy(), {"integer": numbers, "written": written}
        for at, kind, slot in self.slots:
            value = lists.get(kind, tensors)[slot]
            values[at] = _float_in(value) if kind == "float" else value
        return tuple(values)

    def layouts(self, sizes: Sequence[Any]) -> Iterator[tuple[tuple[Any, ...], list[int], Any]]:
        """The shape, the order and the type of each tensor that the operator gives."""
        end = 0
        for name, order in self._arrays:
            end += len(order)
            yield tuple(sizes[end - len(order) : end]), order, getattr(torch, name)


_VARIES = object()
_read = lru_cache(maxsize=4096)(_Call)


def _constant(token: Token) -> Any:
    match token:
        case ["constant", value]:
            return sys.intern(value) if isinstance(value, str) else value  # see `native.py`
        case ["mark", place]:
            return stored.MARKS[place]
        case ["function", key]:
            return stored.function_of(key)
        case ["scalar", name, value]:
            return BY_NUMPY_NAME[name].numpy.type(value)
        case ["type", name]:
            return BY_NUMPY_NAME[name]
    return _VARIES


def _call(text: str, tensors: list[Tensor], numbers: list[int], sizes: list[int]) -> list[Tensor]:
    call = _read(text)
    given = call.given(tensors, numbers)
    written = call.operation.form_of(given).written if call.writes else ()
    if written:
        given = tuple(x.clone() if at in written else x for at, x in enumerate(given))
    with torch.no_grad():
        found = [x for x in flattened([call.run(given)]) if isinstance(x, torch.Tensor)]
    found += (given[at] for at in written)
    layouts = list(call.layouts(sizes))
    if [(x.shape, x.dtype) for x in found] != [(shape, dtype) for shape, _, dtype in layouts]:
        raise TileBasicError(
            f"{call.operation.routine.name} gives results of other shapes than when it was traced",
            hint="compile with dynamic=False, or call it under torch.compiler.disable",
        )
    return [_in_order(x, order) for x, (_, order, _) in zip(found, layouts, strict=True)]


def _in_order(tensor: Tensor, order: list[int]) -> Tensor:
    """A compiler may have changed the arguments' strides, which a result's may follow."""
    if (tensor if order == sorted(order) else tensor.permute(order)).is_contiguous():
        return tensor
    new = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device)
    return new.copy_(tensor)


def _write(text: str, written: list[Tensor], tensors: list[Tensor], numbers: list[int]) -> None:
    call = _read(text)
    call.run(call.given(tensors, numbers, written))


def _write_in_autograd(text: str, written: list[Tensor], tensors: list[Tensor], *rest: Any) -> None:
    """A graph that was traced with no gradient may be run with one. Then the call is made anew."""
    if torch.is_grad_enabled() and any(x.requires_grad for x in (*written, *tensors)):
        _write(text, written, tensors, *rest)
        return
    with torch._C._AutoDispatchBelowAutograd():
        torch.ops.tilebasic.write.default(text, written, tensors, *rest)


def _fake(text: str, tensors: list[Tensor], numbers: list[Any], sizes: list[Any]) -> list[Tensor]:
    call = _read(text)
    where = next(tensors[slot].device for _, kind, slot in call.slots if kind == "tensor")
    return [
        torch.empty_permuted(shape, order, dtype=dtype, device=where)
        for shape, order, dtype in call.layouts(sizes)
    ]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    text, tensors, ctx.numbers, sizes = inputs
    ctx.call, ctx.count, ctx.has_sizes = _read(text), len(tensors), bool(sizes)
    rule = ctx.call.operation.routine.node.rule
    ctx.save_for_backward(*tensors, *(output if rule and rule.forward else ()))


def _backward(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    call: _Call = ctx.call
    operation, saved = call.operation, ctx.saved_tensors
    if call.part == "pullback":
        raise no_second_derivative(operation.routine)
    given, outputs = call.given(saved[: ctx.count], ctx.numbers), iter(saved[ctx.count :])
    form = operation.form_of(given)
    result = grouped(next(outputs, None) if x is _VARIES else x for x in call.results)[0]
    if call.part == "keeping":
        kept, count = result, sum(isinstance(x, torch.Tensor) for x in flattened(result[:1]))
    else:
        kept, count = operation.kept_with(form, result), len(gradients)
    needs = ctx.needs_input_grad[1]
    wanted = {at: slot for at, kind, slot in call.slots if kind == "tensor" and needs[slot]}
    seeds = [x if x.is_floating_point() else None for x in gradients[:count]]
    found = operation.backward(form, given, kept, seeds, tuple(wanted))
    by_slot = dict(zip(wanted.values(), found, strict=True))
    # torch takes an empty list for a list of tensors.
    rest = (None if has else list[Tensor]() for has in (ctx.numbers, ctx.has_sizes))
    return None, list(map(by_slot.get, range(ctx.count))), *rest


_LIBRARY = torch.library.Library("tilebasic", "DEF")
_LIBRARY.define("call(str call, Tensor[] tensors, SymInt[] numbers, SymInt[] sizes) -> Tensor[]")
_LIBRARY.define("write(str call, Tensor(a!)[] written, Tensor[] tensors, SymInt[] numbers) -> ()")
for _name, _real, _on_fakes in (("call", _call, _fake), ("write", _write, lambda *args: None)):
    _LIBRARY.impl(_name, torch.compiler.disable(_real), "CompositeExplicitAutograd")
    torch.library.register_fake(f"tilebasic::{_name}", _on_fakes, lib=_LIBRARY)
_LIBRARY.impl("write", torch.compiler.disable(_write_in_autograd), "Autograd")
torch.library.register_autograd("tilebasic::call", _backward, setup_context=_save, lib=_LIBRARY)
