"""What a stencil reads: a place that has been shifted, and indices beyond an array's edge.

With 4 elements, the indices -2 to 5 become

    "wrap"      2 3 | 0 1 2 3 | 0 1
    "clamp"     0 0 | 0 1 2 3 | 3 3
    "reflect"   2 1 | 0 1 2 3 | 2 1

which are the wrap, edge and reflect of `numpy.pad`. So such a read is an ordinary gather.
"""

from collections.abc import Sequence

from tilebasic.errors import TileBasicError
from tilebasic.operations import subscripts
from tilebasic.operations.builder import Builder, flatten
from tilebasic.semantics.formatting import plural
from tilebasic.values.core import Array, Extent, Index, PadMode, Place, Range, Term

_OTHER_NAMES = {
    **dict.fromkeys(("periodic", "circular"), PadMode.WRAP),
    **dict.fromkeys(("edge", "nearest", "replicate"), PadMode.CLAMP),
    "mirror": PadMode.REFLECT,
}


def pad_mode(text: str) -> PadMode:
    if mode := PadMode.__members__.get(text.upper()):
        return mode
    meant = _OTHER_NAMES.get(text.lower())
    raise TileBasicError(
        f'PAD takes a number, "wrap", "clamp" or "reflect", not "{text}"',
        hint=f"write {meant}" if meant else "",
    )


def brought_inside(b: Builder, array: Array, indices: Sequence[Index]) -> list[Index]:
    """The indices that are read in place of these. An empty array has none to give."""

    def inside(at: Index, extent: Extent) -> Index:
        if array.pad_mode is PadMode.WRAP:
            return b.index("mod", at, extent)
        last = b.index("sub", extent, 1)
        if array.pad_mode is PadMode.CLAMP:
            return b.index("min", b.index("max", at, 0), last)
        period = b.index("max", b.index("mul", last, 2), 1)
        phase = b.index("mod", at, period)
        return b.index("min", phase, b.index("sub", period, phase))

    return list(map(inside, indices, array.shape) if array.pad_mode else indices)


def may_overhang(place: Place) -> bool:
    """Whether it is not plain that every lane is inside the array."""

    def is_inside(x: Range[Extent] | Index, extent: Extent) -> bool:
        if not isinstance(x, Range):
            return type(x) is int and type(extent) is int and 0 <= x < extent
        start, length, step = x
        if x == Range(0, extent):
            return True
        if type(start) is int and type(length) is int and type(step) is int:
            return all(is_inside(start + n * step, extent) for n in (0, length - 1))
        return False

    return not all(map(is_inside, place.subscripts, place.array.shape))


def shifted(b: Builder, place: Place, distances: Sequence[Term]) -> Place:
    """There is a distance for each axis of the array, or for each that the place keeps."""
    array, parts, given = place.array, list(place.subscripts), flatten(distances)
    kept = [at for at, x in enumerate(parts) if isinstance(x, Range)]
    axes = kept if given and len(given) == len(kept) and not place.is_gather else range(len(parts))
    if len(given) != len(axes):
        raise TileBasicError(
            f"{array.name} has {plural(len(parts), 'axis', 'axes')} "
            f"but SHIFTED is given {plural(len(given), 'distance')}",
            hint="give one for each axis, and 0 for an axis that does not move",
        )
    for axis, term in zip(axes, given, strict=True):
        x, distance = parts[axis], b.extent(term, "SHIFTED's distance")
        if isinstance(x, Range):
            parts[axis] = x._replace(start=b.index("add", x.start, distance))
        else:
            parts[axis] = b.index("add", x, distance)
    return Place(array, tuple(parts), unshifted=place.unshifted or place)


def check_shifted(b: Builder, place: Place) -> None:
    """Elements and gathers have no absent lanes, so with no PAD they must stay in the array."""
    if place.is_gather or not place.ranges:
        given = [subscripts.as_given(b, x) for x in place.subscripts]
        subscripts.locate(b, place.array, given)
