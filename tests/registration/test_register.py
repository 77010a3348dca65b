import numpy as np
import pytest
import torch
from drawn import similarity
from PIL import Image
from scenes import about_centre, eight_bit, miss, scene, spots, view
from scipy import ndimage
from skimage import data, transform

import congeal

LIGHT = scene()
REFERENCE = view(LIGHT)
TRUTH = about_centre(17, 1.1, (9.3, -6.6))
MOVING = view(LIGHT, TRUTH)


@pytest.mark.parametrize(
    ("family", "truth"),
    [
        ("translation", similarity(shift=(31.37, -12.81))),
        ("rigid", about_centre(-140, 1, (5, 3))),
        ("similarity", about_centre(95, 0.5)),
        ("similarity", about_centre(-50, 2)),
        ("similarity", about_centre(180, 1, (110, 0))),
        ("affine", about_centre(60) @ [[1.15, 0.1, -20], [0, 0.9, 5], [0, 0, 1]]),
        ("homography", about_centre(-30) @ [[1, 0, 0], [0, 1, 0], [5e-4, -3e-4, 1]]),
    ],
)
def test_any_turn_zoom_and_half_overlap_need_no_guess(family, truth):
    result = congeal.register(REFERENCE, view(LIGHT, truth, noise=2), transform=family)
    assert miss(result.transform, truth) < 0.25
    assert family not in ("translation", "rigid") or result.transform.zoom == 1


def test_a_photo_shifted_in_the_fourier_domain():
    photo = data.camera().astype(float)
    shifted = np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(photo), (-3.3, 7.62))).real
    found = congeal.register(photo[20:-20, 20:-20], shifted[20:-20, 20:-20], transform="translation").transform
    np.testing.assert_allclose(found.shift, (-7.62, 3.3), atol=0.02)


def test_smooth_images():
    truth = similarity(shift=(4.4, -2.7))
    pair = (ndimage.gaussian_filter(view(LIGHT, each, (280, 240)), 3)[20:-20, 20:-20] for each in (None, truth))
    assert miss(congeal.register(*pair, transform="translation").transform, truth) < 0.1


def test_hot_pixels_do_not_pull_the_fit_to_identity():
    truth, hot = similarity(shift=(2.6, 1.3)), np.random.default_rng(0).random(REFERENCE.shape) < 0.003
    pair = (np.where(hot, 4000, view(LIGHT, each, noise=2, seed=seed)) for seed, each in enumerate([None, truth]))
    assert miss(congeal.register(*pair, transform="translation").transform, truth) < 0.2


def test_depth_and_scale_of_brightness_change_neither_transform_nor_score():
    copies = [eight_bit, lambda image: (image * 16).astype(np.uint16), lambda image: image * 1e-4]
    results = [congeal.register(copy(REFERENCE), copy(MOVING)) for copy in copies]
    assert max(miss(each.transform, results[0].transform) for each in results) < 0.05
    assert np.ptp([each.score for each in results]) < 0.01


def test_the_score_falls_with_the_quality_of_the_match():
    scores = [congeal.register(REFERENCE, view(LIGHT, TRUTH, noise=noise)).score for noise in (0, 25, 60)]
    assert scores[0] > scores[1] > scores[2] > 0


@pytest.mark.parametrize("tone", [lambda x: 255 - x, lambda x: abs(x - 80), lambda x: x**2 * np.linspace(0.3, 1, 240)])
def test_other_light_and_contrast(tone):
    assert miss(congeal.register(REFERENCE, tone(MOVING), transform="similarity").transform, TRUTH) < 0.3


def test_different_sizes():
    light, truth = scene(1, 8, 300), similarity(12, 1.2, (200, 500))
    result = congeal.register(view(light, size=(1000, 1500)), view(light, truth, (640, 480)))
    assert miss(result.transform, truth, (640, 480)) < 0.1
    assert result.image.shape == (1500, 1000)


def test_zoom_has_no_bias():
    rng, errors = np.random.default_rng(0), []
    for seed in range(8):
        zoom, light = rng.uniform(0.9, 1.1), scene(seed)
        moving = view(light, about_centre(rng.uniform(-9, 9), zoom), noise=1, seed=seed)
        errors.append(congeal.register(view(light), moving, transform="similarity").transform.zoom / zoom - 1)
    assert abs(np.mean(errors)) < 1e-4


def test_masks_alpha_and_nan_hide_pixels_alike():
    hidden = np.zeros(MOVING.shape, bool)
    hidden[:, :110] = True
    decoy, other = np.where(hidden, REFERENCE, MOVING), np.where(hidden, 0, MOVING)
    masked = [congeal.register(REFERENCE, each, moving_mask=hidden).transform for each in (decoy, other)]
    assert masked[0] == masked[1]
    clear = Image.fromarray(np.dstack([eight_bit(decoy), ~hidden * np.uint8(255)]))
    for found in (
        masked[0],
        *(congeal.register(REFERENCE, x).transform for x in (clear, np.where(hidden, np.nan, decoy))),
    ):
        assert miss(found, TRUTH) < 0.3


def checks(points):
    return 128 + 60 * np.tanh(3 * np.cos(points[:, 0] / 3)) * np.tanh(3 * np.cos(points[:, 1] / 3))


@pytest.mark.parametrize(
    ("reference", "moving", "codes"),
    [
        (REFERENCE, np.full((200, 240), 7.0), "blank"),
        (REFERENCE, np.random.default_rng(0).normal(size=(200, 240)), "blank"),
        (REFERENCE, view(scene(5)), "no_match"),
        (data.camera(), data.astronaut(), "no_match"),
        (REFERENCE, view(LIGHT, similarity(shift=(215, 0))), "no_match small_overlap"),
        (view(checks), view(checks, similarity(shift=(4, 3))), "ambiguous"),
        (REFERENCE, REFERENCE[:20, :20], "too_small"),
    ],
)
def test_what_has_no_one_answer_is_rejected(reference, moving, codes):
    result = congeal.register(reference, moving)
    assert result.code in codes.split()
    with pytest.raises(congeal.AlignmentError, match=result.reason):
        _ = result.transform


@pytest.mark.parametrize("degrees", [-6, -3, 4, 9])
def test_a_brick_wall_is_not_laid_on_the_wrong_bricks(degrees):
    truth = about_centre(degrees, 0.95, size=(512, 512))
    moving = transform.warp(data.brick(), truth, order=3, mode="edge")
    assert miss(congeal.register(data.brick(), moving).transform, truth, (512, 512)) < 0.2


def test_the_common_area_and_the_union():
    moving = view(LIGHT, similarity(shift=(40, -30)))
    common, union = (
        congeal.register(REFERENCE, moving, transform="translation", canvas=c) for c in ("common", "union")
    )
    assert common.valid.all()
    np.testing.assert_allclose(common.image.shape, (170, 200), atol=1)
    np.testing.assert_allclose(union.image.shape, (230, 280), atol=1)
    assert abs(union.valid.sum() - moving.size) < 500


@pytest.mark.parametrize("kind", [Image.fromarray, torch.from_numpy, np.asarray])
def test_an_image_comes_back_as_what_it_was(kind):
    result = congeal.register(eight_bit(REFERENCE), moving := kind(eight_bit(MOVING)))
    assert type(result.image) is type(moving)
    assert np.abs(np.asarray(result.image) - REFERENCE)[result.valid].mean() < 1.5


def test_a_long_thin_image_is_not_turned_onto_a_square_of_its_length(monkeypatch):
    from congeal.registration.propose import keypoints

    areas, sift = [], keypoints._sift
    monkeypatch.setattr(keypoints, "_sift", lambda image, most: areas.append(image.size) or sift(image, most))
    rng = np.random.default_rng(0)
    first, thin = (np.kron(rng.random(shape), np.ones((4, 4))) for shape in ((30, 30), (11, 750)))
    assert not congeal.register(first, thin).ok
    assert max(areas) <= thin.size


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_ten_stars_at_any_angle(seed):
    truth, stars = about_centre(50 + 110 * seed, 1, (6, -4), (300, 300)), spots(seed, count=10, sigma=1.5)
    pair = view(stars, None, (300, 300), noise=0.01), view(stars, truth, (300, 300), noise=0.01, seed=1)
    assert miss(congeal.register(*pair).transform, truth, (300, 300)) < 0.3


@pytest.mark.parametrize(("zoom", "family"), [(1, "rigid"), (1.1, "similarity")])
def test_a_noisy_pair_gets_the_simplest_transform_that_fits(zoom, family):
    truth = about_centre(17, zoom, (9.3, -6.6))
    result = congeal.register(view(LIGHT, noise=20), view(LIGHT, truth, noise=20, seed=1))
    assert f"the {family} transform was chosen" in result.note and miss(result.transform, truth) < 0.3
