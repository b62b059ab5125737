"""Updates that blocks may make at the same time."""

from tilebasic.builtins.declaration import builtin
from tilebasic.operations import subscripts
from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import BOOL, F8_LARGEST, F8E8M0
from tilebasic.semantics.promotion import WrongType
from tilebasic.values.core import Data, Place, Term, shape_of

_CELL = "DIM A(1) AS I32\nA[0] = 6\n"


def _update(b: Builder, kind: str, place: Place, *values: Term) -> Data:
    array = place.array
    is_bitwise = kind in ("and", "or", "xor")
    if array.dtype in (BOOL, F8E8M0, *F8_LARGEST) or (is_bitwise and array.dtype.is_float):
        raise WrongType(
            f"ATOMIC_{kind.upper()} does not work on {array.name}, which holds {array.dtype}"
        )
    indices, shape = subscripts.lanes(b, place)
    if shape:
        data = [subscripts.fitted(b, place, x) for x in values]
    else:  # every lane of the value applies to the one element
        data = [subscripts.storable(b, array, x, len(shape_of(b.data(x)))) for x in values]
        shape = b.common_shape(data)
    spread = subscripts.spread(b, data, shape)
    return b.atomic(kind, array, subscripts.spread(b, indices, shape), *spread)


def _atomic(kind: str, help: str, output: int) -> None:
    name = f"ATOMIC_{kind.upper()}"

    def build(b: Builder, place: Place, /, v: Term) -> Data:
        return _update(b, kind, place, v)

    example = f'{_CELL}old = {name}(A[0], 3)\nPRINT old; " "; A[0]'
    builtin("Atomic", f"{name}(place, v)", help, example, f"6 {output}", place="written")(build)


_atomic(
    "add",
    "Atomically adds v to a place in an array: a tile A(…), or elements A[…]. Every atomic "
    "returns the old values, applies each lane even if an index repeats, and skips absent "
    "lanes.",
    9,
)
_atomic("min", "Atomically stores the minimum of the place and v.", 3)
_atomic("max", "Atomically stores the maximum of the place and v.", 6)
_atomic("and", "Atomically stores the bitwise AND of the place and v.", 2)
_atomic("or", "Atomically stores the bitwise OR of the place and v.", 7)
_atomic("xor", "Atomically stores the bitwise XOR of the place and v.", 5)
_atomic("swap", "Atomic exchange: stores v, and returns the old value.", 3)


@builtin(
    "Atomic",
    "ATOMIC_CAS(place, old, new)",
    "Atomic compare-and-swap: stores new where the place equals old, bit for bit.",
    f"{_CELL}CALL ATOMIC_CAS(A[0], 5, 1)\nPRINT A[0]\nCALL ATOMIC_CAS(A[0], 6, 1)\nPRINT A[0]",
    "6\n1",
    place="written",
)
def compare_and_swap(b: Builder, place: Place, /, old: Term, new: Term) -> Data:
    return _update(b, "cas", place, new, old)
