"""Non-rigid registration: a B-spline after the matrix, as stiff as the data ask."""
