"""Expressions mean the same on the host, as a kernel's constants, and at a kernel's run time."""

import re

import pytest

from tests.check.helpers import failure, in_kernel, printed

# A number in braces is a run-time value in the third form of each test.
VALUES = {
    "{-7} \\ 2": "-4",
    "{-7} MOD 2": "1",
    "{7} MOD -2": "-1",
    "{7.5} \\ 2": "3",
    "{-7.5} MOD 2": "0.5",
    "CDIV({-36}, 5)": "-7",
    "CDIV({36}, {-5})": "-7",
    "CDIV(U32({4294967295}), 2)": "2147483648",
    "-{2} ^ 2": "-4",
    "{2} ^ -1": "0.5",
    "{2} ^ 3 ^ 2": "512",
    "{3} ^ 39": "4052555153018976267",
    "{0} ^ 0": "1",
    "{-1.5} ^ 3": "-3.375",
    "{7} / 2": "3.5",
    "{1} / 0": "INF",
    "{0.0} / 0": "NAN",
    "INT({9007199254740993} / 1)": "9007199254740993",
    "INT({-7} / 2)": "-4",
    "INT({-0.5})": "-1",
    "I32({-2.9})": "-2",
    "I8({1E9})": "127",
    "U8({-1.0})": "0",
    "U8({300})": "44",
    "I32({0.0} / 0)": "0",
    "F8E4M3({1E6})": "448",
    "F16({1.5}) + BF16(2)": "3.5",
    "U8({200}) + U8(100)": "300",
    "U64({1}) SHL 63": "9223372036854775808",
    "U64({0}) OR &HFFFFFFFFFFFFFFFF": "18446744073709551615",
    "{-8} SHR 1": "-4",
    "NOT {5}": "-6",
    "{6} XOR 3": "5",
    "NOT {1} > 2 AND TRUE": "TRUE",
    "({1} > 0) + TRUE": "2",
    "-({1} > 0)": "-1",
    "{0} <> 0 AND 1 \\ {0} > 0": "FALSE",
    "{0} = 0 OR 1 \\ {0} > 0": "TRUE",
    "MAX({1}, 5, 3)": "5",
    "MIN({1.0}, NAN)": "NAN",
    "SGN({-0.25})": "-1",
    "ROUND({3.5}) + ROUND({2.5})": "6",
    "NEXTPOW2({0}) + NEXTPOW2({1025})": "2049",
    "WHERE({1} > 2, 5, 0.5)": "0.5",
    "SUM(WHERE(ARANGE(4) < 0, ARANGE(4) \\ {0}, 0))": "0",
    "SUM(I32(ARANGE(2)) + {2147483647})": "-1",
    "(ARANGE(9) * {2})[8 TO 1 STEP -3]": "16  10  4",
    "(ARANGE(9) * {2})[{2.9}]": "4",
    "ARANGE(3) @ (ARANGE(3) + {1})": "8",
    "RESHAPE(ARANGE(6), 2, 3) @ FULL({1}, 3)": "3  12",
    "ARANGE(2) @ RESHAPE(ARANGE(6) + {0}, 2, 3)": "3  4  5",
    "MMA(FULL(I8({2}), 1, 3), FULL(I8(100), 3, 1), 0.5)": "600.5",
    "CAT(F16(ARANGE(2)), ARANGE(1) + {7} ALONG 0)": "0  1  7",
    "ARGMAX(WHERE(ARANGE(3) = {1}, NAN, 5.0))": "1",
    "SHAPE(SUM(ZEROS(2, 3, 4) ALONG (0, -1)))": "(1, 3, 1)",
    "(({1}, 2) + ((3, 4),))[2][1]": "4",
    "({1}, (2, 3)) = (1, (2, 3))": "TRUE",
    '"a" + "b" < "b"': "TRUE",
    "TYPEOF(F16({1}) * 2)": "F32",
    "TYPEOF(MAX(F16({1}), 2))": "F16",
    "TYPEOF(-I8({1}))": "I8",
    "TYPEOF(I64({1}) * 0.5)": "F32",
    "TYPEOF(ARANGE(2) / {2})": "F32",
    "TYPEOF(F64(1) * SQR(I32({2})))": "F64",
    "TYPEOF(U32({1}) + I32(1))": "I64",
    "TYPEOF(SUM(ARANGE(2) > {0}))": "I64",
    "TYPEOF(MEAN(ARANGE(2)))": "F32",
    "F64(1) * {0.1} * 3 = F64(0.30000000000000004)": "TRUE",
    "BITCAST(TF32({1.0} + 3 * 2 ^ -11), U32) = BITCAST(F32(1 + 2 ^ -9), U32)": "TRUE",
    # The first word of Philox4x32-10 for a key and a counter of 0 is published as 6627E8D5.
    "RANDOM({0}, 0) * 2 ^ 24 = &H6627E8": "TRUE",
}

ERRORS = {
    "{1} \\ 0": "Division by zero",
    "5 MOD {0}": "Division by zero",
    "I32(1) + {3000000000}": "3000000000 does not fit in I32",
    "U32(1) + {-1}": "-1 does not fit in U32",
    "MAX(I8(1), {200})": "200 does not fit in I8",
    "U64({1}) + I32(1)": "U64 and I32 cannot be mixed",
    "{1} AND TRUE": "AND cannot mix BOOL with an integer",
    "{1.5} SHL 1": "SHL does not work on a float",
    "ARANGE(3) + ARANGE(4)": "the first is 3 but the second is 4: they do not broadcast",
    "ARANGE(3)[{3}]": "Subscript out of range: 3 along axis 0",
    "ARANGE(3)[{-1}]": "Subscript out of range: -1 along axis 0",
    "ARANGE(3)[ARANGE(2) + {2}]": "Subscript out of range: 3 along axis 0",
    "ARANGE(3)[ONES(2)]": "an index must hold integers, not F32",
    "ARANGE(3)[0, 0]": "has 1 axis but is given 2 subscripts",
    "ONES(2, 3) @ ONES(2, 3)": "@ needs 3 = 2",
    "ONES(2, 2) @ F16(ONES(2, 2))": "is F32 but the second is F16: @ needs one type",
    "MMA(ONES(2, 2), ONES(2, 2), ONES(3, 2))": "is 3 x 2 but the product is 2 x 2",
    "SUM(ONES(2, 2), 1)": "an axis is given with ALONG",
    "SUM(ONES(2) ALONG 1)": "there is no axis 1",
    "EXP(ONES(2) ALONG 0)": "EXP does not take ALONG",
    "RESHAPE(ONES(6), 4, 2)": "it has 6 elements, not 8",
    "ZEROS(1, 1, 1, 1, 1, 1, 1, 1, 1)": "the limit is 8",
    "ZEROS(2.5)": "must be an integer, not 2.5",
    "ZEROS(-1)": "cannot be negative",
    "TRANSPOSE(ONES(2))": "COLUMN",
    '"a" + 1': "+ does not work on a string and an integer",
    "(1, 2)[2]": "Subscript out of range",
    "REDUCE(3, ONES(2))": "needs a function first",
    "SQQR(4)": "did you mean SQR?",
    "mean + 1": "mean has no value",
}


def programs(expression):
    numbers = re.findall(r"{(.*?)}", expression)
    plain = re.sub(r"{(.*?)}", r"(\1)", expression)
    names = iter(f"p{at}" for at in range(len(numbers)))
    late = re.sub(r"{.*?}", lambda match: next(names), expression)
    parameters = ", ".join(f"p{at} = {number}" for at, number in enumerate(numbers))
    at_run_time = in_kernel(f"PRINT {late}").replace("Main()", f"Main({parameters})", 1)
    return f"PRINT {plain}", in_kernel(f"PRINT {plain}"), at_run_time


@pytest.mark.parametrize("expression", VALUES)
def test_value(expression):
    assert list(map(printed, programs(expression))) == [VALUES[expression]] * 3


@pytest.mark.parametrize("expression", ERRORS)
def test_error(expression):
    for program in programs(expression):
        message = re.sub(r"the array|the first", "the first", str(failure(program)))
        assert ERRORS[expression] in message.replace("but the first", "but the second")


def test_a_float_on_its_own_is_f64_on_the_host_and_f32_in_a_kernel():
    assert list(map(printed, programs("{1} / 3"))) == ["0.333333333333333", *["0.3333333"] * 2]


@pytest.mark.parametrize("expression", ["9223372036854775807 + 1", "2 ^ 64", "I32(65536) * 65536"])
def test_a_host_scalar_that_overflows_is_an_error(expression):
    assert "Overflow" in failure(f"PRINT {expression}").message


def test_a_variable_power_that_overflows_is_a_float():
    assert printed("n = 64 : PRINT 2 ^ n") == "1.84467440737096E+19"


def test_a_long_chain_is_not_nesting():
    chain = " + ".join(["x"] * 3000)
    assert printed(f"x = 1 : PRINT {chain}") == "3000"
    assert printed(in_kernel(f"x = BID + 1 : PRINT {chain}")) == "3000"
