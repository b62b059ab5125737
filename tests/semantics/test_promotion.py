import itertools

import pytest

from tilebasic.semantics.dtypes import F32, F64, I64, DType
from tilebasic.semantics.promotion import Kind, WrongType, promote, promote_to_float

WEAK = {"integer": Kind(I64, weak=True), "float": Kind(F64, weak=True)}


def kind(name):
    return WEAK.get(name) or Kind(DType[name])


@pytest.mark.parametrize(
    "row",
    [
        # first, second, in arithmetic, when selecting
        "F16 F16 F32 F16",
        "F16 BF16 F32 F32",
        "F8E4M3 F16 F32 F16",
        "F8E4M3 F8E5M2 F32 F32",
        "F32 F64 F64 F64",
        "I64 F32 F32 F32",
        "I32 F16 F32 F32",
        "I8 I8 I32 I8",
        "I8 I16 I32 I16",
        "I8 U8 I32 I32",
        "U32 I32 I64 I64",
        "U32 U8 I64 U32",
        "U32 U64 U64 U64",
        "BOOL BOOL I32 BOOL",
        "BOOL integer I32 I32",
        "U8 integer I32 U8",
        "U64 integer U64 U64",
        "F16 float F32 F16",
        "F16 integer F32 F16",
        "I64 float F32 F32",
        "integer integer integer integer",
        "integer float float float",
    ],
)
def test_two_operands_meet(row):
    first, second, arithmetic, selecting = map(kind, row.split())
    for pair in ((first, second), (second, first)):
        assert promote(*pair) == arithmetic
        assert promote(*pair, widen=False) == selecting


def test_u64_meets_no_signed_type():
    with pytest.raises(WrongType, match="U64 and I32"):
        promote(kind("I32"), kind("U64"))


def test_a_float_settles_it_wherever_it_stands():
    for kinds in itertools.permutations(map(kind, ("U64", "I32", "F64"))):
        assert promote(*kinds) == Kind(F64)


def test_maths_on_integers():
    assert promote_to_float(kind("I64"), kind("U64"), scalars=True) == WEAK["float"]
    assert promote_to_float(kind("I64"), scalars=False) == Kind(F32)
