"""Asks `ir.hazards` about a launch that may race, or whose arrays overlap."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from tilebasic.evaluator.calls import is_in_library
from tilebasic.ir.symbols import peek, pinned
from tilebasic.runtime.arrays import dense_copy
from tilebasic.runtime.binding import Call, DescribedArray
from tilebasic.runtime.strides import reach
from tilebasic.runtime.variants import DerivedVariants, Variant
from tilebasic.values.core import HostArray
from tilebasic.values.nested_arrays import NestedArray


def inputs_to_copy(call: Call, variant: Variant, may_race: bool = False) -> list[str]:
    """Those that an OUT array would spoil. Raises `Race` if the launch must not run.

    Most launches are cleared at all sizes: by their grid, as plain work in place, or as work on
    separate columns. The others are judged on plain numbers, so their plan holds only for these
    sizes and distances between arrays.
    """
    from tilebasic.ir.hazards import Placed

    lowered, hazards, grid = variant.lowered, variant.hazards, call.grid(variant.lowered)
    members = defaultdict(list)
    for at, memory in enumerate(lowered.kernel.arrays):
        members[memory.group].append(at)
    groups = {
        at: group
        for group, places in members.items()
        if len(places) > 1
        and not (_are_apart(call, variant, places) or _is_in_place(call, variant, places))
        for at in places
    }
    # The library's kernels do not race, as tests show under DEBUG. Nor do derived ones.
    is_ours = isinstance(call.variants, DerivedVariants)
    is_trusted = may_race or is_ours or is_in_library(call.variants.routine.node.span)
    is_suspect = not is_trusted and any(grid[axis] > 1 for axis in hazards.suspect_axes)
    if not (groups or is_suspect):
        return []
    scalars = call.scalars(lowered)
    scalars = [(pinned if at in hazards.deciding else peek)(x) for at, x in enumerate(scalars)]
    if is_suspect:
        hazards.check_races(scalars)
    placed, starts = {}, dict[int, int]()
    for at, group in groups.items():
        array, parameter = call.arrays[lowered.arrays[at]], call.variants.signature.arrays
        start = starts.setdefault(group, array.address)
        address = peek(start) + pinned(array.address - start)
        shape, strides = (tuple(map(pinned, axes)) for axes in (array.shape, array.strides))
        placed[at] = Placed(address, shape, strides, parameter[lowered.arrays[at]].is_out)
    return [lowered.arrays[at] for at in hazards.inputs_to_copy(scalars, placed)]


def _are_apart(call: Call, variant: Variant, places: list[int]) -> bool:
    """Whether no OUT array shares a byte with another, as with two halves of each row."""
    keys, parameters = (variant.lowered.arrays[at] for at in places), call.variants.signature.arrays
    return all(
        interleave(call.arrays[a], call.arrays[b])
        for a, b in itertools.combinations(keys, 2)
        if parameters[a].is_out or parameters[b].is_out
    )


def interleave(a: DescribedArray, b: DescribedArray) -> bool:
    """Whether, modulo one of a's strides, their bytes lie in two ranges that do not meet."""

    def band(x: DescribedArray, pitch: int, look: Callable[[int], int]) -> tuple[int, int]:
        steps = (look(stride) * x.dtype.size for stride in x.strides)
        within = tuple(step if step % pitch else 0 for step in steps)
        low, high = reach(tuple(map(look, x.shape)), within)
        return look(x.address) + low, high - low + x.dtype.size - 1

    def holds(stride: int, look: Callable[[int], int]) -> bool:
        if not (pitch := abs(look(stride)) * a.dtype.size):
            return False
        (a_start, a_width), (b_start, b_width) = band(a, pitch, look), band(b, pitch, look)
        return a_width <= (b_start - a_start) % pitch <= pitch - b_width

    # Only the stride that works may leave guards.
    return any(holds(stride, peek) and holds(stride, lambda x: x) for stride in a.strides)


def _is_in_place(call: Call, variant: Variant, places: list[int]) -> bool:
    """Whether the arrays are the same elements, and each block keeps to its own of those."""
    from tilebasic.ir.evaluate import evaluate_formula

    lowered, views = variant.lowered, variant.hazards.own_slabs(places)
    arrays = (call.arrays[lowered.arrays[at]] for at in places)
    first, *others = ((x.dtype.size, x.address, *x.shape, *x.strides) for x in arrays)
    if views is None or any(other != first for other in others):
        return False
    kernel, scalars = lowered.kernel, call.scalars(lowered)
    return all(
        None not in view
        and [evaluate_formula(x or 0, kernel, scalars) for x in view] == [0, *first[2:]]
        for view in views
    )


def snapshot(array: HostArray, copied: Callable[[HostArray], HostArray] = dense_copy) -> HostArray:
    """A copy, made where the elements are. It keeps the strides, unless they leave wide gaps."""
    if isinstance(array, NestedArray):
        return NestedArray.of(snapshot(array.fine, copied), array.nesting)
    low, high = reach(array.shape, array.strides)
    if high - low > 2 * math.prod(array.shape):
        return copied(array)
    span = replace(array, shape=(high - low,), strides=(1,), offset=array.offset + low)
    return replace(array, storage=copied(span).storage, offset=-low)
