"""Solving a banded, positive definite system."""

import numpy as np

from congeal.blas import one_blas_thread
from congeal.geometry.arrays import Matrix

_MOST_DENSE = 300  # Unknowns. Up to this many, dense solves for a short movie take less time than importing SciPy.


def solve_banded(lower: Matrix, right: Matrix) -> Matrix:
    """Each row of `lower` holds an entry of the diagonal and those that follow it. It is overwritten."""
    count, width = lower.shape
    if count > _MOST_DENSE:
        from scipy.linalg import solveh_banded

        with one_blas_thread():
            return solveh_banded(lower.T, right, overwrite_ab=True, lower=True, check_finite=False)
    upper = np.pad(lower, ((0, 0), (0, count + 1 - width))).ravel()[: count**2].reshape(count, count)
    with one_blas_thread():
        return np.asarray(np.linalg.solve(upper + upper.T - np.diag(lower[:, 0]), right))
