"""Solving a banded, positive definite system. SciPy is imported late, since a matrix fit has no need of it."""

from congeal.blas import one_blas_thread
from congeal.geometry.arrays import Matrix


def solve_banded(lower: Matrix, right: Matrix) -> Matrix:
    """Each row of `lower` holds an entry of the diagonal and those that follow it. It is overwritten."""
    from scipy.linalg import solveh_banded

    with one_blas_thread():
        return solveh_banded(lower.T, right, overwrite_ab=True, lower=True, check_finite=False)


def coloured(lower: Matrix, noise: Matrix) -> Matrix:
    """Columns of white noise, turned into samples whose covariance is the inverse of the system's matrix."""
    from scipy.linalg import cholesky_banded, lapack

    with one_blas_thread():
        factor = cholesky_banded(lower.T, overwrite_ab=True, lower=True, check_finite=False)
        return lapack.dtbtrs(factor, noise, uplo="L", trans="T")[0]
