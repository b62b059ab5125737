"""Problems that the numerical benchmarks of both devices solve."""

from typing import Any

import numpy as np
import scipy.sparse


def laplacian(side: int) -> Any:
    """The 5-point Laplacian of a square grid, in CSR form."""
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, format="csr")


def scattered(n: int, per_row: int) -> Any:
    return scipy.sparse.random_array((n, n), density=per_row / n, format="csr", rng=0)


def definite(n: int) -> Any:
    a = np.random.default_rng(n).standard_normal((n, n))
    return a @ a.T + n * np.eye(n)
