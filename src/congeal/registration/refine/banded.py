"""Solving a banded, positive definite system."""

import numpy as np

from congeal.blas import one_blas_thread
from congeal.geometry.arrays import Matrix

_MOST_DENSE = 300  # Unknowns. Up to this many, dense solves for a short movie take less time than importing SciPy.


def solve_banded(lower: Matrix, right: Matrix) -> Matrix:
    """Each row of `lower` holds an entry of the diagonal and those that follow it. It is overwritten."""
    if len(lower) > _MOST_DENSE:
        from scipy.linalg import solveh_banded

        with one_blas_thread():
            return solveh_banded(lower.T, right, overwrite_ab=True, lower=True, check_finite=False)
    with one_blas_thread():
        return np.asarray(np.linalg.solve(_dense(lower), right))


def coloured(lower: Matrix, noise: Matrix) -> Matrix:
    """Columns of white noise, turned into samples whose covariance is the inverse of the system's matrix."""
    if len(lower) > _MOST_DENSE:
        from scipy.linalg import cholesky_banded, lapack

        with one_blas_thread():
            factor = cholesky_banded(lower.T, overwrite_ab=True, lower=True, check_finite=False)
            return lapack.dtbtrs(factor, noise, uplo="L", trans="T")[0]
    with one_blas_thread():
        return np.asarray(np.linalg.solve(np.linalg.cholesky(_dense(lower)).T, noise))


def _dense(lower: Matrix) -> Matrix:
    count, width = lower.shape
    upper = np.pad(lower, ((0, 0), (0, count + 1 - width))).ravel()[: count**2].reshape(count, count)
    return upper + upper.T - np.diag(lower[:, 0])
