"""Seeded sizes, types and strides, through each device's choice of tiles and splits.

The kernels run on the reference device, which compiles nothing.
"""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.kernels.helpers import floats, integers
from tests.stdlib.helpers import assert_close, exact, scattered
from tests.stdlib.test_convolution import channels_last
from tests.stdlib.test_quantised import PACKERS, check_linear
from tilebasic.api import standard_library
from tilebasic.devices.reference.device import ReferenceDevice

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("name", ["cpu", "gpu"])]
ARRANGEMENTS = np.asarray, np.asfortranarray, scattered


def library(name):
    device = ReferenceDevice()
    device.name, device.processors = name, 12
    return standard_library(device)


def cases(count, *choices):
    random = np.random.default_rng(count)
    return [[each[random.integers(len(each))] for each in choices] for _ in range(count)]


def test_products(name):
    std, sizes = library(name), (0, 1, 1, 2, 7, 17, 40, 130, 300)
    types = ("F16", "F16"), ("F32", "F32"), ("F64", "F64"), ("I8", "I32"), ("I16", "I64")
    for m, n, k, (dtype, result), arrange, batch in cases(
        16, sizes, sizes, (0, 1, 50, 1100, 4500), types, ARRANGEMENTS, ((), (), (2,))
    ):
        make = floats if dtype[0] == "F" else integers
        a, b = make(*batch, m, k, dtype=dtype), arrange(make(*batch, k, n, dtype=dtype, seed=1))
        assert_close(std.MatMul(a, b), exact(a) @ exact(b), result)


def test_quantised_products(name):
    std = library(name)
    for case in cases(
        6, list(PACKERS), (1, 2, 9, 30, 70, 140), (1, 200, 2100), (1, 70, 200), ("BF16", "F32")
    ):
        check_linear(std, *case)


def test_convolutions(name):
    std, pairs = library(name), (1, 1, 2, (1, 3))
    for n, c, f, (r, s), stride, padding, dtype, arrange in cases(
        *(10, (1, 3), (1, 3, 16, 70), (1, 20), ((1, 1), (3, 3), (5, 1), (2, 4)), pairs),
        *((0, 0, 1, (2, 0)), ("F16", "F32", "F64"), (*ARRANGEMENTS, channels_last)),
    ):
        x, w = floats(n, c, 7, 10, dtype=dtype), floats(f, c, r, s, dtype=dtype, seed=1)
        expected = functional.conv2d(exact(x), exact(w), None, stride, padding)
        assert_close(std.Conv2D(arrange(x), arrange(w), stride, padding), expected, dtype)


def test_an_infinity_stays_one_in_a_product_with_narrow_weights(name):
    x, w = floats(3, 40), np.abs(floats(40, 5, dtype="BF16")) + floats(1, dtype="BF16") ** 2
    x[0, 0], x[1, 1] = np.inf, np.finfo(np.float32).max / 64
    actual = torch.from_numpy(library(name).MatMul(x, w))
    torch.testing.assert_close(actual, (exact(x) @ exact(w)).float())
