"""Pairs whose intensities have nothing in common."""

import numpy as np
import pytest
from scenes import about_centre, miss, view
from scipy import ndimage
from scipy.spatial import KDTree

import congeal

SIZE = 320, 280


def fields(seed, sensor):
    """Fields of land. Each sensor gives them its own grey values, and cannot tell some of them apart."""
    sites = np.random.default_rng(seed).uniform(-150, 470, (700, 2))
    greys = np.random.default_rng([seed, sensor]).integers(1, 4, len(sites)) * 60.0
    return lambda points: greys[KDTree(sites).query(points)[1]]


def radar(light, truth):
    speckle = ndimage.gaussian_filter(np.random.default_rng(0).gamma(1.5, 1 / 1.5, SIZE[::-1]), 1.0)
    return view(light, truth, SIZE) * speckle


def drawing(light):
    """Only the outlines, as on a map."""
    return 255 - 200 * (ndimage.morphological_gradient(view(light, None, SIZE), 3) > 10)


@pytest.fixture(scope="module")
def outlines():
    return drawing(fields(0, 1))


@pytest.mark.parametrize(
    ("truth", "family"),
    [
        (about_centre(137, 1, (9, -6), SIZE), "rigid"),
        (about_centre(-64, 1.25, (4, 12), SIZE), "similarity"),
        (about_centre(20, 1, (0, 0), SIZE) @ np.array([[1.06, 0.03, -12], [0, 0.95, 8], [0, 0, 1]]), "affine"),
    ],
)
def test_radar_is_placed_on_a_map_by_the_simplest_transform_that_fits(outlines, truth, family):
    result = congeal.register(outlines, radar(fields(0, 2), truth))
    assert miss(result.transform, truth) < min(1.2, result.error_px) and result.error_px < 5
    assert f"by its edges, with a {family} transform" in result.note
    assert not result.unmatched


def test_other_fields_are_rejected(outlines):
    assert congeal.register(outlines, radar(fields(1, 2), None)).code == "no_match"


def test_the_limit_on_the_angle_holds(outlines):
    assert not congeal.register(outlines, radar(fields(0, 2), about_centre(137, 1, (0, 0), SIZE)), max_angle=30).ok


def test_a_pattern_that_repeats_is_not_placed():
    def tiles(sensor):
        light = fields(0, sensor)
        return lambda points: light(points % 64)

    assert not congeal.register(drawing(tiles(1)), radar(tiles(2), about_centre(30, 1, (5, 3), SIZE))).ok
