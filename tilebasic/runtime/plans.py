"""What is worked out once for a kind of call, so that each launch has little left to do.

A call's arguments are numbered: the positional ones, the named ones, then the OUT arrays that the
launch makes. Each has a *word*: an array's address, or anything else's own value.
"""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilebasic.check.arguments import ConstantArgument
from tilebasic.devices.base import ArrayRef, Device
from tilebasic.ir.core import Number, Shape
from tilebasic.runtime.binding import Call, Described, by_mode, plain_number
from tilebasic.runtime.guards import Guard
from tilebasic.runtime.locks import compiling
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.strides import reach
from tilebasic.runtime.variants import Variant, Variants, remember
from tilebasic.semantics.casts import cast
from tilebasic.semantics.dtypes import F32, F64, DType
from tilebasic.syntax import ast
from tilebasic.values.core import dtype_of

NUMBERS = (int, float, np.generic)

_Converter = Callable[[Any], Number]


def kind_of(value: Any) -> Any:
    """Of an argument that is no array: all that matters unless the parameters depend on it."""
    kind = type(value)
    if kind is float or kind is bool:
        return kind
    if kind is int:
        return value.bit_length() if value >= 0 else (value.bit_length(), (~value).bit_length())
    if isinstance(value, np.generic):
        return kind, kind_of(value.item())
    return ConstantArgument(value)


def find_hazards(values: Sequence[Any], written: Sequence[int]) -> list[tuple[int, int, int, int]]:
    """Pairs of arrays, one of them written, and the distances between which they overlap."""
    spans = {
        slot: [end * value.dtype.size for end in reach(value.shape, value.strides)]
        for slot, value in enumerate(values)
        if isinstance(value, Described) and 0 not in value.shape
    }
    return [
        (a, b, spans[b][0] - spans[a][1], spans[b][1] - spans[a][0])
        for a in spans
        for b in spans
        if a < b and (a in written or b in written)
    ]


class Site:
    """The calls of one kernel whose arguments have the same layouts, alignments and kinds."""

    def __init__(
        self,
        variants: Variants,
        values: Sequence[Any],
        names: Sequence[str],
        over: Shape,
        device: Device,
    ) -> None:
        """Arrays among `values` are `Described`. The last values are those that `names` name."""
        self._variants, self._values, self._over, self._device = variants, values, over, device
        count = len(values) - len(names)
        self.slots: dict[str, int] = variants.signature.match(
            list(range(count)),
            {name: count + at for at, name in enumerate(names)},
            lambda slot: isinstance(values[slot], Described),
        )
        parameters = variants.signature.parameters
        self.written = [self.slots[p.name.key] for p in parameters if self._is_given_out(p)]
        self._hazards = find_hazards(values, self.written)
        self.converters = self._find_converters()
        self._pinned = [
            slot
            for key, slot in self.slots.items()
            if isinstance(values[slot], NUMBERS) and key not in self.converters
        ]
        self._plans: dict[Hashable, Plan] = {}
        self._usual: Plan | None = None

    def plan(self, words: Sequence[Any]) -> "Plan":
        for first, second, low, high in self._hazards:
            if low < words[first] - words[second] < high:
                break
        else:
            if self._usual:
                return self._usual
        overlaps = self._overlaps(words)
        key = (*overlaps, *[repr(words[slot]) for slot in self._pinned])
        plan = self._plans.get(key)
        if plan is None:
            from tilebasic.runtime import tuning

            with compiling, deep_stack():
                call = self.call(words)
                plan = Plan(self, call, tuning.choose(call, self._device), self._device)
            remember(self._plans, key, plan)
            if not key:
                self._usual = plan
        return plan

    def call(self, words: Sequence[Any]) -> Call:
        leaders = list(range(len(words)))
        for first, second in self._overlaps(words):
            old, new = leaders[first], leaders[second]
            leaders = [new if leader == old else leader for leader in leaders]
        keys = {slot: key for key, slot in self.slots.items()}
        groups = {key: keys[leaders[slot]] for key, slot in self.slots.items()}
        given = {
            key: self._values[slot] if isinstance(self._values[slot], Described) else words[slot]
            for key, slot in self.slots.items()
        }
        return Call(self._variants, given, self._over, groups)

    def _overlaps(self, words: Sequence[Any]) -> list[tuple[int, int]]:
        return [(a, b) for a, b, low, high in self._hazards if low < words[a] - words[b] < high]

    def _is_given_out(self, parameter: ast.Parameter) -> bool:
        return parameter.is_out and parameter.name.key in self.slots

    def _find_converters(self) -> dict[str, _Converter | None]:
        """The scalars whose values change nothing but themselves, and how each is passed."""
        signature = self._variants.signature
        bound = signature.bind(
            {key: by_mode(self._values[slot]) for key, slot in self.slots.items()}
        ).values
        declared = {parameter.name for parameter in signature.parameters}
        nodes = ast.walk(*signature.parameters)
        mentioned = {n.key for n in nodes if isinstance(n, ast.Name) and n not in declared}
        converters: dict[str, _Converter | None] = {}
        for parameter in signature.parameters:
            key = parameter.name.key
            if parameter.is_array or parameter.is_const or key in mentioned:
                continue
            if key not in self.slots:
                continue
            given, dtype = self._values[self.slots[key]], dtype_of(bound[key])
            if dtype is dtype_of(given):
                converters[key] = plain_number if isinstance(given, np.generic) else None
            elif dtype.is_float:
                quick = {F64: float, F32: _to_f32 if dtype_of(given).is_float else None}
                converters[key] = quick.get(dtype) or partial(_to_real, dtype)
            elif dtype.is_integer and dtype_of(given).is_integer and given == bound[key]:
                converters[key] = int
        return converters


def _to_f32(number: float) -> float:
    return ctypes.c_float(number).value


def _to_real(dtype: DType, number: Number) -> float:
    return float(cast(np.asarray(number, dtype_of(number).numpy), dtype))


class Plan:
    """A compiled kernel, and how to fill in its arguments."""

    def __init__(self, site: Site, call: Call, variant: Variant, device: Device) -> None:
        lowered = variant.lowered
        self.kernel = lowered.kernel
        self._executable = variant.executable(device)
        slots = site.slots | {key: len(site.slots) + at for at, key in enumerate(call.outputs)}
        needs_zeros = {k: lowered.needs_zeros(k, array.shape) for k, array in call.arrays.items()}
        # The OUT arrays to make, and whether each must start as zeros.
        self.outputs = [(out, needs_zeros[key]) for key, out in call.outputs.items()]
        self._made = range(len(site.slots), len(slots))
        self.written = {*site.written, *self._made}
        groups = [array.group for array in self.kernel.arrays]
        self.overwritten = {
            slots[key]
            for key, group in zip(lowered.arrays, groups, strict=True)
            if not needs_zeros[key] and groups.count(group) == 1
        }
        self._array_slots = [slots[key] for key in lowered.arrays]
        arrays = (call.arrays[key] for key in lowered.arrays)
        self._arrays = [ArrayRef(0, a.dtype, a.shape, a.strides, None) for a in arrays]
        self._scalars = call.scalars(lowered)
        self._holes = [
            (at, slots[origin.key], site.converters[origin.key])
            for at, origin in enumerate(lowered.scalars)
            if origin.kind == "scalar" and origin.key in site.converters
        ]
        self.guard = Guard.if_needed(call, variant, slots, [at for at, _, _ in self._holes])
        self._prepared = (
            None if self._holes else self._executable.prepare(self._arrays, self._scalars)
        )

    def inputs_to_copy(self, words: Sequence[Any]) -> list[int]:
        """Those that an OUT array would spoil. Raises `Race` if the launch must not run."""
        return self.guard.inputs_to_copy(words, self._scalars_from(words)) if self.guard else []

    def launch(self, words: Sequence[Any], stream: int) -> None:
        """The caller keeps the arrays alive."""
        prepared = self._prepared or self._executable.prepare(
            self._arrays, self._scalars_from(words)
        )
        prepared([words[slot] for slot in self._array_slots], stream)

    def repeater(self, sources: Sequence[Any]) -> Callable[[Sequence[Any], int], None]:
        """A launch whose scalars are fixed. An array's source is a word's number and a distance."""
        prepared = self._executable.prepare(self._arrays, self._scalars_from(sources))
        places = [sources[slot] for slot in self._array_slots]
        return lambda words, stream: prepared([words[at] + moved for at, moved in places], stream)

    def _scalars_from(self, words: Sequence[Any]) -> list[Number]:
        scalars = self._scalars.copy()
        for at, slot, convert in self._holes:
            scalars[at] = convert(words[slot]) if convert else words[slot]
        return scalars

    def result(self, owners: Sequence[Any]) -> Any:
        """What a call gives: None, the OUT array that was made, or a tuple of several."""
        made = self._made
        return (owners[-1] if len(made) == 1 else tuple(owners[made.start :])) if made else None
