"""Updates that blocks may make at the same time."""

from tilebasic.builtins.declaration import builtin
from tilebasic.operations import subscripts
from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import BOOL, F8_LARGEST
from tilebasic.semantics.promotion import WrongType
from tilebasic.values.core import Data, Place, Term, shape_of

_CELL = "DIM A(1) AS I32\nA[0] = 6\n"


def _update(b: Builder, kind: str, place: Place, *values: Term) -> Data:
    array = place.array
    is_bitwise = kind in ("and", "or", "xor")
    if array.dtype is BOOL or array.dtype in F8_LARGEST or (is_bitwise and array.dtype.is_float):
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
    builtin("Atomic", f"{name}(place, v)", help, example, f"6 {output}", place="checked")(build)


_atomic(
    "add",
    "Adds v to a place, A(…) or A[…]. As with every atomic, each lane applies, repeats too, and "
    "the old values are returned.",
    9,
)
_atomic("min", "Keeps the lesser of the place and v.", 3)
_atomic("max", "Keeps the greater of the place and v.", 6)
_atomic("and", "Bitwise AND of v into the place.", 2)
_atomic("or", "Bitwise OR of v into the place.", 7)
_atomic("xor", "Bitwise XOR of v into the place.", 5)
_atomic("swap", "Stores v.", 3)


@builtin(
    "Atomic",
    "ATOMIC_CAS(place, old, new)",
    "Stores new where the place has the bits of old.",
    f"{_CELL}CALL ATOMIC_CAS(A[0], 5, 1)\nPRINT A[0]\nCALL ATOMIC_CAS(A[0], 6, 1)\nPRINT A[0]",
    "6\n1",
    place="checked",
)
def compare_and_swap(b: Builder, place: Place, /, old: Term, new: Term) -> Data:
    return _update(b, "cas", place, new, old)
