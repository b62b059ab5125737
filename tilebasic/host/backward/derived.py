"""Launches the backward kernel that `autodiff` derives from one launch.

The forward kernel is lowered again with each OUT array's gradient in its place, so the gradient may
have any strides. The result is wrapped as a KERNEL with more parameters, and launched like any
other. So launch plans record it, and EXPLAIN and TIME see it.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tilebasic.autodiff.analysis import Request
from tilebasic.autodiff.derivation import Derivation, Derivative
from tilebasic.autodiff.memory import GradientArray
from tilebasic.autodiff.placing import Mode
from tilebasic.autodiff.views import Cut, Views
from tilebasic.check.arguments import SMALL, ArrayArgument, IntegerFacts, Lowered, Origin
from tilebasic.errors import DoesNotFit
from tilebasic.host.backward.deferred import Snapshot
from tilebasic.host.backward.workshop import Workshop
from tilebasic.ir.core import ArrayMemory, Scalar, Shape, Value
from tilebasic.runtime.binding import Call, DescribedArray
from tilebasic.runtime.hazards import interleave
from tilebasic.runtime.locks import compiling
from tilebasic.runtime.strides import Strides, axis_order, dense_strides, reach
from tilebasic.runtime.variants import DerivedVariants, Variant, current_variants, derived_variants
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine


class Launched(NamedTuple):
    """A launch of a forward kernel. All go by their parameters' keys."""

    kernel: Routine
    arrays: Mapping[str, Snapshot]  # the inputs as they were, and the OUT arrays
    others: Mapping[str, Any]
    over: Shape


class Gradients(NamedTuple):
    of_inputs: dict[str, HostArray]  # but for those that no result depends on
    left: dict[str, HostArray]  # of the elements of OUT arrays, before the launch stored to some


def gradients_of(
    shop: Workshop,
    launched: Launched,
    seeds: Mapping[str, HostArray],
    wanted: Sequence[str],
    kept: Sequence[str],
) -> Gradients:
    """`seeds` are gradients of OUT arrays, and `kept` are those whose old elements need one."""
    try:
        return _Backward(shop, launched, seeds, wanted, kept).run()
    except DoesNotFit:
        if len(wanted) < 2:
            raise
    each = [gradients_of(shop, launched, seeds, [key], kept) for key in wanted]
    return Gradients({k: x for found in each for k, x in found.of_inputs.items()}, each[0].left)


def _reading_outs(kernel: Routine) -> Routine:
    """The same kernel, but that a call may give any array for an OUT one."""
    return _with_parameters(kernel, [], kernel.node.name.text, ())


def _with_parameters(
    kernel: Routine, writes: Sequence[str], name: str, more: Sequence[ast.Parameter]
) -> Routine:
    node = kernel.node
    parameters = (*(replace(p, is_out=p.name.key in writes) for p in node.parameters), *more)
    node = replace(node, name=replace(node.name, text=name), parameters=parameters, rule=None)
    routine = Routine(node, kernel.resolve)
    DerivedVariants.adopt(routine, kernel)
    return routine


class _Backward:
    def __init__(
        self,
        shop: Workshop,
        launched: Launched,
        seeds: Mapping[str, HostArray],
        wanted: Sequence[str],
        kept: Sequence[str],
    ) -> None:
        self._shop, self._launched, self._wanted, self._kept = shop, launched, wanted, kept
        self._seeded, self._device = list(seeds), shop.launcher.place.device
        self._arrays = {**launched.arrays, **{key: Snapshot(x) for key, x in seeds.items()}}
        self._copied: set[str] = set()
        self._outs = [p.name.key for p in launched.kernel.node.parameters if p.is_out]

    def run(self) -> Gradients:
        """With the first alternative of CHOOSE that fits, and has enough blocks if any has."""
        refusals, too_few = list[DoesNotFit](), []
        for choice in (choices := self._bind().choices):
            try:
                call = self._bind()
                blocks = math.prod(call.grid(call.variant(choice).lowered))
                if len(choices) == 1 or 2 * blocks > self._device.processors:
                    return self._launch(choice)
                too_few.append(choice)
            except DoesNotFit as refusal:
                refusals.append(refusal)
        for choice in reversed(too_few):
            try:
                return self._launch(choice)
            except DoesNotFit as refusal:
                refusals.append(refusal)
        raise refusals[-1]

    def _bind(self) -> Call:
        kernel, _, others, over = self._launched
        given = {**others, **{key: x.array for key, x in self._arrays.items()}}
        with compiling:
            return Call(current_variants(kernel.kept(_reading_outs)), [], given, over, self._device)

    def _prepare(self, choice: tuple[int, ...]) -> tuple[Call, Variant, Derivation]:
        """Copies the gradients that the kernel writes, and inputs laid out as none can be."""
        while True:
            call = self._bind()
            variant = call.variant(choice)
            derivation, lowered = self._derivation(call, variant), variant.lowered
            keys = dict(zip(lowered.kernel.arrays, lowered.arrays, strict=True))
            rigid = [keys[array] for array in derivation.rigid]
            odd = [
                k
                for k in self._wanted
                if not _suits_gradient(k, call.arrays[k], lowered, k in rigid)
            ]
            if not (needed := {*odd, *map(keys.__getitem__, derivation.consumed)} - self._copied):
                return call, variant, derivation
            for key in sorted(needed):
                model = self._launched.arrays[key].array
                self._arrays[key] = Snapshot(self._shop.copy(self._arrays[key].computed(), model))
            self._copied |= needed

    def _derivation(self, call: Call, variant: Variant) -> Derivation:
        lowered = variant.lowered
        arrays = dict(zip(lowered.arrays, lowered.kernel.arrays, strict=True))
        keys = (self._wanted, self._outs, self._seeded, self._kept)
        wanted, outs, seeded, kept = (
            tuple(arrays[k] for k in each if k in arrays) for each in keys
        )
        single = tuple(axis for axis, n in enumerate(call.grid(lowered)) if axis and n == 1)
        cuts = variant.kept(Views, partial(Views, lowered.kernel)).cuts(call.scalars(lowered))
        apart = tuple(x for x, each in cuts if x in (*wanted, *seeded) and _are_apart(x, each))
        request = Request(wanted, outs, seeded, kept, single, apart)
        strides = {arrays[key]: list(_strides_given(lowered, key).values()) for key in self._wanted}
        return variant.kept(request, lambda: Derivation(lowered.kernel, request, strides))

    def _launch(self, choice: tuple[int, ...]) -> Gradients:
        call, variant, derivation = self._prepare(choice)
        lowered, seen = variant.lowered, [call.arrays[key] for key in self._wanted]
        scalars, sizes = call.scalars(lowered), [math.prod(array.shape) for array in seen]
        given = derivation.circumstances(scalars, sizes, self._device.processors)
        derivative = variant.kept((derivation, given), partial(derivation.derive, given))
        inputs = list(zip(self._wanted, seen, derivative.gradients, strict=True))

        strides = [stride for each in inputs for stride in _gradient_strides(lowered, *each)]
        facts = tuple(known for _, known in strides)
        wrap = partial(_as_kernel, self._launched.kernel, variant, derivation, derivative, facts)
        kernel = variant.kept((derivative, facts), wrap)
        derived_variants(kernel).only.executable(self._device)  # which may not fit

        blocks = self._device.processors * (derivative.kernel.hints.occupancy or 1)
        strips, *scratch = derivative.sizes(scalars, blocks)
        flats, room = self._allocate(derivative, sizes, strips, scratch)
        if derivative.kernel.arrays:
            self._start(kernel, [*flats, *room, blocks, *(stride for stride, _ in strides)])
        pairs = (pair for pair in zip(inputs, flats, strict=True) if pair[0][2].placing.reads.main)
        return Gradients(
            {each[0]: self._finished(*each, flat, strips) for each, flat in pairs},
            {key: self._arrays[key].array for key in self._kept if key in self._copied},
        )

    def _allocate(
        self, derivative: Derivative, sizes: Sequence[int], strips: int, scratch: Sequence[int]
    ) -> tuple[list[HostArray], list[HostArray]]:
        """Its gradients' arrays, and its scratch arrays."""
        flat, own = self._shop.flat, []
        for gradient, size in zip(derivative.gradients, sizes, strict=True):
            count = size * strips if gradient.placing.mode is Mode.PARTS else size
            own.append(flat(count, gradient.memory.dtype, gradient.placing.is_zeroed))
        return own, [flat(n, x.dtype) for x, n in zip(derivative.scratch, scratch, strict=True)]

    def _start(self, kernel: Routine, more: Sequence[Any]) -> None:
        """Only the forward launches whose results the kernel reads are made."""
        used = derived_variants(kernel).only.lowered.arrays
        given = {key: x.computed() if key in used else x.array for key, x in self._arrays.items()}
        keys = (parameter.name.key for parameter in kernel.node.parameters[-len(more) :])
        named = {**self._launched.others, **given, **dict(zip(keys, more, strict=True))}
        self._shop.launcher.call(kernel, [], named, self._launched.over)

    def _finished(
        self, key: str, seen: DescribedArray, gradient: GradientArray, flat: HostArray, strips: int
    ) -> HostArray:
        """With its input's shape. It is in F32 or F64 if it has been added up."""
        shop = self._shop
        if gradient.placing.mode is Mode.PARTS:
            parts, flat = flat, shop.flat(math.prod(seen.shape), seen.dtype)
            shop.sum_parts(parts, strips, flat)
        dense = replace(flat, shape=seen.shape, strides=_dense(seen))
        return shop.reshaped(dense, self._arrays[key].array.shape)


def _are_apart(memory: ArrayMemory, cuts: Sequence[Cut]) -> bool:
    dtype = memory.dtype
    views = [
        DescribedArray(dtype=dtype, shape=shape, strides=strides, address=offset * dtype.size)
        for offset, shape, strides in cuts
    ]

    def lies_before(a: DescribedArray, b: DescribedArray) -> bool:
        end = a.address + reach(a.shape, a.strides)[1] * dtype.size
        return end <= b.address + reach(b.shape, b.strides)[0] * dtype.size

    pairs = itertools.combinations(views, 2)
    return all(interleave(a, b) or lies_before(a, b) or lies_before(b, a) for a, b in pairs)


def _dense(array: DescribedArray) -> Strides:
    return dense_strides(array.shape, axis_order(array.shape, array.strides))


def _strides_given(lowered: Lowered, key: str) -> dict[int, Value]:
    """An array's strides that are scalars of the kernel, by axis. The rest are constants."""
    pairs = zip(lowered.scalars, lowered.kernel.scalars, strict=True)
    return {origin.axis: x.value for origin, x in pairs if origin[:2] == ("stride", key)}


def _gradient_strides(
    lowered: Lowered, key: str, array: DescribedArray, gradient: GradientArray
) -> list[tuple[int, IntegerFacts | None]]:
    """Those that the backward kernel takes, of which the last is from one part to the next."""
    strides = (*_dense(array), math.prod(array.shape))
    known = ArrayArgument.of(gradient.memory.dtype, (*array.shape, 1), strides, 0, 0).strides
    return [(strides[axis], known[axis]) for axis in (*_strides_given(lowered, key), -1)]


def _suits_gradient(key: str, array: DescribedArray, lowered: Lowered, is_rigid: bool) -> bool:
    free = () if is_rigid else _strides_given(lowered, key)
    axes = enumerate(zip(array.shape, array.strides, _dense(array), strict=True))
    return all(axis in free or own == dense or n <= 1 for axis, (n, own, dense) in axes)


def _as_kernel(
    forward: Routine,
    variant: Variant,
    derivation: Derivation,
    derivative: Derivative,
    facts: Sequence[IntegerFacts | None],
) -> Routine:
    """`facts` are those of its gradients' strides, with None for a stride of 1."""
    lowered, kernel, span = variant.lowered, derivative.kernel, forward.node.name.span
    memories = [*(gradient.memory for gradient in derivative.gradients), *derivative.scratch]
    numbers = kernel.scalars[len(lowered.scalars) :]

    def parameters() -> Iterator[ast.Parameter]:
        for at, text in enumerate([*(x.name for x in memories), *(x.value.name for x in numbers)]):
            name, is_array = ast.Name(span, text, f"#{at}"), at < len(memories)
            yield ast.Parameter(
                span, name, is_array, False, () if is_array else None, None, None, None
            )

    more = list(parameters())
    keys = dict(zip(lowered.kernel.arrays, lowered.arrays, strict=True))
    keys |= {memory: p.name.key for memory, p in zip(memories, more, strict=False)}
    strides = map(_promised, numbers[1:], facts)
    backward = replace(
        lowered,
        kernel=replace(kernel, scalars=(*kernel.scalars[: -len(facts) or None], *strides)),
        arrays=tuple(keys[memory] for memory in kernel.arrays),
        scalars=(*lowered.scalars, *(Origin("scalar", p.name.key) for p in more[len(memories) :])),
        overwritten={},
    )
    routine = _with_parameters(forward, [keys[x] for x in derivation.consumed], kernel.name, more)
    derived_variants(routine).fix(backward, variant.choice)
    return routine


def _promised(stride: Scalar, facts: IntegerFacts | None) -> Scalar:
    if facts is None:
        return Scalar(stride.value, 1, 1)
    return Scalar(stride.value, 0, SMALL - 1 if facts.small else None, facts.divisor)
