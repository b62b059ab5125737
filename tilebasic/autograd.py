"""A KERNEL or a FUNCTION as a differentiable operation, and torch's autograd on top of that.

`Operation` is what any framework needs. Its calls take the caller's own arrays, and have launch
plans as ordinary calls do. `apply` makes one call a node of torch's graph. It saves the arguments,
and what a rule's FORWARD keeps.
"""

import itertools
import sys
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np

from tilebasic.autodiff.refusal import NotDifferentiable
from tilebasic.devices.base import Device
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.calls import match_arguments
from tilebasic.evaluator.rules import keeper_of
from tilebasic.host.backward import calls
from tilebasic.host.backward.tape import second_derivative
from tilebasic.host.writes import parameters_written
from tilebasic.runtime.direct import CLOSE, NAMES, OPEN_TUPLE, Flat, flattened, grouped, is_mark
from tilebasic.runtime.libraries import NUMPY, Torch, as_numpy, library_of
from tilebasic.runtime.loans import keys_for, span_of
from tilebasic.syntax import ast
from tilebasic.values.core import Routine, dtype_of

Caller = Callable[[Flat], Any]
Part = Literal["call", "keeping", "pullback"]  # the routines of `host/backward/calls.py`
Kept = tuple[Any, ...] | None  # None if the backward pass computes all that it needs again


class Form:
    """What is the same for all flat calls with these types and names. It holds their places."""

    def __init__(self, routine: Routine, given: Flat) -> None:
        end = next((at for at, x in enumerate(given) if x is NAMES), len(given))
        self._values = [at for at in range(end) if not is_mark(given[at])]
        self.written = _places_written(routine, given, end)  # the arrays that the call may write
        tensors = (at for at in self._values if isinstance(library_of(given[at]), Torch))
        # torch takes a view that has been changed to be the first input.
        self.tensors = sorted(tensors, key=lambda at: at not in self.written)
        self.foreign = [
            at for at in self._values if library_of(given[at]) and at not in self.tensors
        ]
        self.roles = cache(self._roles)

    def _roles(self, wanted: tuple[int, ...]) -> str:
        """Interned, since the machine code knows a string by its address."""
        letters = (calls.ROLES[(at in wanted) + 2 * (at in self.written)] for at in self._values)
        return sys.intern("".join(letters))


def _places_written(routine: Routine, given: Flat, end: int) -> list[int]:
    if not (written := parameters_written(routine)):
        return []
    places = grouped(iter([x if is_mark(x) else at for at, x in enumerate(given[:end])]))
    keys = keys_for(routine.node, given[end + 1 :])
    count = len(places) - len(keys)

    def skips(parameter: ast.Parameter, at: object) -> bool:
        value = given[at] if isinstance(at, int) else ()
        return parameter.is_out and not (value is None or library_of(value))

    named = dict(zip(keys, places[count:], strict=True))
    by_key = match_arguments(routine, places[:count], named, skips)
    found = flattened([by_key[key] for key in written & by_key.keys()])
    return sorted(at for at in found if isinstance(at, int) and library_of(given[at]))


class Operation:
    """A call's arguments are one `Flat` tuple. `caller_of` makes the calls of a routine."""

    def __init__(
        self, routine: Routine, device: str | Device | None, caller_of: Callable[[Routine], Caller]
    ) -> None:
        self.routine, self.device, self.caller_of = routine, device, caller_of
        self._forms: dict[object, Form] = {}
        self._has_keeper = cache(lambda: keeper_of(routine) not in (None, routine))

    def part(self, part: Part) -> Routine:
        if part == "call":
            return self.routine
        return self.routine.kept(calls.keeping_of if part == "keeping" else calls.pullback_of)

    def form_of(self, given: Flat) -> Form:
        key: object = tuple(map(type, given))
        if type(given[-1]) is str:
            key = key, *(x for x in given if type(x) is str)
        return self._forms.get(key) or self._forms.setdefault(key, Form(self.routine, given))

    def keeps_apart(self, form: Form) -> bool:
        """Whether the forward pass is the part "keeping", which gives a tuple of what is kept."""
        return not form.written and self._has_keeper()

    def kept_with(self, form: Form, result: Any) -> Kept:
        """If the forward pass was the part "call"."""
        if form.written or not (rule := self.routine.node.rule) or self._has_keeper():
            return None
        return (result,) if rule.forward else ()

    def forward(self, form: Form, given: Flat) -> tuple[Any, Kept]:
        """The result, and what `backward` needs beside the arguments: perhaps the result too."""
        if self.keeps_apart(form):
            kept = self.caller_of(self.part("keeping"))(given)
            return kept[0], kept
        result = self.caller_of(self.routine)(given)
        return result, self.kept_with(form, result)

    def backward(
        self, form: Form, given: Flat, kept: Kept, gradients: Sequence[Any], wanted: tuple[int, ...]
    ) -> tuple[Any, ...]:
        """The gradients of the arguments at the places `wanted`, dense in those arrays' orders.

        `gradients` has one for each array of the result, and then for each argument that was
        written. None stands for zeros, except that with `kept` each float result needs an array.
        """
        more = (None,) if kept is None else flattened([kept])
        call = (form.roles(wanted), OPEN_TUPLE, *gradients, CLOSE, *more, *given)
        result: tuple[Any, ...] = self._pullback(call)
        return result

    @staticmethod
    def wanted_in(call: Flat) -> list[Any]:
        """The arrays whose gradients a call of the part "pullback" gives."""
        roles, _, _, *values = grouped(iter(call))
        pairs = zip((x for x in flattened(values) if not is_mark(x)), roles, strict=True)
        return [x for x, role in pairs if role in (calls.WANTED, calls.WANTED_AND_WRITTEN)]

    def apply(self, given: Flat) -> Any:
        """Make a call in which a torch tensor requires a gradient."""
        form = self.form_of(given)
        if form.written:
            check_writable(self.routine, [given[at] for at in form.written])
        if form.foreign:
            copies = {at: _as_tensor(given[at]) for at in form.foreign}
            return self.apply(tuple(copies.get(at, x) for at, x in enumerate(given)))
        node = _Node(self, form, given)
        tensors = _applier(sys.modules["torch"])(node, *[given[at] for at in form.tensors])
        if node.copies_back:
            for at, new in zip(form.written, tensors[-len(form.written) :], strict=True):
                given[at].view_as(new).copy_(new)  # an old view may still pass for a leaf
        return tensors if node.result is None else node.result.filled(tensors)

    @cached_property
    def _pullback(self) -> Caller:
        return self.caller_of(self.part("pullback"))


def no_second_derivative(routine: Routine) -> TileBasicError:
    refusal, name = second_derivative(), routine.node.name
    hint = f"{refusal.hint}; write {name.text}'s gradient as a kernel, and call that"
    return TileBasicError(f"{name.text}: {refusal.message}", name.span, hint)


# ---------------------------------------------------------------- torch


def check_writable(routine: Routine, arrays: Sequence[Any]) -> None:
    """torch would refuse a leaf too, but only after it had been written."""
    if not all(isinstance(library_of(array), Torch) for array in arrays):
        message = f"{routine.name} writes to an array that is not torch's, so it has no gradient"
        raise TileBasicError(message, hint="pass a tensor, or detach() the others")
    bases = [tensor if tensor._base is None else tensor._base for tensor in arrays]
    if any(base.is_leaf and base.requires_grad for base in bases):
        raise TileBasicError(
            f"{routine.name} writes to a leaf tensor that requires grad",
            hint="call it under torch.no_grad(), or give it a clone",
        )


def _may_overlap(*tensors: Any) -> bool:
    spans = [span_of(Torch().borrow(x, None)) for x in tensors]
    return max(low for low, _ in spans) < min(high for _, high in spans)


def _as_tensor(array: Any) -> Any:
    """A copy of another library's array, so that results are tensors, and no change goes unseen."""
    torch, library = sys.modules["torch"], library_of(array)
    if library is not NUMPY:
        return torch.from_dlpack(array).clone()
    held = NUMPY.borrow(array, None)  # DLPack would take no BF16, F8 or negative strides
    bits = np.array(as_numpy(held)).view(f"i{held.dtype.size}")
    return torch.from_numpy(bits).view(Torch().torch_types[held.dtype])


def _with_boxed_floats(result: Any, example: Any) -> Any:
    """A plain float would leave the graph, and silently have no gradient."""
    if isinstance(result, tuple):
        return tuple(_with_boxed_floats(item, example) for item in result)
    if isinstance(result, np.generic) and dtype_of(result).is_float:
        return example.new_tensor(float(result), dtype=Torch().torch_types[dtype_of(result)])
    return result


class _Mould:
    """A value of nested tuples, but for its tensors, which autograd must hold."""

    def __init__(self, value: object, tensors: list[Any], tensor: type) -> None:
        """It appends those to `tensors`."""
        self._values = list(flattened([value]))
        self._places = [at for at, x in enumerate(self._values) if isinstance(x, tensor)]
        for at in self._places:
            tensors.append(self._values[at])
            self._values[at] = None

    def filled(self, tensors: Sequence[Any]) -> Any:
        values = self._values.copy()
        for at, tensor in zip(self._places, tensors, strict=False):
            values[at] = tensor
        return grouped(iter(values))[0]


class _Node:
    """One call in torch's graph."""

    result: _Mould | None = None  # unless it is one tensor
    copies_back = False  # whether its last outputs are copies of the written tensors
    _is_aliased = False  # whether a FUNCTION has written to what another of its arguments holds
    _kept: _Mould | tuple[()] | None = None
    _unread: Sequence[tuple[int, Any, Any, Any]] = ()  # OUT tensors' slots, shapes, types, devices

    def __init__(self, operation: Operation, form: Form, given: Flat) -> None:
        self.operation, self._form, self._given = operation, form, given

    def forward(self, ctx: Any, tensors: Sequence[Any], tensor: type) -> Any:
        form, given, saved = self._form, self._given, list(tensors)
        self._given = self._with(itertools.repeat(None))
        if written := tensors[: len(form.written)]:
            self._set_aside(saved, written)
        result, kept = self.operation.forward(form, given)
        self._kept = _Mould(kept, saved, tensor) if kept else None if kept is None else ()
        ctx.node = self
        ctx.save_for_backward(*saved)
        if isinstance(result, tensor) and not written:
            return result
        results: list[Any] = []
        self.result = _Mould(_with_boxed_floats(result, tensors[0]), results, tensor)
        ctx.set_materialize_grads(kept is not None)
        # torch lets a Function change a view only if that is its one output.
        self.copies_back = len(results) + len(written) > 1 and any(x._is_view() for x in written)
        if self.copies_back:
            return (*results, *(x.clone() for x in written))
        ctx.mark_dirty(*written)
        return (*results, *written)

    def _with(self, tensors: Any) -> Flat:
        values = list(self._given)
        for at, tensor in zip(self._form.tensors, tensors, strict=False):
            values[at] = tensor
        return tuple(values)

    def _set_aside(self, saved: list[Any], written: Sequence[Any]) -> None:
        """Copies what the call is about to overwrite, unless it is only a kernel's OUT array."""
        memories = {tensor.untyped_storage().data_ptr() for tensor in written}
        if isinstance(self.operation.routine.node, ast.Kernel):
            self._unread = [(at, x.shape, x.dtype, x.device) for at, x in enumerate(written)]
            saved[: len(written)] = [None] * len(written)
        else:
            pairs = ((x, y) for at, x in enumerate(written) for y in saved[at + 1 :])
            self._is_aliased = any(itertools.starmap(_may_overlap, pairs))
        for slot, tensor in enumerate(saved):
            if tensor is not None and tensor.untyped_storage().data_ptr() in memories:
                saved[slot] = tensor.clone()

    def backward(
        self, ctx: Any, tensors: Sequence[Any], gradients: Sequence[Any], torch: Any
    ) -> list[Any]:
        if self._is_aliased:  # the call is made again on separate arrays, which would not see it
            name = self.operation.routine.node.name
            what = f"a call in which {name.text} writes to a tensor that overlaps another argument"
            raise NotDifferentiable(what, name.span, "give it a clone of one of them")
        saved, places, kept = list(tensors), self._form.tensors, self._kept
        for slot, shape, dtype, device in self._unread:
            saved[slot] = torch.empty(shape, dtype=dtype, device=device)
        values = kept.filled(saved[len(places) :]) if isinstance(kept, _Mould) else kept
        wanted = tuple(sorted(itertools.compress(places, ctx.needs_input_grad[1:])))
        found = self.operation.backward(self._form, self._with(saved), values, gradients, wanted)
        return list(map(dict(zip(wanted, found, strict=True)).get, places))


@cache
def _applier(torch: Any) -> Any:
    """The Function's `apply`, without torch's Python wrapper, which is there for `torch.func`."""
    base: Any = torch.autograd.Function

    class TileBasic(base):  # type: ignore[misc]  # torch is not imported
        @staticmethod
        def forward(ctx: Any, node: _Node, *tensors: Any) -> Any:
            return node.forward(ctx, tensors, torch.Tensor)

        @staticmethod
        def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
            saved = ctx.saved_tensors  # which a checkpoint gives only once
            if not torch.is_grad_enabled():
                return None, *ctx.node.backward(ctx, saved, gradients, torch)
            with torch.no_grad():
                found = ctx.node.backward(ctx, saved, gradients, torch)
            routine = ctx.node.operation.routine
            return None, *Final.apply(routine, found, *gradients, *saved)

    class Final(base):  # type: ignore[misc]
        """Gradients that `create_graph` asks for, which fail only if they are differentiated."""

        @staticmethod
        def forward(ctx: Any, routine: Routine, found: list[Any], *sources: Any) -> tuple[Any, ...]:
            ctx.routine = routine
            return tuple(found)

        @staticmethod
        def backward(ctx: Any, *gradients: Any) -> None:
            raise no_second_derivative(ctx.routine)

    return super(base, TileBasic).apply
