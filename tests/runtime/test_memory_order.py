"""Flattened arrays are in row-major order, as far as any kernel can tell."""

import numpy as np
import pytest

import tilebasic as tb
from tilebasic.devices.reference.device import ReferenceDevice

X = np.arange(60.0).reshape(3, 4, 5).transpose(2, 0, 1)
FLAT = X.ravel()
KERNELS = {
    "Y(BID) = X(BID) * X(BID) + 1": FLAT * FLAT + 1,
    "Y(BID) = X(BID) + BID": FLAT + np.arange(60) // 4,
    "Y(BID) = X(BID) + ARANGE(4)": FLAT + np.arange(60) % 4,
    "Y(BID) = X(BID) - MAX(X(BID))": FLAT - FLAT.reshape(-1, 4).max(1).repeat(4),
    "Y(BID) = X(BID) + X[1]": FLAT + FLAT[1],
    "Y(BID) = X(BLOCKS - 1 - BID)": FLAT.reshape(-1, 4)[::-1].ravel(),
    "IF BID > 0 THEN Y(BID) = X(BID)": FLAT * (np.arange(60) >= 4),
    "GRID 2 : Y(BID) = X(BID)": FLAT * (np.arange(60) < 8),
}


class Watching(ReferenceDevice):
    def compile(self, kernel):
        self.ranks = {len(op.view.extents) for op in kernel.walk() if hasattr(op, "view")}
        return super().compile(kernel)


@pytest.mark.parametrize("body", KERNELS)
def test_only_a_lane_wise_kernel_takes_them_as_they_lie(body):
    device = Watching()
    text = f"KERNEL K(X(), OUT Y LIKE X)\nTILE X(4), Y(4)\n{body}\nEND KERNEL"
    np.testing.assert_array_equal(tb.compile(text, device).K(X).ravel(), KERNELS[body])
    assert (device.ranks == {1}) == (body == next(iter(KERNELS)))
