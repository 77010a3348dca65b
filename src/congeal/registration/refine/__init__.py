"""Refining an estimate from coarse to fine: a matrix, or a B-spline after a matrix."""
