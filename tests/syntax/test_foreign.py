"""Hints and HELP for those who come from NumPy, Triton or CUDA."""

import pytest

from tests.command import error_of, tilebasic
from tilebasic.errors import TileBasicError
from tilebasic.host.loading import new_module
from tilebasic.repl.help import pages_on
from tilebasic.syntax.foreign import ADVICE
from tilebasic.syntax.parser import parse_prompt
from tilebasic.syntax.source import Incomplete


def hint_of(text):
    return error_of(text).partition("\nhint: ")[2]


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("Z[BID] = v", "round ones take tiles: write Z(…) = …"),
        ("Z[0] = t", "reduce it to one value"),
        ("Z(BID) = MAX(t, 0)", "MAX(t, 0) compares each element with 0; MAX(t ALONG 0) reduces"),
        ("u = min(X(0, BID), 1)\nZ(BID) = u", "MIN(X(0, BID) ALONG 0) reduces"),
        ("Z(BID) = t", "a reduction ALONG 0 would make it fit"),
        ("Z(BID) = MAX(t, axis=0)", "an axis is given with ALONG"),
        ("Z(BID) = MAX(t, axis := 0)", "an axis is given with ALONG"),
        ("Z(BID) = v[-1]", "write SIZE(v) - 1"),
        ("Z(BID) = X[0, -2]", "write SIZE(X, 1) - 2"),
        ("i = threadIdx.x", "TID(axis)"),
        ("i = tl.program_id(0)", "there are no modules: a block's coordinate is BID(axis)"),
        ("__syncthreads()", "write SYNC"),
        ("atomicAdd(Z[0], 1)", "write ATOMIC_ADD(A[i], v)"),
    ],
)
def test_in_a_kernel(line, hint):
    head = "KERNEL K(X(M, N), OUT Z(N))\nTILE X(4, 8), Z(8)\nt = X(0, BID) : v = t[0]"
    assert hint in hint_of(f"{head}\n{line}\nEND KERNEL\nPRINT K(ONES(4, 16))")


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("PRINT SUM(x, axis=0)", "an axis is given with ALONG"),
        ("PRINT SUM(x, keepdims=TRUE)", "always keeps it"),
        ("PRINT RmsNorm(x, x, eps=1)", "write eps := …"),
        ("PRINT np.min(x)", "there are no modules: write MIN(…)"),
        ("PRINT np.linalg.norm(x)", "there are no modules: HELP lists"),
        ("PRINT np.float16(x)", "the type is F16"),
        ("PRINT (x + 1).sum()", "values have no fields: write SUM(…)"),
        ("PRINT x.T", "TRANSPOSE(x)"),
        ("PRINT MAXIMUM(x, 1)", "MAX(a, b)"),
        ("PRINT DOT(x, x)", "a @ b"),
        ("PRINT T(0)", "an array needs a DIM first"),
        ("print('hi')", "a string takes double quotes"),
        ("PRINT x[-1]", "write SIZE(x) - 1"),
        ("PRINT x[-2 TO 3]", "write SIZE(x) - 2"),
        ("import numpy as np", "needs no import"),
    ],
)
def test_on_the_host(line, hint):
    assert hint in hint_of(f"x = ONES(4)\n{line}")


def test_the_prompt_does_not_wait_for_a_bracket_that_an_apostrophe_hid():
    with pytest.raises(TileBasicError) as raised:
        parse_prompt("print('hi', 2)")
    assert not isinstance(raised.value, Incomplete) and "double quotes" in raised.value.hint


def test_a_comment_in_an_open_bracket_is_no_string():
    assert tilebasic(stdin="PRINT MAX(1, ' it's 'one' (a)\n2)\n") == (0, "2\n", "")


@pytest.mark.parametrize(
    ("topic", "shown"),
    [
        ("__syncthreads", "SYNC"),
        ("__syncthreads()", "SYNC"),
        ("blockIdx.x", "BID[(axis)]"),
        ("tl.dot", "MMA(a, b, acc)"),
        ("tl.load", "TILE A"),
        ("np.maximum", "MAX(a, b)"),
        ("torch.topk", "FUNCTION TopK"),
    ],
)
def test_help(topic, shown):
    status, out, err = tilebasic(stdin=f"HELP {topic}\n")
    assert (status, err) == (0, "") and shown in out


def test_each_name_leads_to_a_page():
    module = new_module()
    assert [advice for advice in set(ADVICE.values()) if not pages_on(advice.topic, module)] == []
