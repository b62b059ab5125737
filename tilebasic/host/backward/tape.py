"""Notes what a FUNCTION launches and copies, and then takes gradients back through those steps.

A view is *active* if its elements depend on an argument whose gradient is wanted. Only a step that
reads or overwrites an active view is noted. The host must not compute with one, since nothing
would take the gradient back through that.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tilebasic.autodiff.gradients import has_gradient
from tilebasic.autodiff.refusal import NotDifferentiable
from tilebasic.errors import Span, TileBasicError
from tilebasic.host.backward import derived
from tilebasic.host.backward.deferred import DONE, Deferred, Version, Work, snapshot, span_of
from tilebasic.host.backward.totals import Totals, may_overlap
from tilebasic.host.backward.workshop import Workshop
from tilebasic.host.symbolic import DryBuilder
from tilebasic.ir.core import Shape
from tilebasic.runtime.binding import Call, bound
from tilebasic.runtime.launcher import Launcher, Made, as_argument
from tilebasic.runtime.strides import Strides, overlaps_itself
from tilebasic.runtime.variants import DerivedVariants
from tilebasic.semantics.dtypes import DType
from tilebasic.values.core import Array, HostArray, Operand, Routine, StorageLike, dtype_of

Maybe = HostArray | None  # a gradient, or None for zeros


class Reversed(NamedTuple):
    shares: Sequence[tuple[HostArray, HostArray]]  # views that were read, with their gradients
    left: Mapping[int, Maybe]  # by their places: what the old elements of outputs now get


class Step(NamedTuple):
    outputs: Sequence[HostArray]
    kept: Sequence[int]  # the places of those that were active before
    reverse: Callable[[Sequence[Maybe]], Reversed]  # from the outputs' gradients
    span: Span | None


class GradientTape:
    def __init__(self, shop: Workshop, is_of_function: bool = False) -> None:
        """In a FUNCTION, an active array with no axes stands for a scalar."""
        self.shop, self.is_of_function = shop, is_of_function
        self._steps: list[Step] = []
        self._active: dict[object, list[HostArray]] = defaultdict(list)  # by storage
        self._is_noting, self._refuses_reads = False, True
        self.is_replaying = False  # the call has been made before, so it must have no effects now
        self.unwanted: set[object] = set()  # storages of a rule's arguments that need no gradient
        self.span: Span | None = None  # of the latest call
        self.is_dry = False  # only the shapes of the results are wanted

    # ------------------------------------------------------------ arrays

    def stand_in(self, array: HostArray, work: Work = DONE) -> HostArray:
        """With a storage of its own, so that a write to it never reaches an argument."""
        span, first = span_of(array)
        storage = Deferred(self.shop, Version(span, work, is_shared=True), self._on_host_use)
        return replace(array, storage=storage, offset=first, temporary=False)

    def frozen(self, view: HostArray) -> HostArray:
        """As it is now, in a storage of its own. Nothing is copied."""
        array, work = snapshot(view)
        return self.stand_in(array, work)

    def new_array(self, dtype: DType, shape: Shape, strides: Strides, zeroed: bool) -> HostArray:
        flat = self.shop.flat(math.prod(shape), dtype, zeroed)
        return replace(flat, storage=self.adopt(flat), shape=shape, strides=strides)

    def adopt(self, flat: HostArray) -> Deferred:
        return Deferred(self.shop, Version(flat), self._on_host_use)

    def activate(self, view: HostArray) -> None:
        if view.nesting:
            raise NotDifferentiable("an array with a nested layout", None)
        if has_gradient(view.dtype):
            self._active[view.storage].append(view)

    def is_active(self, value: object) -> bool:
        if not (self._is_noting and isinstance(value, HostArray)):
            return False
        return any(may_overlap(value, view) for view in self._active.get(value.storage, ()))

    def _on_host_use(self, storage: Deferred, writes: bool) -> None:
        if self.is_dry and not (writes or storage.dtype.is_float):
            raise TileBasicError("the shapes of the results may depend on this array's elements")
        if self._is_noting and (writes or self._refuses_reads) and self._active.get(storage):
            hint = "do it in a kernel, or with the library's Map, Add or SumAll"
            raise NotDifferentiable("arithmetic on the host", None, hint)

    def unrepeatable(self, word: str) -> NotDifferentiable:
        hint = "the call is made again for its gradient, so pass such values in as arguments"
        return NotDifferentiable(f"a call that uses {word}", None, hint)

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """Around the call whose steps are to be noted."""
        self._is_noting = self.is_replaying = True
        try:
            yield
        finally:
            self._is_noting = self.is_replaying = False

    @contextmanager
    def testing(self) -> Iterator[None]:
        """Around a condition, which may look at anything, since no gradient flows through it."""
        before, self._refuses_reads = self._refuses_reads, False
        try:
            yield
        finally:
            self._refuses_reads = before

    @contextmanager
    def unnoted(self) -> Iterator[None]:
        """Around a call that has a rule, which stands for all of its steps."""
        before, self._is_noting = self._is_noting, False
        try:
            yield
        finally:
            self._is_noting = before

    # ------------------------------------------------------------ forward

    def bind(
        self, kernel: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape
    ) -> Call:
        scalars = (x for x in (*args, *keywords.values()) if self.is_active(x) and not x.shape)
        if self.is_of_function and any(scalars):
            raise scalar_argument(None)
        named = {key: as_argument(value) for key, value in keywords.items()}
        device = self.shop.launcher.place.device
        return bound(kernel, list(map(as_argument, args)), named, over, device)

    def launch(
        self, kernel: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape
    ) -> Made:
        """As an `Observer`."""
        call = self.bind(kernel, args, keywords, over)
        made = {
            k: self.new_array(x.dtype, x.shape, x.strides, True) for k, x in call.outputs.items()
        }
        views = {key: (call.given | made)[key] for key in call.arrays}
        others = {key: value for key, value in call.given.items() if key not in views}
        outs = [key for key in views if call.variants.signature.arrays[key].is_out]
        wanted = [key for key in views if key not in outs and self.is_active(views[key])]
        arrays = {key: snapshot(view) for key, view in views.items() if key not in outs}
        arrays |= {key: _storage_of(views[key]).overwrite(views[key]) for key in outs}
        named = {**others, **{key: x.array for key, x in arrays.items()}}
        action = partial(self.shop.launcher.call, kernel, [], named, over)
        work = Work(None if self.is_dry else action, [x.work for x in arrays.values()])
        for key in outs:
            _storage_of(views[key]).written(work)

        def reverse(gradients: Sequence[Maybe]) -> Reversed:
            if isinstance(call.variants, DerivedVariants):
                raise second_derivative()
            seeds = {key: x for key, x in zip(outs, gradients, strict=True) if x}
            launched = derived.Launched(kernel, arrays, others, over)
            found = derived.gradients_of(
                self.shop, launched, seeds, wanted, [outs[at] for at in kept]
            )
            shares = [(views[key], x) for key, x in found.of_inputs.items()]
            return Reversed(shares, {outs.index(key): x for key, x in found.left.items()})

        for key in wanted:
            self.activate(views[key])  # which refuses a nested one
        kept = self.note([views[key] for key in outs], bool(wanted), reverse)
        return tuple(made.values())

    def copy(self, target: HostArray, source: HostArray) -> bool:
        """Declines what the host must do: nested layouts, and a broadcast that has a gradient."""
        is_active = self.is_active(source)
        if (
            target.nesting
            or source.nesting
            or (is_active and overlaps_itself(source.shape, source.strides))
        ):
            return False
        old, storage = snapshot(source), _storage_of(target)
        new = storage.overwrite(target)
        action = partial(self.shop.builder.transfer, new.array, old.array)
        storage.written(Work(action, [old.work, new.work]))

        def reverse(gradients: Sequence[Maybe]) -> Reversed:
            return Reversed(
                [(source, x) for x in gradients if x and is_active], dict.fromkeys(kept)
            )

        kept = self.note([target], is_active, reverse)
        return True

    assign = copy

    def note(
        self,
        outputs: Sequence[HostArray],
        reads_active: bool,
        reverse: Callable[[Sequence[Maybe]], Reversed],
    ) -> list[int]:
        """After a step has been taken. Gives the places of the outputs that were already active."""
        kept = [at for at, view in enumerate(outputs) if self.is_active(view)]
        if reads_active or kept:
            self._steps.append(Step(outputs, kept, reverse, self.span))
            for view in outputs:
                self.activate(view)
        return kept

    # ------------------------------------------------------------ backward

    def reverse(self, seeds: Sequence[tuple[HostArray, HostArray]]) -> Totals:
        """From some views and their gradients, to those of the arguments."""
        totals = Totals(self.shop)
        for view, gradient in seeds:
            totals.add(view, gradient)
        while self._steps:
            step = self._steps.pop()  # which lets go of what only it has needed
            gradients = [totals.of(x) if has_gradient(x.dtype) else None for x in step.outputs]
            if any(gradients):
                with step.span or nullcontext():
                    shares, left = step.reverse(gradients)
                for at, rest in left.items():
                    totals.replace(step.outputs[at], rest)
                for view, gradient in shares:
                    totals.add(view, gradient)
        return totals


class TapeBuilder(DryBuilder):
    """Its sizes are symbols if a plan is being recorded."""

    def __init__(self, launcher: Launcher, tape: GradientTape) -> None:
        super().__init__(launcher, tape)
        self._tape = tape

    def _storage_of(self, flat: NDArray[Any]) -> StorageLike:
        return self._tape.adopt(self._tape.shop.builder.array(flat))

    def reshaped(self, array: Array, shape: tuple[Any, ...]) -> Any:
        """A scalar that has a gradient stays a view, so that a FUNCTION can return it."""
        self._defers_elements = self._tape.is_active(array)
        return super().reshaped(array, shape)

    def wants_gradient(self, array: Operand) -> bool:
        is_spared = isinstance(array, HostArray) and array.storage in self._tape.unwanted
        return has_gradient(dtype_of(array)) and not is_spared


def scalar_argument(span: Span | None) -> NotDifferentiable:
    return NotDifferentiable("a scalar argument", span, "take it as an array of one element")


def second_derivative() -> NotDifferentiable:
    return NotDifferentiable("a gradient", None, "there are no second derivatives")


def _storage_of(view: HostArray) -> Deferred:
    if not isinstance(view.storage, Deferred):
        raise NotDifferentiable(f"a write to {view.name}, which outlives the call,", None)
    return view.storage
