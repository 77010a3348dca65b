"""`ok` means right, and a rejection was needed: marks, lookalikes, repeats, second motions and the user's limits."""

import cv2
import numpy as np
import pytest
from drawn import clouds, draw, similarity
from scenes import about_centre, faint, marked, miss, scene, view
from scipy import ndimage

import congeal
from congeal.image.pyramid import Pyramid
from congeal.registration.refine.matrix import start
from congeal.registration.verify.rivals import preference

MARKS = ["stop", "glow", "bars", "dust", "caption"]
LIGHT = scene()


def through(kind, light, truth=None, seed=0):
    return marked(view(faint(light), truth), kind) + np.random.default_rng(seed).normal(0, 0.5, (200, 240))


@pytest.mark.parametrize("kind", MARKS)
@pytest.mark.parametrize("truth", [about_centre(4, 1, (13, -8)), about_centre(0, 1, (0.7, -0.5))])
def test_the_specimen_is_followed_and_not_the_cameras_marks(kind, truth):
    result = congeal.register(through(kind, LIGHT), through(kind, LIGHT, truth, 1), transform="rigid")
    assert miss(result.transform, truth) < 0.2


@pytest.mark.parametrize("kind", MARKS)
def test_two_specimens_behind_the_same_marks_are_rejected(kind):
    result = congeal.register(through(kind, LIGHT), through(kind, scene(3), seed=1), transform="translation")
    assert result.code == "camera_marks"
    assert "--max-shift 0" in result.remedy


@pytest.mark.parametrize("kind", MARKS)
def test_a_camera_that_stood_still_stays_ok(kind):
    result = congeal.register(through(kind, LIGHT), through(kind, LIGHT, seed=1))
    assert miss(result.transform, np.eye(3)) < 0.1
    assert result.note is None


def test_a_still_camera_stays_ok_when_an_object_moves_on_a_plain_ground():
    ground = marked(np.full((200, 240), 150.0), "bars")
    pair = [
        ground - 120 * view(lambda p, c=c: np.hypot(*(p - c).T) < 9, noise=0.02, seed=c[0])
        for c in ((60, 70), (170, 130))
    ]
    assert miss(congeal.register(*pair, transform="translation").transform, np.eye(3)) < 0.1


def test_two_fields_over_the_same_blurred_dust_are_rejected():
    def field(seed):
        """Cells in bright field have a dark rim and a bright middle, which cancel at a coarse scale."""
        cells = ndimage.gaussian_laplace(np.random.default_rng(seed).random((700, 700)) < 0.002, 2, output=float)
        dust = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(700, 700)), 10)
        return 100 - 4000 * cells + 70 * dust

    assert congeal.register(field(1), field(2), transform="translation").code == "camera_marks"


def page(seed, pose):
    letters, sheet = np.random.default_rng(seed), np.full((600, 600), 240, np.uint8)
    for y in range(70, 550, 20):
        cv2.putText(sheet, "".join(letters.choice(list("etaoin shrdlu"), 70))[:54], (60, y), 0, 0.5, 20, 1, cv2.LINE_AA)
    return view(
        lambda points: ndimage.map_coordinates(sheet, points.T[::-1], float, mode="nearest"), pose, (600, 600), 3
    )


def test_a_page_is_told_from_others_in_the_same_font():
    truth, first = about_centre(1.5, 1, (7, -4), (600, 600)), page(0, np.eye(3))
    assert miss(congeal.register(first, page(0, truth), transform="rigid").transform, truth, (600, 600)) < 0.1
    assert not any(congeal.register(first, page(seed, truth), transform="rigid") for seed in (1, 2, 3))


def test_the_title_of_a_form_outvotes_its_rows():
    def form(seed, pose):
        sheet, rng = np.full((700, 520), 240, np.uint8), np.random.default_rng(seed)
        cv2.putText(sheet, "Survey 4: both sides", (50, 60), 0, 1.2, 40, 2, cv2.LINE_AA)
        for row in range(27):
            cv2.putText(sheet, str(row + 1), (30, 105 + 21 * row), 0, 0.45, 60, 1, cv2.LINE_AA)
            for column in range(16):
                cv2.circle(sheet, (90 + 25 * column, 100 + 21 * row), 7, 90, 1, cv2.LINE_AA)
                if rng.random() < 0.25:
                    cv2.circle(sheet, (90 + 25 * column, 100 + 21 * row), 7, 20, -1, cv2.LINE_AA)
        return view(lambda p: ndimage.map_coordinates(sheet, p.T[::-1], float, mode="nearest"), pose, (520, 700), 2)

    truth = about_centre(0.8, 1, (9, -13), (520, 700))
    assert miss(congeal.register(form(1, None), form(2, truth), transform="rigid").transform, truth, (520, 700)) < 0.3


def test_a_washer_is_not_taken_for_the_eye_of_a_rod():
    def eye(x, y):
        return abs(np.hypot(x / 1.3, y) - 17) - 6

    def rod(x, y):
        return np.minimum(eye(x, y), np.maximum(abs(x - 80) - 55, abs(y) - 7))

    rng = np.random.default_rng(0)
    part, here = draw(rng, similarity(shift=(40, 35)), (190, 70), rod), similarity(shift=(70, 120))
    assert congeal.register(part, draw(rng, here, (260, 240), rod), transform="translation").ok
    assert congeal.register(part, draw(rng, here, (260, 240), eye), transform="translation").code == "partial_match"


def tiled(period):
    tile = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(period, period)), 2, mode="wrap")
    return lambda points: 128 + 300 * ndimage.map_coordinates(tile, points.T[::-1], mode="grid-wrap")


@pytest.mark.parametrize("period", [24, 64, 160])
def test_a_repeating_texture_is_ambiguous_until_the_shift_is_limited(period):
    truth, size = similarity(shift=(6.5, -4.25)), (480, 400)
    pair = view(tiled(period), None, size, 2), view(tiled(period), truth, size, 2, seed=1)
    result = congeal.register(*pair, transform="translation")
    assert (result.code, "--max-shift" in result.remedy) == ("ambiguous", True)
    left = (np.array(result.best_guess.shift) - truth[:2, 2]) / period
    np.testing.assert_allclose(left, left.round(), atol=0.05)
    assert miss(congeal.register(*pair, transform="translation", max_shift=10).transform, truth) < 0.05


def test_a_limit_on_the_angle_settles_a_symmetric_part():
    def cross(x, y):
        return np.minimum(np.maximum(abs(x) - 70, abs(y) - 12), np.maximum(abs(x) - 12, abs(y) - 70))

    rng, truth = np.random.default_rng(0), about_centre(9, 1, (5, 2), (200, 200))
    middle = similarity(shift=(100, 100))
    pair = [draw(rng, pose @ middle, (200, 200), cross) for pose in (np.eye(3), np.linalg.inv(truth))]
    assert congeal.register(*pair, transform="rigid").code == "ambiguous"
    assert miss(congeal.register(*pair, transform="rigid", max_angle=20).transform, truth, (200, 200)) < 0.3


@pytest.mark.parametrize("behind", [(0, 0), (7, -5)])
@pytest.mark.parametrize("family", ["translation", "homography"])
def test_the_background_is_followed_and_a_larger_foreground_is_named(behind, family):
    size, front = (400, 400), scene(4)

    def picture(background, foreground):
        y, x = np.indices(size)
        inside = np.abs(np.dstack([x, y]) + foreground - 200).max(axis=2) < 150
        return np.where(
            inside, view(front, similarity(shift=foreground), size), view(LIGHT, similarity(shift=background), size)
        )

    result = congeal.register(picture((0, 0), (0, 0)), picture(behind, (-14, 9)), transform=family)
    assert miss(result.transform, similarity(shift=behind), size) < 0.2
    assert "(-14, 9)" in result.note


@pytest.mark.parametrize("side", [40, 48, 64])
def test_a_small_crop_is_found_in_its_picture(side):
    whole = view(LIGHT, size=(640, 480))
    for x, y in np.random.default_rng(side).integers(0, 400, (4, 2)):
        found = congeal.register(whole, whole[y : y + side, x : x + side], transform="translation").transform
        np.testing.assert_allclose(found.shift, (x, y), atol=0.1)


def test_an_answer_outside_the_limits_is_only_a_guess():
    truth = about_centre(25, 1, (30, 0))
    for limit in {"max_shift": 12}, {"max_angle": 10}:
        result = congeal.register(view(LIGHT), view(LIGHT, truth), transform="rigid", **limit)
        assert result.code == "out_of_range"
        assert miss(result.best_guess, truth) < 0.1
    assert congeal.register(view(LIGHT), view(LIGHT, truth), transform="rigid", max_shift=30, max_angle=25).ok


def test_a_shift_of_zero_takes_the_pair_as_it_is():
    result = congeal.register(view(LIGHT), view(scene(8)), max_shift=0)
    assert result.transform == congeal.Transform.identity()
    assert result.score < 0.1


def test_a_minimum_score_rejects_a_weak_match():
    pair = view(LIGHT), view(LIGHT, about_centre(5), noise=50)
    score = congeal.register(*pair).score
    assert [congeal.register(*pair, min_score=score + each).code for each in (-0.01, 0.01)] == [None, "low_score"]


@pytest.mark.parametrize("limit", [{"max_shift": -1}, {"max_angle": 200}, {"min_score": 2}, {"max_shift": np.nan}])
def test_a_limit_that_makes_no_sense_is_refused(limit):
    with pytest.raises(congeal.InputError, match="must be a number"):
        congeal.register(view(LIGHT), view(LIGHT), **limit)


def test_a_place_that_shares_only_a_corner_of_a_crop_is_no_rival():
    whole = clouds(0, (400, 300), 4).astype(np.float32)
    reference = Pyramid.of_plane(whole)
    for x, y in np.random.default_rng(0).integers(40, 240, (60, 2)):
        crop = Pyramid.of_plane(whole[y : y + 40, x : x + 40])
        true, corner = (start(reference, crop, similarity(shift=at), "translation", 1) for at in ((-x, -y), (18, 12)))
        assert preference(reference, crop, true, corner, 0).winner == 0


@pytest.mark.parametrize("seed", range(4))
def test_faint_texture_beside_a_strong_edge_tells_a_crops_place_from_others_along_the_edge(seed):
    whole = clouds(seed, (200, 200), 1.5).astype(np.float32) / 4
    whole[:, 96:108] += 200
    reference, crop = Pyramid.of_plane(whole), Pyramid.of_plane(whole[80:120, 80:120])
    true, along = (start(reference, crop, similarity(shift=(-80, y)), "translation", 1) for y in (-80, -94))
    assert preference(reference, crop, true, along, 0).winner == 0
