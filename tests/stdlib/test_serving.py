"""What the entries of a decoding loop cost, and what they say of a wrong argument."""

from unittest import mock

import pytest

from tests.command import error_of
from tests.stdlib.test_costs import Idle, half, ids
from tilebasic.api import standard_library
from tilebasic.host.interpreter import Interpreter


def steps():
    query, cache, pages = half(1, 1, 15, 64)[:, :, :9], half(1, 3, 70000, 64), half(9, 3, 16, 64)
    query = query.swapaxes(1, 2)
    odd = half(3, 1, 70000, 5)
    return {
        "Attention": lambda n: (query, cache[:, :, :n], cache[:, :, :n], True, 1 / n, None, 9999),
        "Attention of odd sizes": lambda n: (half(3, 1, 1, 5), odd[:, :, :n], odd[:, :, :n]),
        "PagedAttention": lambda n: (query, pages, pages, ids(1, n // 64 * 4 + 4), ids(1)),
        "PackedAttention": lambda n: (*half(3, 999 + n // 9, 3, 64), ids(4), True),
        "Sample": lambda n: (half(1, 49152), n, 0.5 + 1 / n, 50, 1 / n, n),
    }


@pytest.mark.parametrize("name", steps())
def test_later_steps_compile_nothing_and_are_not_interpreted(name):
    entry, arguments = getattr(standard_library(Idle()), name.split()[0]), steps()[name]
    entry(*arguments(1))
    with mock.patch.object(Idle, "compile", side_effect=AssertionError):
        for length in (2, 17, 64, 513, 4097, 70000):
            entry(*arguments(length))
        with mock.patch.object(Interpreter, "call_from_python", side_effect=AssertionError):
            for length in (65, 1025, 33333):
                entry(*arguments(length))


Q, ROWS, ONE = "ONES(1, 1, 2, 4)", "ONES(2, 1, 4)", "FULL(0, 1)"
QKV, PACKED = f"{Q}, {Q}, {Q}", f"{ROWS}, {ROWS}, {ROWS}"
MISTAKES = {
    f"Attention({Q}, ONES(2, 1, 2, 4), ONES(2, 1, 2, 4))": "must agree in their first axes",
    f"Attention({QKV}, ONES(2, 2) > 0)": "pass a mask as Bias",
    f"Attention({QKV}, Scale := ONES(2))": "Scale must be a single number",
    f"Attention({QKV}, Bias := ONES(3))": "Bias must broadcast to batch x heads x queries x keys",
    f"Attention({QKV}, Bias := ONES(1, 1, 1, 2, 2))": "but is 1 x 1 x 1 x 2 x 2",
    f"Attention({QKV}, Bias := ARANGE(2))": "Bias must hold floats to add, or be a BOOL mask",
    f"Attention({QKV}, Bias := 1.5)": "Bias must be an array",
    f"Attention({QKV}, Window := 0)": "Window must be an integer of at least 1",
    f"Attention({QKV}, Window := 1.5)": "Window must be an integer of at least 1",
    f"Attention({QKV}, Cap := 0)": "Cap must be a positive number",
    f"PagedAttention({QKV}, {ONE}, {ONE})": "Table must have a row for each of Q's 1 sequences",
    f"PagedAttention({QKV}, FULL(0, 1, 1), 1)": "Lengths must have an element for each",
    f"PagedAttention({QKV}, ONES(1, 1), {ONE})": "Table must hold integers",
    f"PagedAttention({ROWS}, {Q}, {Q}, FULL(0, 1, 1), {ONE})": "Q must have four axes",
    f"PackedAttention({QKV}, {ONE})": "must have three axes",
    f"PackedAttention({PACKED}, ONES(2))": "Starts must hold integers",
    f"PackedAttention({PACKED}, 2)": "Starts must be a vector",
    f"PackedAttention({PACKED}, {ONE}, KeyStarts := ARANGE(2))": "must have the shape of Starts",
    f"PackedAttention(ONES(3, 1, 4), {ROWS}, {ROWS}, {ONE})": "unless KeyStarts is given",
    "Sorted(3)": "X must be an array",
    "Sorted(ONES(3), ONES(3))": "Descending must be TRUE or FALSE",
    "Sample(ARANGE(3), 0)": "Logits must hold floats",
    "Sample(ONES(2, 0), 0)": "must not be empty",
    "Sample(ONES(3), 0.7)": "seed and Draw must be integers",
    "Sample(ONES(3), 0, -1)": "Temperature must be finite, and not negative",
    "Sample(ONES(3), 0, TopK := 0.9)": "TopK must be an integer",
    "Sample(ONES(3), 0, TopP := 50)": "TopP must be between 0 and 1",
    "CrossEntropy(ONES(2, 3), ARANGE(2), 0.5)": "Ignore must be an integer",
}


@pytest.mark.parametrize("call", MISTAKES)
def test_a_mistake_is_told_in_the_callers_terms(call):
    error = error_of(f"y = {call}")
    assert error.startswith(f"main.tbas:1:5: error: {call.partition('(')[0]}: "), error
    assert MISTAKES[call] in error and "stdlib" not in error
