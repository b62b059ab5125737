"""CLOSE, which compares a result with what was expected."""

from typing import Any

import numpy as np

from tilebasic.builtins.declaration import builtin
from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, F64
from tilebasic.values.core import dtype_of, shape_of

_TOLERANCES = {F64: 1e-10, F32: 1e-4, F16: 5e-3, BF16: 3e-2, F8E4M3: 0.15, F8E5M2: 0.15}


@builtin(
    "Host",
    "CLOSE(a, b[, tolerance])",
    "Whether the shapes are equal, and every ABS(a - b) is within "
    "tolerance * (ABS(b) + the mean of b's finite magnitudes). "
    "The narrower type sets the default: 1E-10 for F64, 1E-4 F32, 5E-3 F16, 3E-2 BF16, 0.15 F8, "
    "and 0 for integers. NaN and infinities are close only to themselves.",
    'PRINT CLOSE(F16(0.1), 0.1); " "; CLOSE(0.1001, 0.1)',
    "TRUE FALSE",
    only="host",
)
def close(builder: Builder, a: Any, b: Any, tolerance: Any = None) -> bool:
    x, y = builder.typed(a), builder.typed(b)
    if shape_of(x) != shape_of(y):
        return False
    if tolerance is None:
        tolerance = max(_TOLERANCES.get(dtype_of(side), 0) for side in (x, y))
    tolerance = float(builder.scalar(tolerance, "CLOSE's tolerance"))
    if not (tolerance or dtype_of(x).is_float or dtype_of(y).is_float):
        return bool(np.array_equal(x, y))
    x, y = np.asarray(builder.cast(x, F64)), np.asarray(builder.cast(y, F64))
    finite = np.isfinite(y)
    with np.errstate(all="ignore"):
        half = np.abs(y) / 2  # each sum is of parts, or it could overflow
        mean = (half[finite] / finite.sum()).sum()
        near = finite & np.isfinite(x) & (np.abs(x - y) <= tolerance * (half + mean) * 2)
    return bool(np.all(near | (x == y) | (np.isnan(x) & np.isnan(y))))
