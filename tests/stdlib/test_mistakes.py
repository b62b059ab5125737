"""A wrong argument is reported at the caller's line, in the caller's terms."""

import numpy as np
import pytest

import tilebasic as tb
from tests.command import error_of, output_of

HEADS, ROWS, ONE = "ONES(1, 1, 2, 4)", "ONES(2, 1, 4)", "FULL(0, 1)"
QKV, PACKED = f"{HEADS}, {HEADS}, {HEADS}", f"{ROWS}, {ROWS}, {ROWS}"
MISTAKES = {
    "MatMul(ONES(4), ONES(2, 3, 5))": "the first factor has 4 columns, but the second has 3 rows",
    "MatMul(ONES(2, 2, 3), ONES(3, 3, 4))": "2 x 2 x 3 and 3 x 3 x 4 do not broadcast",
    "Conv2D(ONES(1, 1, 3, 3), F16(ONES(1, 1, 2, 2)))": "X and W must share a type",
    f"Conv2D({HEADS}, {HEADS}, (1, 0))": "Stride must be an integer of 1 or more, or a pair",
    f"Conv2D({HEADS}, {HEADS}, Padding := 0.5)": "Padding must be an integer of 0 or more",
    f"Conv2D({HEADS}, {HEADS}, Bias := ONES(2))": "Bias must have one element for each filter",
    "Linear(ONES(2, 3), ONES(3, 4), Residual := ONES(4))": "one shape, but are 4 and 2 x 4",
    "GroupedMatMul(ONES(4, 3), ONES(2, 3, 5), [4])": "one element for each matrix of W, but is 1",
    "GroupedMatMul(ONES(4, 3), ONES(2, 3, 5), [3, 2])": "Ends must not decrease",
    "GroupedMatMul(ONES(4, 3), ONES(2, 3, 5), [3, 5])": "between 0 and the number of X's rows",
    "QuantiseI4(ONES(4, 3), 48)": "Group must be 32, 64 or 128",
    "QuantiseI8(ONES(4))": "W must be a matrix, but is 4",
    "QuantisedLinear(ONES(4), ONES(4, 3), ONES(3))": "Codes must be a matrix from QuantiseI4",
    "QuantisedLinear(ONES(4), I8(ONES(4, 3)), ONES(4))": "Scales is 4, which does not suit Codes",
    "QuantisedLinear(ONES(200), U16(ONES(32, 3)), ONES(1, 3))": "but the second has 128 rows",
    "ScaledMatMul(ONES(1, 4), ONES(1, 1), ONES(4, 3), ONES(1, 1))": "matrices of F8E4M3",
    f"Attention({HEADS}, {HEADS}, ONES(2, 4))": "last axes, but are 1 x 1 x 2 x 4 and 2 x 4",
    f"Attention(ONES(1, 1, 2, 8), {HEADS}, {HEADS})": "Q and K must agree in their last axes",
    f"Attention(F16({HEADS}), {HEADS}, {HEADS})": "Q and K must share a type, but are F16 and F32",
    "Softmax(3.5)": "X must be an array",
    "LogSoftmax(ARANGE(3))": "X must hold floats: cast it, as in F32(X)",
    "CrossEntropy(ONES(2, 3), ONES(2))": "Labels must hold integers",
    "CrossEntropy(ONES(2, 3), ARANGE(2) + 5)": "every label must be a column of Logits\n",
    "LayerNorm(ONES(2, 3), ONES(3), 0)": "Bias must be a vector of 3",
    "LayerNorm(ONES(2, 3), ONES(3), ONES(3), ONES(3))": "eps must be a single number",
    "RmsNorm(ONES(2, 3), ONES(1, 3))": "Gain must be a vector of 3, as a row of X is, but is 1 x 3",
    "LayerNorm(ONES(2, 3), NONE, NONE)": "Gain must be a vector, not NONE",
    "RmsNorm(ONES(3), ONES(3), NONE)": "eps must be a single number",
    "Softmax(NONE)": "X must be an array, not NONE",
    "Linear(ONES(2), ONES(2, 2), NONE, NONE, ONES(2))": "Activation must be a FUNCTION",
    "Transposed(ONES(3))": "A must have two axes or more, but is 3",
    "SumAll(3)": "X must be an array",
    "PrefixSum(3)": "X must be an array",
    "Histogram(ONES(3), 3)": "X must hold integers",
    "Histogram(ONES(3), 3, 1)": "give both low and high",
    "Histogram(ONES(3), 3, 1, 1)": "low must be less than high",
    "Fft(ONES(3), ONES(4))": "Re and Im must have one shape, but are 3 and 4",
    "Cholesky(ONES(2, 3))": "A must be a square matrix, or a batch of them, but is 2 x 3",
    "Cholesky([[1, 2], [2, 1]])": "A is not positive definite",
    "Solve(EYE(2), ONES(3))": "A is 2 x 2 and B is 3",
    "SparseMatMul([0, 2], [0], ONES(2), ONES(3))": "Columns and Values must have one shape",
    "Compact(ONES(3), ONES(2) > 0)": "X is 3 and Keep is 2",
    "TopK(ONES(3), 1.5)": "k must be an integer",
    "TopK(ONES(3) > 0, 1)": "X must hold numbers",
    "Embed(ONES(3, 2), ONES(2))": "Ids must hold integers",
    "Embed(ONES(3, 2), ARANGE(5))": "every id must be a row of Table\n",
    "Dropout(ONES(3), 2, 1)": "p must be between 0 and 1\n",
    f"Attention({HEADS}, ONES(2, 1, 2, 4), ONES(2, 1, 2, 4))": "must agree in their first axes",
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
    f"PagedAttention({ROWS}, {HEADS}, {HEADS}, FULL(0, 1, 1), {ONE})": "Q must have four axes",
    f"PagedAttention({QKV}, [[0]], [3])": "every length must be between 0 and",
    f"PagedAttention({QKV}, [[1]], [2])": "must be a page of K",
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
def test_in_a_program(call):
    error = error_of(f"y = {call}")
    assert error.startswith(f"main.tbas:1:5: error: {call.partition('(')[0]}: "), error
    assert MISTAKES[call] in error and "stdlib" not in error


def test_a_fault_in_one_entry_that_is_handed_to_another():
    assert error_of("y = Map(ONES(3), Softmax)").startswith("main.tbas:1:5: error: Map: ")


@pytest.mark.devices("reference")
def test_from_python(std):
    for name, others in (("Softmax", ()), ("Dropout", (0.5, 1))):  # a FUNCTION and a KERNEL
        with pytest.raises(tb.TileBasicError) as caught:
            getattr(std, name)(np.arange(3), *others)
        assert str(caught.value) == f"error: {name}: X must hold floats: cast it, as in F32(X)"


def test_one_id_of_a_vector_is_no_mistake():
    assert output_of("PRINT Embed(10 * ARANGE(3), 2)") == "20\n"
