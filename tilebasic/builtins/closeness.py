"""CLOSE, which compares a result with what was expected."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tilebasic.builtins.declaration import builtin
from tilebasic.operations.builder import Builder
from tilebasic.semantics.casts import cast
from tilebasic.semantics.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, F64
from tilebasic.semantics.pieces import pieces
from tilebasic.values.core import Term, dtype_of, shape_of
from tilebasic.values.unrounded import widest

_TOLERANCES = {
    F64: 1e-10,
    F32: 1e-4,
    F16: 5e-3,
    BF16: 3e-2,
    F8E4M3: 0.15,
    F8E5M2: 0.15,
}  # F8E8M0 is exact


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
def close(builder: Builder, a: Term, b: Term, tolerance: Term | None = None) -> bool:
    x, y = builder.typed(a), builder.typed(b)
    if shape_of(x) != shape_of(y):
        return False
    if tolerance is None:
        tolerance = max(_TOLERANCES.get(dtype_of(side), 0) for side in (x, y))
    allowed = float(np.asarray(widest(builder.scalar(tolerance, "CLOSE's tolerance"))))
    if not (allowed or dtype_of(x).is_float or dtype_of(y).is_float):
        return bool(np.array_equal(np.asarray(x), np.asarray(y)))
    if dtype_of(x) is dtype_of(y) is F32 and builder.is_unrounded(x) != builder.is_unrounded(y):
        x, y = builder.rounded(x), builder.rounded(y)  # one has met the other's type
    x, y = np.asarray(widest(x)), np.asarray(widest(y))
    with np.errstate(all="ignore"):
        # Halves and parts are summed, since the magnitudes themselves could overflow.
        count = sum(int(np.isfinite(run).sum()) for (run,) in _in_f64(y))
        mean = sum((np.abs(run[np.isfinite(run)]) / 2 / count).sum() for (run,) in _in_f64(y))
        for found, wanted in _in_f64(x, y):
            near = np.abs(found - wanted) <= allowed * (np.abs(wanted) / 2 + mean) * 2
            near &= np.isfinite(found) & np.isfinite(wanted)
            if not np.all(near | (found == wanted) | (np.isnan(found) & np.isnan(wanted))):
                return False
    return True


def _in_f64(*arrays: NDArray[np.generic]) -> Iterator[list[NDArray[np.float64]]]:
    return ([cast(run, F64) for run in runs] for runs in pieces(*arrays))
