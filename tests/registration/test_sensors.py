"""Pairs whose intensities have nothing in common."""

from dataclasses import replace

import numpy as np
import pytest
from scenes import about_centre, miss, view
from scipy import ndimage
from scipy.spatial import KDTree

import congeal
from congeal.image.pyramid import Pyramid
from congeal.io.arrays import as_picture
from congeal.registration.descriptions import LEARNED
from congeal.registration.pair.matrix import register_pair
from congeal.registration.problem import Pair
from congeal.registration.propose import sources
from congeal.registration.refine.matrix import start
from congeal.registration.refine.surfaces import Surfaces
from congeal.registration.verify.edges import edge_evidence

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
    assert f"by its edges, with the {family} transform" in result.note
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


def pair_of(*images):
    return Pair(*(Pyramid.of(as_picture(each)) for each in images), "affine")


def test_the_network_verifies_what_is_too_noisy_for_the_directions_of_edges(outlines):
    truth = about_centre(75, 1, (6, -4), SIZE)
    pair = pair_of(outlines, view(fields(0, 2), truth, SIZE, noise=165))
    assert not register_pair(pair, [sources.by_orientations]).ok
    assert miss(register_pair(pair, [sources.by_network]).transform, truth) < 2


def test_the_frame_and_the_background_of_two_images_are_no_evidence():
    first, second = np.zeros((2, 256, 256))
    first[40:160, 40:160], second[95:215, 95:215] = np.random.default_rng(0).normal(size=(2, 120, 120))
    pair = pair_of(first, second)
    fit = start(pair.reference, pair.moving, np.eye(3), "affine", 1)
    assert edge_evidence(Surfaces.around(pair.reference, pair.moving, LEARNED, fit, 1)).significance < 2


def tracer(seed, truth):
    """What takes up a tracer is the middle one of three tissues, and the scanner blurs it."""
    light = fields(seed, 1)
    counts = view(lambda points: 200.0 * (light(points) == 120), truth, SIZE, noise=150)
    return ndimage.gaussian_filter(counts, 6)


@pytest.mark.parametrize("swapped", [False, True])
def test_blobs_are_placed_by_mutual_information(swapped):
    truth = about_centre(-110, 1, (7, 5), SIZE)
    images = view(fields(0, 1), None, SIZE), tracer(0, truth)
    verdict = register_pair(pair_of(*images[:: -1 if swapped else 1]), [sources.by_information])
    found = verdict.transform.inverse() if swapped else verdict.transform
    assert miss(found, truth) < min(1.5, verdict.errors.rms) and verdict.errors.rms < 8
    assert "mutual information, with the rigid transform" in verdict.note


@pytest.mark.parametrize("seed", [1, 2])
def test_other_blobs_are_rejected(seed):
    assert not congeal.register(view(fields(0, 1), None, SIZE), tracer(seed, None)).ok


@pytest.mark.parametrize(
    "shapes", [((44, 50), (44, 50)), ((48, 48), (300, 280)), ((300, 280), (48, 48)), ((42, 400), (400, 42))]
)
def test_unrelated_soft_images_of_any_shape_are_rejected(shapes):
    rng = np.random.default_rng(0)
    assert not congeal.register(*(ndimage.gaussian_filter(rng.normal(size=each), 3) for each in shapes)).ok


@pytest.mark.parametrize("seed", range(4))
def test_soft_stripes_are_not_placed(seed):
    profile, (y, x) = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=400), 4), np.indices((200, 200))
    first, second = (np.interp(y + 0.4 * x + shift, np.arange(400), profile / profile.std()) for shift in (0, 4))
    assert not register_pair(replace(pair_of(first, np.cos(1.5 * second)), family="rigid"), [sources.by_information]).ok
