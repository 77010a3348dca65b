import pickle

import numpy as np
import pytest
from drawn import move
from scipy import interpolate

from congeal import Deformation, Transform
from congeal.geometry import splines
from congeal.geometry.fields import displacement, jacobian_determinant
from congeal.geometry.spline_map import SplineMap

TILTED = Transform([[1.1, 0.2, -4], [-0.15, 0.9, 7], [4e-4, -3e-4, 1]])
POINTS = np.random.default_rng(0).uniform(-30, 150, (300, 2))


def random_deformation(seed, roughness=0.2, motion=TILTED):
    controls = splines.unfolded(np.random.default_rng(seed).normal(0, roughness, (7, 8, 2)))
    return Deformation(motion, [SplineMap(controls, Transform(np.diag([1 / 24, 1 / 24, 1])), inverted=True)])


def test_the_spline_is_scipys():
    controls, points = (
        np.random.default_rng(1).normal(size=(6, 9, 2)),
        np.random.default_rng(2).random((50, 2)) * (6, 3),
    )
    expected = interpolate.NdBSpline((np.arange(10.0) - 3, np.arange(13.0) - 3), controls, 3)(points[:, ::-1])
    np.testing.assert_allclose(splines.displacements(controls, points), expected, atol=1e-12)


@pytest.mark.parametrize("roughness", [0.2, 1, 30])
@pytest.mark.parametrize("seed", range(3))
def test_however_rough_its_control_points_were_it_never_folds_and_has_an_inverse(seed, roughness):
    bent = random_deformation(seed, roughness, Transform.translation(20, 20))
    assert jacobian_determinant(displacement(bent, (170, 140))).min() > 0
    np.testing.assert_allclose(bent.inverse().apply(bent.apply(POINTS)), POINTS, atol=1e-5)


def test_unfolding_leaves_the_rest_of_the_grid_alone():
    controls = np.random.default_rng(0).normal(0, 0.05, (20, 20, 2))
    controls[3, 3] = 2
    safe = splines.unfolded(controls)
    assert splines.may_fold(controls) and not splines.may_fold(safe)
    np.testing.assert_array_equal(safe[8:], controls[8:])


def test_products_apply_their_factors_in_turn():
    first, second, turn = random_deformation(0), random_deformation(1).inverse(), Transform.similarity(40, 1.2, (3, 1))
    for outer, inner in (first, second), (turn, first), (first, turn), (first @ second, turn @ first):
        np.testing.assert_allclose((outer @ inner).apply(POINTS), outer.apply(inner.apply(POINTS)), atol=1e-5)
        np.testing.assert_allclose(move((outer @ inner).matrix, POINTS), move(outer.matrix @ inner.matrix, POINTS))


@pytest.mark.parametrize("make", [lambda d: d, lambda d: d.inverse(), lambda d: Transform.similarity(30) @ d @ d])
def test_the_sampling_grid_is_the_inverse_map(make):
    bent, columns, rows = make(random_deformation(2, 0.1)), np.arange(20, 90), np.arange(35, 70)
    gaps = np.dstack(bent.sampling_grid(columns, rows)) - bent.inverse().apply(np.dstack(np.meshgrid(columns, rows)))
    assert np.abs(gaps).mean() < 0.002 and np.abs(gaps).max() < 0.1  # It has a kink at the edge of its grid.


def test_a_warp_shows_what_lies_at_the_inverse_points():
    def light(points):
        return np.sin(points[..., 0] / 9) + np.cos(points[..., 1] / 7)

    bent, pixels = random_deformation(3), np.dstack(np.meshgrid(np.arange(120), np.arange(100)))
    moved, back = bent.warp(light(pixels).astype(np.float32), (120, 100), fill=np.nan), bent.inverse().apply(pixels)
    inside = ((back > 3) & (back < (116, 96))).all(2)
    np.testing.assert_allclose(moved[inside], light(back)[inside], atol=0.02)
    assert np.isnan(moved[(back < -1).any(2)]).all()


def test_points_keep_their_shape_and_a_missing_one_stays_missing():
    bent = pickle.loads(pickle.dumps(random_deformation(0)))
    assert bent.apply([3, 4]).shape == (2,) and bent.apply(np.zeros((0, 2))).shape == (0, 2)
    assert np.isnan(bent.apply([[np.nan, 1], [2, 3]])).any(1).tolist() == [True, False]


def test_the_jacobian_of_a_zoom_is_its_change_of_area():
    np.testing.assert_allclose(jacobian_determinant(displacement(Transform.similarity(25, 2), (9, 7))), 0.25, atol=1e-5)
