"""What the entries of a decoding loop cost."""

from unittest import mock

import pytest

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
